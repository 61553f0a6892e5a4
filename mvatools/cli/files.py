"""info, convert and warmup."""

from typing import Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import FrameOption, Reads, Source, Target, Writes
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
    run: Run,
    file: Annotated[
        list[Source], Reads("Images, DICOM folders, transforms, points or meshes.", preload=False)
    ],
    frame: FrameOption = None,
) -> None:
    """Print each file's format, geometry and range of values, or list a folder's DICOM series."""
    run.results, run.summary = {"files": []}, ""
    for source in file:
        run.load(source, listing="several")
        assert source.loaded
        facts = source.loaded.facts()
        run.results["files"].append(facts)
        run.table += [["file", source.text], *([key, _text(facts[key])] for key in facts if key != "series")]
        if "series" in facts and source.loaded.study:
            run.table += _series_table(
                facts["series"], [each.description for each in source.loaded.study.series]
            )
        run.release(source)


def _series_table(series: list[dict[str, Any]], descriptions: list[str]) -> list[list[str]]:
    """Descriptions are free text, so they are shown but stay out of the report."""
    columns = ["id", "patient", "modality", "files", "shape", "spacing_mm", "orientation", "echo_ms"]
    return [["series", *columns, "description", "problem"]] + [
        ["series", *(_text(each.get(key)) for key in columns), description, each.get("problem", "")]
        for each, description in zip(series, descriptions)
    ]


@command("convert", FAMILY, "mva convert t1.nii.gz --orient LPS -o t1_lps.nii.gz")
def convert(
    run: Run,
    image: Annotated[Source, Reads("Any image that mva reads.", preload=False)],
    output: Annotated[
        Target,
        Writes(
            "image",
            "NIfTI, PNG, TIFF or, with --like, DICOM SEG.",
            suffixes=paths.NIFTI + paths.RASTER + paths.SEG,
        ),
    ],
    series: Annotated[
        str | None, typer.Option(metavar="ID", help="One of several DICOM series, as 'mva info' lists them.")
    ] = None,
    orient: Annotated[
        str | None, typer.Option(metavar="RAS", help="Store the axes in this order. No voxel moves.")
    ] = None,
    like: Annotated[
        Source | None,
        Reads("The DICOM series that the labels belong to.", ("--like",), "FOLDER", preload=False),
    ] = None,
) -> None:
    """Store an image in another format or axis order, keeping its values. DICOM gets a BIDS sidecar."""
    paths.check_seg_target(output.path, like is not None)
    from mvatools.io.writing import conversion, oriented

    chosen = like or image
    chosen.text = paths.with_series(chosen.text, series)
    run.load(image)
    if like:
        run.load(like, listing="always")
    assert image.loaded
    stored = oriented(image.image, orient)
    output.content = conversion(output.path, stored, image.loaded, like.loaded if like else None)
    run.results = {"shape": stored.data.shape, "orientation": stored.grid.orientation}
    run.summary = f"{'x'.join(map(str, stored.data.shape))}, {stored.grid.orientation}"
    run.picture(lambda draw: draw.overview(stored, "Converted image"))


@command("warmup", FAMILY, "mva warmup", draws=False)
def warmup(run: Run) -> None:
    """Compile every command's loops for this machine now, in place of on first use."""
    folder = mvatools.warmup()
    if folder is None:
        raise InputError("There is nowhere to keep compiled code. Set NUMBA_CACHE_DIR to a writable folder.")
    run.results, run.summary = {"cache": str(folder)}, f"compiled into {folder}"
