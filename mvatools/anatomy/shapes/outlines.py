"""Closed outlines: points (N, 2) joined by segments, or points (N, 3) joined by triangles."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.mesh import Mesh
from mvatools.segmentation.contours.meshing import enclosed


@dataclass(frozen=True, eq=False)
class Outline:
    """How points are joined. `cells` run anticlockwise; there are none for bare landmarks."""

    cells: Array
    parts: Array  # the structure of each point, from 0

    @classmethod
    def loop(cls, points: Array) -> "Outline":
        """One polygon, in the order of its points."""
        cells = np.c_[np.arange(len(points)), np.roll(np.arange(len(points)), -1)]
        found = cls(cells, np.zeros(len(points), np.int64))
        return found if found.contents(points)[0] > 0 else replace(found, cells=cells[:, ::-1])

    @classmethod
    def joined(cls, outlines: list["Outline"]) -> "Outline":
        firsts = np.cumsum([0] + [len(each.parts) for each in outlines])
        return cls(
            np.concatenate([each.cells + first for each, first in zip(outlines, firsts)]),
            np.repeat(np.arange(len(outlines)), np.diff(firsts)),
        )

    def contents(self, points: Array) -> Array:
        """Each structure's area, or volume."""
        simplices = np.linalg.det((points - points.mean(axis=0))[self.cells]) / (2, 6)[points.shape[1] - 2]
        return np.bincount(self.parts[self.cells[:, 0]], simplices, self.parts.max() + 1)

    def normals(self, points: Array) -> Array:
        if points.shape[1] == 3:
            return Mesh(points, triangles=self.cells).normals()
        sums = np.zeros_like(points)
        np.add.at(sums, self.cells, (points[self.cells[:, 1]] - points[self.cells[:, 0]])[:, None])
        return sums[:, ::-1] * [1, -1] / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-300)

    @cached_property
    def _averaging(self) -> Any:
        from scipy.sparse import csr_array, eye_array

        first, second, count = self.cells.ravel(), np.roll(self.cells, 1, axis=1).ravel(), len(self.parts)
        links = csr_array((np.ones(len(first)), (first, second)), (count, count))
        links = ((links + links.T + eye_array(count)) > 0).astype(float)
        return csr_array(links / links.sum(axis=1)[:, None])

    def blurred(self, values: Array, rounds: int) -> Array:
        """Average each point's values with its neighbours', `rounds` times."""
        flat = values.reshape(len(values), -1)
        for _ in range(rounds):
            flat = self._averaging @ flat
        return flat.reshape(values.shape)

    def inside(self, ras: Array, grid: Grid, part: int) -> Array:
        """The voxels of a packed grid in one structure. A slice lies across the grid's first axis."""
        indices, cells = grid.to_index(ras), self.cells[self.parts[self.cells[:, 0]] == part]
        if cells.shape[1] == 3:
            mirrored = np.linalg.det(grid.affine) < 0
            return enclosed(Mesh(indices, triangles=cells[:, ::-1] if mirrored else cells), grid.shape)
        from skimage.draw import polygon2mask

        return np.asarray(polygon2mask(grid.shape[1:], indices[self.parts == part, 1:])[None])


def crosses_itself(polygon: Array) -> bool:
    def cross(first: Array, second: Array) -> Array:
        return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]

    ends = np.roll(polygon, -1, axis=0)
    sides, starts = (ends - polygon)[:, None], polygon[:, None]
    straddles = cross(sides, polygon - starts) * cross(sides, ends - starts) < 0
    return bool((straddles & straddles.T).any())


@dataclass(frozen=True, eq=False)
class Space:
    """The coordinates that a shape is held in: RAS itself, or two axes in the plane of a slice."""

    axes: Array  # (2 or 3, 3), orthonormal rows
    origin: Array

    @classmethod
    def of(cls, grid: Grid, like: Array | None = None) -> "Space":
        """A slice takes the axes in its plane that are nearest to `like`, or else to two of R, A and S."""
        if not grid.is_slice:
            return cls(np.eye(3), np.zeros(3))
        if grid.extended.sum() < 2:
            raise InputError("The image is a single line of voxels, which holds no shape.")
        plane = np.linalg.qr(grid.affine[:3, :3][:, grid.extended])[0].T
        normal = np.cross(*plane)
        like = np.delete(np.eye(3), np.abs(normal).round(4).argmax(), axis=0) if like is None else like
        left, cosines, right = np.linalg.svd(like @ plane.T)
        if cosines[1] < 0.3:
            raise InputError(
                f"The slice's plane is {np.degrees(np.arccos(cosines[1])):.0f} degrees from that of the "
                "model's first example. Give slices of one view."
            )
        return cls(left @ right @ plane, normal * (normal @ grid.centre_ras))

    def of_ras(self, ras: Array) -> Array:
        return ras @ self.axes.T

    def to_ras(self, points: Array) -> Array:
        return points @ self.axes + self.origin
