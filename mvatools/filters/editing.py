"""Cropping, padding, splitting and joining images, and correcting their headers. No value changes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mvatools.core.errors import InputError, check_positive, check_range
from mvatools.core.grid import MAX_VOXELS, Array, Box, Grid, check_size, describe_shape, widened
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import background_value, bounding_box, padding_value
from mvatools.core.labels import label_values
from mvatools.core.messages import warn
from mvatools.transforms.regrid import any_onto_grid, mask_on_grid


def _margins(grid: Grid, margin_mm: float) -> Array:
    """The voxels along each axis that cover a margin. A slice stays a slice."""
    check_range("--margin", margin_mm, 0, MAX_VOXELS * grid.finest_mm)
    return np.ceil(margin_mm / grid.spacing_mm * grid.extended - 1e-3).astype(np.int64)


def _reframed(image: Image, box: Box, data: Array) -> Image:
    """`data` on the part of the image's grid, or of its continuation, that `box` indexes."""
    if image.acquisition is not None:
        raise InputError(
            "The image is a sinogram, whose geometry would no longer fit; edit its reconstruction."
        )
    part = image.grid.cropped(box)
    grid = Grid(part.shape[: len(image.grid.shape)], part.affine, spacing_known=image.grid.spacing_known)
    return replace(image, data=data, grid=grid)


def crop(
    image: Image, *, box: Sequence[slice] | None = None, mask: Image | None = None, margin_mm: float = 0.0
) -> Image:
    """Keep a `box` of indices, or the box around `mask`, or else around all that is not padding."""
    data, shape = np.atleast_3d(image.data), image.grid.shape3
    if box is not None and mask is not None:
        raise InputError("Give either --box or --mask.")
    if box is not None:
        tight = _checked_box(box, image.grid)
    else:
        tight = bounding_box(
            _content(image) if mask is None else np.atleast_3d(mask_on_grid(mask, image.grid))
        )
    kept = widened(tight, _margins(image.grid, margin_mm), shape)
    if box is None and mask is None and data[tight].shape == data.shape:
        warn("The image has no padding to remove; choose a part with --mask or --box.")
    return _reframed(image, kept, data[kept].copy(order="F"))


def _checked_box(box: Sequence[slice], grid: Grid) -> Box:
    if len(box) != len(grid.shape):
        raise InputError(f"--box has {len(box)} ranges, but the image has {len(grid.shape)} axes.")
    parts = tuple(
        slice(part.start or 0, size if part.stop is None else part.stop)
        for part, size in zip((*box, slice(None)), grid.shape3)
    )
    inside = all(0 <= part.start < part.stop <= size for part, size in zip(parts, grid.shape3))
    if not inside or any(part.step not in (None, 1) for part in box):
        raise InputError(
            f"--box must be ranges START:STOP within the image's {describe_shape(grid.shape)} voxels."
        )
    return parts


def _content(image: Image) -> Array:
    content = np.zeros(image.grid.shape3, bool, order="F")
    for each in image.volumes():
        volume = np.atleast_3d(each.data)
        padding = 0 if image.labels is not None else padding_value(volume)
        content |= np.isfinite(volume) & (volume != (math.nan if padding is None else padding))
    if not content.any():
        raise InputError("The image is empty, so nothing would be left; choose a part with --box.")
    return content


