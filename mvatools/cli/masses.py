"""masses, and phantom mammogram."""

import hashlib
import os
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import Reads, Seed, Source, Target, Writes
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError
from mvatools.core.messages import track
from mvatools.io import paths

if TYPE_CHECKING:
    from mvatools.detection.masses.truth import MarkedFilm
    from mvatools.io.mass_tables import Listed

FAMILY = "Detection"
_TABLES = (".csv", ".tsv")
Truth = Annotated[
    list[Source],
    Reads(
        "A table of id, column, row, radius and perhaps patient, with the images beside it.", preload=False
    ),
]
Without = Annotated[
    str | None,
    typer.Option(metavar="PART,PART...", help="Leave out parts, such as 2dpca, to measure their worth."),
]


def _pictures() -> Any:
    return import_module("mvatools.qc.masses")


def _parts(without: str | None) -> list[str]:
    return (without or "").lower().replace(",", " ").split()


def _listed(truth: list[Source]) -> list["Listed"]:
    from mvatools.io.mass_tables import read_truth

    return read_truth([each.text for each in truth])


def _inputs(run: Run, key: str, files: list[str], *, described: bool = True) -> list[Source]:
    marker = Reads("", preload=False, described=described)
    sources = [Source(f"{key}_{number}", file, marker) for number, file in enumerate(files, 1)]
    for source in sources:
        run.add_input(source)
    return sources


def _films(run: Run, listed: list["Listed"]) -> Iterator["MarkedFilm"]:
    sources = _inputs(run, "film", [each.file() for each in listed])
    for each, source in track(list(zip(listed, sources)), "Searching films"):
        run.load(source)
        yield each.marked(source.image)
        run.release(source)


@command("masses train", FAMILY, "mva masses train films.csv -o detector.npz")
def train(
    run: Run,
    truth: Truth,
    output: Annotated[Target, Writes("model", "The model, as plain arrays.", suffixes=(".npz",))],
    without: Without = None,
) -> None:
    """Learn to find masses from mammograms on which they are circled."""
    films = _films(run, _listed(truth))
    output.content = model = run.checked(mvatools.masses_train, films, without=_parts(without))
    run.parameters["penalty"] = model.ranking.penalty
    run.record(model, "masses", "masses_proposed", "weights")
    run.results |= {"films": len(model.checksums), "eigenmasses": len(model.template.shares)}
    run.summary = f"learned from {model.masses_proposed} masses in {len(model.checksums)} films"
    run.picture(lambda _: _pictures().learned(model))


@command(
    "masses detect",
    FAMILY,
    "mva masses detect film1.nii.gz --model masses.npz -o marks.csv --outlines outlines.nii.gz",
)
def detect(
    run: Run,
    image: Annotated[Source, Reads("A mammogram.")],
    output: Annotated[
        Target, Writes("marks", "column, row, radius (in pixels) and score, best first.", suffixes=_TABLES)
    ],
    model: Annotated[Source, Reads("From masses train.", ("--model",), preload=False)],
    outlines: Annotated[
        Target | None,
        Writes("outlines", "Each mark's region, numbered by rank.", ("--outlines",), labels=True),
    ] = None,
    regions: Annotated[
        Target | None, Writes("regions", "Labels: 1 breast, 2 pectoral muscle.", ("--regions",), labels=True)
    ] = None,
    most: Annotated[int, typer.Option(help="The most marks to give.")] = options.MASS_MARKS,
) -> None:
    """Mark and outline the places likeliest to be masses. Normal films get marks too, with low scores."""
    from mvatools.detection.masses.detecting import MARK_COLUMNS
    from mvatools.io.tables import NumberTable

    result = mvatools.masses_detect(
        image.image, mvatools.read_model(model.text, mvatools.MassModel), most=most
    )
    output.content = NumberTable(MARK_COLUMNS, result.marks)
    if outlines:
        outlines.content = result.labels()
    if regions:
        regions.content = result.regions()
    run.results = {"marks": [dict(zip(MARK_COLUMNS, each)) for each in result.marks.tolist()]}
    run.record(result.film, "breast_mm2", "muscle_mm2")
    run.summary = f"{len(result.marks)} marks, the best scoring {result.marks[:, 3].max(initial=0):.2f}"
    run.picture(lambda _: _pictures().marks(image.image, result))


