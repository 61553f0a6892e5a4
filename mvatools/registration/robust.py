"""Refining a linear map between scans of one contrast, symmetrically and in spite of outliers.

Both scans are sampled halfway between them, and Gauss-Newton minimises Tukey's loss on their
difference. A smooth gain between them is fitted too, so that a changed bias field does not pull.
"""

import math

import numpy as np
from scipy.linalg import expm, sqrtm

from mvatools.core.grid import Array, map_points, scale_and_shift
from mvatools.core.rotations import nearest_orthogonal
from mvatools.kernels.interpolate import linear_with_slope
from mvatools.kernels.jit import B3, D2, F2, F3, kernel
from mvatools.registration.histogram import Samples
from mvatools.registration.poses import generators
from mvatools.registration.pyramid import Pair, Scan

_SAMPLES, _CHUNK = 100_000, 4096
_ROUNDS = 20
_SAME_CONTRAST = 0.7
_TUKEY = 4.685
_EDGE_SLACK = 0.15  # voxels of misfit that interpolation alone leaves at an edge


def suits(pair: Pair, matrix: Array) -> bool:
    """Whether the aligned scans have one contrast: their edges point the same way."""
    spacing = 2 * pair.finest_mm
    fixed = pair.fixed.at(spacing)
    points = np.ascontiguousarray(Samples.of(fixed, np.eye(4), 20_000, np.random.default_rng(0)).table[:, :3])
    a, b = _probe(fixed, points, np.eye(4)), _probe(pair.moving.at(spacing), points, matrix)
    seen = np.isfinite(a[:, 0] + b[:, 0])
    a, b = a[seen].astype(np.float64), b[seen].astype(np.float64)
    # The cosine between gradients, weighted by their geometric mean so that no one edge decides.
    strengths = np.sqrt(np.linalg.norm(a[:, 1:], axis=1) * np.linalg.norm(b[:, 1:], axis=1))
    return bool(
        ((a[:, 1:] * b[:, 1:]).sum(axis=1) / (strengths + 1e-12)).sum() > _SAME_CONTRAST * strengths.sum()
    )


def refine(
    pair: Pair, matrix: Array, dof: int, rng: np.random.Generator, factors: tuple[int, ...] = (1,)
) -> Array:
    """Improve a fixed-to-moving matrix that is already near, at each multiple of the finest spacing."""
    # A mirrored or turned own frame has no real square root, so take out the nearest rotation first.
    to_fixed = np.eye(4)
    half = np.real(sqrtm(nearest_orthogonal(matrix[:3, :3]).T @ matrix[:3, :3]))
    to_fixed[:3, :3] = np.linalg.inv(half)
    to_moving = matrix @ to_fixed
    for factor in factors:
        spacing = factor * pair.finest_mm
        fixed, moving = pair.fixed.at(spacing), pair.moving.at(spacing)
        drawn = Samples.of(pair.fixed.cropped(pair.box), np.eye(4), min(_SAMPLES, fixed.values.size), rng)
        points = map_points(np.linalg.inv(to_fixed), drawn.table[:, :3]).astype(np.float32)
        to_fixed, to_moving = _descend(fixed, moving, points, to_fixed, to_moving, dof, spacing)
    return to_moving @ np.linalg.inv(to_fixed)


