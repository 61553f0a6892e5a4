"""Denoising, with the noise estimated from the scan."""

from dataclasses import dataclass, replace

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, check_choice, check_positive, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import bounding_box, padding_value
from mvatools.core.layout import Layout
from mvatools.core.messages import track, warn
from mvatools.filters import dct
from mvatools.filters import noise as estimate
from mvatools.filters.diffusion import perona_malik
from mvatools.filters.guided_means import guided_means
from mvatools.kernels.jit import f32
from mvatools.kernels.separable import finite_values, gaussian
from mvatools.transforms.regrid import mask_on_grid

_DEFAULT_SCALE_VOXELS = {"gaussian": (1.0, 1.0), "perona-malik": (1.5, 3.0)}  # in 3D, in 2D
_MOST_SCALE_VOXELS = 50
_LIKENESS = 0.7  # in noise deviations
_EDGE = 1.1
_MARGIN_VOXELS = 6


@dataclass(frozen=True)
class DenoiseResult:
    image: Image
    noise_sd: float  # for a series, the median of its volumes'
    noise: options.NoiseModel
    scale_mm: float | None


def denoise(
    image: Image,
    *,
    method: options.DenoiseMethod = options.DENOISE_METHOD,
    noise: options.NoiseModel = "auto",
    noise_sd: float | None = None,
    scale_mm: float | None = None,
    mask: Image | None = None,
) -> DenoiseResult:
    """Remove noise from an image, or from each volume of a series.

    'nlm' is non-local means guided by DCT shrinkage (Manjon et al. 2012), and removes the Rician
    bias. `scale_mm` is the width of the other two methods. Voxels outside `mask`, and NaN, keep
    their values; so does a zeroed background, except under 'gaussian'.
    """
    check_choice("method", method, options.DenoiseMethod)
    check_choice("noise", noise, options.NoiseModel)
    check_range("--noise-sd", noise_sd, 0)
    check_positive("--scale", scale_mm)
    check_range("--scale", scale_mm, 0, _MOST_SCALE_VOXELS * image.grid.finest_mm)
    if image.labels is not None:
        raise InputError("The image is a label map, which has no noise to remove.")
    if method != "nlm":
        scale_mm = scale_mm or _DEFAULT_SCALE_VOXELS[method][image.grid.is_slice] * image.grid.finest_mm
    elif scale_mm is not None:
        raise InputError("--scale is for the gaussian and perona-malik methods; nlm follows --noise-sd.")
    layout = Layout.of(image)
    chosen = None if mask is None else layout.pack(mask_on_grid(mask, image.grid), bool)
    scale = (scale_mm or 0) / image.grid.finest_mm
    volumes, levels = [], []
    for each in track(image.volumes(), "Denoising"):
        original = layout.pack(each.data)
        volume, usable = finite_values(original, "image")
        noise = estimate.noise_model(volume) if noise == "auto" else noise
        padding = None if method == "gaussian" else padding_value(volume)
        for condition in (chosen, None if padding is None else volume != padding):
            usable = condition if usable is None else usable if condition is None else usable & condition
        sd = estimate.noise_sd(volume, usable, rician=noise == "rician") if noise_sd is None else noise_sd
        if sd == 0 and method != "gaussian":
            warn("No noise was found, so the image is unchanged. If it has some, give --noise-sd.")
        if noise == "rician" and method == "nlm" and volume.min() < -3 * sd:
            warn("The image has negative values, which --noise rician makes positive; use gaussian.")
        margin = _MARGIN_VOXELS + round(3 * scale)
        box = (slice(None),) * 3 if usable is None else bounding_box(usable, margin)
        part = np.ascontiguousarray(volume[box])
        clean = original.copy()
        filtered = _filter(part, layout.grid.per_voxel, method, noise == "rician", sd, scale)
        np.copyto(clean[box], filtered, where=True if usable is None else usable[box])
        volumes.append(layout.unpack(clean))
        levels.append(sd)
    return DenoiseResult(
        replace(image, data=stack_volumes(volumes)), float(np.median(levels)), noise, scale_mm
    )


def _filter(volume: Array, per_voxel: Array, method: str, rician: bool, sd: float, scale: float) -> Array:
    if method == "gaussian":
        return gaussian(volume, scale * per_voxel)
    if sd <= 1e-7 * max(volume.max(), -volume.min()):  # below what float32 resolves
        return volume
    scaled = volume * f32(1 / sd)
    if method == "perona-malik":
        return perona_malik(scaled, per_voxel, scale, _EDGE) * f32(sd)
    guide = dct.shrink(scaled, dct.shrink(scaled))
    if not rician:
        return guided_means(scaled, guide, per_voxel, _LIKENESS) * f32(sd)
    # The mean square of a magnitude is the signal's square plus twice the noise's variance.
    squares = guided_means(np.square(scaled, out=scaled), guide, per_voxel, _LIKENESS)
    squares -= 2
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares) * f32(sd)
