"""An image's edges pull the boundaries of an elastic body: the physics-based deformable model."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from scipy.ndimage import map_coordinates

from mvatools.biophysics.body import Body
from mvatools.biophysics.multigrid import Equilibrium
from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.threads import map_threads
from mvatools.kernels.separable import finite_values, gaussian

_ROUNDS, _SETTLED, _ROUND_TOLERANCE = 20, 0.02, 0.03
_SPRING_MM = 1.5  # at a pull of 1, an edge pulls as hard as a layer of the body this thick
_NORMAL_VOXELS, _BLUR_VOXELS, _PATTERN_VOXELS = 1.5, 0.7, 3
_WEAKEST_MATCH, _FAR_PENALTY = 0.4, 0.5
_LEAST_OVERLAP, _MOST_FACES = 0.1, 50_000


class EdgePull:
    """A spring along the normal of each face between two labels, tied to the best edge on that line.

    The best edge is the one whose slopes are most like those of the labels there, each label painted in
    its usual brightness. So a thin layer does not take its neighbour's edge.
    """

    def __init__(
        self, body: Body, labels: Array, young: Array, image: Image, reach_mm: float, pull: float
    ) -> None:
        image.require_single("image")
        self._grid = image.grid
        values, _ = finite_values(np.array(np.atleast_3d(image.data), np.float32, order="C"), "image")
        voxel_mm = max(image.grid.finest_mm, body.grid.finest_mm)
        self._values = gaussian(values, _BLUR_VOXELS * voxel_mm / image.grid.finest_mm * image.grid.per_voxel)
        self._step, self._steps = voxel_mm / 2, max(round(2 * reach_mm / voxel_mm), 2)

        faces = _faces(body, labels)
        stride = 1 + len(faces[0]) // _MOST_FACES
        voxels, places, normals, areas = (each[::stride] for each in faces)
        self._places, self._normals = body.grid.to_world(places), normals @ body.frame.T
        half = np.divide(values.shape, 2)
        seen = (np.abs(image.grid.to_index(self._places) * image.grid.extended + 0.5 - half) <= half).all(
            axis=1
        )
        if not seen.any() or seen.mean() < _LEAST_OVERLAP:
            raise InputError("--image barely overlaps the body's boundaries. Register the two first.")
        self._probes = body.probes(voxels, places, normals)
        self._shifts = [body.probes(voxels, places, np.tile(axis, (len(voxels), 1))) for axis in body.frame]
        elements = body.solid.cumsum().reshape(labels.shape)[tuple(voxels.T)] - 1
        self._strengths = pull * stride * seen * areas * young[elements] / _SPRING_MM
        self.springs = self._probes.T @ sparse.diags_array(self._strengths) @ self._probes

        kinds = np.unique(np.append(labels, 0), return_inverse=True)[1][:-1].reshape(labels.shape)
        under = self._lines(kinds, body.grid, self._places, 2 * _PATTERN_VOXELS, 0)[seen]
        scan = self._lines(self._values, image.grid, self._places, 2 * _PATTERN_VOXELS)[seen]
        usual = [np.median(scan[under == kind]) if kind in under else 0 for kind in range(kinds.max() + 1)]
        painted = gaussian(np.array(usual, np.float32)[kinds], _BLUR_VOXELS * body.grid.per_voxel)
        self._patterns = np.diff(self._lines(painted, body.grid, self._places, 2 * _PATTERN_VOXELS))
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

    def _lines(self, volume: Array, grid: Grid, places: Array, steps: int, order: int = 1) -> Array:
        """A volume's values along each normal, for so many steps either way."""
        starts = (grid.to_index(places) * grid.extended).T
        strides = (self._step * self._normals @ grid.inverse[:3, :3].T * grid.extended).T

        def sample(step: int) -> Array:
            return map_coordinates(volume, starts + step * strides, order=order, mode="nearest")

        return np.stack(map_threads(sample, range(-steps, steps + 1)), 1)

    def _gaps(self, shifts: Array) -> Array:
        """Along each normal, the distance to the edge that matches best for its nearness."""
        lines = self._lines(
            self._values, self._grid, self._places + shifts, self._steps + 2 * _PATTERN_VOXELS
        )
        windows = sliding_window_view(np.diff(lines), self._patterns.shape[1], axis=1)
        own, theirs = (
            np.square(self._patterns).sum(axis=1)[:, None],
            np.einsum("nsw,nsw->ns", windows, windows),
        )
        # A correlation, which falls off for edges of under half the expected strength.
        matches = np.einsum("nsw,nw->ns", windows, self._patterns) / np.sqrt(
            own * np.maximum(theirs, own / 4) + 1e-30
        )
        before, middle, after = matches[:, :-2], matches[:, 1:-1], matches[:, 2:]
        peaks, offsets = (
            (middle >= before) & (middle > after) & (middle > _WEAKEST_MATCH),
            np.arange(1 - self._steps, self._steps),
        )
        best = (peaks * middle * (1 - _FAR_PENALTY * np.abs(offsets) / self._steps)).argmax(axis=1)
        left, top, right, found = (
            each[np.arange(len(best)), best] for each in (before, middle, after, peaks)
        )
        vertex = (right - left) / np.maximum(2 * (2 * top - left - right), 1e-9)
        gaps = np.where(found, self._step * (offsets[best] + vertex), 0)
        self.found_share, self.distance_mm = (
            float(found.mean()),
            float(np.abs(gaps).sum() / max(found.sum(), 1)),
        )
        # An edge much farther off than the others is probably the wrong one.
        return gaps / (1 + (gaps / max(3 * self.distance_mm, self._step)) ** 2)


def _faces(body: Body, labels: Array) -> list[Array]:
    """For each face between two labels: its element, its centre, its unit normal and its area."""
    parts = []
    sigmas = _NORMAL_VOXELS * body.grid.per_voxel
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
            parts.append((voxels, voxels + step / 2, normals, areas))
    return [np.concatenate(each) for each in zip(*parts)]
