"""rigid, demons, apply and jacobian."""

import re
import shlex
from typing import Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import Reads, Seed, Source, Target, Writes, image_of
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError
from mvatools.io import paths

FAMILY = "Registration"
Fixed = Annotated[Source, Reads("The image whose grid the result takes.")]
Moving = Annotated[Source, Reads("The image to move.")]
Aligned = Annotated[Target, Writes("image", "The moving image on the fixed grid.")]
FixedMask = Annotated[Source | None, Reads("Match only here in the fixed image.", ("--fixed-mask",))]
MovingMask = Annotated[Source | None, Reads("Match only here in the moving image.", ("--moving-mask",))]
_AUTO: Any = "auto"


def _init_option(auto: str) -> Reads:
    text = f"auto {auto}; identity trusts the headers; a file holds a linear transform to start from."
    return Reads(text, ("--init",), "auto|identity|FILE", words="auto|identity")


def _start(init: Source) -> Any:
    return init.text if init.path is None else init.transform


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
    dof: Annotated[
        int, typer.Option(metavar="6|7|12", help="Rigid, rigid with a scale, or affine.")
    ] = options.DOF,
    metric: Annotated[
        options.LinearMetric,
        typer.Option(case_sensitive=False, help="auto is mi, which suits any two modalities."),
    ] = "auto",
    init: Annotated[Source, _init_option("searches all orientations")] = _AUTO,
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
        init=_start(init),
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


@command("demons", FAMILY, "mva demons t1.nii.gz atlas.nii.gz -o atlas_in_t1.nii.gz")
def demons(
    run: Run,
    fixed: Fixed,
    moving: Moving,
    output: Aligned,
    warp: Annotated[
        Target | None,
        Writes(
            "warp", "The ITK displacement field, linear start included.", ("--warp",), beside="_warp.nii.gz"
        ),
    ] = None,
    inverse_warp: Annotated[
        Target | None, Writes("inverse_warp", "Its inverse, on the moving grid.", ("--inverse-warp",))
    ] = None,
    init: Annotated[Source, _init_option("runs an affine registration")] = _AUTO,
    metric: Annotated[
        options.DeformableMetric,
        typer.Option(
            case_sensitive=False, help="auto is lncc, local correlation. ssd needs equal intensities."
        ),
    ] = "auto",
    smoothness: Annotated[
        float, typer.Option(help="Scales the smoothing of the warp, from 0.5 to 10.")
    ] = options.SMOOTHNESS,
    iterations: Annotated[
        str, typer.Option(metavar="AxBxC", help="A count for each level, coarsest first.")
    ] = "x".join(map(str, options.DEMONS_ITERATIONS)),
    fixed_mask: FixedMask = None,
    moving_mask: MovingMask = None,
    seed: Seed = options.SEED,
) -> None:
    """Deform one image onto another, without folding (diffeomorphic demons)."""
    assert warp
    if not re.fullmatch(r"\d{1,9}([xX,]\d{1,9})*", iterations):
        raise InputError(f"--iterations is {iterations!r}; write it as in 40x30x10.")
    result = run.checked(
        mvatools.demons,
        fixed.image,
        moving.image,
        init=_start(init),
        metric=metric,
        smoothness=smoothness,
        iterations=[int(count) for count in re.findall(r"\d+", iterations)],
        fixed_mask=image_of(fixed_mask),
        moving_mask=image_of(moving_mask),
        seed=seed,
    )
    output.content, warp.content = result.image, result.warp
    if inverse_warp:
        inverse_warp.content = result.warp.inverse().on(moving.image.grid)
    run.parameters["metric"] = result.metric
    run.record(result, "jacobian_min", "folded_fraction", "similarity_before", "similarity_after", "overlap")
    run.results |= {"linear_start_ras": result.warp.start.matrix, "apply": _apply_line(run, "-t", warp.path)}
    run.summary = (
        f"{result.metric} {result.similarity_before:.3g} to {result.similarity_after:.3g}, "
        f"least Jacobian {result.jacobian_min:.2f}"
    )
    run.picture(lambda draw: draw.alignment(fixed.image, moving.image, result.image, result.warp))


@command("apply", FAMILY, "mva apply atlas_labels.nii.gz -t atlas_in_t1_warp.nii.gz -o labels.nii.gz")
def apply(
    run: Run,
    image: Annotated[Source, Reads("An image, series or label map in the moving space.")],
    output: Annotated[Target, Writes("image", "The resampled image.")],
    transform: Annotated[
        list[Source] | None,
        Reads(
            "-t A -t B samples at B(A(x)), as in ANTs; inverse:A inverts A.",
            ("-t", "--transform"),
            prefix="inverse:",
        ),
    ] = None,
    like: Annotated[
        Source | None, Reads("The image whose grid to use. Default: the first warp's.", ("--like",))
    ] = None,
    interp: Annotated[
        options.Interpolation,
        typer.Option(case_sensitive=False, help="auto is labels for a label map, else linear."),
    ] = "auto",
    fill: Annotated[float, typer.Option(help="The value outside the image, such as -1000 for CT.")] = 0.0,
) -> None:
    """Resample an image, once, through a chain of transforms."""
    chain = [
        each.transform if each.text == each.path else each.transform.inverse() for each in transform or ()
    ]
    result = run.checked(mvatools.apply, image.image, chain, like=image_of(like), interp=interp, fill=fill)
    output.content = result.image
    run.parameters["interp"] = result.interpolation
    run.record(result, "interpolation", "overlap")
    run.results["treated_as_labels"] = result.image.labels is not None
    run.summary = f"{result.interpolation} interpolation, {result.overlap:.0%} of the grid covered"
    run.picture(lambda draw: draw.overview(result.image, "Resampled image"))


@command("jacobian", FAMILY, "mva jacobian atlas_in_t1_warp.nii.gz --log -o change.nii.gz")
def jacobian(
    run: Run,
    warp: Annotated[Source, Reads("A displacement field.")],
    output: Annotated[Target, Writes("image", "The Jacobian determinant, on the fixed grid.")],
    log: Annotated[bool, typer.Option("--log", help="Write its logarithm, which is NaN at folds.")] = False,
    total: Annotated[bool, typer.Option("--total", help="Include the warp's linear start.")] = False,
) -> None:
    """Map a warp's local change of volume. Above 1 means larger in the moving image."""
    field: Any = warp.transform
    ratios = mvatools.jacobian(field, total=total)
    output.content = mvatools.jacobian(field, log=True, total=total) if log else ratios
    low, high, folded = float(ratios.data.min()), float(ratios.data.max()), float((ratios.data <= 0).mean())
    run.results = {"jacobian_min": low, "jacobian_max": high, "folded_fraction": folded}
    run.summary = f"from {low:.3g} to {high:.3g}, {folded:.2%} folded"
    run.picture(lambda draw: draw.volume_change(field, total=total))
