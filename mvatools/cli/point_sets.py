"""landmarks and icp."""

from typing import Annotated

import typer

import mvatools
from mvatools.cli.arguments import (
    AUTO,
    Dof,
    FrameOption,
    Reads,
    Source,
    Target,
    Writes,
    init_option,
    numbers,
    start_of,
)
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError
from mvatools.io import paths

FAMILY = "Registration"
Transform = Annotated[
    Target, Writes("transform", "The ITK transform, fixed to moving.", suffixes=paths.LINEAR)
]


@command(
    "landmarks",
    FAMILY,
    "mva landmarks fixed.csv moving.csv -o fit.tfm --fle 1 --tre-map tre.nii.gz --like t1.nii.gz",
)
def landmarks(
    run: Run,
    fixed: Annotated[Source, Reads("Points: CSV, .fcsv or .mrk.json.")],
    moving: Annotated[Source, Reads("Their partners, matched by name if the names agree, else by order.")],
    output: Transform,
    dof: Dof = options.DOF,
    fle: Annotated[
        str | None,
        typer.Option(
            metavar="RMS|R,A,S",
            help="Localisation error in mm, or its deviation along each axis. Default: from the FRE.",
        ),
    ] = None,
    targets: Annotated[
        Source | None, Reads("Fixed points at which to predict the error.", ("--targets",))
    ] = None,
    tre_map: Annotated[
        Target | None, Writes("tre_map", "The predicted error everywhere, in mm.", ("--tre-map",))
    ] = None,
    like: Annotated[
        Source | None,
        Reads("The fixed image, for the map's grid. Default: a box around the points.", ("--like",)),
    ] = None,
    frame: FrameOption = None,
) -> None:
    """Fit a transform to paired landmarks, and predict its error at targets."""
    error = None if fle is None else numbers(fle, "--fle", "0.3,0.3,1" if "," in fle else "1")
    if like and not tre_map:
        raise InputError("--like is the grid of --tre-map, which was not asked for.")
    result = mvatools.landmarks(fixed.points, moving.points, dof=dof, fle_mm=error)
    output.content = result.transform
    run.results = {
        "matrix_ras": result.transform.matrix,
        "rotation_degrees": result.transform.rotation_degrees,
    }
    run.record(result, "fre_mm", "residuals_mm", "fle_mm", "expected_fre_mm")
    run.summary = f"FRE {result.fre_mm:.3g} mm over {len(result.residuals_mm)} landmarks"
    if targets:
        run.results["tre_mm"] = errors = result.tre_mm(targets.points.ras)
        run.summary += f", predicted TRE up to {errors.max():.3g} mm"
    if tre_map:
        tre_map.content = result.tre_map(like.image.grid if like else fixed.points.surroundings())
    run.picture(lambda draw: draw.clouds(result.transform.map(fixed.points.ras), moving.points.ras))


@command("icp", FAMILY, "mva icp scalp.csv digitised.csv -o fit.tfm")
def icp(
    run: Run,
    fixed: Annotated[Source, Reads("A mesh, or points on a surface: CSV, .fcsv or .mrk.json.")],
    moving: Annotated[Source, Reads("The same surface, or a part of it.")],
    output: Transform,
    method: Annotated[
        options.IcpMethod,
        typer.Option(
            case_sensitive=False, help="Distance to the nearest point's tangent plane, or to the point."
        ),
    ] = options.ICP_METHOD,
    keep: Annotated[
        float, typer.Option(metavar="SHARE", help="The share of pairs that count; the worst are trimmed.")
    ] = options.ICP_KEEP,
    init: Annotated[Source, init_option("also tries the principal axes")] = AUTO,
    frame: FrameOption = None,
) -> None:
    """Align two clouds of unpaired points rigidly (iterative closest points)."""
    result = run.checked(
        mvatools.icp, fixed.points, moving.points, method=method, keep=keep, init=start_of(init)
    )
    output.content = result.transform
    run.results = {
        "matrix_ras": result.transform.matrix,
        "rotation_degrees": result.transform.rotation_degrees,
    }
    run.record(result, "rms_mm", "iterations")
    run.summary = f"{result.rms_mm:.3g} mm apart after {result.iterations} iterations"
    run.picture(lambda draw: draw.clouds(result.transform.map(fixed.points.ras), moving.points.ras))
