"""Surfaces of triangles."""

from dataclasses import dataclass, field, replace

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, map_points
from mvatools.core.points import Points


@dataclass(frozen=True, eq=False)
class Mesh(Points):
    """Vertices in RAS millimetres, and (M, 3) `triangles` of their indices, anticlockwise from outside."""

    triangles: Array = field(repr=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        corners = np.asarray(self.triangles)
        if corners.ndim != 2 or corners.shape[1] != 3 or corners.dtype.kind not in "iu" or not len(corners):
            raise InputError("A mesh needs triangles: whole numbers of shape (M, 3).")
        if corners.min() < 0 or corners.max() >= len(self.ras):
            raise InputError("A triangle of the mesh names a vertex that does not exist.")
        object.__setattr__(self, "triangles", np.ascontiguousarray(corners, np.int64))

    def area_vectors(self) -> Array:
        """Each triangle's outward normal, times its area."""
        a, b, c = self.ras[self.triangles.T]
        return np.cross(b - a, c - a) / 2

    def normals(self) -> Array:
        """Unit vectors at the vertices."""
        corners, vectors = self.triangles.ravel(), self.area_vectors().repeat(3, axis=0)
        sums = np.stack([np.bincount(corners, each, len(self.ras)) for each in vectors.T], axis=1)
        return sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-300)

    @property
    def area_mm2(self) -> float:
        return float(np.linalg.norm(self.area_vectors(), axis=1).sum())

    @property
    def volume_ml(self) -> float:
        """Of a closed mesh; negative if it is inside out."""
        return float(((self.ras[self.triangles[:, 0]] - self.ras[0]) * self.area_vectors()).sum() / 3000)

    def edges(self) -> Array:
        """(3M, 2) pairs of vertices: each triangle's three sides, in its own direction."""
        return np.stack([self.triangles, np.roll(self.triangles, -1, axis=1)], axis=2).reshape(-1, 2)

    @property
    def is_closed(self) -> bool:
        """Whether every side is met by one that runs the other way."""
        first, second = self.edges().T
        return np.array_equal(
            np.sort(first * len(self.ras) + second), np.sort(second * len(self.ras) + first)
        )

    def moved(self, ras: Array, *, mirrored: bool = False) -> "Mesh":
        return replace(self, ras=ras, triangles=self.triangles[:, ::-1] if mirrored else self.triangles)

    def mapped(self, matrix: Array) -> "Mesh":
        return self.moved(map_points(matrix, self.ras), mirrored=bool(np.linalg.det(matrix) < 0))
