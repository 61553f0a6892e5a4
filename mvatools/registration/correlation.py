"""Local correlation, with its exact gradient at a cost that does not depend on the window."""

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.intensity import subsample
from mvatools.kernels.jit import B3, D1, F3, F4, Single, f32, kernel
from mvatools.kernels.separable import box_taps, correlate, gaussian, resize
from mvatools.registration.forces import Force
from mvatools.registration.level import Level

_RADIUS = 2
# Local variance, on intensities from 0 to 1, below which a window counts as flat.
_FLAT_VARIANCE = 1e-5
_TRUST = 8.0


class LocalCorrelation(Force):
    """The squared correlation in a box around each voxel."""

    def __init__(self, level: Level, radius: int = _RADIUS) -> None:
        super().__init__(level)
        fixed = level.fixed.values
        self._taps = [box_taps(max(round(radius * scale), 1) if scale else 0) for scale in level.per_voxel]
        self._fixed_means = np.empty((2, *level.shape), np.float32)
        correlate(fixed, self._taps, self._fixed_means[0])
        correlate(fixed * fixed, self._taps, self._fixed_means[1])
        mean, square = (subsample(each) for each in self._fixed_means)
        textured = square - mean**2 > _FLAT_VARIANCE
        if level.fixed.valid is not None:
            textured &= subsample(level.fixed.valid)
        self.textured = max(float(textured.mean()) * fixed.size, 1)
        self._matched, self._trust = fixed, 0.0

    def prepare(self, shifts: Array) -> None:
        """Where the scans have one contrast, also pull their intensities together.

        Correlation in a small window cannot tell which tissue it is in. The fixed scan is first scaled
        by the smooth ratio of the two, so that a bias field does not mislead this term.
        """
        level = self.level
        level.warp(shifts)
        fixed, small = level.fixed.values, [min(size, 12) for size in level.shape]
        warped_mean, fixed_mean = (
            gaussian(resize(each * level.inside, small), 1) + 1e-3 for each in (level.warped, fixed)
        )
        self._matched = fixed * resize(warped_mean / fixed_mean, level.shape)
        a, b = subsample(self._matched, 50_000), subsample(level.warped, 50_000)
        both = subsample(level.inside, 50_000) & (a > 0.3 * a.mean() + 0.05) & (b > 0.3 * b.mean() + 0.05)
        agreement = (
            np.corrcoef(a[both], b[both])[0, 1]
            if both.sum() > 9 and min(a[both].std(), b[both].std()) > 1e-6
            else 0
        )
        self._trust = _TRUST * float(np.clip((agreement - 0.5) / 0.25, 0, 1))

    def pull(self, out: Array, scratch: Array) -> float:
        level, scores = self.level, np.empty(self.level.rows)
        _products(level.rows, level.fixed.values, level.warped, scratch)
        correlate(scratch, self._taps, out)
        _coefficients(level.rows, self._fixed_means, out, level.inside, scratch, scores)
        correlate(scratch, self._taps, out)
        _combine(level.rows, level.fixed.values, level.warped, self._matched, self._trust, out)
        return float(scores.sum()) / self.textured


@kernel
def _products(start: int, stop: int, fixed: F3, warped: F3, out: F4) -> None:
    for row in range(start, stop):
        i, j = divmod(row, fixed.shape[1])
        for k in range(fixed.shape[2]):
            value = warped[i, j, k]
            out[0, i, j, k], out[1, i, j, k], out[2, i, j, k] = value, value * value, value * fixed[i, j, k]


@kernel
def _coefficients(start: int, stop: int, fixed: F4, warped: F4, inside: B3, out: F4, scores: D1) -> None:
    """From local means, the three terms whose box sums give the gradient of the correlation."""
    squares = np.empty(inside.shape[2], np.int32)
    for row in range(start, stop):
        i, j = divmod(row, inside.shape[1])
        for k in range(inside.shape[2]):
            mean_f, mean_w = fixed[0, i, j, k], warped[0, i, j, k]
            cross = warped[2, i, j, k] - mean_f * mean_w
            spread_f = fixed[1, i, j, k] - mean_f * mean_f + f32(_FLAT_VARIANCE)
            spread_w = warped[1, i, j, k] - mean_w * mean_w + f32(_FLAT_VARIANCE)
            a = cross / (spread_f * spread_w) if inside[i, j, k] else f32(0)
            c = a * cross / spread_w
            out[0, i, j, k], out[1, i, j, k], out[2, i, j, k] = a, c, c * mean_w - a * mean_f
            squares[k] = np.int32(a * cross * f32(2**16))  # an integer sum vectorises
        total = 0
        for k in range(inside.shape[2]):
            total += squares[k]
        scores[row] = total / 2**16


@kernel
def _combine(start: int, stop: int, fixed: F3, warped: F3, matched: F3, trust: Single, sums: F4) -> None:
    for row in range(start, stop):
        i, j = divmod(row, fixed.shape[1])
        for k in range(fixed.shape[2]):
            rest = (
                sums[2, i, j, k]
                - warped[i, j, k] * sums[1, i, j, k]
                + trust * (matched[i, j, k] - warped[i, j, k])
            )
            sums[0, i, j, k] = fixed[i, j, k] * sums[0, i, j, k] + rest
