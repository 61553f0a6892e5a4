"""Intensity profiles along an outline's normals."""

import numpy as np

from mvatools.anatomy.shapes.outlines import Outline, Space
from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.layout import Layout
from mvatools.kernels.interpolate import values_at
from mvatools.kernels.separable import finite_values, gaussian, resize

HALF = 4  # samples on each side of a point


class Probe:
    """A scan, read in a shape's coordinates, and blurred to suit the step between samples."""

    def __init__(self, scan: Image, space: Space) -> None:
        scan.require_single("scan")
        self.layout, self.space = Layout.of(scan), space
        volume = finite_values(self.layout.pack(scan.data), "scan")[0]
        if not volume.max() > volume.min():
            raise InputError("The scan is blank: all of its voxels are equal.")
        self._volume = (volume - np.float32(volume.mean(dtype=float))) / (volume.max() - volume.min())
        self._blurs: dict[int, tuple[Array, Array, Array]] = {}

    def values(self, step_mm: float, points: Array, shifts: Array | None = None) -> Array:
        """At points (..., axes) or, for (N, axes) points, at each of the shifts of them."""
        volume, matrix, shift = self._blurred(step_mm)
        indices = np.moveaxis(points @ matrix + shift, -1, 0).astype(np.float32)
        if shifts is not None:
            indices = indices[:, None] + (shifts @ matrix).T.astype(np.float32)[..., None]
        return values_at(volume, indices)

    def _blurred(self, step_mm: float) -> tuple[Array, Array, Array]:
        """A volume, and the map to its indices. There is one for each half octave."""
        grid = self.layout.grid
        key = max(round(2 * np.log2(step_mm / grid.finest_mm)), -2)
        if key not in self._blurs:
            step_mm = grid.finest_mm * 2 ** (key / 2)
            factors = np.floor((step_mm / 2 / grid.spacing_mm).round(2)).clip(1)
            coarse = grid.resized(np.maximum(grid.shape // factors, 1 + grid.extended).astype(int).tolist())
            sigmas = (0.5 * step_mm / coarse.spacing_mm * grid.extended).round(2)
            to_index = coarse.inverse[:3] * grid.extended[:, None]
            matrix, shift = self.space.axes @ to_index[:, :3].T, to_index @ np.r_[self.space.origin, 1]
            self._blurs[key] = gaussian(resize(self._volume, coarse.shape), sigmas), matrix, shift
        return self._blurs[key]


def radius_of(points: Array) -> float:
    return float(np.sqrt(points.var(axis=0).sum()))


def rays(points: Array, normals: Array, distances: Array) -> Array:
    return points[:, None] + distances[:, None] * normals[:, None]


def standardised(values: Array, among: Array | None = None) -> Array:
    """In deviations of all the profiles, so that a scan's scale does not matter. Outliers are held back."""
    among = values if among is None else among
    return 3 * np.tanh((values - among.mean()) / (3 * among.std() + 1e-9))


def profiles_at(probe: Probe, steps: Array, points: Array, outline: Outline) -> Array:
    """(levels, points, samples), for steps in radii."""
    normals, places = outline.normals(points), np.arange(-HALF, HALF + 1)
    found = [probe.values(step, rays(points, normals, places * step)) for step in steps * radius_of(points)]
    return np.array([standardised(each) for each in found])


def match(found: Array, means: Array) -> float:
    """The correlation of (levels, points, samples) profiles with the means, each without its own level."""
    first, second = (each - each.mean(axis=-1, keepdims=True) for each in (found, means))
    return float((first * second).sum() / np.sqrt(np.square(first).sum() * np.square(second).sum() + 1e-12))
