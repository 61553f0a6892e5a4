"""Fields of symmetric 3x3 tensors, and the orders and frames in which other tools store them."""

from dataclasses import dataclass, field, replace

import numpy as np

from mvatools.core.errors import InputError, check_choice
from mvatools.core.grid import Array, Grid, describe_shape
from mvatools.core.image import Image
from mvatools.core.options import TensorOrder
from mvatools.core.rotations import nearest_orthogonal

# Which of the six stored components each entry of the matrix is.
_LOWER = np.array([[0, 1, 3], [1, 2, 4], [3, 4, 5]])
_UPPER = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])
_DIAGONAL_FIRST = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])
_ENTRIES = {"ants": _LOWER, "dipy": _LOWER, "fsl": _UPPER, "mrtrix": _DIAGONAL_FIRST}


def components_of(matrices: Array) -> Array:
    """(..., 3, 3) as (..., 6): xx, xy, yy, xz, yz, zz."""
    return matrices[(..., *np.tril_indices(3))]


def matrices_of(components: Array) -> Array:
    return components[..., _LOWER]


def transformed(components: Array, matrix: Array) -> Array:
    """M D M^T, for each tensor D of (..., 6)."""
    mixing = components_of(matrix @ matrices_of(np.eye(6)) @ matrix.T)
    return np.einsum("...i,ij->...j", components, mixing.astype(np.float32))


def stored_frame(grid: Grid, order: TensorOrder) -> Array:
    """The rotation, or reflection, from the axes in which a tool gives directions to RAS."""
    check_choice("--tensor-order", order, TensorOrder)
    if order == "mrtrix":
        return np.eye(3)
    axes = nearest_orthogonal(grid.affine[:3, :3] / grid.spacing_mm)
    return axes * [-1, 1, 1] if order == "fsl" and np.linalg.det(axes) > 0 else axes


@dataclass(frozen=True, eq=False)
class Tensors:
    """A tensor in each voxel; shape (X, Y, Z, 6): xx, xy, yy, xz, yz, zz along the RAS axes.

    A voxel of zeros has no tensor. `order` names the tool in whose order and frame they are written.
    """

    components: Array = field(repr=False)
    grid: Grid
    order: TensorOrder = "ants"

    def __post_init__(self) -> None:
        if self.components.shape != (*self.grid.shape3, 6):
            raise InputError(
                f"Tensors on this grid have shape {describe_shape((*self.grid.shape3, 6))}, "
                f"not {describe_shape(self.components.shape)}."
            )

    @classmethod
    def of(cls, image: Image, order: TensorOrder | None) -> "Tensors":
        """From six volumes, in the order and frame of the tool that wrote them."""
        if image.data.shape[3:] != (6,):
            raise InputError(f"Tensors have six volumes; this image is {describe_shape(image.data.shape)}.")
        if order is None:
            raise InputError(
                "Six volumes do not say which component is which. Give --tensor-order fsl, mrtrix or dipy."
            )
        frame = stored_frame(image.grid, order)
        stored = image.data[..., components_of(_ENTRIES[order])].astype(np.float32)
        return cls(transformed(stored, frame), image.grid, order)

    @classmethod
    def empty(cls, grid: Grid) -> "Tensors":
        return cls(np.broadcast_to(np.float32(0), (*grid.shape3, 6)), grid)

    def volumes(self) -> Image:
        """The six volumes that `of` takes."""
        turned = transformed(self.components, stored_frame(self.grid, self.order).T)
        entries = np.argsort(components_of(_ENTRIES[self.order]))
        return Image(turned[..., entries].astype(np.float32, order="F"), self.grid)

    def present(self) -> tuple[Array, Array]:
        """Which voxels hold a tensor, packed in stored order, and those tensors as (N, 6) rows."""
        volumes = self.components.T
        given = np.ascontiguousarray(np.isfinite(volumes).all(axis=0) & volumes.any(axis=0))
        if not given.any():
            raise InputError("There are no tensors: every voxel is zero or NaN.")
        return given, np.ascontiguousarray(volumes[:, given].T, np.float32)

    def holding(self, given: Array, rows: Array) -> "Tensors":
        """The inverse of `present`, on the same grid."""
        volumes = np.zeros((6, *given.shape), np.float32)
        volumes[:, given] = rows.T
        return replace(self, components=volumes.T)


def looks_like_tensors(image: Image) -> bool:
    """Whether an image is six volumes, three positive and three of both signs, as some tool's tensors are."""
    if image.data.shape[3:] != (6,):
        return False
    below, above = (image.data < 0).sum(axis=(0, 1, 2)), (image.data > 0).sum(axis=(0, 1, 2))
    signed = np.flatnonzero(below >= 0.15 * above).tolist()
    return bool(below.any()) and any(
        signed == sorted(each[np.triu_indices(3, 1)]) for each in _ENTRIES.values()
    )


def check_not_tensors(image: Image, remedy: str) -> None:
    """Components that follow the voxel axes would be wrong on other axes."""
    if looks_like_tensors(image):
        raise InputError(
            "These six volumes look like tensors, which must turn with the grid. "
            f"{remedy} with --tensor-order fsl, mrtrix or dipy; if they are none, use 'mva edit split'."
        )
