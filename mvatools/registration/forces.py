"""What drives a deformation: a similarity measure's derivative by each voxel's position."""

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.jit import B3, D1, F3, F4, f32, kernel, unsigned
from mvatools.kernels.separable import box_taps, correlate

_RADIUS = 2
# Local variance, on intensities from 0 to 1, below which a window counts as flat.
_FLAT_VARIANCE = 1e-5


class LocalCorrelation:
    """Squared correlation in a box around each voxel, with its exact gradient."""

    def __init__(self, fixed: Array, per_voxel: Array) -> None:
        self._fixed = fixed
        self._taps = [box_taps(max(round(_RADIUS * scale), 1) if scale else 0) for scale in per_voxel]
        self._fixed_means = correlate(np.stack([fixed, fixed * fixed]), self._taps)
        variance = self._fixed_means[1] - self._fixed_means[0] ** 2
        self._textured = int(np.count_nonzero(variance > _FLAT_VARIANCE)) or 1

    def pull(self, warped: Array, inside: Array, out: Array, scratch: Array) -> float:
        """Set `out[0]` to the measure's derivative by each warped intensity. Return the measure."""
        rows = warped.shape[0] * warped.shape[1]
        scores = np.empty(rows)
        _products(rows, self._fixed, warped, scratch)
        correlate(scratch, self._taps, out)
        _coefficients(rows, self._fixed_means, out, inside, scratch, scores)
        correlate(scratch, self._taps, out)
        _combine(rows, self._fixed, warped, out)
        return float(scores.sum()) / self._textured


class SquaredDifference:
    """Minus the mean squared difference, for scans of one contrast and scale."""

    def __init__(self, fixed: Array, per_voxel: Array) -> None:
        self._fixed = fixed

    def pull(self, warped: Array, inside: Array, out: Array, scratch: Array) -> float:
        np.subtract(self._fixed, warped, out=out[0])
        out[0] *= inside
        score = -float(np.square(out[0], out=scratch[0]).mean(dtype=np.float64))
        out[0] *= f32(100)  # about the size of the correlation's force, which the step's floor assumes
        return score


FORCES: dict[str, type[LocalCorrelation | SquaredDifference]] = {
    "lncc": LocalCorrelation,
    "ssd": SquaredDifference,
}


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
def _combine(start: int, stop: int, fixed: F3, warped: F3, sums: F4) -> None:
    for row in range(start, stop):
        i, j = divmod(row, fixed.shape[1])
        for k in range(fixed.shape[2]):
            rest = sums[2, i, j, k] - warped[i, j, k] * sums[1, i, j, k]
            sums[0, i, j, k] = fixed[i, j, k] * sums[0, i, j, k] + rest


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
