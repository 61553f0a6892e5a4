"""Samples of a Cartesian k-space."""

from dataclasses import dataclass, field

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid, describe_shape


@dataclass(frozen=True, eq=False)
class KSpace:
    """Complex samples, 0 where none was taken.

    From NIfTI, the first axes are those of `grid`, then the coil.
    """

    samples: Array = field(repr=False)
    grid: Grid | None = None
    pixel_size_mm: float | None = None  # of the image, where there is no grid

    def __post_init__(self) -> None:
        samples = np.asarray(self.samples)
        if samples.dtype.kind != "c":
            raise InputError(f"k-space is complex, and these values are {samples.dtype}.")
        if not 2 <= np.count_nonzero(np.array(samples.shape) > 1) <= 4:
            raise InputError(f"k-space has 2 to 4 axes, not shape {describe_shape(samples.shape)}.")
        object.__setattr__(self, "samples", samples.astype(np.complex64, copy=False))
