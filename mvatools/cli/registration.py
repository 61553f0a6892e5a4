"""rigid, demons, ffd, fluid, lddmm and motion-correct."""

import re
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import (
    AUTO,
    Dof,
    Reads,
    Seed,
    Source,
    Target,
    Writes,
    image_of,
    init_option,
    start_of,
)
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError
from mvatools.io import paths

if TYPE_CHECKING:
    from mvatools.registration.multilevel import DeformableResult

FAMILY = "Registration"
Fixed = Annotated[Source, Reads("The image whose grid the result takes.")]
Moving = Annotated[Source, Reads("The image to move.")]
Aligned = Annotated[Target, Writes("image", "The moving image on the fixed grid.")]
FixedMask = Annotated[Source | None, Reads("Match only here in the fixed image.", ("--fixed-mask",))]
MovingMask = Annotated[Source | None, Reads("Match only here in the moving image.", ("--moving-mask",))]
Field = Annotated[
    Target | None,
    Writes("warp", "The ITK displacement field, linear start included.", ("--warp",), beside="_warp.nii.gz"),
]
InverseField = Annotated[
    Target | None, Writes("inverse_warp", "Its inverse, on the moving grid.", ("--inverse-warp",))
]
AffineStart = Annotated[Source, init_option("runs an affine registration")]
Metric = Annotated[
    options.DeformableMetric,
    typer.Option(
        case_sensitive=False,
        help="auto is lncc within a modality, and mind across. ssd needs one contrast.",
    ),
]
Smoothness = Annotated[
    float | None, typer.Option(help="Scales the regularisation, from 0.5 to 10. Default: from the data.")
]
Iterations = Annotated[str, typer.Option(metavar="AxBxC", help="A count for each level, coarsest first.")]


_DEMONS, _FFD, _FLUID, _LDDMM = (
    "x".join(map(str, counts))
    for counts in (
        options.DEMONS_ITERATIONS,
        options.FFD_ITERATIONS,
        options.FLUID_ITERATIONS,
        options.LDDMM_ITERATIONS,
    )
)


def iteration_counts(text: str) -> list[int]:
    if not re.fullmatch(r"\d{1,9}([xX,]\d{1,9})*", text):
        raise InputError(f"--iterations is {text!r}; write it as in 40x30x10.")
    return [int(count) for count in re.findall(r"\d+", text)]


def _apply_line(run: Run, *words: str) -> str:
    return shlex.join(["mva", "apply", "IMAGE", *map(run.hide, words), "-o", "OUTPUT"])


@command("rigid", FAMILY, "mva rigid t1.nii.gz t2.nii.gz -o t2_in_t1.nii.gz")
def rigid(
    run: Run,
    fixed: Fixed,
    moving: Moving,
    output: Aligned,
    transform: Annotated[
        Target | None,
        Writes("transform", "The ITK transform, fixed to moving.", ("--transform",), paths.LINEAR, ".tfm"),
    ] = None,
    dof: Dof = options.DOF,
    metric: Annotated[
        options.LinearMetric,
        typer.Option(case_sensitive=False, help="auto is robust within a modality, and mi across."),
    ] = "auto",
    init: Annotated[Source, init_option("searches all orientations")] = AUTO,
    fixed_mask: FixedMask = None,
    moving_mask: MovingMask = None,
    seed: Seed = options.SEED,
) -> None:
    """Align two images by a rigid or affine transform, within or across modalities."""
    assert transform
    result = run.checked(
        mvatools.rigid,
        fixed.image,
        moving.image,
        dof=dof,
        metric=metric,
        init=start_of(init),
        fixed_mask=image_of(fixed_mask),
        moving_mask=image_of(moving_mask),
        seed=seed,
    )
    output.content, transform.content = result.image, result.transform
    run.parameters["metric"] = result.metric
    run.results = {
        "matrix_ras": result.transform.matrix,
        "rotation_degrees": result.transform.rotation_degrees,
    }
    run.record(result, "translation_mm", "similarity_before", "similarity_after", "overlap")
    run.results["apply"] = _apply_line(run, "-t", transform.path, "--like", fixed.text)
    turns, shifts = (
        ", ".join(f"{each:z.2f}" for each in run.results[key])
        for key in ("rotation_degrees", "translation_mm")
    )
    run.summary = f"turned {turns} degrees, moved {shifts} mm, overlap {result.overlap:.0%}"
    run.picture(lambda draw: draw.alignment(fixed.image, moving.image, result.image))


