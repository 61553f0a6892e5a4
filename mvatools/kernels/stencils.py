"""Stencils for anisotropic equations, whose weights are never negative.

Selling's algorithm writes a positive definite tensor as a sum of six terms w e e^T, where each e is a
whole number of voxels and w >= 0. Differences along those offsets make monotone schemes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.jit import B3, F1, F2, I1, L1, L2, inline, kernel

_MOST_FLIPS = 200
_NO_WEIGHT = 1e-6  # of the trace


@dataclass(frozen=True, eq=False)
class Stencils:
    """For N voxels: `weights` (N, 6), and `offsets` (N, 6, 3), each of which counts in both directions."""

    weights: Array
    offsets: Array

    @classmethod
    def of(cls, tensors: Array) -> "Stencils":
        """`tensors` is (N, 6), in voxel units: xx, xy, yy, xz, yz, zz."""
        weights, offsets = np.empty((len(tensors), 6), np.float32), np.empty((len(tensors), 6, 3), np.int32)
        _decompose(len(tensors), np.require(tensors, np.float32, ["C", "W"]), weights, offsets.reshape(-1))
        return cls(weights, offsets)

    def links(self, inside: Array) -> Array:
        """For the true voxels of `inside`, the flat indices (N, 12) of their stencils' ends.

        An end that is outside, or out of sight, is the voxel itself.
        """
        voxels = np.flatnonzero(inside)
        ends = np.empty((len(voxels), 12), np.int32)
        _link(len(voxels), inside, voxels, self.weights, self.offsets.reshape(-1), ends.reshape(-1))
        return ends


def link_matrix(values: Array, ends: Array, inside: Array) -> Any:
    """A sparse matrix over all voxels, with a value for each link."""
    from scipy.sparse import csr_array

    firsts = np.zeros(inside.size + 1, np.int32)
    np.cumsum(inside.reshape(-1) * np.int32(ends.shape[1]), out=firsts[1:])
    matrix = csr_array((values.reshape(-1), ends.flatten(), firsts), shape=(inside.size,) * 2)
    matrix.eliminate_zeros()
    return matrix


@inline
def _product(tensor: F1, base: L2, one: int, two: int) -> float:
    a, b, c, x, y, z = base[one, 0], base[one, 1], base[one, 2], base[two, 0], base[two, 1], base[two, 2]
    diagonal = tensor[0] * a * x + tensor[2] * b * y + tensor[5] * c * z
    return diagonal + tensor[1] * (a * y + b * x) + tensor[3] * (a * z + c * x) + tensor[4] * (b * z + c * y)


@kernel
def _decompose(start: int, stop: int, tensors: F2, weights: F2, offsets: I1) -> None:
    """Flip a superbase until it is obtuse."""
    pairs = ((0, 1, 2, 3), (0, 2, 1, 3), (0, 3, 1, 2), (1, 2, 0, 3), (1, 3, 0, 2), (2, 3, 0, 1))
    base = np.empty((4, 3), np.int64)
    for voxel in range(start, stop):
        tensor = tensors[voxel]
        least = _NO_WEIGHT * (tensor[0] + tensor[2] + tensor[5])
        for axis in range(3):
            for vector in range(4):
                base[vector, axis] = -1 if vector == 3 else int(vector == axis)
        obtuse = 0
        for turn in range(6 * _MOST_FLIPS):
            i, j, k, m = pairs[turn % 6]
            obtuse += 1
            if _product(tensor, base, i, j) > least:
                obtuse = 0
                for axis in range(3):
                    base[k, axis] += base[i, axis]
                    base[m, axis] += base[i, axis]
                    base[i, axis] = -base[i, axis]
            if obtuse == 6:
                break
        for term in range(6):
            i, j, k, m = pairs[term]
            weight = -_product(tensor, base, i, j)
            weights[voxel, term] = weight if weight > least else 0
            for axis in range(3):
                one, two = (axis + 1) % 3, (axis + 2) % 3
                across = base[k, one] * base[m, two] - base[k, two] * base[m, one]
                offsets[18 * voxel + 3 * term + axis] = across if weight > least else 0


@inline
def in_sight(inside: B3, i: int, j: int, k: int, di: int, dj: int, dk: int) -> bool:
    """Whether a chain of inside voxels, face to face along the straight line, leads to the offset."""
    n0, n1, n2 = inside.shape
    if not (0 <= i + di < n0 and 0 <= j + dj < n1 and 0 <= k + dk < n2):
        return False
    for tie in (1e-9, -1e-9):  # where the line meets an edge, either way round it will do
        a = b = c = 0
        clear = True
        while clear and a + b + c < abs(di) + abs(dj) + abs(dk):
            next0, next1, next2 = (a + 0.5) / abs(di) + tie, (b + 0.5) / abs(dj), (c + 0.5) / abs(dk) - tie
            if next0 <= next1 and next0 <= next2:
                a += 1
            elif next1 <= next2:
                b += 1
            else:
                c += 1
            clear = inside[i + a * np.sign(di), j + b * np.sign(dj), k + c * np.sign(dk)]
        if clear:
            return True
    return False


@kernel
def _link(start: int, stop: int, inside: B3, voxels: L1, weights: F2, offsets: I1, ends: I1) -> None:
    _, rows, columns = inside.shape
    for number in range(start, stop):
        voxel = voxels[number]
        i, j, k = voxel // (rows * columns), voxel // columns % rows, voxel % columns
        for end in range(12):
            at, sign = 18 * number + 3 * (end // 2), 1 - 2 * (end % 2)
            di, dj, dk = sign * offsets[at], sign * offsets[at + 1], sign * offsets[at + 2]
            is_open = weights[number, end // 2] > 0 and in_sight(inside, i, j, k, di, dj, dk)
            ends[12 * number + end] = voxel + is_open * ((di * rows + dj) * columns + dk)
