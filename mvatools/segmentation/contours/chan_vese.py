"""Two-phase segmentation by the Chan-Vese model.

For given phase means, the best contour is a level set of the total-variation smoothing of the
image. So one convex problem is solved, and only the level is iterated.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_choice, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.intensity import bounding_box, subsample
from mvatools.filters.otsu import otsu_threshold
from mvatools.kernels.jit import f32
from mvatools.kernels.separable import gaussian
from mvatools.segmentation.contours.scan import HEAVY_NOISE, Scan, length_weight, phase_means, smoothed
from mvatools.segmentation.contours.tangents import sharpened

_TRUST = 0.8
_LEAST_CONTRAST = 0.25  # between the smoothed phases, in noise deviations
_WINDOW_SHARE = 0.08  # of the image's longest side


@dataclass(frozen=True)
class ChanVeseResult:
    mask: Image
    inside_mean: float  # of the first image
    outside_mean: float
    volume_ml: float
    energy: float  # squared misfit plus the length penalty, a voxel
    noise_sd: float
    length_weight: float  # the energy of one voxel face of contour
    window_mm: float | None  # of the local means


@one_blas_thread()
def chanvese(
    image: Image | Sequence[Image],
    *,
    smoothness: float = options.SMOOTHNESS,
    foreground: options.Foreground | None = None,
    init: Image | None = None,
    point: ArrayLike | None = None,
    mask: Image | None = None,
    local: bool = False,
    window_mm: float | None = None,
) -> ChanVeseResult:
    """Split an image, or several aligned channels, into two phases with a short boundary.

    `smoothness` scales the length penalty, which follows the noise. The result is the `foreground`
    phase: by default that of `init`, else the bright one. `init` also gives the first two means.
    With `point`, in RAS mm, it is the organ at each. With `local`, each phase's mean may drift over
    more than `window_mm`. Only voxels in `mask` take part. Raises ResultError if there is one phase only.
    """
    check_range("--smoothness", smoothness, 0, 100)
    if foreground is not None:
        check_choice("foreground", foreground, options.Foreground)
    local = local or window_mm is not None
    if point is not None and (foreground or init is not None or local):
        raise InputError("--point chooses the object by itself; leave out --foreground, --init and --local.")
    scan = Scan([image] if isinstance(image, Image) else image, mask)
    if point is not None:
        from mvatools.segmentation.contours.organ import find_organ

        organs = [find_organ(scan, each, smoothness) for each in scan.voxels_at(point)]
        inside = np.logical_or.reduce([organ for organ, _ in organs])
        distinct = all(walled and not scan.is_flooded(organ) for organ, walled in organs)
        fault = (
            "No wall encloses --point. Pick a point well inside the organ, or narrow the search with --mask."
        )
    else:
        if local and window_mm is None:
            window_mm = _WINDOW_SHARE * float(
                (scan.grid.spacing_mm * scan.grid.shape)[scan.grid.extended].max()
            )
        check_range("--window", window_mm, 1.5 * scan.grid.finest_mm if local else 0, 1e6)
        inside, distinct = _two_phases(scan, smoothness, foreground, init, window_mm)
        fault = "The image has one phase only. Lower --smoothness, or narrow it with --mask."
    found = _result(scan, inside, smoothness, window_mm)
    if not distinct:
        raise ResultError(fault, found)
    return found


def _two_phases(
    scan: Scan, smoothness: float, foreground: str | None, init: Image | None, window_mm: float | None
) -> tuple[Array, bool]:
    channels = scan.channels
    if window_mm:
        from mvatools.segmentation.contours.shading import LocalMeans

        local = LocalMeans(
            scan.grid.shape, scan.steps, min(window_mm / scan.grid.finest_mm, max(scan.grid.shape))
        )
        channels = [each - local.shading(each) for each in channels]
    volume = _projected(scan, channels)
    smooth = smoothed(volume, scan.per_voxel, scan.sd, smoothness)
    values, levels = scan.values(volume), scan.values(smooth)
    level = otsu_threshold(levels)
    if init is not None:
        inner, outer = phase_means(values, scan.values(scan.start(init)))
        foreground = foreground or ("bright" if inner >= outer else "dark")
        level = (inner + outer) / 2 if levels.min() < (inner + outer) / 2 < levels.max() else level
    # If the first split only halves the noise, the object may be a small one at either end.
    for trial in (level, 0.6 * levels.max(), 0.6 * levels.min()):
        above = levels > (level := _settle(values, levels, float(trial)))
        smaller = min(count := np.count_nonzero(above), above.size - count)
        least = max(_LEAST_CONTRAST, 5 / (smaller + 1) ** 0.5) * scan.sd
        if distinct := np.subtract(*phase_means(levels, above)) > least:
            break
    midway = local.midway(volume, smooth, scan.counted, level) if window_mm else f32(level)
    bright, contrast = smooth > midway, f32(np.subtract(*phase_means(values, above)))
    if distinct and smoothness and scan.sd > HEAVY_NOISE * contrast:
        volume, smooth = ((each - midway) / contrast + f32(0.5) for each in (volume, smooth))
        bright = sharpened(volume, smooth, scan.steps, scan.sd / contrast, _TRUST / max(smoothness, 1) ** 2)
    return (~bright if foreground == "dark" else bright) & scan.region, bool(distinct)


def _projected(scan: Scan, channels: list[Array]) -> Array:
    """The channels along the line between the two phases' means, which is all that the misfit depends on."""
    if len(channels) == 1:
        return channels[0]
    blurred = np.stack([subsample(scan.values(gaussian(each, 1.5 * scan.per_voxel))) for each in channels])
    direction = np.linalg.eigh(np.cov(blurred))[1][:, -1]
    for _ in range(10):
        bright = (along := direction @ blurred) > otsu_threshold(along)
        direction = np.array([np.subtract(*phase_means(each, bright)) for each in blurred])
    direction /= np.copysign(np.linalg.norm(direction) or 1, direction[0])
    return np.asarray(sum(each * f32(weight) for each, weight in zip(channels, direction)))


