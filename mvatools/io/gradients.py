"""Diffusion gradients: FSL's .bval and .bvec, and MRtrix's table."""

import re
from pathlib import Path

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.io.loaded import PathLike, reading
from mvatools.io.tables import lines


def read_gradients(path: PathLike) -> Array:
    """The rows of numbers in a .bval, .bvec or MRtrix gradient file. Titles and comments are skipped."""
    rows: list[list[float]] = []
    with reading(path):
        for number, line in enumerate(lines(Path(path)), 1):
            line = line.partition("#")[0].replace("\N{MINUS SIGN}", "-").replace('"', "").strip(" \t;,")
            if "." not in line and re.search(r"[^,\s][;\s]", line):  # then commas mark decimals
                line = re.sub(r"(?<=\d),(?=\d)", ".", line)
            try:
                values = [float(cell) for cell in re.split(r"[\s,;|]+", line) if cell]
            except ValueError:
                if rows:
                    raise InputError(f"line {number} holds more than numbers.") from None
                if sorted(axes := re.findall(r"\b[xyz]\b", line.lower())) != axes:
                    raise InputError("its columns are not in the order x, y, z.") from None
                continue
            if values and rows and len(values) != len(rows[0]):
                raise InputError(
                    f"line {number} has {len(values)} numbers, and the first has {len(rows[0])}."
                )
            rows += [values] * bool(values)
        if not rows:
            raise InputError("no line holds numbers alone.")
    return np.array(rows)
