"""Denoising, with the noise estimated from the scan."""

from dataclasses import dataclass, replace

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, check_choice, check_positive, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import bounding_box, padding_value, subsample
from mvatools.core.layout import Layout
from mvatools.core.messages import track, warn
from mvatools.filters.bilateral import bilateral
from mvatools.filters.diffusion import perona_malik
from mvatools.filters.guided_means import non_local_means
from mvatools.filters.median import median
from mvatools.filters.noise import Noise, measure
from mvatools.kernels.jit import f32
from mvatools.kernels.separable import finite_values, gaussian, resize
from mvatools.transforms.regrid import mask_on_grid

# In 3D, and in 2D.
_DEFAULT_SCALE_VOXELS = {
    "gaussian": (1, 1),
    "median": (1, 1),
    "bilateral": (1, 1.5),
    "perona-malik": (1.5, 4.5),
}
_MOST_SCALE_VOXELS = 50
_PLAIN = ("gaussian", "median")  # these take no notice of the noise, or of padding
_LIKENESS, _BILATERAL_LIKENESS = 0.62, 2.0  # in noise deviations
_EDGE = 1.1
_MARGIN_VOXELS = 6


@dataclass(frozen=True)
class DenoiseResult:
    image: Image
    noise_sd: float  # for a series, the median of its volumes'
    noise_sd_range: tuple[float, float]  # where it varies in space, its 5th and 95th percentiles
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
    bias. `scale_mm` is the others' sigma, or the median's radius. Voxels outside `mask`, and NaN, keep
    their values; so does a zeroed background, except under 'gaussian' and 'median'.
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
        raise InputError("--scale is for the other methods; nlm follows --noise-sd.")
    layout = Layout.of(image)
    chosen = None if mask is None else layout.pack(mask_on_grid(mask, image.grid), bool)
    scale = (scale_mm or 0) / image.grid.finest_mm
    volumes, found = [], []
    rician = None if noise == "auto" else noise == "rician"
    for number, each in enumerate(track(image.volumes(), "Denoising")):
        original = layout.pack(each.data)
        volume, usable = finite_values(original, "image")
        padding = None if method in _PLAIN else padding_value(volume)
        for condition in (chosen, None if padding is None else volume != padding):
            usable = condition if usable is None else usable if condition is None else usable & condition
        box = (
            (slice(None),) * 3 if usable is None else bounding_box(usable, _MARGIN_VOXELS + round(3 * scale))
        )
        part, counted = np.ascontiguousarray(volume[box]), None if usable is None else usable[box]
        found.append(level := measure(part, counted, rician, noise_sd, quick=method in _PLAIN))
        rician = level.rician
        if level.sd == 0 and method not in _PLAIN:
            which = f"volume {number}" if image.is_series else "the image"
            warn(f"No noise was found, so {which} is unchanged. If it has some, give --noise-sd.")
        if rician and method == "nlm" and part.min() < -3 * level.sd:
            warn("The image has negative values, which --noise rician makes positive; use gaussian.")
        clean = _filter(part, layout.grid.per_voxel, method, level, scale)
        if counted is not None:
            filtered, clean = clean, original.copy()
            np.copyto(clean[box], filtered, where=counted)
        volumes.append(layout.unpack(clean))
    low, high = np.median([each.span for each in found], axis=0).tolist()
    return DenoiseResult(
        replace(image, data=stack_volumes(volumes)),
        float(np.median([each.sd for each in found])),
        (low, high),
        "rician" if rician else "gaussian",
        scale_mm,
    )


def _filter(volume: Array, per_voxel: Array, method: str, noise: Noise, scale: float) -> Array:
    if method == "gaussian":
        return gaussian(volume, scale * per_voxel)
    if method == "median":
        radii = np.floor(scale * per_voxel + 0.4).astype(int).tolist()
        if not any(radii):
            raise InputError(
                "--scale is in millimetres, and reaches no other voxel; give at least one voxel's size."
            )
        return median(volume, radii)
    if noise.sd <= 1e-7 * max(volume.max(), -volume.min()):  # below what float32 resolves
        return volume.copy()
    # The methods work in the noise's units. An uneven level must not make slopes of an offset, as in CT.
    sd, offset = f32(noise.sd), f32(0)
    if noise.local is not None:
        sd = resize(noise.local, volume.shape)
        offset = offset if noise.rician else f32(np.median(subsample(volume)))
    scaled = (volume - offset if offset else volume) / sd
    if method == "perona-malik":
        clean = perona_malik(scaled, per_voxel, scale, _EDGE)
    elif method == "bilateral":
        clean = bilateral(scaled, scale * per_voxel, _BILATERAL_LIKENESS)
    else:
        clean = non_local_means(scaled, per_voxel, _LIKENESS, rician=noise.rician)
    clean *= sd
    return clean + offset if offset else clean
