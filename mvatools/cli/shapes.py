"""shape."""

from importlib import import_module
from typing import Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import FrameOption, Reads, Seed, Source, Target, Writes, number_list
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.cli.tensors import FAMILY
from mvatools.core import options
from mvatools.core.errors import InputError
from mvatools.io import paths

_OUTLINES = paths.POINTS + paths.MESHES
Labels = Annotated[
    list[str] | None,
    typer.Option(
        "--label",
        metavar="N[,N...]",
        help="A structure: one label, or several joined. Repeat it for more. Default: all labels, as one.",
    ),
]


def _pictures() -> Any:
    return import_module("mvatools.qc.shapes")


def _structures(texts: list[str] | None) -> list[list[int]] | None:
    groups = [number_list(text, "--label", "2,3") or [] for text in texts or ()]
    if not all(value.is_integer() and abs(value) < 2**31 for group in groups for value in group):
        raise InputError("--label takes whole numbers, as in 2,3.")
    return [[int(value) for value in group] for group in groups] or None


def _shape(source: Source) -> Any:
    assert source.loaded
    return source.image if source.loaded.is_image else source.points


def _check_outline(target: Target | None, model: Any) -> None:
    if (
        target
        and paths.suffix(target.path) in paths.MESHES
        and not (len(model.axes) == 3 and len(model.outline.cells))
    ):
        raise InputError(f"The model has no triangles, so {target.path} cannot be a mesh; write a .csv.")


@command(
    "shape train",
    FAMILY,
    "mva shape train organ1.nii,mask1.nii organ2.nii,mask2.nii organ3.nii,mask3.nii -o new.npz",
)
def train(
    run: Run,
    output: Annotated[Target, Writes("model", "The model, as plain arrays.", suffixes=(".npz",))],
    example: Annotated[
        list[list[Source]] | None,
        Reads(
            "A mask, or landmarks or a mesh whose points correspond. IMAGE,SHAPE learns to search.",
            joined=True,
        ),
    ] = None,
    table: Annotated[
        Source | None,
        Reads("Instead, landmarks with one shape a row: Ax, Ay, Bx...", ("--table",), preload=False),
    ] = None,
    label: Labels = None,
    slices: Annotated[bool, typer.Option("--slices", help="Take each slice as a 2D example.")] = False,
    points: Annotated[
        int | None,
        typer.Option(
            help="About this many a structure. Default: {} in 2D, {} in 3D.".format(*options.SHAPE_POINTS)
        ),
    ] = None,
    method: Annotated[
        options.ShapeMethod,
        typer.Option(case_sensitive=False, help="Principal components, or principal geodesic analysis."),
    ] = options.SHAPE_METHOD,
    variance: Annotated[
        float, typer.Option(help="Keep the modes that hold this share of the variance.")
    ] = 1.0,
    scores: Annotated[
        Target | None,
        Writes(
            "scores", "Each example's size, and amount of each mode in SDs.", ("--scores",), (".csv", ".tsv")
        ),
    ] = None,
    frame: FrameOption = None,
) -> None:
    """Learn a mean shape and its modes and, from scans, how its boundary looks."""
    from mvatools.io.tables import Table

    if bool(table) == bool(example) or any(len(files) > 2 for files in example or ()):
        raise InputError("Give each example as SHAPE or as IMAGE,SHAPE, or all of them with --table.")
    examples: list[Any] = [
        (files[0].image, _shape(files[1])) if files[1:] else _shape(files[0]) for files in example or ()
    ]
    result = run.checked(
        mvatools.shape_train,
        mvatools.read_shape_table(table.text, frame=frame) if table else examples,
        labels=_structures(label),
        slices=slices,
        points=points,
        method=method,
        variance=variance,
    )
    output.content = model = result.model
    if scores:
        scores.content = Table.of(
            [
                {"example": number, "centroid_size_mm": round(size, 5)}
                | {f"mode_{at}": each for at, each in enumerate(row, 1)}
                for number, (size, row) in enumerate(
                    zip(model.sizes.tolist(), model.scores.round(5).tolist()), 1
                )
            ]
        )
    run.results = {"examples": len(model.sizes), "points": len(model.mean), "modes": len(model.modes)}
    run.record(result, "modes_for_90_percent", "variance_shares", "outline_dice")
    run.record(result, "unseen_error_mm", "unseen_error_90_percent_mm", "mean_shape_error_mm")
    run.summary = (
        f"{len(model.sizes)} shapes of {len(model.mean)} points; {result.modes_for_90_percent} modes hold "
        f"90% of the variance; error on unseen shapes {result.unseen_error_mm:.3g} mm"
    )
    run.picture(lambda _: _pictures().modes(result))


