"""One resolution of a deformable registration.

A deformation is x -> x + shifts(x), in this level's voxels, ahead of a linear map.
"""

from functools import cached_property

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.interpolate import NO_OFFSETS, sample_linear
from mvatools.kernels.separable import resize
from mvatools.registration.pyramid import Scan
from mvatools.transforms.positions import Positions


class Level:
    def __init__(self, fixed: Scan, moving: Scan, matrix: Array) -> None:
        self.fixed, self.moving = fixed, moving
        self.shape, self.per_voxel = fixed.grid.shape, fixed.grid.per_voxel
        self.rows = self.shape[0] * self.shape[1]
        self.warped, self.inside = np.empty(self.shape, np.float32), np.empty(self.shape, np.bool_)
        self.start_from(matrix)

    def start_from(self, matrix: Array) -> None:
        self._matrix = matrix
        to_moving = matrix @ self.fixed.grid.affine
        self.place = Positions(self.shape, to_moving, to_moving[:3, :3]).placement_in(self.moving.grid)

    def vectors(self) -> Array:
        return np.empty((3, *self.shape), np.float32)

    @cached_property
    def _moving_valid(self) -> Array | None:
        return None if self.moving.valid is None else self.moving.valid.astype(np.float32)

    def warp(self, shifts: Array) -> None:
        """Set `warped` to the deformed moving scan, and `inside` to the voxels that count."""
        if self._moving_valid is not None:
            sample_linear(self.rows, self._moving_valid, self.place, shifts, self.warped, self.inside)
            valid = self.warped > 0.5
        sample_linear(self.rows, self.moving.values, self.place, shifts, self.warped, self.inside)
        if self._moving_valid is not None:
            self.inside &= valid
        if self.fixed.valid is not None:
            self.inside &= self.fixed.valid

    def surroundings(self, margins: list[int]) -> tuple[Array, Array]:
        """The linearly moved scan on this grid and `margins` voxels around it, and where it counts."""
        grid = self.fixed.grid.cropped(
            tuple(slice(-extra, size + extra) for extra, size in zip(margins, self.shape))
        )
        wider = Level(
            Scan(np.empty(grid.shape, np.float32), grid, None, self.fixed.span), self.moving, self._matrix
        )
        wider.warp(NO_OFFSETS)
        return wider.warped, wider.inside

    def reversed(self) -> "Level":
        """The linearly moved scan as the fixed one, and the fixed one as the moving one."""
        self.warp(NO_OFFSETS)
        return Level(
            Scan(self.warped.copy(), self.fixed.grid, self.inside.copy(), self.moving.span),
            self.fixed,
            np.eye(4),
        )


def resized_field(field: Array, shape: tuple[int, ...]) -> Array:
    """Vectors in one level's voxels, on another level's grid and in its voxels."""
    out = np.empty((3, *shape), np.float32)
    for axis in range(3):
        out[axis] = resize(field[axis] * np.float32(shape[axis] / field.shape[1 + axis]), shape)
    return out
