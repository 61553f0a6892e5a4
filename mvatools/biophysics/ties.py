"""Displacements that are prescribed at points of an elastic body."""

import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from mvatools.biophysics.body import Body
from mvatools.biophysics.multigrid import Equilibrium
from mvatools.biophysics.places import point_text
from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.messages import warn
from mvatools.core.points import Points
from mvatools.registration.fiducials import paired

_POINT_STIFFNESS, _POINT_ROUNDS = 5.0, 8  # over that of the nodes around it
_FARTHEST_POINT = 2.0  # elements outside the body
_WORST_MISS = 0.1  # of the longest shift


class Ties:
    """Springs that take points of the body to their targets. Their rest lengths are tuned until they do."""

    def __init__(self, body: Body, before: Points, after: Points, shear: Array) -> None:
        if len(before.ras) != len(after.ras):
            raise InputError(f"--points has {len(before.ras)} points before and {len(after.ras)} after.")
        targets = paired(before, after)
        voxels, places = np.argwhere(body.solid), body.grid.to_index(before.ras) * body.grid.extended
        nearest = KDTree(voxels).query(places.round(3) + 1e-5 * np.arange(1, 4))[1]
        outside = np.abs(places - voxels[nearest]).max(axis=1) - 0.5
        if outside.max() > _FARTHEST_POINT:
            worst = int(outside.argmax())
            raise InputError(
                f"Point {worst + 1}, at {point_text(before.ras[worst])}, is not in the body. The nearest "
                f"place that is, is {point_text(body.grid.to_world(voxels[nearest[worst]]))} (RAS mm)."
            )
        directions = np.tile(np.eye(3), (len(places), 1))
        self.probes = body.probes(voxels[nearest].repeat(3, 0), places.repeat(3, 0), directions)
        self._wanted = body.in_frame(targets - before.ras, "--points").ravel()
        self._strengths = (
            _POINT_STIFFNESS * 8 * np.diag(body.brick.distortion).max() * shear[nearest].repeat(3)
        )
        self.springs: Any = self.probes.T @ sparse.diags_array(self._strengths) @ self.probes
        self.load = np.zeros((body.node_count, 3))

    def settle(self, solver: Equilibrium, load: Array, moves: Array) -> Array:
        missing, previous = self._wanted, math.inf
        for number in range(_POINT_ROUNDS):
            self.load += (self.probes.T @ (self._strengths * missing)).reshape(-1, 3)
            moves = solver.solve(load + self.load, moves, 1e-2 if number else 1e-5)
            missing = self._wanted - self.probes @ moves.ravel()
            if not 1e-3 * np.abs(self._wanted).max() < (error := np.abs(missing).max()) < 0.8 * previous:
                break
            previous = error
        return moves

    def error_mm(self, moves: Array) -> float:
        misses = np.linalg.norm((self._wanted - self.probes @ moves.ravel()).reshape(-1, 3), axis=1)
        if misses.max() > max(_WORST_MISS * np.abs(self._wanted).max(), 0.01):
            warn(
                f"Point {misses.argmax() + 1} ends {misses.max():.2g} mm from its target. "
                "It conflicts with points near it, or lies where the body is held."
            )
        return float(misses.max())
