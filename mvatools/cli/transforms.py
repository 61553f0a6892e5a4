"""apply, jacobian and transform."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import (
    FrameOption,
    Reads,
    Source,
    Target,
    TensorMetricOption,
    TensorOrderOption,
    Writes,
    image_of,
)
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.cli.tensors import tensor_pictures
from mvatools.core import options
from mvatools.core.errors import InputError
from mvatools.io import paths

if TYPE_CHECKING:
    from mvatools.transforms.chain import Transform

FAMILY = "Transforms"
_INVERSE = "inverse:"
From = Annotated[
    options.MatrixFormat | None,
    typer.Option("--from", case_sensitive=False, help="Whose the plain 4x4 matrices are."),
]
To = Annotated[
    options.MatrixFormat, typer.Option(case_sensitive=False, help="The format of a linear output.")
]
Fixed = Annotated[Source | None, Reads("The input's fixed image, for FLIRT's format.", ("--fixed",))]
Moving = Annotated[Source | None, Reads("The input's moving image, for FLIRT's format.", ("--moving",))]
Like = Annotated[
    Source | None,
    Reads("The image whose grid to use. Default: the first transform's, if it is a warp.", ("--like",)),
]
Stored = Annotated[
    Target,
    Writes("transform", "An ITK transform, a warp or a text matrix.", suffixes=paths.LINEAR + paths.NIFTI),
]


def _grid(source: Source | None) -> Any:
    return source and source.grid


def _transform(
    source: Source, kind: options.MatrixFormat | None, fixed: Source | None, moving: Source | None
) -> "Transform":
    """`fixed` and `moving` are the images on either side of the transform as it is used."""
    assert source.loaded
    if source.text == source.path:
        return source.loaded.transform(kind, _grid(fixed), _grid(moving))
    return source.loaded.transform(kind, _grid(moving), _grid(fixed)).inverse()


def _store(
    run: Run,
    output: Target,
    transform: Any,
    to: options.MatrixFormat,
    fixed: Source | None,
    moving: Source | None,
) -> None:
    from mvatools.io.description import describe
    from mvatools.io.matrices import in_format

    output.content = in_format(transform, to, _grid(fixed), _grid(moving))
    run.results = describe(transform, to)
    run.summary = run.results["kind"]


@command("apply", FAMILY, "mva apply atlas_labels.nii.gz -t atlas_in_t1_warp.nii.gz -o labels.nii.gz")
def apply(
    run: Run,
    image: Annotated[
        Source,
        Reads("An image, labels or tensors in the moving space, or points or a mesh in the fixed space."),
    ],
    output: Annotated[
        Target,
        Writes(
            "image",
            "The resampled image, or the moved points or mesh.",
            suffixes=paths.NIFTI + paths.POINTS + paths.MESHES,
        ),
    ],
    transform: Annotated[
        list[Source] | None,
        Reads(
            "-t A -t B samples at B(A(x)), as in ANTs; inverse:A inverts A.",
            ("-t", "--transform"),
            prefix=_INVERSE,
        ),
    ] = None,
    like: Like = None,
    interp: Annotated[
        options.Interpolation,
        typer.Option(case_sensitive=False, help="auto is labels for a label map, else linear."),
    ] = "auto",
    fill: Annotated[
        float | None,
        typer.Option(help="The value outside the image. Default: 0, or its background if that is negative."),
    ] = None,
    source_format: From = None,
    frame: FrameOption = None,
    tensor_order: TensorOrderOption = None,
    metric: TensorMetricOption = options.TENSOR_METRIC,
) -> None:
    """Resample an image, once, through a chain of transforms, or send points through it.

    Points travel from the fixed space to the moving one, the opposite way to an image.
    Tensors turn with the anatomy.
    """

    assert image.loaded
    is_points = image.loaded.format in ("points", "mesh")
    if source_format == "flirt" and (is_points or like is None or len(transform or ()) != 1):
        raise InputError(
            "A FLIRT matrix applies alone, to an image, with --like. "
            "Otherwise use 'mva transform convert' first."
        )
    chain = [_transform(each, source_format, like, None if is_points else image) for each in transform or ()]
    if tensor_order or image.loaded.is_tensors:
        if interp in ("cubic", "labels") or fill:
            raise InputError("Tensors take --interp linear or nearest, and no --fill.")
        turned = run.checked(
            mvatools.apply_to_tensors,
            image.tensors(tensor_order),
            chain,
            like=_grid(like),
            metric=metric,
            nearest=interp == "nearest",
        )
        output.content = turned.tensors
        run.results = {
            "interpolation": "nearest" if interp == "nearest" else metric,
            "overlap": turned.overlap,
        }
        run.summary = f"tensors reoriented, {turned.overlap:.0%} of the grid covered"
        run.picture(lambda _: tensor_pictures().directions(turned.tensors, "Reoriented"))
        return
    if metric != options.TENSOR_METRIC:
        raise InputError("--metric is for tensors. If these are six volumes, give their --tensor-order.")
    if is_points:
        output.content = moved = mvatools.apply_to_points(image.points, chain)
        run.results, run.summary = {"points": len(moved.ras)}, f"{len(moved.ras)} points"
        run.picture(lambda draw: draw.clouds(image.points.ras, moved.ras))
        return
    result = run.checked(mvatools.apply, image.image, chain, like=_grid(like), interp=interp, fill=fill)
    output.content = result.image
    run.parameters |= {"interp": result.interpolation, "fill": result.fill}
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
    if hasattr(field, "steps"):
        field = mvatools.compose(field)
    ratios = mvatools.jacobian(field, total=total)
    output.content = mvatools.jacobian(field, log=True, total=total) if log else ratios
    low, high, folded = float(ratios.data.min()), float(ratios.data.max()), float((ratios.data <= 0).mean())
    run.results = {"jacobian_min": low, "jacobian_max": high, "folded_fraction": folded}
    run.summary = f"from {low:.3g} to {high:.3g}, {folded:.2%} folded"
    run.picture(lambda draw: draw.volume_change(field, total=total))


@command(
    "transform convert",
    FAMILY,
    "mva transform convert t2_in_t1.tfm --to flirt --fixed t1.nii.gz --moving t2.nii.gz -o flirt.mat",
    draws=False,
)
def convert(
    run: Run,
    transform: Annotated[Source, Reads("An ITK transform, a warp or a text matrix.")],
    output: Stored,
    source_format: From = None,
    to: To = "itk",
    fixed: Fixed = None,
    moving: Moving = None,
    like: Like = None,
) -> None:
    """Store a transform in another tool's format."""
    single = mvatools.compose(
        _transform(transform, source_format, fixed, moving), like=image_of(like or fixed)
    )
    _store(run, output, single, to, fixed, moving)


