"""What an MR scanner's sampling does to an image: wrap-around, truncation, coils and skipped lines.

Each slice along the third axis is encoded on its own. The second axis is the phase direction.
"""

import numpy as np

from mvatools.core.grid import Array, Grid
from mvatools.imaging.fourier import to_image, to_kspace

_PLANE = (0, 1)
_REFERENCE_LINES = 24


def wrapped(image: Array, grid: Grid, share: float) -> tuple[Array, Grid]:
    """On a field of view of that `share`, into which the rest folds."""
    size = grid.shape[1]
    kept = max(round(share * size), 2)
    first = (size - kept) // 2
    out = np.zeros((len(image), kept, *image.shape[2:]), image.dtype)
    for line in range(size):
        out[:, (line - first) % kept] += image[:, line]
    box = [slice(0, each) for each in grid.shape3]
    box[1] = slice(first, first + kept)
    return out, Grid(out.shape, grid.cropped(tuple(box)).affine, spacing_known=grid.spacing_known)


def _near_centre(size: int, count: float) -> Array:
    return np.abs(np.arange(size) - size // 2) <= count / 2


def _kept(shape: tuple[int, ...], share: float) -> Array:
    return np.outer(*(_near_centre(size, share * size) for size in shape[:2]))[..., None]


def truncated(image: Array, share: float) -> Array:
    """From the middle `share` of k-space along both axes."""
    return to_image(to_kspace(np.atleast_3d(image), _PLANE) * _kept(image.shape, share), _PLANE).reshape(
        image.shape
    )


def coil_maps(shape: tuple[int, ...], count: int) -> Array:
    """(x, y, 1, coil): a ring of smooth sensitivities, whose squares add up to 1."""
    x, y = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape[:2]), indexing="ij")
    offsets = (x + 1j * y)[..., None] - 1.5 * np.exp(2j * np.pi * (np.arange(count) + 0.25) / count)
    maps = 1 / (offsets * np.abs(offsets))
    return (maps / np.linalg.norm(maps, axis=2, keepdims=True))[:, :, None].astype(np.complex64)


def sampled(coil_images: Array, share: float, acceleration: int) -> Array:
    """The k-space of (x, y, slice, coil), truncated, with every nth line and those of the centre."""
    size = coil_images.shape[1]
    lines = ((np.arange(size) - size // 2) % acceleration == 0) | _near_centre(size, _REFERENCE_LINES)
    return to_kspace(coil_images, _PLANE) * (_kept(coil_images.shape, share) & lines[:, None])[..., None]
