"""A patient's own growth model, fitted to the outlines of their tumour. A research model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mvatools.biophysics.brain import Brain
from mvatools.biophysics.fit_estimates import Estimates, estimates
from mvatools.biophysics.fit_landscape import Landscape, landscape
from mvatools.biophysics.fit_model import OLDEST, ORIGIN, VARIATION, Blocks, Outline, logit
from mvatools.biophysics.fit_outlines import Scan, checked_days, checked_extent, field_of_view, outlines_of
from mvatools.biophysics.fit_stages import fitted
from mvatools.biophysics.growth import OUTLINE_NAMES, checked_thresholds
from mvatools.biophysics.places import block_means, subdivided
from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_choice, check_positive, check_range
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.labels import BRAIN_TISSUES
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.filters.distances import signed_distance
from mvatools.kernels.separable import resize

USUAL_SPEED = 2 * math.sqrt(options.DIFFUSION_MM2_PER_DAY * options.RHO_PER_DAY)
_LEAST_DICE, _POOR_DICE, _FARTHEST_POINT_MM = 0.5, 0.75, 15.0


@dataclass(frozen=True)
class Agreement:
    day: float
    outline: str  # 'core', or 'whole' for the core and the oedema together
    dice: float | None
    sphere_dice: float | None  # of a ball of the outline's volume, at its centre
    seen_ml: float
    model_ml: float


@dataclass(frozen=True)
class TumourFit:
    density: Image  # at the last scan
    forecast: Image
    target: Image  # as large as the margin's plan, but where the model's density is highest
    tissue: Image  # as the model had it, with the tumour's place filled in
    seen: Image  # the last scan's outlines: 1 oedema, 2 core
    estimates: Estimates
    point: list[float] | None
    point_intervals: list[tuple[float, float]]
    agreement: list[Agreement]
    target_ml: float
    target_shared_with_margin: float
    forecast_speed_mm_per_day: float
    variation: tuple[float, float] | None  # the least and greatest factor on D in the tumour, if it varies
    uniform_dice: float | None  # of the last outline without that variation
    fill: options.TissueFill
    thresholds: tuple[float, float]
    solver_spacing_mm: float
    simulations: int
    landscape: Callable[[], Landscape] = field(repr=False)


@one_blas_thread()
def tumour_fit(
    tissue: Image,
    scans: Sequence[Scan],
    *,
    tissues: Sequence[int] | None = None,
    thresholds: float | Sequence[float] = options.THRESHOLDS,
    grey_ratio: float = options.GREY_RATIO,
    fill: options.TissueFill = "auto",
    uniform: bool = False,
    forecast_days: float = options.FORECAST_DAYS,
    speed: float | None = None,
    margin_mm: float = options.MARGIN_MM,
) -> TumourFit:
    """Fit the origin, D and rho to `scans`, each a day and the masks of the core and the oedema.

    A mask that was not drawn is None; an empty core means that there was none. `thresholds` are their
    densities; one alone is the oedema's, and the cores are then left out. `fill` says what tissue lay under
    the tumour. Where one D for each tissue fits badly, it may vary smoothly, unless `uniform`.
    One scan tells no speed, so its forecast assumes `speed`, in mm a day.
    """
    check_range("--grey-ratio", grey_ratio, 0.01, 1)
    check_range("--forecast-days", forecast_days, 0)
    check_range("--margin", margin_mm, 0)
    check_positive("--speed", speed)
    check_choice("--fill", fill, options.TissueFill)
    thresholds = [float(each) for each in np.atleast_1d(thresholds)]
    uses_cores = len(thresholds) != 1
    levels = checked_thresholds(
        thresholds if uses_cores else (max(0.8, (1 + thresholds[0]) / 2), *thresholds)
    )
    scans = sorted(scans, key=lambda scan: scan[0])
    days = checked_days(scans)
    if speed is not None and len(days) > 1:
        raise InputError("Several scans tell the speed, so leave out --speed.")
    drawn = [each for at, scan in enumerate(scans) for each in outlines_of(at, scan, tissue.grid, levels)]
    anywhere = np.logical_or.reduce([each.mask for each in drawn])
    brain = Brain.of(tissue, tissues, Layout.of(Image(anywhere, tissue.grid)), anywhere)
    if (in_view := field_of_view(scans, tissue.grid)) is not None:
        in_view = brain.window.pack(in_view, bool)
        warn("The edge of a mask's image cuts the tumour. Only what all the scans show was compared.")
    drawn = [Outline(each.scan, each.level, brain.window.pack(each.mask, bool), in_view) for each in drawn]
    last = [each.mask for each in drawn if each.scan == len(days) - 1]
    outlines = [each for each in drawn if uses_cores or each.level == levels[1]]
    if len({each.scan for each in outlines}) < len(days):
        raise InputError("With one threshold, each scan needs its oedema mask.")
    has_both = len({each.level for each in outlines}) == 2
    if has_both and len(outlines) == len(days):
        raise InputError(
            "A core on one day and oedema on another do not tell growth from the gap between the two. "
            "Give both masks for one of the scans, or the same one for all."
        )
    tumour = checked_extent(brain, brain.window.pack(anywhere, bool))
    fit = fitted(brain, tumour, outlines, grey_ratio, fill, uniform)
    brain, search = fit.brain, fit.search
    best, covariance, blocks = search.best, fit.covariance, search.comparison.blocks
    found = estimates(best, covariance, days, levels if has_both else None)
    rho = found.model_rho or (speed or USUAL_SPEED) / (2 * best.width)
    if not found.model_rho and not speed:
        warn(
            f"One scan tells no speed, so the forecast assumes a usual {USUAL_SPEED:.2f} mm a day (--speed)."
        )
    ages = [*best.ages.tolist(), float(best.ages.max()) + rho * forecast_days]
    if ages[-1] > 2 * OLDEST:
        raise InputError("The forecast is too far ahead for this tumour; lower --forecast-days or --speed.")
    *densities, forecast = _densities(blocks, brain, best.terms, ages)
    agreement = [
        _agreement(days[each.scan], each, levels, densities[each.scan], brain.grid) for each in outlines
    ]
    target, shared = _target(brain, next(each for each in last if each.any()), densities[-1], margin_mm)

    grid, voxel_mm = brain.grid, brain.grid.spacing_mm.round(4)
    point, to_world = grid.to_world(best.terms[ORIGIN] / voxel_mm), grid.affine[:3, :3] / voxel_mm
    reach = 1.96 * np.sqrt(
        np.diag(to_world @ covariance[:3, :3] @ to_world.T) + (blocks.spacing.max() / 4) ** 2
    )
    tissue_labels = np.where(brain.living, 2 + (brain.white >= brain.grey), brain.csf > 0).astype(np.uint8)
    shown = [each for each in drawn if each.scan == len(days) - 1]
    seen = np.max([each.mask * np.uint8(1 + (each.level == levels[0])) for each in shown], axis=0)
    variation = None
    if blocks.variation:
        factors = blocks.variation.factors(best.terms[VARIATION])[block_means(last[-1], blocks.factors) > 0]
        variation = float(factors.min()), float(factors.max())
        warn(
            f"One D for each tissue gave a Dice of only {fit.uniform_dice:.2f}, so it was let vary from "
            f"{variation[0]:.2g} to {variation[1]:.2g} times its mean. --uniform forbids that."
        )
    result = TumourFit(
        brain.window.image(densities[-1]),
        brain.window.image(forecast),
        brain.window.image(target.astype(np.uint8), labels={1: "target"}),
        brain.window.image(tissue_labels, labels=dict(enumerate(BRAIN_TISSUES, 1))),
        brain.window.image(seen, labels=OUTLINE_NAMES),
        found,
        point.tolist() if reach.max() < _FARTHEST_POINT_MM else None,
        list(zip((point - reach).tolist(), (point + reach).tolist())),
        agreement,
        float(target.sum() * grid.voxel_ml),
        shared,
        2 * best.width * rho,
        variation,
        fit.uniform_dice,
        fit.fill,
        levels,
        float(blocks.spacing[blocks.extended].max()),
        search.runs,
        lambda: landscape(fit.coarse, best, days, found.model_rho),
    )
    dice = max(each.dice or 0.0 for each in agreement if each.day == days[-1])
    if dice < _LEAST_DICE:
        raise ResultError(
            f"The model matches the last scan with a Dice of only {dice:.2f}. Check the masks.", result
        )
    if dice < _POOR_DICE:
        warn(
            f"The model matches the last scan with a Dice of only {dice:.2f}, so its parameters mean little."
        )
    for each in agreement:
        if each.dice is not None and each.dice < _LEAST_DICE:
            warn(f"The {each.outline} outline of day {each.day:g} has a Dice of only {each.dice:.2f}.")
    return result


def _densities(blocks: Blocks, brain: Brain, terms: Array, ages: list[float]) -> list[Array]:
    """The model at these ages, on the brain's voxels."""
    solver = blocks.solver(terms, max(ages), accuracy=1e-9, alone=False)
    assert solver is not None
    voxels, found = tuple(map(slice, brain.living.shape)), {}
    weights = blocks.living.astype(np.float32)
    shape = np.multiply(weights.shape, blocks.factors).tolist()
    cover = np.maximum(resize(weights, shape), np.float32(1e-6))
    for age in sorted(ages):
        solver.advance_to(age)
        logits = (resize(logit(solver.density) * weights, shape) / cover)[voxels]
        reached = subdivided(solver.density > 0, blocks.factors)[voxels]
        found[age] = (brain.living & reached) / (1 + np.exp(-logits))
    return [found[age] for age in ages]


