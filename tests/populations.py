"""Generated organs and tensor fields."""

from functools import cache

import numpy as np
from helpers import image, world_points
from scipy.ndimage import gaussian_filter

import mvatools as mva
from mvatools.core.tensors import components_of, matrices_of

_DIRECTIONS = np.random.default_rng(0).normal(size=(16, 3))
GRADIENTS = np.c_[_DIRECTIONS / np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True), [0] + [1000] * 15]


@cache
def organ(seed, dimensions=2):
    """A noisy scan of a bent egg beside a ball as bright, and the egg's mask."""
    rng = np.random.default_rng(seed)
    shape, size = ((80, 64), 18) if dimensions == 2 else ((40, 30, 26), 10)
    x = np.moveaxis(world_points(mva.Grid.centred(shape)), 3, 0).reshape(3, *shape) / size
    ball = (x[0] - 1.7) ** 2 + (x[1] + 1.1) ** 2 + x[2] ** 2 < 0.1
    along, across = x[0] - rng.uniform(-0.2, 0.2), x[1] - rng.uniform(-0.2, 0.2)
    across = (across - rng.uniform(0.1, 0.5) * along**2) / (
        rng.uniform(0.5, 0.7) * (1 + 0.2 * along.clip(-2, 2))
    )
    mask = (along / rng.uniform(1, 1.3)) ** 2 + across**2 + (
        (x[2] - 0.15 * along**2 * (dimensions - 2)) / 0.6
    ) ** 2 < 1
    scan = rng.uniform(50, 200) * (1 + gaussian_filter(1.0 * (mask | ball), 0.7) + rng.normal(0, 0.15, shape))
    return image(scan.astype(np.float32)), image(mask.astype(np.uint8))


def fibres(twist=0.3):
    """Fibres that wind around the S axis, in a ball."""
    grid = mva.Grid.centred((20, 18, 16), 3)
    x, y, z = np.moveaxis(world_points(grid), 3, 0)
    axes = np.stack([-y, x, twist * (z + 30)], 3)
    axes /= np.linalg.norm(axes, axis=3, keepdims=True)
    matrices = np.diag([3e-4, 4e-4, 5e-4]) + 1.2e-3 * axes[..., None] * axes[..., None, :]
    return mva.Tensors(components_of(matrices) * (x**2 + y**2 + z**2 < 23**2)[..., None], grid)


def signals(tensors, gradients=GRADIENTS):
    directions, b = gradients[:, :3], gradients[:, 3]
    decay = b * np.einsum("ni,...ij,nj->...n", directions, matrices_of(tensors.components), directions)
    values = 1000 * tensors.components.any(axis=3, keepdims=True) * np.exp(-decay)
    return mva.Image(values.astype(np.float32), tensors.grid)
