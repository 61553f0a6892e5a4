"""Emission tomography by maximum likelihood (Shepp and Vardi, 1982), and by ordered subsets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, check_range
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Acquisition, Image
from mvatools.core.layout import Layout
from mvatools.core.messages import track, warn
from mvatools.core.stack import Stack
from mvatools.imaging.angles import Angles, sinogram_degrees
from mvatools.imaging.centre import question_geometry
from mvatools.imaging.line_sums import pixel_places
from mvatools.imaging.projection import Projector
from mvatools.imaging.reconstruction import output_grid
from mvatools.transforms.regrid import onto_grid

MOST_ITERATIONS = 10_000
_HELD_OUT, _MOST_UPDATES, _UPDATES_WITHOUT_NOISE = 0.15, 300, 60
_EARLIER = 0.55  # projections hide fine noise, so the image is at its best before its predictions are
_TRIAL_SLICES = 3
_MOST_ATTENUATION = 0.05  # per mm; water has 0.0096 in PET and 0.015 in SPECT
_SUBSET_COUNTS = 25  # for each column; with fewer, a subset wipes out the pixels that it saw no count from
_TINY = np.float32(1e-20)


@dataclass(frozen=True)
class MlemResult:
    image: Image  # counts for each mm of a ray
    iterations: int
    subsets: int
    log_likelihood: list[float]  # Poisson's, after each iteration
    counts: float  # in the rays that meet the image
    expected_counts: float  # of the result
    centre: float
    angles_degrees: Array


def mlem(
    sinogram: Image,
    *,
    angles: Angles | None = None,
    centre: float | None = None,
    iterations: int | None = None,
    subsets: int = options.SUBSETS,
    attenuation: Image | None = None,
    seed: int = options.SEED,
) -> MlemResult:
    """Reconstruct counts with axes (detector column, angle[, slice]), from parallel rays.

    By default `iterations` follows from what best predicts counts that were held out of a trial, drawn with
    `seed`. `attenuation` is a map per mm. `centre` defaults to the sinogram's own, else the detector's
    middle.
    """
    stack = Stack.of(sinogram, "sinogram")
    scan, columns, degrees = (
        stack.acquisition or Acquisition(),
        stack.grid.shape[0],
        sinogram_degrees(stack, angles),
    )
    centre = next(each for each in (centre, scan.centre, (columns - 1) / 2) if each is not None)
    check_range("--centre", centre, 0, columns - 1)
    check_range("--iterations", iterations, 1, MOST_ITERATIONS)
    check_range("--subsets", subsets, 1, len(degrees) // 2)
    check_range("--seed", seed, 0)
    if scan.fan_mm:
        raise InputError("The sinogram is of a fan beam, and mlem takes parallel rays; use fbp.")
    counts = Layout.stored(stack.grid).pack(sinogram.data)
    if not (np.isfinite(counts).all() and counts.min() >= 0 and counts.any()):
        raise InputError(
            "mlem needs counts: finite, never negative and not all 0. For line integrals, use fbp."
        )
    if _is_counts(counts) and subsets > (most := most_subsets(counts)):
        warn(f"The counts are too few for --subsets {subsets}; {most} were used.")
        subsets = most
    if scan.source is None:
        question_geometry(counts.sum(axis=0), degrees, centre)
    pitch = float(stack.grid.spacing_mm[0])
    if not np.allclose((grid := output_grid(stack, pitch)).spacing_mm[:2], pitch, rtol=1e-5):
        grid = _with_square_pixels(grid)
    projector = Projector(grid, columns, degrees, centre)
    if (
        attenuation and not scan.source
    ):  # the sinogram has no place in the world, so the map's middle is the axis
        attenuation = Image(attenuation.data, _on_axis(attenuation.grid, grid))
    survival = (
        np.ones((len(counts), 1, 1), np.float32) if attenuation is None else survivors(projector, attenuation)
    )
    iterations = iterations or _best_iterations(
        projector, counts, survival, subsets, np.random.default_rng(seed)
    )
    history, steps = [], _iterate(projector, counts, survival, subsets)
    for _ in track(range(iterations), "Iterating"):
        activity, expected = next(steps)
        history.append(_log_likelihood(counts, expected))
    if (seen := float(counts.sum(dtype=np.float64, where=expected > 0))) < 0.99 * counts.sum(
        dtype=np.float64
    ):
        warn("Over 1% of the counts lie on rays that miss the image. Check --centre and --angles.")
    from scipy.special import gammaln

    constant = float(gammaln(counts[(counts > 0) & (expected > 0)] + np.float64(1)).sum())
    total = float(expected.sum(dtype=np.float64))
    return MlemResult(
        Image(activity.T, grid),
        iterations,
        subsets,
        [each - constant for each in history],
        seen,
        total,
        centre,
        degrees,
    )


def _is_counts(values: Array) -> bool:
    return bool(np.abs(values - np.rint(values)).max() <= 1e-3 and values.max() < 2**31)


def most_subsets(counts: Array) -> int:
    totals = counts.sum(axis=(1, 2), dtype=np.float64)
    return max(int(np.percentile(totals[totals > 0], 25) / (_SUBSET_COUNTS * counts.shape[2])), 1)


def _on_axis(grid: Grid, result: Grid) -> Grid:
    affine = Grid.centred(grid.shape3, grid.spacing_mm).affine.copy()
    affine[:3, 3] += result.centre_ras
    return Grid(grid.shape, affine)


def _with_square_pixels(grid: Grid) -> Grid:
    sizes = grid.spacing_mm * [1, 1, 0] / grid.spacing_mm[:2].min() + [0, 0, 1]
    shape = np.ceil(sizes * grid.shape3 - 1e-6).astype(int)
    affine = grid.affine / np.r_[sizes, 1]
    affine[:3, 3] = grid.centre_ras - affine[:3, :3] @ (shape - 1) / 2
    return Grid(tuple(shape[: len(grid.shape)]), affine, spacing_known=grid.spacing_known)


def survivors(projector: Projector, attenuation: Image) -> Array:
    """The share of each ray's photon pairs that leave the body."""
    attenuation.require_single("attenuation map")
    if not projector.grid.spacing_known:
        raise InputError("Attenuation needs the detector pitch, which the sinogram lacks; give --pixel-size.")
    placed = onto_grid(replace(attenuation, labels=None), projector.grid, "attenuation map").data
    losses = projector.forward(Layout.stored(projector.grid).pack(placed))
    typical = float(np.square(placed, dtype=float).sum() / (np.abs(placed).sum(dtype=float) + 1e-30))
    if not (losses.min() > -0.1 and typical < _MOST_ATTENUATION):
        raise InputError(
            "The attenuation map must be finite and per mm (0.0096 for water in PET), not per cm or HU."
        )
    return np.exp(-losses)


