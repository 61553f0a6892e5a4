"""Two-phase segmentation by the Chan-Vese model.

For given phase means, the best contour is a level set of the total-variation smoothing of the
image. So one convex problem is solved, and only the level is iterated.
"""

from dataclasses import dataclass

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, ResultError, check_choice, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.intensity import bounding_box, otsu_threshold, padding_value, subsample, without_ct_padding
from mvatools.core.layout import Layout
from mvatools.filters.noise import noise_sd
from mvatools.filters.total_variation import tv_smooth
from mvatools.kernels.jit import f32
from mvatools.kernels.separable import fill_gaps, finite_values, gaussian
from mvatools.transforms.regrid import mask_on_grid

# The length penalty in noise deviations, by the number of finely sampled axes.
_WEIGHT_BY_AXES = ([1, 2, 3], [2.0, 0.85, 0.3])
_ITERATIONS = 20
_SPIKES = 10
_LEAST_CONTRAST = 0.25  # between the smoothed phases, in noise deviations
# Under heavy noise, a slight blur first lets a lighter penalty do, which spares thin parts.
_BLUR_VOXELS, _HEAVY_NOISE = 0.6, 0.4


@dataclass(frozen=True)
class ChanVeseResult:
    mask: Image
    inside_mean: float
    outside_mean: float
    volume_ml: float
    energy: float  # squared misfit plus the length penalty, a voxel
    noise_sd: float
    length_weight: float  # the energy of one voxel face of contour


def chanvese(
    image: Image,
    *,
    smoothness: float = options.SMOOTHNESS,
    foreground: options.Foreground | None = None,
    init: Image | None = None,
    mask: Image | None = None,
) -> ChanVeseResult:
    """Split an image into two phases of even intensity with a short boundary.

    `smoothness` scales the length penalty, which follows the noise. The result is the `foreground`
    phase: by default that of `init`, else the bright one. `init` also gives the first two means.
    Only voxels in `mask` take part. Raises ResultError if there is one phase only.
    """
    image.require_single("image")
    check_range("--smoothness", smoothness, 0, 100)
    if foreground is not None:
        check_choice("foreground", foreground, options.Foreground)
    layout = Layout.of(image)
    whole, usable = finite_values(layout.pack(image.data), "image")
    whole = without_ct_padding(whole)
    region = np.ones(whole.shape, bool) if mask is None else layout.pack(mask_on_grid(mask, image.grid), bool)
    box = bounding_box(region)
    counted = (region if usable is None else region & usable)[box]
    volume = whole[box] if counted.all() else fill_gaps(whole[box], counted)
    volume = _without_spikes(volume, counted)
    values = volume[counted]
    if values.size < 2 or values.min() == values.max():
        raise InputError("The image is constant, so it has no contour to find.")
    per_voxel = layout.grid.per_voxel * (np.array(volume.shape) > 1)
    offset, unit = float(subsample(values).mean()), float(values.max()) - float(values.min())
    scaled = np.ascontiguousarray((volume - f32(offset)) * f32(1 / unit))

    padding = padding_value(volume)
    textured = counted if padding is None or _is_clipped(volume == padding) else counted & (volume != padding)
    # Every second voxel shows noise that interpolation has hidden from neighbours.
    sd = max(noise_sd(scaled, textured), noise_sd(scaled[::2, ::2, ::2], textured[::2, ::2, ::2]))
    weight = smoothness * sd * float(np.interp((per_voxel**2).sum(), *_WEIGHT_BY_AXES))
    smooth = _smoothed(scaled, per_voxel, sd, weight) if weight else scaled

    values, levels = scaled[counted], smooth[counted]
    level = otsu_threshold(levels)
    if init is not None:
        start = layout.pack(mask_on_grid(init, image.grid, "starting mask"), bool)[box][counted]
        if start.all() or not start.any():
            raise InputError("The starting mask must cover some, but not all, of the voxels being segmented.")
        inner, outer = _means(values, start)
        foreground = foreground or ("bright" if inner >= outer else "dark")
        level = (inner + outer) / 2 if levels.min() < (inner + outer) / 2 < levels.max() else level
    # If the first split only halves the noise, the object may be a small one at either end.
    for trial in (level, 0.6 * levels.max(), 0.6 * levels.min()):
        level, bright, dark = _settle(values, levels, float(trial))
        above = levels > level
        smaller = min(np.count_nonzero(above), np.count_nonzero(~above))
        if (
            distinct := np.subtract(*_means(levels, above))
            > max(_LEAST_CONTRAST, 5 / (smaller + 1) ** 0.5) * sd
        ):
            break

    inside = (smooth <= level if foreground == "dark" else smooth > level) & region[box]
    result = np.zeros(whole.shape, np.uint8)
    result[box] = inside
    length_weight = 2 * weight * (bright - dark)
    misfit = np.square(values - np.where(levels > level, f32(bright), f32(dark))).sum(dtype=np.float64)
    inner, outer = (dark, bright) if foreground == "dark" else (bright, dark)
    found = ChanVeseResult(
        Image(layout.unpack(result), image.grid, {1: "inside"}),
        offset + unit * inner,
        offset + unit * outer,
        np.count_nonzero(inside) * image.grid.voxel_ml,
        float(misfit + length_weight * _length(smooth > level, per_voxel)) * unit**2 / values.size,
        sd * unit,
        length_weight * unit**2,
    )
    if not distinct:
        raise ResultError(
            "The image has one phase only. Lower --smoothness, or narrow it with --mask.", found
        )
    return found


