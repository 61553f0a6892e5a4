"""Euclidean distances between the voxels of a label map: exact, and separable by axis."""

import math

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.jit import B3, D1, F1, F3, I1, I3, L1, f32, inline, kernel, unsigned

# A key is a squared distance above a label, so the least key is the nearest label, and the lowest on a tie.
_LABEL_BITS = 32
_LABEL_OFFSET = 1 << 31
_NO_KEY = 1 << 62
_MOST_COST = 1 << 28
_LINES_AT_ONCE = 16  # a cache line of float32
_RADIUS_SLACK = 1.0005  # a ball takes in the voxels on its surface, however their spacing was rounded


def ball_reach(steps: Array, radius: float) -> Array:
    """How many voxels a ball extends along each axis."""
    return np.floor(_RADIUS_SLACK * radius / steps).astype(np.int64)


def grow_or_shrink(labels: Array, steps: Array, radius: float, *, grow: bool) -> Array:
    """Give 0 the nearest label within `radius`, or clear each voxel that has another value that near."""
    radius = min(radius, float(np.linalg.norm(steps * labels.shape)))
    reaches = np.minimum(ball_reach(steps, radius), np.subtract(labels.shape, 1))
    unit = 2.0 ** math.floor(math.log2(_MOST_COST / radius**2))
    costs = np.rint(np.minimum(steps, 2 * radius) ** 2 * unit).astype(np.int64) << _LABEL_BITS
    limit = int((_RADIUS_SLACK * radius) ** 2 * unit + 1) << _LABEL_BITS
    source, out = np.require(labels, np.int32, ["C", "W"]), np.empty(labels.shape, np.int32)
    _nearest_other(len(source), source, reaches, costs, limit, grow, out)
    return out.astype(labels.dtype, copy=False)


@inline
def _offer(best: L1, own: I1, labels: I1, keys: L1, cost: int) -> None:
    """Lower `best` by neighbours: by one itself if it has another label, else by what it has found."""
    for x in range(unsigned(len(best))):
        known = keys[x]
        key = np.int64(labels[x]) + _LABEL_OFFSET if labels[x] != own[x] else known
        best[x] = min(best[x], key + cost)


@kernel
def _nearest_other(
    start: int, stop: int, labels: I3, reaches: L1, costs: L1, limit: int, grow: bool, out: I3
) -> None:
    """Each unit is a plane. The search goes across planes, then rows, then columns."""
    planes, rows, columns = labels.shape
    nothing = np.full(columns, _NO_KEY, np.int64)
    first = np.empty((rows, columns), np.int64)
    second, third = np.empty(columns, np.int64), np.empty(columns, np.int64)
    for i in range(start, stop):
        for j in range(rows):
            first[j] = _NO_KEY
            for near in range(max(i - reaches[0], 0), min(i + reaches[0] + 1, planes)):
                _offer(first[j], labels[i, j], labels[near, j], nothing, costs[0] * (near - i) ** 2)
        for j in range(rows):
            own = labels[i, j]
            second[:] = _NO_KEY
            third[:] = _NO_KEY
            for near in range(max(j - reaches[1], 0), min(j + reaches[1] + 1, rows)):
                _offer(second, own, labels[i, near], first[near], costs[1] * (near - j) ** 2)
            for shift in range(-reaches[2], reaches[2] + 1):
                low, high = max(-shift, 0), min(columns - shift, columns)
                _offer(
                    third[low:high],
                    own[low:high],
                    own[low + shift :],
                    second[low + shift :],
                    costs[2] * shift**2,
                )
            for x in range(unsigned(columns)):
                label, found = own[x], np.int32((third[x] & (2 * _LABEL_OFFSET - 1)) - _LABEL_OFFSET)
                changed = (found if label == 0 else label) if grow else 0
                out[i, j, x] = changed if third[x] < limit else label


def signed_distance(mask: Array, steps: Array) -> Array:
    """From each voxel's centre to the nearest on the other side of a packed mask; negative inside."""
    out = np.empty(mask.shape, np.float32)
    planes, rows, columns = mask.shape
    _along_rows(planes, mask, steps[2], out)
    _down_columns(planes, out.reshape(-1), rows * columns, columns, rows, columns, steps[1], False)
    _down_columns(rows, out.reshape(-1), columns, rows * columns, planes, columns, steps[0], True)
    return out


@kernel
def _along_rows(start: int, stop: int, mask: B3, step: float, out: F3) -> None:
    """Signed squares of the distance to the ends of each run. Each unit is a plane."""
    columns = mask.shape[2]
    for i in range(start, stop):
        for j in range(mask.shape[1]):
            inside, squares, low = mask[i, j], out[i, j], 0
            while low < columns:
                high = low + 1
                while high < columns and inside[unsigned(high)] == inside[unsigned(low)]:
                    high += 1
                before, after = f32(low - 1 if low else -np.inf), f32(high if high < columns else np.inf)
                weight = f32(-(step**2) if inside[low] else step**2)
                for x in range(unsigned(low), unsigned(high)):
                    gap = min(f32(np.int32(x)) - before, after - f32(np.int32(x)))
                    squares[x] = weight * gap * gap
                low = high


@inline
def _lower_envelope(line: F1, low: int, high: int, weight: float, places: D1, heights: D1) -> None:
    """Replace one run by the least of its parabolas and those of the voxels that end it (Maurer 2003)."""
    count, sign = 0, -1.0 if line[low] < 0 else 1.0
    for x in range(max(low - 1, 0), min(high + 1, len(line))):
        square = sign * line[unsigned(x)] if low <= x < high else 0.0
        if square == np.inf:
            continue
        height = square + weight * x * x
        while count > 1:
            last, before = unsigned(count - 1), unsigned(count - 2)
            rise = (heights[last] - heights[before]) * (x - places[last])
            if rise < (height - heights[last]) * (places[last] - places[before]):
                break
            count -= 1
        places[unsigned(count)], heights[unsigned(count)] = x, height
        count += 1
    at = 0
    for x in range(low, high if count else low):
        slope = 2 * weight * x
        least = heights[unsigned(at)] - slope * places[unsigned(at)]
        while at + 1 < count:
            following = heights[unsigned(at + 1)] - slope * places[unsigned(at + 1)]
            if following > least:
                break
            at, least = at + 1, following
        line[unsigned(x)] = sign * (least + weight * x * x)


@kernel
def _down_columns(
    start: int, stop: int, flat: F1, apart: int, stride: int, size: int, columns: int, step: float, root: bool
) -> None:
    """Units lie `apart`, and hold `columns` adjacent lines of `size` voxels, `stride` from each other."""
    lines = np.empty((_LINES_AT_ONCE, size), np.float32)
    places, heights = np.empty(size + 2), np.empty(size + 2)
    for unit in range(start, stop):
        for column in range(0, columns, _LINES_AT_ONCE):
            first, count = unit * apart + column, min(_LINES_AT_ONCE, columns - column)
            for x in range(size):
                for k in range(count):
                    lines[k, x] = flat[unsigned(first + x * stride + k)]
            for k in range(count):
                line, low = lines[k], 0
                while low < size:
                    high = low + 1
                    while high < size and (line[unsigned(high)] < 0) == (line[unsigned(low)] < 0):
                        high += 1
                    _lower_envelope(line, low, high, step**2, places, heights)
                    low = high
                for x in range(size if root else 0):
                    line[x] = math.copysign(math.sqrt(abs(line[x])), line[x])
            for x in range(size):
                for k in range(count):
                    flat[unsigned(first + x * stride + k)] = lines[k, x]
