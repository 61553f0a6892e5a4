"""tumour."""

from typing import Annotated

import typer

import mvatools
from mvatools.cli.arguments import (
    Reads,
    Source,
    Target,
    TissueMap,
    Tissues,
    Writes,
    image_of,
    numbers,
    tissue_numbers,
)
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options


@command("tumour", "Biophysics", "mva tumour tissue.nii.gz --point 25,-25,25 --days 300 -o density.nii.gz")
def tumour(
    run: Run,
    tissue: TissueMap,
    output: Annotated[Target, Writes("image", "The cell density, from 0 to 1.")],
    point: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="Where it starts, in RAS millimetres.")
    ] = None,
    start: Annotated[
        Source | None, Reads("A density to start from, in place of --point.", ("--start",))
    ] = None,
    tissues: Tissues = None,
    days: Annotated[float, typer.Option(help="How long it grows.")] = options.DAYS,
    diffusion: Annotated[
        float, typer.Option(help="In white matter, in mm^2 a day.")
    ] = options.DIFFUSION_MM2_PER_DAY,
    rho: Annotated[float, typer.Option(help="The proliferation rate, per day.")] = options.RHO_PER_DAY,
    grey_ratio: Annotated[
        float, typer.Option(help="Grey matter's diffusion over white matter's.")
    ] = options.GREY_RATIO,
    every: Annotated[
        float | None, typer.Option(metavar="DAYS", help="Write a 4D series, a volume every so many days.")
    ] = None,
) -> None:
    """Grow a glioma in white and grey matter (Fisher-KPP)."""
    from mvatools.biophysics.growth import CORE_DENSITY, OEDEMA_DENSITY

    result = mvatools.tumour(
        tissue.image,
        point=None if point is None else numbers(point, "--point", "25,-10,30"),
        start=image_of(start),
        tissues=tissue_numbers(tissues),
        days=days,
        diffusion=diffusion,
        rho=rho,
        grey_ratio=grey_ratio,
        every=every,
    )
    output.content = result.density
    run.parameters |= {
        "solver_spacing_mm": result.solver_spacing_mm,
        "thresholds": [CORE_DENSITY, OEDEMA_DENSITY],
    }
    run.record(result, "course", "front_speed_mm_per_day")
    run.summary = f"{result.course[-1].visible_ml:.4g} ml visible after {days:g} days"
    run.picture(lambda draw: draw.growth(tissue.image, result.density, (OEDEMA_DENSITY, CORE_DENSITY)))
