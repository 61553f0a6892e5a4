"""What drives a deformation: a similarity measure's derivative by each voxel's position.

Forces are scaled to about 1 at a misplaced edge, which the step's floor assumes.
"""

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.intensity import subsample
from mvatools.kernels.interpolate import linear_with_slope
from mvatools.kernels.jit import B3, D1, F3, F4, f32, kernel, unsigned
from mvatools.kernels.separable import gaussian
from mvatools.registration.level import Level

_BINS, _PARZEN_BINS, _SAMPLES = 32, 1.0, 40_000


class Force:
    """A measure that is higher for a better match."""

    reach = 0  # voxels over which a structure exerts force beyond itself
    weights: Array | None = None  # how much each voxel counts in what a measure learns from the whole image

    def __init__(self, level: Level) -> None:
        self.level = level

    def prepare(self, shifts: Array) -> None:
        """Adapt to the deformation that a level starts from."""

    def pull(self, out: Array, scratch: Array) -> float:
        """Set `out[0]` to the derivative by each warped intensity. Return the measure."""
        raise NotImplementedError

    def __call__(self, shifts: Array, out: Array, scratch: Array) -> float:
        """Set `out` to the force under `shifts`. Return the measure."""
        level = self.level
        level.warp(shifts)
        score = self.pull(scratch, out)
        along_gradient(level.rows, level.warped, scratch[0], level.inside, level.per_voxel, out)
        return score


class SquaredDifference(Force):
    """Minus the mean squared difference, for scans of one contrast and scale."""

    def pull(self, out: Array, scratch: Array) -> float:
        difference = np.subtract(self.level.fixed.values, self.level.warped, out=out[0])
        difference *= self.level.inside
        error = float(np.square(difference, out=scratch[0]).mean(dtype=np.float64))
        difference *= f32(0.1 / (error + 1e-4))
        return -error


class Thirion(SquaredDifference):
    """Thirion's own step, d * g / (|g|^2 + d^2) for the difference d and the fixed gradient g."""

    def __init__(self, level: Level) -> None:
        super().__init__(level)
        self._gradient, ones = level.vectors(), np.ones(level.shape, np.float32)
        along_gradient(level.rows, level.fixed.values, ones, ones > 0, level.per_voxel, self._gradient)
        self._strength = np.square(self._gradient).sum(axis=0) + f32(1e-6)

    def __call__(self, shifts: Array, out: Array, scratch: Array) -> float:
        self.level.warp(shifts)
        difference = (self.level.fixed.values - self.level.warped) * self.level.inside
        squares = np.square(difference)
        np.multiply(self._gradient, difference / (self._strength + squares), out=out)
        return -float(squares.mean(dtype=np.float64))


class MutualInformation(Force):
    """Parzen mutual information."""

    def pull(self, out: Array, scratch: Array) -> float:
        level = self.level
        rows, columns = (
            np.rint(subsample(each, _SAMPLES) * (_BINS - 1)).astype(int)
            for each in (level.fixed.values, level.warped)
        )
        weights = subsample(level.inside, _SAMPLES) * (
            1.0 if self.weights is None else subsample(self.weights, _SAMPLES)
        )
        counts = np.bincount(rows * _BINS + columns, weights, _BINS**2).reshape(1, _BINS, _BINS)
        joint = gaussian(counts / max(counts.sum(), 1), (0, _PARZEN_BINS, _PARZEN_BINS)) + f32(1e-7)
        logs = np.log(joint / (joint.sum(axis=1, keepdims=True) * joint.sum(axis=2, keepdims=True)))
        slopes = np.gradient(gaussian(logs, (0, _PARZEN_BINS, _PARZEN_BINS)), axis=2) * f32(_BINS / 4)
        _look_up(level.rows, slopes, level.fixed.values, level.warped, out[0])
        return float((joint * logs).sum())


@kernel
def _look_up(start: int, stop: int, table: F3, fixed: F3, warped: F3, out: F3) -> None:
    flat, top = table.reshape(-1), f32(_BINS - 1)
    for row in range(start, stop):
        i, j = divmod(row, fixed.shape[1])
        for k in range(fixed.shape[2]):
            out[i, j, k] = linear_with_slope(
                flat, table.shape, f32(0), top * fixed[i, j, k], top * warped[i, j, k]
            )[0]


@kernel
def along_gradient(start: int, stop: int, warped: F3, pull: F3, inside: B3, per_voxel: D1, out: F4) -> None:
    """pull times the gradient of `warped`, by central differences scaled by `per_voxel`."""
    n0, n1, n2 = warped.shape
    s0, s1, s2 = f32(per_voxel[0] / 2), f32(per_voxel[1] / 2), f32(per_voxel[2] / 2)
    one = unsigned(1)
    for row in range(start, stop):
        i, j = divmod(row, n1)
        i0, i1, j0, j1 = max(i - 1, 0), min(i + 1, n0 - 1), max(j - 1, 0), min(j + 1, n1 - 1)
        for k in range(n2):
            force = pull[i, j, k] if inside[i, j, k] else f32(0)
            out[0, i, j, k] = s0 * force * (warped[i1, j, k] - warped[i0, j, k])
        for k in range(n2):
            force = pull[i, j, k] if inside[i, j, k] else f32(0)
            out[1, i, j, k] = s1 * force * (warped[i, j1, k] - warped[i, j0, k])
        for k in range(one, unsigned(n2 - 1)):
            force = pull[i, j, k] if inside[i, j, k] else f32(0)
            out[2, i, j, k] = s2 * force * (warped[i, j, k + one] - warped[i, j, k - one])
        out[2, i, j, 0] = out[2, i, j, n2 - 1] = 0
