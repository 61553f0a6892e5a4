"""info, convert and warmup."""

from typing import Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import Reads, Source, Target, Writes
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core.errors import InputError
from mvatools.io import paths

FAMILY = "Files"


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {each}" for key, each in value.items())
    if isinstance(value, list):
        return ("; " if value and isinstance(value[0], list) else " ").join(map(_text, value))
    return "n/a" if value is None else f"{value:z.6g}" if isinstance(value, float) else str(value)


@command("info", FAMILY, "mva info t1.nii.gz", draws=False)
def info(
    run: Run, file: Annotated[list[Source], Reads("Images, DICOM folders or transforms.", preload=False)]
) -> None:
    """Print each file's format, geometry and range of values."""
    from mvatools.io.description import describe

    run.results, run.summary = {"files": []}, ""
    for source in file:
        run.load(source)
        assert source.loaded
        facts = describe(source.loaded.content, source.loaded.format)
        run.results["files"].append(facts)
        run.table += [["file", source.text], *([key, _text(value)] for key, value in facts.items())]
        run.release(source)


@command("convert", FAMILY, "mva convert t1.nii.gz --orient LPS -o t1_lps.nii.gz")
def convert(
    run: Run,
    image: Annotated[Source, Reads("Any image that mva reads.")],
    output: Annotated[Target, Writes("image", "NIfTI, PNG or TIFF.", suffixes=paths.NIFTI + paths.RASTER)],
    orient: Annotated[
        str | None, typer.Option(metavar="RAS", help="Store the axes in this order. No voxel moves.")
    ] = None,
) -> None:
    """Store an image in another format or axis order, keeping its values and their type."""
    output.content = image.image if orient is None else mvatools.reorient(image.image, orient)
    grid = output.content.grid
    run.results = {"shape": output.content.data.shape, "orientation": grid.orientation}
    run.summary = f"{'x'.join(map(str, output.content.data.shape))}, {grid.orientation}"
    run.picture(lambda draw: draw.overview(output.content, "Converted image"))


@command("warmup", FAMILY, "mva warmup", draws=False)
def warmup(run: Run) -> None:
    """Compile every command's loops for this machine now, in place of on first use."""
    folder = mvatools.warmup()
    if folder is None:
        raise InputError("There is nowhere to keep compiled code. Set NUMBA_CACHE_DIR to a writable folder.")
    run.results, run.summary = {"cache": str(folder)}, f"compiled into {folder}"
