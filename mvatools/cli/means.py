"""mean."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import (
    Reads,
    Source,
    Target,
    TensorMetricOption,
    TensorOrderOption,
    Writes,
    number_list,
    numbers,
)
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.cli.tensors import FAMILY, tensor_pictures
from mvatools.cli.transforms import From
from mvatools.core import options
from mvatools.core.errors import InputError
from mvatools.core.messages import track
from mvatools.io import paths

_UNITS = {"linear transform": " degrees", "warp": " mm"}


@command("mean", FAMILY, "mva mean dti.nii.gz dti2.nii.gz -o mean.nii.gz --spread spread.nii.gz")
def mean(
    run: Run,
    file: Annotated[
        list[Source], Reads("Linear transforms, warps or velocities, tensors, or images.", preload=False)
    ],
    output: Annotated[Target, Writes("mean", "One of the same kind.", suffixes=paths.LINEAR + paths.NIFTI)],
    spread: Annotated[
        Target | None, Writes("spread", "For fields: each voxel's RMS distance from the mean.", ("--spread",))
    ] = None,
    velocity: Annotated[
        Target | None, Writes("velocity", "For warps: the mean velocity.", ("--velocity",))
    ] = None,
    weights: Annotated[str | None, typer.Option(metavar="W,W...", help="One for each input.")] = None,
    total: Annotated[bool, typer.Option("--total", help="For warps: include their linear starts.")] = False,
    point: Annotated[
        str | None,
        typer.Option(metavar="X,Y,Z", help="For linear transforms: where to measure shifts. Default: 0,0,0."),
    ] = None,
    metric: TensorMetricOption = options.TENSOR_METRIC,
    tensor_order: TensorOrderOption = None,
    source_format: From = None,
) -> None:
    """Average rotations, transforms, warps or tensors in their own geometry, and measure their spread."""
    if source_format == "flirt":
        raise InputError("Each FLIRT matrix has its own pair of images; use 'mva transform convert' on each.")
    shares = number_list(weights, "--weights", "1,1,2")
    if shares and len(shares) != len(file):
        raise InputError(f"There are {len(file)} inputs and {len(shares)} --weights; give one for each.")
    given = {
        "--spread": (spread, ("Warp", "Tensors", "Image")),
        "--velocity": (velocity, ("Warp",)),
        "--total": (total, ("Warp",)),
        "--point": (point, ("Linear",)),
        "--metric": (metric != options.TENSOR_METRIC, ("Tensors",)),
    }

    def members() -> Iterator[Any]:
        for source in track(file, "Averaging"):
            member = _member(run, source, tensor_order, source_format)
            kind = type(member).__name__
            if idle := [name for name, (value, kinds) in given.items() if value and kind not in kinds]:
                raise InputError(f"{idle[0]} has no meaning for what {source.text} holds; leave it out.")
            if source is file[0] and paths.suffix(output.path) and kind != "Chain":
                paths.check_suffix(output.path, paths.LINEAR if kind == "Linear" else paths.NIFTI)
            yield member

    place = numbers(point or "0,0,0", "--point", "25,-10,30")
    result = run.checked(mvatools.mean, members(), weights=shares, metric=metric, total=total, point=place)
    output.content = result.mean
    for target, content in ((spread, result.spread_map), (velocity, result.velocity)):
        if target:
            target.content = content
    run.record(result, "kind", "count", "spread")
    if result.spread_map is None:
        run.record(result, "spread_mm", "turns_degrees", "shifts_mm")
        run.results |= {
            "matrix_ras": result.mean.matrix.tolist(),
            "rotation_degrees": result.mean.rotation_degrees,
        }
    run.summary = f"{result.count} {result.kind}s, spread {result.spread:.3g}{_UNITS.get(result.kind, '')}"
    run.picture(lambda _: tensor_pictures().mean(result))


def _member(
    run: Run, source: Source, order: options.TensorOrder | None, kind: options.MatrixFormat | None
) -> Any:
    """Read one input, and keep no hold on it."""
    run.load(source)
    loaded = source.loaded
    assert loaded
    run.release(source)
    if order or loaded.is_tensors:
        return loaded.tensors(order)
    return loaded.image() if loaded.is_image else loaded.transform(kind)
