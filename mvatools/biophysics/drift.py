"""The rigid motions that nothing resists, in the parts of a body that are not held."""

from typing import Any

import numpy as np
from scipy.ndimage import label

from mvatools.biophysics.body import CRUMB, MOST_UNBALANCED, Body
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError
from mvatools.core.grid import Array

_IN_LINE = 1e-3  # of a part's size; points that are this near to a line let it turn


class Drift:
    """A solver leaves such motions to rounding errors, so they are taken out of its load and its answer.

    `probes` gives the displacements that are prescribed at points. One point, or a line of them, is a pivot.
    """

    @one_blas_thread()
    def __init__(self, body: Body, held: Array, probes: Any = None) -> None:
        owners = np.zeros(body.node_count, np.int32)
        owners[body.corners] = label(body.solid, np.ones((3, 3, 3)))[0][body.solid][:, None]
        wanted = np.bincount(owners) > CRUMB * body.node_count
        if probes is not None:
            wanted[owners[probes.indices // 3]] = True
        wanted[owners[held]] = False
        # For each part: its nodes, its rigid motions (3 * nodes, motions), and their free combinations.
        self._parts: list[tuple[Array, Array, Array]] = []
        for owner in np.flatnonzero(wanted):
            nodes = np.flatnonzero(owners == owner)
            motions = _rigid_motions(body.lattice()[nodes], body.grid.extended)
            free = np.eye(motions.shape[1])
            if probes is not None:
                felt = probes[:, (3 * nodes[:, None] + np.arange(3)).ravel()] @ motions
                sizes, axes = np.linalg.eigh(felt.T @ felt)
                free = axes[:, sizes < _IN_LINE**2]
            if free.size:
                self._parts.append((nodes, motions, free))
        self._shifts = int(body.grid.extended.sum())

    @one_blas_thread()
    def balanced(self, load: Array) -> Array:
        load = load.copy()
        for nodes, motions, free in self._parts:
            loose = motions @ free
            net = (loose @ np.linalg.lstsq(loose, load[nodes].ravel())[0]).reshape(-1, 3)
            excess, total = (np.linalg.norm(each, axis=1).sum() for each in (net, load[nodes]))
            if excess > MOST_UNBALANCED * total:
                raise InputError(
                    "The load would swing or carry off a part of the body. "
                    "Give it three points that are not in a line, or --fixed."
                )
            load[nodes] -= net
        return load

    @one_blas_thread()
    def removed(self, moves: Array) -> Array:
        """The equivalent displacements that turn least, and then shift least."""
        moves = moves.copy()
        for nodes, motions, free in self._parts:
            weights = np.where(np.arange(len(free)) < self._shifts, 1e-3, 1)
            rigid = np.linalg.lstsq(motions, moves[nodes].ravel())[0]
            amounts = np.linalg.lstsq(weights[:, None] * free, weights * rigid)[0]
            moves[nodes] -= (motions @ (free @ amounts)).reshape(-1, 3)
        return moves


def _rigid_motions(places: Array, extended: Array) -> Array:
    """The shifts and then the turns, each of about unit size. A slice stays in its plane."""
    arms = (places - places.mean(axis=0)) * extended
    arms /= np.abs(arms).max() or 1
    shifts = [np.broadcast_to(axis, arms.shape) for axis in np.eye(3)[extended]]
    turns = [np.cross(axis, arms) for at, axis in enumerate(np.eye(3)) if np.delete(extended, at).all()]
    return np.stack([*shifts, *turns], 2).reshape(arms.size, -1)
