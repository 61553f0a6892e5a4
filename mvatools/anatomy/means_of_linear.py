"""The mean of rotations, and of rigid and affine transforms.

It is the transform from which the logarithms of all sum to zero. For rotations that is the Frechet mean.
Rigid transforms have no distance that ignores the choice of origin, but this mean does.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import expm, logm
from scipy.spatial.transform import Rotation

from mvatools.core.errors import InputError, ResultError
from mvatools.core.grid import Array
from mvatools.core.messages import warn
from mvatools.core.rotations import nearest_orthogonal
from mvatools.transforms.linear import Linear

_MOST_STEPS, _SETTLED = 200, 1e-10
_NO_MEAN = "The transforms turn too differently to have one mean. Check for a flipped or failed registration."


def linear_mean(transforms: Sequence[Linear], weights: Array) -> Linear:
    """`weights` sum to 1."""
    matrices = np.array([each.matrix for each in transforms])[weights > 0]
    weights = weights[weights > 0]
    if len(set(signs := np.sign(np.linalg.det(matrices)))) > 1:
        raise InputError("Some of the transforms mirror and others do not, so they have no mean.")
    mean = np.tensordot(weights, matrices, 1)
    left, strengths, right = np.linalg.svd(mean[:3, :3])
    sign = signs[0] * np.sign(np.linalg.det(left @ right))
    if strengths[1] + sign * strengths[2] < 1e-4 * np.abs(matrices[:, :3, :3]).max():
        raise ResultError(_NO_MEAN)
    mean[:3, :3] = left * [1, 1, sign] @ right
    for _ in range(_MOST_STEPS):
        step = np.tensordot(weights, [_logarithm(each) for each in np.linalg.solve(mean, matrices)], 1)
        mean = mean @ expm(step)
        if np.abs(step).max() < _SETTLED * (1 + np.abs(mean).max()):
            break
    else:
        raise ResultError(_NO_MEAN)
    found = Linear(mean, all(each.planar for each in transforms))
    if (farthest := turns_from(found, transforms).max()) > 90:
        warn(f"A transform turns {farthest:.0f} degrees from the mean, which may not be the only one.")
    return found


def _logarithm(matrix: Array) -> Array:
    values = np.linalg.eigvals(matrix[:3, :3])
    if (np.abs(np.angle(values)) > np.pi - 1e-4).any():
        raise ResultError(_NO_MEAN)
    # The shift is scaled down, as its unit is arbitrary and a long one costs accuracy.
    scales = np.r_[1, 1, 1, 1 + np.abs(matrix[:3, 3]).max()]
    ratios = np.outer(scales, 1 / scales)
    return np.real(logm(matrix * ratios)) / ratios


def turns_from(mean: Linear, transforms: Sequence[Linear]) -> Array:
    """The angle between the mean and each transform, in degrees."""
    turns = nearest_orthogonal(np.linalg.solve(mean.matrix, [each.matrix for each in transforms])[:, :3, :3])
    return np.degrees(Rotation.from_matrix(turns * np.linalg.det(turns)[:, None, None]).magnitude())
