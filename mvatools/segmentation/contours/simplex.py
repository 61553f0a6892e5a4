"""Simplex meshes (Delingette, 1999): surfaces whose every vertex has three neighbours."""

import math
from collections.abc import Callable

import numpy as np

from mvatools.core.grid import Array, scale_and_shift
from mvatools.core.mesh import Mesh
from mvatools.filters.distances import signed_distance
from mvatools.kernels.interpolate import values_at
from mvatools.kernels.jit import D1, D2, L2, kernel
from mvatools.kernels.separable import gaussian, resize
from mvatools.segmentation.contours.meshing import TAUBIN, isosurface, smooth

_DAMPING = 0.35
_EVENING, _REGULARITY = 0.3, 0.4  # the internal force along the surface, and across it
_STEPS_A_SEARCH = 12
_MOST_FOLDS = 0.004  # of the vertices face away from a neighbour

# How far each vertex should move along its normal, and how sure that is, from 0 to 1.
Search = Callable[["Simplex"], tuple[Array, Array]]


class Simplex:
    """The dual of a closed triangulation. Positions are voxel indices times `steps`."""

    def __init__(self, triangulation: Mesh, steps: Array) -> None:
        self.steps, self._faces = steps, len(triangulation.ras)
        self.points = triangulation.ras[triangulation.triangles].mean(axis=1)
        self._sides = first, second = triangulation.edges().T
        keys = first * self._faces + second
        order = np.argsort(keys)
        opposite = order[np.searchsorted(keys, second * self._faces + first, sorter=order)]
        self.neighbours = (opposite // 3).reshape(-1, 3)
        self.normals, self._curvatures = np.empty_like(self.points), np.empty(len(self.points))
        self._measure()

    @classmethod
    def around(cls, mask: Array, steps: Array, cell: float) -> "Simplex":
        """The surface of a mask, with faces about `cell` wide."""
        margins = np.ceil(cell / steps).astype(int)
        depth = -signed_distance(np.pad(mask, np.c_[margins, margins]), steps)
        shape = np.maximum(np.rint(steps * depth.shape / cell), 3).astype(int)
        scale = depth.shape / shape
        coarse = gaussian(resize(depth, shape.tolist(), blur=0), 0.4)
        found = isosurface(coarse, min(0.0, float(coarse.max()) - cell / 4), -cell)
        found = found.mapped(scale_and_shift(steps * scale, steps * ((scale - 1) / 2 - margins)))
        return cls(found.moved(smooth(found.ras, found.edges(), TAUBIN * 5)), steps)

    def _measure(self) -> None:
        _measure(len(self.points), self.points, self.neighbours, self.normals, self._curvatures)

    def profiles(self, volume: Array, offsets: Array) -> Array:
        """A volume's values at these distances along each normal, of shape (vertices, offsets)."""
        points, normals = ((each / self.steps).T.astype(np.float32) for each in (self.points, self.normals))
        return values_at(volume, points[:, :, None] + normals[:, :, None] * offsets.astype(np.float32))

    def beyond(self, shape: tuple[int, ...], offsets: Array) -> Array:
        """How far outside a volume the same places lie; negative within it."""
        half = self.steps * shape / 2
        centred = (self.points + self.steps / 2 - half).T.astype(np.float32)[:, :, None]
        along = self.normals.T.astype(np.float32)[:, :, None] * offsets.astype(np.float32)
        return (np.abs(centred + along) - half.astype(np.float32)[:, None, None]).max(axis=0)

    def averaged(self, values: Array, rounds: int = 1) -> Array:
        for _ in range(rounds):
            values = (values + sum(values[each] for each in self.neighbours.T)) / 4
        return values

    def deform(self, search: Search, pull: float, searches: int, settled: float) -> bool:
        """Follow damped dynamics until the surface moves less than `settled`.

        If it starts to fold, stop one search short of that, and return False.
        """
        before, after = self.points.copy(), np.empty_like(self.points)
        folds = self._folds() + _MOST_FOLDS * len(after)
        for _ in range(searches):
            start, normals = self.points.copy(), self.normals.copy()
            offsets, weights = search(self)
            targets, pulls = start + offsets[:, None] * normals, np.float64(pull) * weights
            for _ in range(_STEPS_A_SEARCH):
                _advance(
                    len(after),
                    self.points,
                    before,
                    self.neighbours,
                    self.normals,
                    self._curvatures,
                    targets,
                    pulls,
                    after,
                )
                before, self.points, after = self.points, after, before
                self._measure()
            if self._folds() > folds:
                self.points = start
                self._measure()
                return False
            if np.percentile(np.abs(((self.points - start) * normals).sum(axis=1)), 98) < settled:
                break
        return True

    def _folds(self) -> int:
        return int(np.count_nonzero((self.normals * self.normals[self.neighbours[:, 0]]).sum(axis=1) < 0))

    def triangulated(self) -> Mesh:
        """Each face as a fan around its centre, which is raised to the surface's curve."""
        first, _ = self._sides
        own = np.arange(len(first)) // 3

        def face_means(values: Array) -> Array:
            return (
                np.stack([np.bincount(first, each[own]) for each in values.T], 1)
                / np.bincount(first)[:, None]
            )

        centres = face_means(self.points)
        rises = ((self.points[own] - centres[first]) * self.normals[own]).sum(axis=1) / 2
        centres += face_means(self.normals) * (np.bincount(first, rises) / np.bincount(first))[:, None]
        triangles = np.c_[first + len(self.points), self.neighbours.ravel(), own]
        return Mesh(np.r_[self.points, centres], triangles=triangles)


@kernel
def _measure(start: int, stop: int, points: D2, neighbours: L2, normals: D2, curvatures: D1) -> None:
    """The normal of each vertex's three neighbours, and the curvature of the sphere through all four."""
    for vertex in range(start, stop):
        (x, y, z), (a, b, c) = points[vertex], neighbours[vertex]
        ux, uy, uz = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1], points[b, 2] - points[a, 2]
        vx, vy, vz = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1], points[c, 2] - points[a, 2]
        nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        length = math.sqrt(nx * nx + ny * ny + nz * nz) + 1e-30
        nx, ny, nz = nx / length, ny / length, nz / length
        spread = 1e-30
        for other in (a, b, c):
            spread += (x - points[other, 0]) ** 2 + (y - points[other, 1]) ** 2 + (z - points[other, 2]) ** 2
        height = (x - points[a, 0]) * nx + (y - points[a, 1]) * ny + (z - points[a, 2]) * nz
        normals[vertex, 0], normals[vertex, 1], normals[vertex, 2] = nx, ny, nz
        curvatures[vertex] = 6 * height / spread  # exact for a vertex over its neighbours' centre


