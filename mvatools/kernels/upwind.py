"""Upwind differences: when a front reaches one voxel, given the times of its neighbours."""

import math

import numpy as np

from mvatools.kernels.jit import D1, F1, F3, inline, unsigned

JUMP = 2.0  # a ratio of speeds between neighbours, beyond which second-order differences mislead
_STEEPEST = 1.5  # a squared slope, over the greatest that a front can have, which marks a wall or a shock


@inline
def travel_time(tensor: F1, x: float, y: float, z: float) -> float:
    """The time to cover a vector: its norm under the tensor's inverse."""
    a, b, c, d = np.float64(tensor[0]), np.float64(tensor[1]), np.float64(tensor[2]), np.float64(tensor[3])
    e, f = np.float64(tensor[4]), np.float64(tensor[5])
    xx, xy, xz = c * f - e * e, d * e - b * f, b * e - c * d
    form = xx * x * x + (a * f - d * d) * y * y + (a * c - b * b) * z * z
    form += 2 * (xy * x * y + xz * x * z + (b * d - a * e) * y * z)
    return math.sqrt(max(form / (a * xx + b * xy + d * xz), 0.0))


@inline
def upwind(known: F1, voxel: int, one: int, two: int, weight: float, cost: float) -> tuple[float, float]:
    """The term weight * (T - time)^2 that the earlier of two opposite neighbours adds."""
    near = one if known[unsigned(one)] <= known[unsigned(two)] else two
    time, beyond = np.float64(known[unsigned(near)]), 2 * near - voxel
    if 0 <= beyond < len(known):
        rise = time - known[unsigned(beyond)]
        if rise > 0 and weight * rise * rise < _STEEPEST * cost:
            return time + rise / 3, 2.25 * weight
    return time, weight


@inline
def passage(paces: F3, tensor: F1, voxel: int, other: int) -> tuple[float, float]:
    """The mean slowness on the straight way between two voxels, and its length."""
    _, rows, columns = paces.shape
    i, j, k = voxel // (rows * columns), voxel // columns % rows, voxel % columns
    x, y, z = other // (rows * columns) - i, other // columns % rows - j, other % columns - k
    samples, total, count = 2 * max(abs(x), abs(y), abs(z), 1), 0.0, 0
    for sample in range(samples):
        part = (sample + 0.5) / samples
        pace = paces[round(i + part * x), round(j + part * y), round(k + part * z)]
        total, count = total + pace, count + (pace > 0)
    return total / count, travel_time(tensor, x, y, z)


@inline
def uneven_upwind(
    known: F1, paces: F3, tensor: F1, voxel: int, one: int, two: int, weight: float
) -> tuple[float, float]:
    """As `upwind`, but where the speed jumps, a step takes the time that it spends in each voxel."""
    flat = paces.reshape(-1)
    own, time, scaled = np.float64(flat[voxel]), np.inf, weight
    for side in range(2):
        near = two if side else one
        if not known[near] < time:
            continue
        pace, length = passage(paces, tensor, voxel, near)
        beyond = 2 * near - voxel
        far = flat[beyond] if 0 <= beyond < len(flat) else own
        smooth = max(pace, far, flat[near]) <= JUMP * own and own <= JUMP * min(pace, far, flat[near])
        start = known[near] + (0.0 if smooth else max(pace - own, 0.0) * length)
        if start < time:
            time, scaled = start, weight * max(own / pace, 1.0) ** 2
            if smooth:
                time, scaled = upwind(known, voxel, near, near, weight, own * own)
    return time, scaled


@inline
def arrival(times: D1, weights: D1, count: int, cost: float) -> float:
    """The T at which the terms whose times are before it add up to `cost`."""
    first, limit, root = times[0], np.inf, np.inf
    for _ in range(count):
        a, b, c, latest = 0.0, 0.0, -cost, -np.inf
        for term in range(count):
            lag = times[term] - first
            if lag < limit:
                a, b, c = a + weights[term], b + weights[term] * lag, c + weights[term] * lag * lag
                latest = max(latest, lag)
        root, limit = (b + math.sqrt(max(b * b - a * c, 0.0))) / a, latest
        if root >= latest:
            break
    return first + root
