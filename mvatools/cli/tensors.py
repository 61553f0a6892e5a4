"""tensor."""

from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import (
    Reads,
    Source,
    Target,
    TensorMetricOption,
    TensorOrderOption,
    Writes,
    image_of,
    number_list,
)
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError

if TYPE_CHECKING:
    from mvatools.anatomy.tensor_maps import TensorMaps
    from mvatools.core.tensors import Tensors

FAMILY = "Populations"
Field = Annotated[Source, Reads("A NIfTI tensor image, or six volumes with --tensor-order.")]
Written = Annotated[Target, Writes("tensors", "The tensors, stored as the input's are.")]
Md = Annotated[Target | None, Writes("md", "The mean diffusivity.", ("--md",))]
Eigenvalues = Annotated[
    Target | None, Writes("eigenvalues", "Three volumes, the largest first.", ("--eigenvalues",))
]
Direction = Annotated[
    Target | None, Writes("direction", "The main axis, as three volumes: R, A and S.", ("--direction",))
]
To = Annotated[
    options.TensorOrder,
    typer.Option(case_sensitive=False, help="ants is NIfTI's tensor image; the others are six volumes."),
]


def tensor_pictures() -> Any:
    return import_module("mvatools.qc.tensors")


def _give_maps(run: Run, maps: "TensorMaps", *targets: Target | None) -> None:
    for target in filter(None, targets):
        target.content = getattr(maps, target.marker.key)
    run.record(maps, "voxels", "not_positive_definite", "median_fa", "median_md")
    run.summary = (
        f"{maps.voxels:,} tensors, {maps.not_positive_definite:,} not positive definite; "
        f"median FA {maps.median_fa:.2f}"
    )


def _give_field(run: Run, output: Target, before: "Tensors", after: "Tensors") -> None:
    output.content = after
    _give_maps(run, mvatools.tensor_maps(after))
    run.picture(lambda _: tensor_pictures().before_and_after(before, after))


@command(
    "tensor fit",
    FAMILY,
    "mva tensor fit dwi.nii.gz --bvals dwi.bval --bvecs dwi.bvec -o fitted.nii.gz --fa fa.nii.gz",
)
def fit(
    run: Run,
    dwi: Annotated[Source, Reads("A diffusion-weighted series, already corrected for motion.")],
    output: Annotated[Target, Writes("tensors", "The tensors, in mm2/s.")],
    bvals: Annotated[Source | None, Reads("The b-values, in s/mm2.", ("--bvals",), preload=False)] = None,
    bvecs: Annotated[Source | None, Reads("The directions.", ("--bvecs",), preload=False)] = None,
    grad: Annotated[
        Source | None, Reads("Instead of both, MRtrix's table: R, A, S and b.", ("--grad",), preload=False)
    ] = None,
    bvec_frame: Annotated[
        options.TensorOrder | None,
        typer.Option(case_sensitive=False, help="Whose axes --bvecs are in. Default: fsl, as BIDS has it."),
    ] = None,
    mask: Annotated[
        Source | None, Reads("Fit only here. Default: what is above the noise.", ("--mask",))
    ] = None,
    max_b: Annotated[float | None, typer.Option(help="Leave out volumes with a higher b-value.")] = None,
    to: To = "ants",
    fa: Annotated[Target | None, Writes("fa", "The fractional anisotropy.", ("--fa",))] = None,
    md: Md = None,
    eigenvalues: Eigenvalues = None,
    direction: Direction = None,
    s0: Annotated[Target | None, Writes("s0", "The fitted signal at b = 0.", ("--s0",))] = None,
    residual: Annotated[
        Target | None, Writes("residual", "The RMS misfit, over s0.", ("--residual",))
    ] = None,
) -> None:
    """Fit a diffusion tensor in each voxel, by weighted least squares."""
    if grad and not (bvals or bvecs or bvec_frame):
        table = mvatools.read_gradients(grad.text)
        if table.shape[1] != 4:
            raise InputError(f"{grad.text} has {table.shape[1]} columns; --grad takes four: R, A, S and b.")
        values, vectors, bvec_frame = table[:, 3], table[:, :3], "mrtrix"
    elif bvals and bvecs and not grad:
        values, vectors = (mvatools.read_gradients(each.text) for each in (bvals, bvecs))
    else:
        raise InputError("Give the gradients, as --bvals FILE --bvecs FILE, or as --grad FILE alone.")
    run.parameters["bvec_frame"] = frame = bvec_frame or options.BVEC_FRAME
    result = run.checked(
        mvatools.tensor_fit, dwi.image, values, vectors, bvec_frame=frame, mask=image_of(mask), max_b=max_b
    )
    output.content = replace(result.tensors, order=to)
    for target in filter(None, (s0, residual)):
        target.content = getattr(result, target.marker.key)
    _give_maps(run, result.maps, fa, md, eigenvalues, direction)
    run.record(result, "volumes_used", "median_residual")
    run.picture(lambda _: tensor_pictures().directions(result.tensors, "Fit", [("Misfit", result.residual)]))


