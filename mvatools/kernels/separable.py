"""Separable filters: smoothing on one grid, and smoothing onto another."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.kernels.jit import F1, F2, F3, F4, L1, f32, inline, kernel, unsigned

_GROUP = 5  # taps that one pass over a row applies


def gaussian_taps(sigma: float, reach: float = 3.5) -> Array:
    """A sampled Gaussian that stops at `reach` sigmas."""
    radius = round(reach * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-9)) ** 2)
    return taps / taps.sum()


def box_taps(radius: int) -> Array:
    return np.full(2 * radius + 1, 1 / (2 * radius + 1))


def gaussian(volumes: Array, sigma_voxels: ArrayLike) -> Array:
    """Smooth the last three axes by a Gaussian, with a sigma for each or for all."""
    return correlate(volumes, [gaussian_taps(sigma) for sigma in np.broadcast_to(sigma_voxels, 3).tolist()])


def correlate(
    volumes: Array, taps: Sequence[Array], out: Array | None = None, planes: range | None = None
) -> Array:
    """Filter the last three axes, each by its odd number of taps, repeating the border voxels.

    `out` must not share memory with `volumes`. With `planes`, it holds only those of the first axis.
    """
    planes = range(volumes.shape[-3]) if planes is None else planes
    shape = (*volumes.shape[:-3], len(planes), *volumes.shape[-2:])
    out = np.empty(shape, np.float32) if out is None else out
    stack = np.require(volumes, np.float32, ["C", "W"]).reshape(-1, *volumes.shape[-3:])
    weights = [np.asarray(each, np.float32) for each in taps]
    _correlate(
        len(stack) * len(planes), stack, planes.start, planes.step, *weights, out.reshape(-1, *shape[-3:])
    )
    return out


@inline
def _mix(out: F1, source: F1, first: int, last: int, stride: int, offset: int, taps: F1) -> None:
    """out[x] = sum over t of taps[t] * source[offset + stride * clip(first + t, 0, last) + x]."""
    count = len(taps)
    for group in range(0, count, _GROUP):
        at0 = unsigned(offset + stride * min(max(first + group, 0), last))
        at1 = unsigned(offset + stride * min(max(first + min(group + 1, count - 1), 0), last))
        at2 = unsigned(offset + stride * min(max(first + min(group + 2, count - 1), 0), last))
        at3 = unsigned(offset + stride * min(max(first + min(group + 3, count - 1), 0), last))
        at4 = unsigned(offset + stride * min(max(first + min(group + 4, count - 1), 0), last))
        w0 = taps[group]
        w1 = taps[group + 1] if group + 1 < count else f32(0)
        w2 = taps[group + 2] if group + 2 < count else f32(0)
        w3 = taps[group + 3] if group + 3 < count else f32(0)
        w4 = taps[group + 4] if group + 4 < count else f32(0)
        for x in range(unsigned(len(out))):
            total = w0 * source[at0 + x] + w1 * source[at1 + x] + w2 * source[at2 + x]
            total += w3 * source[at3 + x] + w4 * source[at4 + x]
            out[x] = total if group == 0 else out[x] + total


@kernel
def _correlate(
    start: int, stop: int, stack: F4, first: int, step: int, taps0: F1, taps1: F1, taps2: F1, out: F4
) -> None:
    """Each unit is one plane, which stays in cache through all three passes.

    The passes within a plane run over it as one long row, with padding between its rows.
    """
    _, planes, rows, columns = stack.shape
    area, reach1, reach2 = rows * columns, len(taps1) // 2, len(taps2) // 2
    width = columns + 2 * reach2
    source = stack.reshape(-1)
    first_pass = np.empty(area, np.float32)
    padded = np.empty((rows + 2 * reach1) * width, np.float32)
    second_pass = np.empty(rows * width, np.float32)
    third_pass = np.empty(rows * width - 2 * reach2, np.float32)
    for unit in range(start, stop):
        volume, written = divmod(unit, out.shape[1])
        plane = first + step * written
        _mix(first_pass, source, plane - len(taps0) // 2, planes - 1, area, volume * planes * area, taps0)
        for row in range(rows + 2 * reach1):
            read, write = min(max(row - reach1, 0), rows - 1) * columns, row * width
            for x in range(unsigned(columns)):
                padded[unsigned(write + reach2) + x] = first_pass[unsigned(read) + x]
            for x in range(reach2):
                padded[write + x] = first_pass[read]
                padded[write + reach2 + columns + x] = first_pass[read + columns - 1]
        _mix(second_pass, padded, 0, 2 * reach1, width, 0, taps1)
        _mix(third_pass, second_pass, 0, 2 * reach2, 1, 0, taps2)
        for row in range(rows):
            for x in range(unsigned(columns)):
                out[volume, written, row, x] = third_pass[unsigned(row * width) + x]


def resize(volume: Array, shape: Sequence[int], blur: float = 0.5) -> Array:
    """Resample a field of view to another number of voxels.

    An axis that grows is interpolated linearly. One that shrinks is first smoothed, so that its
    blur becomes about `blur` new voxels.
    """
    out = np.require(volume, np.float32, ["C", "W"])
    # The last axis is the slow one to filter, so do it when the volume is smallest.
    for axis in (0, 1, 2) if math.prod(shape) < volume.size else (2, 1, 0):
        old, new = out.shape[axis], shape[axis]
        if old == new:
            continue
        centres = (np.arange(new) + 0.5) * old / new - 0.5
        sigma = max(blur * math.sqrt(max((old / new) ** 2 - 1, 0)), 0.5)
        reach = 1 if new > old else math.ceil(2.5 * sigma)
        first = np.floor(centres).astype(np.int64) - reach + 1
        distance = first[:, None] + np.arange(2 * reach) - centres[:, None]
        taps = 1 - np.abs(distance) if new > old else np.exp(-0.5 * (distance / sigma) ** 2)
        taps = (taps / taps.sum(axis=1, keepdims=True)).astype(np.float32)
        lines = out.reshape(math.prod(out.shape[:axis]), old, -1)
        out = np.empty((*out.shape[:axis], new, *out.shape[axis + 1 :]), np.float32)
        _resize(len(lines) * new, lines, first, taps, out.reshape(len(lines), new, -1))
    return out


@kernel
def _resize(start: int, stop: int, lines: F3, first: L1, taps: F2, out: F3) -> None:
    _, old, inner = lines.shape
    source, new = lines.reshape(-1), out.shape[1]
    line, at = divmod(start, new)
    for _ in range(start, stop):
        if inner > 1:
            _mix(out[line, at], source, first[at], old - 1, inner, line * old * inner, taps[at])
        else:
            total = f32(0)
            for tap in range(taps.shape[1]):
                total += taps[at, tap] * source[unsigned(line * old + min(max(first[at] + tap, 0), old - 1))]
            out[line, at, 0] = total
        line, at = (line + 1, 0) if at + 1 == new else (line, at + 1)


def fill_gaps(volume: Array, known: Array) -> Array:
    """Replace the voxels that are not `known` by the average of the nearest ones that are."""
    weight = known.astype(np.float32)
    return np.where(known, volume, _spread(np.where(known, volume, f32(0)), weight))


def _spread(weighted: Array, weight: Array) -> Array:
    if weight.min() > 1e-3 or weight.size == 1:
        return weighted / np.maximum(weight, f32(1e-30))
    half = [(size + 1) // 2 for size in weight.shape]
    coarse = resize(_spread(resize(weighted, half), resize(weight, half)), weight.shape)
    return (weighted + f32(1e-3) * coarse) / (weight + f32(1e-3))


def finite_values(volume: Array, role: str) -> tuple[Array, Array | None]:
    """A volume with NaN and infinity filled in, and the mask of its finite voxels if there were others."""
    finite = np.isfinite(volume)
    if finite.all():
        return volume, None
    if not finite.any():
        raise InputError(f"The {role} holds no finite value, only NaN or infinity.")
    return fill_gaps(volume, finite), finite
