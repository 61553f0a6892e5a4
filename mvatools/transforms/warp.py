"""Dense displacement fields, and their inverses."""

from dataclasses import dataclass, field

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid, describe_shape
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.kernels.interpolate import placement, positions
from mvatools.transforms.inversion import sources
from mvatools.transforms.linear import Linear
from mvatools.transforms.positions import Positions


@dataclass(frozen=True, eq=False)
class Warp:
    """The map x -> x + displacement(x) on a fixed grid; shape (X, Y, Z, 3), in RAS millimetres.

    The displacement is the whole map. `start` records its linear part, which alone applies
    beyond the grid. A field that `is_velocity` is stored alike, but is no map, and cannot be applied.
    """

    displacement: Array = field(repr=False)
    grid: Grid
    start: Linear = field(default_factory=Linear)
    is_velocity: bool = False

    def __post_init__(self) -> None:
        if self.displacement.shape != (*self.grid.shape3, 3):
            raise InputError(
                f"A warp on this grid has shape {describe_shape((*self.grid.shape3, 3))}, "
                f"not {describe_shape(self.displacement.shape)}."
            )
        object.__setattr__(self, "displacement", np.require(self.displacement, np.float32, ["F", "W", "A"]))

    @classmethod
    def reaching(cls, points: Positions, grid: Grid, start: Linear) -> "Warp":
        """The warp that takes the voxels of `grid`, in stored order, to `points`."""
        return cls(points.minus(Layout.stored(grid).grid.affine).T, grid, start)

    @property
    def packed_grid(self) -> Grid:
        return Layout.stored(self.grid).grid

    def positions(self) -> Positions:
        """Where this warp takes its own voxels."""
        if self.is_velocity:
            raise InputError("This field is a velocity, not a warp. Use the warp that was written with it.")
        return Positions(self.packed_grid.shape, self.packed_grid.affine, np.eye(3), self.displacement.T)

    def residual(self) -> Array:
        """What the warp adds to its linear start: packed vectors (3, ...) in moving RAS millimetres."""
        return self.positions().minus(self.start.matrix @ self.packed_grid.affine)

    def shifts(self) -> Array:
        """The deformation ahead of the linear start: packed vectors (3, ...) in this grid's voxels."""
        grid, shifts = self.packed_grid, self.residual()
        to_voxels = (grid.inverse @ self.start.inverse().matrix)[:3, :3]
        return positions(placement(np.zeros((4, 4)), to_voxels), shifts, grid.shape, out=shifts)

    @classmethod
    def of_shifts(cls, shifts: Array, grid: Grid, start: Linear) -> "Warp":
        """The reverse of `shifts`."""
        packed = Layout.stored(grid).grid
        return cls.reaching(
            start.move(Positions(packed.shape, packed.affine, packed.affine[:3, :3], shifts)), grid, start
        )

    def move(self, points: Positions) -> Positions:
        if not points.offsets.size and Grid(points.shape, points.matrix).matches(self.packed_grid):
            return self.positions()
        started = self.start.move(points)
        offsets = started.minus(started.matrix)
        for total, component in zip(offsets, self.residual()):
            values, inside = points.sample(component, self.packed_grid)
            np.add(total, values, out=total, where=inside)
        return Positions(points.shape, started.matrix, np.eye(3), offsets)

    def inverse(self) -> "InverseWarp":
        return InverseWarp(self)


@dataclass(frozen=True, eq=False)
class InverseWarp:
    """The inverse of a warp, solved for wherever it is used."""

    forward: Warp

    @property
    def start(self) -> Linear:
        return self.forward.start.inverse()

    def move(self, points: Positions) -> Positions:
        grid = self.forward.packed_grid
        place = self.start.move(points).placement_in(grid)
        solved, unsolved = sources(self.forward.shifts(), place, points.offsets, points.shape)
        if unsolved > 1e-4 * solved[0].size:
            warn(f"The warp has no inverse at {unsolved:,} places; it probably folds there.")
        return Positions(points.shape, grid.affine * [0, 0, 0, 1], grid.affine[:3, :3], solved)

    def inverse(self) -> Warp:
        return self.forward
