"""Films with their known masses, and the rule for a hit."""

import zlib
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.layout import Layout


@dataclass(frozen=True, eq=False)
class MarkedFilm:
    """A mammogram, and the column, row and radius in pixels of a circle around each of its masses.

    Films with the same `patient` stay on one side of every split. Without one, a film stands alone.
    """

    image: Image
    masses: Array = field(default_factory=lambda: np.empty((0, 3)))
    patient: str | None = None
    name: str = ""  # for error messages

    def __post_init__(self) -> None:
        object.__setattr__(self, "masses", circles(self.masses))


def number_rows(values: ArrayLike, width: int, meaning: str) -> Array:
    rows = np.asarray(values, np.float64)
    if rows.size and (rows.shape[1:] != (width,) or not np.isfinite(rows).all()):
        raise InputError(f"Give a row of {width} finite numbers for each {meaning}.")
    return rows.reshape(-1, width)


def circles(masses: ArrayLike) -> Array:
    rows = number_rows(masses, 3, "mass: its column, row and radius")
    if (rows[:, 2] <= 0).any():
        raise InputError("The radius of a mass must be above 0.")
    return rows


def hits(pixels: Array, masses: Array) -> Array:
    """For each (column, row), the nearest mass whose circle holds it, or -1."""
    distances = np.linalg.norm(pixels[:, None, :2] - masses[:, :2], axis=2)
    inside = np.where(distances <= masses[:, 2], distances, np.inf)
    return np.c_[np.full(len(pixels), np.finfo(float).max), inside].argmin(axis=1) - 1


def checksum(image: Image) -> int:
    return zlib.crc32(Layout.of(image).pack(image.data).data)
