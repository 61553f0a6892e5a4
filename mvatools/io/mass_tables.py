"""Tables of marked masses, with their images beside them, and tables of a detector's marks."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.detection.masses.truth import MarkedFilm
from mvatools.io import paths
from mvatools.io.files import load
from mvatools.io.headed import find_header, headed_rows
from mvatools.io.loaded import PathLike, reading
from mvatools.io.tables import Table, lines

MAX_FILMS = 5000
_CIRCLE = ("column", "row", "radius")
_IMAGES = (*paths.RASTER, *paths.NIFTI, *paths.DICOM, ".nrrd", ".mha", ".mhd")
_EMPTY = ("", "-", "na", "n/a", "nan", "null", "none")


@dataclass(eq=False)
class Listed:
    """A film as its table gives it."""

    id: str
    table: Path
    patient: str
    masses: list[list[float]] = field(default_factory=list)

    @property
    def stem(self) -> str:
        return os.path.basename(paths.beside(self.id, ""))

    def file(self) -> str:
        """The image."""
        path = self.table.parent / self.id
        return str(path) if path.exists() else self.named([path.parent], [path.name], _IMAGES)

    def named(self, folders: Sequence[Path], stems: Sequence[str], suffixes: Sequence[str]) -> str:
        """The one file with such a name, in the first folder that has any."""
        names = {f"{stem}{suffix}".casefold() for stem in stems for suffix in suffixes}
        for folder in filter(Path.is_dir, folders):
            with reading(folder):
                found = sorted(name for name in os.listdir(folder) if name.casefold() in names)
            if len(found) > 1:
                raise InputError(
                    f"{self.table} lists {self.id}, which could be {' or '.join(found)}; keep one."
                )
            if found:
                return str(folder / found[0])
        raise InputError(
            f"{self.table} lists {self.id}, but {folders[0]} has no file such as {stems[0]}{suffixes[0]}."
        )

    def marked(self, image: Image) -> MarkedFilm:
        return MarkedFilm(image, np.array(self.masses), self.patient, self.id)


def read_truth(tables: Sequence[PathLike]) -> list[Listed]:
    """The films of all the tables, in the order of their ids."""
    films: dict[tuple[str, Path], Listed] = {}
    for table in map(Path, tables):
        with reading(table):
            rows = list(headed_rows(lines(table), ["id", *_CIRCLE]))
            if not rows:
                raise InputError("it lists no film under its header.")
            for number, row in rows:
                if not (name := row.get("id", "").removeprefix("'")):
                    raise InputError(f"line {number} has no id; every mass needs its film's.")
                patient = _patient(name, row, number, table)
                film = films.setdefault((name.casefold(), table.parent), Listed(name, table, patient))
                if film.patient != patient:
                    raise InputError(f"line {number} gives its film another patient than an earlier line.")
                film.masses += [each for each in _circle(row, number) if each not in film.masses]
                if len(films) > MAX_FILMS:
                    raise InputError(f"it goes over the limit of {MAX_FILMS:,} films.")
    return [films[key] for key in sorted(films)]


def _patient(name: str, row: dict[str, str], number: int, table: Path) -> str:
    if (key := next((key for key in row if re.fullmatch(r"patient([ _-]?id)?", key)), None)) is not None:
        if not row[key]:
            raise InputError(f"line {number} has no patient. Fill it in, or remove the column.")
        return row[key].casefold()
    if mias := re.match(r"mdb(\d{3})(?!\d)", os.path.basename(name), re.IGNORECASE):
        return f"MIAS {(int(mias[1]) + 1) // 2}"
    return str(table.parent / name.casefold())


def _circle(row: dict[str, str], number: int) -> list[list[float]]:
    """None for a normal film, or for what MIAS classes as calcifications."""
    if row.get("class", "").casefold() == "calc":
        return []
    if all(row.get(key, "").casefold() in _EMPTY for key in _CIRCLE):
        if row.get("class", "").casefold() in ("circ", "spic", "misc"):
            raise InputError(f"line {number} has a mass's class but no place. Give it, or remove the film.")
        return []
    circle = [_number(row, key, number) for key in _CIRCLE]
    if circle[2] <= 0:
        raise InputError(f"line {number} needs a radius above 0. For a normal film, leave the circle empty.")
    return [circle]


def _number(row: dict[str, str], key: str, number: int) -> float:
    text = row.get(key, "")
    if key in ("column", "row") and re.fullmatch(r"[1-9][.,]\d{3}", text):
        raise InputError(
            f"line {number} has {text!r} as its {key}, which may mean thousands. "
            "Write it without the separator, or with two decimals."
        )
    try:
        value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"line {number} has {text[:20]!r} as its {key}, where a number is needed.")
    return value


def read_marked_films(*tables: PathLike, pixel_size_mm: float | None = None) -> Iterator[MarkedFilm]:
    """The films that tables of `id`, `column`, `row` and `radius` list. Each is read when its turn comes."""
    listed = [(each, each.file()) for each in read_truth(tables)]
    return (each.marked(load(file, pixel_size_mm=pixel_size_mm).image()) for each, file in listed)


def marks_files(films: Sequence[Listed], folder: Path) -> list[str]:
    """Each film's own table of marks. The folders of its id may be left out if no other film has its name."""
    namesakes = Counter(each.stem.casefold() for each in films)
    owners: dict[str, Listed] = {}
    for film in films:
        path = Path(film.id)
        below = [part for part in path.parent.parts if part not in (path.anchor, "..")]
        folders = [folder.joinpath(*below), *[folder] * (namesakes[film.stem.casefold()] == 1)]
        file = film.named(folders, [film.stem, path.name], (".csv", ".tsv"))
        if (other := owners.setdefault(file, film)) is not film:
            raise InputError(
                f"{other.id} in {other.table} and {film.id} in {film.table} would share the marks in {file}. "
                "List them in one table, under ids that differ in their folder or name."
            )
    return list(owners)


def is_truth_of(path: PathLike, name: str) -> bool:
    """Whether a file holds no more than `truth_table` writes for that film."""
    try:
        with reading(path):
            names = find_header(lines(Path(path)), ["id"])[2]
        return names == ["id", *_CIRCLE] and [each.id for each in read_truth([path])] == [name]
    except InputError:
        return False


def read_marks(path: PathLike) -> Array:
    """Rows of column, row, radius and score. Scoring has no use for the radius, so it is left at 0."""
    with reading(path):
        rows = headed_rows(lines(Path(path)), keys := ["column", "row", "score"])
        marks = np.array([[_number(row, key, number) for key in keys] for number, row in rows])
    return np.insert(marks.reshape(-1, 3), 2, 0, axis=1)


def truth_table(name: str, masses: Array) -> Table:
    return Table(
        ["id", *_CIRCLE], [{"id": name, **dict(zip(_CIRCLE, each))} for each in masses.tolist() or [[]]]
    )
