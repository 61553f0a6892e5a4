"""Functions and means of symmetric 3x3 matrices, given as rows of xx, xy, yy, xz, yz, zz.

Eigenvalues come in closed form, and f(A) is the parabola through f at them, so no eigenvector is needed.
"""

import math
from typing import Any

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.threads import map_threads
from mvatools.kernels.jit import D1, D2, F2, L2, inline, kernel

Six = tuple[float, float, float, float, float, float]
LOG, EXP, ROOT, INVERSE_ROOT, MEND = range(5)
NOT_POSITIVE = 1e-6  # of the largest eigenvalue, which is float32's rounding
MENDED = 0.05  # of the largest eigenvalue
TIMES_IN_MATRIX = np.array([1, 2, 1, 2, 2, 1], np.float32)
_GAP = 1e-5
_AT_ONCE = 4096
_SETTLED, _MOST_STEPS = 1e-4, 100


@inline
def _row(table: F2, at: int) -> Six:
    a, wide = table[at], np.float64
    return wide(a[0]), wide(a[1]), wide(a[2]), wide(a[3]), wide(a[4]), wide(a[5])


@inline
def _plus(a: Six, k: float, b: Six) -> Six:
    return (
        a[0] + k * b[0],
        a[1] + k * b[1],
        a[2] + k * b[2],
        a[3] + k * b[3],
        a[4] + k * b[4],
        a[5] + k * b[5],
    )


@inline
def _shifted(a: Six, by: float) -> Six:
    return a[0] - by, a[1], a[2] - by, a[3], a[4], a[5] - by


@inline
def _squares(a: Six) -> float:
    return a[0] ** 2 + a[2] ** 2 + a[5] ** 2 + 2 * (a[1] ** 2 + a[3] ** 2 + a[4] ** 2)


@inline
def _times(a: Six, x: float, y: float, z: float) -> tuple[float, float, float]:
    return a[0] * x + a[1] * y + a[3] * z, a[1] * x + a[2] * y + a[4] * z, a[3] * x + a[4] * y + a[5] * z


@inline
def _product(a: Six, b: Six) -> Six:
    """Of two matrices that commute."""
    x, y, z = _times(a, b[0], b[1], b[3]), _times(a, b[1], b[2], b[4]), _times(a, b[3], b[4], b[5])
    return x[0], y[0], y[1], z[0], z[1], z[2]


@inline
def _between(a: Six, b: Six) -> Six:
    """A B A."""
    x, y, z = _times(b, a[0], a[1], a[3]), _times(b, a[1], a[2], a[4]), _times(b, a[3], a[4], a[5])
    x, y, z = _times(a, x[0], x[1], x[2]), _times(a, y[0], y[1], y[2]), _times(a, z[0], z[1], z[2])
    return x[0], y[0], y[1], z[0], z[1], z[2]


def _eigenvalues_of(a: Any) -> tuple[Any, Any, Any]:
    """Rising. The six components may be numbers, or arrays."""
    mean = (a[0] + a[2] + a[5]) / 3
    x, y, z = a[0] - mean, a[2] - mean, a[5] - mean
    radius = np.sqrt((x * x + y * y + z * z + 2 * (a[1] ** 2 + a[3] ** 2 + a[4] ** 2)) / 6)
    determinant = x * y * z + 2 * a[1] * a[3] * a[4] - x * a[4] ** 2 - y * a[3] ** 2 - z * a[1] ** 2
    ratio = determinant / (2 * radius * radius * radius + 1e-300)
    cosine = np.cos(np.arccos(np.minimum(np.maximum(ratio, -1.0), 1.0)) / 3)
    sine = np.sqrt(3 * (1 - cosine * cosine))
    return mean - radius * (cosine + sine), mean - radius * (cosine - sine), mean + 2 * radius * cosine


_eigenvalues = inline(_eigenvalues_of)


@inline
def _scalar(x: float, kind: int, largest: float) -> float:
    if kind == LOG:
        return math.log(x)
    if kind == EXP:
        return math.exp(x)
    if kind == MEND:
        return max(x, MENDED * largest)
    return math.sqrt(x) if kind == ROOT else 1 / math.sqrt(x)


