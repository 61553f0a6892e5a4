"""Each scan's own frame: millimetres along its working axes, from its centre.

Optimisers amplify the last bits of a header. So they work between these frames, whose numbers are
rounded, and the same voxels give the same answer under any header.
"""

import numpy as np

from mvatools.core.grid import Array, Grid, scale_and_shift


def _rounded(values: Array, quantum: Array | float) -> Array:
    """The odd offset keeps round numbers as they are, without putting halves on a boundary."""
    return np.floor(values / quantum + 0.4387) * quantum


def own_frame(grid: Grid) -> tuple[Grid, Array]:
    """The grid in its own frame, and the rigid map from there to the world. A slice's normal is axis 0."""
    turn, steps = np.linalg.qr(grid.affine[:3, 2::-1])
    signs = np.sign(np.diag(steps))
    steps = (steps * signs[:, None])[::-1, ::-1]
    middle = (np.array(grid.shape) - 1) / 2
    to_world = scale_and_shift(shift=grid.to_world(middle))
    to_world[:3, :3] = (turn * signs)[:, ::-1]
    affine = np.eye(4)
    affine[:3, :3] = _rounded(steps, 10 ** np.floor(np.log10(np.diag(steps)) - 4.4))
    affine[:3, :3] *= np.abs(affine[:3, :3]) > 1e-4 * np.diag(steps)
    affine[:3, 3] = -affine[:3, :3] @ middle
    return Grid(grid.shape, affine), to_world


def settled(matrix: Array, grid: Grid) -> Array:
    """A map between own frames, rounded to far below a voxel of `grid`. A rigid one stays rigid.

    Between slices, it is also tipped so that it lays one plane on the other.
    """
    out = np.eye(4)
    out[:3, :3], out[:3, 3] = _rounded(matrix[:3, :3], 2e-4), _rounded(matrix[:3, 3], grid.finest_mm / 50)
    left, stretches, right = np.linalg.svd(out[:3, :3])
    if np.ptp(stretches) < 1e-3 * stretches[0]:
        out[:3, :3] = left @ right * (1 if abs(stretches.mean() - 1) < 1e-3 else stretches.mean())
    if grid.is_slice:
        normal = np.cross(out[:3, 1], out[:3, 2])
        normal *= (1 if normal[0] >= 0 else -1) / np.linalg.norm(normal)
        skew = np.outer([1, 0, 0], normal) - np.outer(normal, [1, 0, 0])
        out[:3, :3] = (np.eye(3) + skew + skew @ skew / (1 + normal[0])) @ out[:3, :3]
        out[0, 3] = 0
    return out
