"""The small text files around images: label names, projection angles, tables of numbers."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array

MAX_BYTES = 64 * 2**20
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FORMULA_STARTS = ("=", "+", "-", "@")


def lines(path: Path) -> list[str]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is over the limit of {MAX_BYTES >> 20} MB for a text file.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8 text; save it as UTF-8.") from error
    return ["" if line.startswith("```") else line for line in text.splitlines()]


def as_text(cell: str) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell) else cell


@dataclass(frozen=True, eq=False)
class NumberTable:
    columns: Sequence[str]
    rows: Array

    def write(self, stream: BinaryIO, delimiter: str) -> None:
        np.savetxt(
            stream,
            self.rows.round(5) + 0,
            "%.5f",
            delimiter,
            header=delimiter.join(self.columns),
            comments="",
        )


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of text and numbers, by column. A row need not have every column."""

    columns: list[str]
    rows: Sequence[Mapping[str, Any]] = field(repr=False)

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Any]]) -> "Table":
        return cls(list(dict.fromkeys(key for row in rows for key in row)), rows)

    def write(self, stream: BinaryIO, delimiter: str) -> None:
        text = io.StringIO()
        table = csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        lists: list[list[Any]] = [[row.get(key) for key in self.columns] for row in self.rows]
        for cells in [self.columns, *lists]:
            table.writerow([as_text(each) if isinstance(each, str) else each for each in cells])
        stream.write(text.getvalue().encode(errors="replace"))


def read_label_table(path: Path) -> tuple[list[str], dict[int, str]] | None:
    """The columns and the names of a table with `index` and `name`; None for any other table."""
    text = lines(path)
    for first, line in enumerate(text):
        for delimiter in "\t,;":
            columns = [cell.strip().strip('"').lower() for cell in line.split(delimiter)]
            if {"index", "name"} <= set(columns):
                return [*filter(None, columns)], _names(text, first, columns, delimiter)
    return None


def _names(text: list[str], header: int, columns: list[str], delimiter: str) -> dict[int, str]:
    names = {}
    reader = csv.reader((f"{line}\n" for line in text[header + 1 :]), delimiter=delimiter)
    for number, cells in enumerate(reader, header + 2):
        row = dict(zip(columns, (" ".join(cell.split()) for cell in cells)))
        if not any(row.values()) or cells[0].startswith("#"):
            continue
        whole = re.fullmatch(r"([-+]?\d+)([.,]0*)?", row.get("index", ""))
        if not whole or "name" not in row:
            raise InputError(f"line {number} needs a whole number as its index, and a name.")
        names[int(whole[1])] = row["name"]
    return names


def write_label_table(stream: BinaryIO, names: Mapping[int, str]) -> None:
    text = io.StringIO()
    table = csv.writer(text, delimiter="\t", lineterminator="\n")
    table.writerow(["index", "name"])
    for index, name in sorted(names.items()):
        table.writerow([index, as_text(name)])
    stream.write(text.getvalue().encode())


def read_angles(path: Path) -> Array:
    """Degrees in one column or one row. Titles above them, comments and empty lines are skipped."""
    rows: list[list[str]] = []
    for number, line in enumerate(lines(path), 1):
        line = line.partition("#")[0].replace("\N{MINUS SIGN}", "-").strip(" \t;,")
        # A line's only comma is a decimal comma, and so are commas between semicolons.
        if ";" in line or (line.count(",") == 1 and not re.search(r"[.\s]", line)):
            line = line.replace(",", ".")
        cells = [cell for cell in re.split(r"[\s,;\"°\[\]]+", line) if cell]
        if odd := [cell for cell in cells if not _NUMBER.fullmatch(cell)]:
            if rows:
                raise InputError(f"line {number} holds {odd[0][:20]!r}, which is not an angle.")
        elif cells:
            rows.append(cells)
    if not rows:
        raise InputError("no line holds numbers alone; give one angle a line, in degrees.")
    if len(rows) > 1 and max(map(len, rows)) > 1:
        raise InputError("it has several columns; give the angles alone, one a line.")
    return np.array([cell for row in rows for cell in row], np.float64)


def is_summary(cells: Sequence[str]) -> bool:
    """Whether a row is the total or the mean that spreadsheets carry under their data."""
    return cells[0].strip().lower() in ("total", "sum", "mean", "average")
