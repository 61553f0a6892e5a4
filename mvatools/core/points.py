"""Sets of points."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid, scale_and_shift


@dataclass(frozen=True, eq=False)
class Points:
    """(N, 3) RAS millimetres, perhaps named. `planar` ones came with two coordinates, and have z = 0.

    `stored` is the rest of their file, kept so that it can be written again.
    """

    ras: Array = field(repr=False)
    names: tuple[str, ...] | None = None
    planar: bool = False
    stored: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        ras = np.array(self.ras, np.float64)
        if ras.ndim != 2 or ras.shape[1] not in (2, 3) or not len(ras) or not np.isfinite(ras).all():
            raise InputError("Points must be a finite array of shape (N, 3) or (N, 2).")
        if ras.shape[1] == 2:
            ras = np.c_[ras, np.zeros(len(ras))]
            object.__setattr__(self, "planar", True)
        object.__setattr__(self, "ras", ras)

    def surroundings(self) -> Grid:
        """A grid of 96 voxels a side that is twice as wide as the points."""
        low, high = self.ras.min(axis=0), self.ras.max(axis=0)
        box = Grid.centred((96,) * (3 - self.planar), float((high - low).max()) / 48)
        return Grid(box.shape, scale_and_shift(shift=(low + high) / 2) @ box.affine)
