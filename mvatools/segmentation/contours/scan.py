"""An image made ready for a contour: cropped, cleaned and scaled, with its noise measured."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mvatools.core.errors import InputError, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.intensity import (
    bounding_box,
    padding_value,
    shows_air_in_hounsfield,
    subsample,
    without_ct_padding,
)
from mvatools.core.layout import Layout
from mvatools.filters.noise import noise_sd
from mvatools.filters.otsu import otsu_threshold
from mvatools.filters.scale_space import gradient, voxel_steps
from mvatools.filters.total_variation import tv_smooth
from mvatools.kernels.jit import f32
from mvatools.kernels.separable import fill_gaps, finite_values, gaussian
from mvatools.segmentation.channels import MAX_CHANNELS, packed_channels
from mvatools.transforms.regrid import mask_on_grid

# The length penalty in noise deviations, by the number of finely sampled axes.
_WEIGHT_BY_AXES = ([1, 2, 3], [2.0, 0.85, 0.3])
_ITERATIONS = 20
_SPIKES = 10
# Under heavy noise, a slight blur first lets a lighter penalty do, which spares thin parts.
_BLUR_VOXELS, HEAVY_NOISE = 0.6, 0.4
_LEAST_NOISE = 0.003  # of a channel's range: how far a clean channel may outweigh the others


class Scan:
    """Each of `channels` is (value - offset) / unit in the `box` around the mask, and has noise `sd`."""

    def __init__(self, images: Sequence[Image], mask: Image | None = None) -> None:
        check_range("The number of images", len(images), 1, MAX_CHANNELS)
        self.layout = layout = Layout.of(images[0])
        volumes = packed_channels(images, layout)
        self.in_hounsfield = shows_air_in_hounsfield(volumes[0])
        whole = np.ones(layout.grid.shape, bool) if mask is None else self._packed(mask, "mask")
        self.box = bounding_box(whole)
        self.region = self.counted = whole[self.box]
        self.grid = layout.grid.cropped(self.box)
        self.steps = voxel_steps(self.grid)
        self.per_voxel = self.grid.per_voxel
        volumes, finite = map(list, zip(*(finite_values(volume, "image") for volume in volumes)))
        for usable in finite:
            self.counted = self.counted if usable is None else self.counted & usable[self.box]
        if self.counted is not self.region:  # a contour passes over missing specks, but not into a wide gap
            self.region = self.region & (self.counted | (gaussian(self.counted, 1) > 0.5))
        channels, self.offsets, units, noise = map(list, zip(*map(self._scaled, volumes)))
        self.sd = noise[0] if len(noise) == 1 else max(noise[0], _LEAST_NOISE)
        gains = [1.0] + [self.sd / max(each, _LEAST_NOISE) for each in noise[1:]]
        self.channels = [each if gain == 1 else each * f32(gain) for each, gain in zip(channels, gains)]
        self.units = [unit / gain for unit, gain in zip(units, gains)]

    def _packed(self, mask: Image, role: str) -> Array:
        return self.layout.pack(mask_on_grid(mask, self.layout.source, role), bool)

    def _scaled(self, whole: Array) -> tuple[Array, float, float, float]:
        volume = without_ct_padding(whole)[self.box]
        volume = volume if self.counted.all() else fill_gaps(volume, self.counted)
        volume = _without_spikes(volume, self.values(volume))
        values = self.values(volume)
        if values.size < 2 or values.min() == values.max():
            raise InputError("The image is constant, so it has no contour to find.")
        offset, unit = float(subsample(values).mean()), float(values.max()) - float(values.min())
        scaled = np.ascontiguousarray((volume - f32(offset)) * f32(1 / unit))
        padding, textured = padding_value(volume), self.counted
        if padding is not None and not _is_clipped(volume == padding):
            textured = textured & (volume != padding)
        # Every second voxel shows noise that interpolation has hidden from neighbours.
        sd = max(noise_sd(scaled, textured), noise_sd(scaled[::2, ::2, ::2], textured[::2, ::2, ::2]))
        return scaled, offset, unit, sd

    def values(self, volume: Array) -> Array:
        """Those of the voxels that count."""
        return volume.reshape(-1) if self.counted.all() else volume[self.counted]

    def start(self, mask: Image) -> Array:
        start = self._packed(mask, "starting mask")[self.box] & self.region
        if not start.any() or start[self.region].all():
            raise InputError("The starting mask must cover some, but not all, of the voxels being segmented.")
        return start

    @cached_property
    def smooth(self) -> Array:
        """The first channel without its noise."""
        return smoothed(self.channels[0], self.per_voxel, self.sd, 1.0)

    def edge_steps(self, sigma: float, volume: Array | None = None) -> Array:
        """At each voxel, the height of the sharp step that would give its gradient at this scale."""
        return gradient(self.smooth if volume is None else volume, self.steps, sigma)[1] * f32(
            math.sqrt(2 * math.pi * max(sigma**2, 0.5))
        )

    def voxel_at(self, point: ArrayLike) -> tuple[int, ...]:
        """The voxel of the box under an RAS point."""
        whole = self.layout.grid.voxel_at(point, "--point")
        voxel = tuple(index - part.start for index, part in zip(whole, self.box))
        if (
            not all(0 <= index < size for index, size in zip(voxel, self.grid.shape))
            or not self.region[voxel]
        ):
            raise InputError(
                "--point lies outside --mask, or where the image has no values. Points are RAS millimetres."
            )
        return voxel

    def voxels_at(self, points: ArrayLike) -> list[tuple[int, ...]]:
        return [self.voxel_at(each) for each in np.atleast_2d(np.asarray(points, float))]

    def volume_ml(self, inside: Array) -> float:
        return np.count_nonzero(inside & self.counted) * self.grid.voxel_ml

    def is_flooded(self, inside: Array) -> bool:
        """Whether a region has spread over most of the image, and out to its border on every axis."""
        sides = zip(bounding_box(inside), self.box, self.layout.grid.shape)
        spans = all(side.start + box.start == 0 or side.stop + box.start == size for side, box, size in sides)
        return spans and int(np.count_nonzero(inside)) > self.layout.grid.size / 2

    def mask(self, inside: Array) -> Image:
        whole = np.zeros(self.layout.grid.shape, np.uint8)
        whole[self.box] = inside & self.counted
        return Image(self.layout.unpack(whole), self.layout.source, {1: "inside"})


def shape_at_spacing(sizes: Array, steps: Array, spacing: float) -> Array:
    """The shape of the same field of view in voxels of about `spacing`, where its own are smaller."""
    return np.clip(np.rint(sizes * steps / spacing), 1, sizes).astype(int)


def coarse_shape(sizes: Array, steps: Array, most: float) -> Array:
    """A shape of at most `most` voxels for the same field of view, whose finest axes merge first."""
    shape, spacing = sizes, 1.0
    while shape.prod() > most:
        spacing *= 1.1
        shape = shape_at_spacing(sizes, steps, spacing)
    return shape


def length_weight(per_voxel: Array, sd: float, smoothness: float) -> float:
    return smoothness * sd * float(np.interp((per_voxel**2).sum(), *_WEIGHT_BY_AXES))


def smoothed(volume: Array, per_voxel: Array, sd: float, smoothness: float) -> Array:
    """The total-variation smoothing, each of whose level sets is the best contour for two phase means."""
    if not (weight := length_weight(per_voxel, sd, smoothness)):
        return volume
    blurred = gaussian(volume, _BLUR_VOXELS * per_voxel)
    sample = subsample(blurred)
    contrast = np.subtract(*phase_means(sample, sample > otsu_threshold(sample)))
    if sd < HEAVY_NOISE * contrast:
        blurred = gaussian(volume, _BLUR_VOXELS * per_voxel * sd / (HEAVY_NOISE * contrast))
    return tv_smooth(blurred, per_voxel, weight, round(_ITERATIONS * np.clip(3 * weight / sd, 1, 20)))


def phase_means(values: Array, chosen: Array) -> tuple[float, float]:
    """The mean of the chosen values and of the rest; the overall mean for an empty side."""
    count, total = np.count_nonzero(chosen), float(values.sum(dtype=np.float64))
    if count in (0, values.size):
        return total / values.size, total / values.size
    part = float((values * chosen).sum(dtype=np.float64))
    return part / count, (total - part) / (values.size - count)


def _without_spikes(volume: Array, values: Array) -> Array:
    """A few hot voxels would otherwise make a phase of their own."""
    if values.size < 100 * _SPIKES:
        return volume
    low, high = np.partition(values, [_SPIKES, -1 - _SPIKES])[[_SPIKES, -1 - _SPIKES]]
    return volume.clip(low, high) if high > low else volume


def _is_clipped(at_floor: Array) -> bool:
    """Whether the lowest value is scattered, as in clipped noise, where padding would be solid."""
    changes = np.count_nonzero(at_floor[..., 1:] != at_floor[..., :-1])
    return bool(changes > 0.2 * np.count_nonzero(at_floor))