@inline
def _function(a: Six, kind: int) -> tuple[Six, float]:
    """f(A), and the range of its eigenvalues."""
    low, middle, high = _eigenvalues(a)
    if kind != EXP and kind != MEND:
        low = max(low, 1e-14 * high)
    gap = _GAP * (1.0 if kind == EXP else abs(high) if kind == MEND else max(middle, low))
    middle = max(middle, low + gap)
    high = max(high, middle + gap)
    first, second, third = _scalar(low, kind, high), _scalar(middle, kind, high), _scalar(high, kind, high)
    slope = (second - first) / (middle - low)
    bend = ((third - second) / (high - middle) - slope) / (high - low)
    above = _shifted(a, low)
    line = _plus((first, 0.0, first, 0.0, 0.0, first), slope, above)
    return _plus(line, bend, _product(above, _shifted(a, middle))), third - first


@kernel
def _mapped(start: int, stop: int, rows: F2, kind: int, out: F2) -> None:
    for at in range(start, stop):
        found = _function(_row(rows, at), kind)[0]
        for entry in range(6):
            out[at, entry] = found[entry]


def mapped(rows: Array, kind: int) -> Array:
    """The LOG or EXP of each row; MEND raises its eigenvalues to a share of the largest."""
    out = np.empty(rows.shape, np.float32)
    _mapped(len(rows), np.require(rows, np.float32, ["C", "W"]), kind, out)
    return out


def spectra(rows: Array) -> tuple[Array, Array, Array]:
    """The rising eigenvalues, and the axes of the least and of the greatest; each (N, 3).

    This is plain NumPy, as loading a kernel would take a third of a small tensor fit's time.
    """
    out = np.empty((3, len(rows), 3), np.float32)

    def solve(first: int) -> None:
        a = rows[first : first + _AT_ONCE].T.astype(np.float64, order="C")
        values = _eigenvalues_of(a)
        out[:, first : first + _AT_ONCE] = np.transpose(
            [values, _axis(a, values[0]), _axis(a, values[2])], (0, 2, 1)
        )

    map_threads(solve, range(0, len(rows), _AT_ONCE))
    return out[0], out[1], out[2]


def _axis(a: Array, value: Array) -> Array:
    """The unit eigenvector, as the longest column of the adjugate of A - value; 0 if it has none."""
    x, y, z = a[0] - value, a[2] - value, a[5] - value
    xx, yy, zz = y * z - a[4] ** 2, x * z - a[3] ** 2, x * y - a[1] ** 2
    xy, xz, yz = a[3] * a[4] - a[1] * z, a[1] * a[4] - a[3] * y, a[1] * a[3] - x * a[4]
    column = np.where(zz > np.maximum(xx, yy), [xz, yz, zz], np.where(yy > xx, [xy, yy, yz], [xx, xy, xz]))
    return column / (np.sqrt(np.square(column).sum(axis=0)) + 1e-300)


@kernel
def _descend(start: int, stop: int, rows: F2, members: L2, weights: D2, means: F2, variances: D1) -> None:
    """Gradient descent. The step shortens with the curvature, so that unlike members converge too."""
    nothing = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for at in range(start, stop):
        mean, total = _row(means, at), 0.0
        for member in range(members.shape[1]):
            total += weights[at, member]
        for _ in range(_MOST_STEPS):
            whitening = _function(mean, INVERSE_ROOT)[0]
            pull, curvature, variance = nothing, 0.0, 0.0
            for member in range(members.shape[1]):
                share = weights[at, member] / total
                if share > 0:
                    log, span = _function(_between(whitening, _row(rows, members[at, member])), LOG)
                    pull = _plus(pull, share, log)
                    curvature += share * math.sqrt(1 + span * span / 4)  # bounds (span / 2) coth(span / 2)
                    variance += share * _squares(log)
            step = _function(_plus(nothing, 2 / (1 + curvature), pull), EXP)[0]
            mean, variances[at] = _between(_function(mean, ROOT)[0], step), variance
            if not _squares(pull) > _SETTLED**2:
                break
        for entry in range(6):
            means[at, entry] = mean[entry]


def affine_invariant_means(rows: Array, members: Array, weights: Array, starts: Array) -> tuple[Array, Array]:
    """For each (M, K) set of `rows`, its weighted Frechet mean, and the mean squared distance from that."""
    means, variances = np.array(starts, np.float32, order="C"), np.empty(len(starts))
    members, weights = np.ascontiguousarray(members, np.int64), np.ascontiguousarray(weights, np.float64)
    _descend(len(means), rows, members, weights, means, variances)
    return means, variances
