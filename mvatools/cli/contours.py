"""chanvese, gac, snake, surface, mesh and brain-mask."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import FrameOption, Reads, Source, Target, Writes, image_of, number_list, numbers
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError
from mvatools.io import paths

if TYPE_CHECKING:
    from mvatools.core.image import Image
    from mvatools.core.mesh import Mesh

FAMILY = "Segmentation"
_POINT = "25,-10,30"

MaskOut = Annotated[Target, Writes("image", "The mask of the object.", labels=True)]
Within = Annotated[Source | None, Reads("Segment only here.", ("--mask",))]
Scale = Annotated[
    float | None, typer.Option(metavar="MM", help="The Gaussian width of the edges. Default: about a voxel.")
]


def _start(source: Source) -> Any:
    assert source.loaded
    return source.image if source.loaded.is_image else source.points


def _size(mask: "Image") -> str:
    count, grid = int((mask.data > 0).sum()), mask.grid
    if grid.is_slice:
        return f"{count * grid.spacing_mm[grid.extended].prod():.5g} mm²"
    return f"{count * grid.voxel_ml:.4g} ml"


def _record_mesh(run: Run, surface: "Mesh") -> None:
    from mvatools.io.description import mesh_facts

    run.results |= mesh_facts(surface)
    run.summary = (
        f"{surface.area_mm2:.5g} mm² around {surface.volume_ml:.4g} ml, {len(surface.ras):,} vertices"
    )


@command("chanvese", FAMILY, "mva chanvese t1.nii.gz --mask brain.nii.gz -o bright.nii.gz")
def chanvese(
    run: Run,
    image: Annotated[list[Source], Reads("A 2D or 3D image, or several aligned channels.")],
    output: MaskOut,
    point: Annotated[
        list[str] | None,
        typer.Option(metavar="X,Y,Z", help="Take only the organ here, in RAS mm. May be repeated."),
    ] = None,
    smoothness: Annotated[
        float, typer.Option(help="Scales the length penalty, which follows the noise.")
    ] = options.SMOOTHNESS,
    foreground: Annotated[
        options.Foreground | None,
        typer.Option(case_sensitive=False, help="Default: the phase of --init, else bright."),
    ] = None,
    init: Annotated[
        Source | None, Reads("A rough mask of the object, for the first means.", ("--init",))
    ] = None,
    mask: Within = None,
    local: Annotated[
        bool, typer.Option("--local", help="Let each phase's intensity drift, as under uneven lighting.")
    ] = False,
    window: Annotated[
        float | None,
        typer.Option(
            metavar="MM",
            help="The width of the local means; implies --local. Default: a twelfth of the image.",
        ),
    ] = None,
) -> None:
    """Split an image into two phases with a short boundary (Chan-Vese), or find the organ at a point.

    Without --point it takes everything of the object's intensity.
    """
    result = run.checked(
        mvatools.chanvese,
        [channel.image for channel in image],
        smoothness=smoothness,
        foreground=foreground,
        init=image_of(init),
        point=[numbers(each, "--point", _POINT) for each in point] if point else None,
        mask=image_of(mask),
        local=local,
        window_mm=window,
    )
    output.content = result.mask
    run.parameters |= {
        "foreground": "bright" if result.inside_mean >= result.outside_mean else "dark",
        "noise_sd": result.noise_sd,
        "length_weight": result.length_weight,
        "window": result.window_mm,
    }
    run.record(result, "inside_mean", "outside_mean", "volume_ml", "energy")
    run.summary = f"{_size(result.mask)}, mean {result.inside_mean:.4g} ({result.outside_mean:.4g} outside)"
    run.picture(lambda draw: draw.contour(image[0].image, result.mask))


@command("gac", FAMILY, "mva gac t2.nii.gz --point 8,-4,14 -o ventricle.nii.gz")
def gac(
    run: Run,
    image: Annotated[Source, Reads("A 2D or 3D image.")],
    output: MaskOut,
    point: Annotated[
        list[str] | None, typer.Option(metavar="X,Y,Z", help="Start here, in RAS mm. May be repeated.")
    ] = None,
    init: Annotated[Source | None, Reads("Start from this mask, or these points.", ("--init",))] = None,
    balloon: Annotated[
        float | None,
        typer.Option(
            help="The push outwards; more passes narrower gaps. Default: 1, or -1 around an object."
        ),
    ] = None,
    edge: Annotated[
        float | None,
        typer.Option(metavar="STEP", help="The step in intensity that is an edge. Default: from the start."),
    ] = None,
    scale: Scale = None,
    mask: Within = None,
    frame: FrameOption = None,
) -> None:
    """Grow or shrink a contour until edges stop it (geodesic active contours)."""
    points = [numbers(each, "--point", _POINT) for each in point or ()]
    start: Any = init and _start(init)
    if hasattr(start, "ras"):
        points, start = [*points, *start.ras], None
    result = run.checked(
        mvatools.gac,
        image.image,
        point=points or None,
        init=start,
        mask=image_of(mask),
        balloon=balloon,
        edge=edge,
        scale_mm=scale,
    )
    output.content = result.mask
    run.parameters |= {"balloon": result.balloon, "edge": result.edge, "scale": result.scale_mm}
    run.record(result, "volume_ml", "iterations")
    run.summary = f"{_size(result.mask)}, within steps of {result.edge:.3g}"
    run.picture(lambda draw: draw.contour(image.image, result.mask, start))


@command("snake", FAMILY, "mva snake section.nii.gz --init ring.csv -o outline.nii.gz --contour outline.csv")
def snake(
    run: Run,
    image: Annotated[Source, Reads("A 2D image.")],
    output: MaskOut,
    init: Annotated[Source, Reads("A rough mask, or the corners of a polygon in order.", ("--init",))],
    contour: Annotated[
        Target | None, Writes("contour", "The curve's points.", ("--contour",), paths.POINTS)
    ] = None,
    force: Annotated[
        options.SnakeForce | None,
        typer.Option(
            case_sensitive=False,
            help="Gradient vector flow, or the edges' own short pull. Default: gvf, or edge with a balloon.",
        ),
    ] = None,
    balloon: Annotated[float, typer.Option(help="1 inflates the snake, and -1 deflates it.")] = 0.0,
    tension: Annotated[float, typer.Option(help="Resistance to stretching.")] = options.SNAKE_TENSION,
    rigidity: Annotated[float, typer.Option(help="Resistance to bending.")] = options.SNAKE_RIGIDITY,
    scale: Scale = None,
    frame: FrameOption = None,
) -> None:
    """Pull a closed curve onto the edges of a 2D image."""
    start = _start(init)
    result = run.checked(
        mvatools.snake,
        image.image,
        init=start,
        force=force,
        balloon=balloon,
        tension=tension,
        rigidity=rigidity,
        scale_mm=scale,
    )
    output.content = result.mask
    if contour:
        contour.content = result.contour
    run.parameters |= {"force": result.force, "scale": result.scale_mm}
    run.record(result, "area_mm2", "length_mm", "iterations")
    run.summary = f"{result.length_mm:.4g} mm around {result.area_mm2:.5g} mm²"
    run.picture(lambda draw: draw.contour(image.image, result.mask, result.start))


@command("surface", FAMILY, "mva surface t2.nii.gz --init brain.nii.gz -o cavity.gii --inside cavity.nii.gz")
def surface(
    run: Run,
    image: Annotated[Source, Reads("A 3D image.")],
    output: Annotated[
        Target,
        Writes("mesh", "The surface or, under a NIfTI name, its mask.", suffixes=paths.MESHES + paths.NIFTI),
    ],
    init: Annotated[Source, Reads("A rough mask or closed mesh of the object.", ("--init",))],
    inside: Annotated[
        Target | None, Writes("mask", "The voxels inside it.", ("--inside",), labels=True)
    ] = None,
    foreground: Annotated[
        options.Foreground | None,
        typer.Option(case_sensitive=False, help="Take only edges to darker, or to brighter. Default: both."),
    ] = None,
    smoothness: Annotated[float, typer.Option(help="Scales the surface's stiffness.")] = options.SMOOTHNESS,
    cell: Annotated[
        float | None,
        typer.Option(metavar="MM", help="The width of the faces. Default: from the start's size."),
    ] = None,
    reach: Annotated[
        float | None, typer.Option(metavar="MM", help="How far to look for edges. Default: 5 to 12 voxels.")
    ] = None,
    frame: FrameOption = None,
) -> None:
    """Fit a closed, smooth surface to an object's edges (a deformable simplex mesh)."""
    result = run.checked(
        mvatools.surface,
        image.image,
        init=_start(init),
        foreground=foreground,
        smoothness=smoothness,
        cell_mm=cell,
        reach_mm=reach,
    )
    output.content = result.mask if paths.suffix(output.path) in paths.NIFTI else result.mesh
    if inside:
        inside.content = result.mask
    run.parameters |= {"cell": result.cell_mm, "reach": result.reach_mm}
    run.record(result, "on_edges")
    _record_mesh(run, result.mesh)
    run.picture(
        lambda draw: draw.stacked(
            draw.contour(image.image, result.mask, result.start), draw.shaded(result.mesh)
        )
    )


