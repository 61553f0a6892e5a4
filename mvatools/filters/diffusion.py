"""Perona-Malik diffusion, with Catte's smoothing of the gradient."""

import math

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.messages import track
from mvatools.kernels.jit import D1, F3, Single, f32, inline, kernel, unsigned
from mvatools.kernels.separable import correlate, gaussian_taps

_GRADIENT_SIGMA = 0.5


def perona_malik(volume: Array, per_voxel: Array, scale: float, edge: float) -> Array:
    """Diffuse as a Gaussian of `scale` finest voxels would, but hardly across steps above `edge`.

    Each step is a weighted mean of neighbours, so it is stable and makes no new extreme.
    """
    time = scale**2 / 2
    steps = max(math.ceil(time * 2.4 * (per_voxel**2).sum()), 1)
    rates = per_voxel**2 * time / steps
    taps = [gaussian_taps(_GRADIENT_SIGMA * each) for each in per_voxel]
    current, following, smooth = volume.copy(), np.empty_like(volume), np.empty_like(volume)
    for _ in track(range(steps), "Diffusing"):
        correlate(current, taps, smooth)
        _diffuse(volume.shape[0] * volume.shape[1], current, smooth, rates, 1 / edge**2, following)
        current, following = following, current
    return current


@inline
def _flux(difference: float, smooth_difference: float, sharpness: float) -> float:
    """The conductance falls off as the fourth power of the step, so strong edges do not leak."""
    resistance = f32(1) + sharpness * smooth_difference * smooth_difference
    return difference / (resistance * resistance)


@kernel
def _diffuse(start: int, stop: int, values: F3, smooth: F3, rates: D1, sharpness: Single, out: F3) -> None:
    n0, n1, n2 = values.shape
    r0, r1, r2 = f32(rates[0]), f32(rates[1]), f32(rates[2])
    faces = np.zeros(n2 + 1, np.float32)
    for row in range(start, stop):
        i, j = divmod(row, n1)
        i0, i1, j0, j1 = max(i - 1, 0), min(i + 1, n0 - 1), max(j - 1, 0), min(j + 1, n1 - 1)
        for k in range(n2 - 1):
            after = unsigned(k + 1)
            faces[after] = _flux(
                values[i, j, after] - values[i, j, k], smooth[i, j, after] - smooth[i, j, k], sharpness
            )
        for k in range(n2):
            own, level = values[i, j, k], smooth[i, j, k]
            across = _flux(values[i0, j, k] - own, smooth[i0, j, k] - level, sharpness)
            across += _flux(values[i1, j, k] - own, smooth[i1, j, k] - level, sharpness)
            down = _flux(values[i, j0, k] - own, smooth[i, j0, k] - level, sharpness)
            down += _flux(values[i, j1, k] - own, smooth[i, j1, k] - level, sharpness)
            out[i, j, k] = own + r0 * across + r1 * down + r2 * (faces[unsigned(k + 1)] - faces[k])
