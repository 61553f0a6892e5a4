"""The posterior of ordered boundaries in each column, by the forward-backward algorithm."""

import math

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.jit import D2, F3, inline, kernel

_FURTHEST = 100.0  # the prior's log density falls no lower, so that some order is always possible
_TINY = 1e-100


def ordered_moments(evidence: Array, centre: Array, precision: Array) -> tuple[Array, Array]:
    """The mean and variance of each boundary's row, none above the one before.

    `evidence` is a positive likelihood, (columns, boundaries, rows). The Gaussian prior and the results are
    (columns, boundaries).
    """
    mean, variance = np.empty((2, *evidence.shape[:2]))
    _moments(len(evidence), evidence, *map(np.ascontiguousarray, (centre, precision)), mean, variance)
    return mean, variance


@inline
def _rescale(message: Array, total: float) -> None:
    scale = 1 / total
    for row in range(len(message)):
        message[row] = message[row] * scale + _TINY


@kernel
def _moments(start: int, stop: int, evidence: F3, centre: D2, precision: D2, mean: D2, variance: D2) -> None:
    count, rows = evidence.shape[1:]
    local, forward = np.empty((count, rows)), np.empty((count, rows))
    message = np.empty(rows)
    least = math.exp(-_FURTHEST)
    for column in range(start, stop):
        message[:] = 1
        for k in range(count):
            total = 0.0
            for row in range(rows):
                cost = 0.5 * precision[column, k] * (row - centre[column, k]) ** 2
                prior = least if cost > _FURTHEST else math.exp(-cost) if cost else 1.0
                local[k, row] = evidence[column, k, row] * prior
                forward[k, row] = local[k, row] * message[row]
                total += forward[k, row]
                message[row] = total
            _rescale(message, total)
        message[:] = 1
        for k in range(count - 1, -1, -1):
            total = mass = first = second = 0.0
            for row in range(rows - 1, -1, -1):
                chance = forward[k, row] * message[row]
                mass, first, second = mass + chance, first + chance * row, second + chance * row * row
                total += local[k, row] * message[row]
                message[row] = total
            _rescale(message, total)
            mean[column, k] = first / mass
            variance[column, k] = max(second / mass - (first / mass) ** 2, 0.0)
