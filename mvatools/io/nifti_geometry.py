"""From a NIfTI header's two forms to a grid, and back."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from nibabel.spatialimages import HeaderDataError

from mvatools.core.grid import Array, Grid
from mvatools.core.messages import warn
from mvatools.io.conventions import unit_normal, unplaced_grid, warn_unplaced

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metre, micron; anything else is read as millimetres
_FORM_FIELDS = [
    *(f"{form}_code" for form in ("qform", "sform")),
    *(f"quatern_{part}" for part in "bcd"),
    *(f"{field}_{axis}" for field in ("qoffset", "srow") for axis in "xyz"),
]
_FORMS_AGREE_MM = 0.1


@dataclass(frozen=True, eq=False)
class StoredForms:
    """The header fields that place a grid, and the affine that was read from them."""

    affine: Array
    fields: dict[str, Array]
    pixdim: Array
    space_unit: int


def read_grid(header: Any, shape: tuple[int, ...], name: str) -> Grid:
    """The sform, else the qform, else the voxel sizes alone."""
    unit = int(header["xyzt_units"]) & 7
    to_mm = np.diag([_MM_PER_UNIT.get(unit, 1.0)] * 3 + [1.0])
    if header["sform_code"] > 0:
        affine = to_mm @ header.get_sform()
        if (*shape, 1)[2] == 1 and not affine[:3, 2].any():  # 2D writers may leave the third axis empty
            affine[:3, 2] = unit_normal(affine[:3, 0], affine[:3, 1])
        grid = Grid(shape, affine)
        if header["qform_code"] > 0 and (gap := _gap_to_qform(grid, header, to_mm)) > _FORMS_AGREE_MM:
            warn(
                f"{name}: its qform and sform are up to {gap:.3g} mm apart. mva uses the sform; "
                "ITK tools may use the qform, also when they apply mva's transforms."
            )
    elif header["qform_code"] > 0:
        grid = Grid(shape, to_mm @ header.get_qform())
    else:
        warn_unplaced(name, "no qform or sform")
        grid = unplaced_grid(shape, header["pixdim"][1:4] * to_mm[0, 0])
    fields = {field: np.array(header[field]) for field in _FORM_FIELDS}
    return replace(grid, stored=StoredForms(grid.affine, fields, np.array(header["pixdim"][:4]), unit))


def _gap_to_qform(grid: Grid, header: Any, to_mm: Array) -> float:
    with suppress(ValueError, HeaderDataError):  # an unreadable qform is of no use to any tool
        other = Grid(grid.shape, to_mm @ header.get_qform())
        return float(
            np.linalg.norm(other.to_world(grid.corners()) - grid.to_world(grid.corners()), axis=1).max()
        )
    return 0.0


def write_grid(header: Any, grid: Grid) -> None:
    """Copy the source file's forms, codes and unit. A new grid gets equal forms, in millimetres."""
    stored = grid.stored
    if isinstance(stored, StoredForms) and np.array_equal(stored.affine, grid.affine):
        for field, value in stored.fields.items():
            header[field] = value
        header["pixdim"][:4] = stored.pixdim
        header["xyzt_units"] = stored.space_unit
        return
    header.set_sform(grid.affine, code=1)
    cosines = grid.affine[:3, :3] / grid.spacing_mm
    is_sheared = not np.allclose(cosines.T @ cosines, np.eye(3), atol=1e-3)
    header.set_qform(grid.affine, code=0 if is_sheared else 1)
    header.set_xyzt_units("mm")
