"""Voxel values on a grid, with what the next command must know about them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid, describe_shape


@dataclass(frozen=True, eq=False)
class Acquisition:
    """The geometry of a sinogram, whose axes are (detector column, angle[, slice])."""

    angles_degrees: Array | None = None
    centre: float | None = None
    source: Grid | None = None  # the grid of the image that was projected
    fan_mm: tuple[float, float] | None = None  # from the source to the axis, and to the flat detector


@dataclass(frozen=True, eq=False)
class Image:
    """An array indexed like its grid, with a fourth axis if it is a series of volumes.

    `labels` marks a label map and names its values; it may be empty. `volume_names` names the
    volumes of a series, and `volume_step` is their spacing in time, in `volume_unit`.
    """

    data: Array = field(repr=False)
    grid: Grid
    labels: Mapping[int, str] | None = None
    volume_names: tuple[str, ...] | None = None
    volume_step: float = 1.0
    volume_unit: str = "unknown"
    acquisition: Acquisition | None = None

    def __post_init__(self) -> None:
        data = np.asarray(self.data)
        if data.dtype.kind not in "biuf":
            raise InputError(f"Voxels must be real numbers, not {data.dtype}.")
        if data.ndim == 4 and data.shape[3] == 1:
            data = data[..., 0]
        if data.ndim not in (2, 3, 4) or (*data.shape, 1)[:3] != self.grid.shape3:
            raise InputError(
                f"An array of shape {describe_shape(data.shape)} does not fit "
                f"a grid of shape {describe_shape(self.grid.shape)}."
            )
        object.__setattr__(self, "data", data if data.ndim == 4 else data.reshape(self.grid.shape))

    @property
    def is_series(self) -> bool:
        return self.data.ndim == 4

    def with_data(self, data: Array, *, labels: Mapping[int, str] | None = None) -> "Image":
        """Other values on the same grid and time axis."""
        return Image(data, self.grid, labels, volume_step=self.volume_step, volume_unit=self.volume_unit)

    def volumes(self) -> list["Image"]:
        if not self.is_series:
            return [self]
        return [Image(self.data[..., index], self.grid, self.labels) for index in range(self.data.shape[3])]

    def require_single(self, role: str) -> None:
        if self.is_series:
            raise InputError(
                f"The {role} is a 4D series of {self.data.shape[3]} volumes; give one 2D or 3D image."
            )


def stack_volumes(volumes: list[Array]) -> Array:
    """Join volumes along a fourth axis, in NIfTI's memory order. One volume stays as it is."""
    if len(volumes) == 1:
        return volumes[0]
    series = np.empty((*(*volumes[0].shape, 1)[:3], len(volumes)), volumes[0].dtype, order="F")
    for index, volume in enumerate(volumes):
        series[..., index] = np.atleast_3d(volume)
    return series