@command("tensor maps", FAMILY, "mva tensor maps dti.nii.gz -o fa.nii.gz --md md.nii.gz")
def maps(
    run: Run,
    tensors: Field,
    output: Annotated[Target, Writes("fa", "The fractional anisotropy.")],
    md: Md = None,
    eigenvalues: Eigenvalues = None,
    direction: Direction = None,
    tensor_order: TensorOrderOption = None,
) -> None:
    """Map the fractional anisotropy, mean diffusivity and main direction."""
    field = tensors.tensors(tensor_order)
    _give_maps(run, mvatools.tensor_maps(field), output, md, eigenvalues, direction)
    run.picture(lambda _: tensor_pictures().directions(field, "Tensors"))


@command("tensor smooth", FAMILY, "mva tensor smooth dti.nii.gz --scale 4 -o smooth.nii.gz")
def smooth(
    run: Run,
    tensors: Field,
    output: Written,
    scale: Annotated[
        float | None,
        typer.Option(
            metavar="MM", help=f"The Gaussian's sigma. Default: {options.TENSOR_SCALE_VOXELS} voxel."
        ),
    ] = None,
    metric: TensorMetricOption = options.TENSOR_METRIC,
    tensor_order: TensorOrderOption = None,
) -> None:
    """Smooth tensors without making them swell."""
    from mvatools.anatomy.tensor_maps import default_scale_mm

    field = tensors.tensors(tensor_order)
    run.parameters["scale"] = default_scale_mm(field.grid) if scale is None else scale
    _give_field(run, output, field, mvatools.tensor_smooth(field, scale_mm=scale, metric=metric))


@command("tensor resample", FAMILY, "mva tensor resample dti.nii.gz --like t1.nii.gz -o dti_in_t1.nii.gz")
def resample(
    run: Run,
    tensors: Field,
    output: Written,
    spacing: Annotated[str | None, typer.Option(metavar="MM", help="One voxel size, or one an axis.")] = None,
    like: Annotated[Source | None, Reads("The image or tensors whose grid to take.", ("--like",))] = None,
    metric: TensorMetricOption = options.TENSOR_METRIC,
    tensor_order: TensorOrderOption = None,
) -> None:
    """Put tensors on another grid. To move them through a transform, use apply."""
    field, sizes = tensors.tensors(tensor_order), number_list(spacing, "--spacing", "1,1,3")
    found = mvatools.tensor_resample(field, spacing_mm=sizes, like=like.grid if like else None, metric=metric)
    _give_field(run, output, field, found)


@command("tensor convert", FAMILY, "mva tensor convert dti.nii.gz --to fsl -o dti_fsl.nii.gz")
def convert(
    run: Run,
    tensors: Field,
    output: Annotated[Target, Writes("tensors", "The same tensors in the world.")],
    to: To = "ants",
    tensor_order: TensorOrderOption = None,
) -> None:
    """Store tensors in another tool's order and frame."""
    output.content = field = replace(tensors.tensors(tensor_order), order=to)
    _give_maps(run, mvatools.tensor_maps(field))
    run.picture(lambda _: tensor_pictures().directions(field, "Tensors"))