def _descend(
    fixed: Scan, moving: Scan, points: Array, to_fixed: Array, to_moving: Array, dof: int, spacing: float
) -> tuple[Array, Array]:
    centre = scale_and_shift(shift=points.mean(axis=0))
    points, to_fixed, to_moving = (
        points - centre[:3, 3].astype(np.float32),
        to_fixed @ centre,
        to_moving @ centre,
    )
    a, b = _probe(fixed, points, to_fixed), _probe(moving, points, to_moving)
    # Flat background says nothing of the pose, and would pass for the noise level.
    level = np.fmax(a[:, 0], 0) + np.fmax(b[:, 0], 0)
    points = points[np.isfinite(a[:, 0] + b[:, 0]) & (level > 0.25 * level.mean())]
    if len(points) < 100:
        return to_fixed @ np.linalg.inv(centre), to_moving @ np.linalg.inv(centre)
    basis = generators(dof, fixed.grid.is_slice, points[::10])
    homogeneous = np.c_[points, np.ones(len(points), np.float32)]
    unit = homogeneous / np.maximum(np.abs(homogeneous).max(axis=0), 1e-3)
    smooth = np.stack([unit[:, i] * unit[:, j] for i in range(4) for j in range(i, 4)])
    motions = np.ascontiguousarray((basis[:, :3] @ homogeneous.T).astype(np.float32))
    intensity, weights = np.zeros(len(smooth) + 1, np.float32), np.ones(len(points), np.float32)
    for number in range(_ROUNDS):
        a, b = _probe(fixed, points, to_fixed), _probe(moving, points, to_moving)
        seen = np.isfinite(a[:, 0] + b[:, 0])
        a[~seen] = b[~seen] = 0
        gain = intensity[:-1] @ smooth
        residuals = a[:, 0] * (1 + gain) - b[:, 0] * (1 - gain) + intensity[-1]
        slopes = (a[:, 1:] * (1 + gain[:, None]) + b[:, 1:] * (1 - gain[:, None])).T / 2
        if number:
            spread = (1.4826 * float(np.median(np.abs(residuals[seen][::5])))) ** 2 + 1e-7
            variances = spread + (_EDGE_SLACK * spacing) ** 2 * np.square(slopes).sum(axis=0)
            weights = (
                np.square(np.maximum(1 - residuals**2 / (_TUKEY**2 * variances), 0)) * spread / variances
            )
        # The first round fits the intensities alone.
        design = np.concatenate(
            [-np.einsum("kan,an->kn", motions, slopes) * bool(number), smooth * (a[:, 0] + b[:, 0]), [seen]]
        )
        weighted = design * (weights * seen)
        normal = (weighted @ design.T).astype(np.float64)
        step = -np.linalg.solve(normal + np.diag(1e-6 * np.diag(normal) + 1e-9), weighted @ residuals)
        intensity += step[len(basis) :]
        motion = expm(np.tensordot(step[: len(basis)], basis, 1) / 2)
        to_fixed, to_moving = to_fixed @ np.linalg.inv(motion), to_moving @ motion
        if number and np.linalg.norm(step[: len(basis)]) < spacing / 1000:
            break
    return to_fixed @ np.linalg.inv(centre), to_moving @ np.linalg.inv(centre)


def _probe(scan: Scan, points: Array, to_scan: Array) -> Array:
    """The value and its gradient by the point, at each point; NaN outside the scan."""
    out = np.empty((len(points), 4), np.float32)
    to_index = np.ascontiguousarray((scan.grid.inverse @ to_scan)[:3] * scan.grid.extended[:, None])
    _sample(
        math.ceil(len(points) / _CHUNK),
        scan.values,
        scan.valid_or_empty,
        to_index,
        points,
        out,
    )
    return out


@kernel
def _sample(start: int, stop: int, volume: F3, valid: B3, to_index: D2, points: F2, out: F2) -> None:
    flat, at = volume.reshape(-1), np.empty(3, np.float32)
    for n in range(start * _CHUNK, min(stop * _CHUNK, len(points))):
        inside = True
        for axis in range(3):
            row = to_index[axis]
            at[axis] = row[0] * points[n, 0] + row[1] * points[n, 1] + row[2] * points[n, 2] + row[3]
            inside &= 0 <= at[axis] <= volume.shape[axis] - 1
        value, dx, dy, dz = linear_with_slope(flat, volume.shape, at[0], at[1], at[2])
        inside = inside and (not valid.size or valid[round(at[0]), round(at[1]), round(at[2])])
        out[n, 0] = value if inside else np.nan
        for axis in range(3):
            out[n, 1 + axis] = dx * to_index[0, axis] + dy * to_index[1, axis] + dz * to_index[2, axis]
