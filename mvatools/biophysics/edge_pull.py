"""An image's edges pull the boundaries of an elastic body: the physics-based deformable model."""

import numpy as np
from scipy import sparse
from scipy.ndimage import map_coordinates

from mvatools.biophysics.body import Body
from mvatools.biophysics.multigrid import Equilibrium
from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.kernels.separable import finite_values, gaussian

_ROUNDS, _SETTLED, _ROUND_TOLERANCE = 20, 0.02, 0.03
_SPRING_MM = 2.0  # at a pull of 1, an edge pulls as hard as a layer of the body this thick
_NORMAL_VOXELS = 1.5
_WEAKEST_EDGE = 0.25  # of the usual edge between two labels


class EdgePull:
    """A spring along the normal of each face between two labels, tied to the best edge on that line."""

    def __init__(
        self, body: Body, labels: Array, young: Array, image: Image, reach_mm: float, pull: float
    ) -> None:
        image.require_single("image")
        self._image_grid, self._body = image.grid, body
        values, _ = finite_values(np.array(np.atleast_3d(image.data), np.float32, order="C"), "image")
        self._values = gaussian(values, 0.7 * image.grid.per_voxel)
        self._step = image.grid.finest_mm / 2
        steps = max(round(reach_mm / self._step), 2)
        self._offsets = np.arange(-steps, steps + 1) * self._step

        voxels, places, normals, areas, self._pairs = _faces(body, labels)
        world, self._normals = body.grid.to_world(places), normals @ body.frame.T
        indices = image.grid.to_index(world) * image.grid.extended
        if (
            not len(world)
            or (np.abs(indices + 0.5 - (half := np.divide(values.shape, 2))) <= half).all(1).mean() < 0.1
        ):
            raise InputError("--image barely overlaps the body's boundaries. Register the two first.")
        self._places, self._probes = world, body.probes(voxels, places, normals)
        self._shifts = [body.probes(voxels, places, np.tile(axis, (len(voxels), 1))) for axis in body.frame]
        self._strengths = pull * areas * float(np.median(young)) / _SPRING_MM
        self.springs = self._probes.T @ sparse.diags_array(self._strengths) @ self._probes
        # Between each two labels, the edge is expected to have the sign that most of them show.
        slopes = self._slopes(np.zeros_like(world))
        strongest = np.take_along_axis(slopes, np.abs(slopes).argmax(axis=1)[:, None], 1)[:, 0]
        self._usual = np.zeros(len(world), np.float32)
        for pair in np.unique(self._pairs):
            own = self._pairs == pair
            self._usual[own] = np.sign(slopes[own].sum()) * np.median(np.abs(strongest[own]))
        self.found_share, self.distance_mm = 0.0, 0.0

    def settle(self, solver: Equilibrium, load: Array, moves: Array) -> Array:
        """Implicit steps of the damped motion. A face that sees no edge only resists moving."""
        for _ in range(_ROUNDS):
            along = self._probes @ moves.ravel()
            gaps = self._gaps(np.stack([each @ moves.ravel() for each in self._shifts], 1))
            pulled = load + (self._probes.T @ (self._strengths * (along + gaps))).reshape(-1, 3)
            moves = solver.solve(pulled, moves, _ROUND_TOLERANCE)
            if np.abs(self._probes @ moves.ravel() - along).mean() < _SETTLED * self._step:
                break
        return moves

    def _slopes(self, shifts: Array) -> Array:
        grid = self._image_grid
        starts, directions = grid.to_index(self._places + shifts), self._normals @ grid.inverse[:3, :3].T
        lines = ((starts + offset * directions) * grid.extended for offset in self._offsets)
        profiles = np.stack(
            [map_coordinates(self._values, each.T, order=1, mode="nearest") for each in lines], 1
        )
        return np.gradient(profiles, axis=1)

    def _gaps(self, shifts: Array) -> Array:
        """Along each normal, the distance to the edge that is strongest for its nearness."""
        slopes = self._slopes(shifts) * self._usual[:, None] / np.maximum(self._usual[:, None] ** 2, 1e-30)
        before, middle, after = slopes[:, :-2], slopes[:, 1:-1], slopes[:, 2:]
        peaks = (middle >= before) & (middle > after) & (middle > _WEAKEST_EDGE)
        nearness = 1 - 0.7 * np.abs(self._offsets[1:-1]) / self._offsets[-1]
        best = (peaks * np.minimum(middle, 1) * nearness).argmax(axis=1)
        left, top, right, found = (
            each[np.arange(len(best)), best] for each in (before, middle, after, peaks)
        )
        vertex = (right - left) / np.maximum(2 * (2 * top - left - right), 1e-9)
        gaps = np.where(found, self._offsets[1 + best] + self._step * vertex, 0)
        self.found_share, self.distance_mm = (
            float(found.mean()),
            float(np.abs(gaps).sum() / max(found.sum(), 1)),
        )
        return gaps


def _faces(body: Body, labels: Array) -> list[Array]:
    """For each face between two labels: its element, its centre, its unit normal, its area and the pair."""
    parts = []
    sigmas = _NORMAL_VOXELS * body.grid.per_voxel
    numbers = np.unique(np.append(labels, 0))
    for number in np.unique(labels[body.solid]):
        own = body.solid & (labels == number)
        smooth = np.pad(gaussian(own.astype(np.float32), sigmas), 1, "edge")
        for step in (sign * axis for axis in np.eye(3, dtype=int)[body.grid.extended] for sign in (1, -1)):
            beyond = tuple(slice(1 + at, 1 + at + size) for at, size in zip(step, labels.shape))
            others, firm = (np.pad(each, 1, "edge")[beyond] for each in (labels, body.solid))
            voxels = np.argwhere(own & ((others < number) | ~firm))
            normals = np.zeros((len(voxels), 3))
            for side in (voxels + 1, voxels + 1 + step):
                for axis, unit in enumerate(np.eye(3, dtype=int)):
                    normals[:, axis] += smooth[tuple((side - unit).T)] - smooth[tuple((side + unit).T)]
            inverse = np.linalg.inv(body.brick.axes)
            normals = (normals + 1e-3 * step) @ inverse
            normals /= np.linalg.norm(normals, axis=1, keepdims=True)
            areas = body.brick.volume * np.maximum(normals @ (step @ inverse), 0)
            pairs = np.searchsorted(numbers, number) * len(numbers) + np.searchsorted(
                numbers, others[tuple(voxels.T)]
            )
            parts.append((voxels, voxels + step / 2, normals, areas, pairs))
    return [np.concatenate(each) for each in zip(*parts)]
