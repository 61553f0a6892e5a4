"""Resampling an image, once, through any chain of transforms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mvatools.core.errors import InputError, ResultError, check_choice
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import background_value
from mvatools.core.labels import label_values, looks_like_labels
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.core.options import Interpolation
from mvatools.core.tensors import check_not_tensors
from mvatools.kernels.interpolate import sample_cubic, sample_labels, sample_linear
from mvatools.kernels.separable import fill_gaps
from mvatools.transforms.chain import Chain, Transform
from mvatools.transforms.positions import Positions


@dataclass(frozen=True)
class Resampled:
    image: Image
    interpolation: Interpolation
    overlap: float  # the share of output voxels that lie inside the source
    fill: float | Literal["edge"]


def apply(
    image: Image,
    transforms: Transform | Sequence[Transform] = (),
    *,
    like: Image | Grid | None = None,
    interp: Interpolation = "auto",
    fill: float | None = None,
) -> Resampled:
    """Sample `image` at B(A(x)), for `transforms` [A, B] and each voxel x of `like`.

    Without `like` the grid is the first warp's. 'auto' votes among labels for a label map, and is
    linear otherwise. Voxels that fall outside the image become `fill`: by default 0, or the
    image's background if that is negative, as in CT.
    """
    check_choice("interp", interp, Interpolation)
    if not isinstance(image, Image):
        raise InputError("apply takes an image; see apply_to_points and apply_to_tensors.")
    check_not_tensors(image, "Use 'mva apply'")
    chain = Chain.of(transforms)
    if chain.steps and image.volume_names == ("R", "A", "S"):
        raise InputError(
            "Directions must turn with the anatomy. Apply to the tensors, then use 'mva tensor maps'."
        )
    grid = chain.output_grid(like)
    image, interp = choose_interpolation(image, interp, "linear")
    is_whole = fill is None or (float(fill).is_integer() and abs(fill) < 2**31)
    if image.labels is not None and not is_whole:
        raise InputError(f"--fill is {fill:g}, but a label map needs a whole number.")
    result = resample(image, [chain], grid, interp, fill)
    if result.overlap == 0:
        raise ResultError(
            "The transformed grid does not overlap the image. "
            "Check the order and direction of the transforms.",
            result,
        )
    return result


def choose_interpolation(
    image: Image, interp: Interpolation, smooth: Interpolation
) -> tuple[Image, Interpolation]:
    """The image, marked as labels if they are to stay labels, and what 'auto' means: a vote, or `smooth`."""
    is_labels = interp == "labels" or looks_like_labels(image)
    if interp == "auto":
        interp = "labels" if is_labels else smooth
    elif is_labels and interp in ("linear", "cubic"):
        warn(f"The image looks like a label map, and {interp} interpolation invents values between labels.")
        is_labels = False
    if is_labels:
        return replace(image, data=label_values(image, "image"), labels=image.labels or {}), interp
    return replace(image, labels=None), interp


def resample(
    image: Image,
    chain: Sequence[Transform],
    grid: Grid,
    interp: Interpolation = "auto",
    fill: float | Literal["edge"] | None = None,
) -> Resampled:
    """`apply` without its checks and choices. The output is integer if the image is marked as labels."""
    if interp == "auto":
        interp = "linear" if image.labels is None else "labels"
    target, source = Layout.stored(grid), Layout.stored(image.grid)
    points = Chain.of(chain).move(Positions.of(target.grid))
    if fill is None:
        fill = background_value(image.volumes()[0].data) if image.labels is None else 0.0
    place = points.placement_in(source.grid)
    volumes = []
    for volume in image.volumes():
        packed = source.pack(volume.data, np.float32 if image.labels is None else np.int32)
        values, inside = _sample(packed, points, place, interp)
        if fill != "edge":
            np.copyto(values, values.dtype.type(fill), where=~inside)
        elif not inside.all():
            np.copyto(values, _sample(packed, points, place, "linear")[0], where=~inside)
        volumes.append(target.unpack(values))
    result = replace(image, data=stack_volumes(volumes), grid=grid, acquisition=None)
    if image.labels is not None:
        result = replace(result, data=label_values(result, "image"))
    return Resampled(result, interp, np.count_nonzero(inside) / inside.size, fill)


def _sample(volume: Array, points: Positions, place: Array, interp: Interpolation) -> tuple[Array, Array]:
    values, inside = np.empty(points.shape, volume.dtype), np.empty(points.shape, np.bool_)
    if interp in ("nearest", "labels"):  # these copy bits, so one kernel serves both types
        bits, out = volume.view(np.int32), values.view(np.int32)
        sample_labels(points.rows, bits, place, points.offsets, interp == "labels", out, inside)
        return values, inside
    finite = np.isfinite(volume)
    if not finite.all():  # a missing voxel stays missing, and does not spread
        nearest, _ = _sample(volume, points, place, "nearest")
        values, inside = _sample(fill_gaps(volume, finite), points, place, interp)
        return np.where(np.isfinite(nearest), values, nearest), inside
    if interp == "cubic":
        from scipy.ndimage import spline_filter

        spline = spline_filter(volume, order=3, output=np.float32, mode="mirror")
        sample_cubic(points.rows, spline, place, points.offsets, values, inside)
    else:
        sample_linear(points.rows, volume, place, points.offsets, values, inside)
    return values, inside