def _deform(
    run: Run, method: Callable[..., "DeformableResult"], given: dict[str, Any], **settings: Any
) -> "DeformableResult":
    """Run a deformable method on the arguments that they all share, which are among `given`."""
    fixed, moving = given["fixed"].image, given["moving"].image
    result = run.checked(
        method,
        fixed,
        moving,
        init=start_of(given["init"]),
        smoothness=given["smoothness"],
        iterations=iteration_counts(given["iterations"]),
        fixed_mask=image_of(given["fixed_mask"]),
        moving_mask=image_of(given["moving_mask"]),
        seed=given["seed"],
        **settings,
    )
    given["output"].content, given["warp"].content = result.image, result.warp
    if given["inverse_warp"]:
        given["inverse_warp"].content = mvatools.invert(result.warp, like=moving)
    run.parameters |= {"metric": result.metric, "smoothness": result.smoothness}
    run.record(result, "jacobian_min", "folded_fraction", "similarity_before", "similarity_after", "overlap")
    run.record(result, "inverse_consistency_mm", "inverse_consistency_max_mm", "discrete_start")
    run.results |= {
        "linear_start_ras": result.warp.start.matrix,
        "apply": _apply_line(run, "-t", given["warp"].path),
    }
    run.summary = (
        f"{result.metric} {result.similarity_before:.3g} to {result.similarity_after:.3g}, "
        f"least Jacobian {result.jacobian_min:.2f}"
    )
    run.picture(lambda draw: draw.alignment(fixed, moving, result.image, result.warp, result.one_sided))
    return result


@command("demons", FAMILY, "mva demons t1.nii.gz atlas.nii.gz -o atlas_in_t1.nii.gz")
def demons(
    run: Run,
    fixed: Fixed,
    moving: Moving,
    output: Aligned,
    warp: Field = None,
    inverse_warp: InverseField = None,
    velocity: Annotated[
        Target | None,
        Writes("velocity", "The velocity whose flow is the warp, less its linear start.", ("--velocity",)),
    ] = None,
    init: AffineStart = AUTO,
    metric: Metric = "auto",
    variant: Annotated[
        options.Variant,
        typer.Option(case_sensitive=False, help="additive is Thirion's, uses ssd, and may fold."),
    ] = options.VARIANT,
    regulariser: Annotated[
        options.Regulariser,
        typer.Option(
            case_sensitive=False,
            help="elastic resists changes of volume, and curvature only bending. "
            "auto is diffusion, and turns elastic as the smoothness rises.",
        ),
    ] = options.REGULARISER,
    smoothness: Smoothness = None,
    iterations: Iterations = _DEMONS,
    fixed_mask: FixedMask = None,
    moving_mask: MovingMask = None,
    seed: Seed = options.SEED,
) -> None:
    """Deform one image onto another, without folding (diffeomorphic demons)."""
    result = _deform(
        run,
        mvatools.demons,
        locals(),
        metric=metric,
        variant=variant,
        regulariser=regulariser,
        velocity=bool(velocity),
    )
    if velocity:
        velocity.content = result.velocity


@command("ffd", FAMILY, "mva ffd t1.nii.gz atlas.nii.gz -o atlas_in_t1.nii.gz")
def ffd(
    run: Run,
    fixed: Fixed,
    moving: Moving,
    output: Aligned,
    warp: Field = None,
    inverse_warp: InverseField = None,
    init: AffineStart = AUTO,
    metric: Metric = "auto",
    knot_spacing: Annotated[
        float | None, typer.Option(metavar="MM", help="At the last level. Default: 4 voxels.")
    ] = None,
    smoothness: Smoothness = None,
    iterations: Iterations = _FFD,
    fixed_mask: FixedMask = None,
    moving_mask: MovingMask = None,
    seed: Seed = options.SEED,
) -> None:
    """Deform one image onto another by cubic B-splines with a bending energy."""
    _deform(run, mvatools.ffd, locals(), metric=metric, knot_spacing_mm=knot_spacing)
    run.parameters["knot_spacing"] = knot_spacing or options.KNOT_VOXELS * fixed.image.grid.finest_mm


