"""Shrinkage of overlapping 4x4x4 DCT blocks. Values are in units of the noise's deviation."""

import math

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.jit import F1, F3, Single, f32, inline, kernel, unsigned

_THRESHOLD = 2.7
_MAJOR, _MINOR = math.cos(math.pi / 8) / math.sqrt(2), math.sin(math.pi / 8) / math.sqrt(2)
_NO_PILOT = np.empty((0, 0, 0), np.float32)


def shrink(noisy: Array, pilot: Array | None = None) -> Array:
    """Cut small coefficients or, given a `pilot` estimate, weight each as a Wiener filter would."""
    # A slice is repeated into a block's depth, which doubles its coefficients.
    is_slice = noisy.shape[0] == 1
    # Blocks start at every second row and plane. The second pass takes those between, which hides their
    # seams.
    edge = 2 if pilot is None else 3
    margins = [(0, 3) if size == 1 else (edge, edge + size % 2) for size in noisy.shape[:2]] + [(3, 3)]
    padded = np.pad(noisy, margins, mode="reflect")
    guide = _NO_PILOT if pilot is None else np.pad(pilot, margins, mode="reflect")
    total, weight = np.zeros((2, *padded.shape), np.float32)
    for first in (0, 2):  # blocks four planes apart never overlap, so threads can share the sums
        layers = (padded.shape[0] - first) // 4
        _shrink(layers, padded, guide, first, 1 if is_slice else 2, 2.0 if is_slice else 1.0, total, weight)
    inner = tuple(slice(before, before + size) for (before, _), size in zip(margins, noisy.shape))
    return total[inner] / weight[inner]


@inline
def _forward(a: float, b: float, c: float, d: float) -> tuple[float, float, float, float]:
    outer, inner = a - d, b - c
    ends, middle = f32(0.5) * (a + d), f32(0.5) * (b + c)
    odd, last = f32(_MAJOR) * outer + f32(_MINOR) * inner, f32(_MINOR) * outer - f32(_MAJOR) * inner
    return ends + middle, odd, ends - middle, last


@inline
def _backward(a: float, b: float, c: float, d: float) -> tuple[float, float, float, float]:
    ends, middle = f32(0.5) * (a + c), f32(0.5) * (a - c)
    outer, inner = f32(_MAJOR) * b + f32(_MINOR) * d, f32(_MINOR) * b - f32(_MAJOR) * d
    return ends + outer, middle + inner, middle - inner, ends - outer


# The scratch arrays hold rows of this fixed length, so that LLVM can see that they do not overlap.
_ROW = 80
_TILE = 64  # block positions handled at once


@inline
def _across(rows: F1, first: int, step: int, forward: bool) -> None:
    """Transform, in place, four of the rows."""
    r0, r1, r2, r3 = first * _ROW, (first + step) * _ROW, (first + 2 * step) * _ROW, (first + 3 * step) * _ROW
    for x in range(_ROW):
        a, b, c, d = unsigned(r0 + x), unsigned(r1 + x), unsigned(r2 + x), unsigned(r3 + x)
        if forward:
            rows[a], rows[b], rows[c], rows[d] = _forward(rows[a], rows[b], rows[c], rows[d])
        else:
            rows[a], rows[b], rows[c], rows[d] = _backward(rows[a], rows[b], rows[c], rows[d])


@inline
def _gather(volume: F3, i: int, j: int, k: int, count: int, rows: F1) -> None:
    """Copy 4x4 rows of a volume, and transform them across the rows."""
    for row in range(16):
        for x in range(unsigned(count)):
            rows[unsigned(row * _ROW) + x] = volume[
                unsigned(i + row // 4), unsigned(j + row % 4), unsigned(k) + x
            ]
    for line in range(4):
        _across(rows, 4 * line, 1, True)
    for line in range(4):
        _across(rows, line, 4, True)


@inline
def _along(rows: F1, at: int) -> tuple[float, float, float, float]:
    return _forward(
        rows[unsigned(at)], rows[unsigned(at + 1)], rows[unsigned(at + 2)], rows[unsigned(at + 3)]
    )


@inline
def _gain(value: float, variance: float, wiener: bool) -> float:
    square = value * value
    return square / (square + variance) if wiener else f32(square > f32(_THRESHOLD**2) * variance)


@kernel
def _shrink(
    start: int, stop: int, noisy: F3, pilot: F3, first: int, row_step: int, sd: Single, total: F3, weight: F3
) -> None:
    """Each unit is a layer of blocks. A block counts for less the more coefficients it keeps."""
    rows, guide = np.zeros(16 * _ROW, np.float32), np.zeros(16 * _ROW, np.float32)
    blocks = np.zeros(64 * _ROW, np.float32)  # block x is at x + 3, between zeros
    kept, trust = np.zeros(_TILE, np.float32), np.zeros(_ROW + 3, np.float32)
    variance, wiener = sd * sd, pilot.size > 0
    for i in range(first + 4 * start, first + 4 * stop, 4):
        for j in range(0, noisy.shape[1] - 3, row_step):
            for k in range(0, noisy.shape[2] - 3, _TILE):
                count = min(_TILE, noisy.shape[2] - 3 - k)
                _gather(noisy, i, j, k, count + 3, rows)
                if wiener:
                    _gather(pilot, i, j, k, count + 3, guide)
                kept[:] = 1
                for row in range(16):
                    floor = f32(row == 0)  # a block always keeps its mean
                    for x in range(_TILE):
                        a, b, c, d = _along(rows, row * _ROW + x)
                        p, q, r, s = _along(guide, row * _ROW + x) if wiener else (a, b, c, d)
                        p, q = max(_gain(p, variance, wiener), floor), _gain(q, variance, wiener)
                        r, s = _gain(r, variance, wiener), _gain(s, variance, wiener)
                        kept[x] += p * p + q * q + r * r + s * s
                        a, b, c, d = _backward(a * p, b * q, c * r, d * s)
                        at = 4 * row * _ROW + 3 + x
                        blocks[unsigned(at)], blocks[unsigned(at + _ROW)] = a, b
                        blocks[unsigned(at + 2 * _ROW)], blocks[unsigned(at + 3 * _ROW)] = c, d
                for x in range(_TILE):
                    trust[x + 3] = f32(1) / kept[x] if x < count else f32(0)
                for row in range(16):
                    for x in range(_ROW):
                        at = 4 * row * _ROW + x
                        value = (
                            trust[x + 3] * blocks[unsigned(at + 3)]
                            + trust[x + 2] * blocks[unsigned(at + _ROW + 2)]
                        )
                        value += trust[x + 1] * blocks[unsigned(at + 2 * _ROW + 1)]
                        rows[unsigned(row * _ROW + x)] = value + trust[x] * blocks[unsigned(at + 3 * _ROW)]
                for line in range(4):
                    _across(rows, line, 4, False)
                for line in range(4):
                    _across(rows, 4 * line, 1, False)
                for row in range(16):
                    plane, line = unsigned(i + row // 4), unsigned(j + row % 4)
                    for x in range(count + 3):
                        total[plane, line, unsigned(k + x)] += rows[unsigned(row * _ROW + x)]
                    for x in range(count + 3):
                        weight[plane, line, unsigned(k + x)] += (
                            trust[x] + trust[x + 1] + trust[x + 2] + trust[x + 3]
                        )
