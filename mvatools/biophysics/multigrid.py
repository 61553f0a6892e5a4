"""The equilibrium of an elastic solid, by conjugate gradients with a multigrid preconditioner."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from mvatools.biophysics.elements import CORNERS, Bricks
from mvatools.biophysics.places import block_means
from mvatools.core.blas import one_blas_thread
from mvatools.core.grid import Array
from mvatools.core.messages import track

TOLERANCE, MOST_ITERATIONS = 1e-5, 3000
# Multigrid works badly on a nearly incompressible solid, so the preconditioner's bulk modulus is capped.
_MOST_BULK_PER_SHEAR = 4.0
_DIRECT_NODES = 150
_TETHER = 1e-7  # a trace of stiffness at each node, so that a free body has one answer: that of no drift
_SMOOTHED_RANGE, _POWER_STEPS = 8.0, 12


class Stiffness:
    """Elements with their moduli, `anchors` (nodes, 3) on the diagonal, and a sparse matrix of `springs`."""

    def __init__(self, bricks: Bricks, shear: Array, bulk: Array, anchors: Array, springs: Any) -> None:
        self.bricks, self.shear, self.bulk, self.anchors, self.springs = bricks, shear, bulk, anchors, springs

    def __call__(self, displacement: Array) -> Array:
        forces = self.bricks.forces(self.shear, self.bulk, displacement)
        forces += self.anchors * displacement
        if self.springs is not None:
            forces += (self.springs @ displacement.reshape(-1)).reshape(-1, 3)
        return forces

    def dense(self) -> Array:
        brick, matrix = self.bricks.brick, np.diag(self.anchors.reshape(-1))
        volumetric = np.outer(brick.swelling, brick.swelling) / brick.volume
        for corners, shear, bulk in zip(self.bricks.corners, self.shear, self.bulk):
            freedoms = (3 * corners[:, None] + np.arange(3)).ravel()
            matrix[np.ix_(freedoms, freedoms)] += shear * brick.distortion + bulk * volumetric
        return matrix if self.springs is None else matrix + self.springs.toarray()


class _Level:
    """One V-cycle. The coarser solid has the mean moduli of this one, and anchors where this one is held."""

    def __init__(self, stiffness: Stiffness, free: Array) -> None:
        self._stiffness, self._free, bricks = stiffness, free, stiffness.bricks
        self._inverse: Array | None = None
        if bricks.node_count <= _DIRECT_NODES:
            chosen = np.ix_(free.ravel(), free.ravel())
            self._inverse = np.zeros((free.size, free.size))
            self._inverse[chosen] = np.linalg.inv(stiffness.dense()[chosen])
            return
        own = bricks.diagonal(stiffness.shear, stiffness.bulk)
        springs = 0 if stiffness.springs is None else abs(stiffness.springs).sum(axis=1).reshape(-1, 3)
        self._scale = free / (own + stiffness.anchors + springs)
        self._scale /= 1.15 * self._largest_eigenvalue()

        lengths, sizes = np.linalg.norm(bricks.brick.axes, axis=0).round(4), np.array(bricks.solid.shape)
        factors = 1 + ((lengths < 1.5 * lengths[sizes > 1].min()) & (sizes > 1))
        means = []
        for modulus in (stiffness.shear, stiffness.bulk):
            volume = np.zeros(bricks.solid.shape, np.float32)
            volume[bricks.solid] = modulus
            means.append(block_means(volume, factors).astype(np.float64))
        coarse = Bricks(means[0] > 0, bricks.brick.axes * factors)
        self._up = _interpolation(bricks, coarse, factors)
        self._down = self._up.T.tocsr()
        anchors, springs = self._down @ np.where(free, stiffness.anchors, own), stiffness.springs
        if springs is not None:
            up = sparse.kron(self._up, sparse.eye_array(3), "csr")
            springs = (up.T @ (springs @ up)).tocsr()
        anchors += 1e-3 * _TETHER * coarse.diagonal(*(each[coarse.solid] for each in means)) * (anchors == 0)
        below = Stiffness(coarse, means[0][coarse.solid], means[1][coarse.solid], anchors, springs)
        self._coarser = _Level(below, np.ones(anchors.shape, bool))

    def _largest_eigenvalue(self) -> float:
        vector, size = np.random.default_rng(0).standard_normal(self._free.shape), 1.0
        for _ in range(_POWER_STEPS):
            vector = self._scale * self._stiffness(vector / size)
            size = float(np.linalg.norm(vector)) or 1.0
        return size

    def __call__(self, load: Array) -> Array:
        if self._inverse is not None:
            return (self._inverse @ load.ravel()).reshape(-1, 3)
        middle, half = (1 + 1 / _SMOOTHED_RANGE) / 2, (1 - 1 / _SMOOTHED_RANGE) / 2
        first, second = (1 / (middle + sign * half / math.sqrt(2)) for sign in (1, -1))  # Chebyshev's steps
        moves = first * self._scale * load
        self._relax(moves, load, second)
        moves += self._free * (self._up @ self._coarser(self._down @ self._left(moves, load, self._free)))
        self._relax(moves, load, second)
        self._relax(moves, load, first)
        return moves

    def _left(self, moves: Array, load: Array, scale: Array) -> Array:
        left = self._stiffness(moves)
        np.subtract(load, left, out=left)
        left *= scale
        return left

    def _relax(self, moves: Array, load: Array, step: float) -> None:
        left = self._left(moves, load, self._scale)
        left *= step
        moves += left


def _interpolation(fine: Bricks, coarse: Bricks, factors: Array) -> Any:
    nodes, numbers = np.argwhere(fine.is_node), coarse.is_node.cumsum(dtype=np.int32) - 1
    parents = [
        numbers[np.ravel_multi_index(((nodes + corner * (factors - 1)) // factors).T, coarse.is_node.shape)]
        for corner in CORNERS
    ]
    entries = np.full(8 * len(nodes), 1 / 8), np.stack(parents, 1).ravel(), 8 * np.arange(len(nodes) + 1)
    matrix = sparse.csr_array(entries, shape=(fine.node_count, coarse.node_count))
    matrix.sum_duplicates()
    return matrix


class Equilibrium:
    """Solves for the displacements that are `free` (nodes, 3), under any load."""

    @one_blas_thread()
    def __init__(self, bricks: Bricks, shear: Array, bulk: Array, free: Array, springs: Any = None) -> None:
        softer = np.minimum(bulk, _MOST_BULK_PER_SHEAR * shear)
        tether = _TETHER / max(bricks.solid.shape) ** 2 * bricks.diagonal(shear, softer)
        self._stiffness, self._free = Stiffness(bricks, shear, bulk, tether, springs), free
        self._cycle = _Level(Stiffness(bricks, shear, softer, tether, springs), free)
        self.iterations, self.converged = 0, True

    @one_blas_thread()
    def solve(self, load: Array, first: Array, tolerance: float = TOLERANCE) -> Array:
        """From the guess `first`, which also gives the displacements that are not free."""
        moves = first.copy()
        left = self._free * (load - self._stiffness(moves))
        direction = self._cycle(left)
        energy = start = float(np.vdot(left, direction))
        for _ in track(range(MOST_ITERATIONS), "Solving"):
            if not energy > tolerance**2 * start:
                break
            self.iterations += 1
            pushed = self._free * self._stiffness(direction)
            step = energy / float(np.vdot(direction, pushed))
            moves += step * direction
            left -= step * pushed
            eased = self._cycle(left)
            energy, previous = float(np.vdot(left, eased)), energy
            direction = eased + energy / previous * direction
        self.converged = abs(energy) <= tolerance**2 * start
        return moves
