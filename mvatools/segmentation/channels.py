"""The voxels to classify: their mask, their values near 1, and a sample of them to fit on."""

from collections.abc import Sequence

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.intensity import bounding_box, subsample
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.filters.guided_means import non_local_means
from mvatools.filters.noise import noise_sd
from mvatools.kernels.jit import f32
from mvatools.kernels.separable import finite_values
from mvatools.segmentation.bias import BiasModel
from mvatools.transforms.regrid import onto_grid

MAX_CHANNELS = 8
_SAMPLES = 60_000
_NOISY = 0.15  # the noise over the interquartile range, above which denoising pays
_LIKENESS = 0.35
_WILD = 100
_LEAST_COVER = 0.9


def packed_channels(images: Sequence[Image], layout: Layout) -> list[Array]:
    volumes = []
    for number, image in enumerate(images, 1):
        image.require_single("image")
        plain = image.with_data(image.data)
        volumes.append(layout.pack(onto_grid(plain, layout.source, f"image {number}", np.nan).data))
    return volumes


class Channels:
    """`values` has a row for each channel, and a column for each voxel that is `inside` the `box`."""

    def __init__(self, volumes: list[Array], mask: Array, layout: Layout, least_voxels: int) -> None:
        usable = mask & np.logical_and.reduce([np.isfinite(volume) for volume in volumes])
        for number, volume in enumerate(volumes[1:], 2):
            if (share := np.isfinite(volume[mask & np.isfinite(volumes[0])]).mean()) < _LEAST_COVER:
                raise InputError(
                    f"Image {number} covers only {share:.0%} of the mask. Leave it out, "
                    "or narrow --mask to it."
                )
        if lost := np.count_nonzero(mask) - np.count_nonzero(usable):
            warn(f"{lost:,} voxels have no finite value in some image, or lie beyond it; they are left out.")
        self.volumes, self.layout, self.box = volumes, layout, bounding_box(usable)
        self.inside = np.ascontiguousarray(usable[self.box])
        self.values = np.stack([self.columns(volume) for volume in volumes])
        self.count = self.values.shape[1]
        if self.count < least_voxels:
            raise InputError(f"The mask holds {self.count} usable voxels, too few for so many classes.")
        self.non_positive = int(np.count_nonzero(self.values[0] <= 0))
        self.origins, self.scales = np.array([_range(*each) for each in enumerate(self.values, 1)], f32).T
        self.values -= self.origins[:, None]
        self.values /= self.scales[:, None]
        self.values.clip(-_WILD, _WILD, out=self.values)
        self.picks = subsample(np.arange(self.count), _SAMPLES // 2 if self.count > _SAMPLES else _SAMPLES)

    def columns(self, volume: Array) -> Array:
        return volume[self.box][self.inside]

    def in_box(self, row: Array) -> Array:
        volume = np.zeros(self.inside.shape, row.dtype)
        volume[self.inside] = row
        return volume

    def on_grid(self, row: Array) -> Array:
        volume = np.zeros(self.volumes[0].shape, row.dtype)
        volume[self.box][self.inside] = row
        return self.layout.unpack(volume)

    def bias_model(self) -> BiasModel:
        places = np.unravel_index(np.flatnonzero(self.inside)[self.picks], self.inside.shape)
        voxels = tuple(index + part.start for index, part in zip(places, self.box))
        return BiasModel(self.volumes[0].shape, self.box, self.layout.grid.spacing_mm.round(4), voxels)

    def denoised(self) -> tuple[Array, float]:
        """`values` itself, or a copy whose noisy channels are cleaned; and the first channel's noise."""
        clean, levels = self.values, []
        for channel, volume in enumerate(self.volumes):
            part, _ = finite_values(np.ascontiguousarray(volume[self.box]), "image")
            levels.append(sd := noise_sd(part, self.inside))
            spread = np.ptp(np.percentile(self.values[channel, self.picks], [25, 75])) * self.scales[channel]
            if sd > _NOISY * spread:
                origin, scale = self.origins[channel], self.scales[channel]
                part = (part - origin).clip(-_WILD * scale, _WILD * scale) * f32(1 / sd)
                clean = clean.copy() if clean is self.values else clean
                clean[channel] = non_local_means(part, self.layout.grid.per_voxel, _LIKENESS)[self.inside]
                clean[channel] *= sd / scale
        return clean, levels[0]


def _range(number: int, row: Array) -> tuple[float, float]:
    """A channel's origin and scale.

    A bias field multiplies from zero. Where zero was moved, as in z-scores, the low end stands for it.
    """
    low, most, high = np.percentile(subsample(row), [0.1, 15, 99])
    if low == high:
        raise InputError(f"Image {number} is constant in the mask, so it has no classes to find.")
    origin = low if most < 0 else 0
    return origin, high - origin if high > origin else high - low
