"""Rigid, similarity and affine registration."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, check_choice, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.registration import dense, robust
from mvatools.registration.checks import assess
from mvatools.registration.pyramid import Pair, prepare
from mvatools.registration.search import Search
from mvatools.transforms.linear import Linear
from mvatools.transforms.resample import resample

Start = Linear | Literal["auto", "identity"]


@dataclass(frozen=True)
class RigidResult:
    image: Image  # the moving image on the fixed grid
    transform: Linear
    metric: str
    similarity_before: float | None  # None where the headers give no overlap
    similarity_after: float | None
    overlap: float  # the share of the smaller field of view that the other covers
    translation_mm: list[float]  # how far the fixed image's centre moves, in RAS


@one_blas_thread()
def rigid(
    fixed: Image,
    moving: Image,
    *,
    dof: int = options.DOF,
    metric: options.LinearMetric = "auto",
    init: Start = "auto",
    fixed_mask: Image | None = None,
    moving_mask: Image | None = None,
    seed: int = options.SEED,
) -> RigidResult:
    """Align `moving` with `fixed`, within or across modalities, with 6, 7 or 12 parameters.

    `metric` 'auto' is 'robust' if the scans prove to have one contrast, else 'mi'. `init` 'auto'
    searches all orientations; 'identity' trusts the headers. `seed` places the sample
    points. Raises ResultError if the images end up apart or unrelated.
    """
    check_choice("dof", dof, Literal[6, 7, 12])
    check_choice("metric", metric, options.LinearMetric)
    check_range("--seed", seed, 0)
    pair = prepare(fixed, moving, fixed_mask, moving_mask)
    pair = pair.on_one_scale() if metric == "ssd" else pair
    matrix, metric = find_matrix(pair, dof, metric, init, seed)
    transform = pair.transform(matrix)
    fit = assess(pair, matrix, metric)
    centre = fixed.grid.centre_ras
    result = RigidResult(
        resample(moving, [transform], fixed.grid).image,
        transform,
        metric,
        fit.before,
        fit.after,
        fit.overlap,
        (transform.map(centre) - centre).tolist(),
    )
    fit.judge(result)
    return result


def find_matrix(
    pair: Pair,
    dof: int,
    metric: options.LinearMetric,
    init: Start,
    seed: int,
    robust_factors: tuple[int, ...] = (2, 1),
) -> tuple[Array, options.LinearMetric]:
    """The matrix between the scans' own frames, and the metric that settled it."""
    rng, start = np.random.default_rng(seed), pair.local(start_transform(init))
    if metric not in ("auto", "robust", "lncc"):
        return Search(dof, metric, init == "auto", rng).matrix(pair, start), metric
    near = Search(dof, "mi", init == "auto", rng, halvings=1).matrix(pair, start)
    if metric == "lncc":
        return dense.refine(pair, near, dof), metric
    if metric == "robust" or robust.suits(pair, near):
        return robust.refine(pair, near, dof, rng, robust_factors), "robust"
    return Search(dof, "mi", False, rng, skipped=2).matrix(pair, near), "mi"


def start_transform(init: Start) -> Linear:
    if not isinstance(init, Linear) and init not in ("auto", "identity"):
        raise InputError("--init takes auto, identity or a linear transform.")
    return init if isinstance(init, Linear) else Linear()


def rough_affine(pair: Pair, start: Array, seed: int, *, everywhere: bool = True) -> Array:
    """A matrix between the scans' own frames that is near enough for a deformation to start from."""
    return Search(12, "mi", everywhere, np.random.default_rng(seed), halvings=1).matrix(pair, start)
