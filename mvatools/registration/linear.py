"""Rigid, similarity and affine registration."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, ResultError, check_choice, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.registration.histogram import Matcher, Samples
from mvatools.registration.pyramid import Pair, prepare
from mvatools.registration.search import Search
from mvatools.transforms.linear import Linear
from mvatools.transforms.resample import resample

Start = Linear | Literal["auto", "identity"]

_LEAST_OVERLAP = 0.1
_LEAST_EXPLAINED = 0.03
_MOST_STRETCH = 4.0


@dataclass(frozen=True)
class RigidResult:
    image: Image  # the moving image on the fixed grid
    transform: Linear
    metric: str
    similarity_before: float | None  # None where the headers give no overlap
    similarity_after: float | None
    overlap: float  # the share of the smaller field of view that the other covers
    translation_mm: list[float]  # how far the fixed image's centre moves, in RAS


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

    `init` 'auto' searches all orientations; 'identity' trusts the headers. `seed` places the sample
    points. Raises ResultError if the images end up apart or unrelated.
    """
    check_choice("dof", dof, Literal[6, 7, 12])
    check_choice("metric", metric, options.LinearMetric)
    check_range("--seed", seed, 0)
    metric = "mi" if metric == "auto" else metric
    pair = prepare(fixed, moving, fixed_mask, moving_mask)
    pair = pair.on_one_scale() if metric == "ssd" else pair
    search = Search(dof, metric, init == "auto", np.random.default_rng(seed))
    matrix = search.matrix(pair, pair.local(start_transform(init)))
    transform = pair.transform(matrix)
    fit = assess(pair, matrix, metric)
    centre = fixed.grid.to_world((np.array(fixed.grid.shape3) - 1) / 2)
    result = RigidResult(
        resample(moving, [transform], fixed.grid, "linear" if moving.labels is None else "labels").image,
        transform,
        metric,
        fit.before,
        fit.after,
        fit.overlap,
        (transform.map(centre) - centre).tolist(),
    )
    if fit.fault:
        raise ResultError(fit.fault, result)
    return result


def start_transform(init: Start) -> Linear:
    if not isinstance(init, Linear) and init not in ("auto", "identity"):
        raise InputError("--init takes auto, identity or a linear transform.")
    return init if isinstance(init, Linear) else Linear()


@dataclass(frozen=True)
class Fit:
    before: float | None
    after: float | None
    overlap: float
    fault: str | None


def assess(pair: Pair, matrix: Array, metric: str) -> Fit:
    """Score the headers' pose and `matrix` on fresh samples, and say what is plainly wrong, if anything."""
    spacing = 2 * max(pair.fixed.grid.finest_mm, pair.moving.grid.finest_mm)
    fixed, moving = pair.fixed.at(spacing), pair.moving.at(spacing)
    matcher = Matcher(Samples.of(fixed, np.eye(4), 30_000, np.random.default_rng(0)), moving, metric, 24)
    poses = np.array([pair.local(Linear()), matrix])
    values, overlaps = matcher.score(poses)
    before, after = (float(value) if overlap > 0 else None for value, overlap in zip(values, overlaps))
    sizes = [
        np.prod(scan.extent_mm[scan.grid.extended]) * (1 if scan.valid is None else scan.valid.mean())
        for scan in (fixed, moving)
    ]
    overlap = min(
        float(overlaps[1] * max(1, sizes[0] * abs(np.linalg.det(matrix)) / max(sizes[1], 1e-9))), 1.0
    )
    stretches = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    fault = None
    if overlap < _LEAST_OVERLAP:
        fault = f"The images overlap by only {overlap:.0%}. Check their geometry, or use --init auto."
    elif matcher.score(poses[1:], "explained")[0][0] < _LEAST_EXPLAINED:
        fault = "The aligned images share almost no information. Check that they show the same anatomy."
    elif stretches[0] > _MOST_STRETCH * stretches[2]:
        fault = (
            "The transform squashes the image out of shape. Check the voxel sizes, or use fewer parameters."
        )
    return Fit(before, after, overlap, fault)
