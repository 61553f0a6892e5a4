"""The directional edge potential (Jain, Zhong and Lakshmanan 1996)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.detection.masses.planes import PIXEL_MM, slope, square, unit
from mvatools.filters.edge_maps import edges

RHO_PER_MM = 0.7
_SIGMA_MM = 1.5
_CANNY_PERCENTILES = (70, 85)  # of the gradient in the breast; about 4% of its pixels become edges


@dataclass(frozen=True, eq=False)
class Potential:
    """At each pixel, exp(-rho d) times the unit normal of the nearest edge, which is d away."""

    field: Array

    @classmethod
    def of(cls, plane: Array, usable: Array) -> Self:
        gradient = slope(plane, _SIGMA_MM)
        low, high = np.percentile(np.abs(gradient[usable]), _CANNY_PERCENTILES).tolist()
        image = Image(plane, Grid.centred(plane.shape, PIXEL_MM))
        found = (edges(image, scale_mm=_SIGMA_MM, low=low, high=high).image.data > 0) & usable
        if not found.any():
            return cls(np.zeros(plane.shape, np.complex64))
        distance, nearest = ndimage.distance_transform_edt(~found, PIXEL_MM, return_indices=True)
        return cls((np.exp(-RHO_PER_MM * distance) * unit(gradient[*nearest])).astype(np.complex64))

    def mismatch(self, places: Array, normals: Array | None) -> Array:
        """1 + Phi |cos beta| at a template's points; its mean is the energy. Without normals, 1 + Phi."""
        rows, columns = (
            np.rint(part).astype(np.intp).clip(0, size - 1)
            for part, size in zip((places.real, places.imag), self.field.shape)
        )
        field = self.field.ravel().take(rows * self.field.shape[1] + columns)
        return 1 - np.abs(field if normals is None else field.real * normals.real + field.imag * normals.imag)

    def by_chance(self, centres: Array, radii: Array, directed: bool) -> Array:
        """The mean energy of a template dropped anywhere near each circle."""
        nearness = 1 - self.mismatch(centres[:, None] + radii[:, None] * square(21, 2).ravel(), None)
        return 1 - nearness.mean(axis=1) * (2 / np.pi if directed else 1)
