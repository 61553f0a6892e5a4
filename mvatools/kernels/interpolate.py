"""The one interpolator: linear, cubic B-spline, nearest and label vote.

Output voxel x is read at source index `matrix @ (x, 1) + basis @ offsets[:, x]`. As in ITK, a
volume reaches half a voxel past its outer centres.
"""

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.jit import B3, D2, F1, F2, F3, F4, I3, f32, inline, kernel, unsigned

NO_OFFSETS: Array = np.empty((3, 0, 0, 0), np.float32)
_TIE = 1e-4


def placement(matrix: Array, basis: Array | None = None) -> Array:
    """The 3x7 array [matrix | basis] that the kernels take. The basis defaults to the matrix's own."""
    return np.ascontiguousarray(np.hstack([matrix[:3], matrix[:3, :3] if basis is None else basis]))


@inline
def locate_row(place: D2, offsets: F4, i: int, j: int, at: F2) -> None:
    """Fill `at` (3, columns) with the positions of output row (i, j)."""
    for axis in range(3):
        first = f32(place[axis, 0] * i + place[axis, 1] * j + place[axis, 3])
        step = f32(place[axis, 2])
        b0, b1, b2 = f32(place[axis, 4]), f32(place[axis, 5]), f32(place[axis, 6])
        if offsets.size:
            for k in range(at.shape[1]):
                moved = b0 * offsets[0, i, j, k] + b1 * offsets[1, i, j, k] + b2 * offsets[2, i, j, k]
                at[axis, k] = first + step * f32(np.int32(k)) + moved
        else:
            for k in range(at.shape[1]):
                at[axis, k] = first + step * f32(np.int32(k))


@inline
def within(shape: tuple[int, int, int], x: float, y: float, z: float) -> bool:
    low = f32(-0.5)
    above = (x >= low) & (y >= low) & (z >= low)
    return above & (x < f32(shape[0]) + low) & (y < f32(shape[1]) + low) & (z < f32(shape[2]) + low)


@inline
def cell(position: float, size: int) -> tuple[int, float]:
    """The voxel below a position and the distance past it, clamped so that the next voxel exists."""
    clamped = position if position > f32(0) else f32(0)  # also catches NaN
    clamped = clamped if clamped < f32(size - 1) else f32(size - 1)
    below = min(np.int32(clamped), np.int32(max(size - 2, 0)))
    return below, clamped - f32(below)  # type: ignore[return-value]


@inline
def linear_with_slope(
    flat: F1, shape: tuple[int, int, int], x: float, y: float, z: float
) -> tuple[float, float, float, float]:
    """The trilinear value in a flattened volume, and its derivative along each axis."""
    (i, u), (j, v), (k, w) = cell(x, shape[0]), cell(y, shape[1]), cell(z, shape[2])
    at = unsigned((i * shape[1] + j) * shape[2] + k)
    di = unsigned(shape[1] * shape[2] if shape[0] > 1 else 0)
    dj = unsigned(shape[2] if shape[1] > 1 else 0)
    dk = unsigned(1 if shape[2] > 1 else 0)
    a, b, c, d = flat[at], flat[at + dj], flat[at + di], flat[at + di + dj]
    da, db = flat[at + dk] - a, flat[at + dj + dk] - b
    dc, dd = flat[at + di + dk] - c, flat[at + di + dj + dk] - d
    a, b, c, d = a + w * da, b + w * db, c + w * dc, d + w * dd
    near, far = a + v * (b - a), c + v * (d - c)
    near_dk, far_dk = da + v * (db - da), dc + v * (dd - dc)
    return near + u * (far - near), far - near, b - a + u * (d - c - b + a), near_dk + u * (far_dk - near_dk)


@kernel
def sample_linear(start: int, stop: int, source: F3, place: D2, offsets: F4, out: F3, inside: B3) -> None:
    """Each unit is a row. Positions beyond the source take its edge value, and are not `inside`."""
    at = np.empty((3, out.shape[2]), np.float32)
    flat, shape = source.reshape(-1), source.shape
    for row in range(start, stop):
        i, j = divmod(row, out.shape[1])
        locate_row(place, offsets, i, j, at)
        for k in range(out.shape[2]):
            inside[i, j, k] = within(shape, at[0, k], at[1, k], at[2, k])
        for k in range(out.shape[2]):
            out[i, j, k] = linear_with_slope(flat, shape, at[0, k], at[1, k], at[2, k])[0]


