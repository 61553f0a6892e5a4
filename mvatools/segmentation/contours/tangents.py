"""Placing a contour exactly under heavy noise, by averaging along it and not across it.

The length penalty rounds corners and thins plates. Once it has shown where the contour runs, the image is
averaged again in a kernel that lies flat on it, which does neither.
"""

import itertools

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.intensity import bounding_box
from mvatools.kernels.jit import D1, F1, F2, F3, L2, Single, f32, kernel, unsigned
from mvatools.kernels.separable import correlate, gaussian

# By the number of finely sampled axes, in voxels, for noise of 0.8: the kernel's widths along the contour
# and across it, and the window in which the contour's direction is measured.
_AXES, _ALONG, _ACROSS, _WINDOW = [2, 3], [5.0, 2.5], [0.8, 0.35], [4.0, 2.3]
_REACH = 2.3
_LANES = 16  # taps along a row that one vector holds
_LEVEL = 0.475  # a little under a half, as objects are more often convex


def sharpened(volume: Array, smooth: Array, steps: Array, noise: float, trust: float) -> Array:
    """The phase near 1, where the other is near 0. `trust` is the new average's weight against `smooth`."""
    per_voxel = (np.array(volume.shape) > 1) / steps
    width = min(noise / 0.8, 3) ** 0.5
    along, across, window = (
        width * float(np.interp((per_voxel**2).sum(), _AXES, each)) for each in (_ALONG, _ACROSS, _WINDOW)
    )
    inside = smooth > 0.5
    box = bounding_box(inside, 4)
    soft = gaussian((5 * smooth[box] - 2).clip(0, 1), per_voxel)
    band = np.flatnonzero((soft > 0.08) & (soft < 0.92))
    slopes = [
        correlate(soft, [np.array([-1, 0, 1] if each == axis else [1]) for each in range(3)])
        * f32(per_voxel[axis])
        for axis in range(3)
    ]
    tensors = np.zeros((3, 3, len(band)), np.float32)
    for a, b in itertools.combinations_with_replacement(np.flatnonzero(per_voxel), 2):
        gaussian(np.multiply(slopes[a], slopes[b], out=soft), window * per_voxel).take(
            band, out=tensors[a, b]
        )
        tensors[b, a] = tensors[a, b]
    del slopes
    # Adding its square sharpens a tensor, so that a flat stretch gets the whole width.
    tensors /= np.trace(tensors) + f32(1e-20)
    squares = (tensors[:, :, None] * tensors[None]).sum(axis=1)
    forms = (tensors + squares / (np.trace(squares) + f32(1e-20))) / f32(2 * across**2)
    voxels = np.add(np.unravel_index(band, soft.shape), [[side.start] for side in box])
    means = np.empty(len(band), np.float32)
    _flat_means(len(band), volume, voxels, forms.reshape(9, -1), steps, along, means)
    inside[*voxels] = trust * means + (1 - trust) * smooth[*voxels] > _LEVEL
    return inside


@kernel
def _flat_means(
    start: int, stop: int, volume: F3, voxels: L2, forms: F2, steps: D1, along: Single, means: F1
) -> None:
    """Each unit is a voxel. The weights are (1 - q / 9)^3, nearly a Gaussian of the quadratic form q."""
    n0, n1, n2 = volume.shape
    r0, r1, r2 = (
        int(_REACH * along / steps[0]),
        int(_REACH * along / steps[1]),
        int(_REACH * along / steps[2]),
    )
    h0, h1, h2, round_part = f32(steps[0]), f32(steps[1]), f32(steps[2]), f32(1) / (along * along)
    lanes = min((2 * r2 + _LANES) // _LANES * _LANES, n2)
    totals, weights = np.empty(lanes, np.float32), np.empty(lanes, np.float32)
    flat, ninth = volume.reshape(-1), f32(1 / 9)
    for unit in range(start, stop):
        i, j, k = voxels[0, unit], voxels[1, unit], voxels[2, unit]
        xx, yy, zz = forms[0, unit] + round_part, forms[4, unit] + round_part, forms[8, unit] + round_part
        xy, xz, yz = f32(2) * forms[1, unit], f32(2) * forms[2, unit], f32(2) * forms[5, unit]
        first = min(max(k - lanes // 2, 0), n2 - lanes)
        totals[:], weights[:] = 0, 0
        for a in range(max(i - r0, 0), min(i + r0 + 1, n0)):
            for b in range(max(j - r1, 0), min(j + r1 + 1, n1)):
                x, y, row = h0 * f32(a - i), h1 * f32(b - j), unsigned((a * n1 + b) * n2 + first)
                constant, linear = xx * x * x + yy * y * y + xy * x * y, xz * x + yz * y
                if constant - linear * linear / (f32(4) * zz) >= 9:
                    continue
                for lane in range(unsigned(lanes)):
                    z = h2 * (f32(np.int32(lane)) + f32(first - k))
                    weight = max(f32(1) - ninth * (constant + z * (linear + zz * z)), f32(0))
                    weight *= weight * weight
                    totals[lane] += weight * flat[row + lane]
                    weights[lane] += weight
        means[unit] = totals.sum() / weights.sum()
