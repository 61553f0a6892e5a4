"""Total-variation smoothing (Rudin, Osher and Fatemi), by the accelerated primal-dual method."""

import math

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.messages import track
from mvatools.kernels.jit import D1, F3, F4, Single, f32, kernel, unsigned

_FIRST_STEP = 1.0
_CONVEXITY = 0.35


def tv_smooth(volume: Array, per_voxel: Array, weight: float, iterations: int) -> Array:
    """Minimise `weight` * TV(u) + |u - volume|^2 / 2, with lengths in the finest voxels."""
    rows = volume.shape[0] * volume.shape[1]
    smooth, ahead, flux = volume.copy(), volume.copy(), np.zeros((3, *volume.shape), np.float32)
    primal = _FIRST_STEP
    for _ in track(range(iterations), "Smoothing"):
        dual = 1 / (4 * primal * float((per_voxel**2).sum()))
        _ascend(rows, ahead, dual * per_voxel, weight, flux)
        lead = 1 / math.sqrt(1 + 2 * _CONVEXITY * primal)
        _descend(rows, volume, flux, per_voxel, primal, lead, smooth, ahead)
        primal *= lead
    return smooth


@kernel
def _ascend(start: int, stop: int, ahead: F3, steps: D1, weight: Single, flux: F4) -> None:
    n0, n1, n2 = ahead.shape
    s0, s1, s2 = f32(steps[0]), f32(steps[1]), f32(steps[2])
    rise = np.zeros(n2, np.float32)
    for row in range(start, stop):
        i, j = divmod(row, n1)
        i1, j1 = min(i + 1, n0 - 1), min(j + 1, n1 - 1)
        for k in range(n2 - 1):
            rise[k] = ahead[i, j, unsigned(k + 1)] - ahead[i, j, k]
        for k in range(n2):
            a = flux[0, i, j, k] + s0 * (ahead[i1, j, k] - ahead[i, j, k])
            b = flux[1, i, j, k] + s1 * (ahead[i, j1, k] - ahead[i, j, k])
            c = flux[2, i, j, k] + s2 * rise[k]
            length = np.sqrt(a * a + b * b + c * c)
            shrink = weight / length if length > weight else f32(1)
            flux[0, i, j, k], flux[1, i, j, k], flux[2, i, j, k] = a * shrink, b * shrink, c * shrink


@kernel
def _descend(
    start: int,
    stop: int,
    volume: F3,
    flux: F4,
    per_voxel: D1,
    step: Single,
    lead: Single,
    smooth: F3,
    ahead: F3,
) -> None:
    """The flux out of the last voxel along each axis stays 0, so nothing crosses the border."""
    _, n1, n2 = volume.shape
    h0, h1, h2 = f32(per_voxel[0]), f32(per_voxel[1]), f32(per_voxel[2])
    divergence = np.empty(n2, np.float32)
    rate = step / (f32(1) + step)
    for row in range(start, stop):
        i, j = divmod(row, n1)
        i0, j0, back0, back1 = max(i - 1, 0), max(j - 1, 0), h0 * f32(i > 0), h1 * f32(j > 0)
        for k in range(n2):
            out = h0 * flux[0, i, j, k] + h1 * flux[1, i, j, k] + h2 * flux[2, i, j, k]
            divergence[k] = out - back0 * flux[0, i0, j, k] - back1 * flux[1, i, j0, k]
        for k in range(n2 - 1):
            divergence[unsigned(k + 1)] -= h2 * flux[2, i, j, k]
        for k in range(n2):
            change = rate * (volume[i, j, k] + divergence[k] - smooth[i, j, k])
            value = smooth[i, j, k] + change
            smooth[i, j, k], ahead[i, j, k] = value, value + lead * change
