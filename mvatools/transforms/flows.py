"""Stationary velocity fields. Fields are packed vectors (3, ...) in voxels."""

import math

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.messages import warn
from mvatools.kernels.interpolate import placement, sample_linear

_LONGEST_FIRST_STEP = 1.0


def exponential(velocity: Array) -> Array:
    """The shifts after flowing for unit time, by scaling and squaring."""
    longest = max(float(velocity.max()), -float(velocity.min()), 1e-9)
    squarings = max(math.ceil(math.log2(longest / _LONGEST_FIRST_STEP)), 1)
    shifts, following = velocity * np.float32(0.5**squarings), np.empty_like(velocity)
    for _ in range(squarings):
        shifts += carried(shifts, shifts, following)
    return shifts


def carried(volumes: Array, shifts: Array, out: Array | None = None) -> Array:
    """Each of the stacked `volumes` at x + shifts(x). Their edge values go on beyond the grid."""
    out = np.empty_like(volumes) if out is None else out
    inside, place = np.empty(shifts.shape[1:], np.bool_), placement(np.eye(4))
    for volume, moved in zip(volumes, out):
        sample_linear(math.prod(inside.shape[:2]), volume, place, shifts, moved, inside)
    return out


def logarithm(shifts: Array) -> Array:
    """A velocity whose flow gives these shifts. Not every warp has one, so a poor fit is announced."""
    velocity, best, least = shifts.copy(), shifts, math.inf
    for _ in range(10):
        missing = shifts - exponential(velocity)
        error = float(np.abs(missing).mean())
        if error > least:
            break
        best, least, velocity = velocity, error, velocity + np.float32(0.6) * missing
    if least > 0.05:
        warn(
            f"The velocity's flow misses the warp by {least:.2f} voxels on average; "
            "use --variant log-symmetric."
        )
    return best.copy()
