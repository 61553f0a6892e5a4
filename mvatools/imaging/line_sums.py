"""The loop behind both projection and back-projection: sums of linearly interpolated lines.

    out[o, n] = sum over l of lines[l](starts[o, l] + steps[o, l] * n)

To back-project, the lines are views and o is an image row. To project, they are image rows and o
is a view.
"""

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.jit import D2, F2, F3, L2, f32, kernel, unsigned

LANES = 32  # slices that go through together, sharing each interpolation weight
_FEWEST_FOR_LANES = 4
_TILE = 16


def line_sums(lines: Array, starts: Array, steps: Array, spans: Array, length: int) -> Array:
    """From `lines` of shape (slices, l, position), at most LANES slices, to (slices, o, `length`).

    Only n from spans[o, 0] up to spans[o, 1] is summed; the rest is 0. Lines are 0 past their ends.
    """
    ends = starts[..., None] + steps[..., None] * (spans[:, None, :] + [-_TILE, _TILE])
    before = max(int(-ends.min()) + 2, 0)
    slices, count, size = lines.shape
    width = before + max(size, int(ends.max()) + 3)
    starts, steps = np.ascontiguousarray(starts + before), np.ascontiguousarray(steps)
    if slices < _FEWEST_FOR_LANES:
        padded = np.zeros((slices, count, width), np.float32)
        padded[..., before : before + size] = lines
        out = np.zeros((slices, len(starts), length), np.float32)
        for source, target in zip(padded, out):
            _sum_slice(len(starts), source, starts, steps, spans, target)
        return out
    padded = np.zeros((count, width, LANES), np.float32)
    padded[:, before : before + size, :slices] = lines.transpose(1, 2, 0)
    out = np.zeros((slices, len(starts), length), np.float32)
    _sum_lanes(-(-len(starts) // _TILE), padded, starts, steps, spans, out)
    return out


@kernel
def _sum_slice(start: int, stop: int, lines: F2, starts: D2, steps: D2, spans: L2, out: F2) -> None:
    below, past = np.empty(out.shape[1], np.uint32), np.empty(out.shape[1], np.float32)
    for o in range(start, stop):
        first, count = unsigned(spans[o, 0]), spans[o, 1] - spans[o, 0]
        for line in range(len(lines)):
            origin, step = f32(starts[o, line] + steps[o, line] * first), f32(steps[o, line])
            for n in range(count):
                position = origin + step * f32(np.int32(n))
                below[n] = np.int32(position)
                past[n] = position - f32(np.int32(position))
            for n in range(count):
                low, high = lines[line, unsigned(below[n])], lines[line, unsigned(below[n]) + unsigned(1)]
                out[o, first + unsigned(n)] += low + past[n] * (high - low)


@kernel
def _sum_lanes(start: int, stop: int, lines: F3, starts: D2, steps: D2, spans: L2, out: F3) -> None:
    """Each unit is a band of tiles. A tile, and the stretch of line that it reads, stay in cache."""
    flat, width = lines.reshape(-1), lines.shape[1]
    tile = np.empty(_TILE * _TILE * LANES, np.float32)
    for band in range(start, stop):
        top, bottom = band * _TILE, min((band + 1) * _TILE, len(starts))
        for left in range(0, out.shape[2], _TILE):
            tile[:] = 0
            for line in range(len(lines)):
                for o in range(top, bottom):
                    if left >= spans[o, 1] or left + _TILE <= spans[o, 0]:
                        continue
                    origin, step = f32(starts[o, line] + steps[o, line] * left), f32(steps[o, line])
                    for n in range(_TILE):
                        position = origin + step * f32(n)
                        below = np.int32(position)
                        past = position - f32(below)
                        read, write = (line * width + below) * LANES, ((o - top) * _TILE + n) * LANES
                        for lane in range(LANES):
                            low, high = flat[unsigned(read + lane)], flat[unsigned(read + LANES + lane)]
                            tile[unsigned(write + lane)] += low + past * (high - low)
            for lane in range(len(out)):
                for o in range(top, bottom):
                    for n in range(max(left, spans[o, 0]), min(left + _TILE, spans[o, 1])):
                        out[lane, o, n] = tile[((o - top) * _TILE + n - left) * LANES + lane]
