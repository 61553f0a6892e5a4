"""Free-form deformation: cubic B-splines with a bending energy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.threads import map_threads
from mvatools.kernels.jit import f32
from mvatools.registration.models import Model
from mvatools.registration.steps import Adam

_BENDING = 7e-5
_STEP = 0.6


@dataclass(eq=False)
class Spline(Model):
    """Knots lie `knot_voxels` of the level's finest voxels apart, so they close up as the levels do."""

    knot_voxels: float

    def __post_init__(self) -> None:
        super().__post_init__()
        level, field, smoothness, knot_voxels = self.level, self.field, self.smoothness, self.knot_voxels
        apart = np.maximum(knot_voxels * level.per_voxel, 1.5)
        self._bases = [_basis(size, gap) for size, gap in zip(level.shape, apart)]
        self._averages = [
            basis.T / f32(gap if len(basis) > 1 else 1) for basis, gap in zip(self._bases, apart)
        ]
        self._knots = _along_axes(field, [_fitter(basis) for basis in self._bases])
        self._closeness = (
            knot_voxels * level.per_voxel / apart
        ) ** 2  # of the knots along each axis, squared
        self._in_mm = (1 / np.maximum(level.per_voxel, 1e-3)).astype(np.float32)[:, None, None, None]
        self._stiffness = _BENDING * smoothness**2 * (5 / knot_voxels) ** 4
        self._adam = Adam(self._knots.shape[1:])
        self.force.prepare(field)

    def step(self, number: int, count: int) -> None:
        self.similarity(self.field)
        force = _along_axes(self._first, self._averages)
        force -= f32(self._stiffness) * self._in_mm * _bending_gradient(self._knots, self._closeness)
        lengths = _STEP * (1 - 0.7 * (number / count) ** 2) * self.level.per_voxel
        previous, self._knots = self._knots, np.empty_like(self._knots)
        self._adam.advance(force, lengths, previous, self._knots, compose=False)
        self.field = _along_axes(self._knots, self._bases, self.field)


def _basis(size: int, apart: float) -> Array:
    """The weight of each knot at each voxel: (voxels, knots). The knots are centred on the axis."""
    if size == 1:
        return np.ones((1, 1), np.float32)
    count = math.ceil((size - 1) / apart) + 3
    distance = np.abs(
        (np.arange(size)[:, None] - (size - 1) / 2) / apart - (np.arange(count) - (count - 1) / 2)
    )
    return ((np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6).astype(np.float32)


def _fitter(basis: Array) -> Array:
    """The least-squares map from voxels to knots. Knots past the ends continue in a straight line."""
    bends = np.diff(np.eye(basis.shape[1]), 2, axis=0)
    return np.linalg.solve(basis.T @ basis + 0.01 * bends.T @ bends, basis.T).astype(np.float32)


def _along_axes(field: Array, matrices: Sequence[Array], out: Array | None = None) -> Array:
    """Multiply each of a field's three grid axes by its matrix, the large products by planes."""
    first, second, third = matrices
    result = np.empty((3, *map(len, matrices)), np.float32) if out is None else out
    growing = result.size > field.size
    if growing:
        field = (first @ field.reshape(3, field.shape[1], -1)).reshape(3, len(first), *field.shape[2:])
    planes = result if growing else np.empty((3, field.shape[1], *result.shape[2:]), np.float32)

    def multiply(part: slice) -> None:
        np.matmul(second @ field[:, part], third.T, out=planes[:, part])

    map_threads(multiply, [slice(at, at + 16) for at in range(0, field.shape[1], 16)])
    if not growing:
        result[:] = (first @ planes.reshape(3, planes.shape[1], -1)).reshape(result.shape)
    return result


def _bending_gradient(knots: Array, closeness: Array) -> Array:
    """The gradient of half the sum of squared second differences, mixed ones too."""
    axes = [axis for axis in (1, 2, 3) if knots.shape[axis] > 2]
    total = np.zeros_like(knots)
    for first in axes:
        for second in axes:
            bend = np.diff(np.diff(knots, axis=first), axis=second)
            for axis in (second, first):
                bend = np.diff(bend, axis=axis, prepend=f32(0), append=f32(0))
            total += f32(closeness[first - 1] * closeness[second - 1]) * bend
    return total