@command("masses froc", FAMILY, "mva masses froc films.csv -o froc.csv")
def froc(
    run: Run,
    truth: Truth,
    output: Annotated[Target, Writes("curve", "The curve; --qc plots it.", suffixes=_TABLES)],
    model: Annotated[
        Source | None,
        Reads("Try this model. Default: cross-validate by patient.", ("--model",), preload=False),
    ] = None,
    marks: Annotated[
        Source | None,
        Reads(
            "Score these marks: ID.csv for each film.", ("--marks",), "FOLDER", preload=False, described=False
        ),
    ] = None,
    folds: Annotated[
        int | None, typer.Option(help="Default: one for each patient, or 10 if there are over 25.")
    ] = None,
    without: Without = None,
    seed: Seed = options.SEED,
) -> None:
    """Measure the share of masses found against false marks a film, with its interval."""
    from mvatools.detection.masses.froc import CURVE_COLUMNS
    from mvatools.detection.masses.training import try_model
    from mvatools.io.loaded import file_sha256
    from mvatools.io.mass_tables import marks_files, read_marks
    from mvatools.io.tables import NumberTable

    if bool(model) + bool(marks) + (folds is not None or without is not None) > 1:
        raise InputError("Give --model, or --marks, or the options of cross-validation (--folds, --without).")
    listed = _listed(truth)
    if marks:
        files = marks_files(listed, Path(marks.text))
        # They are named after the films, and so perhaps after patients: the report gets only their hash.
        found = [read_marks(each.text) for each in _inputs(run, "marks", files, described=False)]
        run.parameters["marks_sha256"] = hashlib.sha256("".join(map(file_sha256, files)).encode()).hexdigest()
    elif model:
        found = try_model(_films(run, listed), mvatools.read_model(model.text, mvatools.MassModel))
    else:
        held_out = mvatools.masses_cross_validate(_films(run, listed), folds=folds, without=_parts(without))
        found, run.parameters["folds"] = held_out.marks, held_out.folds
    masses, patients = [each.masses for each in listed], [each.patient for each in listed]
    result = mvatools.masses_froc(found, masses, patients, seed=seed)
    output.content = NumberTable(CURVE_COLUMNS, result.curve)
    run.record(result, "films", "patients", "masses", "points")
    point = next(each for each in result.points if each["false_marks_per_film"] == 2)
    run.summary = (
        f"{point['sensitivity']:.0%} ({point['low']:.0%} to {point['high']:.0%}) of {result.masses} masses "
        f"at 2 false marks a film, in {result.films} films of {result.patients} patients"
    )
    run.picture(lambda _: _pictures().curve(result))


@command("phantom mammogram", "Imaging", "mva phantom mammogram --masses 2 --seed 1 -o film.nii.gz")
def mammogram(
    run: Run,
    output: Annotated[
        Target, Writes("image", "The film, with values from 0 to 255.", suffixes=paths.NIFTI + paths.RASTER)
    ],
    truth: Annotated[
        Target | None,
        Writes(
            "truth", "Its masses, as masses train reads them.", ("--truth",), _TABLES, ".csv", needed=False
        ),
    ] = None,
    labels: Annotated[
        Target | None, Writes("labels", "1 breast, 2 pectoral muscle, 3 mass.", ("--labels",), labels=True)
    ] = None,
    masses: Annotated[int, typer.Option(help="0 makes a normal film.")] = options.PHANTOM_MASSES,
    contrast: Annotated[
        float, typer.Option(help="A mass's peak, in deviations of the texture.")
    ] = options.MASS_CONTRAST,
    spacing: Annotated[
        float, typer.Option(metavar="MM", help="The pixel size.")
    ] = options.MAMMOGRAM_SPACING_MM,
    seed: Seed = options.SEED,
) -> None:
    """Make an oblique mammogram with masses, texture and lines. Each seed is another person."""
    from mvatools.io.mass_tables import is_truth_of, truth_table

    phantom = mvatools.mammogram_phantom(masses=masses, contrast=contrast, spacing_mm=spacing, seed=seed)
    output.content = phantom.film.image
    if truth:
        name = paths.beside(os.path.relpath(output.path, os.path.dirname(truth.path) or "."), "")
        is_default = truth.path == paths.beside(output.path, ".csv")
        if is_default and os.path.isfile(truth.path) and not is_truth_of(truth.path, name):
            raise InputError(
                f"{truth.path} holds more than this film's masses, and would be overwritten. "
                "Rename the output, or give --truth another file."
            )
        truth.content = truth_table(name, phantom.film.masses)
    if labels:
        labels.content = phantom.labels
    run.record(phantom.film, "masses")
    run.picture(lambda _: _pictures().truth(phantom.film))
