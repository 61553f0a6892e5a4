"""oct, and phantom oct."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from importlib import import_module
from statistics import fmean, median
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import Reads, Seed, Source, Target, Writes
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError, ResultError
from mvatools.io import paths

if TYPE_CHECKING:
    from mvatools.core.grid import Array

FAMILY = "Detection"
_IMAGES = (*paths.RASTER, *paths.NIFTI, *paths.DICOM)


def _table(key: str, text: str) -> Writes:
    return Writes(key, text, (f"--{key}",), (".csv", ".tsv"))


def _pictures() -> Any:
    return import_module("mvatools.qc.oct")


def _check_pixel_size(run: Run) -> None:
    from mvatools.detection.oct.frames import ROW_SIZES_MM

    (least, most), size = ROW_SIZES_MM, run.parameters.get("pixel_size")
    if size and not least <= size <= most:
        raise InputError(
            f"--pixel-size is {size:g}, but an OCT scan's rows are {least:g} to {most:g} mm deep. "
            "Give millimetres: 3.9 micrometres is 0.0039."
        )


def _is_table(source: Source) -> bool:
    return paths.suffix(source.text) in (".csv", ".tsv", ".txt")


def _by_column(target: Target, names: Sequence[str], values: "Array", digits: int) -> None:
    from mvatools.io.tracings import write_columns

    target.content = {target.path: lambda stream: write_columns(stream, target.path, names, values, digits)}


@command("oct train", FAMILY, "mva oct train eye.nii.gz,eye.csv --steps 80 -o new_retina.npz")
def train(
    run: Run,
    scan: Annotated[
        list[list[Source]],
        Reads("IMAGE,CSV for each traced B-scan or volume.", preload=False, joined=True),
    ],
    output: Annotated[Target, Writes("model", "The model, as plain arrays.", suffixes=(".npz",))],
    modes: Annotated[int, typer.Option(help="Of the shape prior.")] = options.OCT_MODES,
    steps: Annotated[
        int | None, typer.Option(help="Of gradient descent. Default: 40 a B-scan, from 1500 to 6000.")
    ] = None,
    seed: Seed = options.SEED,
) -> None:
    """Learn the look and shape of retinal layers from traced OCT scans."""
    _check_pixel_size(run)
    scan = [sorted(files, key=_is_table) for files in scan]
    if any(
        len(files) != 2 or _is_table(files[0]) or paths.suffix(files[1].text) in _IMAGES for files in scan
    ):
        raise InputError("Give each scan with its tracing, joined by a comma: scan.png,scan.csv.")
    for image, _ in scan:
        run.load(image)
    examples = [(image.image, mvatools.read_tracing(table.text)) for image, table in scan]
    titles = [table.text for _, table in scan]
    output.content = model = run.checked(
        mvatools.oct_train, examples, modes=modes, steps=steps, seed=seed, titles=titles
    )
    run.parameters["steps"] = model.steps
    errors = model.training_errors
    run.results = {"boundaries": model.names, "row_mm": model.row_mm, "training_error_pixels": errors}
    run.summary = (
        f"{len(model.names)} boundaries, {fmean(errors):.2f} pixels from {len(errors)} traced B-scans"
    )

    def picture(_: Any) -> Any:
        try:
            found = mvatools.oct_segment(examples[0][0], model)
        except ResultError as error:  # the model has had its own check
            found = error.result
        return _pictures().segmented(found, "The model on its first training scan")

    run.picture(picture)


@command(
    "oct segment",
    FAMILY,
    "mva oct segment eye.nii.gz --model retina.npz -o layers.nii.gz --boundaries found.csv",
)
def segment(
    run: Run,
    image: Annotated[Source, Reads("A B-scan, or a volume of them.")],
    output: Annotated[Target, Writes("image", "The layers, numbered from the vitreous down.", labels=True)],
    model: Annotated[Source, Reads("From oct train.", ("--model",), preload=False)],
    boundaries: Annotated[
        Target | None, _table("boundaries", "Each boundary's row, laid out as for training.")
    ] = None,
    uncertainty: Annotated[
        Target | None, _table("uncertainty", "Each boundary's standard deviation, in pixels.")
    ] = None,
    thickness: Annotated[
        Target | None,
        _table("thickness", "Each layer's thickness: in mm if known, else in pixels. Empty if unclear."),
    ] = None,
    windows: Annotated[Target | None, _table("windows", "The columns flagged as drusen or oedema.")] = None,
    no_search: Annotated[
        bool, typer.Option("--no-search", help="One shape prior for the whole width, and no flags.")
    ] = False,
) -> None:
    """Find the layers of the retina in an OCT scan, and flag drusen and oedema."""
    from mvatools.detection.oct.segmentation import Finding
    from mvatools.io.tables import Table

    _check_pixel_size(run)
    trained = mvatools.read_model(model.text, mvatools.OctModel)
    result = run.checked(mvatools.oct_segment, image.image, trained, search=not no_search)
    output.content, row_mm = result.labels, result.frame.row_mm
    if boundaries:
        boundaries.content = result.boundaries
    if uncertainty:
        _by_column(uncertainty, trained.names, result.sd, 2)
    if thickness:
        names = [f"{layer.name} ({'mm' if row_mm else 'pixels'})" for layer in result.layers]
        _by_column(thickness, names, result.thickness * (row_mm or 1), 5 if row_mm else 2)
    if windows:
        windows.content = Table([each.name for each in fields(Finding)], list(map(asdict, result.windows)))
    run.record(result, "layers", "windows")
    run.results |= {
        "median_sd_pixels": median(result.sd.flat),
        "unclear_share": result.unclear.mean(),
        "row_mm": row_mm,
    }
    run.summary = f"{len(trained.names)} boundaries, {len(result.windows)} flagged windows"
    if unclear := result.unclear.sum():
        run.summary += f", {unclear} unclear columns"
    run.picture(lambda _: _pictures().segmented(result))


@command("phantom oct", "Imaging", "mva phantom oct --druse 12 --seed 1 -o scan.nii.gz --boundaries scan.csv")
def phantom(
    run: Run,
    output: Annotated[
        Target, Writes("image", "The scan, with values from 0 to 255.", suffixes=paths.NIFTI + paths.RASTER)
    ],
    boundaries: Annotated[Target | None, _table("boundaries", "The true boundaries, for oct train.")] = None,
    labels: Annotated[Target | None, Writes("labels", "The true layers.", ("--labels",), labels=True)] = None,
    columns: Annotated[int, typer.Option(help="A-scans in a B-scan.")] = options.OCT_COLUMNS,
    rows: Annotated[int, typer.Option(help="Pixels in depth, of 3.9 micrometres.")] = options.OCT_ROWS,
    slices: Annotated[int, typer.Option(help="B-scans.")] = 1,
    druse: Annotated[float, typer.Option(metavar="ROWS", help="Plant a druse of this height.")] = 0.0,
    oedema: Annotated[float, typer.Option(metavar="ROWS", help="Plant a swelling of this height.")] = 0.0,
    seed: Seed = options.SEED,
) -> None:
    """Draw a speckled OCT scan through the fovea. Each seed is another eye."""
    eye = mvatools.oct_phantom(
        columns=columns, rows=rows, slices=slices, druse=druse, oedema=oedema, seed=seed
    )
    output.content = eye.image
    if boundaries:
        boundaries.content = eye.boundaries
    if labels:
        labels.content = eye.labels
    run.record(eye, "lesions")
    run.summary = run.record_grid(eye.image)
    middle = slices // 2
    run.picture(
        lambda _: _pictures().b_scan(
            eye.image.data.reshape(columns, rows, slices)[..., middle],
            eye.boundaries.rows.reshape(slices, columns, -1)[middle],
            "True boundaries and lesions",
            [each for each in eye.lesions if each.slice == middle + 1],
        )
    )
