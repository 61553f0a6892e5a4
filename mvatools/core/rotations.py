"""The turn in a 3x3 matrix, or in each of a stack of them, without its stretch."""

import numpy as np

from mvatools.core.grid import Array


def nearest_orthogonal(matrices: Array) -> Array:
    """It mirrors where the matrix does."""
    left, _, right = np.linalg.svd(matrices)
    return left @ right


def nearest_rotation(matrices: Array) -> Array:
    """It never mirrors."""
    left, _, right = np.linalg.svd(matrices)
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right
