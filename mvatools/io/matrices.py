"""The 4x4 text matrices of greedy and FLIRT, which look alike and mean different things."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid, scale_and_shift
from mvatools.core.options import MatrixFormat
from mvatools.transforms.linear import Linear
from mvatools.transforms.warp import Warp


@dataclass(frozen=True, eq=False)
class TextMatrix:
    """The numbers in such a file."""

    numbers: Array

    @classmethod
    def of(
        cls, transform: Linear, kind: MatrixFormat, fixed: Grid | None, moving: Grid | None
    ) -> "TextMatrix":
        if kind == "greedy":
            return cls(
                transform.matrix[np.ix_([0, 1, 3], [0, 1, 3])] if transform.planar else transform.matrix
            )
        from_fixed, from_moving = _to_flirt(fixed, moving)
        return cls(from_fixed @ np.linalg.inv(transform.matrix) @ np.linalg.inv(from_moving))

    def meaning(self, kind: MatrixFormat | None, fixed: Grid | None, moving: Grid | None) -> Linear:
        if kind not in ("greedy", "flirt"):
            raise InputError(
                "A plain 4x4 matrix can be greedy's or FLIRT's; "
                "say which with --from, in apply or in 'mva transform convert'."
            )
        matrix, planar = np.eye(4), len(self.numbers) == 3
        matrix[np.ix_(*[[0, 1, 3] if planar else [0, 1, 2, 3]] * 2)] = self.numbers
        if kind == "greedy":
            return Linear(matrix, planar)
        from_fixed, from_moving = _to_flirt(fixed, moving)
        return Linear(np.linalg.inv(from_moving) @ Linear(matrix).inverse().matrix @ from_fixed)


def in_format(
    transform: Linear | Warp, kind: MatrixFormat, fixed: Grid | None, moving: Grid | None
) -> Linear | Warp | TextMatrix:
    """What to write, for a transform in another tool's format. greedy's warps are ITK's."""
    if isinstance(transform, Linear) and kind != "itk":
        return TextMatrix.of(transform, kind, fixed, moving)
    if kind == "flirt":
        raise InputError("FLIRT's format holds linear transforms only, and this is a warp.")
    return transform


def _to_flirt(*grids: Grid | None) -> list[Array]:
    """From RAS to FLIRT's scaled voxels, whose first axis is reversed if the grid is right-handed."""
    maps = []
    for grid in grids:
        if grid is None:
            raise InputError("A FLIRT matrix needs both of its images; give --fixed and --moving.")
        scaled = scale_and_shift(grid.spacing_mm)
        if np.linalg.det(grid.affine) > 0:
            scaled = scaled @ scale_and_shift([-1, 1, 1], [grid.shape[0] - 1, 0, 0])
        maps.append(scaled @ grid.inverse)
    return maps


def read(path: Path) -> TextMatrix | None:
    """The matrix, or None if the file holds something else."""
    try:
        words = path.read_text("utf-8-sig").split() if path.stat().st_size < 2000 else []
        numbers = [float.fromhex(word) if "0x" in word else float(word) for word in words]
    except ValueError:
        return None
    size = {9: 3, 16: 4}.get(len(numbers))
    return TextMatrix(np.reshape(numbers, (size, size))) if size else None


def write(stream: BinaryIO, matrix: TextMatrix) -> None:
    np.savetxt(stream, matrix.numbers, "%.12g")
