"""ITK's and DICOM's world, which is LPS, and the geometry of files that state none."""

import numpy as np

from mvatools.core.grid import Array, Grid, scale_and_shift

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse


def unplaced_grid(shape: tuple[int, ...], spacing_mm: Array | float | None = None) -> Grid:
    """Origin 0 and LPS axes, as in ITK, so that transforms mean the same to both."""
    affine = LPS @ scale_and_shift(1.0 if spacing_mm is None else spacing_mm)
    return Grid(shape, affine, spacing_known=spacing_mm is not None)
