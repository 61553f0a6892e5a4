"""Tomographic projections in the DXchange layout of HDF5."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid, check_size
from mvatools.core.image import Acquisition, Image
from mvatools.core.messages import warn

_LEAST_TRANSMISSION = 1e-6


def holds_transform(path: Path) -> bool:
    """ITK's transforms share the suffix."""
    with h5py.File(path, "r") as file:
        return "TransformGroup" in file


def read(path: Path, rows: slice = slice(None)) -> Image:
    """Line integrals with axes (detector column, angle, row). Only the chosen rows are loaded."""
    with h5py.File(path, "r") as file:
        if "exchange/data" not in file:
            raise InputError("it has no /exchange/data, so it is not a DXchange file.")
        data, white, dark = (
            _frames(file.get(f"exchange/{key}"), rows) for key in ("data", "data_white", "data_dark")
        )
        angles = _degrees(file.get("exchange/theta"))
    assert data is not None
    if dark is not None:
        data -= (offset := dark.mean(axis=0))
    if white is not None:
        _take_logarithm(data, white.mean(axis=0) - (0 if dark is None else offset))
    elif (air := np.nanmedian(data[..., [0, -1]])) > np.nanmean(data):
        warn(f"{path} has no flat fields; the detector's outer columns were taken as open beam.")
        _take_logarithm(data, air)
    else:
        warn(f"{path} has no flat fields; its values were taken as line integrals.")
    sinogram = np.asfortranarray(data.transpose(2, 0, 1))
    return Image(
        sinogram, Grid(sinogram.shape, np.eye(4), spacing_known=False), acquisition=Acquisition(angles)
    )


def _attribute(dataset: Any, name: str) -> str:
    return "".join(np.atleast_1d(dataset.attrs.get(name, "")).astype(str)).strip().lower()


def _frames(dataset: Any, rows: slice) -> Array | None:
    """Float frames as (frame, row, column)."""
    if dataset is None or dataset.size == 0:
        return None
    if dataset.ndim == 2 and not dataset.name.endswith("/data"):  # a single flat or dark frame
        return np.asarray(dataset[rows], np.float32)[None]
    axes = (_attribute(dataset, "axes") or "theta:y:x").split(":")
    if dataset.ndim != 3 or len(axes) != 3 or not {"x", "y"} <= set(axes):
        raise InputError(f"{dataset.name} must have the three axes theta, y and x.")
    row_axis, column_axis = axes.index("y"), axes.index("x")
    shape = list(dataset.shape)
    if (rows.stop or 0) > shape[row_axis]:
        raise InputError(f"--slices reaches past its {shape[row_axis]} detector rows.")
    shape[row_axis] = len(range(shape[row_axis])[rows])
    check_size(shape, "the part asked for (see --slices)")
    frames = np.asarray(dataset[(slice(None),) * row_axis + (rows,)], np.float32)
    return np.moveaxis(frames, (row_axis, column_axis), (1, 2))


def _degrees(theta: Any) -> Array | None:
    if theta is None:
        return None
    angles = np.asarray(theta, np.float64).ravel()
    return np.degrees(angles) if _attribute(theta, "units").startswith("rad") else angles


def _take_logarithm(counts: Array, open_beam: Array) -> None:
    """Dead pixels, which see no open beam, become NaN."""
    counts /= np.where(open_beam > 0, open_beam, np.nan)
    np.negative(np.log(np.maximum(counts, _LEAST_TRANSMISSION, out=counts), out=counts), out=counts)
