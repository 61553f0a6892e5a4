"""What a classifier knows of a voxel: its intensity, its surroundings at several scales, and its place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mvatools.core.classifier import LEVELS, Recipe
from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.intensity import subsample, without_ct_padding
from mvatools.core.layout import Layout
from mvatools.filters import scale_space
from mvatools.filters.distances import signed_distance
from mvatools.filters.regions import Regions
from mvatools.kernels.jit import f32
from mvatools.kernels.separable import finite_values
from mvatools.segmentation.foreground import foreground
from mvatools.transforms.regrid import mask_on_grid, onto_grid

_ANCHORS = (25, 90)  # the percentiles that become 0 and 1


@dataclass(frozen=True, eq=False)
class Scan:
    """Packed channels, and the voxels to classify."""

    layout: Layout
    channels: list[Array]
    region: Array

    @classmethod
    def of(cls, images: Sequence[Image], mask: Image | None, recipe: Recipe) -> "Scan":
        grid, layout = images[0].grid, Layout.of(images[0])
        channels, known = [], np.ones(layout.grid.shape, bool)
        for number, image in enumerate(images, 1):
            role = "image" if number == 1 else f"channel {number}"
            image.require_single(role)
            scale_space.require_intensities(image, "a classifier")
            volume, finite = finite_values(layout.pack(onto_grid(image, grid, role, np.nan).data), role)
            channels.append(without_ct_padding(volume))
            known &= True if finite is None else finite
        region = known & (
            foreground(channels[0]) if mask is None else layout.pack(mask_on_grid(mask, grid), bool)
        )
        if not region.any():
            raise InputError("The image has no voxel to classify; check it and its mask.")
        return cls(
            layout, [_normalised(each, region) if recipe.normalised else each for each in channels], region
        )

    @cached_property
    def depth_mm(self) -> Array:
        """How far each voxel lies below the region's surface, or the image's border."""
        grid = self.layout.grid
        regions = Regions.of(self.region)
        solid = regions.paint(regions.values | ~regions.on_border())  # a missing voxel makes no surface
        edged = np.pad(solid, grid.extended.astype(int)[:, None])
        inner = tuple(slice(1, -1) if each else slice(None) for each in grid.extended)
        return signed_distance(edged, scale_space.voxel_steps(grid))[inner] * -round(grid.finest_mm, 4)

    def signature(self) -> Array:
        """Of shape (channels, 2, 9): the deciles, and the mean values from the surface inwards."""
        places = subsample(np.flatnonzero(self.region))
        places = np.resize(
            places[np.argsort(self.depth_mm.ravel()[places], kind="stable")], max(len(places), LEVELS)
        )
        return np.array(
            [
                [
                    np.percentile(values, np.linspace(10, 90, LEVELS)),
                    [band.mean() for band in np.array_split(values, LEVELS)],
                ]
                for values in (each.ravel()[places] for each in self.channels)
            ]
        )

    @property
    def region_ml(self) -> float:
        return float(np.count_nonzero(self.region)) * self.layout.source.voxel_ml

    def features(self, recipe: Recipe, places: Array) -> Array:
        """A row for each of the flat indices `places`."""
        table = np.empty((len(places), recipe.width), np.float32)
        for column, values in zip(table.T, self._columns(recipe, places), strict=True):
            column[:] = values
        return table

    def _columns(self, recipe: Recipe, places: Array) -> Iterator[Array]:
        grid = self.layout.grid
        steps = scale_space.voxel_steps(grid)
        for scale in recipe.scales_mm:
            scale_space.check_scale("The model's scale", scale, grid)
        for volume in self.channels:
            yield volume.ravel()[places]
            for sigma in (scale_space.in_voxels(scale, grid) for scale in recipe.scales_mm):
                orders = [(), (0,), (1,), (2,), (0, 0), (1, 1), (2, 2)]
                found = [
                    scale_space.derivative(volume, steps, sigma, axes).ravel()[places] for axes in orders
                ]
                yield found[0]
                yield sigma * np.sqrt(found[1] ** 2 + found[2] ** 2 + found[3] ** 2)
                yield sigma**2 * (found[4] + found[5] + found[6])
        if recipe.position:
            yield from _position(self.region, grid, places)
            yield self.depth_mm.ravel()[places]


def _normalised(volume: Array, region: Array) -> Array:
    """The same whatever the scanner's gain and offset."""
    values = subsample(volume[region])
    low, high = np.percentile(values, _ANCHORS)
    if high == low:
        low, high = values.min(), values.max()
    if high == low:
        raise InputError("The image is constant where it is to be classified; give a wider --mask.")
    return (volume - f32(low)) / f32(high - low)


def _position(region: Array, grid: Grid, places: Array) -> Iterator[Array]:
    """R, A and S from the region's centre, in units of its spread, so that origin and size do not matter."""
    sample = np.stack(np.unravel_index(subsample(np.flatnonzero(region)), region.shape))
    indices = np.unravel_index(places, region.shape)
    for row in grid.affine[:3, :3]:
        along = sum(weight * index for weight, index in zip(row, sample))
        here = sum(weight * index for weight, index in zip(row, indices))
        yield (here - np.mean(along)) / max(float(np.std(along)), grid.finest_mm)
