"""Where voxels lie in the world."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mvatools.core.allowance import check_memory
from mvatools.core.errors import InputError, check_positive

Array = NDArray[Any]
Box = tuple[slice, ...]

MAX_VOXELS = 2**32
SAME_GRID_VOXELS = 1e-3
AXIS_CODES = ("LR", "PA", "IS")


def check_size(shape: Sequence[int], what: str) -> None:
    """Refuse an impossible or oversized array before it is allocated."""
    if min(shape, default=0) < 1:
        raise InputError(f"{what} has no voxels: its shape is {describe_shape(shape)}.")
    if math.prod(map(int, shape)) > MAX_VOXELS:
        raise InputError(
            f"{what} would have {describe_shape(shape)} voxels, over the limit of {MAX_VOXELS:,}."
        )
    check_memory(math.prod(map(int, shape)), what, beside_held=False)


def describe_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def widened(box: Box, margins: Array, shape: Sequence[int]) -> Box:
    """A box with a margin along each axis, as far as the array reaches."""
    return tuple(
        slice(max(part.start - margin, 0), min(part.stop + margin, size))
        for part, margin, size in zip(box, margins.tolist(), shape)
    )


def locked_affine(matrix: ArrayLike, what: str) -> Array:
    """A read-only copy of an invertible 4x4 matrix."""
    locked = np.array(matrix, np.float64)
    if locked.shape != (4, 4) or not np.isfinite(locked).all() or not np.allclose(locked[3], [0, 0, 0, 1]):
        raise InputError(f"{what} must be a finite 4x4 matrix whose last row is 0, 0, 0, 1.")
    if np.linalg.matrix_rank(locked[:3, :3], rtol=1e-9) < 3:
        raise InputError(f"{what} is singular: it flattens space.")
    locked[3] = 0, 0, 0, 1
    locked.flags.writeable = False
    return locked


def map_points(matrix: Array, points: ArrayLike) -> Array:
    """Apply an affine matrix to points of shape (..., 3)."""
    return np.asarray(points, np.float64) @ matrix[:3, :3].T + matrix[:3, 3]


def scale_and_shift(scale: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> Array:
    """The 4x4 matrix of x -> scale * x + shift."""
    matrix = np.eye(4)
    matrix[range(3), range(3)] = scale
    matrix[:3, 3] = shift
    return matrix


@dataclass(frozen=True, eq=False)
class Grid:
    """A 2D or 3D shape, and the 4x4 affine from voxel indices to RAS millimetres.

    `stored` is what the source file said of this grid, kept so that outputs can say the same.
    `spacing_known` is false where the file gave no pixel size.
    """

    shape: tuple[int, ...]
    affine: Array
    stored: Any = field(default=None, repr=False)
    spacing_known: bool = True

    def __post_init__(self) -> None:
        if len(self.shape) not in (2, 3):
            raise InputError(f"A grid has 2 or 3 axes, not shape {describe_shape(self.shape)}.")
        check_size(self.shape, "The grid")
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        object.__setattr__(self, "affine", locked_affine(self.affine, "The voxel-to-world matrix"))

    @classmethod
    def centred(cls, shape: Sequence[int], spacing_mm: ArrayLike = 1.0) -> "Grid":
        """An axis-aligned RAS grid whose centre is the world's origin."""
        spacing = np.ones(3)
        spacing[: len(shape)] = spacing_mm
        sizes = np.array([*shape, 1][:3])
        return cls(tuple(shape), scale_and_shift(spacing, spacing * (1 - sizes) / 2))

    @property
    def shape3(self) -> tuple[int, ...]:
        return (*self.shape, 1)[:3]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extended(self) -> Array:
        """Which of the three axes have more than one voxel."""
        return np.array(self.shape3) > 1

    @property
    def is_slice(self) -> bool:
        return not self.extended.all()

    @property
    def spacing_mm(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def finest_mm(self) -> float:
        """The smallest spacing along an axis that has more than one voxel."""
        return float(self.spacing_mm[self.extended].min() if self.size > 1 else self.spacing_mm.min())

    @property
    def per_voxel(self) -> Array:
        """The finest spacing over each axis's own, and 0 across a slice.

        It is rounded, so that noise in a header cannot change a filter.
        """
        return (self.extended * self.finest_mm / self.spacing_mm).round(4)

    @property
    def shear_degrees(self) -> float:
        """How far the axes are from square, as after gantry tilt. Under half a degree counts as 0."""
        cosines = (self.affine[:3, :3] / self.spacing_mm)[:, self.extended]
        degrees = math.degrees(math.asin(np.abs(np.triu(cosines.T @ cosines, 1)).max(initial=0)))
        return degrees if degrees >= 0.5 else 0.0

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    @property
    def centre_ras(self) -> Array:
        return self.to_world((np.array(self.shape3) - 1) / 2)

    @property
    def inverse(self) -> Array:
        """The affine from RAS millimetres to voxel indices."""
        return np.linalg.inv(self.affine)

    @property
    def orientation(self) -> str:
        """The nearest anatomical direction in which each index rises, such as 'RAS'."""
        cosines = self.affine[:3, :3] / self.spacing_mm
        nearest = max(itertools.permutations(range(3)), key=lambda to: np.abs(cosines[to, range(3)]).sum())
        return "".join(AXIS_CODES[world][int(cosines[world, axis] > 0)] for axis, world in enumerate(nearest))

    def spacing_for(self, spacing_mm: ArrayLike) -> Array:
        """Three spacings, from one for each axis or one for all that have more than one voxel."""
        sizes = np.ravel(spacing_mm).astype(float)
        if len(sizes) not in (1, len(self.shape)):
            raise InputError(
                f"--spacing has {len(sizes)} values; give one, or {len(self.shape)}: one an axis."
            )
        for size in sizes:
            check_positive("--spacing", size)
        given = self.extended if len(sizes) == 1 else np.arange(3) < len(sizes)
        return np.where(given, np.resize(sizes, 3), self.spacing_mm)

    def to_world(self, indices: ArrayLike) -> Array:
        return map_points(self.affine, indices)

    def to_index(self, points_ras: ArrayLike) -> Array:
        return map_points(self.inverse, points_ras)

    def voxel_at(self, point_ras: ArrayLike, role: str) -> tuple[int, ...]:
        """The voxel under a point. On a single slice, the point may lie off the plane."""
        point = np.asarray(point_ras, np.float64)
        if point.shape not in ((2,), (3,))[not self.is_slice :] or not np.isfinite(point).all():
            raise InputError(f"{role} must be three numbers, X,Y,Z, in RAS millimetres.")
        index = np.floor((self.to_index([*point, self.centre_ras[2]][:3]) * self.extended).round(3) + 0.5)
        if (index < 0).any() or (index >= self.shape3).any():
            corners = self.to_world(self.corners())
            spans = ", ".join(f"{low:.4g} to {high:.4g}" for low, high in zip(corners.min(0), corners.max(0)))
            raise InputError(f"{role} lies outside the image, which spans {spans} in RAS millimetres.")
        return tuple(index.astype(int).tolist())

    def corners(self) -> Array:
        """The indices of the eight corner voxels."""
        return np.array(list(itertools.product(*[(0, size - 1) for size in self.shape3])))

    def matches(self, other: "Grid") -> bool:
        """Whether the two grids have the same voxels in the same order, to within rounding."""
        if self.shape3 != other.shape3:
            return False
        corners = self.corners()
        return bool(np.abs(self.to_index(other.to_world(corners)) - corners).max() <= SAME_GRID_VOXELS)

    def cropped(self, box: Box) -> "Grid":
        first = [part.start for part in box]
        shape = tuple(part.stop - part.start for part in box)
        return Grid(shape, self.affine @ scale_and_shift(shift=first))

    def resized(self, shape: Sequence[int]) -> "Grid":
        """The same field of view, divided into another number of voxels."""
        scale = np.divide(self.shape3, shape)
        return Grid(tuple(shape), self.affine @ scale_and_shift(scale, (scale - 1) / 2))