@inline
def _spline_tap(position: float, size: int, tap: int) -> tuple[int, float]:
    """One of the four voxels around a position, mirrored at the ends, and its cubic B-spline weight."""
    index = int(np.floor(position)) - 1 + tap
    distance = abs(position - f32(index))
    weight = max(f32(2) - distance, f32(0)) ** 3 - f32(4) * max(f32(1) - distance, f32(0)) ** 3
    index = abs(index)
    return max(min(index, 2 * (size - 1) - index), 0), weight / f32(6)


@kernel
def sample_cubic(start: int, stop: int, spline: F3, place: D2, offsets: F4, out: F3, inside: B3) -> None:
    """As `sample_linear`, from B-spline coefficients. Voxels that are not inside are left alone."""
    at = np.empty((3, out.shape[2]), np.float32)
    index, weight = np.empty((3, 4), np.uint64), np.empty((3, 4), np.float32)
    for row in range(start, stop):
        i, j = divmod(row, out.shape[1])
        locate_row(place, offsets, i, j, at)
        for k in range(out.shape[2]):
            inside[i, j, k] = within(spline.shape, at[0, k], at[1, k], at[2, k])
            if not inside[i, j, k]:
                continue
            for axis in range(3):
                for tap in range(4):
                    index[axis, tap], weight[axis, tap] = _spline_tap(at[axis, k], spline.shape[axis], tap)
            total = f32(0)
            for a in range(4):
                for b in range(4):
                    line = f32(0)
                    for c in range(4):
                        line += weight[2, c] * spline[index[0, a], index[1, b], index[2, c]]
                    total += weight[0, a] * weight[1, b] * line
            out[i, j, k] = total


@kernel
def sample_labels(
    start: int, stop: int, source: I3, place: D2, offsets: F4, vote: bool, out: I3, inside: B3
) -> None:
    """The nearest voxel or, with `vote`, the label with the most linear weight; the lowest on a tie."""
    at = np.empty((3, out.shape[2]), np.float32)
    label, weight = np.empty(8, np.int32), np.empty(8, np.float32)
    n0, n1, n2 = source.shape
    for row in range(start, stop):
        i, j = divmod(row, out.shape[1])
        locate_row(place, offsets, i, j, at)
        for k in range(out.shape[2]):
            inside[i, j, k] = within(source.shape, at[0, k], at[1, k], at[2, k])
            (x, u), (y, v), (z, w) = cell(at[0, k], n0), cell(at[1, k], n1), cell(at[2, k], n2)
            best = source[x + (u >= 0.5), y + (v >= 0.5), z + (w >= 0.5)]
            mixed = False
            for corner in range(8 if vote else 0):
                a, b, c = corner >> 2, corner >> 1 & 1, corner & 1
                label[corner] = source[min(x + a, n0 - 1), min(y + b, n1 - 1), min(z + c, n2 - 1)]
                mixed |= label[corner] != best
            if mixed:
                for corner in range(8):
                    a, b, c = corner >> 2, corner >> 1 & 1, corner & 1
                    weight[corner] = (u if a else 1 - u) * (v if b else 1 - v) * (w if c else 1 - w)
                most = f32(0)
                for corner in range(8):
                    share = f32(0)
                    for other in range(8):
                        share += weight[other] if label[other] == label[corner] else f32(0)
                    if share > most + _TIE or (share > most - _TIE and label[corner] < best):
                        best, most = label[corner], share
            out[i, j, k] = best


@kernel
def _positions(start: int, stop: int, place: D2, offsets: F4, out: F4) -> None:
    at = np.empty((3, out.shape[3]), np.float32)
    for row in range(start, stop):
        i, j = divmod(row, out.shape[2])
        locate_row(place, offsets, i, j, at)
        for axis in range(3):
            for k in range(out.shape[3]):
                out[axis, i, j, k] = at[axis, k]


def positions(place: Array, offsets: Array, shape: tuple[int, ...], out: Array | None = None) -> Array:
    """The positions themselves, of shape (3, *shape). `out` may be `offsets`."""
    out = np.empty((3, *shape), np.float32) if out is None else out
    _positions(shape[0] * shape[1], place, offsets, out)
    return out


def values_at(volume: Array, indices: Array) -> Array:
    """A packed volume, interpolated linearly at indices of shape (3, ...). Edge values go on beyond it."""
    offsets = np.ascontiguousarray(indices, np.float32).reshape(3, 1, -1, indices.shape[-1])
    values, inside = np.empty(offsets.shape[1:], np.float32), np.empty(offsets.shape[1:], np.bool_)
    sample_linear(offsets.shape[2], volume, placement(np.zeros((3, 4)), np.eye(3)), offsets, values, inside)
    return values.reshape(indices.shape[1:])