@command("mesh", FAMILY, "mva mesh brain.nii.gz -o brain.stl")
def mesh(
    run: Run,
    mask: Annotated[Source, Reads("A 3D mask or label map.")],
    output: Annotated[Target, Writes("mesh", "GIFTI, STL, PLY or VTK.", suffixes=paths.MESHES)],
    label: Annotated[
        str | None, typer.Option(metavar="N,...", help="The labels to enclose. Default: all but 0.")
    ] = None,
    smoothing: Annotated[
        int | None,
        typer.Option(metavar="ROUNDS", help="Of Taubin's smoothing. Default: enough to remove steps."),
    ] = None,
) -> None:
    """Make a closed surface of a mask, in world millimetres, and measure its area and volume."""
    from mvatools.segmentation.contours.meshing import default_smoothing

    labels = number_list(label, "--label", "2,3")
    if labels and not all(each.is_integer() for each in labels):
        raise InputError(f"--label is {label!r}; labels are whole numbers, as in 2,3.")
    run.parameters["smoothing"] = smoothing = (
        default_smoothing(mask.image.grid) if smoothing is None else smoothing
    )
    output.content = found = mvatools.mesh(
        mask.image, label=list(map(int, labels)) if labels else None, smoothing=smoothing
    )
    _record_mesh(run, found)
    run.picture(lambda draw: draw.shaded(found))


@command("brain-mask", FAMILY, "mva brain-mask t1.nii.gz -o found_brain.nii.gz")
def brain_mask(
    run: Run,
    image: Annotated[Source, Reads("An MR scan of a whole head, of any weighting.")],
    output: Annotated[Target, Writes("image", "The brain, with the CSF in and around it.", labels=True)],
    stripped: Annotated[
        Target | None, Writes("stripped", "The scan, with 0 outside the mask.", ("--stripped",))
    ] = None,
    margin: Annotated[float, typer.Option(metavar="MM", help="Move the outline outwards by this.")] = 0.0,
) -> None:
    """Find the brain in a scan of a head."""
    result = run.checked(mvatools.brain_mask, image.image, margin_mm=margin)
    output.content = result.mask
    if stripped:
        stripped.content = mvatools.calc("where(mask, scan, 0)", {"scan": image.image, "mask": result.mask})
    run.record(result, "volume_ml", "bright_fluid")
    run.summary = _size(result.mask)
    run.picture(lambda draw: draw.brain(image.image, result.mask))
