"""ITK's and DICOM's world, which is LPS, and the geometry of files that state none."""

import numpy as np
from numpy.typing import ArrayLike

from mvatools.core.grid import Array, Grid, scale_and_shift
from mvatools.core.messages import warn

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse


def unplaced_grid(shape: tuple[int, ...], spacing_mm: ArrayLike | None = None) -> Grid:
    """Origin 0 and LPS axes, as in ITK, so that transforms mean the same to both."""
    affine = LPS @ scale_and_shift(1.0 if spacing_mm is None else spacing_mm)
    return Grid(shape, affine, spacing_known=spacing_mm is not None)


def placed_grid(
    shape: tuple[int, ...], axes: Array, origin: Array, signs: ArrayLike = (-1, -1, 1), *, known: bool = True
) -> Grid:
    """From a row for each axis's step, in two or three dimensions. `signs` take that world to RAS."""
    affine = np.diag([0.0, 0, 0, 1])
    affine[: axes.shape[1], : len(axes)], affine[: len(origin), 3] = axes.T, origin
    if len(axes) == 2:
        affine[:3, 2] = unit_normal(affine[:3, 0], affine[:3, 1])
    return Grid(shape, scale_and_shift(signs) @ affine, spacing_known=known)


def unit_normal(first: ArrayLike, second: ArrayLike) -> Array:
    normal = np.cross(np.asarray(first, np.float64), np.asarray(second, np.float64))
    return normal / max(float(np.linalg.norm(normal)), 1e-30)


def warn_unplaced(name: object, cause: str) -> None:
    warn(f"{name}: its orientation is unknown ({cause}), so left and right may be swapped.")
