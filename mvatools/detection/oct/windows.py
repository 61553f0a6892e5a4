"""The search for the windows of columns, each with a prior of its own, that explain a scan best."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mvatools.core.grid import Array
from mvatools.detection.oct.network import STRIDE
from mvatools.detection.oct.shape import Shape

_CUT = 16 // STRIDE  # places between cuts
_WIDTHS = (2, 3, 4, 6, 8, 12, 16, 24)  # in cuts
_WINDOW_COST = 5.0
_OEDEMA_SD = 25.0  # rows


@dataclass(frozen=True)
class Kind:
    name: str
    slack: float  # times the prior's noise
    cost: float = 0.0
    least_lift: float = 0.0  # rows; above 0 for a disease
    widest: int = max(_WIDTHS)


HEALTHY = Kind("healthy", 1.0)
IRREGULAR = Kind("irregular", 3.0)
DRUSEN = Kind("drusen", 1.5, 3.0, least_lift=6.0, widest=8)
OEDEMA = Kind("oedema", 3.0, 0.0, least_lift=10.0)
KINDS = (HEALTHY, IRREGULAR, DRUSEN, OEDEMA)


@dataclass(frozen=True)
class Window:
    start: int
    stop: int
    kind: Kind = HEALTHY
    score: float = 0.0


def extra_modes(kind: Kind, places: int, shape: Shape) -> Array:
    """A disease's modes, (places, boundaries, modes), the same wherever it lies. The last is its lift."""
    number, outer = np.arange(len(shape.sd)), shape.first_outer
    x = (np.arange(places) + 0.5) / places * 2 - 1
    dome, flat, inner = np.cos(x * np.pi / 2), np.ones(places), number < outer
    if kind == DRUSEN:
        height = min(places * STRIDE / 4, 20)
        parts = [
            (x * dome, ~inner),
            (dome / 2, inner),
            (dome, number == max(number[-1], outer + 1)),
            (dome, ~inner),
        ]
    elif kind == OEDEMA:
        height, plexiform = _OEDEMA_SD, inner & (number >= outer - 2)
        parts = [
            (flat / 5, plexiform),
            (dome, plexiform),
            (x, inner),
            (dome - dome.mean(), inner),
            (flat, inner),
        ]
    else:
        return np.zeros((places, len(number), 0))
    return -height * np.dstack([np.outer(profile, moved) for profile, moved in parts])


def best_partition(windows: Iterable[Window], end: int) -> list[Window]:
    """The windows that cover 0 to `end` with the highest sum of scores."""
    best: dict[int, tuple[float, Window | None]] = {0: (0.0, None)}
    for window in sorted(windows, key=lambda each: each.stop):
        if window.start in best:
            total = best[window.start][0] + window.score
            if window.stop not in best or total > best[window.stop][0]:
                best[window.stop] = total, window
    chosen = []
    while last := best[end][1]:
        chosen.append(last)
        end = last.start
    return chosen[::-1]


def search_windows(shape: Shape, rows: Array, variance: Array) -> list[Window]:
    """`rows` and `variance` are the moments of the appearance's evidence, at each of the shape's places."""
    kinds = [kind for kind in KINDS if shape.first_outer or not kind.least_lift]
    return best_partition((each for kind in kinds for each in scored(kind, shape, rows, variance)), len(rows))


def scored(kind: Kind, shape: Shape, rows: Array, variance: Array) -> Iterable[Window]:
    """Every window of a kind, scored by the log marginal likelihood of Gaussian evidence, less its cost.

    With B = [modes, rows - mean] and precisions D, the Cholesky factor of I + B'DB holds both the
    determinant and the misfit. B'DB is a difference of running sums over the cuts.
    """
    places, cuts = len(rows), -(-len(rows) // _CUT)

    def by_cut(values: Array) -> Array:
        padded = np.concatenate([values, np.zeros((-places % _CUT, *values.shape[1:]))])
        return padded.reshape(cuts, _CUT * values.shape[1], -1)

    def running(values: Array) -> Array:
        return np.concatenate([np.zeros_like(values[:1]), values.cumsum(axis=0)])

    precision = 1 / ((kind.slack * shape.sd) ** 2 + variance)
    basis, weights = by_cut(np.dstack([shape.modes, rows - shape.mean])), by_cut(precision)
    weighted = basis * weights
    grams = running(weighted.swapaxes(1, 2) @ basis)
    logs = running(by_cut(np.log(precision)).sum(axis=(1, 2)))
    widths = {width for width in _WIDTHS if width <= min(cuts, kind.widest)}
    for width in sorted(widths if kind.least_lift else widths | {cuts}):
        extra = extra_modes(kind, width * _CUT, shape)
        gram = grams[width:] - grams[:-width]
        if kind.least_lift:
            gram = _with_modes(gram, extra.reshape(-1, extra.shape[2]), weighted, weights, width)
        factor = np.linalg.cholesky(gram + np.eye(gram.shape[1]))
        pivots = np.diagonal(factor, axis1=1, axis2=2)
        scores = (logs[width:] - logs[:-width] - pivots[:, -1] ** 2 + 1) / 2 - np.log(pivots[:, :-1]).sum(
            axis=1
        )
        allowed = np.ones(len(scores), bool)
        if kind.least_lift:
            allowed = factor[:, -1, -2] / pivots[:, -2] * -extra[..., -1].min() >= kind.least_lift
        for cut in np.flatnonzero(allowed).tolist():
            stop = min((cut + width) * _CUT, places)
            yield Window(cut * _CUT, stop, kind, scores[cut] - _WINDOW_COST - kind.cost)


def _with_modes(gram: Array, extra: Array, weighted: Array, weights: Array, width: int) -> Array:
    """The products B'DB with `extra` put before B's last column."""

    def in_windows(values: Array) -> Array:
        return sliding_window_view(values.reshape(-1, values.shape[2]), len(extra), axis=0)[
            :: len(extra) // width
        ]

    mixed = in_windows(weighted) @ extra
    own = (in_windows(weights) * extra.T) @ extra
    whole = np.block([[gram, mixed], [mixed.swapaxes(1, 2), own]])
    last = gram.shape[1] - 1
    order = np.r_[:last, last + 1 : whole.shape[1], last]
    return whole[:, order][:, :, order]
