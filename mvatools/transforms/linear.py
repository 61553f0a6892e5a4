"""Affine transforms."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from mvatools.core.grid import Array, locked_affine, map_points
from mvatools.core.rotations import nearest_rotation
from mvatools.transforms.positions import Positions


@dataclass(frozen=True, eq=False)
class Linear:
    """A 4x4 matrix from fixed points to moving points, in RAS millimetres.

    A `planar` one joins two 2D images, and is stored as a 2D transform.
    """

    matrix: Array = field(default_factory=lambda: np.eye(4))
    planar: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "matrix", locked_affine(self.matrix, "The transform's matrix"))

    def map(self, points_ras: ArrayLike) -> Array:
        return map_points(self.matrix, points_ras)

    def move(self, points: Positions) -> Positions:
        basis = self.matrix[:3, :3] @ points.basis
        return Positions(points.shape, self.matrix @ points.matrix, basis, points.offsets)

    def inverse(self) -> "Linear":
        return Linear(np.linalg.inv(self.matrix), self.planar)

    @property
    def rotation_degrees(self) -> list[float]:
        """The nearest rotation, as turns about the R, then the A, then the S axis."""
        turn = nearest_rotation(self.matrix[:3, :3])
        upright = np.hypot(turn[0, 0], turn[1, 0])
        if upright < 1e-9:  # gimbal lock: the first and last turn are about the same line
            first, last = np.arctan2(-turn[1, 2], turn[1, 1]), 0.0
        else:
            first, last = np.arctan2(turn[2, 1], turn[2, 2]), np.arctan2(turn[1, 0], turn[0, 0])
        return np.degrees([first, np.arctan2(-turn[2, 0], upright), last]).tolist()
