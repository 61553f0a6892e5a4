"""Resampling to another voxel size or grid, without aliasing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mvatools.core.errors import InputError, ResultError, check_choice
from mvatools.core.grid import Array, Grid, check_size, scale_and_shift, widened
from mvatools.core.image import Image, stack_volumes
from mvatools.core.layout import Layout
from mvatools.core.messages import note, warn
from mvatools.core.options import Interpolation
from mvatools.core.tensors import check_not_tensors
from mvatools.kernels.separable import finite_values, gaussian
from mvatools.transforms import resample as sampler
from mvatools.transforms.linear import Linear
from mvatools.transforms.resample import Resampled

_BLUR = 0.5  # a voxel's own blur, as a sigma
_VOTE_REACH = 2.01  # the interpolator's vote sees two voxels along each axis
_NUDGE_VOXELS = 2e-3
_TIE = 1e-4


def resample(
    image: Image,
    *,
    spacing_mm: float | Sequence[float] | None = None,
    like: Image | Grid | None = None,
    interp: Interpolation = "auto",
) -> Resampled:
    """Resample to `spacing_mm` (one size, or one for each axis) over the same field of view, or onto `like`.

    'auto' is a cubic B-spline, held within the image's range, or for a label map a vote. An axis
    that becomes coarser is smoothed first, except under 'nearest'.
    """
    check_not_tensors(image, "Use 'mva tensor resample'")
    check_choice("interp", interp, Interpolation)
    if image.acquisition is not None:
        raise InputError("The image is a sinogram, whose axes are not lengths; resample its reconstruction.")
    grid = new_grid(image.grid, spacing_mm, like)
    check_size((*grid.shape, *image.data.shape[3:]), "The resampled series")
    image, interp = sampler.choose_interpolation(image, interp, "cubic")
    widths, sigmas = smoothing_for(image.grid, grid)
    if interp == "nearest":  # halfway between two voxels, storage order must not decide
        nudge = Layout.of(image).grid.affine[:3, :3] @ np.full(3, _NUDGE_VOXELS)
        result = sampler.resample(image, [Linear(scale_and_shift(shift=nudge))], grid, interp)
    elif interp == "labels":
        result = _voted(image, grid, sigmas if widths.max() > _VOTE_REACH else None)
    else:
        result = _interpolated(image, grid, sigmas, interp)
    if result.overlap == 0:
        raise ResultError("The grid of --like does not overlap the image; register the two first.", result)
    return result


def new_grid(old: Grid, spacing_mm: float | Sequence[float] | None, like: Image | Grid | None) -> Grid:
    if spacing_mm is not None and like is None:
        return _respaced(old, spacing_mm)
    if like is not None and spacing_mm is None:
        return like.grid if isinstance(like, Image) else like
    raise InputError("Give either --spacing MM or --like IMAGE.")


def smoothing_for(old: Grid, new: Grid) -> tuple[Array, Array]:
    """Along each old axis and in its voxels: the width of a new voxel, and the sigma against aliasing."""
    widths = np.linalg.norm((old.inverse @ new.affine)[:3, :3][:, new.extended], axis=1).round(3)
    return widths, _BLUR * np.sqrt(np.maximum(widths**2 - 1, 0)).clip(max=old.shape3) * old.extended


def _respaced(grid: Grid, spacing_mm: float | Sequence[float]) -> Grid:
    """A grid with the same centre and axes, whose extent differs by half a voxel at most."""
    spacing = grid.spacing_for(spacing_mm)
    axes = grid.affine[:3, :3] / grid.spacing_mm
    if grid.shear_degrees:
        note("The grid was sheared; the new one is square, and holds all of it.")
        order = np.argsort(
            grid.spacing_mm.round(4) + 1e9 * ~grid.extended, kind="stable"
        )  # slices keep their plane
        square, sides = np.linalg.qr(axes[:, order])
        axes[:, order] = square * np.sign(np.diag(sides))
    extent = np.abs(np.linalg.solve(axes, grid.affine[:3, :3])) @ (grid.shape3 * grid.extended)
    with np.errstate(over="ignore"):
        shape = [max(int(min(count * (1 - 1e-6) + 0.5, 1e18)), 1) for count in extent / spacing]
    check_size(shape, "At that --spacing the image")
    affine = np.eye(4)
    affine[:3, :3] = axes * spacing
    affine[:3, 3] = grid.centre_ras - affine[:3, :3] @ (np.array(shape) - 1) / 2
    return Grid(tuple(shape[: len(grid.shape)]), affine, spacing_known=grid.spacing_known)


def _interpolated(image: Image, grid: Grid, sigmas: Array, interp: Interpolation) -> Resampled:
    if sigmas.any():
        layout, volumes = Layout.stored(image.grid), []
        for each in image.volumes():
            original = layout.pack(each.data)
            volume, finite = finite_values(original, "image")
            smooth = gaussian(volume, sigmas[::-1])
            volumes.append(layout.unpack(smooth if finite is None else np.where(finite, smooth, original)))
        image = replace(image, data=stack_volumes(volumes))
    result = sampler.resample(image, [], grid, interp)
    if interp == "cubic":  # a spline overshoots at edges, which would make magnitudes and fractions negative
        for before, after in zip(image.volumes(), result.image.volumes()):
            known = before.data.T[np.isfinite(before.data.T)]
            changed = np.isfinite(after.data) & (after.data != result.fill)
            if known.size:
                np.clip(after.data, float(known.min()), float(known.max()), out=after.data, where=changed)
    return result


def _voted(image: Image, grid: Grid, sigmas: Array | None) -> Resampled:
    """Labels by the interpolator's vote or, with `sigmas`, by their shares of each new voxel."""
    result = sampler.resample(image, [], grid, "labels")
    if sigmas is not None:
        volumes = [_majority(each, grid, sigmas) for each in image.volumes()]
        result = replace(result, image=replace(result.image, data=stack_volumes(volumes)))
    if grid.voxel_ml > image.grid.voxel_ml * 1.001:
        lost = np.setdiff1d(_present(image.data), _present(result.image.data))
        if count := np.count_nonzero(lost):
            warn(f"{count} of the labels, such as {lost[lost != 0][0]}, have no voxel on the new grid.")
    return result