@command("fluid", FAMILY, "mva fluid t1.nii.gz t2.nii.gz -o t2_in_t1.nii.gz")
def fluid(
    run: Run,
    fixed: Fixed,
    moving: Moving,
    output: Aligned,
    warp: Field = None,
    inverse_warp: InverseField = None,
    one_sided: Annotated[
        Target | None,
        Writes(
            "one_sided",
            "The mask of what only one image shows.",
            ("--one-sided",),
            beside="_one_sided.nii.gz",
            labels=True,
            needed=False,
        ),
    ] = None,
    no_split: Annotated[
        bool, typer.Option("--no-split", help="Let one-sided structure drive the flow too.")
    ] = False,
    init: AffineStart = AUTO,
    metric: Metric = options.FLUID_METRIC,
    smoothness: Smoothness = None,
    iterations: Iterations = _FLUID,
    fixed_mask: FixedMask = None,
    moving_mask: MovingMask = None,
    seed: Seed = options.SEED,
) -> None:
    """Deform by viscous flow, sparing what only one image shows."""
    result = _deform(run, mvatools.fluid, locals(), metric=metric, split=not no_split)
    assert result.one_sided
    run.results["one_sided_ml"] = int(result.one_sided.data.sum()) * result.one_sided.grid.voxel_ml
    if one_sided:
        one_sided.content = result.one_sided


@command("lddmm", FAMILY, "mva lddmm t1.nii.gz atlas.nii.gz -o atlas_in_t1.nii.gz")
def lddmm(
    run: Run,
    fixed: Fixed,
    moving: Moving,
    output: Aligned,
    warp: Field = None,
    inverse_warp: InverseField = None,
    momentum: Annotated[
        Target | None,
        Writes("momentum", "The initial momentum.", ("--momentum",), beside="_momentum.nii.gz", needed=False),
    ] = None,
    from_momentum: Annotated[
        Source | None,
        Reads(
            "Start the last level from this one; with --iterations 0, only shoot it.", ("--from-momentum",)
        ),
    ] = None,
    init: AffineStart = AUTO,
    metric: Metric = "auto",
    smoothness: Smoothness = None,
    iterations: Iterations = _LDDMM,
    fixed_mask: FixedMask = None,
    moving_mask: MovingMask = None,
    seed: Seed = options.SEED,
) -> None:
    """Deform along a geodesic, shot from an initial momentum. For overlap alone, demons is faster."""
    result = _deform(run, mvatools.lddmm, locals(), metric=metric, momentum=image_of(from_momentum))
    run.record(result, "energy", "energy_drift")
    if momentum:
        momentum.content = result.momentum


@command("motion-correct", FAMILY, "mva motion-correct bold.nii.gz -o still.nii.gz")
def motion_correct(
    run: Run,
    series: Annotated[Source, Reads("A 4D series.")],
    output: Annotated[Target, Writes("image", "The series, with each volume aligned to the reference.")],
    table: Annotated[
        Target | None,
        Writes("table", "Each volume's motion.", ("--table",), (".tsv", ".csv"), "_motion.tsv", needed=False),
    ] = None,
    reference: Annotated[
        int | None,
        typer.Option(metavar="N", help="The volume to align to, from 0. Default: the most typical."),
    ] = None,
    mask: Annotated[Source | None, Reads("Match only here in the reference.", ("--mask",))] = None,
    seed: Seed = options.SEED,
) -> None:
    """Undo rigid motion between the volumes of a series. --qc plots the motion."""
    from mvatools.io.tables import NumberTable
    from mvatools.registration.motion import COLUMNS

    result = run.checked(
        mvatools.motion_correct, series.image, reference=reference, mask=image_of(mask), seed=seed
    )
    output.content, moves = result.series, result.table[1:, 6]
    if table:
        table.content = NumberTable(COLUMNS, result.table)
    run.parameters["reference"] = result.reference
    run.results = {
        "mean_framewise_displacement_mm": moves.mean(),
        "max_framewise_displacement_mm": moves.max(),
        "matrices_ras": [each.matrix for each in result.transforms],
    }
    run.summary = f"{len(result.table)} volumes, {moves.mean():.2f} mm a frame, at most {moves.max():.2f}"
    run.picture(lambda draw: draw.motion(result.table))
