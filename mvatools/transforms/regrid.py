"""Bringing masks, priors and further channels onto the grid of the main image."""

from dataclasses import replace

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.layout import reorient
from mvatools.core.messages import warn
from mvatools.transforms.resample import choose_interpolation, resample

_LEAST_OVERLAP = 0.1


def onto_grid(image: Image, grid: Grid, role: str, fill: float = 0.0) -> Image:
    """The image on `grid`. If its voxels lie elsewhere, it is resampled through world space."""
    if image.acquisition is None and not image.grid.matches(grid):
        turned = reorient(image, grid.orientation)
        if turned.grid.matches(grid):
            warn(f"The {role} is stored in another axis order; it was matched through world space.")
            image = turned
    if image.grid.matches(grid):
        return replace(image, grid=grid)
    result = resample(image, [], grid, fill=fill)
    covered = result.overlap * grid.size * grid.voxel_ml / (image.grid.size * image.grid.voxel_ml)
    if max(result.overlap, covered) < _LEAST_OVERLAP:
        raise InputError(
            f"The {role} barely overlaps the image in world space. "
            "Check both with 'mva info', and register them first."
        )
    warn(f"The {role} is on another grid; it was resampled through world space.")
    return result.image


def any_onto_grid(image: Image, grid: Grid, role: str) -> Image:
    """As `onto_grid`, for an image that may be a label map without being marked as one."""
    if not reorient(Image(image.data, image.grid), grid.orientation).grid.matches(grid):
        image = choose_interpolation(image, "auto", "linear")[0]
    return onto_grid(image, grid, role)


def mask_on_grid(mask: Image, grid: Grid, role: str = "mask") -> Array:
    """A mask as booleans on `grid`: its non-zero voxels or, for fractions, those above one half."""
    mask.require_single(role)
    values = np.nan_to_num(mask.data, nan=0, posinf=0, neginf=0) if mask.data.dtype.kind == "f" else mask.data
    is_fractions = values.dtype.kind == "f" and values.min() > -0.01 and 0.5 < values.max() < 1.01
    chosen = values > 0.5 if is_fractions else np.abs(values) > 1e-6
    if not chosen.any():
        raise InputError(f"The {role} is empty: all of its voxels are zero.")
    chosen = onto_grid(Image(chosen.view(np.uint8), mask.grid, {}), grid, role).data != 0
    if not chosen.any():
        raise InputError(f"The {role} covers no voxel of the image. Check both with 'mva info'.")
    return chosen
