"""Projection angles: checking them, and weighting uneven ones."""

from collections.abc import Sequence

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.stack import Stack

# A tuple (start, stop) is an even spread without its stop; anything else lists every angle.
Angles = tuple[float, float] | Sequence[float] | Array

_LEAST_SPAN_DEGREES = 7.0
_WIDEST_GAP = 5  # in usual gaps; a wider one is missing data, and its neighbours do not stand in for it


def is_span(angles: Angles) -> bool:
    return isinstance(angles, tuple) and len(angles) == 2


def as_degrees(angles: Angles, views: int) -> Array:
    degrees = np.asarray(angles, np.float64).ravel()
    if not np.isfinite(degrees).all():
        raise InputError("The angles include NaN or infinity.")
    if is_span(angles):
        degrees = np.linspace(degrees[0], degrees[1], views, endpoint=False)
    if len(degrees) != views:
        raise InputError(f"There are {len(degrees)} angles for {views} views (a sinogram's second axis).")
    return degrees


def sinogram_degrees(sinogram: Stack, angles: Angles | None) -> Array:
    """The given angles, else the sinogram's own, checked against its shape."""
    columns, views = sinogram.grid.shape[:2]
    if angles is None and sinogram.acquisition:
        angles = sinogram.acquisition.angles_degrees
    if angles is None:
        raise InputError("The sinogram does not hold its angles; give --angles START:STOP, such as 0:180.")
    if min(views, columns) < 4:
        raise InputError(f"A sinogram needs 4 columns and 4 views at least; this has {columns} and {views}.")
    refuse_radians(degrees := as_degrees(angles, views))
    return degrees


def refuse_radians(degrees: Array) -> None:
    if np.ptp(degrees) < _LEAST_SPAN_DEGREES:
        raise InputError(
            f"The angles span only {np.ptp(degrees):.3g} degrees. "
            "If they are radians, give degrees with --angles."
        )


def view_weights(degrees: Array) -> Array:
    """Each view's share of the half circle, in radians. Repeated and opposite views split theirs."""
    directions, which, repeats = np.unique(degrees.round(6) % 180, return_inverse=True, return_counts=True)
    gaps = np.diff(directions, append=directions[0] + 180)
    usual = max(np.percentile(gaps, 75), np.median(np.diff(np.unique(degrees))))
    gaps = np.where(gaps > max(_WIDEST_GAP * usual, 5), usual, gaps)
    return np.radians((gaps + np.roll(gaps, 1)) / 2 / repeats)[which]
