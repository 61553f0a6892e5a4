"""Similarity under many poses at once, from Parzen joint histograms of sampled points.

Every measure is a function of the histogram, so they share the sampling and the gradient.
"""

import math
from dataclasses import dataclass

import numpy as np

from mvatools.core.grid import Array, map_points
from mvatools.kernels.interpolate import cell, linear_with_slope, within
from mvatools.kernels.jit import B3, D2, D3, F2, F3, f32, inline, kernel, unsigned
from mvatools.registration.pyramid import Scan

_CHUNK = 4096  # samples a unit of work; fixed, so that sums do not depend on the threads
_TINY = 1e-12


@dataclass(frozen=True, eq=False)
class Samples:
    """Points of one scan, in millimetres about `frame`'s origin, with their intensities: (N, 4)."""

    table: Array
    frame: Array

    @classmethod
    def of(cls, scan: Scan, frame: Array, count: int, rng: np.random.Generator) -> "Samples":
        """About `count` points spread evenly over the valid voxels, jittered off the voxel centres."""
        chosen = None if scan.valid is None or not scan.valid.any() else np.flatnonzero(scan.valid)
        size = scan.values.size if chosen is None else len(chosen)
        count = min(count, 4 * size)
        picks = ((np.arange(count) + rng.random(count)) * (size / count)).astype(np.int64).clip(max=size - 1)
        voxels = np.stack(
            np.unravel_index(picks if chosen is None else chosen[picks], scan.grid.shape), axis=1
        )
        table = np.empty((count, 4), np.float32)
        indices = voxels + (rng.random((count, 3)) - 0.5) * scan.grid.extended
        table[:, :3] = indices
        _read_intensities(math.ceil(count / _CHUNK), scan.values, table)
        table[:, :3] = map_points(np.linalg.inv(frame) @ scan.grid.affine, indices)
        return cls(table, frame)


@dataclass(frozen=True, eq=False)
class Matcher:
    """Scores poses: (P, 4, 4) matrices from the samples' frame to the other scan's world."""

    samples: Samples
    other: Scan
    metric: str
    bins: int

    def histograms(self, poses: Array, gates: Array) -> tuple[Array, Array]:
        """Joint counts, and what each sample met. A sample counts if `gates` puts it inside."""
        table, chunks = self.samples.table, math.ceil(len(self.samples.table) / _CHUNK)
        met = np.empty((len(poses), len(table), 4), np.float32)
        counts = np.zeros((len(poses) * chunks, self.bins, self.bins + 2))
        valid = self.other.valid_or_empty
        _count(
            len(counts), table, self.other.values, valid, self._index(poses), self._index(gates), met, counts
        )
        return counts.reshape(len(poses), chunks, *counts.shape[1:]).sum(axis=1), met

    def _index(self, poses: Array) -> Array:
        rows = (self.other.grid.inverse @ poses)[:, :3] * self.other.grid.extended[:, None]
        return np.ascontiguousarray(rows.reshape(-1, 12))

    def value_and_gradient(self, poses: Array, gates: Array) -> tuple[Array, Array]:
        """The measure, and its (P, 3, 4) derivative by a small matrix X in pose @ (I + X)."""
        counts, met = self.histograms(poses, gates)
        totals = np.maximum(counts.sum(axis=(1, 2), keepdims=True), _TINY)
        values, slopes = MEASURES[self.metric](counts / totals)
        moments = np.zeros((len(poses) * math.ceil(met.shape[1] / _CHUNK), 12))
        _pull(len(moments), self.samples.table, met, slopes / totals, moments)
        moments = moments.reshape(len(poses), -1, 3, 4).sum(axis=1)
        return values, self._index(poses).reshape(-1, 3, 4)[:, :, :3].transpose(0, 2, 1) @ moments

    def score(self, poses: Array, metric: str | None = None) -> tuple[Array, Array]:
        """The measure over the overlap, and the share of the samples in the overlap."""
        counts, _ = self.histograms(poses, poses)
        totals = counts.sum(axis=(1, 2))
        values, _ = MEASURES[metric or self.metric](counts / np.maximum(totals, _TINY)[:, None, None])
        return values, totals / len(self.samples.table)


