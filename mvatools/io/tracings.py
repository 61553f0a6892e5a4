"""Tables of retinal boundaries: `column`, then each boundary's row, all counted from 1."""

import csv
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.messages import warn
from mvatools.detection.oct.tracing import Tracing, check_names
from mvatools.io import tables
from mvatools.io.headed import data_lines, find_header
from mvatools.io.loaded import PathLike, reading

MAX_PLACES = 2**22  # B-scans times columns
_PLACES = ("slice", "column")
_UNTRACED = ("", "nan", "na", "n/a", "#n/a", "null")


def read_tracing(path: PathLike) -> Tracing:
    """Read the boundaries traced in a B-scan, or with a `slice` column in a volume."""
    with reading(path):
        text = tables.lines(Path(path))
        first, delimiter, header = find_header(text, ["column"], ", as in column,ILM,BM")
        keys = [cell.lower() for cell in header]
        places = [keys.index(key) for key in _PLACES if key in keys]
        lines = list(data_lines(text, first, delimiter, header))
        for number, cells in lines:
            if any(header[len(cells) :]):
                raise InputError(f"line {number} has {len(cells)} cells, and the header has {len(header)}.")
        boundaries = [index for index, key in enumerate(keys) if key and index not in places]
        for index in [each for each in boundaries if _is_remarks([cells[each] for _, cells in lines])]:
            warn(f"{path}: column {index + 1} of the table holds words, so it is not taken as a boundary.")
            boundaries.remove(index)
        check_names(names := [header[index] for index in boundaries])
        traced: dict[tuple[int, ...], list[float]] = {}
        for number, cells in lines:
            place = [_number(cells[index], number) for index in places]
            if not all(each.is_integer() and each >= 1 for each in place):
                raise InputError(
                    f"line {number} needs a whole column number; columns and slices count from 1."
                )
            if (key := tuple(int(each) - 1 for each in place)) in traced:
                raise InputError(f"line {number} repeats a column; a volume's table needs a 'slice' column.")
            traced[key] = [_number(cells[index], number) - 1 for index in boundaries]
            if any(row <= -1 for row in traced[key]):
                raise InputError(f"line {number} has a row of 0 or less; count from 1, and leave gaps empty.")
        if not traced:
            raise InputError("it has no line under its header.")
        shape = [max(each) + 1 for each in zip(*traced)]
        if math.prod(shape) > MAX_PLACES:
            raise InputError(f"it spans over {MAX_PLACES:,} columns, the limit.")
        rows = np.full((*shape, len(names)), np.nan)
        rows[tuple(zip(*traced))] = list(traced.values())
        return Tracing(tuple(names), rows)


def _is_remarks(cells: list[str]) -> bool:
    written = [cell for cell in cells if cell.lower() not in _UNTRACED]
    return bool(written) and all(cell[0].isalpha() for cell in written)


def _number(cell: str, line: int) -> float:
    """A comma in a cell is a decimal comma."""
    if cell.lower() in _UNTRACED:
        return math.nan
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d\d?)?", cell):
        raise InputError(f"line {line} holds {cell[:20]!r}, which is not a number.")
    return float(cell.replace(",", "."))


def write_columns(stream: BinaryIO, path: str, names: Sequence[str], values: Array, digits: int = 2) -> None:
    """A line for each column of each B-scan."""
    text = io.StringIO()
    table = csv.writer(text, delimiter="\t" if path.lower().endswith(".tsv") else ",", lineterminator="\n")
    table.writerow([*_PLACES[3 - values.ndim :], *map(tables.as_text, names)])
    for place in np.ndindex(values.shape[:-1]):
        cells = ["" if math.isnan(each) else f"{each:.{digits}f}" for each in values[place].tolist()]
        table.writerow([*(each + 1 for each in place), *cells])
    stream.write(text.getvalue().encode())
