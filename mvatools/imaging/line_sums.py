"""The loop behind both projection and back-projection: sums of linearly interpolated lines.

    out[o, n] = sum over l of lines[l](starts[o, l] + steps[o, l] * n)

To back-project, the lines are views and o is an image row. To project, they are image rows and o
is a view.
"""

import numpy as np

from mvatools.core.grid import Array, Grid
from mvatools.kernels.jit import D2, F1, F2, F3, L2, f32, inline, kernel, unsigned

LANES = 32  # slices that go through together, sharing each interpolation weight
_FEWEST_FOR_LANES = 4
_TILE = 16


def pixel_places(grid: Grid, pitch: float) -> list[Array]:
    """The x and the y of a slice's pixels from its middle, in detector columns."""
    return [
        (np.arange(size) - (size - 1) / 2) * mm / pitch for size, mm in zip(grid.shape[:2], grid.spacing_mm)
    ]


def line_sums(
    lines: Array, starts: Array, steps: Array, spans: Array, length: int, sharpness: Array | None = None
) -> Array:
    """From `lines` of shape (slices, l, position) to (slices, o, `length`).

    Only n from spans[o, 0] up to spans[o, 1] is summed; the rest is 0. Lines are 0 past their ends. A line's
    `sharpness`, of 1 or more, narrows the triangle that interpolates it.
    """
    first, last = (starts + steps * (spans[:, end, None] + _TILE * (2 * end - 1)) for end in (0, 1))
    before = max(int(-min(first.min(), last.min())) + 2, 0)
    slices, count, size = lines.shape
    width = before + max(size, int(max(first.max(), last.max())) + 3)
    geometry = np.ascontiguousarray(starts + before), np.ascontiguousarray(steps), spans
    sharp = np.ones(count, np.float32) if sharpness is None else sharpness.astype(np.float32)
    out = np.zeros((slices, len(starts), length), np.float32)
    for at in range(0, slices, LANES):
        group = lines[at : at + LANES]
        if len(group) < _FEWEST_FOR_LANES:
            for source, target in zip(
                np.pad(group, [(0, 0), (0, 0), (before, width - before - size)]), out[at:]
            ):
                _sum_slice(len(starts), np.ascontiguousarray(source, np.float32), *geometry, sharp, target)
        else:
            padded = np.zeros((count, width, LANES), np.float32)
            padded[:, before : before + size, : len(group)] = group.transpose(1, 2, 0)
            _sum_lanes(-(-len(starts) // _TILE), padded, *geometry, sharp, out[at : at + LANES])
    return out


@inline
def _weights(past: float, sharpness: float) -> tuple[float, float]:
    low, high = f32(1) - sharpness * past, f32(1) - sharpness * (f32(1) - past)
    return low if low > 0 else f32(0), high if high > 0 else f32(0)


@kernel
def _sum_slice(
    start: int, stop: int, lines: F2, starts: D2, steps: D2, spans: L2, sharp: F1, out: F2
) -> None:
    below, past = np.empty(out.shape[1], np.uint32), np.empty(out.shape[1], np.float32)
    for o in range(start, stop):
        first, count = unsigned(spans[o, 0]), spans[o, 1] - spans[o, 0]
        for line in range(len(lines)):
            origin, step = f32(starts[o, line] + steps[o, line] * first), f32(steps[o, line])
            sharpness = sharp[line]
            for n in range(count):
                position = origin + step * f32(np.int32(n))
                below[n] = np.int32(position)
                past[n] = position - f32(np.int32(position))
            for n in range(count):
                low, high = lines[line, unsigned(below[n])], lines[line, unsigned(below[n]) + unsigned(1)]
                near, far = _weights(past[n], sharpness)
                out[o, first + unsigned(n)] += near * low + far * high


@kernel
def _sum_lanes(
    start: int, stop: int, lines: F3, starts: D2, steps: D2, spans: L2, sharp: F1, out: F3
) -> None:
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
                        near, far = _weights(position - f32(below), sharp[line])
                        read, write = (line * width + below) * LANES, ((o - top) * _TILE + n) * LANES
                        for lane in range(LANES):
                            low, high = flat[unsigned(read + lane)], flat[unsigned(read + LANES + lane)]
                            tile[unsigned(write + lane)] += near * low + far * high
            for lane in range(len(out)):
                for o in range(top, bottom):
                    for n in range(max(left, spans[o, 0]), min(left + _TILE, spans[o, 1])):
                        out[lane, o, n] = tile[((o - top) * _TILE + n - left) * LANES + lane]
