"""Parallel-beam projection, by Joseph's method."""

import math

import numpy as np

from mvatools.core.errors import InputError, check_range
from mvatools.core.grid import Grid, check_size, scale_and_shift
from mvatools.core.image import Acquisition, Image
from mvatools.core.layout import Layout
from mvatools.core.messages import track, warn
from mvatools.imaging.angles import Angles, as_degrees, is_span
from mvatools.imaging.line_sums import LANES, line_sums
from mvatools.kernels.separable import finite_values


def project(image: Image, *, angles: Angles = (0, 180), views: int | None = None) -> Image:
    """The sinogram (detector column, angle[, slice]) of each slice along the third axis.

    `angles` is (start, stop) in degrees, or a list of them all. By default there are enough `views`
    for the detector, which is wide enough for the object. The result records its geometry.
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
    pixel = spacing[:2] / pitch
    x, y = ((np.arange(size) - (size - 1) / 2) * step for size, step in zip(image.grid.shape, pixel))
    reach = np.hypot(x, y[:, None])[slices.any(axis=0)].max(initial=0)
    columns = round(float((image.grid.shape[:2] * pixel).max()))
    columns += 2 * max(math.ceil(reach - (columns - 1) / 2), 0)
    if is_span(angles):
        views = views or max(math.ceil(columns * abs(angles[1] - angles[0]) * np.pi / 360), 1)
    views = views or len(angles)
    check_size((columns, views, len(slices)), "The sinogram")
    degrees = as_degrees(angles, views)

    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    by_rows = np.abs(cos) * pixel[0] >= np.abs(sin) * pixel[1]
    sinogram = np.empty((len(slices), views, columns), np.float32)
    # Each ray steps through rows or through columns, whichever it crosses more steeply.
    for chosen, lines, along, across, heights, (width, height) in (
        (by_rows, slices, cos, sin, y, pixel),
        (~by_rows, slices.transpose(0, 2, 1), sin, cos, x, pixel[::-1]),
    ):
        if not chosen.any():
            continue
        steps = np.broadcast_to(1 / (along[chosen, None] * width), (chosen.sum(), len(heights)))
        starts = (-(columns - 1) / 2 - across[chosen, None] * heights) * steps + (lines.shape[2] - 1) / 2
        spans = np.tile([0, columns], (len(starts), 1))
        path_mm = pitch * height / np.abs(along[chosen, None])
        for first in track(range(0, len(slices), LANES), "Projecting"):
            slab = slice(first, first + LANES)
            sinogram[slab, chosen] = line_sums(lines[slab], starts, steps, spans, columns) * path_mm
    shape = (columns, views, len(slices))[: len(image.grid.shape)]
    grid = Grid(shape, scale_and_shift([pitch, 1, spacing[2]]), spacing_known=image.grid.spacing_known)
    return Image(sinogram.T, grid, acquisition=Acquisition(degrees, (columns - 1) / 2, image.grid))
