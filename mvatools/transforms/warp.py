"""Dense displacement fields, and their inverses."""

from dataclasses import dataclass, field

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid, describe_shape
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.kernels.interpolate import linear_with_slope, locate_row, placement, positions
from mvatools.kernels.jit import D2, F4, L1, f32, inline, kernel
from mvatools.transforms.linear import Linear
from mvatools.transforms.positions import Positions

_NEWTON_STEPS = 60
_SOLVED_VOXELS = 1e-3


@dataclass(frozen=True, eq=False)
class Warp:
    """The map x -> x + displacement(x) on a fixed grid; shape (X, Y, Z, 3), in RAS millimetres.

    The displacement is the whole map. `start` records its linear part, which alone applies
    beyond the grid.
    """

    displacement: Array = field(repr=False)
    grid: Grid
    start: Linear = field(default_factory=Linear)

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
        return Positions(self.packed_grid.shape, self.packed_grid.affine, np.eye(3), self.displacement.T)

    def residual(self) -> Array:
        """What the warp adds to its linear start: packed vectors (3, ...) in moving RAS millimetres."""
        return self.positions().minus(self.start.matrix @ self.packed_grid.affine)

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
        to_voxels = (grid.inverse @ self.start.matrix)[:3, :3]
        shifts = self.forward.residual()
        positions(placement(np.zeros((4, 4)), to_voxels), shifts, grid.shape, out=shifts)
        place = self.start.move(points).placement_in(grid)
        solved, unsolved = np.empty((3, *points.shape), np.float32), np.zeros(points.rows, np.int64)
        _solve(points.rows, shifts, place, points.offsets, solved, unsolved)
        if unsolved.sum() > 1e-4 * solved[0].size:
            warn(f"The warp has no inverse at {unsolved.sum():,} voxels; it probably folds there.")
        return Positions(points.shape, grid.affine * [0, 0, 0, 1], grid.affine[:3, :3], solved)

    def on(self, grid: Grid) -> Warp:
        """This inverse as an ordinary warp, usually on the moving image's grid."""
        return Warp.reaching(self.move(Positions.of(Layout.stored(grid).grid)), grid, self.start)

    def inverse(self) -> Warp:
        return self.forward


Transform = Linear | Warp | InverseWarp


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
