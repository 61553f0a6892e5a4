"""Undoing a field of shifts, point by point."""

import numpy as np

from mvatools.core.grid import Array, scale_and_shift
from mvatools.kernels.interpolate import NO_OFFSETS, linear_with_slope, locate_row, placement, positions
from mvatools.kernels.jit import D2, F4, L1, f32, inline, kernel

_NEWTON_STEPS = 60
_SOLVED_VOXELS = 1e-3
_CHECKED_POINTS = 50_000


def sources(shifts: Array, place: Array, offsets: Array, shape: tuple[int, ...]) -> tuple[Array, int]:
    """The indices x whose x + shifts(x) are the given positions, and how many have none."""
    solved, unsolved = np.empty((3, *shape), np.float32), np.zeros(shape[0] * shape[1], np.int64)
    _solve(len(unsolved), shifts, place, offsets, solved, unsolved)
    return solved, int(unsolved.sum())


def inverse_shifts(shifts: Array) -> Array:
    shape = shifts.shape[1:]
    solved, _ = sources(shifts, placement(np.eye(4)), NO_OFFSETS, shape)
    return positions(placement(-np.eye(4), np.eye(3)), solved, shape, out=solved)


def round_trip_errors(shifts: Array, spacing_mm: Array) -> Array:
    """For a sample of voxels, how many millimetres from itself the inverse brings each one back."""
    stride = max(
        round((shifts[0].size / _CHECKED_POINTS) ** (1 / np.count_nonzero(np.subtract(shifts.shape[1:], 1)))),
        1,
    )
    sample = np.ascontiguousarray(shifts[:, ::stride, ::stride, ::stride])
    back, _ = sources(shifts, placement(scale_and_shift(stride), np.eye(3)), sample, sample.shape[1:])
    return np.linalg.norm(
        np.moveaxis(back - stride * np.indices(sample.shape[1:]), 0, -1) * spacing_mm, axis=-1
    )


@inline
def _inner(position: float, size: int) -> float:
    """1 where a clamped field still varies along this axis, else 0."""
    return f32(0 <= position <= size - 1)


@kernel
def _solve(start: int, stop: int, shifts: F4, place: D2, offsets: F4, out: F4, unsolved: L1) -> None:
    """Solve x + shifts(x) = target by Newton's method with step halving, from the last voxel's answer."""
    target = np.empty((3, out.shape[3]), np.float32)
    shape = shifts.shape[1:]
    flat0, flat1, flat2 = shifts[0].reshape(-1), shifts[1].reshape(-1), shifts[2].reshape(-1)
    for row in range(start, stop):
        i, j = divmod(row, out.shape[2])
        locate_row(place, offsets, i, j, target)
        gap0 = gap1 = gap2 = f32(0)
        for k in range(out.shape[3]):
            t0, t1, t2 = target[0, k], target[1, k], target[2, k]
            x, y, z = t0 + gap0, t1 + gap1, t2 + gap2
            dx = dy = dz = f32(0)
            least = f32(np.inf)
            for _ in range(_NEWTON_STEPS):
                s0, a, b, c = linear_with_slope(flat0, shape, x - dx, y - dy, z - dz)
                s1, d, e, f = linear_with_slope(flat1, shape, x - dx, y - dy, z - dz)
                s2, g, h, m = linear_with_slope(flat2, shape, x - dx, y - dy, z - dz)
                r0, r1, r2 = x - dx + s0 - t0, y - dy + s1 - t1, z - dz + s2 - t2
                error = r0 * r0 + r1 * r1 + r2 * r2
                if error >= least:
                    dx, dy, dz = f32(0.5) * dx, f32(0.5) * dy, f32(0.5) * dz
                    continue
                x, y, z, least = x - dx, y - dy, z - dz, error
                if error < _SOLVED_VOXELS**2:
                    break
                in0, in1, in2 = _inner(x, shape[0]), _inner(y, shape[1]), _inner(z, shape[2])
                a, d, g = f32(1) + a * in0, d * in0, g * in0
                b, e, h = b * in1, f32(1) + e * in1, h * in1
                c, f, m = c * in2, f * in2, f32(1) + m * in2
                determinant = a * (e * m - f * h) - b * (d * m - f * g) + c * (d * h - e * g)
                dx, dy, dz = r0, r1, r2
                if determinant > 0.01:
                    dx = (r0 * (e * m - f * h) - b * (r1 * m - f * r2) + c * (r1 * h - e * r2)) / determinant
                    dy = (a * (r1 * m - f * r2) - r0 * (d * m - f * g) + c * (d * r2 - r1 * g)) / determinant
                    dz = (a * (e * r2 - r1 * h) - b * (d * r2 - r1 * g) + r0 * (d * h - e * g)) / determinant
            unsolved[row] += least > 0.25
            out[0, i, j, k], out[1, i, j, k], out[2, i, j, k] = x, y, z
            gap0, gap1, gap2 = x - t0, y - t1, z - t2
