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
    """A scan, blurred to suit each level's step, and read in a shape's coordinates."""

    def __init__(self, scan: Image, space: Space, steps_mm: Array) -> None:
        scan.require_single("scan")
        self.layout, self.space = Layout.of(scan), space
        volume, grid = finite_values(self.layout.pack(scan.data), "scan")[0], self.layout.grid
        if not volume.max() > volume.min():
            raise InputError("The scan is blank: all of its voxels are equal.")
        volume = (volume - np.float32(volume.mean(dtype=float))) / (volume.max() - volume.min())
        self._levels = []
        for step in steps_mm:
            factors = np.floor((step / 2 / grid.spacing_mm).round(2)).clip(1)
            coarse = grid.resized(np.maximum(grid.shape // factors, 1 + grid.extended).astype(int).tolist())
            sigmas = (0.5 * step / coarse.spacing_mm * grid.extended).round(2)
            to_index = coarse.inverse[:3] * grid.extended[:, None]
            matrix, shift = space.axes @ to_index[:, :3].T, to_index @ np.r_[space.origin, 1]
            self._levels.append((gaussian(resize(volume, coarse.shape), sigmas), matrix, shift))

    def values(self, level: int, points: Array) -> Array:
        volume, matrix, shift = self._levels[level]
        return values_at(volume, np.moveaxis(points @ matrix + shift, -1, 0))

    def shifted_values(self, level: int, points: Array, shifts: Array) -> Array:
        """(shifts, points) values."""
        volume, matrix, shift = self._levels[level]
        indices = (points @ matrix + shift).T.astype(np.float32)
        return values_at(volume, indices[:, None] + (shifts @ matrix).T.astype(np.float32)[..., None])


def radius_of(points: Array) -> float:
    return float(np.sqrt(points.var(axis=0).sum()))


def rays(points: Array, normals: Array, distances: Array) -> Array:
    return points[:, None] + distances[:, None] * normals[:, None]


def standardised(values: Array, among: Array | None = None) -> Array:
    """In deviations of all the profiles, so that a scan's scale does not matter. Outliers are held back."""
    among = values if among is None else among
    return 3 * np.tanh((values - among.mean()) / (3 * among.std() + 1e-9))


def profiles_at(probe: Probe, level: int, step: float, points: Array, outline: Outline) -> Array:
    distances = np.arange(-HALF, HALF + 1) * step * radius_of(points)
    return standardised(probe.values(level, rays(points, outline.normals(points), distances)))


def match(found: Array, means: Array) -> float:
    """The correlation of (levels, points, samples) profiles with the means, each without its own level."""
    first, second = (each - each.mean(axis=-1, keepdims=True) for each in (found, means))
    return float((first * second).sum() / np.sqrt(np.square(first).sum() * np.square(second).sum() + 1e-12))