# Each measure takes (P, bins, bins + 2) probabilities, and returns its value (higher is better)
# and its derivative by each probability, up to terms that a fixed row sum cancels.


def _entropy(shares: Array) -> tuple[Array, Array]:
    logs = np.log(shares + _TINY)
    return -(shares * logs).sum(axis=(1, 2), keepdims=True), logs


def _mi(joint: Array) -> tuple[Array, Array]:
    both, log_both = _entropy(joint)
    own, _ = _entropy(joint.sum(axis=2, keepdims=True))
    other, log_other = _entropy(joint.sum(axis=1, keepdims=True))
    return (own + other - both).ravel(), log_both - log_other


def _nmi(joint: Array) -> tuple[Array, Array]:
    both, log_both = _entropy(joint)
    own, _ = _entropy(joint.sum(axis=2, keepdims=True))
    other, log_other = _entropy(joint.sum(axis=1, keepdims=True))
    both = np.maximum(both, _TINY)
    ratio = np.maximum((own + other) / both, 1)
    return ratio.ravel(), (ratio * log_both - log_other) / both


def _levels(joint: Array) -> tuple[Array, Array]:
    """The intensity of each row and of each column."""
    bins = joint.shape[1]
    return np.arange(bins)[:, None] / (bins - 1), (np.arange(bins + 2) - 1) / (bins - 1)


def _mean(joint: Array, values: Array) -> Array:
    return (joint * values).sum(axis=(1, 2), keepdims=True)


def _ssd(joint: Array) -> tuple[Array, Array]:
    own, other = _levels(joint)
    return -_mean(joint, (own - other) ** 2).ravel(), -((own - other) ** 2) * np.ones_like(joint)


def _ncc(joint: Array) -> tuple[Array, Array]:
    own, other = (levels - _mean(joint, levels) for levels in _levels(joint))
    variance = _mean(joint, other**2) + _TINY
    norm = np.sqrt((_mean(joint, own**2) + _TINY) * variance)
    correlation = _mean(joint, own * other) / norm
    return correlation.ravel(), own * other / norm - correlation * other**2 / (2 * variance)


def _cr(joint: Array) -> tuple[Array, Array]:
    levels = _levels(joint)[1]
    expected = (joint * levels).sum(axis=2, keepdims=True) / (joint.sum(axis=2, keepdims=True) + _TINY)
    within_rows, overall = (levels - expected) ** 2, (levels - _mean(joint, levels)) ** 2
    variance = _mean(joint, overall) + _TINY
    unexplained = (_mean(joint, within_rows) + _TINY) / variance
    return 1 - unexplained.ravel(), (unexplained * overall - within_rows) / variance


def _explained(joint: Array) -> tuple[Array, Array]:
    """Mutual information as a share of the smaller entropy; for checking a result."""
    entropies = [_entropy(joint.sum(axis=axis, keepdims=True))[0].ravel() for axis in (1, 2)]
    return _mi(joint)[0] / np.maximum(np.minimum(*entropies), _TINY), joint


MEASURES = {"mi": _mi, "nmi": _nmi, "ssd": _ssd, "ncc": _ncc, "cr": _cr, "explained": _explained}


@kernel
def _read_intensities(start: int, stop: int, volume: F3, table: F2) -> None:
    flat = volume.reshape(-1)
    for at in range(start * _CHUNK, min(stop * _CHUNK, len(table))):
        table[at, 3] = linear_with_slope(flat, volume.shape, table[at, 0], table[at, 1], table[at, 2])[0]


