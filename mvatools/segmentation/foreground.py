"""Telling a scan's object from its background, and a bare brain from a whole head."""

import numpy as np

from mvatools.core.grid import Array, Grid
from mvatools.core.intensity import AIR_HU, padding_value, shows_air_in_hounsfield, subsample
from mvatools.filters.distances import grow_or_shrink, signed_distance
from mvatools.filters.noise import noise_sd
from mvatools.filters.otsu import otsu_threshold
from mvatools.filters.regions import filled, filled_by_slice, largest
from mvatools.kernels.separable import gaussian, resize
from mvatools.segmentation.tissue_checks import MOST_BRAIN_ML

_HEAD_SPACING_MM = 2.0
_SKULL_DEPTH_MM = 26.0
_SKULL_DARKNESS = 0.8


def foreground(volume: Array) -> Array:
    """The voxels that are neither padding nor the noisy air around the object."""
    if shows_air_in_hounsfield(volume):
        return _solid(volume > AIR_HU / 2)
    padding = padding_value(volume)
    content = np.ones(volume.shape, bool) if padding is None else volume != padding
    rim = np.ones(volume.shape, bool)
    rim[tuple(slice(1, -1) if size > 2 else slice(None) for size in volume.shape)] = False
    if np.mean(content[rim]) < 0.1:
        # Padding may surround a bare object, or the air around one.
        rim = _just_inside(content)
        dark = 0.15 * np.percentile(subsample(volume[content] - padding), 98) if rim.any() else 0
        if not rim.any() or np.percentile(volume[rim] - padding, 65) >= dark:
            return content
    smooth = gaussian(volume, 0.7)
    air, middle = float(np.median(smooth[rim])), otsu_threshold(smooth)
    sd = noise_sd(volume, content)
    if air > max(2.5 * sd, 0.2 * middle) or air >= middle:  # tissue reaches the border
        return content
    solid = _solid(smooth > air + max(0.25 * (middle - air), 0.8 * sd))
    # Smoothing pushed the outline outwards; take back the air that it covered.
    edge = solid & ~grow_or_shrink(solid, np.ones(3), 1, grow=False)
    return solid & content & ~(edge & (volume < air + max(0.25 * (middle - air), 2 * sd)))


def _just_inside(mask: Array) -> Array:
    """A sample of the layer that lies 3 to 6 voxels under a mask's outer surface."""
    few = tuple(slice(None, None, 3) for _ in range(3))
    inner = grow_or_shrink(filled(np.ascontiguousarray(mask[few])), np.ones(3), 1, grow=False)
    layer = np.zeros(mask.shape, bool)
    layer[few] = inner & ~grow_or_shrink(inner, np.ones(3), 1, grow=False)
    return layer & mask


def _solid(mask: Array) -> Array:
    """The large parts of a mask, with their holes filled."""
    return filled(largest(mask, 0.02))


def is_whole_head(volume: Array, mask: Array, grid: Grid) -> bool:
    """Whether the object in `mask` is more than a bare brain."""
    too_large = grid.spacing_known and np.count_nonzero(mask) * grid.voxel_ml > MOST_BRAIN_ML
    return bool(too_large) or _has_skull(volume, mask, grid)


def _has_skull(volume: Array, mask: Array, grid: Grid) -> bool:
    """Whether a dark layer lies just under the object's surface, with brighter ones on both sides."""
    shape = (
        np.clip(np.rint(grid.spacing_mm * grid.shape / _HEAD_SPACING_MM), 1, grid.shape).astype(int).tolist()
    )
    solid = resize(mask, shape) > 0.5
    for axis in np.flatnonzero(np.array(shape) > 1) if min(shape) > 1 else [0]:
        solid = filled_by_slice(solid, int(axis))  # a head is open at the neck
    if solid.all() or not solid.any():
        return False
    spacing = grid.resized(shape).spacing_mm
    layers = np.rint((-signed_distance(solid, spacing)).clip(min=0) / max(_HEAD_SPACING_MM, grid.finest_mm))
    deepest = min(layers.max() / 2, 1.5 * _SKULL_DEPTH_MM / max(_HEAD_SPACING_MM, grid.finest_mm))
    values = resize(volume, shape)
    values = values - min(np.median(values[~solid]), values[solid].min())
    profile = np.array(
        [np.median(values[layers == layer]) for layer in np.unique(layers)[1:] if layer <= deepest]
    )
    around = np.minimum(np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1])
    return bool((profile < _SKULL_DARKNESS * around).any())