def _result(scan: Scan, inside: Array, smoothness: float, window_mm: float | None) -> ChanVeseResult:
    chosen, unit = scan.values(inside), scan.units[0]
    count, misfit, means = np.count_nonzero(chosen), 0.0, []
    for values in map(scan.values, scan.channels):
        inner, outer = phase_means(values, chosen)
        means.append((inner, outer))
        misfit += (
            np.square(values).sum(dtype=np.float64) - count * inner**2 - (values.size - count) * outer**2
        )
    contrast = float(np.linalg.norm(np.subtract(*np.transpose(means))))
    weight = 2 * length_weight(scan.per_voxel, scan.sd, smoothness) * contrast
    return ChanVeseResult(
        scan.mask(inside),
        scan.offsets[0] + unit * means[0][0],
        scan.offsets[0] + unit * means[0][1],
        scan.volume_ml(inside),
        float(max(misfit, 0) + weight * _length(inside[bounding_box(inside, 1)], scan.per_voxel))
        * unit**2
        / chosen.size,
        scan.sd * unit,
        weight * unit**2,
        window_mm,
    )


def _settle(values: Array, levels: Array, level: float) -> float:
    """Move the level to midway between the means that it gives."""
    few_values, few_levels = (np.ascontiguousarray(subsample(each, 500_000)) for each in (values, levels))
    for _ in range(100):
        bright, dark = phase_means(few_values, few_levels > level)
        level, previous = (bright + dark) / 2, level
        if abs(level - previous) <= 1e-4 * abs(bright - dark):
            break
    return level


def _length(inside: Array, per_voxel: Array) -> float:
    """The boundary's size in voxel faces, by the forward differences that the smoothing uses."""
    faces = np.zeros(inside.shape, np.uint8)  # a bit for each axis along which the phase changes
    for axis in range(3):
        along = np.moveaxis(inside, axis, 0)
        np.moveaxis(faces, axis, 0)[:-1] |= (along[1:] != along[:-1]).view(np.uint8) << axis
    sizes = np.sqrt((np.arange(8)[:, None] >> np.arange(3) & 1) @ per_voxel**2)
    return float(sizes[faces[faces > 0]].sum())
