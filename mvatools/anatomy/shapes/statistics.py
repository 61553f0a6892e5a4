"""Generalised Procrustes analysis, and the principal modes of the aligned shapes.

A shape without its position and size is a point on a unit sphere. PCA projects it onto the tangent plane
at the mean; principal geodesic analysis takes its logarithm there, and so keeps distances from the mean.
"""

from dataclasses import dataclass

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.options import ShapeMethod
from mvatools.core.rotations import nearest_rotation

_MOST_ROUNDS, _SETTLED = 200, 1e-11
LIMIT_SD = 3.0


@dataclass(frozen=True, eq=False)
class Pose:
    """Takes a shape of unit norm to `size * shape @ turn + centre`."""

    centre: Array
    size: float
    turn: Array

    def placed(self, shape: Array) -> Array:
        return self.size * shape @ self.turn + self.centre


def aligned(points: Array, mean: Array) -> tuple[Array, Pose]:
    """The points centred, of unit norm and turned onto `mean`, and the pose that undoes this."""
    centre = points.mean(axis=0)
    if not (size := float(np.linalg.norm(points - centre))) > 1e-9 * np.abs(points).max():
        raise InputError("All points of a shape lie at one place.")
    turn = nearest_rotation(mean.T @ (points - centre))
    return (points - centre) @ turn.T / size, Pose(centre, size, turn)


def tangent(shapes: Array, mean: Array, method: ShapeMethod) -> Array:
    cosines = (shapes * mean).sum(axis=(-2, -1), keepdims=True).clip(-1, 1)
    return (shapes - cosines * mean) / (np.sinc(np.arccos(cosines) / np.pi) if method == "pga" else 1)


def from_tangent(vector: Array, mean: Array, method: ShapeMethod) -> Array:
    length = float(np.linalg.norm(vector))
    if method == "pga":
        return np.cos(length) * mean + np.sinc(length / np.pi) * vector
    return np.sqrt(max(1 - length**2, 0)) * mean + vector


def procrustes_mean(shapes: Array, method: ShapeMethod) -> Array:
    """The shape at which the tangent vectors sum to zero, turned as the examples are on average."""
    first = shapes[0] - shapes[0].mean(axis=0)
    mean = aligned(shapes[0], first)[0]
    for _ in range(_MOST_ROUNDS):
        pairs = [aligned(each, mean) for each in shapes]
        step = tangent(np.array([shape for shape, _ in pairs]), mean, method).mean(axis=0)
        mean = from_tangent(step, mean, "pga")
        mean /= np.linalg.norm(mean)
        if np.linalg.norm(step) < _SETTLED:
            break
    return mean @ nearest_rotation(np.sum([pose.turn for _, pose in pairs], axis=0))


def principal_modes(vectors: Array) -> tuple[Array, Array]:
    """Unit modes (K, points, axes) and their falling deviations. Each points the way the examples skew."""
    scores, strengths, modes = np.linalg.svd(vectors.reshape(len(vectors), -1), full_matrices=False)
    kept = np.flatnonzero(strengths > max(1e-6 * strengths[0], 1e-7))[: len(vectors) - 1]
    signs = np.where((scores**3).sum(axis=0) + 1e-4 * scores[0] < 0, -1, 1)
    modes = (modes * signs[:, None])[kept].reshape(-1, *vectors.shape[1:])
    return modes, strengths[kept] / np.sqrt(len(vectors) - 1)


def held_out_errors(shapes: Array, method: ShapeMethod, counts: list[int], folds: int = 20) -> Array:
    """(counts, shapes): the mean distance of each shape's points from a model made without it."""
    errors = np.zeros((len(counts), len(shapes)))
    for fold in range(min(folds, len(shapes))):
        unseen = np.arange(len(shapes)) % folds == fold
        mean = procrustes_mean(shapes[~unseen], method)
        pairs = [aligned(each, mean) for each in shapes]
        vectors = tangent(np.array([shape for shape, _ in pairs]), mean, method)
        modes, deviations = principal_modes(vectors[~unseen])
        for at in np.flatnonzero(unseen):
            amounts = np.tensordot(modes, vectors[at]).clip(-LIMIT_SD * deviations, LIMIT_SD * deviations)
            for row, count in enumerate(counts):
                found = from_tangent(np.tensordot(amounts[:count], modes[:count], 1), mean, method)
                errors[row, at] = np.linalg.norm(pairs[at][1].placed(found) - shapes[at], axis=1).mean()
    return errors