@kernel
def _advance(
    start: int,
    stop: int,
    points: D2,
    before: D2,
    neighbours: L2,
    normals: D2,
    curvatures: D1,
    targets: D2,
    pulls: D1,
    after: D2,
) -> None:
    """A vertex seeks its neighbours' centre and their mean curvature, so the surface does not shrink."""
    for vertex in range(start, stop):
        a, b, c = neighbours[vertex]
        height = spread = outward = 0.0
        for axis in range(3):
            here = points[vertex, axis]
            after[vertex, axis] = (points[a, axis] + points[b, axis] + points[c, axis]) / 3 - here
            height -= after[vertex, axis] * normals[vertex, axis]
            spread += (
                (here - points[a, axis]) ** 2 + (here - points[b, axis]) ** 2 + (here - points[c, axis]) ** 2
            )
            outward += (targets[vertex, axis] - here) * normals[vertex, axis]
        curvature = (curvatures[vertex] + curvatures[a] + curvatures[b] + curvatures[c]) / 4
        limit = 0.25 * math.sqrt(spread)  # keeps a fold from growing
        wanted = min(max(curvature * spread / 6, -limit), limit)
        along = _EVENING * height + _REGULARITY * (wanted - height) + pulls[vertex] * outward
        for axis in range(3):
            here = points[vertex, axis]
            force = _EVENING * after[vertex, axis] + along * normals[vertex, axis]
            after[vertex, axis] = here + (1 - _DAMPING) * (here - before[vertex, axis]) + force