def _without_spikes(volume: Array, counted: Array) -> Array:
    """A few hot voxels would otherwise make a phase of their own."""
    values = volume[counted]
    if values.size < 100 * _SPIKES:
        return volume
    low, high = np.partition(values, [_SPIKES, -1 - _SPIKES])[[_SPIKES, -1 - _SPIKES]]
    return volume.clip(low, high) if high > low else volume


def _smoothed(volume: Array, per_voxel: Array, sd: float, weight: float) -> Array:
    blurred = gaussian(volume, _BLUR_VOXELS * per_voxel)
    sample = subsample(blurred)
    contrast = np.subtract(*_means(sample, sample > otsu_threshold(sample)))
    if sd < _HEAVY_NOISE * contrast:
        blurred = gaussian(volume, _BLUR_VOXELS * per_voxel * sd / (_HEAVY_NOISE * contrast))
    return tv_smooth(blurred, per_voxel, weight, round(_ITERATIONS * np.clip(3 * weight / sd, 1, 20)))


def _is_clipped(at_floor: Array) -> bool:
    """Whether the lowest value is scattered, as in clipped noise, where padding would be solid."""
    changes = np.count_nonzero(at_floor[..., 1:] != at_floor[..., :-1])
    return bool(changes > 0.2 * np.count_nonzero(at_floor))


def _means(values: Array, chosen: Array) -> tuple[float, float]:
    """The mean of the chosen values and of the rest; the overall mean for an empty side."""
    count, total = np.count_nonzero(chosen), float(values.sum(dtype=np.float64))
    if count in (0, values.size):
        return total / values.size, total / values.size
    part = float((values * chosen).sum(dtype=np.float64))
    return part / count, (total - part) / (values.size - count)


def _settle(values: Array, levels: Array, level: float) -> tuple[float, float, float]:
    """Move the level to midway between the means that it gives. Return it and the two means."""
    few_values, few_levels = (np.ascontiguousarray(subsample(each, 500_000)) for each in (values, levels))
    for _ in range(100):
        bright, dark = _means(few_values, few_levels > level)
        level, previous = (bright + dark) / 2, level
        if abs(level - previous) <= 1e-4 * abs(bright - dark):
            break
    return level, *_means(values, levels > level)


def _length(inside: Array, per_voxel: Array) -> float:
    """The boundary's size in voxel faces, by the forward differences that the smoothing uses."""
    faces = np.zeros(inside.shape, np.uint8)  # a bit for each axis along which the phase changes
    for axis in range(3):
        along = np.moveaxis(inside, axis, 0)
        np.moveaxis(faces, axis, 0)[:-1] |= (along[1:] != along[:-1]).view(np.uint8) << axis
    sizes = np.sqrt((np.arange(8)[:, None] >> np.arange(3) & 1) @ per_voxel**2)
    return float(sizes[faces[faces > 0]].sum())
