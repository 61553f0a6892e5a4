"""Unfolding one undersampled plane of several coils. Arrays are (coil, a, b), with k-space centred."""

import numpy as np
from scipy import fft

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.filters import dct
from mvatools.imaging.fourier import to_image

_KERNEL, _LEAST_CALIBRATION, _MOST_CALIBRATION = 6, 8, 32
_SIGNAL, _SUPPORT = 0.02, 0.85
_ROUNDS, _STEPS = 12, 5
_COUPLING, _STRENGTH = 0.05, 1.0


def calibration_box(sampled: Array) -> tuple[slice, slice]:
    """The fully sampled rectangle around the centre."""
    ends = [[size // 2, size // 2 + 1] for size in sampled.shape]
    for _ in range(_MOST_CALIBRATION // 2):
        for axis, side in np.ndindex(2, 2):
            wider = [list(each) for each in ends]
            wider[axis][side] += 2 * side - 1
            if (
                0 <= wider[axis][side] <= sampled.shape[axis]
                and sampled[slice(*wider[0]), slice(*wider[1])].all()
            ):
                ends = wider
    if min(stop - start for start, stop in ends) < _LEAST_CALIBRATION:
        raise InputError(
            "The k-space is undersampled, "
            f"and unfolding it needs a fully sampled centre of {_LEAST_CALIBRATION} "
            "lines or more, from which to learn the coils. Merge the reference lines into it."
        )
    return slice(*ends[0]), slice(*ends[1])


def sensitivities(centre: Array, shape: tuple[int, ...]) -> Array:
    """ESPIRiT (Uecker et al., 2014): of unit length in the object, 0 outside, and with its smooth phase."""
    coils, side = len(centre), min(_KERNEL, min(centre.shape[1:]) // 2)
    patches = np.lib.stride_tricks.sliding_window_view(centre, (side, side), (1, 2))
    patches = patches.transpose(0, 3, 4, 1, 2).reshape(coils * side**2, -1)
    vectors, strengths, _ = np.linalg.svd(patches, full_matrices=False)
    kernels = vectors[
        :,
        strengths
        > max(
            _SIGNAL * strengths[0], 1.2 * np.median(strengths) * (strengths[0] < 100 * np.median(strengths))
        ),
    ]
    # The projection onto those patches, averaged over shifts, is a convolution between each two coils.
    gram = (kernels @ kernels.conj().T).reshape(coils, side, side, coils, side, side) / side**2
    lags = np.zeros((coils, coils, 2 * side - 1, 2 * side - 1), np.complex64)
    for i, j in np.ndindex(side, side):
        lags[:, :, side - 1 - i : 2 * side - 1 - i, side - 1 - j : 2 * side - 1 - j] += gram[
            ..., i, j
        ].transpose(0, 3, 1, 2)
    first, second = (
        np.exp(2j * np.pi * np.outer(np.arange(size) - size // 2, np.arange(1 - side, side)) / size).astype(
            np.complex64
        )
        for size in shape
    )
    operator = np.ascontiguousarray((first @ lags @ second.T).transpose(2, 3, 0, 1))
    blurred = np.zeros((coils, *shape), np.complex64)
    box = (
        slice(size // 2 - each // 2, size // 2 - each // 2 + each)
        for size, each in zip(shape, centre.shape[1:])
    )
    blurred[(slice(None), *box)] = centre * np.outer(
        *(np.hanning(each + 2)[1:-1] for each in centre.shape[1:])
    )
    maps = np.moveaxis(to_image(blurred, (1, 2)), 0, -1)[..., None] + np.float32(1e-12)
    for _ in range(12):  # the power method keeps the blurred image's phase
        maps = operator @ (maps / (np.linalg.norm(maps, axis=2, keepdims=True) + 1e-30))
    values = np.linalg.norm(maps, axis=2, keepdims=True)
    return np.moveaxis((maps * (values > _SUPPORT) / (values + 1e-30))[..., 0], -1, 0)


def unfold(kspace: Array, sampled: Array, noise_sd: float, smoothness: float) -> Array:
    """The magnitude that fits the samples and has few DCT coefficients, by ADMM."""
    box = calibration_box(sampled)
    unit = float(np.abs(kspace).max()) or 1.0
    kspace, noise_sd = kspace / np.float32(unit), noise_sd / unit
    maps = sensitivities(kspace[(slice(None), *box)], sampled.shape)
    kept, conjugates = fft.ifftshift(sampled), maps.conj()
    measured = (conjugates * to_image(kspace, (1, 2))).sum(axis=0)
    # Undersampling commutes with shifts, so the image needs none here.

    def normal(image: Array) -> Array:
        folded = fft.ifft2(fft.fft2(maps * image, overwrite_x=True) * kept, overwrite_x=True)
        return (conjugates * folded).sum(axis=0) + np.float32(_COUPLING) * image

    image, clean, debt = np.zeros((3, *sampled.shape), np.complex64)
    last = _STRENGTH * smoothness * noise_sd + 1e-3 * float(np.abs(measured).max()) + 1e-12
    for level in last * np.geomspace(_FIRST, 1, _ROUNDS):
        residual = measured + np.float32(_COUPLING) * (clean - debt) - normal(image)
        direction, size = residual, _dot(residual, residual)
        for _ in range(_STEPS):  # conjugate gradients
            pushed = normal(direction)
            length = size / (_dot(direction, pushed) + 1e-38)
            image, residual = image + length * direction, residual - length * pushed
            size, before = _dot(residual, residual), size
            direction = residual + size / (before + 1e-38) * direction
        rough = (image + debt) / np.float32(level)
        real, imaginary = (
            dct.shrink(np.ascontiguousarray(part[None]))[0] for part in (rough.real, rough.imag)
        )
        clean = (real + np.complex64(1j) * imaginary) * np.float32(level)
        debt = debt + image - clean
    return np.abs(image) * maps.any(axis=0) * np.float32(unit)


_FIRST = 5.0


def _dot(first: Array, second: Array) -> float:
    return float((first.real * second.real + first.imag * second.imag).sum(dtype=np.float64))