def pad(
    image: Image,
    *,
    margin_mm: float | None = None,
    shape: Sequence[int] | None = None,
    value: float | None = None,
) -> Image:
    """Add a margin on every side, or pad evenly to `shape`. `value` defaults to the image's background."""
    grid, data = image.grid, np.atleast_3d(image.data)
    if margin_mm is not None and shape is None:
        extra = 2 * _margins(grid, margin_mm)
    elif shape is not None and margin_mm is None:
        if len(shape) != len(grid.shape) or any(new < old for new, old in zip(shape, grid.shape)):
            raise InputError(
                f"--shape needs a size for each axis, no less than {describe_shape(grid.shape)}."
            )
        check_size(shape, "The padded image")
        extra = np.subtract((*shape, 1)[:3], grid.shape3)
    else:
        raise InputError("Give either --margin MM or --shape X,Y,Z.")
    sizes = (*(extra + grid.shape3).tolist(), *data.shape[3:])
    check_size(sizes, "The padded image")
    if value is None:
        value = 0.0 if image.labels is not None else background_value(image.volumes()[0].data)
        value = value if data.dtype.kind == "f" else round(value)
    if data.dtype.kind != "f":
        limits = np.iinfo(np.uint8 if data.dtype == bool else data.dtype)
        if not (float(value).is_integer() and limits.min <= value <= limits.max):
            raise InputError(f"--value is {value:g}, which the image's type, {data.dtype}, cannot hold.")
    # An odd voxel goes to the right, the front or the top, whatever the storage order.
    before = ((extra + [code in "LPI" for code in grid.orientation]) // 2).tolist()
    padded = np.full(sizes, value, data.dtype, order="F")
    padded[tuple(slice(first, first + size) for first, size in zip(before, grid.shape3))] = data
    return _reframed(image, tuple(slice(-first, size - first) for first, size in zip(before, sizes)), padded)


def split(image: Image) -> list[Image]:
    """The volumes of a series."""
    if not image.is_series:
        raise InputError(
            "The image is a single volume, not a 4D series. To take slices, use 'mva edit crop'."
        )
    return image.volumes()


def merge(images: Sequence[Image]) -> Image:
    """Join images and series into one series, on the first's grid and in a type that holds them all."""
    if not images:
        raise InputError("Give at least one image to merge.")
    first = images[0]
    check_size((*first.grid.shape, sum(len(each.volumes()) for each in images)), "The series")
    placed = [
        any_onto_grid(each, first.grid, f"image number {number}") for number, each in enumerate(images, 1)
    ]
    dtype = np.result_type(*(each.data.dtype for each in placed))
    data = stack_volumes(
        [volume.data.astype(dtype, copy=False) for each in placed for volume in each.volumes()]
    )
    labels: dict[int, str] | None = None
    if all(each.labels is not None for each in images):
        pairs = {pair for each in images for pair in (each.labels or {}).items()}
        labels = dict(sorted(pairs))
        if len(labels) < len(pairs):
            warn("The label maps give different names to the same number, so the names were dropped.")
            labels = {}
    named = all(each.volume_names for each in images)
    names = tuple(name for each in images for name in each.volume_names or ()) if named else None
    timed = next((each for each in images if each.is_series), first)
    return Image(data, first.grid, labels, names, timed.volume_step, timed.volume_unit)


def edit_header(
    image: Image,
    *,
    like: Image | Grid | None = None,
    spacing_mm: float | Sequence[float] | None = None,
    origin: Sequence[float] | None = None,
    volume_seconds: float | None = None,
    labels: bool | None = None,
    names: Mapping[int, str] | None = None,
) -> Image:
    """Correct what a file says of its voxels, and leave them as they are.

    `like` lends its whole geometry; `spacing_mm` and `origin` (the first voxel's RAS position) then
    replace theirs. `labels` marks or unmarks a label map, and `names` adds to its names.
    """
    grid = image.grid if like is None else like.grid if isinstance(like, Image) else like
    if grid.shape3 != image.grid.shape3:
        raise InputError(
            f"--like has {describe_shape(grid.shape)} voxels, not {describe_shape(image.grid.shape)}. "
            "To move the voxels onto its grid, use 'mva resample --like'."
        )
    affine = grid.affine.copy()
    if spacing_mm is not None:
        affine[:3, :3] *= grid.spacing_for(spacing_mm) / grid.spacing_mm
    if origin is not None:
        if len(origin) != 3:
            raise InputError("--origin needs three numbers, as in -90,-126,-72.")
        affine[:3, 3] = origin
    stored = None if like is None else grid.stored  # without it, both forms are written from the affine
    image = replace(
        image, grid=Grid(image.grid.shape, affine, stored, grid.spacing_known or spacing_mm is not None)
    )
    if volume_seconds is not None:
        check_positive("--volume-seconds", volume_seconds)
        if not image.is_series:
            raise InputError("--volume-seconds is for a 4D series, and the image is a single volume.")
        image = replace(image, volume_step=volume_seconds, volume_unit="sec")
    if labels is False and names:
        raise InputError("--name marks the image as labels, so it cannot go with --no-labels.")
    if labels or names:
        whole = label_values(image, "image")
        known = {**(image.labels or {}), **(names or {})}
        return replace(image, data=whole if image.data.dtype.kind == "f" else image.data, labels=known)
    return image if labels is None else replace(image, labels=None)
