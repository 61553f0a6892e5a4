"""Points in CSV, and in Slicer's .fcsv and .mrk.json."""

import csv
import io
import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.options import Frame
from mvatools.core.points import Points
from mvatools.io.tables import as_text, is_summary, lines

SIGNS = {"ras": np.array([1.0, 1, 1]), "lps": np.array([-1.0, -1, 1])}
_COORDINATE = re.compile(r"([xyz])[\s_.-]*\(?(ras|lps)?\)?[\s_]*[(\[]?(mm)?[)\]]?")
_TIME = re.compile(r"(activation[\s_-]*)?time([\s_-]*[(\[]?(ms|s|days?)[)\]]?)?")
_NAME_COLUMNS = ("name", "label", "landmark", "id")
_SLICER_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
_NEEDS_FRAME = "give --frame lps (as ANTs means it) or --frame ras, or head the columns x_ras, y_ras, z_ras."


@dataclass(frozen=True)
class Table:
    """A CSV file as it was read: its cells, which of them are coordinates, and in which frame."""

    header: list[str]
    rows: list[list[str]]
    columns: list[int]
    frame: str
    delimiter: str = ","


def read(path: Path, frame: Frame | None) -> Points:
    text = lines(path)
    if path.suffix.lower() == ".json":
        try:
            return _read_markups(json.loads("\n".join(text)))
        except json.JSONDecodeError as error:
            raise InputError(f"line {error.lineno} is not valid JSON: {error.msg}.") from error
    if path.suffix.lower() != ".fcsv":
        return _read_table(text, frame)
    notes = "\n".join(line for line in text if line.startswith("#"))
    system = re.search(r"CoordinateSystem\s*=\s*(\w+)", notes, re.IGNORECASE)
    stated: Any = {"0": "ras", "1": "lps"}.get(system[1], system[1].lower()) if system else frame
    columns = re.search(r"columns\s*=\s*(.*)", notes)
    if not columns or stated not in (*SIGNS, None):
        raise InputError("it lacks Slicer's columns line, or is in a frame other than RAS and LPS.")
    points = _read_table([columns[1] if columns[0] in line else line for line in text], stated)
    return Points(points.ras, points.names)


def _read_markups(document: Any) -> Points:
    found: list[Array] = []
    names = []
    if not isinstance(document, dict) or "markups" not in document:
        raise InputError("it is JSON, but not Slicer's markups.")
    for markup in document["markups"]:
        if markup.get("coordinateUnits", "mm") != "mm":
            raise InputError("its coordinates are not in millimetres.")
        for point in markup.get("controlPoints", []):
            if point.get("positionStatus", "defined") == "defined":
                where = f"point {len(found) + 1}"
                position = [number_in(str(each), where, ";") for each in point.get("position") or [""]]
                found.append(np.array(position) * SIGNS[markup.get("coordinateSystem", "LPS").lower()])
                names.append(str(point.get("label") or ""))
    if not found:
        raise InputError("it holds no points.")
    return Points(np.array(found), tuple(names) if all(names) else None)


def _read_table(text: list[str], frame: Frame | None) -> Points:
    first, delimiter, header, axes = _find_header(text)
    frames = {match[2] for match in axes.values()}
    if len(frames) > 1:
        raise InputError("its coordinate columns name different frames.")
    stated = frames.pop() or frame
    if stated is None:
        raise InputError(f"its columns do not say their frame; {_NEEDS_FRAME}")
    columns = sorted(axes, key=lambda column: axes[column][1])
    rows, values = [], []
    reader = csv.reader(
        (f"{line}\n" for line in text[first + 1 :]), delimiter=delimiter, skipinitialspace=True
    )
    for cells in reader:
        if not any(map(str.strip, cells)) or (cells[0].startswith("#") and len(cells) < len(header)):
            continue
        where = f"line {first + 1 + reader.line_num}"
        if any(map(str.strip, cells[len(header) :])) and "associatedNodeID" not in header:
            raise InputError(
                f"{where} has more cells than the header. If commas are decimal marks, use semicolons."
            )
        if is_summary(cells):
            raise InputError(f"{where} looks like a summary, not a point; remove or rename it.")
        rows.append(
            [cell.strip().replace("\n", " ") for cell in cells[: len(header)]]
            + [""] * (len(header) - len(cells))
        )
        values.append([number_in(rows[-1][column], where, delimiter) for column in columns])
    if not rows:
        raise InputError("it holds no points.")
    plain = [cell.lower() for cell in header]
    named = next((plain.index(each) for each in _NAME_COLUMNS if each in plain), None)
    names = () if named is None else tuple(row[named] for row in rows)
    ras = np.array(values) * SIGNS[stated][: len(columns)]
    return Points(
        ras, names if names and all(names) else None, stored=Table(header, rows, columns, stated, delimiter)
    )


