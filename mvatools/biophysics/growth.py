"""Glioma growth in white and grey matter. A research model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mvatools.biophysics.brain import SEED_SD_MM, Brain, seed
from mvatools.biophysics.fibres import ROUND, in_voxels, sampled, tensor_shapes
from mvatools.biophysics.fisher_kpp import Medium, Solver, reach_mm
from mvatools.biophysics.places import block_means, checked_point, subdivided
from mvatools.biophysics.refinement import refinement
from mvatools.core import options
from mvatools.core.allowance import check_memory
from mvatools.core.errors import InputError, check_positive, check_range
from mvatools.core.grid import Array, check_size
from mvatools.core.image import Image
from mvatools.core.intensity import bounding_box
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.core.tensors import Tensors
from mvatools.transforms.regrid import mask_on_grid, onto_grid
from mvatools.transforms.warp import Warp

MAX_FRAMES = 10_000
OUTLINE_NAMES = {1: "oedema", 2: "core"}
_TIMES_REPORTED = 10


@dataclass(frozen=True)
class Moment:
    day: float
    mass_ml: float  # the integral of the density
    visible_ml: float  # at the lower threshold or above, as on T2
    core_ml: float  # at the higher threshold or above, as on contrast-enhanced T1


@dataclass(frozen=True)
class TumourResult:
    density: Image
    course: list[Moment]
    front_speed_mm_per_day: float  # in white matter, once the front is flat and mature
    solver_spacing_mm: list[float]
    thresholds: tuple[float, float]
    _push: Callable[[float], Warp] = field(repr=False)

    def outlines(self) -> Image:
        """What a scan would show: 1 oedema, 2 core."""
        core, visible = (self.density.data >= level for level in self.thresholds)
        return self.density.with_data(core.astype(np.uint8) + visible, labels=OUTLINE_NAMES)

    def mass_effect(self, swelling: float = options.SWELLING) -> Warp:
        """The warp with which `apply` shows the anatomy on the last day, pushed aside by the new cells.

        `swelling` is the share of its volume that free tissue would gain at a density of 1.
        """
        check_range("--swelling", swelling, 0, options.MOST_SWELLING)
        return self._push(swelling)


def checked_thresholds(thresholds: Sequence[float]) -> tuple[float, float]:
    if len(thresholds) != 2 or not 0 < thresholds[1] < thresholds[0] < 1:
        raise InputError(
            "--thresholds takes the core's density and then oedema's, a lower one, "
            "both between 0 and 1, as in 0.8,0.16."
        )
    return thresholds[0], thresholds[1]


def tumour(
    tissue: Image,
    *,
    point: Sequence[float] | None = None,
    start: Image | None = None,
    tissues: Sequence[int] | None = None,
    days: float = options.DAYS,
    diffusion: float = options.DIFFUSION_MM2_PER_DAY,
    rho: float = options.RHO_PER_DAY,
    grey_ratio: float = options.GREY_RATIO,
    every: float | None = None,
    tensors: Tensors | None = None,
    anisotropy: float = options.ANISOTROPY,
    cavity: Image | None = None,
    cavity_day: float = 0.0,
    thresholds: Sequence[float] = options.THRESHOLDS,
    spacing_mm: float | None = None,
) -> TumourResult:
    """Grow a cell density, from 0 to 1, from a `point` in RAS mm or from a `start` density.

    `diffusion` is white matter's, in mm^2 a day; grey matter has `grey_ratio` of it, and CSF none.
    `tensors` give white matter its directions, their eigenvalues raised to the power `anisotropy`.
    The mask `cavity` is resected on `cavity_day`. `spacing_mm` asks for a finer solver than is needed.
    With `every`, the result is a series: one volume every so many days, and one on the last.
    """
    for name, value in (("--days", days), ("--diffusion", diffusion), ("--rho", rho)):
        check_range(name, value, 0)
    check_range("--grey-ratio", grey_ratio, 0, 1)
    check_range("--anisotropy", anisotropy, 0, 10)
    check_range("--cavity-day", cavity_day, 0, days)
    check_positive("--every", every)
    check_positive("--spacing", spacing_mm)
    levels = checked_thresholds(thresholds)
    if (point is None) == (start is None):
        raise InputError("Give either --point X,Y,Z or --start DENSITY.")
    if cavity is None and cavity_day:
        raise InputError("--cavity-day needs --cavity MASK.")
    if tensors is None and anisotropy != options.ANISOTROPY:
        raise InputError("--anisotropy needs --tensors.")
    times = _reported_days(days, every)
    frames = len(times) if every else 1
    check_size((*tissue.grid.shape, frames), "The series")
    check_memory(4 * frames * tissue.grid.size, "The series")
    if tissue.grid.shear_degrees and tensors is None:
        warn("The grid's shear was ignored. 'mva resample --like' a square grid removes it.")

    whole = Brain.of(tissue, tissues, Layout.stored(tissue.grid))
    if start is not None:
        first = _starting_density(start, whole)
    else:
        assert point is not None
        origin = checked_point(point, whole.living, whole.grid, "grey or white matter")
        first = seed(origin, whole.living, whole.grid.spacing_mm.round(5))
    fastest = diffusion * (1 if tensors is None else 3)
    margins = (reach_mm(fastest, rho, days) + SEED_SD_MM) / whole.grid.spacing_mm + 3
    box = bounding_box(first > 0, np.minimum(margins, first.shape).astype(int))
    brain, first = whole.cropped(box), first[box]
    removed = None if cavity is None else brain.window.pack(mask_on_grid(cavity, tissue.grid, "cavity"), bool)

    shapes = None if tensors is None else _shapes(tensor_shapes(tensors, anisotropy), brain, grey_ratio)
    mobility, spacing = np.float32(diffusion) * brain.mobility(grey_ratio), brain.grid.spacing_mm.round(5)
    factors = refinement(brain, diffusion, grey_ratio, shapes, rho, days, spacing_mm)
    density = subdivided(first, factors)
    if start is None and factors.max() > 1:
        centre = (origin - [part.start for part in box] + 0.5) * factors - 0.5
        density = seed(centre, subdivided(brain.living, factors), spacing / factors)

    def solver_for(density: Array, living: Array, day: float) -> Solver:
        rates, living = subdivided(mobility, factors), subdivided(living, factors)
        if shapes is None:
            medium = Medium.isotropic(rates, living, spacing / factors)
        else:
            medium = Medium.anisotropic(rates, living, _refined_shapes(shapes, brain.living, living, factors))
        solver = Solver(density * living, medium, rho, days)
        solver.days = day
        return solver

    solver, first = solver_for(density, brain.living, 0), block_means(density, factors)
    series = np.zeros((*tissue.grid.shape3, frames), np.float32, order="F")
    course = [_moment(0, first, tissue.grid.voxel_ml, levels)]
    for number, day in enumerate(times):
        if removed is not None and cavity_day <= day:
            solver.advance_to(cavity_day)
            if cavity_day and not solver.density[subdivided(removed, factors)].any():
                warn("The cavity holds no cells on its day. Check that it is aligned with the tissue.")
            solver, removed = solver_for(solver.density, brain.living & ~removed, cavity_day), None
            if not solver.density.any():
                warn("The cavity removed every cell, so nothing grows after it.")
        solver.advance_to(day)
        last = block_means(solver.density, factors)
        course.append(_moment(day, last, tissue.grid.voxel_ml, levels))
        brain.window.layout.view(series[..., number if every else 0])[brain.window.box] = last
    image = Image(series, tissue.grid, volume_step=every or 1.0, volume_unit="day")

    def push(swelling: float) -> Warp:
        from mvatools.biophysics.mass_effect import mass_effect

        gained = np.zeros(whole.living.shape, np.float32)
        gained[box] = np.maximum(last - first, 0)
        return mass_effect(whole, np.float32(swelling) * gained)

    speed = 2 * math.sqrt(diffusion * rho)
    return TumourResult(image, course, speed, (spacing / factors)[::-1].tolist(), levels, push)


def _reported_days(days: float, every: float | None) -> list[float]:
    if every is None:
        return np.linspace(0, days, _TIMES_REPORTED + 1)[1:].tolist()
    check_range("The number of volumes that --every asks for", days / every, 0, MAX_FRAMES)
    return np.minimum(every * np.arange(1, max(math.ceil(days / every - 1e-9), 1) + 1), days).tolist()


def _moment(day: float, density: Array, voxel_ml: float, levels: tuple[float, float]) -> Moment:
    core, visible = (float(np.count_nonzero(density >= level) * voxel_ml) for level in levels)
    return Moment(day, float(density.sum(dtype=np.float64)) * voxel_ml, visible, core)


def _starting_density(start: Image, brain: Brain) -> Array:
    start.require_single("starting density")
    if not (start.data.min() >= -1e-3 and start.data.max() <= 1 + 1e-3):
        raise InputError("The starting density must lie between 0 and 1, without NaN.")
    density = onto_grid(start.with_data(start.data), brain.window.layout.source, "starting density").data
    kept = brain.window.pack(density).clip(0, 1) * brain.living
    if not kept.any():
        raise InputError("The starting density is 0 in all grey and white matter.")
    if (lost := 1 - kept.sum() / density.sum()) > 0.01:
        warn(f"{lost:.0%} of the starting density lies outside grey and white matter, and was dropped.")
    return kept


def _shapes(field: Tensors, brain: Brain, grey_ratio: float) -> Array:
    """D over its mean eigenvalue, (N, 6) for the living voxels in voxel units. Grey matter is isotropic."""
    white = brain.white[brain.living].astype(np.float32)
    share = (white / np.maximum(brain.mobility(grey_ratio)[brain.living], 1e-9))[:, None]
    found, _ = sampled(field, brain.grid, brain.living, brain.white >= 0.5, "tensors")
    return in_voxels(share * 3 * found + (1 - share) * ROUND, brain.grid)


def _refined_shapes(shapes: Array, living: Array, wanted: Array, factors: Array) -> Array:
    """The shapes of the `wanted` parts of the living voxels, in the units of those parts."""
    rows = subdivided(living.cumsum(dtype=np.int32).reshape(living.shape) - 1, factors)[wanted]
    return shapes[rows] * np.outer(factors, factors)[np.tril_indices(3)].astype(np.float32)
