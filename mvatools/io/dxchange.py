"""Tomographic projections in the DXchange layout of HDF5."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mvatools.core.allowance import check_memory
from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Acquisition
from mvatools.core.messages import warn
from mvatools.core.stack import Stack
from mvatools.imaging.readings import line_integrals

_CHUNKED_VOXELS = 2**25


def holds_transform(path: Path) -> bool:
    """ITK's transforms share the suffix."""
    with h5py.File(path, "r") as file:
        return "TransformGroup" in file


def open_stack(path: Path) -> Stack:
    """Line integrals with axes (detector column, angle, row). Rows are loaded when they are wanted."""
    with h5py.File(path, "r") as file:
        if "exchange/data" not in file:
            raise InputError("it has no /exchange/data, so it is not a DXchange file.")
        views, rows, columns = (file["exchange/data"].shape[axis] for axis in _axes(file["exchange/data"]))
        grid = Grid((columns, views, rows), np.eye(4), spacing_known=False)
        angles = _degrees(file.get("exchange/theta"))
        # Each compressed chunk is inflated for every slab that meets it, so such slabs are made thick.
        slab = max(_CHUNKED_VOXELS // (views * columns), 1) if file["exchange/data"].compression else None

    def frames(first: int, stop: int) -> list[Any]:
        with h5py.File(path, "r") as file:
            return [
                _frames(file.get(f"exchange/{key}"), slice(first, stop))
                for key in ("data", "data_white", "data_dark")
            ]

    data, white, _ = frames(rows // 2, rows // 2 + 1)
    air = np.nanmedian(data[..., [0, -1]])
    are_counts = white is not None or air > np.nanmean(data)
    if white is None and are_counts:
        warn(f"{path} has no flat fields; the detector's outer columns were taken as open beam.")
    elif white is None:
        warn(f"{path} has no flat fields; its values were taken as line integrals.")

    def read(first: int, stop: int) -> Array:
        data, white, dark = frames(first, stop)
        offset = 0 if dark is None else dark.mean(axis=1, keepdims=True)
        if not are_counts:
            return data - offset
        return line_integrals(data, air if white is None else white.mean(axis=1, keepdims=True), offset)

    return Stack(grid, read, Acquisition(angles), slab)


def _attribute(dataset: Any, name: str) -> str:
    return "".join(np.atleast_1d(dataset.attrs.get(name, "")).astype(str)).strip().lower()


def _axes(dataset: Any) -> tuple[int, int, int]:
    """Those of the frame, the row and the column."""
    axes = (_attribute(dataset, "axes") or "theta:y:x").split(":")
    if dataset.ndim != 3 or len(axes) != 3 or not {"x", "y"} <= set(axes):
        raise InputError(f"{dataset.name} must have the three axes theta, y and x.")
    return 3 - axes.index("y") - axes.index("x"), axes.index("y"), axes.index("x")


def _frames(dataset: Any, rows: slice) -> Array | None:
    """Float frames as (row, frame, column)."""
    if dataset is None or dataset.size == 0:
        return None
    if dataset.ndim == 2:  # a single flat or dark frame
        return np.asarray(dataset[rows], np.float32)[:, None]
    frame_axis, row_axis, column_axis = _axes(dataset)
    check_memory(8 * dataset.size // dataset.shape[row_axis] * (rows.stop - rows.start), "it")
    frames = dataset[(slice(None),) * row_axis + (rows,)]
    return np.ascontiguousarray(frames.transpose(row_axis, frame_axis, column_axis), np.float32)


def _degrees(theta: Any) -> Array | None:
    if theta is None:
        return None
    angles = np.asarray(theta, np.float64).ravel()
    return np.degrees(angles) if _attribute(theta, "units").startswith("rad") else angles