def _iterate(
    projector: Projector, counts: Array, survival: Array, subsets: int
) -> Iterator[tuple[Array, Array]]:
    """The activity and its expected counts, after each pass over the subsets."""
    order, survival = (
        np.argsort(projector.degrees % 180, kind="stable"),
        np.broadcast_to(survival, counts.shape),
    )
    # Steps of the golden ratio keep each subset far from the ones just before it.
    chosen = [order[first::subsets] for first in np.argsort(np.arange(subsets) * 0.618034 % 1).argsort()]
    parts: list[Any] = [slice(None)] if subsets == 1 else chosen
    projectors = [replace(projector, degrees=projector.degrees[part]) for part in parts]
    # Without attenuation every slice has the same sensitivity.
    distinct = survival[: None if survival.strides[2] else 1]
    sensitivities = [each.adjoint(distinct[:, part]) for each, part in zip(projectors, parts)]
    reach = max(projector.centre, projector.columns - 1 - projector.centre) + 0.5
    x, y = pixel_places(projector.grid, projector.pitch)
    activity = np.tile(np.hypot(x, y[:, None]) <= reach, (len(counts), 1, 1)).astype(np.float32)
    activity *= np.sum(sensitivities, axis=0) > 0
    plain = projector.forward(activity)
    while True:
        for each, part, sensitivity in zip(projectors, parts, sensitivities):
            expected = plain[:, part] if part is parts[0] else each.forward(activity)
            ratios = np.divide(counts[:, part], expected, out=np.zeros_like(expected), where=expected > _TINY)
            activity = activity * np.divide(
                each.adjoint(ratios), sensitivity, out=np.ones_like(activity), where=sensitivity > 0
            )
            activity[activity < 1e-12 * activity.max()] *= 0  # denormal numbers are slow
        plain = projector.forward(activity)
        yield activity, plain * survival


def _log_likelihood(counts: Array, expected: Array) -> float:
    """Less the terms that hold the counts alone."""
    logs = np.log(expected, out=np.zeros(expected.shape), where=expected > 0, dtype=np.float64)
    return float((counts * logs).sum() - expected.sum(dtype=np.float64))


def _best_iterations(
    projector: Projector, counts: Array, survival: Array, subsets: int, rng: np.random.Generator
) -> int:
    """Counts that are split at random are two independent scans.

    One says when the other's fit turns to noise.
    """
    if not _is_counts(counts):
        warn(
            "The values are not whole counts, so their noise is unknown; "
            "give --iterations to choose when to stop."
        )
        return -(-_UPDATES_WITHOUT_NOISE // subsets)
    totals = counts.sum(axis=(1, 2), dtype=np.float64)
    typical = np.unique(
        np.searchsorted(totals.cumsum(), totals.sum() * (np.arange(_TRIAL_SLICES) + 0.5) / _TRIAL_SLICES)
    )
    whole = np.rint(counts[typical]).astype(np.int64)
    held = rng.binomial(whole, _HELD_OUT)
    steps = _iterate(projector, (whole - held).astype(np.float32), survival[typical], subsets)
    scores: list[float] = []
    for _, expected in islice(steps, max(_MOST_UPDATES // subsets, 2)):
        # A floor keeps one stray count beside the object from deciding.
        scores.append(
            _log_likelihood(held, (expected + 0.01 * expected.mean()) * (_HELD_OUT / (1 - _HELD_OUT)))
        )
        if len(scores) > 1 and scores[-1] < scores[-2]:
            break
    return max(round(_EARLIER * (int(np.argmax(scores)) + 1)), 1)
