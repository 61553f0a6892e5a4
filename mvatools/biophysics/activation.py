"""Activation times in conducting tissue, by the eikonal equation, and the speed that measured times imply."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mvatools.biophysics.fibres import ROUND, fibre_axes, in_voxels, sampled
from mvatools.biophysics.places import Window, checked_point, point_text
from mvatools.core import options
from mvatools.core.allowance import check_memory
from mvatools.core.errors import InputError, ResultError, check_positive, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.core.points import Points
from mvatools.core.tensors import Tensors
from mvatools.kernels.marching import Marcher, voxel_tensor
from mvatools.transforms.regrid import mask_on_grid, onto_grid

LEAST_RATIO = 0.1
_FARTHEST_MM, _LEAST_EXPLAINED = 10.0, 0.5
_BYTES_PER_VOXEL, _BYTES_PER_FIBRE = 20, 250


@dataclass(frozen=True)
class SpeedFit:
    """Times are `onset` plus those at `speed`. Intervals hold 95%."""

    speed: float
    speed_interval: tuple[float, float]
    onset: float
    rms_error: float
    explained: float  # the share of the measured times' variance
    measured: Array = field(repr=False)
    predicted: Array = field(repr=False)


@dataclass(frozen=True)
class EikonalResult:
    times: Image  # NaN outside the mask, and where the front never arrives
    speed: float | None  # along the fibres; None for a map of speeds
    ratio: float | None  # the speed across the fibres, over that along them
    latest: float
    unreached_ml: float
    fit: SpeedFit | None


def eikonal(
    mask: Image,
    *,
    point: Sequence[float] | Sequence[Sequence[float]] | None = None,
    start: Image | None = None,
    speed: float | Image | None = None,
    fibres: Image | Tensors | None = None,
    ratio: float | None = None,
    measured: tuple[Points, Sequence[float] | Array] | None = None,
) -> EikonalResult:
    """When a front reaches each voxel of `mask`, from one or more RAS points or from the mask `start`.

    `speed` is in mm per unit of time (default 1), or a map. With `fibres` (RAS vectors, or tensors) it is
    that along them, and `ratio` of it across. `measured` points and times fit the onset and the speed, or
    a factor on its map, and the ratio too unless it is given.
    """
    if (point is None) == (start is None):
        raise InputError("Give either --point X,Y,Z or --start MASK.")
    if ratio is not None and fibres is None:
        raise InputError("--ratio needs --fibres.")
    check_range("--ratio", ratio, LEAST_RATIO, 1)
    if not isinstance(speed, Image):
        check_positive("--speed", speed)
        check_range("--speed", speed, 1e-12, 1e12)
        if speed is not None and measured is not None:
            raise InputError("--measured fits the speed, so leave out --speed.")
    chosen = mask_on_grid(mask, mask.grid)
    window = Window.around(chosen, Layout.stored(mask.grid))
    inside, grid = window.pack(chosen, bool), window.grid
    slowness, where = inside.astype(np.float32), "the mask"
    if isinstance(speed, Image):
        slowness = _slowness(speed, window, inside)
        if blocked := np.count_nonzero(inside & (slowness == 0)):
            warn(f"{blocked:,} voxels of the mask have no speed in the map; their time is NaN.")
        inside, where = slowness > 0, "the part of the mask that has a speed"
    check_memory(
        _BYTES_PER_VOXEL * inside.size + (fibres is not None) * _BYTES_PER_FIBRE * inside.sum(), "This"
    )
    if start is not None:
        sources = window.pack(mask_on_grid(start, mask.grid, "start"), bool) & inside
        if not sources.any():
            raise InputError(f"No voxel of --start lies in {where}.")
    else:
        listed = np.atleast_2d(np.asarray(point, np.float64))
        sources = np.array([checked_point(each, inside, grid, where) for each in listed])
    axes = None if fibres is None else sampled(fibre_axes(fibres), grid, inside, inside, "fibres")

    def march(across: float) -> Array:
        if axes is None:
            return Marcher(slowness, voxel_tensor(grid.affine)).times(sources)
        along = axes[0] * axes[1][:, None]  # where there is no fibre, every direction is across
        tensors = np.float32(across**2) * ROUND + np.float32(1 - across**2) * along
        return Marcher(slowness, in_voxels(tensors, grid)).times(sources)

    fit, scale = None, 1.0 if speed is None or isinstance(speed, Image) else speed
    across = ratio or options.CROSS_FIBRE_RATIO
    if measured is None:
        times = march(across) / np.float32(scale)
    else:
        fit_ratio = fibres is not None and ratio is None
        across, times, fit = _fitted(march, across, fit_ratio, window, *measured)
        scale = fit.speed
    reached = np.isfinite(times)
    if unreached := np.count_nonzero(inside & ~reached):
        warn(f"{unreached:,} voxels of the mask are not joined to the start by faces; their time is NaN.")
    result = EikonalResult(
        window.image(np.where(reached, times, np.float32(np.nan)), np.nan),
        None if isinstance(speed, Image) and fit is None else scale,
        None if fibres is None else across,
        float(times[reached].max()),
        float((np.count_nonzero(chosen) - np.count_nonzero(reached)) * grid.voxel_ml),
        fit,
    )
    if fit and fit.explained < _LEAST_EXPLAINED:
        raise ResultError(
            f"The front explains only {fit.explained:.0%} of the measured times' variance. "
            "Check where it starts, and the points' frame.",
            result,
        )
    return result


def _slowness(speed: Image, window: Window, inside: Array) -> Array:
    speed.require_single("map of speeds")
    speeds = window.pack(onto_grid(speed.with_data(speed.data), window.layout.source, "map of speeds").data)
    if not (np.isfinite(speeds[inside]).all() and speeds[inside].min() >= 0 < speeds[inside].max()):
        raise InputError("In the mask, speeds must be finite and at least 0, and some above 0.")
    return np.where(inside & (speeds > 1e-12), 1 / np.maximum(speeds, np.float32(1e-12)), np.float32(0))


def _fitted(
    march: Callable[[float], Array],
    across: float,
    fit_ratio: bool,
    window: Window,
    points: Points,
    given: Sequence[float] | Array,
) -> tuple[float, Array, SpeedFit]:
    from scipy.optimize import minimize_scalar
    from scipy.special import stdtrit

    measured, unknowns = np.asarray(given, np.float64), 2 + fit_ratio
    if measured.shape != (len(points.ras),) or not np.isfinite(measured).all():
        raise InputError("Each measured point needs one finite time.")
    if len(measured) <= unknowns:
        raise InputError(f"The fit needs more than {unknowns} measured times; there are {len(measured)}.")
    times = march(across)
    probe = _probe(np.isfinite(times), window, points)

    def line(times: Array) -> tuple[Array, Array]:
        design = np.c_[np.ones(len(measured)), probe(times)]
        return design, np.linalg.lstsq(design, measured)[0]

    def misfit(across: float) -> float:
        design, terms = line(march(across))
        return float(np.square(design @ terms - measured).sum())

    if fit_ratio:
        across = round(float(minimize_scalar(misfit, bounds=(LEAST_RATIO, 1), options={"xatol": 3e-3}).x), 3)
        times = march(across)
    design, (onset, pace) = line(times)
    if (
        np.ptp(design[:, 1]) < 1e-3 * design[:, 1].max()
        or not pace > 1e-9 * np.ptp(measured) / times[np.isfinite(times)].max()
    ):
        raise ResultError("The measured times do not rise with the distance from the start. Check --point.")
    predicted = design @ [onset, pace]
    if fit_ratio:  # the speed's interval must allow for the ratio's
        design = np.c_[design, probe(march(0.95 * across)) - design[:, 1]]
    squares, spare = float(np.square(predicted - measured).sum()), len(measured) - unknowns
    half = stdtrit(spare, 0.975) * math.sqrt(squares / spare * np.linalg.pinv(design.T @ design)[1, 1])
    interval = float(1 / (pace + half)), float(1 / (pace - half)) if pace > half else math.inf
    errors = math.sqrt(squares / len(measured)), 1 - squares / len(measured) / float(measured.var())
    fit = SpeedFit(float(1 / pace), interval, float(onset), *errors, measured, predicted)
    return across, (onset + pace * times).astype(np.float32), fit


def _probe(reached: Array, window: Window, points: Points) -> Callable[[Array], Array]:
    """Reads times at the points. One that is just off the tissue, as electrodes are, takes the nearest."""
    from scipy.ndimage import map_coordinates
    from scipy.spatial import KDTree

    grid, voxels = window.grid, np.argwhere(reached)
    places = grid.to_index(points.ras) * grid.extended
    gaps, nearest = KDTree(voxels * grid.spacing_mm, balanced_tree=False).query(places * grid.spacing_mm)
    if gaps.max() > _FARTHEST_MM + grid.spacing_mm.max():
        raise InputError(
            f"Measured point {gaps.argmax() + 1}, at {point_text(points.ras[gaps.argmax()])}, is "
            f"{gaps.max():.0f} mm from the tissue that the front reaches. Check the points' frame."
        )
    cover = map_coordinates(reached.astype(np.float32), places.T, order=1)
    places = np.where(cover[:, None] > 0.5, places, voxels[nearest])
    cover = np.where(cover > 0.5, cover, 1)
    return lambda times: map_coordinates(np.where(reached, times, 0), places.T, order=1) / cover
