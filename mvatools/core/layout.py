"""Axis orders: the one a method works in, and the one a user asks for."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from mvatools.core.errors import InputError
from mvatools.core.grid import AXIS_CODES, Array, Grid
from mvatools.core.image import Image


@dataclass(frozen=True, eq=False)
class Layout:
    """A flip and permutation of a grid's axes. Kernels take C-contiguous 3D arrays in a layout."""

    source: Grid
    order: tuple[int, ...]
    flipped: tuple[int, ...] = ()

    @classmethod
    def of(cls, image: Image) -> "Layout":
        """The working order of an image: shortest axis first, each running towards the heavier end.

        It depends on the voxels alone, so neither storage order nor header can change a result.
        """
        profiles = _profiles(np.atleast_3d(image.volumes()[0].data))
        leans = [float(np.sinh(np.linspace(-2, 2, len(profile))) @ profile) for profile in profiles]
        order = sorted(range(3), key=lambda axis: (len(profiles[axis]), abs(leans[axis])))
        return cls(image.grid, tuple(order), tuple(axis for axis in range(3) if leans[axis] < 0))

    @classmethod
    def stored(cls, grid: Grid) -> "Layout":
        """NIfTI's memory order, which needs no copy of an image read from a file."""
        return cls(grid, (2, 1, 0))

    @property
    def grid(self) -> Grid:
        flip = np.eye(4)
        for axis in self.flipped:
            flip[axis, axis], flip[axis, 3] = -1, self.source.shape3[axis] - 1
        shape = tuple(self.source.shape3[axis] for axis in self.order)
        return Grid(shape, (self.source.affine @ flip)[:, [*self.order, 3]], None, self.source.spacing_known)

    def view(self, data: Array) -> Array:
        data = np.flip(np.atleast_3d(data), self.flipped)
        return data.transpose(*self.order, *range(3, data.ndim))

    def pack(self, data: Array, dtype: DTypeLike = np.float32) -> Array:
        """The array in this layout, ready for a kernel. It may share memory with `data`."""
        return np.require(self.view(data), dtype, ["C", "W", "A"])

    def unpack(self, packed: Array) -> Array:
        """Back to the source's axes, in NIfTI's memory order."""
        data = np.flip(packed.transpose(*np.argsort(self.order)), self.flipped)
        return np.asfortranarray(data).reshape(self.source.shape, order="F")


def _profiles(volume: Array) -> list[Array]:
    """The sum of each slice, along each axis."""
    slowest, *others = np.argsort(np.abs(volume.strides))[::-1]
    with np.errstate(invalid="ignore"):
        plane = volume.sum(axis=slowest, dtype=np.float64, keepdims=True)
    if not np.isfinite(plane).all():
        return _profiles(np.nan_to_num(volume, nan=0, posinf=0, neginf=0).clip(-1e30, 1e30))
    profiles = {
        slowest: volume.sum(axis=tuple(others), dtype=np.float64),
        others[0]: plane.sum(axis=others[1]).ravel(),
        others[1]: plane.sum(axis=others[0]).ravel(),
    }
    return [profiles[axis] for axis in np.arange(3)]


def reorient(image: Image, orientation: str) -> Image:
    """Store an image with its indices rising towards `orientation`, such as 'RAS'. No voxel moves."""
    wanted, current = orientation.upper(), image.grid.orientation
    if len(wanted) != 3 or any(sum(code in pair for code in wanted) != 1 for pair in AXIS_CODES):
        raise InputError(f"{orientation!r} is no orientation; give one each of R/L, A/P and S/I, as in RAS.")
    if wanted == current:
        return image
    if image.acquisition is not None:
        raise InputError("A sinogram's axes are detector column, angle and slice; it cannot be reoriented.")
    pair_of = {code: pair for pair in AXIS_CODES for code in pair}
    order = tuple([pair_of[code] for code in current].index(pair_of[code]) for code in wanted)
    layout = Layout(image.grid, order, tuple(axis for axis in range(3) if current[axis] not in wanted))
    return replace(image, data=layout.view(image.data), grid=layout.grid)
