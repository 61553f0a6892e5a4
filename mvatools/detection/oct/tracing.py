"""Boundaries as rows of an image, column by column."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array

MAX_BOUNDARIES = 32


@dataclass(frozen=True, eq=False)
class Tracing:
    """The row of each boundary, from the vitreous down: (columns, boundaries), or with B-scans in front.

    Rows are array indices, from 0, and NaN where a boundary is not traced. Files count from 1.
    """

    names: tuple[str, ...]
    rows: Array = field(repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", np.asarray(self.rows, np.float64))
        object.__setattr__(self, "names", tuple(self.names))
        if self.rows.ndim not in (2, 3) or self.rows.shape[-1] != len(self.names):
            raise InputError(f"{len(self.names)} boundaries need rows of shape (columns, {len(self.names)}).")
        if np.isinf(self.rows).any():
            raise InputError("a boundary's row is infinite; use NaN where it is not traced.")
        check_names(self.names)


def check_names(names: Sequence[str]) -> None:
    if not 1 <= len(names) <= MAX_BOUNDARIES:
        raise InputError(f"there are {len(names)} boundaries; give from 1 to {MAX_BOUNDARIES}.")
    if len({name.casefold() for name in names} - {"", "column", "slice"}) < len(names):
        raise InputError("each boundary needs a name of its own, other than 'column' and 'slice'.")


def layer_names(names: Sequence[str]) -> dict[int, str]:
    between = {label: f"{top} to {bottom}" for label, (top, bottom) in enumerate(pairwise(names), 1)}
    return between or {1: f"below {names[0]}"}


def layer_labels(rows: Array, depth: int) -> Array:
    """(B-scans, columns, depth): k from boundary k to the next, else 0. A lone boundary has 1 below it."""
    labels = np.zeros((*rows.shape[:2], depth), np.uint8)
    for boundary in np.moveaxis(rows, 2, 0):
        labels += np.arange(depth) >= boundary[..., None]
    labels[labels == max(rows.shape[2], 2)] = 0
    return labels


def bridged(values: Array, otherwise: float = np.nan) -> Array:
    """Gaps closed by straight lines, and the ends held level."""
    known = np.flatnonzero(np.isfinite(values))
    if not known.size:
        return np.full(len(values), otherwise)
    return np.interp(np.arange(len(values)), known, values[known])


def usual_depths(tracings: list[Array]) -> Array:
    """How far each boundary usually lies below the first. NaN if it is never traced with the one above."""
    thicknesses = np.diff(np.concatenate(tracings)).T
    usual = [
        np.median(each[np.isfinite(each)]) if np.isfinite(each).any() else np.nan for each in thicknesses
    ]
    return np.cumsum([0, *usual])


def filled(rows: Array, depths: Array) -> Array:
    """A tracing without gaps or crossings. An untraced stretch keeps its distance from its neighbour."""
    whole = np.empty_like(rows)
    anchor = len(depths) - 1 - int(np.isfinite(rows).sum(axis=0)[::-1].argmax())
    whole[:, anchor] = bridged(rows[:, anchor])
    for index in [*range(anchor - 1, -1, -1), *range(anchor + 1, len(depths))]:
        beside = index + (1 if index < anchor else -1)
        gap = bridged(rows[:, index] - whole[:, beside], depths[index] - depths[beside])
        whole[:, index] = whole[:, beside] + gap
    return np.sort(whole, axis=1)