def _present(labels: Array) -> Array:
    """The values that occur. Looking only where they change is quicker than sorting all."""
    flat = labels.ravel(order="K")
    return np.union1d(flat[:1], flat[1:][flat[1:] != flat[:-1]])


def _majority(image: Image, grid: Grid, sigmas: Array) -> Array:
    from scipy.ndimage import find_objects

    labels = np.atleast_3d(image.data)
    values = _present(labels)
    out, most = np.zeros(grid.shape3, labels.dtype, order="F"), np.zeros(grid.shape3, np.float32, order="F")
    margins = np.ceil(4 * sigmas).astype(int) + 1
    for value, tight in zip(values, find_objects(np.searchsorted(values, labels.T) + 1)):
        box = widened(tight[::-1], margins, labels.shape)
        part = Image(gaussian((labels[box] == value).T, sigmas[::-1]).T, image.grid.cropped(box))
        corners = grid.to_index(
            part.grid.to_world(part.grid.corners() + np.sign(part.grid.corners() - 0.5) / 2)
        )
        lows = np.floor(corners.min(axis=0)).clip(0, np.subtract(grid.shape3, 1)).astype(int)
        highs = np.ceil(corners.max(axis=0) + 1).clip(lows + 1, grid.shape3).astype(int)
        reached = tuple(map(slice, lows, highs))
        share = sampler.resample(part, [], grid.cropped(reached), "linear", 0.0).image.data
        wins = share > most[reached] + _TIE
        out[reached][wins], most[reached][wins] = value, share[wins]
    return out.reshape(grid.shape)
