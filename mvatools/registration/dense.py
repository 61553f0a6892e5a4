"""Linear registration by a measure that needs whole neighbourhoods: local correlation."""

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.interpolate import NO_OFFSETS
from mvatools.registration.correlation import LocalCorrelation
from mvatools.registration.level import Level
from mvatools.registration.poses import generators, improve
from mvatools.registration.pyramid import Pair


class DenseMatcher:
    """Scores one pose, a fixed-to-moving matrix, as `Matcher` scores many."""

    def __init__(self, pair: Pair, spacing_mm: float, matrix: Array) -> None:
        self.level = Level(pair.fixed.cropped(pair.box).at(spacing_mm), pair.moving.at(spacing_mm), matrix)
        self._measure, self._force, self._scratch = (
            LocalCorrelation(self.level),
            self.level.vectors(),
            self.level.vectors(),
        )

    def value(self, pose: Array) -> float:
        self.level.start_from(pose)
        return self._measure(NO_OFFSETS, self._force, self._scratch)

    def value_and_gradient(self, poses: Array, gates: Array) -> tuple[Array, Array]:
        value, grid = self.value(poses[0]), self.level.fixed.grid
        moments = np.empty((3, 4))
        for axis, others in enumerate([(2, 3), (1, 3), (1, 2)]):
            profiles = self._force.sum(axis=others, dtype=np.float64)
            moments[:, axis], moments[:, 3] = profiles @ np.arange(grid.shape[axis]), profiles.sum(axis=1)
        per_index = 2 * moments / (np.maximum(grid.per_voxel, 1e-3)[:, None] * self._measure.textured)
        return np.array([value]), (grid.inverse[:3, :3].T @ per_index @ grid.affine.T)[None]


def refine(pair: Pair, matrix: Array, dof: int) -> Array:
    for spacing in (2 * pair.finest_mm, pair.finest_mm):
        matcher = DenseMatcher(pair, spacing, matrix)
        grid = matcher.level.fixed.grid
        basis = generators(dof, grid.is_slice, grid.to_world(grid.corners()) * 0.6)
        matrix = improve(
            matcher, matrix[None], basis, step_mm=spacing / 8, done_mm=spacing / 200, rounds=30, roam=False
        )[0]
    return matrix