def times_of(points: Points) -> Array:
    """The column of a point table that is headed time."""
    table = points.stored
    header = table.header if isinstance(table, Table) else []
    columns = [at for at, cell in enumerate(header) if _TIME.fullmatch(cell.lower())]
    if len(columns) != 1:
        raise InputError("it needs one column headed time, beside x_ras, y_ras and z_ras.")
    cells = [row[columns[0]] for row in table.rows]
    return np.array(
        [number_in(cell, f"point {at}", table.delimiter, "time") for at, cell in enumerate(cells, 1)]
    )


def _find_header(text: list[str]) -> tuple[int, str, list[str], dict[int, re.Match[str]]]:
    for number, line in enumerate(text[:100]):
        for delimiter in ",;\t| ":
            cells = [
                cell.strip()
                for cell in next(
                    csv.reader([line.removeprefix("#")], delimiter=delimiter, skipinitialspace=True), []
                )
            ]
            axes = {
                column: match
                for column, cell in enumerate(cells)
                if (match := _COORDINATE.fullmatch(cell.lower()))
            }
            if sorted(match[1] for match in axes.values()) in (
                ["x", "y"],
                ["x", "y", "z"],
            ) and not line.startswith("# columns"):
                if len(axes) == 2 and any(re.match(r"z($|[^a-z])", cell.lower()) for cell in cells):
                    raise InputError("its z column is headed differently from x and y.")
                return number, delimiter, cells, axes
    raise InputError(
        "it has no header line with x_ras, y_ras, z_ras (or x_lps, ..., or x, y, z with --frame)."
    )


def number_in(cell: str, where: str, delimiter: str, what: str = "coordinate") -> float:
    try:
        if math.isfinite(value := float(cell)):
            return value
    except ValueError:
        pass
    plain = cell.replace("\N{MINUS SIGN}", "-")
    if delimiter == "," and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", plain):
        raise InputError(
            f"{where} holds {cell!r}, where the comma could mark decimals or thousands; use a point."
        )
    if grouped := re.fullmatch(r"[-+]?\d{1,3}([,.'\s])\d{3}(\1\d{3})*(?!\1)[.,]\d+", plain):
        plain = plain.replace(grouped[1], "")  # with a decimal mark as well, it can only group thousands
    try:
        value = float(plain if "." in plain else plain.replace(",", "."))
    except ValueError:
        value = np.nan
    if not np.isfinite(value):
        raise InputError(f"{where} holds {cell[:20]!r} where a {what} should be.")
    return value


def write(stream: BinaryIO, points: Points, suffix: str) -> None:
    """A CSV that was read keeps its frame and its other columns."""
    names = points.names or [f"P-{number}" for number in range(1, len(points.ras) + 1)]
    if suffix == ".mrk.json":
        listed = [
            {"label": name, "position": place}
            for name, place in zip(names, (points.ras * SIGNS["lps"]).tolist())
        ]
        markup = {
            "type": "Fiducial",
            "coordinateSystem": "LPS",
            "coordinateUnits": "mm",
            "controlPoints": listed,
        }
        stream.write(json.dumps({"@schema": _SLICER_SCHEMA, "markups": [markup]}, indent=1).encode())
        return
    text, table = io.StringIO(), points.stored
    if suffix == ".fcsv":
        text.write("# Markups fiducial file version = 4.11\n# CoordinateSystem = LPS\n# columns = ")
        header = "id x y z ow ox oy oz vis sel lock label desc associatedNodeID".split()
        rows = [[str(number), "", "", "", *"0001110", name, "", ""] for number, name in enumerate(names, 1)]
        table = Table(header, rows, [1, 2, 3], "lps")
    elif (
        not isinstance(table, Table)
        or len(table.rows) != len(names)
        or len(table.columns) < 3 - points.planar
    ):
        header = ["x_ras", "y_ras", "z_ras"][: 3 - points.planar]
        rows = [[""] * len(header) + [name] * bool(points.names) for name in names]
        table = Table(header + ["name"] * bool(points.names), rows, list(range(len(header))), "ras")
    csv.writer(text, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n").writerows(
        _cells(table, points.ras * SIGNS[table.frame])
    )
    stream.write(text.getvalue().encode())


def _cells(table: Table, coordinates: Array) -> list[list[str]]:
    rows = [[as_text(cell) for cell in row] for row in (table.header, *table.rows)]
    for row, place in zip(rows[1:], coordinates):
        for column, value in zip(table.columns, place):
            row[column] = f"{value:z.6f}".rstrip("0").rstrip(".")
    return rows
