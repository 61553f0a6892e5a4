"""Reading DICOM SEG: as a label map or, where segments overlap or are fractions, a volume for each."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.labels import label_values
from mvatools.core.messages import warn
from mvatools.io import voxels
from mvatools.io.dicom import pixels
from mvatools.io.dicom.frames import Frame
from mvatools.io.dicom.placement import Placement, by_position
from mvatools.io.dicom.series import Series
from mvatools.io.dicom.tags import blaming
from mvatools.io.identifiers import scrub

# Segments must be numbered 1, 2, 3..., so a label's own number travels in its description.
DESCRIPTION = "mva label {}"


def read(series: Series, placed: Placement, private: Iterable[str]) -> Image:
    if len(series.files) > 1:
        raise InputError(f"its segmentation series has {len(series.files)} files; name one of them.")
    if not series.frames[0].cosines:
        raise InputError("its segments state no position, so they cannot be placed in space.")
    with blaming(series.files[0]):
        dataset = series.tags.dataset
        numbers, names = _numbers_and_names(dataset.SegmentSequence, private)
        # On an uneven series mva states no spacing, and leaves no slice out.
        is_whole = dataset.get("Manufacturer") == "mva" and not series.frames[0].spacing
        kind, full = dataset.SegmentationType, np.float32(dataset.get("MaximumFractionalValue") or 1)
    boxes, frames = _boxes(series.frames, placed, is_whole), series.frames
    if kind != "LABELMAP" and not {frame.segment for frame in frames} <= set(numbers):
        raise InputError("a frame belongs to a segment that it does not describe. It is damaged.")
    labels = voxels.allocate(placed.grid.shape3, np.min_scalar_type(-max(map(abs, numbers.values())) - 1))
    labels[...] = 0
    is_crisp = True

    def paint(index: int, plane: Array) -> None:
        nonlocal is_crisp
        region, plane = labels[boxes[frames[index]]], plane.T[..., None]
        if kind == "LABELMAP":
            np.copyto(region, plane, "unsafe")
        elif (inside := plane != 0).any():
            is_crisp &= not (region.astype(bool) & inside).any() and bool((plane[inside] == full).all())
            np.copyto(region, numbers[frames[index].segment], where=inside)

    pixels.each_plane(frames, paint)
    if is_crisp:
        named = {numbers[each]: names[each] for each in numbers if numbers[each]}
        return Image(label_values(Image(labels, placed.grid), "segmentation"), placed.grid, named)
    shares = voxels.allocate((*placed.grid.shape3, len(names)), np.uint8 if full == 1 else np.float32)
    shares[...] = 0
    volumes = {number: volume for volume, number in enumerate(names)}

    def share(index: int, plane: Array) -> None:
        shares[..., volumes[frames[index].segment]][boxes[frames[index]]] = plane.T[..., None] / full

    pixels.each_plane(frames, share)
    if len(names) == 1:
        return Image(shares, placed.grid)
    warn(f"The {len(names)} DICOM segments overlap or are fractions, so each was read as a volume.")
    return Image(shares, placed.grid, volume_names=tuple(names.values()))


def _numbers_and_names(items: Any, private: Iterable[str]) -> tuple[dict[int, int], dict[int, str]]:
    names = {int(item.SegmentNumber): scrub(str(item.get("SegmentLabel", "")), private) for item in items}
    said = [
        re.fullmatch(DESCRIPTION.format(r"(-?\d{1,9})"), str(item.get("SegmentDescription")))
        for item in items
    ]
    own = [int(found[1]) for found in said if found]
    return dict(zip(names, own if len(set(own)) == len(names) else names)), names


def _boxes(frames: list[Frame], placed: Placement, is_whole: bool) -> dict[Frame, tuple[slice, ...]]:
    """Where each frame lies on the grid. Among uneven steps, it fills the slices that are nearest to it."""
    levels, places = placed.corners[:, 2], by_position(frames)[1]
    covered = defaultdict(list)
    for level in range(placed.grid.shape3[2]):
        nearest = int(np.rint(np.interp(level, levels, np.arange(len(levels)))))
        reach = 0.75 * places[nearest][0].thickness / placed.grid.spacing_mm[2] if placed.uneven_mm else 0
        if is_whole or abs(levels[nearest] - level) <= max(reach, 0.5):
            covered[nearest].append(level)
    boxes: dict[Frame, tuple[slice, ...]] = {}
    for number, place in enumerate(places):
        column, row = np.floor(placed.corners[number, :2] + 0.5).astype(int)
        span = covered[number] or [0, -1]
        box = (
            slice(column, column + place[0].size[0]),
            slice(row, row + place[0].size[1]),
            slice(span[0], span[-1] + 1),
        )
        boxes |= dict.fromkeys(place, box)
    return boxes
