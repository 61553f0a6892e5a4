"""From what a detector read to clean line integrals. Arrays are (slice, view, column)."""

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.messages import warn
from mvatools.filters.median import median

_LEAST_TRANSMISSION = 1e-6
_RING_PERIOD, _WIDEST_DEAD = 28, 10  # columns
_RING_VIEWS = 400
_DEAD, _REAL = 0.1, 4.0


def line_integrals(counts: Array, open_beam: Array | float, dark: Array | float = 0) -> Array:
    """Dead pixels, which see no open beam, become NaN."""
    signal = np.subtract(open_beam, dark, dtype=np.float32)
    transmission = np.subtract(counts, dark, dtype=np.float32)
    transmission /= np.where(signal > 0, signal, np.nan)
    np.maximum(transmission, _LEAST_TRANSMISSION, out=transmission)
    return np.negative(np.log(transmission, out=transmission), out=transmission)


def look_like_counts(views: Array) -> bool:
    """Where the beam misses the object, counts are far above any line integral, and transmission is 1."""
    profile = views.mean(axis=(0, 1))
    ends = min(profile[0], profile[-1])
    is_open_beam = ends > 50 or (abs(ends - 1) < 0.1 and views.max() < 1.5)
    return bool(is_open_beam and ends > max(1.05 * profile.mean(), 0.9 * np.percentile(profile, 95)))


def check_open_beam(views: Array, *, guessed: bool) -> None:
    """Refuse line integrals that were made with the wrong open beam."""
    profile = views.mean(axis=(0, 1))
    rim = max(len(profile) // 100, 2)
    if profile.mean() < -0.02 or min(profile[:rim].mean(), profile[-rim:].mean()) > max(profile.mean(), 1):
        raise InputError("The readings do not fit --flats. If they are line integrals already, leave it out.")
    slopes = [side[2 * rim : 3 * rim].mean() - side[:rim].mean() for side in (profile, profile[::-1])]
    if guessed and len(profile) >= 8 * rim and min(slopes) > 0.02 * profile.max() > 1e-3:
        raise InputError(
            "The object covers both ends of the detector, so --flats auto cannot work. Give flats."
        )


def repaired(views: Array) -> Array:
    """Interpolate NaN and infinity along the detector or, for a lost view, between its neighbours."""
    if np.isfinite(views).all():
        return views
    views = views.copy()
    for lines in (views, views.transpose(0, 2, 1)):
        _fill(lines, np.isfinite(lines))
    if not np.isfinite(views).all():
        raise InputError("A slice of the sinogram holds no finite value, only NaN or infinity.")
    warn("The sinogram holds NaN or infinity; those readings were interpolated from their neighbours.")
    return views


def _fill(lines: Array, good: Array) -> None:
    for index in zip(*np.nonzero(good.any(axis=2) & ~good.all(axis=2))):
        lines[index] = np.interp(
            np.arange(lines.shape[2]), np.flatnonzero(good[index]), lines[index][good[index]]
        )


def without_rings(views: Array, centre: float | None = None) -> Array:
    """One slice (view, column), less the dead columns and the stripes that become rings.

    A stripe is the sharp part of what all views have in common. A real ring around the axis shows on both
    sides of the `centre`, and is kept.
    """
    from scipy.linalg import solveh_banded

    few = slice(None, None, 1 + len(views) // _RING_VIEWS)
    liveliness = np.abs(np.diff(views[few], axis=0)).mean(axis=0)[None, None]
    if (dead := liveliness < _DEAD * median(liveliness, [0, 0, _WIDEST_DEAD])).any():
        _fill((views := views.copy())[None], np.broadcast_to(~dead, (1, *views.shape)))
    bends = np.median(np.diff(views[few], 2, axis=1), axis=0).astype(np.float64)
    # The smallest offsets whose second differences are near these.
    bands = np.repeat([[1.0], [-4.0], [6 + (2 * np.pi / _RING_PERIOD) ** 4]], len(bends), axis=1)
    stripes = np.convolve(solveh_banded(bands, bends), [1, -2, 1])
    if centre is not None:
        stripes[_is_mirrored(stripes, centre)] = 0
    return views - stripes.astype(np.float32)


def _is_mirrored(stripes: Array, centre: float) -> Array:
    """The columns near a feature that stands out on both sides. The axis's own column mirrors itself."""
    places, reach = np.arange(len(stripes)), _RING_PERIOD // 3

    def around(values: Array) -> Array:
        return np.lib.stride_tricks.sliding_window_view(np.pad(values, reach), 2 * reach + 1)

    mirrored = np.interp(2 * centre - places, places, stripes, left=0, right=0)
    shared = (
        np.minimum(abs(stripes), abs(mirrored)) * (stripes * mirrored > 0) * (np.abs(places - centre) > 2)
    )
    least = np.maximum(_REAL * np.median(abs(stripes - mirrored)), 0.25 * around(abs(stripes)).max(axis=1))
    return np.asarray(around(shared > least).any(axis=1))
