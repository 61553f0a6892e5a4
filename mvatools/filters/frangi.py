"""Frangi's vesselness (MICCAI 1998), from the Hessian's eigenvalues over several scales."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from mvatools.core import options
from mvatools.core.errors import InputError, check_choice, check_positive
from mvatools.core.grid import Array
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import bounding_box, subsample, without_ct_padding
from mvatools.core.layout import Layout
from mvatools.core.messages import track
from mvatools.core.threads import thread_count
from mvatools.filters import scale_space
from mvatools.filters.distances import grow_or_shrink
from mvatools.kernels.jit import F3, F4, f32, inline, kernel
from mvatools.kernels.separable import fill_gaps, finite_values
from mvatools.transforms.regrid import mask_on_grid

_SCALES_VOXELS = (1.0, 2**0.5, 2.0, 2**1.5, 4.0)
_MOST_SCALES = 32
_SLAB_VOXELS = 1 << 19
_LEAST_PLANES = 16
_NOISE_MARGIN = 4.0
_THIRD = tuple(
    Chebyshev.interpolate(lambda half: np.cos(np.arccos(half) * 2 / 3), 12, [0, 1])
    .convert(kind=Polynomial)
    .coef[::-1]
    .tolist()
)
_PAIRS = list(itertools.combinations_with_replacement(range(3), 2))


@dataclass(frozen=True)
class VesselnessResult:
    image: Image  # from 0 to 1
    best_scale: Image  # in mm, and 0 where the vesselness is 0
    scales_mm: tuple[float, ...]
    contrast: float  # for a series, the median of its volumes'


def vesselness(
    image: Image,
    *,
    scales_mm: Sequence[float] | None = None,
    vessels: options.Foreground = options.VESSELS,
    contrast: float | None = None,
    alpha: float = options.FRANGI_ALPHA,
    beta: float = options.FRANGI_BETA,
    mask: Image | None = None,
) -> VesselnessResult:
    """How much each voxel looks like a tube (in 2D, a line), at the best of several scales.

    Scales are Gaussian sigmas, 1 to 4 voxels by default; a vessel answers best at about 0.7 of its
    radius. `contrast` is Frangi's c, in the image's units: fainter structure is suppressed. By
    default it is half the strongest structure inside `mask`, and well above the noise. `alpha`
    rejects plates and `beta` blobs. What lies outside `mask`, or in its outer layer, is not looked at.
    """
    check_choice("vessels", vessels, options.Foreground)
    finest = image.grid.finest_mm
    scales = sorted({*(np.multiply(_SCALES_VOXELS, finest) if scales_mm is None else scales_mm)})
    if not 1 <= len(scales) <= _MOST_SCALES:
        raise InputError(f"--scales has {len(scales)} values; give 1 to {_MOST_SCALES}.")
    for scale in scales:
        check_positive("--scales", scale)
        scale_space.check_scale("--scales", scale, image.grid)
    for option, value in (("--contrast", contrast), ("--alpha", alpha), ("--beta", beta)):
        check_positive(option, value)
    scale_space.require_intensities(image, "vesselness")
    layout = Layout.of(image)
    steps, sigmas = (
        scale_space.voxel_steps(layout.grid),
        [scale_space.in_voxels(each, image.grid) for each in scales],
    )
    chosen = None if mask is None else layout.pack(mask_on_grid(mask, image.grid), bool)
    responses: list[Array] = []
    winners: list[Array] = []
    contrasts = []
    for each in image.volumes():
        volume, finite = finite_values(layout.pack(each.data), "image")
        volume = without_ct_padding(volume)
        if chosen is not None:  # an organ's own outline would outshine its vessels
            inner = grow_or_shrink(chosen, steps, steps.max(), grow=False)
            volume = fill_gaps(volume, inner if inner.any() else chosen)
        floor = scale_space.rounding_level(volume)
        level = contrast or _default_contrast(volume, chosen, steps, sigmas, floor)
        best, winner = np.zeros((2, *volume.shape), np.float32)
        for sigma, scale in track(list(zip(sigmas, scales)), "Vesselness"):
            gain = (-1 if vessels == "bright" else 1) * sigma**2 / level
            for planes, hessian in _hessians(volume, steps, sigma, range(len(volume))):
                rows = hessian.shape[1] * hessian.shape[2]
                _respond(
                    rows,
                    hessian,
                    gain,
                    floor / level,
                    alpha,
                    beta,
                    len(volume) == 1,
                    scale,
                    best[planes],
                    winner[planes],
                )
        for found, volumes in ((best, responses), (winner, winners)):
            if chosen is not None:
                found *= chosen
            if finite is not None:
                found[~finite] = np.nan
            volumes.append(layout.unpack(found))
        contrasts.append(level)
    first, second = (replace(image, data=stack_volumes(each), labels=None) for each in (responses, winners))
    return VesselnessResult(first, second, tuple(map(float, scales)), float(np.median(contrasts)))


def _hessians(volume: Array, steps: Array, sigma: float, planes: range) -> Iterator[tuple[slice, Array]]:
    """The six second derivatives, a slab of `planes` at a time so that they take little memory."""
    thickness = max(_SLAB_VOXELS // volume[0].size, thread_count())
    for first in range(0, len(planes), thickness):
        slab = planes[first : first + thickness]
        hessian = np.empty((6, len(slab), *volume.shape[1:]), np.float32)
        for component, axes in zip(hessian, _PAIRS):
            if all(volume.shape[axis] > 1 for axis in axes):
                scale_space.derivative(volume, steps, sigma, axes, component, slab)
            else:
                component[:] = 0
        yield slice(slab.start, slab.stop, slab.step), hessian


def _default_contrast(
    volume: Array, chosen: Array | None, steps: Array, sigmas: Sequence[float], floor: float
) -> float:
    """Frangi takes half the Hessian's largest norm; a percentile keeps one bright spot from setting it."""
    strongest = usual = largest = 0.0
    wanted = range(len(volume))[slice(None) if chosen is None else bounding_box(chosen)[0]]
    for sigma in sigmas:
        # Planes two sigmas apart miss no structure.
        stride, samples = max(min(round(2 * sigma / steps[0]), len(wanted) // _LEAST_PLANES), 1), []
        for planes, hessian in _hessians(volume, steps, sigma, wanted[::stride]):
            xx, xy, xz, yy, yz, zz = np.square(hessian / f32(floor or 1))
            squares = xx + yy + zz + 2 * (xy + xz + yz)
            samples.append(squares.ravel() if chosen is None else squares[chosen[planes]])
        norms = sigma**2 * floor * np.sqrt(subsample(np.concatenate(samples)))
        if (norms := norms[norms > floor * sigma**2]).size:
            middle, high, top = np.percentile(norms, [50, 99.9, 100]).tolist()
            usual, strongest, largest = usual or middle, max(strongest, high), max(largest, top)
    return max(strongest / 2, min(_NOISE_MARGIN * usual, largest)) or 1.0


@inline
def _cosine_of_a_third(cosine: float) -> float:
    """cos(acos(cosine) / 3), as a polynomial in the half angle's cosine. It is right to 1e-11."""
    half, total = math.sqrt((1 + cosine) / 2), 0.0
    for coefficient in _THIRD:
        total = total * half + coefficient
    return total


@inline
def _eigenvalues(
    xx: float, xy: float, xz: float, yy: float, yz: float, zz: float
) -> tuple[float, float, float]:
    """Those of a symmetric matrix, rising, from the trigonometric solution of the cubic."""
    mean = (xx + yy + zz) / 3
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    spread = math.sqrt((xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    cosine = _cosine_of_a_third(min(max(determinant / max(2 * spread**3, 1e-300), -1.0), 1.0))
    gap = spread * math.sqrt(max(3 * (1 - cosine * cosine), 0.0))
    return mean - spread * cosine - gap, mean - spread * cosine + gap, mean + 2 * spread * cosine


@kernel
def _respond(
    start: int,
    stop: int,
    hessian: F4,
    gain: float,
    floor: float,
    alpha: float,
    beta: float,
    planar: bool,
    scale: float,
    best: F3,
    winner: F3,
) -> None:
    """Keep this scale's response where it is the best so far.

    `gain` puts the Hessian in units of the contrast, with the curvature across a vessel positive.
    """
    for row in range(start, stop):
        i, j = divmod(row, best.shape[1])
        for k in range(best.shape[2]):
            xx, xy, xz = gain * hessian[0, i, j, k], gain * hessian[1, i, j, k], gain * hessian[2, i, j, k]
            yy, yz, zz = gain * hessian[3, i, j, k], gain * hessian[4, i, j, k], gain * hessian[5, i, j, k]
            energy = (xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 2
            if xx + yy + zz <= floor or energy <= best[i, j, k]:  # the response is below its energy
                continue
            if planar:
                gap = math.sqrt((yy - zz) ** 2 + 4 * yz * yz)
                shape = math.exp(-0.5 * ((yy + zz - gap) / (yy + zz + gap) / beta) ** 2)
            else:
                along, narrow, wide = _eigenvalues(xx, xy, xz, yy, yz, zz)
                if narrow <= 0 or narrow < -along:
                    continue
                shape = 1 - math.exp(-0.5 * (narrow / wide / alpha) ** 2)
                shape *= math.exp(-0.5 * (along / beta) ** 2 / (narrow * wide))
            response = f32(shape * (1 - math.exp(-energy)))
            if response > best[i, j, k]:
                best[i, j, k], winner[i, j, k] = response, scale