@command("shape sample", FAMILY, "mva shape sample organ.npz --scores 2,-1 -o shape.csv")
def sample(
    run: Run,
    model: Annotated[Source, Reads("From shape train.", preload=False)],
    output: Annotated[Target, Writes("points", "Points, or a mesh.", suffixes=_OUTLINES)],
    scores: Annotated[
        str | None,
        typer.Option(metavar="SD,SD...", help="Of the first modes; 0 is the mean. Default: random."),
    ] = None,
    seed: Seed = options.SEED,
) -> None:
    """Draw a shape from a model, at the examples' mean position and size."""
    from mvatools.anatomy.shapes.model import random_scores

    found = mvatools.read_model(model.text, mvatools.ShapeModel)
    _check_outline(output, found)
    amounts = number_list(scores, "--scores", "2,0,-1") or random_scores(found, seed).tolist()
    output.content = shape = mvatools.shape_sample(found, scores=amounts)
    run.results, run.summary = {"scores": amounts, "points": len(shape.ras)}, f"{len(shape.ras)} points"
    run.picture(lambda _: _pictures().sample(found, amounts))


@command(
    "shape fit", FAMILY, "mva shape fit organ9.nii --model organ.npz -o found.nii.gz --outline found.csv"
)
def fit(
    run: Run,
    image: Annotated[Source, Reads("A scan to search; or a mask, landmarks or a mesh to describe.")],
    output: Annotated[
        Target,
        Writes("image", "The labels, or the points or mesh.", suffixes=paths.NIFTI + _OUTLINES, labels=True),
    ],
    model: Annotated[Source, Reads("From shape train.", ("--model",), preload=False)],
    outline: Annotated[
        Target | None, Writes("outline", "The points or mesh as well.", ("--outline",), _OUTLINES)
    ] = None,
    point: Annotated[
        str | None,
        typer.Option(metavar="X,Y,Z", help="The shape's rough centre. Default: search the whole scan."),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Keep the outline to the model's modes.")] = False,
    mirror: Annotated[
        bool, typer.Option("--mirror", help="Seek the organ of the other side of the body.")
    ] = False,
    label: Labels = None,
    frame: FrameOption = None,
) -> None:
    """Find a learned shape in a scan, by active shape search, or give a shape's scores."""
    found, target = mvatools.read_model(model.text, mvatools.ShapeModel), _shape(image)
    is_image, as_points = isinstance(target, mvatools.Image), paths.suffix(output.path) in _OUTLINES
    if not (is_image or as_points):
        raise InputError(
            f"{image.text} holds points, so the output must be points or a mesh, as in fitted.csv."
        )
    for each in (output, outline):
        _check_outline(each, found)
    place = number_list(point, "--point", "25,-10,30")
    result = run.checked(
        mvatools.shape_fit,
        target,
        found,
        point=place,
        labels=_structures(label),
        strict=strict,
        mirror=mirror,
    )
    output.content = result.points if as_points else result.labels
    if outline:
        outline.content = result.points
    run.record(result, "scores", "size_ratio", "error_mm", "match", "likeness")
    if result.labels:
        run.results["volume_ml"] = int((result.labels.data > 0).sum()) * result.labels.grid.voxel_ml
    run.summary = f"{result.error_mm:.3g} mm from the model" + (
        "" if result.match is None else f", match {result.match:.2f}"
    )
    run.picture(lambda _: _pictures().fit(found, result, target if is_image else None))
