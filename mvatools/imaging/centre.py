"""Finding the column of the rotation axis."""

import numpy as np
from scipy import fft

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.messages import warn

_AGREE_COLUMNS = 2.0
_STRAY_COLUMNS = 0.5
_POOR_MIRROR = 0.12


def find_centre(views: Array, degrees: Array, *, quiet: bool = False) -> float:
    """The axis of one slice's sinogram, of shape (angle, column).

    A view mirrored about the axis is the view from the other side, which holds for any object. If
    the object stays on the detector, the path of its centre of mass is more precise.
    """
    order = np.argsort(degrees, kind="stable")
    views, degrees = views[order].astype(np.float64), degrees[order] - degrees.min()
    if np.ptp(views) == 0:
        return (views.shape[1] - 1) / 2
    step = float(np.median(np.diff(np.unique(degrees))))
    by_mass = path[0] if (path := _by_mass(views, np.radians(degrees))) else None
    if degrees[-1] + 2.5 * step < 180:
        if by_mass is None:
            raise InputError(
                "The rotation axis cannot be found: the views span less than 180 degrees, and the object "
                "does not stay on the detector. Give --centre COLUMN."
            )
        return by_mass
    by_mirror = _by_mirror(views, degrees, step, quiet)
    agree = by_mass is not None and abs(by_mass - by_mirror) < max(_AGREE_COLUMNS, 0.02 * views.shape[1])
    return by_mass if agree and by_mass is not None else by_mirror


def question_geometry(views: Array, degrees: Array, given_centre: float | None) -> None:
    """Warn if parallel views contradict their angles or axis.

    All have one sum, and their centroids circle.
    """
    order = np.argsort(degrees, kind="stable")
    views, degrees = views[order].astype(np.float64), degrees[order]
    masses = views.sum(axis=1)
    low, high = np.percentile(masses, [3, 75])
    if high > 10 * np.std(np.diff(masses)) and low < 0.2 * high:
        warn("Some views are nearly empty. Check that the axes are (column, angle); see --radiographs.")
    elif np.ptp(degrees) > 170 and (path := _by_mass(views, np.radians(degrees))):
        centre, misses = path
        stray = np.sqrt(max(np.mean(misses[1:] * misses[:-1]), 0))  # noise is unrelated between views
        noise = misses.std() / np.sqrt(len(misses))
        if stray > max(_STRAY_COLUMNS, 0.006 * views.shape[1], 0.5 * misses.std()):
            warn("The object's centre of mass does not circle as these angles say. Check --angles.")
        elif given_centre is not None and abs(centre - given_centre) > _AGREE_COLUMNS + 10 * noise:
            warn(f"The views put the axis near column {centre:.1f}, not {given_centre:g}. Check --centre.")


def _by_mass(views: Array, radians: Array) -> tuple[float, Array] | None:
    """Fit centroids to c + a cos + b sin: c, and what is left. None if the object leaves the detector."""
    columns = np.arange(views.shape[1])
    profile = views.mean(axis=0)
    rim = max(len(columns) // 100, 1)
    left, right = profile[:rim].mean(), profile[-rim:].mean()
    if max(abs(left), abs(right)) > 0.03 * np.abs(profile).max():
        return None
    # Flat-fielding leaves a small offset, which would pull every centroid to the detector's middle.
    noise = np.std(np.diff(profile[: 4 * rim + 1])) / np.sqrt(rim)
    offset = (left + right) / 2
    views = views - (offset if abs(offset) > 3 * noise else 0)
    masses = views.sum(axis=1)
    if not masses.std() < 0.2 * abs(masses.mean()):
        return None
    middle = (len(columns) - 1) / 2
    design = np.c_[np.ones(len(radians)), np.cos(radians), np.sin(radians)]
    centroids = views @ (columns - middle) / masses.mean()
    fitted = np.linalg.lstsq(design, centroids, rcond=None)[0]
    return middle + float(fitted[0]), centroids - design @ fitted


def _by_mirror(views: Array, degrees: Array, step: float, quiet: bool) -> float:
    """Match views with the mirror images of those half a turn on, at every shift at once."""
    opposed = np.flatnonzero(degrees + 180 <= degrees[-1] + step / 4)
    if len(opposed) > 4:
        near, far = views[opposed], _views_at(views, degrees, degrees[opposed] + 180)
    else:  # half a turn: extend the first and the last views to the seam between them
        seam = (degrees[-1] + 180) / 2
        count = int(np.clip(round(4 / step), 2, len(views)))
        near = np.polynomial.polynomial.polyfit(degrees[:count] - (seam - 180), views[:count], 1)[:1]
        far = np.polynomial.polynomial.polyfit(degrees[-count:] - seam, views[-count:], 1)[:1]
    columns = views.shape[1]
    size = fft.next_fast_len(2 * columns)

    def paired(a: Array, b: Array) -> Array:
        """The sum of a[x] * b[s - x], for each s = 2 * centre."""
        return fft.irfft((fft.rfft(a, size) * fft.rfft(b, size)).sum(axis=0), size)[: 2 * columns - 1]

    ones = np.ones_like(near)
    sums, squares = paired(near, ones) + paired(ones, far), paired(near**2, ones) + paired(ones, far**2)
    spread = squares - sums**2 / (2 * paired(ones, ones))
    if not spread.max() > 0:
        return (columns - 1) / 2
    misfit = (squares - 2 * paired(near, far)) / np.maximum(spread, 1e-3 * spread.max())
    first = max(columns // 5, 1)  # the overlap must be a fifth of the detector
    misfit[spread < 0.02 * spread.max()] = np.inf
    best = first + int(np.argmin(misfit[first:-first]))
    before, at, after = misfit[best - 1 : best + 2]
    # Heavy noise has the same effect.
    if at > _POOR_MIRROR and np.std(np.diff(near)) < 0.5 * np.std(near) and not quiet:
        warn(
            "Opposite views do not mirror each other. Check --angles, and that the axes are (column, angle)."
        )
    if not np.isfinite(before + after):
        return best / 2
    bend = before - 2 * at + after
    return (best + (float(np.clip((before - after) / (2 * bend), -0.5, 0.5)) if bend > 0 else 0)) / 2


def _views_at(views: Array, degrees: Array, wanted: Array) -> Array:
    position = np.interp(wanted, degrees, np.arange(len(degrees)))
    below = np.minimum(position.astype(int), len(degrees) - 2)
    return views[below] + (position - below)[:, None] * (views[below + 1] - views[below])
