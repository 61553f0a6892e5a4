"""Morphology of masks and label maps, with balls measured in millimetres."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, check_choice, check_positive, check_range
from mvatools.core.grid import Array, Grid, check_size
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import bounding_box
from mvatools.core.labels import label_values, looks_like_labels
from mvatools.core.layout import Layout
from mvatools.core.messages import track, warn
from mvatools.filters.distances import ball_reach, grow_or_shrink, signed_distance
from mvatools.filters.regions import Regions
from mvatools.filters.scale_space import in_voxels, voxel_steps, warn_of_shear

_MOST_RADIUS_VOXELS = 500
_MOST_NAMES = 1000


@dataclass(frozen=True)
class Components:
    labels: Image
    volumes_ml: Array  # of component 1, 2...


def as_regions(image: Image, role: str = "image") -> Image:
    """A mask or label map as integers. Fractions from 0 to 1 become a mask at one half."""
    if looks_like_labels(image):
        return replace(image, data=label_values(image, role), labels=image.labels or {})
    values = np.nan_to_num(image.data, nan=0, posinf=0, neginf=0)
    if values.min() < -0.01 or values.max() > 1.01:
        raise InputError(
            f"The {role} holds intensities, where a mask or label map is needed. Make one with "
            "'mva threshold', or mark it as one with 'mva edit header --labels'."
        )
    return replace(image, data=(values > 0.5).view(np.uint8), labels={})


def _each_volume(image: Image, change: Callable[[Array, Grid], Array]) -> Image:
    """Every operation here is exact, so the stored order gives the same result as any other."""
    image, layout = as_regions(image), Layout.stored(image.grid)
    volumes = [
        layout.unpack(change(layout.pack(each.data, each.data.dtype), layout.grid))
        for each in track(image.volumes(), "Morphology")
    ]
    if not any(each.any() for each in volumes):
        warn("The result is empty." if image.data.any() else "The mask is empty, and so is the result.")
    return replace(image, data=stack_volumes(volumes))


def _with_ball(
    image: Image, radius_mm: float | None, change: Callable[[Array, Array, float], Array]
) -> Image:
    """Call `change(labels, steps, radius)` on the labelled part of each volume, with room to grow."""
    check_positive("--radius", radius_mm)
    check_range("--radius", radius_mm, 0, _MOST_RADIUS_VOXELS * image.grid.finest_mm)
    radius = 1.0 if radius_mm is None else in_voxels(radius_mm, image.grid)
    if not ball_reach(np.ones(1), radius):
        raise InputError(
            f"--radius is {radius_mm:g} mm, which reaches no other voxel; "
            f"give at least {image.grid.finest_mm:.5g} mm."
        )

    def cropped(labels: Array, grid: Grid) -> Array:
        steps, out = voxel_steps(grid), np.zeros_like(labels)
        box = bounding_box(labels != 0, ball_reach(steps, radius) + 1)
        out[box] = change(labels[box], steps, radius)
        return out

    return _each_volume(image, cropped)


def dilate(image: Image, *, radius_mm: float | None = None) -> Image:
    """Grow into the background by a ball, one voxel by default. The nearest label wins, then the lowest."""
    return _with_ball(image, radius_mm, lambda *ball: grow_or_shrink(*ball, grow=True))


def erode(image: Image, *, radius_mm: float | None = None) -> Image:
    """Shrink each label by a ball, one voxel by default. The image's border takes nothing away."""
    return _with_ball(image, radius_mm, lambda *ball: grow_or_shrink(*ball, grow=False))


def opening(image: Image, *, radius_mm: float | None = None) -> Image:
    """Remove the parts of each label that a ball does not fit in."""

    def change(labels: Array, steps: Array, radius: float) -> Array:
        return grow_or_shrink(grow_or_shrink(labels, steps, radius, grow=False), steps, radius, grow=True)

    return _with_ball(image, radius_mm, change)


def closing(image: Image, *, radius_mm: float | None = None) -> Image:
    """Give the nearest label to the background that a ball does not fit in."""

    def change(labels: Array, steps: Array, radius: float) -> Array:
        # Without room beyond the border, an object near it would be joined to it.
        margins = ball_reach(steps, radius) * (np.array(labels.shape) > 1)
        check_size(labels.shape + 2 * margins, "The image with a margin of --radius")
        grown = grow_or_shrink(np.pad(labels, margins[:, None]), steps, radius, grow=True)
        grown *= grow_or_shrink((grown != 0).view(np.uint8), steps, radius, grow=False).view(bool)
        return grown[tuple(slice(margin, margin + size) for margin, size in zip(margins, labels.shape))]

    return _with_ball(image, radius_mm, change)


