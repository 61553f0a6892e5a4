"""Places and sizes at which the gradients around a ring point inwards."""

import numpy as np
from scipy import fft, ndimage

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.detection.masses.film import Film
from mvatools.detection.masses.planes import PIXEL_MM, blur, slope, square, unit

RADII_MM = np.geomspace(3.5, 27, 10)
PROPOSALS = 40
_SIZE_POWER = 0.25  # small rings converge by chance more often
_STEP = 2  # pixels between the places that are tried
_RING_WIDTH = 0.25  # of the radius
LEAST_SEEN = 0.75  # a ring of which less lies in the breast is scored as if this much did


def convergence_maps(film: Film) -> Array:
    """For each radius, the mean inward part of the gradient's direction. Faint gradients count for less."""
    plane, usable = blur(film.tissue, 0.5)[::_STEP, ::_STEP], film.usable[::_STEP, ::_STEP]
    step_mm = _STEP * PIXEL_MM
    reach = int(1.75 * RADII_MM[-1] / step_mm)
    offsets = square(2 * reach + 1, reach * step_mm).astype(np.complex64)
    shape = [fft.next_fast_len(size + 2 * reach) for size in plane.shape]
    kept = np.s_[reach : reach + plane.shape[0], reach : reach + plane.shape[1]]
    weight = usable.astype(np.float32)
    seen = fft.rfft2(weight, shape)
    maps = np.empty((len(RADII_MM), *plane.shape), np.float32)
    for out, radius in zip(maps, RADII_MM.tolist()):
        # Smoothing within the mask keeps the skin's and the film's edges out of the gradient.
        sigma = max(radius / 8, 0.8)
        total, share = (blur(each, sigma, pixel_mm=step_mm) for each in (plane * weight, weight))
        gradient = slope(total / np.maximum(share, 1e-6), 0, step_mm)
        size = np.abs(gradient)
        field = weight * gradient / (size + np.median(size[usable]) + 1e-9)
        ring = np.exp(-0.5 * ((np.abs(offsets) / radius - 1) / _RING_WIDTH) ** 2)
        ring /= ring.sum()
        inward = fft.ifft2(fft.fft2(field, shape) * fft.fft2(ring * unit(offsets).conj(), shape)).real
        out[:] = inward[kept] / np.maximum(fft.irfft2(seen * fft.rfft2(ring, shape), shape)[kept], LEAST_SEEN)
    return maps


def propose(film: Film) -> tuple[Array, Array, Array]:
    """The centres, the radii in pixels and the convergence of the best peaks over place and size."""
    maps = convergence_maps(film) * film.usable[::_STEP, ::_STEP]
    peaks = (maps == ndimage.maximum_filter(maps, 3)) & (maps > 0)
    if not peaks.any():
        raise InputError("The breast is blank, with nothing to measure; check the image.")
    size, row, column = np.nonzero(peaks)
    best = np.argsort(-maps[peaks] * RADII_MM[size] ** _SIZE_POWER, kind="stable")[:PROPOSALS]
    return _STEP * (row + 1j * column)[best], RADII_MM[size[best]] / PIXEL_MM, maps[peaks][best]
