"""The unitary Fourier transform, with the origin in the middle on both sides."""

from collections.abc import Sequence

from scipy import fft

from mvatools.core.grid import Array


def to_kspace(image: Array, axes: Sequence[int]) -> Array:
    return fft.fftshift(fft.fftn(fft.ifftshift(image, axes), axes=axes, norm="ortho"), axes)


def to_image(kspace: Array, axes: Sequence[int]) -> Array:
    return fft.fftshift(fft.ifftn(fft.ifftshift(kspace, axes), axes=axes, norm="ortho"), axes)
