"""view, calc and edit."""

import keyword
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

import mvatools
from mvatools.cli.arguments import Reads, Source, Target, Writes, image_of, number_list, numbers, views
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core.errors import InputError, check_range
from mvatools.io import paths
from mvatools.io.staging import is_device

if TYPE_CHECKING:
    from mvatools.core.image import Image

FAMILY = "Files"
AnyImage = Annotated[Source, Reads("An image, a label map or a series.")]
Edited = Annotated[Target, Writes("image", "The result, with the same values and type.")]


@command("view", FAMILY, "mva view t1.nii.gz --overlay tissue.nii.gz -o t1.png", draws=False)
def view(
    run: Run,
    image: AnyImage,
    output: Annotated[Target, Writes("picture", "The picture.", suffixes=(".png",))],
    overlay: Annotated[
        Source | None, Reads("Labels, or a map of values, to lay over it.", ("--overlay",))
    ] = None,
    point: Annotated[
        str | None,
        typer.Option(metavar="X,Y,Z", help="Cut through here. Default: the overlay's or image's bulk."),
    ] = None,
    window: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH", help="Black and white. Default: from the data.")
    ] = None,
    volume: Annotated[int, typer.Option(help="The volume of a series, from 0.")] = 0,
) -> None:
    """Draw axial, coronal and sagittal slices, with the patient's right on the right."""
    output.content = mvatools.view(
        image.image,
        overlay=image_of(overlay),
        point=None if point is None else numbers(point, "--point", "25,-10,30"),
        window=None if window is None else numbers(window, "--window", "-100,300"),
        volume=volume,
    )
    run.summary = f"{output.content.width}x{output.content.height} pixels"


@command("calc", FAMILY, "mva calc a-b a=t1.nii.gz b=t2.nii.gz -o difference.nii.gz")
def calc(
    run: Run,
    expression: Annotated[
        str, typer.Argument(metavar="EXPRESSION", help="In quotes, such as 'where(m > 0, a / mean(a), 0)'.")
    ],
    image: Annotated[list[Source], Reads("NAME=IMAGE for each name. The first gives the grid.", named=True)],
    output: Annotated[Target, Writes("image", "float32; or a mask, for a condition; or labels.")],
) -> None:
    """Do arithmetic on images, voxel by voxel and without overflow.

    It knows + - * / // % **, comparisons, and, or, not; abs, sqrt, exp, log, log2, log10, sin, cos, tan,
    tanh, atan2, floor, ceil, round, sign, isnan, isfinite, clip, where; min and max of two values; and the
    min, max, mean, median, std and sum of a volume.
    """
    names = [each.name for each in image]
    for name in names:
        if names.count(name) > 1 or keyword.iskeyword(name):
            raise InputError(f"The name {name} is already taken; give that image another.")
    output.content = result = mvatools.calc(expression, {each.name: each.image for each in image})
    run.results = {"kind": "image" if result.labels is None else "labels", "names": names}
    run.summary = f"{run.results['kind']}, {result.data.dtype}"
    run.picture(lambda _: views().one_above_another([(names[0], image[0].image), ("Result", result)]))


def _finish(run: Run, image: Source, output: Target, result: "Image") -> None:
    output.content, run.summary = result, run.record_grid(result)
    run.picture(lambda _: views().before_and_after(image.image, result))


def _ranges(text: str) -> list[slice]:
    found = [re.fullmatch(r"\s*(\d{0,12}):(\d{0,12})\s*", part) for part in text.split(",")]
    if not all(found):
        raise InputError(
            f"--box is {text!r}; write it as in 10:90,20:100,: (a lone colon keeps an axis whole)."
        )
    return [slice(*(int(end) if end else None for end in each.groups())) for each in found if each]


@command("edit crop", FAMILY, "mva edit crop t1.nii.gz --mask brain.nii.gz --margin 5 -o small.nii.gz")
def crop(
    run: Run,
    image: AnyImage,
    output: Edited,
    box: Annotated[
        str | None, typer.Option(metavar="A:B,A:B,A:B", help="Voxel indices to keep, from 0; B is left out.")
    ] = None,
    mask: Annotated[Source | None, Reads("Keep the box around this.", ("--mask",))] = None,
    margin: Annotated[float, typer.Option(metavar="MM", help="Keep this much more on every side.")] = 0.0,
) -> None:
    """Cut an image down to a box, a mask, or by default all but its padding. No voxel moves."""
    ranges = None if box is None else _ranges(box)
    _finish(run, image, output, mvatools.crop(image.image, box=ranges, mask=image_of(mask), margin_mm=margin))


