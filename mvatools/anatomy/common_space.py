"""The space of a template: the mean of the subjects' linear transforms, and a grid there."""

from collections.abc import Sequence

import numpy as np

from mvatools.core.grid import Array, Grid, map_points, scale_and_shift
from mvatools.core.rotations import nearest_orthogonal

_MARGIN_SHARE, _ROUNDS = 0.03, 8


def centred(matrices: Array, weights: Array, middle: Array, anchor: int | None) -> Array:
    """Matrices from a space to each subject, as matrices from the space of their mean size and shape.

    It has their mean pose too, about the point `middle`, or else that of the subject `anchor`.
    """
    shares = weights / weights.sum()
    parts, places = matrices[:, :3, :3], matrices[:, :3] @ [*middle, 1]
    for _ in range(_ROUNDS):  # until the logarithms of the stretches add up to 0
        squares = parts.transpose(0, 2, 1) @ parts
        parts = parts @ _of_eigenvalues(
            np.exp, -np.tensordot(shares, _of_eigenvalues(np.log, squares), 1) / 2
        )
    if anchor is not None:
        shares = np.eye(len(shares))[anchor]
    turn = nearest_orthogonal(np.tensordot(shares, nearest_orthogonal(parts), 1))
    if np.linalg.det(turn) < 0:  # poses so unlike that they have no mean
        turn = nearest_orthogonal(parts[0])
    out = np.tile(np.eye(4), (len(parts), 1, 1))
    out[:, :3, :3] = parts @ turn.T
    out[:, :3, 3] = places - out[:, :3, :3] @ (shares @ places)
    return out


def _of_eigenvalues(function: np.ufunc, symmetric: Array) -> Array:
    values, vectors = np.linalg.eigh(symmetric)
    return np.asarray(vectors * function(values)[..., None, :] @ vectors.swapaxes(-1, -2))


def covering_grid(lattice: Grid, grids: Sequence[Grid], matrices: Array, *, margin: bool) -> Grid:
    """The voxels of `lattice`, extended or cut to the mean of the fields of view that `matrices` lead to."""
    bounds = []
    for grid, matrix in zip(grids, matrices):
        half = (np.array(grid.shape3) - 1) / 2
        faces = map_points(
            lattice.inverse @ np.linalg.inv(matrix) @ grid.affine,
            half + np.vstack([np.diag(half), -np.diag(half)]),
        )
        bounds.append([faces.min(axis=0), faces.max(axis=0)])
    low, high = np.mean(bounds, axis=0)
    extra = margin * _MARGIN_SHARE * (high - low) - 0.01
    first = np.where(lattice.extended, np.floor(low - extra), (low + high) / 2)
    shape = np.where(lattice.extended, np.ceil(high + extra) - first + 1, 1).astype(int)
    found = Grid(
        tuple(shape[: len(lattice.shape)]),
        lattice.affine @ scale_and_shift(shift=first),
        None,
        lattice.spacing_known,
    )
    return lattice if found.matches(lattice) else found
