"""Gaussian derivatives, and the voxel sizes that filters measure with."""

from collections.abc import Sequence

import numpy as np

from mvatools.core.errors import InputError, check_range
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.messages import warn
from mvatools.kernels.separable import correlate

_MOST_SCALE_VOXELS = 100
_REACH = 4.0  # in sigmas
_NARROWEST = 0.15  # in voxels; by here the taps have become central differences
_ROUNDING = 1e-5


def warn_of_shear(grid: Grid) -> None:
    if grid.shear_degrees:
        warn(
            f"The grid is sheared by {grid.shear_degrees:.3g} degrees, which distorts lengths in the same "
            "way. 'mva resample --spacing' makes it square."
        )


def voxel_steps(grid: Grid) -> Array:
    """Each axis's spacing over the finest, rounded so that noise in a header cannot change a result."""
    warn_of_shear(grid)
    return np.where(grid.extended, grid.spacing_mm / grid.finest_mm, 1).round(4)


def in_voxels(length_mm: float, grid: Grid) -> float:
    """A length in the unit of `voxel_steps`."""
    return round(length_mm / grid.finest_mm, 4)


def check_scale(option: str, scale_mm: float, grid: Grid) -> None:
    check_range(option, scale_mm, 0, _MOST_SCALE_VOXELS * grid.finest_mm)


def require_intensities(image: Image, job: str) -> None:
    """A mask may stand for an image, but the numbers of several labels are no intensities."""
    if image.labels is not None and len(np.setdiff1d(image.data, [0])) > 1:
        raise InputError(
            f"The image is a label map, and {job} needs intensities. Pick one label with 'mva calc'."
        )


def rounding_level(volume: Array) -> float:
    """Derivatives below this, per voxel, are float32's rounding."""
    return _ROUNDING * max(float(volume.max()), -float(volume.min()))


def derivative_taps(sigma_voxels: float, order: int) -> Array:
    """A sampled Gaussian or its first or second derivative, scaled to be exact on parabolas."""
    reach = max(round(_REACH * sigma_voxels), 1)
    x = np.arange(-reach, reach + 1.0)
    bell = np.exp(-0.5 * (x / max(sigma_voxels, _NARROWEST)) ** 2)
    bell /= bell.sum()
    taps = bell * (1, x, x**2 - bell @ x**2)[order]
    return taps / (taps @ (x**order / max(order, 1)))


def derivative(
    volume: Array,
    steps: Array,
    sigma: float,
    axes: Sequence[int] = (),
    out: Array | None = None,
    planes: range | None = None,
) -> Array:
    """The smoothed volume, differentiated once along each of `axes`. Lengths are in the unit of `steps`."""
    taps = []
    for axis, (size, step) in enumerate(zip(volume.shape, steps)):
        order = axes.count(axis)
        taps.append(derivative_taps(sigma / step, order) / step**order if size > 1 else np.array([not order]))
    return correlate(volume, taps, out, planes)


def gradient(volume: Array, steps: Array, sigma: float) -> tuple[Array, Array]:
    """The gradient, of shape (3, *shape), and its length."""
    vectors = np.empty((3, *volume.shape), np.float32)
    for axis in range(3):
        derivative(volume, steps, sigma, [axis], vectors[axis])
    if not 1e-15 < rounding_level(volume) < 1e10:  # the squares would leave float32's range
        return vectors, np.hypot.reduce(vectors)
    squares = np.einsum("a...,a...->...", vectors, vectors)
    return vectors, np.sqrt(squares, out=squares)
