"""Variational inference: the shape's weights and the ordered boundaries, each given the other."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from mvatools.core.grid import Array
from mvatools.detection.oct.ordering import ordered_moments
from mvatools.detection.oct.shape import Shape
from mvatools.detection.oct.windows import Window, extra_modes, search_windows

_ROUNDS = 3
_SEAM = 3  # places


@dataclass(frozen=True, eq=False)
class Fit:
    rows: Array  # (places, boundaries)
    variance: Array
    windows: list[Window]


def infer(evidence: Array, shape: Shape, *, search: bool) -> Fit:
    """Fit a prior to the likelihoods of the rows, (places, boundaries, rows).

    The evidence's own mean and variance choose the windows and the start, so nothing needs annealing.
    """
    rows, variance = ordered_moments(evidence, shape.mean, np.zeros_like(shape.mean))
    windows = search_windows(shape, rows, variance) if search else [Window(0, len(rows))]
    slack = np.concatenate([np.full(each.stop - each.start, each.kind.slack) for each in windows])
    noise = np.outer(slack, shape.sd) ** 2
    seams = [place for each in windows[1:] for place in (each.start - 1, each.start)]
    spread = noise + variance
    for _ in range(_ROUNDS):
        centre, doubt = np.concatenate([_expected(shape, each, rows, spread) for each in windows], axis=1)
        centre[seams] = uniform_filter1d(centre, _SEAM, axis=0, mode="nearest")[seams]
        rows, variance = ordered_moments(evidence, centre, 1 / noise)
        spread = noise
    # Mean field leaves out the shape's own doubt, which reaches a row as far as the prior decides it.
    return Fit(rows, variance + doubt * np.minimum(variance / noise, 1) ** 2, windows)


def _expected(shape: Shape, window: Window, rows: Array, spread: Array) -> Array:
    """The mean and variance of a window's shape, given rows that scatter about it with variance `spread`."""
    part = slice(window.start, window.stop)
    modes = np.dstack([shape.modes[part], extra_modes(window.kind, window.stop - window.start, shape)])
    modes = modes.reshape(-1, modes.shape[2])
    weighted = modes.T / spread[part].ravel()
    reach = modes @ np.linalg.inv(np.eye(len(weighted)) + weighted @ modes)
    centre = shape.mean[part].ravel() + reach @ (weighted @ (rows[part] - shape.mean[part]).ravel())
    return np.reshape([centre, (reach * modes).sum(axis=1)], (2, -1, len(shape.sd)))
