"""Points that must lie in a body, and the part of a grid that the body fills."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Box, Grid
from mvatools.core.image import Image
from mvatools.core.intensity import bounding_box
from mvatools.core.layout import Layout


@dataclass(frozen=True, eq=False)
class Window:
    """A box of a layout, in which a model works."""

    layout: Layout
    box: Box

    @classmethod
    def around(cls, mask: Array, layout: Layout, margin: Array | int = 0) -> "Window":
        return cls(layout, bounding_box(layout.view(mask), margin))

    @property
    def grid(self) -> Grid:
        return self.layout.grid.cropped(self.box)

    def narrowed(self, box: Box) -> "Window":
        inner = (slice(old.start + new.start, old.start + new.stop) for old, new in zip(self.box, box))
        return Window(self.layout, tuple(inner))

    def pack(self, data: Array, dtype: DTypeLike = np.float32) -> Array:
        return np.array(self.layout.view(data)[self.box], dtype, order="C")

    def unpack(self, packed: Array, fill: float = 0) -> Array:
        """Back on the source's whole grid."""
        whole = np.zeros(self.layout.source.shape, packed.dtype, order="F")
        if fill:
            whole[:] = fill
        self.layout.view(whole)[self.box] = packed
        return whole

    def image(self, packed: Array, fill: float = 0, labels: dict[int, str] | None = None) -> Image:
        return Image(self.unpack(packed, fill), self.layout.source, labels)


def checked_point(point: Sequence[float] | Array, inside: Array, grid: Grid, where: str) -> Array:
    """A RAS point as indices. It must lie in a voxel of `inside`, or on the face of one."""
    given = np.asarray(point, np.float64)
    if given.shape != (3,) or not np.isfinite(given).all():
        raise InputError("--point takes three numbers: X,Y,Z in RAS millimetres.")
    index = (grid.to_index(given) * grid.extended).round(4)
    for nudge in np.array(np.meshgrid(*[[-1e-3, 1e-3]] * 3)).reshape(3, -1).T:
        voxel = np.rint(index + nudge)
        if (voxel >= 0).all() and (voxel < grid.shape).all() and inside[tuple(voxel.astype(int))]:
            return np.where(np.rint(index) == voxel, index, index + nudge / 1e3)
    candidates = grid.to_world(np.argwhere(inside))
    nearest = candidates[np.square(candidates - given).sum(axis=1).argmin()]
    raise InputError(
        f"The point {point_text(given)} is not in {where}. The nearest that is, "
        f"{np.linalg.norm(nearest - given):.1f} mm away, is {point_text(nearest)} (RAS millimetres)."
    )


def point_text(point: Array) -> str:
    return ",".join(f"{value:g}" for value in point.round(2) + 0)


def block_means(volume: Array, factors: Sequence[int] | Array) -> Array:
    """The mean of each block of voxels. Blocks that overhang the end count 0 there."""
    means = volume.astype(np.float32, copy=False)
    for axis, factor in enumerate(map(int, factors)):
        if factor > 1:
            along = np.moveaxis(means, axis, 0)
            total = along[::factor].copy(order="K")
            for at in range(1, factor):
                total[: len(along[at::factor])] += along[at::factor]
            means = np.moveaxis(total / np.float32(factor), 0, axis)
    return np.ascontiguousarray(means)


def block_factors(grid: Grid, size_mm: float) -> Array:
    """How many voxels along each axis make a block of about this size."""
    return np.maximum(np.rint(size_mm / grid.spacing_mm.round(4) - 1e-3) * grid.extended, 1).astype(int)


def blocks_grid(grid: Grid, factors: Sequence[int] | Array) -> Grid:
    """The grid of `block_means`."""
    shape = -(-np.array(grid.shape3) // factors)
    return Grid(tuple(shape * factors), grid.affine).resized(shape.tolist())


def subdivided(volume: Array, factors: Sequence[int] | Array) -> Array:
    for axis, factor in enumerate(factors):
        volume = volume.repeat(factor, axis) if factor > 1 else volume
    return volume
