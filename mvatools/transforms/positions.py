"""Where the voxels of a grid have got to, on their way through a chain of transforms."""

from dataclasses import dataclass, field

import numpy as np

from mvatools.core.grid import Array, Grid
from mvatools.kernels.interpolate import NO_OFFSETS, placement, positions, sample_linear


@dataclass(frozen=True, eq=False)
class Positions:
    """Voxel x lies at `matrix @ (x, 1) + basis @ offsets[:, x]`, so linear steps cost nothing."""

    shape: tuple[int, ...]
    matrix: Array
    basis: Array = field(default_factory=lambda: np.eye(3))
    offsets: Array = field(default_factory=lambda: NO_OFFSETS)

    @classmethod
    def of(cls, grid: Grid) -> "Positions":
        return cls(grid.shape3, grid.affine)

    @property
    def rows(self) -> int:
        return self.shape[0] * self.shape[1]

    def placement_in(self, grid: Grid) -> Array:
        """These positions as indices of `grid`, in the kernels' form."""
        place = placement(grid.inverse @ self.matrix, grid.inverse[:3, :3] @ self.basis)
        if 1 in self.shape:  # from one slice to another, the distance between their planes is ignored
            place[~grid.extended] = 0
        # Header rounding must not turn a whole-voxel shift into an interpolation.
        whole = np.rint(place[:, :4])
        if np.abs(place[:, :4] - whole).max(axis=0) @ [*self.shape, 1] < 1e-3:
            place[:, :4] = whole
        return place

    def indices_in(self, grid: Grid) -> Array:
        """These positions as indices (3, *shape) of `grid`."""
        return positions(self.placement_in(grid), self.offsets, self.shape)

    def sample(self, volume: Array, grid: Grid) -> tuple[Array, Array]:
        """The linearly interpolated values of a packed volume, and which positions lie inside it."""
        values, inside = np.empty(self.shape, np.float32), np.empty(self.shape, np.bool_)
        sample_linear(self.rows, volume, self.placement_in(grid), self.offsets, values, inside)
        return values, inside

    def minus(self, matrix: Array) -> Array:
        """The vectors (3, *shape) to these positions from `matrix @ (x, 1)`."""
        return positions(placement(self.matrix - matrix, self.basis), self.offsets, self.shape)
