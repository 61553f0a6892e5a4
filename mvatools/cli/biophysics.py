"""tumour and tumour-fit."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

import mvatools
from mvatools.cli.arguments import (
    Reads,
    Source,
    Target,
    TensorOrderOption,
    TissueMap,
    Tissues,
    Writes,
    biophysics_pictures,
    image_of,
    number_list,
    numbers,
    tissue_numbers,
)
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError, check_range

if TYPE_CHECKING:
    from mvatools.biophysics.fit_outlines import Scan

_NUMBER = r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*"
_DATE = r"\d+[-./]\d+[-./]\d+"
_THRESHOLDS = ",".join(map(str, options.THRESHOLDS))
GreyRatio = Annotated[float, typer.Option(help="Grey matter's diffusion over white matter's.")]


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
    grey_ratio: GreyRatio = options.GREY_RATIO,
    every: Annotated[
        float | None, typer.Option(metavar="DAYS", help="Write a 4D series, a volume every so many days.")
    ] = None,
    tensors: Annotated[
        Source | None, Reads("Diffusion tensors, which give white matter its directions.", ("--tensors",))
    ] = None,
    tensor_order: TensorOrderOption = None,
    anisotropy: Annotated[
        float, typer.Option(help="The power that the tensors' eigenvalues are raised to; 0 is isotropic.")
    ] = options.ANISOTROPY,
    cavity: Annotated[Source | None, Reads("A mask of the tissue that is resected.", ("--cavity",))] = None,
    cavity_day: Annotated[float, typer.Option(help="The day of the resection.")] = 0.0,
    thresholds: Annotated[
        str, typer.Option(metavar="CORE,OEDEMA", help="The densities at which these show in a scan.")
    ] = _THRESHOLDS,
    outlines: Annotated[
        Target | None,
        Writes("outlines", "What a scan would show: 1 oedema, 2 core.", ("--outlines",), labels=True),
    ] = None,
    mass_effect: Annotated[
        Target | None,
        Writes("mass_effect", "A warp with which apply shows the brain pushed aside.", ("--mass-effect",)),
    ] = None,
    swelling: Annotated[
        float, typer.Option(help="For --mass-effect: the share of its volume that full tissue would gain.")
    ] = options.SWELLING,
    spacing: Annotated[
        float | None,
        typer.Option(metavar="MM", help="Solve on voxels this small. Default: as the front needs."),
    ] = None,
) -> None:
    """Grow a glioma in white and grey matter (Fisher-KPP)."""
    check_range("--swelling", swelling, 0, options.MOST_SWELLING)
    if not mass_effect and swelling != options.SWELLING:
        raise InputError("--swelling needs --mass-effect.")
    if tensor_order and not tensors:
        raise InputError("--tensor-order needs --tensors.")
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
        tensors=tensors.tensors(tensor_order) if tensors else None,
        anisotropy=anisotropy,
        cavity=image_of(cavity),
        cavity_day=cavity_day,
        thresholds=numbers(thresholds, "--thresholds", _THRESHOLDS),
        spacing_mm=spacing,
    )
    output.content = result.density
    if outlines:
        outlines.content = result.outlines()
    run.parameters |= {"solver_spacing_mm": result.solver_spacing_mm, "thresholds": result.thresholds}
    run.record(result, "course", "front_speed_mm_per_day")
    run.summary = f"{result.course[-1].visible_ml:.4g} ml visible after {days:g} days"
    if mass_effect:
        mass_effect.content = result.mass_effect(swelling)
        run.results["largest_displacement_mm"] = (mass_effect.content.displacement**2).sum(
            axis=3
        ).max() ** 0.5
    pushed = mass_effect.content if mass_effect else None
    run.picture(
        lambda _: biophysics_pictures().growth(tissue.image, result.density, result.thresholds, pushed)
    )


@command(
    "tumour-fit",
    "Biophysics",
    "mva tumour-fit tissue.nii.gz --scan 0,core1.nii.gz,oedema1.nii.gz "
    "--scan 120,core2.nii.gz,oedema2.nii.gz -o fitted.nii.gz",
)
def tumour_fit(
    run: Run,
    tissue: TissueMap,
    scan: Annotated[
        list[list[Source]],
        Reads(
            "A day and its two masks, of which one may be 'none'; or DAY,LABELS. Repeat it for each scan.",
            ("--scan",),
            "DAY,CORE,OEDEMA",
            words=f"{_NUMBER}|{_DATE}|none|",
            joined=True,
        ),
    ],
    output: Annotated[Target, Writes("image", "The fitted density at the last scan.")],
    forecast: Annotated[
        Target | None,
        Writes("forecast", "The density to come.", ("--forecast",), beside="_forecast.nii.gz", needed=False),
    ] = None,
    target: Annotated[
        Target | None,
        Writes(
            "target",
            "The densest tissue, as much as --margin around the core holds.",
            ("--target",),
            beside="_target.nii.gz",
            labels=True,
            needed=False,
        ),
    ] = None,
    filled: Annotated[
        Target | None, Writes("filled", "The tissues, as the model had them.", ("--filled",), labels=True)
    ] = None,
    tissues: Tissues = None,
    core_labels: Annotated[
        str | None, typer.Option(metavar="N,...", help="For DAY,LABELS: the core's. The rest is oedema.")
    ] = None,
    thresholds: Annotated[
        str, typer.Option(metavar="CORE,OEDEMA", help="The outlines' densities. One alone is the oedema's.")
    ] = _THRESHOLDS,
    grey_ratio: GreyRatio = options.GREY_RATIO,
    fill: Annotated[
        options.TissueFill,
        typer.Option(
            case_sensitive=False, help="The tissue under the tumour. auto mirrors it if it is hidden."
        ),
    ] = "auto",
    uniform: Annotated[
        bool, typer.Option("--uniform", help="Keep one D for each tissue, even if it fits badly.")
    ] = False,
    forecast_days: Annotated[
        float, typer.Option(help="How long after the last scan.")
    ] = options.FORECAST_DAYS,
    speed: Annotated[
        float | None, typer.Option(help="With one scan: the front's speed for the forecast, in mm a day.")
    ] = None,
    margin: Annotated[float, typer.Option(metavar="MM", help="Sets the target's size.")] = options.MARGIN_MM,
) -> None:
    """Fit a glioma's origin, diffusion and proliferation to its outlines, and forecast it."""
    if core_labels and all(len(each) == 3 for each in scan):
        raise InputError("--core-labels needs a label map, as in --scan 0,labels.nii.gz.")
    scans = [_scan(each, number_list(core_labels, "--core-labels", "1,3,4")) for each in scan]
    levels = number_list(thresholds, "--thresholds", _THRESHOLDS) or []
    run.parameters |= {"scan": [each[0] for each in scans], "thresholds": levels}
    result = run.checked(
        mvatools.tumour_fit,
        tissue.image,
        scans,
        tissues=tissue_numbers(tissues),
        thresholds=levels,
        grey_ratio=grey_ratio,
        fill=fill,
        uniform=uniform,
        forecast_days=forecast_days,
        speed=speed,
        margin_mm=margin,
    )
    output.content = result.density
    for wanted, content in ((forecast, result.forecast), (target, result.target), (filled, result.tissue)):
        if wanted:
            wanted.content = content
    found = result.estimates
    run.parameters |= {"fill": result.fill, "solver_spacing_mm": result.solver_spacing_mm}
    run.results |= {name: value for name, value in vars(found).items() if name != "model_rho"}
    run.results["intervals"] = found.intervals | {"point": result.point_intervals}
    run.record(result, "point", "agreement", "target_ml", "target_shared_with_margin")
    run.record(result, "variation", "uniform_dice", "forecast_speed_mm_per_day", "simulations")
    shown = {
        "D {:.3g} mm^2/day": found.diffusion,
        "rho {:.3g}/day": found.rho,
        "speed {:.3g} mm/day": found.front_speed_mm_per_day,
        "front width {:.3g} mm": found.width_mm,
        "Dice {:.2f}": result.agreement[-1].dice,
    }
    run.summary = ", ".join(text.format(value) for text, value in shown.items() if value is not None)
    run.picture(lambda _: biophysics_pictures().tumour_fit(result))


def _scan(parts: list[Source], core_labels: list[float] | None) -> "Scan":
    day, *files = parts
    named = [each.text for each in files if each.path is None]
    if day.path or day.text in ("", "none") or len(files) not in (1, 2) or set(named) - {"", "none"}:
        raise InputError("--scan takes DAY,CORE,OEDEMA or DAY,LABELS, as in 0,core.nii.gz,oedema.nii.gz.")
    if re.fullmatch(_DATE, day.text):
        raise InputError("--scan takes a number of days, not a date. Count the days from the first scan.")
    images = [each.image if each.path else None for each in files]
    if len(images) == 2 or images[0] is None:
        return float(day.text), images[0], images[-1]
    from mvatools.biophysics.fit_outlines import split_labels

    return float(day.text), *split_labels(images[0], core_labels)
