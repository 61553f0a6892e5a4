"""Deformable registration: demons, free-form deformation, viscous flow and geodesic shooting."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, check_choice, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.kernels.separable import resize
from mvatools.registration.correlation import LocalCorrelation
from mvatools.registration.forces import Force, MutualInformation, SquaredDifference, Thirion
from mvatools.registration.level import Level
from mvatools.registration.linear import Start
from mvatools.registration.mind import Mind
from mvatools.registration.models import AdditiveDemons, Demons, Model, SymmetricDemons
from mvatools.registration.multilevel import DeformableResult, Deformation
from mvatools.registration.pyramid import prepare
from mvatools.registration.spline import Spline
from mvatools.transforms.flows import logarithm
from mvatools.transforms.linear import Linear
from mvatools.transforms.regrid import onto_grid

_FORCES: dict[str, type[Force]] = {
    "lncc": LocalCorrelation,
    "ssd": SquaredDifference,
    "mi": MutualInformation,
    "mind": Mind,
}
_VARIANTS = {"diffeomorphic": Demons, "log-symmetric": SymmetricDemons, "additive": AdditiveDemons}
MAX_LEVELS, MAX_ITERATIONS = 8, 10_000
_STIFF, _WIDE_RADIUS = 1.9, 3
_SPLIT_VOXELS = 700_000


@one_blas_thread()
def demons(
    fixed: Image,
    moving: Image,
    *,
    init: Start = "auto",
    metric: options.DeformableMetric = "auto",
    variant: options.Variant = options.VARIANT,
    regulariser: options.Regulariser = options.REGULARISER,
    velocity: bool = False,
    smoothness: float | None = None,
    iterations: Sequence[int] = options.DEMONS_ITERATIONS,
    fixed_mask: Image | None = None,
    moving_mask: Image | None = None,
    seed: int = options.SEED,
) -> DeformableResult:
    """Deform `moving` onto `fixed`. Only the additive variant can fold.

    `init` 'auto' runs an affine registration first; 'identity' trusts the headers. `iterations` has
    a count for each level, coarsest first, each half the spacing of the one before. `metric` 'auto' is
    'lncc' for scans of one contrast, else 'mind'. `smoothness` scales the regularisation; by default it
    is 1, 2 across modalities, and up to 2.3 once the warp has proved smooth; `regulariser` 'auto'
    then turns from diffusion to elastic.
    `velocity` also returns the field whose flow is the warp.
    Raises ResultError if the images end up apart or unrelated.
    """
    check_choice("variant", variant, options.Variant)
    check_choice("regulariser", regulariser, options.Regulariser)
    additive = variant == "additive"
    metric = "ssd" if additive and metric == "auto" else metric
    check_settings(metric, smoothness, iterations, seed)
    pair = prepare(fixed, moving, fixed_mask, moving_mask)
    job = Deformation(pair, metric, init, seed, iterations, discrete=not additive)
    force = Thirion if additive and metric == "ssd" else _FORCES[job.metric]
    if regulariser == "auto" and (additive or not job.one_contrast):
        regulariser = "diffusion"

    def model(level: Level, field: Array, stiffening: float) -> Model:
        stiffness = smoothness or stiffening
        # A warp that is known to be smooth can afford wider windows, which noise sways less.
        wide = force is LocalCorrelation and regulariser == "auto" and stiffness > _STIFF
        chosen = partial(LocalCorrelation, radius=_WIDE_RADIUS) if wide else force
        return _VARIANTS[variant](level, field, chosen, stiffness, regulariser)

    job.run(model, adapt=not additive)
    flow = None
    if velocity:
        field = job.field if variant == "log-symmetric" else logarithm(job.shifts)
        flow = replace(job.as_warp(job.on_whole_grid(field), Linear(planar=pair.planar)), is_velocity=True)
    return job.finish(moving, may_fold=additive, velocity=flow)


@one_blas_thread()
def ffd(
    fixed: Image,
    moving: Image,
    *,
    init: Start = "auto",
    metric: options.DeformableMetric = "auto",
    knot_spacing_mm: float | None = None,
    smoothness: float | None = None,
    iterations: Sequence[int] = options.FFD_ITERATIONS,
    fixed_mask: Image | None = None,
    moving_mask: Image | None = None,
    seed: int = options.SEED,
) -> DeformableResult:
    """As `demons`, with cubic B-splines and a bending energy. Knots are 4 voxels apart by default."""
    check_settings(metric, smoothness, iterations, seed)
    check_range("--knot-spacing", knot_spacing_mm, 2 * fixed.grid.finest_mm)
    knots = (
        options.KNOT_VOXELS if knot_spacing_mm is None else round(knot_spacing_mm / fixed.grid.finest_mm, 3)
    )
    job = Deformation(prepare(fixed, moving, fixed_mask, moving_mask), metric, init, seed, iterations)
    job.run(
        lambda level, field, stiffening: Spline(
            level, field, _FORCES[job.metric], smoothness or stiffening, knots
        )
    )
    return job.finish(moving)


@one_blas_thread()
def fluid(
    fixed: Image,
    moving: Image,
    *,
    init: Start = "auto",
    metric: options.DeformableMetric = options.FLUID_METRIC,
    split: bool = True,
    smoothness: float | None = None,
    iterations: Sequence[int] = options.FLUID_ITERATIONS,
    fixed_mask: Image | None = None,
    moving_mask: Image | None = None,
    seed: int = options.SEED,
) -> DeformableResult:
    """As `demons`, by viscous flow, on mutual information by default.

    With `split`, structure that only one image shows exerts no force, so it is carried along and not
    squeezed away. The result's `one_sided` mask says where that is.
    """
    from mvatools.registration.viscous import Splitter, Viscous

    check_settings(metric, smoothness, iterations, seed)
    job = Deformation(
        prepare(fixed, moving, fixed_mask, moving_mask), metric, init, seed, iterations, discrete=False
    )
    splitter = Splitter(job.level(job.factor_for(_SPLIT_VOXELS)))
    job.run(
        lambda level, field, _: Viscous(
            level, field, _FORCES[job.metric], smoothness or 1, splitter if split else None
        ),
        adapt=False,
    )
    marked = resize(splitter.one_sided(job.shifts, aligned=True), job.shifts.shape[1:]) > 0.5
    one_sided = job.pair.layout.unpack(job.on_whole_grid(marked, "constant").astype("uint8"))
    return job.finish(moving, one_sided=Image(one_sided, fixed.grid, {1: "one-sided"}))


@one_blas_thread()
def lddmm(
    fixed: Image,
    moving: Image,
    *,
    init: Start = "auto",
    metric: options.DeformableMetric = "auto",
    momentum: Image | None = None,
    weights: Image | None = None,
    smoothness: float | None = None,
    iterations: Sequence[int] = options.LDDMM_ITERATIONS,
    fixed_mask: Image | None = None,
    moving_mask: Image | None = None,
    seed: int = options.SEED,
) -> DeformableResult:
    """As `demons`, along a geodesic that starts at the fixed image. The result holds its initial momentum.

    `momentum` is one to start from, at the last level; with no iterations there it is only shot.
    `weights`, of about 1, say how much the match counts at each place of the fixed image.
    """
    from mvatools.registration.geodesic import Geodesic, momentum_image, packed_momentum

    check_settings(metric, smoothness, iterations, seed)
    pair = prepare(fixed, moving, fixed_mask, moving_mask)
    job = Deformation(pair, metric, init, seed, iterations if momentum is None else iterations[-1:])
    box = pair.layout.grid.cropped(pair.box)
    if weights is not None:
        trust = pair.layout.pack(onto_grid(weights, fixed.grid, "weights").data)[pair.box]
    at_rest = np.zeros((3, 1, 1, 1), np.float32)

    def geodesic(level: Level, field: Array, stiffening: float) -> Model:
        settings = _FORCES[job.metric], smoothness or stiffening, pair.fixed.grid.finest_mm
        made = Geodesic(level, field, *settings, None if weights is None else trust)
        return made.aimed_at(job.first.field) if field is at_rest and job.first.field.any() else made

    model = job.run(
        geodesic, adapt=False, own_field=at_rest if momentum is None else packed_momentum(momentum, box)
    )
    assert isinstance(model, Geodesic)
    moved = bool(job.field.any())
    return job.finish(
        moving,
        momentum=momentum_image(job.field, box),
        energy=model.shot.energies[0] * moved,
        energy_drift=model.shot.drift * moved,
    )


def check_settings(
    metric: options.DeformableMetric, smoothness: float | None, iterations: Sequence[int], seed: int
) -> None:
    check_choice("metric", metric, options.DeformableMetric)
    check_range("--smoothness", smoothness, 0.5, 10)
    check_range("--seed", seed, 0)
    if isinstance(iterations, str):
        raise InputError("iterations takes a count for each level, as in (40, 30, 10).")
    if not 0 < len(iterations) <= MAX_LEVELS or not all(0 <= count <= MAX_ITERATIONS for count in iterations):
        raise InputError(
            f"--iterations takes 1 to {MAX_LEVELS} counts of 0 to {MAX_ITERATIONS}, as in 40x30x10."
        )