@command("edit pad", FAMILY, "mva edit pad t1.nii.gz --margin 10 -o wide.nii.gz")
def pad(
    run: Run,
    image: AnyImage,
    output: Edited,
    margin: Annotated[float | None, typer.Option(metavar="MM", help="Add this much on every side.")] = None,
    shape: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="Or pad evenly to so many voxels.")
    ] = None,
    value: Annotated[float | None, typer.Option(help="Of the new voxels. Default: 0, or air in CT.")] = None,
) -> None:
    """Add background around an image. No voxel moves."""
    sizes = number_list(shape, "--shape", "256,256,256")
    if sizes and not all(each.is_integer() for each in sizes):
        raise InputError(f"--shape is {shape!r}; it counts voxels, as in 256,256,256.")
    whole = None if sizes is None else [int(each) for each in sizes]
    _finish(run, image, output, mvatools.pad(image.image, margin_mm=margin, shape=whole, value=value))


@command("edit split", FAMILY, "mva edit split bold.nii.gz -o frame.nii.gz")
def split(
    run: Run,
    series: Annotated[Source, Reads("A 4D series.")],
    output: Annotated[Target, Writes("image", "The volumes go to STEM_0000, STEM_0001... with this suffix.")],
    volume: Annotated[
        int | None, typer.Option(help="Write only this one, from 0, under the very name.")
    ] = None,
) -> None:
    """Write each volume of a series to a file of its own."""
    volumes = mvatools.split(series.image)
    run.results = {"volumes": len(volumes), "volume_names": series.image.volume_names}
    if volume is not None:
        check_range("--volume", volume, 0, len(volumes) - 1)
        _finish(run, series, output, volumes[volume])
        return
    if output.path == paths.STREAM or is_device(output.path):
        raise InputError("A stream carries one image; pick it with --volume N, or name a file.")
    run.add_outputs(
        [
            Target(
                paths.beside(output.path, f"_{number:04}{paths.suffix(output.path)}"),
                replace(output.marker, key=f"image_{number:04}", flags=("",)),
                each,
            )
            for number, each in enumerate(volumes)
        ]
    )
    run.summary = f"{len(volumes)} volumes"
    run.picture(lambda _: views().ends_of(volumes))


@command("edit merge", FAMILY, "mva edit merge t1.nii.gz t2.nii.gz -o both.nii.gz")
def merge(
    run: Run,
    image: Annotated[list[Source], Reads("Images or series, in order. The first gives the grid.")],
    output: Annotated[Target, Writes("image", "The series, in a type that holds every value.")],
) -> None:
    """Join images into a 4D series."""
    output.content = result = mvatools.merge([each.image for each in image])
    run.summary = run.record_grid(result)
    run.picture(lambda _: views().ends_of(result.volumes()))


@command(
    "edit header", FAMILY, "mva edit header brain.nii.gz --like t1.nii.gz --name 1=brain -o fixed.nii.gz"
)
def header(
    run: Run,
    image: AnyImage,
    output: Edited,
    like: Annotated[Source | None, Reads("Copy this image's geometry.", ("--like",))] = None,
    spacing: Annotated[
        str | None, typer.Option(metavar="MM", help="The true voxel size, or one for each axis.")
    ] = None,
    origin: Annotated[str | None, typer.Option(metavar="X,Y,Z", help="Where the first voxel lies.")] = None,
    volume_seconds: Annotated[float | None, typer.Option(help="The time between a series' volumes.")] = None,
    labels: Annotated[bool, typer.Option("--labels", help="Mark the image as a label map.")] = False,
    no_labels: Annotated[bool, typer.Option("--no-labels", help="Remove that mark.")] = False,
    name: Annotated[
        list[str] | None, typer.Option(metavar="N=NAME", help="Name a label. Repeat it for others.")
    ] = None,
) -> None:
    """Correct a file's geometry or label names, and leave its voxels as they are.

    With no option it makes the qform agree with the sform.
    """
    if labels and no_labels:
        raise InputError("Give either --labels or --no-labels.")
    names = {}
    for text in name or ():
        if not (found := re.fullmatch(r"(-?\d{1,9})=(.+)", text)):
            raise InputError(f"--name is {text!r}; write it as in 1=CSF.")
        names[int(found[1])] = found[2]
    result = mvatools.edit_header(
        image.image,
        like=image_of(like),
        spacing_mm=number_list(spacing, "--spacing", "1,1,3"),
        origin=None if origin is None else numbers(origin, "--origin", "-90,-126,-72"),
        volume_seconds=volume_seconds,
        labels=labels if labels or no_labels else None,
        names=names,
    )
    _finish(run, image, output, result)
