"""Resampling an image, once, through any chain of transforms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mvatools.core.errors import InputError, ResultError, check_choice
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image, stack_volumes
from mvatools.core.labels import label_values, looks_like_labels
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.core.options import Interpolation
from mvatools.kernels.interpolate import sample_cubic, sample_labels, sample_linear
from mvatools.kernels.separable import fill_gaps
from mvatools.transforms.linear import Linear
from mvatools.transforms.positions import Positions
from mvatools.transforms.warp import Transform, Warp


@dataclass(frozen=True)
class Resampled:
    image: Image
    interpolation: Interpolation
    overlap: float  # the share of output voxels that lie inside the source


def apply(
    image: Image,
    transforms: Transform | Sequence[Transform] = (),
    *,
    like: Image | Grid | None = None,
    interp: Interpolation = "auto",
    fill: float = 0.0,
) -> Resampled:
    """Sample `image` at B(A(x)), for `transforms` [A, B] and each voxel x of `like`.

    Without `like` the grid is the first warp's. 'auto' votes among labels for a label map, and is
    linear otherwise. Voxels that fall outside the image become `fill`.
    """
    check_choice("interp", interp, Interpolation)
    chain = list(transforms) if isinstance(transforms, Sequence) else [transforms]
    _refuse_repeated_start(chain)
    grid = like.grid if isinstance(like, Image) else like
    grid = grid or next((step.grid for step in chain if isinstance(step, Warp)), None)
    if grid is None:
        raise InputError("These transforms do not define an output grid; give the fixed image with --like.")
    is_labels = interp == "labels" or looks_like_labels(image)
    if interp == "auto":
        interp = "labels" if is_labels else "linear"
    elif is_labels and interp in ("linear", "cubic"):
        warn(f"The image looks like a label map, and {interp} interpolation invents values between labels.")
        is_labels = False
    if is_labels:
        if not float(fill).is_integer() or abs(fill) >= 2**31:
            raise InputError(f"--fill is {fill:g}, but a label map needs a whole number.")
        image = replace(image, data=label_values(image, "image"), labels=image.labels or {})
    else:
        image = replace(image, labels=None)
    result = resample(image, chain, grid, interp, fill)
    if result.overlap == 0:
        raise ResultError(
            "The transformed grid does not overlap the image. "
            "Check the order and direction of the transforms.",
            result,
        )
    return result


def resample(
    image: Image, chain: Sequence[Transform], grid: Grid, interp: Interpolation, fill: float = 0.0
) -> Resampled:
    """`apply` without its checks and choices. The output is integer if the image is marked as labels."""
    target, source = Layout.stored(grid), Layout.stored(image.grid)
    points = Positions.of(target.grid)
    for step in chain:
        points = step.move(points)
    place = points.placement_in(source.grid)
    volumes = []
    for volume in image.volumes():
        packed = source.pack(volume.data, np.float32 if image.labels is None else np.int32)
        values, inside = _sample(packed, points, place, interp)
        np.copyto(values, values.dtype.type(fill), where=~inside)
        volumes.append(target.unpack(values))
    result = replace(image, data=stack_volumes(volumes), grid=grid, acquisition=None)
    if image.labels is not None:
        result = replace(result, data=label_values(result, "image"))
    return Resampled(result, interp, np.count_nonzero(inside) / inside.size)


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


def _refuse_repeated_start(chain: Sequence[Transform]) -> None:
    for pair in pairwise(chain):
        for warp, linear in (pair, pair[::-1]):
            if isinstance(warp, Linear) or not isinstance(linear, Linear):
                continue
            is_identity = np.allclose(linear.matrix, np.eye(4), atol=1e-4)
            if not is_identity and np.allclose(warp.start.matrix, linear.matrix, atol=1e-4):
                raise InputError(
                    "The warp already holds the linear transform next to it in the chain, "
                    "which would be applied twice. Give the warp alone."
                )
