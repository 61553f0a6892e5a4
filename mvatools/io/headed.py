"""Tables whose columns are found by name, as people save them."""

import csv
from collections.abc import Iterator, Sequence

from mvatools.core.errors import InputError

TITLE_LINES = 50


def column_key(name: str) -> str:
    """Columns and placeholders match whatever their case and outer spaces."""
    return " ".join(name.split()).casefold()


def headed_rows(
    text: list[str], columns: Sequence[str], purpose: str = ""
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and cells. `purpose` is added to the name of a missing column."""
    first, delimiter, names = find_header(text, columns, purpose)
    header = [*map(column_key, names)]
    if repeated := [key for key in columns if header.count(key) > 1]:
        raise InputError(f"two of its columns are headed {repeated[0]!r}.")
    for number, cells in data_lines(text, first, delimiter, names):
        row = dict(zip(header, cells))
        if any("\n" in row.get(key, "") or "\0" in row.get(key, "") for key in columns):
            raise InputError(f"a value that ends on line {number} holds a line break; check its quotes.")
        yield number, row


def data_lines(
    text: list[str], first: int, delimiter: str, names: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line under a header, less rules, remarks and repeats of the header."""
    header = [*map(column_key, names)]
    reader = csv.reader(
        (f"{line}\n" for line in text[first + 1 :]), delimiter=delimiter, skipinitialspace=True
    )
    for cells in reader:
        cells, number = [cell.strip() for cell in cells], first + 1 + reader.line_num
        if (
            not any(cell.strip("-:") for cell in cells)
            or cells[0].startswith("#")
            or [*map(column_key, cells)] == header
        ):
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"line {number} has more cells than the header; quote a value that holds {delimiter!r}."
            )
        yield number, cells


def find_header(text: list[str], columns: Sequence[str], purpose: str = "") -> tuple[int, str, list[str]]:
    """The index of the first line that names all the columns, its separator, and its cells."""
    nearest: list[str] = []
    for first, line in enumerate(text[:TITLE_LINES]):
        splits = {
            delimiter: [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            for delimiter in ",\t;|"
        }
        for delimiter, names in sorted(splits.items(), key=lambda each: -len(each[1])):
            header = [*map(column_key, names)]
            if any(header) and set(columns) <= set(header):
                # One column has no separator, so its values may hold any.
                return first, delimiter if len(header) > 1 else "\x1f", names
            nearest = max(nearest, header, key=lambda each: (len(set(columns) & set(each)), len(each)))
    missing = next((key for key in columns if key not in nearest), "id")
    raise InputError(
        f"it has no column {missing!r}{purpose.format(missing)}. Its first row must name the columns."
    )
