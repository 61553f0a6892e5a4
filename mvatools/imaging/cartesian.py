"""MR images from Cartesian k-space."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, check_choice, check_range
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.intensity import bounding_box, subsample
from mvatools.core.kspace import KSpace
from mvatools.core.threads import map_threads
from mvatools.imaging.fourier import to_image
from mvatools.imaging.sense import unfold

MOST_COILS = 128
_PEAKED = 4.0  # along an axis of k-space, the strongest power over the median
_FULL, _CLEARLY = 0.97, 1.5
_ROLES = ("k", "coil", "slice")


@dataclass(frozen=True)
class KSpaceResult:
    image: Image
    axes: tuple[str, ...]  # what each axis of the samples was taken for
    origin: options.ImageOrigin
    coils: int
    acceleration: float  # 1 if no line is missing
    method: str  # 'root sum of squares' or 'sense'


@one_blas_thread()
def kspace(
    data: KSpace,
    *,
    axes: Sequence[str] | None = None,
    origin: options.ImageOrigin = "auto",
    smoothness: float = options.SMOOTHNESS,
) -> KSpaceResult:
    """The magnitude image, with the coils combined, and unfolded by SENSE if lines are missing.

    `axes` names each axis 'k', 'coil' or 'slice'; by default they are told from the data. `smoothness` scales
    SENSE's regularisation. The image's `origin` is its 'corner' if it was transformed without a shift.
    """
    check_choice("origin", origin, options.ImageOrigin)
    check_range("--smoothness", smoothness, 0, 100)
    if not np.isfinite(data.samples).all() or not data.samples.any():
        raise InputError("The k-space must be finite, and not all 0.")
    power = np.square(np.abs(data.samples) / np.abs(data.samples).max())
    profiles = [
        np.moveaxis(power, axis, 0).reshape(size, -1).sum(axis=1) for axis, size in enumerate(power.shape)
    ]
    roles = _roles(profiles, data.grid is not None) if axes is None else _checked(axes, power.shape)
    samples, unshifted = data.samples, False
    for axis, profile in enumerate(profiles):
        if roles[axis] == "k" and not len(profile) / 8 <= profile.argmax() < 7 * len(profile) / 8:
            samples, unshifted = np.fft.fftshift(samples, axis), True
    samples = np.moveaxis(samples, roles.index("coil"), 0) if "coil" in roles else samples[None]
    rest = [role for role in roles if role != "coil"]
    encoded = [axis + 1 for axis, role in enumerate(rest) if role == "k"]
    sampled = (samples != 0).any(axis=0)
    share = _sampled_share(sampled, [axis - 1 for axis in encoded])
    if share > _FULL:
        magnitude = np.sqrt(
            np.sum(
                map_threads(lambda coil: np.abs(to_image(coil[None], encoded)[0]) ** 2, list(samples)), axis=0
            )
        )
    else:
        magnitude = _unfolded(samples, sampled, encoded, smoothness)
    spatial = [axis - 1 for axis in encoded]
    if origin == "auto":
        origin = "corner" if _is_split(magnitude, spatial, unshifted) else "middle"
    if origin == "corner":
        magnitude = np.fft.ifftshift(magnitude, spatial)
    grid = data.grid
    if grid is None or grid.size != magnitude.size:
        slices_last = np.argsort([role == "slice" for role in rest], kind="stable")
        magnitude = magnitude.transpose(slices_last).squeeze()
        grid = Grid.centred(magnitude.shape, data.pixel_size_mm or 1)
        grid = replace(grid, spacing_known=data.pixel_size_mm is not None)
    image = Image(magnitude.reshape(grid.shape).astype(np.float32), grid)
    if share > _FULL:
        return KSpaceResult(image, roles, origin, len(samples), 1.0, "root sum of squares")
    return KSpaceResult(image, roles, origin, len(samples), float(1 / sampled.mean()), "sense")


def _roles(profiles: list[Array], from_nifti: bool) -> tuple[str, ...]:
    """Power has a sharp peak along an axis of k-space, and none along coils or slices."""
    peaked = [
        len(each) >= 8 and np.sort(each)[-1] > _PEAKED * np.percentile(each[each > 0], 70)
        for each in profiles
    ]
    others = [axis for axis, each in enumerate(profiles) if len(each) > 1 and not peaked[axis]]
    if from_nifti:
        roles = ["coil" if axis == 3 else "k" if peak else "slice" for axis, peak in enumerate(peaked)]
    elif len(others) > 1 or any(len(profiles[axis]) > MOST_COILS for axis in others):
        roles = []
    else:
        roles = ["k" if peak else "coil" if axis in others else "slice" for axis, peak in enumerate(peaked)]
    if roles.count("k") not in (2, 3):
        raise InputError(
            "The axes cannot be told from the data. Name each, as in --axes slice,coil,k,k, and check that "
            "this is k-space and not an image."
        )
    return tuple(roles)


def _checked(axes: Sequence[str], shape: tuple[int, ...]) -> tuple[str, ...]:
    roles = tuple(each.strip().lower() for each in axes)
    if len(roles) != len(shape) or not set(roles) <= set(_ROLES):
        raise InputError(f"--axes must name all {len(shape)} axes, each k, coil or slice, as in coil,k,k.")
    spatial = sum(size > 1 for size, role in zip(shape, roles) if role != "coil")
    if roles.count("k") < 2 or roles.count("coil") > 1 or spatial > 3:
        raise InputError(
            "--axes needs two or three of k and slice, with k at least twice, and coil at most once."
        )
    return roles


def _sampled_share(sampled: Array, encoded: list[int]) -> float:
    """In the middle of what was sampled. Zero padding, partial Fourier and cut corners do not fold."""
    inner = []
    for axis in range(sampled.ndim):
        reached = bounding_box(np.moveaxis(sampled, axis, 0).reshape(sampled.shape[axis], -1, 1))[0]
        margin = (reached.stop - reached.start) // 6 * (axis in encoded)
        inner.append(slice(reached.start + margin, reached.stop - margin))
    middle = sampled[tuple(inner)]
    return float(
        middle.sum() / np.broadcast_to(middle.any(axis=tuple(encoded), keepdims=True), middle.shape).sum()
    )


def _unfolded(samples: Array, sampled: Array, encoded: list[int], smoothness: float) -> Array:
    if len(samples) == 1:
        raise InputError("The k-space is undersampled, and one coil cannot unfold it. Check --axes.")
    # The quietest samples lie far out, where little but noise is left.
    noise_sd = float(np.percentile(np.abs(subsample(samples[:, sampled])), 20)) / 0.668
    plane = encoded
    if len(encoded) == 3:
        whole = [np.mean(sampled.any(axis - 1)) / sampled.mean() for axis in encoded]
        if min(whole) > 1.7:
            raise InputError("The k-space is undersampled along all three axes; one must be fully sampled.")
        readout = encoded[int(np.argmin(whole))]
        samples = to_image(samples, [readout])
        sampled = np.broadcast_to(sampled.any(readout - 1, keepdims=True), sampled.shape)
        plane = [axis for axis in encoded if axis != readout]
    planes = np.moveaxis(samples, (0, *plane), (-3, -2, -1))
    masks = np.moveaxis(sampled, [axis - 1 for axis in plane], (-2, -1))
    found = map_threads(
        lambda at: (
            unfold(planes[at], masks[at], noise_sd, smoothness)
            if masks[at].any()
            else masks[at] * np.float32(0)
        ),
        list(np.ndindex(masks.shape[:-2])),
    )
    return np.moveaxis(np.reshape(found, masks.shape), (-2, -1), [axis - 1 for axis in plane])


def _is_split(image: Array, encoded: list[int], likely: bool) -> bool:
    """Whether the image's origin was its corner, which lays the object across the borders."""

    def at_borders(each: Array) -> float:
        return float(np.sum([np.moveaxis(each, axis, 0)[[0, -1]].mean() for axis in encoded]))

    now, shifted = at_borders(image), at_borders(np.fft.ifftshift(image, encoded))
    return now > _CLEARLY * shifted or (likely and not shifted > _CLEARLY * now)
