"""elastic and eikonal."""

from typing import TYPE_CHECKING, Annotated

import typer

import mvatools
from mvatools.cli.arguments import (
    FrameOption,
    Reads,
    Source,
    Target,
    TensorOrderOption,
    Writes,
    biophysics_pictures,
    image_of,
    number_list,
    numbers,
)
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError

if TYPE_CHECKING:
    from mvatools.core.image import Image
    from mvatools.core.tensors import Tensors


@command(
    "elastic", "Biophysics", "mva elastic tissue.nii.gz --gravity 0,-9.81,0 --drained 30 -o sag_warp.nii.gz"
)
def elastic(
    run: Run,
    tissue: Annotated[Source, Reads("Labels, or a mask. 0 is empty space.")],
    output: Annotated[Target, Writes("warp", "The warp with which apply shows the deformed anatomy.")],
    forward: Annotated[
        Target | None, Writes("forward", "Its inverse: where each place goes.", ("--forward",))
    ] = None,
    modulus: Annotated[float, typer.Option(metavar="KPA", help="Young's modulus.")] = options.MODULUS_KPA,
    poisson: Annotated[float, typer.Option(help="Poisson's ratio.")] = options.POISSON,
    density: Annotated[float, typer.Option(help="In kg/m^3.")] = options.DENSITY_KG_PER_M3,
    material: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABEL,KPA,RATIO", help="One label's own, with a density fourth if wanted. Repeatable."
        ),
    ] = None,
    fixed: Annotated[
        str | None,
        typer.Option(
            metavar="surface|none|LABEL,...",
            help="What stays put. Default: the outer surface, if only gravity and pressure act.",
        ),
    ] = None,
    opening: Annotated[
        Source | None, Reads("A mask of where the surface is free, as under a craniotomy.", ("--opening",))
    ] = None,
    gravity: Annotated[str | None, typer.Option(metavar="X,Y,Z", help="In RAS m/s^2.")] = None,
    drained: Annotated[
        float | None, typer.Option(metavar="MM", help="The body floats in CSF, but for this much of its top.")
    ] = None,
    pressure: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL,KPA", help="Make a label a cavity under pressure. Repeatable."),
    ] = None,
    move: Annotated[
        list[str] | None, typer.Option(metavar="LABEL,X,Y,Z", help="Shift a label by RAS mm. Repeatable.")
    ] = None,
    points: Annotated[
        list[list[Source]] | None,
        Reads(
            "Two files: points of the body, and where they go.", ("--points",), "BEFORE,AFTER", joined=True
        ),
    ] = None,
    frame: FrameOption = None,
    surface: Annotated[
        Source | None, Reads("A transform that takes the outer surface to its new place.", ("--surface",))
    ] = None,
    image: Annotated[
        Source | None, Reads("A scan whose edges pull the labels' boundaries.", ("--image",))
    ] = None,
    pull: Annotated[float, typer.Option(help="How hard the edges pull.")] = options.EDGE_PULL,
    reach: Annotated[
        float, typer.Option(metavar="MM", help="How far a boundary looks for its edge.")
    ] = options.EDGE_REACH_MM,
    element: Annotated[
        float | None,
        typer.Option(metavar="MM", help="The elements' size. Default: the voxels', up to 600,000 elements."),
    ] = None,
) -> None:
    """Deform a labelled body by gravity, pressure, displacements or a scan's edges (finite elements)."""
    if points and [len(each) for each in points] != [2]:
        raise InputError("--points takes two files, once, as in before.csv,after.csv.")
    result = run.checked(
        mvatools.elastic,
        tissue.image,
        material=mvatools.Material(modulus, poisson, density),
        materials={
            label: mvatools.Material(*[*values, density][:3])
            for label, values in _by_label(material, "--material", "2,3,0.45", (2, 3)).items()
        },
        fixed=None if fixed is None else [each.strip() for each in fixed.split(",")],
        opening=image_of(opening),
        move=_by_label(move, "--move", "4,0,0,-5", (3,)),
        points=(points[0][0].points, points[0][1].points) if points else None,
        surface=surface.transform if surface else None,
        gravity=None if gravity is None else numbers(gravity, "--gravity", "0,-9.81,0"),
        drained_mm=drained,
        pressure={label: kpa for label, (kpa,) in _by_label(pressure, "--pressure", "4,0.5", (1,)).items()},
        image=image_of(image),
        pull=pull,
        reach_mm=reach,
        element_mm=element,
    )
    output.content = result.warp
    if forward:
        forward.content = result.forward
    run.parameters |= {"material": result.materials, "fixed": result.fixed, "element": result.element_mm}
    run.parameters["drained"] = result.drained_mm
    run.record(result, "largest_displacement_mm", "mean_displacement_mm", "strain", "elements", "iterations")
    run.record(result, "point_error_mm", "edge_distance_mm", "edge_share")
    held = ", ".join(map(str, result.fixed)) or "nothing"
    run.summary = f"moved by up to {result.largest_displacement_mm:.3g} mm; fixed: {held}"
    run.picture(lambda _: biophysics_pictures().deformation(tissue.image, result.warp, image_of(image)))


