"""Filters on the planes that masses are sought in. A place is a complex number: axis 0 + i axis 1."""

import numpy as np
from scipy import ndimage

from mvatools.core.grid import Array
from mvatools.filters.distances import signed_distance
from mvatools.filters.scale_space import derivative

PIXEL_MM = 0.4
_FAR_MM = 1000


def blur(plane: Array, sigma_mm: float, *axes: int, pixel_mm: float = PIXEL_MM) -> Array:
    """The smoothed plane, differentiated per millimetre along each of `axes`."""
    volume = np.ascontiguousarray(plane[None], np.float32)
    return derivative(volume, np.full(3, pixel_mm), sigma_mm, [axis + 1 for axis in axes])[0]


def slope(plane: Array, sigma_mm: float, pixel_mm: float = PIXEL_MM) -> Array:
    """The gradient, with axis 0 as the real part and axis 1 as the imaginary."""
    return blur(plane, sigma_mm, 0, pixel_mm=pixel_mm) + 1j * blur(plane, sigma_mm, 1, pixel_mm=pixel_mm)


def unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.abs(vectors), 1e-20)


def depth_mm(mask: Array) -> Array:
    """From each pixel of a mask to the nearest outside it; 0 outside."""
    if mask.all() or not mask.any():
        return mask * np.float32(_FAR_MM)
    return np.maximum(-signed_distance(np.ascontiguousarray(mask[None]), np.full(3, PIXEL_MM))[0], 0)


def sample(plane: Array, places: Array) -> Array:
    """Linear interpolation at complex places, which continues the border."""
    return ndimage.map_coordinates(plane, [places.real, places.imag], order=1, mode="nearest")


def within(mask: Array, places: Array) -> Array:
    return ndimage.map_coordinates(mask, [places.real, places.imag], order=0, mode="grid-constant")


def square(size: int, reach: float) -> Array:
    """Complex offsets of a square of pixels whose centres run from -reach to reach."""
    steps = np.linspace(-reach, reach, size)
    return steps[:, None] + 1j * steps
