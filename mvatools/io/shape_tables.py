"""Tables with one shape a row, and columns such as Ax, Ay, Az or x1, y1."""

import csv
import re
from pathlib import Path

import numpy as np

from mvatools.core.errors import InputError, check_choice
from mvatools.core.options import Frame
from mvatools.core.points import Points
from mvatools.io.loaded import PathLike, reading
from mvatools.io.point_files import SIGNS, number_in
from mvatools.io.tables import is_summary, lines

_HEADINGS = [r"(?P<name>.+?)[\s_.-]*(?P<axis>[xyz])", r"(?P<axis>[xyz])[\s_.-]*(?P<name>.+)"]


def read_shape_table(path: PathLike, *, frame: Frame | None = None) -> list[Points]:
    """Read one set of landmarks from each row. Columns that are no coordinates are ignored."""
    with reading(path):
        if frame is None:
            raise InputError("a table of shapes does not say its frame; give --frame ras or --frame lps.")
        check_choice("--frame", frame, Frame)
        text = lines(Path(path))
        first, delimiter, width, columns = _header(text)
        body = "\n".join(text[first + 1 :])
        if (
            delimiter != ","
            and re.search(r"\d,\d", body)
            and re.search(r"(?<![\w.])\d{1,3}\.\d{3}(?![\w.,])", body)
        ):
            raise InputError(
                "it has decimal commas, and points that may group thousands; use one decimal mark."
            )
        reader, shapes = csv.reader((f"{line}\n" for line in text[first + 1 :]), delimiter=delimiter), []
        for cells in reader:
            if not any(map(str.strip, cells)) or cells[0].startswith("#"):
                continue
            where = f"line {first + 1 + reader.line_num}"
            if any(map(str.strip, cells[width:])):
                raise InputError(f"{where} has more cells than the header.")
            if is_summary(cells):
                raise InputError(f"{where} looks like a summary, not a shape; remove it.")
            cells += [""] * width
            points = np.array(
                [[number_in(cells[at].strip(), where, delimiter) for at in each] for each in columns.values()]
            )
            shapes.append(Points(points * SIGNS[frame][: points.shape[1]], tuple(columns)))
    return shapes


def _header(text: list[str]) -> tuple[int, str, int, dict[str, list[int]]]:
    """Its line, delimiter and width, and each landmark's columns."""
    for number, line in enumerate(text[:100]):
        for delimiter, heading in ((each, heading) for each in ",;\t|" for heading in _HEADINGS):
            cells, found = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []), {}  # type: ignore[var-annotated]
            for column, cell in enumerate(cells):
                if match := re.fullmatch(heading, cell.strip().lower()):
                    found.setdefault(match["name"], {})[match["axis"]] = column
            marks = {name: axes for name, axes in found.items() if len(axes) > 1}
            if len(marks) < 3:
                continue
            if {"".join(sorted(axes)) for axes in marks.values()} not in ({"xy"}, {"xyz"}):
                raise InputError("some of its landmarks lack a column that the others have.")
            return (
                number,
                delimiter,
                len(cells),
                {name: [axes[each] for each in sorted(axes)] for name, axes in marks.items()},
            )
    raise InputError("it has no header with three landmarks or more, as in Ax, Ay, Bx, By or x1, y1, x2, y2.")
