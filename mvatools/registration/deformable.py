"""Diffeomorphic demons."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, ResultError, check_choice, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.kernels.interpolate import NO_OFFSETS, placement, positions
from mvatools.kernels.separable import resize
from mvatools.registration.flow import Flow, unfold
from mvatools.registration.linear import Start, assess, start_transform
from mvatools.registration.pyramid import Pair, prepare
from mvatools.registration.search import Search
from mvatools.transforms.determinant import jacobian
from mvatools.transforms.linear import Linear
from mvatools.transforms.resample import resample
from mvatools.transforms.warp import Warp

MAX_LEVELS, MAX_ITERATIONS = 8, 10_000


@dataclass(frozen=True)
class DemonsResult:
    image: Image  # the moving image on the fixed grid
    warp: Warp  # the whole map, its linear start included
    metric: str
    similarity_before: float  # after the linear start
    similarity_after: float
    jacobian_min: float
    folded_fraction: float
    overlap: float


def demons(
    fixed: Image,
    moving: Image,
    *,
    init: Start = "auto",
    metric: options.DeformableMetric = "auto",
    smoothness: float = options.SMOOTHNESS,
    iterations: Sequence[int] = options.DEMONS_ITERATIONS,
    fixed_mask: Image | None = None,
    moving_mask: Image | None = None,
    seed: int = options.SEED,
) -> DemonsResult:
    """Deform `moving` onto `fixed` without folding.

    `init` 'auto' runs an affine registration first; 'identity' trusts the headers. `iterations` has
    a count for each level, coarsest first, each half the spacing of the one before. `smoothness`
    scales the regularisation. Raises ResultError if the images end up apart or unrelated.
    """
    check_choice("metric", metric, options.DeformableMetric)
    check_range("--smoothness", smoothness, 0.5, 10)
    check_range("--seed", seed, 0)
    if not 0 < len(iterations) <= MAX_LEVELS or not all(0 <= count <= MAX_ITERATIONS for count in iterations):
        raise InputError(
            f"--iterations takes 1 to {MAX_LEVELS} counts of 0 to {MAX_ITERATIONS}, as in 40x30x10."
        )
    metric = "lncc" if metric == "auto" else metric
    pair = prepare(fixed, moving, fixed_mask, moving_mask)
    matrix = pair.local(start_transform(init))
    if init == "auto":
        matrix = Search(12, "mi", True, np.random.default_rng(seed), halvings=1).matrix(pair, matrix)
    fit = assess(pair, matrix, "mi")
    shifts, before, after = _deform(
        pair.on_one_scale() if metric == "ssd" else pair, matrix, metric, smoothness, iterations
    )
    warp = _as_warp(shifts, pair.transform(matrix), pair)
    if init != "auto" and not fixed.grid.is_slice:  # record the start as it was given, unrounded
        warp = replace(warp, start=start_transform(init))
    jacobians = jacobian(warp).data
    result = DemonsResult(
        resample(moving, [warp], fixed.grid, "linear" if moving.labels is None else "labels").image,
        warp,
        metric,
        before,
        after,
        float(jacobians.min()),
        np.count_nonzero(jacobians <= 0) / jacobians.size,
        fit.overlap,
    )
    if fit.fault:
        raise ResultError(fit.fault, result)
    if not result.jacobian_min > 0:
        raise ResultError("The warp folds. Raise --smoothness.", result)
    return result


def _deform(
    pair: Pair, matrix: Array, metric: str, smoothness: float, iterations: Sequence[int]
) -> tuple[Array, float, float]:
    """The shifts on the whole fixed grid, in its voxels, and the similarity without and with them."""
    fixed = pair.fixed.cropped(pair.box)
    shifts = np.zeros((3, 1, 1, 1), np.float32)
    for level, count in zip(range(len(iterations) - 1, -1, -1), iterations):
        spacing = fixed.grid.finest_mm * 2**level
        scan = fixed.at(spacing)
        shifts = _enlarged(shifts, scan.grid.shape)
        flow = Flow(scan, pair.moving.at(spacing), matrix, metric)
        flow.run(shifts, count, smoothness)
    before, after = flow.similarity(NO_OFFSETS), flow.similarity(shifts)
    del flow
    if shifts.shape[1:] != pair.fixed.grid.shape:
        beyond = [(part.start, size - part.stop) for part, size in zip(pair.box, pair.fixed.grid.shape)]
        shifts = np.pad(shifts, [(0, 0), *beyond], mode="edge")
    unfold(shifts)
    return shifts, before, after


def _enlarged(shifts: Array, shape: tuple[int, ...]) -> Array:
    out = np.empty((3, *shape), np.float32)
    for axis in range(3):
        out[axis] = resize(shifts[axis] * np.float32(shape[axis] / shifts.shape[1 + axis]), shape)
    return out


def _as_warp(shifts: Array, start: Linear, pair: Pair) -> Warp:
    affine, grid = pair.layout.grid.affine, pair.layout.source
    to_moving = start.matrix @ affine
    vectors = positions(
        placement(to_moving - affine, to_moving[:3, :3]), shifts, shifts.shape[1:], out=shifts
    )
    displacement = np.empty((*grid.shape3, 3), np.float32, order="F")
    for axis in range(3):
        pair.layout.view(displacement[..., axis])[...] = vectors[axis]
    return Warp(displacement, grid, start)
