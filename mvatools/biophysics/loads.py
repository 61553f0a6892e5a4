"""Where a body is held, and the forces of pressure and gravity on its nodes."""

import numpy as np
from scipy.ndimage import maximum_filter

from mvatools.biophysics.body import Body
from mvatools.biophysics.elements import CORNERS
from mvatools.biophysics.materials import FLUID_KG_PER_M3
from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.messages import warn
from mvatools.transforms.regrid import mask_on_grid
from mvatools.transforms.resample import resample

_KPA_PER_MM = 1e-6  # in one newton per cubic metre


def touching_nodes(body: Body, labels: Array, number: int) -> Array:
    nodes = body.nodes_of(labels == number)
    if not nodes.any():
        raise InputError(
            f"Label {number} does not touch the body. If it is thinner than an element, lower --element."
        )
    return nodes


def opened_nodes(opening: Image, source: Grid, body: Body, surface: Array) -> Array:
    mask = Image(mask_on_grid(opening, source, "opening").astype(np.float32), source)
    nodes = body.nodes_of(resample(mask, [], body.grid, "linear", 0.0).image.data > 0.25)
    if not (nodes & surface).any():
        raise InputError("The opening does not touch the body's outer surface.")
    return nodes


def pressure_forces(body: Body, cavity: Array, solid: Array, empty: Array) -> Array:
    """The forces of a unit pressure: the work is the cavity's gain in volume, less that at its open faces."""
    filled = cavity | (maximum_filter(cavity, 3) & solid)
    load = body.spread(empty[filled], body.brick.swelling, body.corners_of(np.argwhere(filled)))
    closed = np.pad(filled | body.solid, 1, "edge")
    for axis, area in enumerate(body.brick.volume * np.linalg.inv(body.brick.axes)):
        for side, sign in enumerate((-1, 1)):
            gaping = cavity & ~np.roll(closed, -sign, axis)[1:-1, 1:-1, 1:-1]
            pattern = np.outer(CORNERS[:, axis] == side, sign * area / 4)
            load -= body.spread(empty[gaping], pattern, body.corners_of(np.argwhere(gaping)))
    return load


def weight_forces(
    body: Body, density: Array, gravity: Array, drained_mm: float | None, held: Array | None
) -> Array:
    along = body.in_frame(gravity, "--gravity")
    if held is not None:
        supported = body.supported(held)
        if supported.mean() < 0.5:
            raise InputError("Nothing holds the body against gravity; give --fixed surface, or a label.")
        if supported.mean() < 0.99:
            warn(f"{1 - supported.mean():.0%} of the body is in loose pieces, which were left weightless.")
        density = density * supported
    if drained_mm is not None and gravity.any():
        down = gravity / np.linalg.norm(gravity)
        depths = body.grid.to_world(np.argwhere(body.solid)) @ down
        thickness = np.abs(down @ body.grid.affine[:3, :3]).sum()
        submerged = ((depths - depths.min() + thickness - drained_mm) / thickness).clip(0, 1)
        density = density - submerged * FLUID_KG_PER_M3 * (density > 0)
    return body.spread(density * _KPA_PER_MM * body.brick.volume / 8, np.tile(along, 8))
