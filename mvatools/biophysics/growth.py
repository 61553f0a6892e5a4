"""Glioma growth in white and grey matter. A research model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mvatools.biophysics.fisher_kpp import Solver, longest_step, reach_mm
from mvatools.core import options
from mvatools.core.errors import InputError, check_positive, check_range
from mvatools.core.grid import Array, Grid, check_size
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import bounding_box
from mvatools.core.labels import tissue_fractions
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.transforms.regrid import onto_grid

OEDEMA_DENSITY, CORE_DENSITY = 0.16, 0.8
MAX_SOLVER_VOXELS, MAX_UPDATES, MAX_STEPS, MAX_FRAMES = 3e8, 2e12, 1e7, 10_000
SEED_SD_MM = 1.0
# Spacing over the front's width sqrt(D / rho), up to which the front is under 10% too fast.
_COARSEST_PER_WIDTH = 1.65
_TIMES_REPORTED = 10


@dataclass(frozen=True)
class Moment:
    day: float
    mass_ml: float  # the integral of the density
    visible_ml: float  # density of 0.16 or more, as on T2
    core_ml: float  # density of 0.8 or more, as on contrast-enhanced T1


@dataclass(frozen=True)
class TumourResult:
    density: Image
    course: list[Moment]
    front_speed_mm_per_day: float  # in white matter, once the front is flat and mature
    solver_spacing_mm: list[float]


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
) -> TumourResult:
    """Grow a cell density, from 0 to 1, from a `point` in RAS mm or from a `start` density.

    `diffusion` is white matter's, in mm^2 a day; grey matter has `grey_ratio` of it, and CSF none.
    With `every`, the result is a series: one volume every so many days, and one on the last.
    """
    for name, value in (("--days", days), ("--diffusion", diffusion), ("--rho", rho)):
        check_range(name, value, 0)
    check_range("--grey-ratio", grey_ratio, 0, 1)
    check_positive("--every", every)
    if (point is None) == (start is None):
        raise InputError("Give either --point X,Y,Z or --start DENSITY.")
    frames = max(math.ceil(days / every - 1e-9), 1) if every else 1
    check_range("The number of volumes that --every asks for", frames, 1, MAX_FRAMES)
    check_size((*tissue.grid.shape, frames), "The series")
    fractions = tissue_fractions(tissue, tissues)
    layout = Layout.stored(tissue.grid)
    grid = layout.grid
    grey, white = (layout.pack(fractions[name]) for name in ("grey matter", "white matter"))
    living = grey + white >= 0.5
    if start is not None:
        first = _starting_density(layout.pack(_on_grid(start, tissue.grid)), living)
        occupied = first > 0
    else:
        origin = _checked_point(point, living, grid)
        occupied = np.zeros(grid.shape, bool)
        occupied[tuple(np.rint(origin).astype(int))] = True

    spacing = grid.spacing_mm.round(5)
    margins = np.minimum((reach_mm(diffusion, rho, days) + 4 * SEED_SD_MM) / spacing + 3, grid.shape).astype(
        int
    )
    box = tuple(
        slice(max(near.start, brain.start), min(near.stop, brain.stop))
        for near, brain in zip(bounding_box(occupied, margins), bounding_box(living))
    )
    slowest = diffusion * (grey_ratio if grey_ratio and grey[box].any() else 1)
    factors = _refinement(living[box].shape, spacing, slowest, diffusion, rho, days)
    fine = grid.cropped(box).resized(np.multiply(living[box].shape, factors).tolist())
    mobility = _refined(
        np.float32(diffusion) * living[box] * (white[box] + np.float32(grey_ratio) * grey[box]), factors
    )
    if start is not None:
        density = _refined(first[box], factors)
    else:
        density = _seed(fine.to_index(grid.to_world(origin)), _refined(living[box], factors), fine)
    solver = Solver(density, mobility, rho, spacing / factors)

    def now() -> Array:
        coarse: Any = solver.density
        for axis, factor in enumerate(factors):
            coarse = (
                sum(coarse[(slice(None),) * axis + (slice(at, None, factor),)] for at in range(factor))
                / factor
            )
        return coarse

    times = (
        np.minimum(every * np.arange(1, frames + 1), days)
        if every
        else np.linspace(0, days, _TIMES_REPORTED + 1)[1:]
    )
    course, volumes = [_moment(0, now(), grid)], []
    for number, day in enumerate(times.tolist(), 1):
        solver.advance_to(day)
        course.append(_moment(day, current := now(), grid))
        if every or number == len(times):
            volume = np.zeros(grid.shape, np.float32)
            volume[box] = current
            volumes.append(layout.unpack(volume))
    image = Image(stack_volumes(volumes), tissue.grid, volume_step=every or 1.0, volume_unit="day")
    return TumourResult(image, course, 2 * math.sqrt(diffusion * rho), (spacing / factors)[::-1].tolist())


def _moment(day: float, density: Array, grid: Grid) -> Moment:
    visible, core = (
        np.count_nonzero(density >= level) * grid.voxel_ml for level in (OEDEMA_DENSITY, CORE_DENSITY)
    )
    return Moment(day, float(density.sum(dtype=np.float64)) * grid.voxel_ml, float(visible), float(core))


def _on_grid(start: Image, grid: Grid) -> Array:
    start.require_single("starting density")
    if not (start.data.min() >= -1e-3 and start.data.max() <= 1 + 1e-3):
        raise InputError("The starting density must lie between 0 and 1, without NaN.")
    return onto_grid(start.with_data(start.data), grid, "starting density").data


def _starting_density(density: Array, living: Array) -> Array:
    kept = density.clip(0, 1) * living
    if not kept.any():
        raise InputError("The starting density is 0 in all grey and white matter.")
    if (lost := 1 - kept.sum() / density.sum()) > 0.01:
        warn(f"{lost:.0%} of the starting density lies outside grey and white matter, and was dropped.")
    return kept


def _checked_point(point: Sequence[float] | None, living: Array, grid: Grid) -> Array:
    """The point as indices. It must lie in grey or white matter, or on the face of such a voxel."""
    given = np.asarray(point, np.float64)
    if given.shape != (3,) or not np.isfinite(given).all():
        raise InputError("--point takes three numbers: X,Y,Z in RAS millimetres.")
    index = (grid.to_index(given) * grid.extended).round(4)
    for nudge in np.array(np.meshgrid(*[[-1e-3, 1e-3]] * 3)).reshape(3, -1).T:
        voxel = np.rint(index + nudge)
        if (voxel >= 0).all() and (voxel < grid.shape).all() and living[tuple(voxel.astype(int))]:
            return np.where(np.rint(index) == voxel, index, index + nudge / 1e3)
    if not living.any():
        raise InputError("No voxel of the tissue image is mostly grey or white matter.")
    candidates = grid.to_world(np.argwhere(living))
    nearest = candidates[np.square(candidates - given).sum(axis=1).argmin()]
    raise InputError(
        f"The point {_text(given)} is not in grey or white matter. The nearest that is, "
        f"{np.linalg.norm(nearest - given):.1f} mm away, is {_text(nearest)} (RAS millimetres)."
    )


def _text(point: Array) -> str:
    return ",".join(f"{value:g}" for value in point.round(2) + 0)


def _refinement(
    shape: Sequence[int], spacing: Array, slowest: float, fastest: float, rho: float, days: float
) -> list[int]:
    """Into how many parts each voxel is split along each axis, so that the front keeps its speed."""
    width = math.sqrt(slowest / rho) if slowest and rho else math.inf
    factors = np.where(
        np.array(shape) > 1, np.maximum(np.ceil(spacing / (_COARSEST_PER_WIDTH * width)), 1), 1
    )
    voxels = float(np.prod(shape * factors))
    steps = days / longest_step(fastest, rho, (spacing / factors)[np.array(shape) > 1])
    if voxels > MAX_SOLVER_VOXELS or steps > MAX_STEPS or voxels * steps > MAX_UPDATES:
        raise InputError(
            f"This would take {steps:.2g} steps on {voxels:.2g} voxels, over the solver's limit. "
            "Check the units of --diffusion (mm^2/day), --rho (1/day) and --days."
        )
    return factors.astype(int).tolist()


def _refined(volume: Array, factors: list[int]) -> Array:
    for axis, factor in enumerate(factors):
        volume = volume.repeat(factor, axis)
    return volume


def _seed(origin: Array, living: Array, grid: Grid) -> Array:
    """A Gaussian of peak 1, averaged over each voxel, in the tissue that joins the origin nearby."""
    erf, sd = np.vectorize(math.erf), SEED_SD_MM / grid.spacing_mm
    box, profiles = [], []
    for centre, width, size in zip(origin, sd, grid.shape):
        reach = 3.9 * width + 0.5
        box.append(slice(max(math.ceil(centre - reach), 0), min(math.floor(centre + reach) + 1, size)))
        edges = (np.arange(box[-1].start, box[-1].stop + 1) - 0.5 - centre) / (width * math.sqrt(2))
        profiles.append(np.diff(erf(edges)) * width * math.sqrt(math.pi / 2) if size > 1 else np.ones(1))
    bump, tissue = np.einsum("i,j,k->ijk", *profiles), living[tuple(box)]
    joined = tissue & (bump >= 0.999 * bump[tissue].max())
    for _ in range(sum(tissue.shape)):
        padded = np.pad(joined, 1)
        beside = [np.roll(padded, shift, axis)[1:-1, 1:-1, 1:-1] for axis in range(3) for shift in (-1, 1)]
        joined = tissue & np.logical_or.reduce([joined, *beside])
    density = np.zeros(grid.shape, np.float32)
    density[tuple(box)] = bump * joined
    return density