@inline
def _moved(m: D2, pose: int, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        f32(m[pose, 0] * x + m[pose, 1] * y + m[pose, 2] * z + m[pose, 3]),
        f32(m[pose, 4] * x + m[pose, 5] * y + m[pose, 6] * z + m[pose, 7]),
        f32(m[pose, 8] * x + m[pose, 9] * y + m[pose, 10] * z + m[pose, 11]),
    )


@inline
def _bins(own: float, other: float, bins: int) -> tuple[int, float, int, float]:
    """The first of two rows and of three columns that a pair falls in, and its offset from each."""
    row, across = cell(own * f32(bins - 1), bins)
    position = other * f32(bins - 1) + f32(0.5)
    column = min(np.int32(position), np.int32(bins - 1))
    return row, across, column, position - f32(column)  # type: ignore[return-value]


@kernel
def _count(
    start: int, stop: int, table: F2, volume: F3, valid: B3, poses: D2, gates: D2, met: F3, counts: D3
) -> None:
    """Rows are binned linearly, and columns by a quadratic B-spline. `met` is -1 for a gated sample."""
    flat, shape = volume.reshape(-1), volume.shape
    for unit in range(start, stop):
        pose, chunk = divmod(unit, len(counts) // len(poses))
        samples = range(unsigned(chunk * _CHUNK), unsigned(min((chunk + 1) * _CHUNK, len(table))))
        for at in samples:
            x, y, z = _moved(gates, pose, table[at, 0], table[at, 1], table[at, 2])
            met[pose, at, 0] = -1
            if not within(shape, x, y, z):
                continue
            if valid.size and not valid[round(x) % shape[0], round(y) % shape[1], round(z) % shape[2]]:
                continue
            x, y, z = _moved(poses, pose, table[at, 0], table[at, 1], table[at, 2])
            value, dx, dy, dz = linear_with_slope(flat, shape, x, y, z)
            met[pose, at, 0] = max(value, f32(0))
            met[pose, at, 1] = dx if 0 < x < shape[0] - 1 else 0
            met[pose, at, 2] = dy if 0 < y < shape[1] - 1 else 0
            met[pose, at, 3] = dz if 0 < z < shape[2] - 1 else 0
        for at in samples:
            if met[pose, at, 0] < 0:
                continue
            row, across, column, t = _bins(table[at, 3], met[pose, at, 0], counts.shape[1])
            left, right = 0.5 * (1 - t) * (1 - t), 0.5 * t * t
            for side, share in ((0, 1.0 - across), (1, 0.0 + across)):
                counts[unit, unsigned(row + side), unsigned(column)] += share * left
                counts[unit, unsigned(row + side), unsigned(column + 1)] += share * (1 - left - right)
                counts[unit, unsigned(row + side), unsigned(column + 2)] += share * right


@kernel
def _pull(start: int, stop: int, table: F2, met: F3, slopes: D3, moments: D2) -> None:
    """Sum over samples of (d measure / d intensity) * image gradient, times (x, y, z, 1)."""
    bins = slopes.shape[1]
    total = np.empty(12)
    for unit in range(start, stop):
        pose, chunk = divmod(unit, len(moments) // len(met))
        total[:] = 0
        for at in range(unsigned(chunk * _CHUNK), unsigned(min((chunk + 1) * _CHUNK, len(table)))):
            if met[pose, at, 0] < 0:
                continue
            row, across, column, t = _bins(table[at, 3], met[pose, at, 0], bins)
            force = 0.0
            for side, share in ((0, 1.0 - across), (1, 0.0 + across)):
                middle = slopes[pose, unsigned(row + side), unsigned(column + 1)]
                force += share * (1 - t) * (middle - slopes[pose, unsigned(row + side), unsigned(column)])
                force += share * t * (slopes[pose, unsigned(row + side), unsigned(column + 2)] - middle)
            for axis in range(3):
                push = force * met[pose, at, 1 + axis]
                for term in range(3):
                    total[4 * axis + term] += push * table[at, term]
                total[4 * axis + 3] += push
        for term in range(12):
            moments[unit, term] = total[term] * (bins - 1)