def fill_holes(image: Image) -> Image:
    """Fill the background that has no path to the border. A hole takes the label that lines most of it."""

    def change(labels: Array, grid: Grid) -> Array:
        regions = Regions.of(labels)
        holes, values = regions.holes(), regions.values.copy()
        present = np.unique(values[values != 0])
        if len(present) == 1:
            values[holes] = present[0]
        elif len(present) and holes.any():
            numbers = regions.paint(np.where(holes, np.cumsum(holes), 0).astype(np.int32))
            values[holes] = _linings(labels, numbers, present)
        return regions.paint(values)

    return _each_volume(image, change)


def _linings(labels: Array, holes: Array, present: Array) -> Array:
    """For holes 1, 2..., the label that has the most faces on each; the lowest on a tie."""
    places, pairs = np.flatnonzero(holes), []
    numbers = holes.ravel()[places].astype(np.int64)
    for stride in np.array(labels.strides)[np.array(labels.shape) > 1] // labels.itemsize:
        for beside in (labels.ravel()[places - stride], labels.ravel()[places + stride]):
            pairs.append((numbers * len(present) + np.searchsorted(present, beside))[beside != 0])
    codes, counts = np.unique(np.concatenate(pairs), return_counts=True)
    hole, label = np.divmod(codes[np.argsort(-counts, kind="stable")], len(present))
    return present[label[np.unique(hole, return_index=True)[1]]]


def _ranked(labels: Array, grid: Grid, connectivity: options.Connectivity) -> tuple[Regions, Array]:
    """The regions, and the numbers of those that are not background, largest first."""
    check_choice("connectivity", connectivity, options.Connectivity)
    regions = Regions.of(labels, corners=connectivity == "corners")
    found = np.flatnonzero(regions.values)
    centres = grid.to_world(regions.centres()[found]).round(2)  # equal sizes go by place, not by storage
    return regions, found[np.lexsort((*centres.T, -regions.sizes()[found]))]


def largest_component(image: Image, *, connectivity: options.Connectivity = options.CONNECTIVITY) -> Image:
    """Keep the largest connected piece of each label."""

    def change(labels: Array, grid: Grid) -> Array:
        regions, ranked = _ranked(labels, grid, connectivity)
        present, firsts = np.unique(regions.values[ranked], return_index=True)
        values = np.zeros_like(regions.values)
        values[ranked[firsts]] = present
        return regions.paint(values)

    return _each_volume(image, change)


def components(
    image: Image, *, connectivity: options.Connectivity = options.CONNECTIVITY, min_ml: float = 0.0
) -> Components:
    """Number the connected pieces from 1, largest first. Different labels never join."""
    check_range("--min-ml", min_ml, 0)
    image.require_single("mask")
    image, layout = as_regions(image), Layout.stored(image.grid)
    regions, ranked = _ranked(layout.pack(image.data, image.data.dtype), layout.grid, connectivity)
    volumes = regions.sizes()[ranked] * image.grid.voxel_ml
    ranked = ranked[volumes >= min_ml * (1 - 1e-6)]
    if not len(ranked):
        warn("The result is empty.")
    numbers = np.zeros(len(regions.values), np.uint8 if len(ranked) < 256 else np.int32)
    numbers[ranked] = np.arange(1, len(ranked) + 1)
    names = {
        number: f"{(image.labels or {}).get(value, 'component')} {number}"
        for number, value in enumerate(
            regions.values[ranked].tolist() if len(ranked) <= _MOST_NAMES else [], 1
        )
    }
    return Components(
        image.with_data(layout.unpack(regions.paint(numbers)), labels=names), volumes[: len(ranked)]
    )


def distance_map(image: Image) -> Image:
    """Millimetres from each voxel's centre to the nearest one across the mask's outline; negative inside."""

    def change(labels: Array, grid: Grid) -> Array:
        mask = labels != 0
        if mask.all() or not mask.any():
            state = "fills the image" if mask.any() else "is empty"
            raise InputError(f"The mask {state}, so it has no outline to measure from. Check its threshold.")
        warn_of_shear(grid)
        return signed_distance(mask, grid.spacing_mm)

    return replace(_each_volume(image, change), labels=None)