@command(
    "transform invert",
    FAMILY,
    "mva transform invert atlas_in_t1_warp.nii.gz --like atlas.nii.gz -o back.nii.gz",
    draws=False,
)
def invert(
    run: Run,
    transform: Annotated[Source, Reads("An ITK transform, a warp or a text matrix.")],
    output: Stored,
    source_format: From = None,
    to: To = "itk",
    fixed: Fixed = None,
    moving: Moving = None,
    like: Annotated[
        Source | None,
        Reads(
            "For a warp, the moving image. Default: the fixed grid, carried by the linear start.", ("--like",)
        ),
    ] = None,
) -> None:
    """Invert a linear transform or a warp."""
    inverse = mvatools.invert(
        _transform(transform, source_format, fixed, moving), like=image_of(like or moving)
    )
    _store(run, output, inverse, to, moving, fixed)


@command(
    "transform compose",
    FAMILY,
    "mva transform compose inverse:t2_in_t1.tfm atlas_in_t1_warp.nii.gz --like t2.nii.gz -o w.nii.gz",
    draws=False,
)
def compose(
    run: Run,
    transforms: Annotated[
        list[Source], Reads("A B gives B(A(x)), as -t A -t B does in apply.", prefix=_INVERSE)
    ],
    output: Stored,
    source_format: From = None,
    to: To = "itk",
    like: Like = None,
) -> None:
    """Join transforms into one."""
    if "flirt" in (source_format, to):
        raise InputError("Each FLIRT matrix has its own pair of images; use 'mva transform convert' on each.")
    chain = [_transform(each, source_format, None, None) for each in transforms]
    _store(run, output, mvatools.compose(chain, like=image_of(like)), to, None, None)