def _by_label(texts: list[str] | None, option: str, example: str, counts: tuple[int, ...]) -> dict:
    """Values typed as a label, by number or name, and then some numbers."""
    found = {}
    for text in texts or ():
        label, _, rest = text.partition(",")
        values = number_list(rest, option, example) if rest else None
        if values is None or len(values) not in counts or label in found:
            raise InputError(f"{option} is {text!r}; write it once for each label, as in {example}.")
        found[label] = values
    return found


@command("eikonal", "Biophysics", "mva eikonal brain.nii.gz --point 25,-25,25 --speed 0.6 -o times.nii.gz")
def eikonal(
    run: Run,
    mask: Annotated[Source, Reads("The tissue that conducts.")],
    output: Annotated[Target, Writes("image", "The activation times; NaN where the front never comes.")],
    point: Annotated[
        list[str] | None, typer.Option(metavar="X,Y,Z", help="Where it starts, in RAS mm. Repeatable.")
    ] = None,
    start: Annotated[Source | None, Reads("A mask to start from, in place of --point.", ("--start",))] = None,
    speed: Annotated[
        Source | None,
        Reads(
            "In mm per unit of time, along the fibres; or a map of it. Default: 1.",
            ("--speed",),
            "NUMBER|FILE",
            words=r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?",
        ),
    ] = None,
    fibres: Annotated[
        Source | None, Reads("Tensors, or three volumes of directions (RAS by default).", ("--fibres",))
    ] = None,
    tensor_order: TensorOrderOption = None,
    ratio: Annotated[
        float | None,
        typer.Option(
            help=f"Speed across fibres over that along. Default: {options.CROSS_FIBRE_RATIO}, or fitted."
        ),
    ] = None,
    measured: Annotated[
        Source | None, Reads("A table of points with a time column, to fit the speed to.", ("--measured",))
    ] = None,
    frame: FrameOption = None,
) -> None:
    """Compute when a front activates each voxel, and fit its speed to measured times (fast marching)."""
    from mvatools.io.loaded import reading
    from mvatools.io.point_files import times_of

    if speed and speed.path:
        run.parameters["speed"] = None
    if tensor_order and not fibres:
        raise InputError("--tensor-order needs --fibres.")
    known = None
    if measured:
        places = measured.points
        with reading(measured.text):
            known = places, times_of(places)
    result = run.checked(
        mvatools.eikonal,
        mask.image,
        point=[numbers(each, "--point", "25,-10,30") for each in point] if point else None,
        start=image_of(start),
        speed=(speed.image if speed.path else float(speed.text)) if speed else None,
        fibres=_fibres(fibres, tensor_order) if fibres else None,
        ratio=ratio,
        measured=known,
    )
    output.content = result.times
    run.parameters |= {"speed": result.speed, "ratio": result.ratio}
    run.record(result, "speed", "ratio", "latest", "unreached_ml")
    run.summary = f"the last voxel is reached at {result.latest:.4g}"
    if result.fit:
        run.record(result.fit, "speed_interval", "onset", "rms_error", "explained")
        run.summary += f"; fitted speed {result.fit.speed:.4g}"
    run.picture(lambda _: biophysics_pictures().activation(result))


def _fibres(source: Source, order: options.TensorOrder | None) -> "Image | Tensors":
    from mvatools.core.tensors import stored_frame

    assert source.loaded
    if isinstance(content := source.loaded.content, mvatools.Warp):  # ITK's vector image
        return mvatools.Image(content.displacement, content.grid)
    if not isinstance(content, mvatools.Image) or content.data.shape[3:] == (6,):
        return source.tensors(order)
    if order and content.data.shape[3:] == (3,):
        return content.with_data(content.data @ stored_frame(content.grid, order).T)
    return content