def _agreement(
    day: float, outline: Outline, levels: tuple[float, float], density: Array, grid: Grid
) -> Agreement:
    model, seen = density >= outline.level, outline.mask
    if outline.in_view is not None:
        model, seen = model & outline.in_view, seen & outline.in_view
    voxels = np.argwhere(seen) * grid.spacing_mm
    count, name = len(voxels), "core" if outline.level == levels[0] else "whole"
    dice = sphere = None
    if count:
        dice = float(2 * np.count_nonzero(model & seen) / (count + np.count_nonzero(model)))
        size = count * grid.spacing_mm[grid.extended].prod()
        radius = math.sqrt(size / math.pi) if grid.is_slice else (0.75 * size / math.pi) ** (1 / 3)
        sphere = float(np.mean(np.linalg.norm(voxels - voxels.mean(axis=0), axis=1) <= radius))
    volumes = count * grid.voxel_ml, int(np.count_nonzero(model)) * grid.voxel_ml
    return Agreement(float(day), name, dice, sphere, *volumes)


def _target(brain: Brain, core: Array, density: Array, margin_mm: float) -> tuple[Array, float]:
    """The core and then the densest tissue, as much as a margin holds; and their share in that margin."""
    distances = signed_distance(core, brain.grid.spacing_mm.round(4))
    allowed = brain.living | core
    margin, voxels = allowed & (distances <= margin_mm), np.flatnonzero(allowed)
    ranks = np.where(core, 2, density).ravel()[voxels]
    count = np.count_nonzero(margin)
    kept = ranks >= np.partition(ranks, -count)[-count]
    order = np.lexsort((distances.ravel()[voxels[kept]], -ranks[kept]))
    target = np.zeros(core.shape, bool)
    target.ravel()[voxels[kept][order[:count]]] = True
    return target, np.count_nonzero(target & margin) / count
