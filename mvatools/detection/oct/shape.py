"""The shape prior: probabilistic PCA of the boundaries' rows, over the width of the scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from mvatools.core.grid import Array
from mvatools.detection.oct.tracing import filled

_NODES = 128
_SHIFTS = (-0.04, 0.0, 0.04)  # of the width: the fovea is not always in the middle
_POSE_SD = (300.0, 100.0, 50.0, 10.0, 10.0)  # rows of shift, tilt, bend and two finer waves
_LEAST_SD = 1.0
_UNSEEN = 1.5  # a new eye lies further from the modes than those that made them
_SWOLLEN = 1.15


@dataclass(frozen=True, eq=False)
class Shape:
    """Rows are `mean + modes @ z` with z ~ N(0, I), plus noise of `sd` for each boundary."""

    mean: Array  # (places, boundaries)
    modes: Array  # (places, boundaries, modes)
    sd: Array

    def across(self, places: Array) -> "Shape":
        """The prior at places from 0 to 1 across a scan, with modes for the retina's pose."""
        modes = resampled(self.modes, places * (len(self.mean) - 1))
        pose = legendre.legvander(2 * places - 1, len(_POSE_SD) - 1) * _POSE_SD
        pose = np.repeat(pose[:, None], len(self.sd), axis=1)
        return Shape(
            resampled(self.mean, places * (len(self.mean) - 1)),
            np.dstack([pose, modes]),
            self.sd.astype(float),
        )

    @property
    def first_outer(self) -> int:
        """The boundary under the thickest layer, which parts the inner retina from the outer bands."""
        return int(np.diff(np.median(self.mean, axis=0)).argmax()) + 1 if len(self.sd) > 1 else 0


def resampled(values: Array, at: Array) -> Array:
    """Linear interpolation along the first axis, level beyond its ends."""
    at = np.clip(at, 0, len(values) - 1)
    before = at.astype(int)
    part = (at - before).reshape(-1, *[1] * (values.ndim - 1))
    return values[before] * (1 - part) + values[np.minimum(before + 1, len(values) - 1)] * part


def _flattened(rows: Array, depths: Array) -> Array:
    """A tracing, without gaps, less the parabola through its last boundary."""
    x, traced = np.linspace(-1, 1, len(rows)), np.isfinite(rows).any(axis=1)
    floor = legendre.legfit(x[traced], filled(rows, depths)[traced, -1], min(2, traced.sum() - 1))
    return filled(rows - legendre.legval(x, floor)[:, None], depths)


def _unswollen(tracings: Sequence[Array], depths: Array) -> list[Array]:
    """Those whose thickest part is near the thinner ones'. Swelling is for the diseases' modes to explain."""
    peaks = np.array([np.percentile(np.ptp(filled(rows, depths), axis=1), 95) for rows in tracings])
    return [rows for rows, peak in zip(tracings, peaks) if peak <= _SWOLLEN * np.percentile(peaks, 25)]


def learn_shape(tracings: Sequence[Array], depths: Array, modes: int) -> Shape:
    """Each tracing also counts mirrored, as the other eye, and shifted a little."""
    samples, known = [], []
    for rows in _unswollen(tracings, depths):
        flat = _flattened(rows, depths)
        for shift in _SHIFTS:
            at = (np.linspace(0, 1, _NODES) + shift) * (len(rows) - 1)
            for places in (at, at[::-1]):
                samples.append(resampled(flat, places))
                known.append(np.isfinite(resampled(rows, places)))
    mean = np.mean(samples, axis=0)
    centred = np.reshape(samples - mean, (len(samples), -1))
    _, singular, axes = np.linalg.svd(centred, full_matrices=False)
    axes, variances = axes[:modes], singular[:modes] ** 2 / len(samples)
    left = (centred - centred @ axes.T @ axes).reshape(-1, *mean.shape) ** 2
    noise = (left * known).sum(axis=(0, 1)) / np.maximum(np.sum(known, axis=(0, 1)), 1)
    spreads = np.sqrt(np.maximum(variances - noise.mean(), 0))
    sd = _UNSEEN * np.maximum(np.sqrt(noise), _LEAST_SD)
    parts = mean, (axes.T * spreads).reshape(*mean.shape, -1), sd
    return Shape(*(each.astype(np.float32) for each in parts))
