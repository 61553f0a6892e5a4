"""Projection by Joseph's method, and its adjoint."""

import math
from dataclasses import dataclass

import numpy as np

from mvatools.core.errors import InputError, check_range
from mvatools.core.grid import Array, Grid, check_size, scale_and_shift
from mvatools.core.image import Acquisition, Image
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.core.stack import Stack
from mvatools.core.threads import map_threads
from mvatools.imaging.angles import Angles, as_degrees, is_span, refuse_radians
from mvatools.imaging.fan import Fan
from mvatools.imaging.line_sums import LANES, line_sums, pixel_places
from mvatools.kernels.separable import finite_values


@dataclass(frozen=True, eq=False)
class Projector:
    """Between slices (slice, y, x) of `grid` and views (slice, angle, column), at its finer spacing."""

    grid: Grid
    columns: int
    degrees: Array
    centre: float

    @property
    def pitch(self) -> float:
        return float(self.grid.spacing_mm[:2].min())

    def forward(self, slices: Array) -> Array:
        pixel, (x, y) = self.grid.spacing_mm[:2] / self.pitch, pixel_places(self.grid, self.pitch)
        cos, sin = np.cos(np.radians(self.degrees)), np.sin(np.radians(self.degrees))
        by_rows = np.abs(cos) * pixel[0] >= np.abs(sin) * pixel[1]
        views = np.empty((len(slices), len(cos), self.columns), np.float32)
        # Each ray steps through rows or through columns, whichever it crosses more steeply.
        for chosen, lines, along, across, heights, (width, height) in (
            (by_rows, slices, cos, sin, y, pixel),
            (~by_rows, slices.transpose(0, 2, 1), sin, cos, x, pixel[::-1]),
        ):
            if chosen.any():
                steps = np.broadcast_to(1 / (along[chosen, None] * width), (chosen.sum(), len(heights)))
                starts = (-self.centre - across[chosen, None] * heights) * steps + (lines.shape[2] - 1) / 2
                spans = np.tile([0, self.columns], (len(starts), 1))
                path_mm = (self.pitch * height / np.abs(along[chosen, None])).astype(np.float32)
                views[:, chosen] = line_sums(lines, starts, steps, spans, self.columns) * path_mm
        return views

    def adjoint(self, views: Array) -> Array:
        """The transpose of `forward`, for square pixels."""
        pixel, (x, y) = self.grid.spacing_mm[:2] / self.pitch, pixel_places(self.grid, self.pitch)
        if not np.allclose(pixel, 1, atol=1e-5):
            raise InputError("The projector's adjoint needs square pixels; resample the image.")
        cos, sin = np.cos(np.radians(self.degrees)), np.sin(np.radians(self.degrees))
        sharpness, starts = (
            1 / np.maximum(np.abs(cos), np.abs(sin)),
            self.centre + x[0] * cos + y[:, None] * sin,
        )
        lines = views * (self.pitch * sharpness[:, None]).astype(np.float32)
        spans = np.tile([0, len(x)], (len(y), 1))
        return line_sums(lines, starts, np.broadcast_to(cos, starts.shape), spans, len(x), sharpness)


def project(
    image: Image,
    *,
    angles: Angles | None = None,
    views: int | None = None,
    fan_mm: tuple[float, float] | None = None,
) -> Image:
    """The sinogram (detector column, angle[, slice]) of each slice along the third axis.

    `angles` is (start, stop) in degrees, or a list of them all: by default half a turn, or a whole one for a
    fan. By default there are enough `views` for the detector, which is wide enough for the object. `fan_mm`
    is the source's distance from the axis and from the detector. The result records its geometry.
    """
    image.require_single("image")
    check_range("--views", views, 1, 100_000)
    if min(image.grid.shape[:2]) < 2:
        raise InputError("Slices lie along the first two axes, and one of them has a single voxel.")
    slices, finite = finite_values(Layout.stored(image.grid).pack(image.data), "image")
    if finite is not None:
        warn("The image holds NaN or infinity; those voxels were filled in from their neighbours.")
    spacing = image.grid.spacing_mm
    pitch = float(spacing[:2].min())
    x, y = pixel_places(image.grid, pitch)
    reach = float(np.hypot(x, y[:, None])[slices.any(axis=0)].max(initial=0))
    parallel_columns = columns = _widened(
        round(float((spacing[:2] * image.grid.shape[:2]).max()) / pitch), reach
    )
    fan = None
    if fan_mm is not None:
        check_range("--fan's distance to the axis", fan_mm[0], 1.5 * reach * pitch + 1e-6)
        pitch *= fan_mm[1] / fan_mm[0]
        fan = Fan.of(fan_mm, pitch, 0)
        columns = _widened(columns, reach / math.sqrt(1 - (reach / fan.to_detector) ** 2))
    angles = (0, 360 if fan else 180) if angles is None else angles
    if is_span(angles):
        if views != 1:
            refuse_radians(np.array(angles))
        views = views or max(math.ceil(columns * abs(angles[1] - angles[0]) * np.pi / 360), 1)
    degrees = as_degrees(angles, views or len(angles))
    shape = (columns, len(degrees), len(slices))[: len(image.grid.shape)]
    check_size(shape, "The sinogram")

    def read(first: int, stop: int) -> Array:
        if fan:
            return _fan_views(slices[first:stop], image.grid, parallel_columns, fan, columns, degrees)
        return Projector(image.grid, columns, degrees, (columns - 1) / 2).forward(slices[first:stop])

    grid = Grid(shape, scale_and_shift([pitch, 1, spacing[2]]), spacing_known=image.grid.spacing_known)
    return Stack(grid, read, Acquisition(degrees, (columns - 1) / 2, image.grid, fan_mm), LANES).image()


def _widened(columns: int, reach: float) -> int:
    return columns + 2 * max(math.ceil(reach - (columns - 1) / 2), 0)


def _fan_views(slices: Array, grid: Grid, width: int, fan: Fan, columns: int, degrees: Array) -> Array:
    """By cubic interpolation in parallel views that are close enough to hold all there is."""
    from scipy.ndimage import map_coordinates

    count, width = math.ceil(width * np.pi / 2), width + 8
    parallel = Projector(grid, width, 180 * np.arange(count) / count, (width - 1) / 2).forward(slices)
    offsets, lags = fan.rays(np.arange(columns) - (columns - 1) / 2)
    places = np.broadcast_arrays(
        (degrees[:, None] - lags) * count / 180, (offsets + (width - 1) / 2).clip(0, width - 1)
    )

    def resampled(half: Array) -> Array:
        return map_coordinates(np.concatenate([half, half[:, ::-1]]), places, mode="grid-wrap")

    return np.array(map_threads(resampled, list(parallel)))
