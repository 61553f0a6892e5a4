"""Geodesic active contours (Caselles, Kimmel and Sapiro, 1997), as a narrow-band level set.

The flow of the energy "length weighted by g, less balloon times the area weighted by g" is divided by g.
That keeps its resting places, and saves it from crawling up to them.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mvatools.core.errors import InputError, ResultError, check_positive, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.intensity import bounding_box
from mvatools.core.messages import track
from mvatools.filters.distances import signed_distance
from mvatools.filters.regions import connected_to, filled
from mvatools.filters.scale_space import check_scale, in_voxels
from mvatools.kernels.jit import D1, F1, L1, Single, f32, kernel
from mvatools.segmentation.contours.balloon import Balloon
from mvatools.segmentation.contours.scan import Scan

_BALLOON = 0.25  # for each axis that the contour curves along, a voxel
_EDGE_SHARE = 0.4  # of the wall's contrast
_BAND, _STEPS, _ROUNDS = 3.5, 16, 150
_SETTLED = 0.002  # of the band changes sides in a round
_THIN_RADIUS = 8


@dataclass(frozen=True)
class GacResult:
    mask: Image
    volume_ml: float
    edge: float
    balloon: float
    scale_mm: float
    iterations: int


def gac(
    image: Image,
    *,
    point: ArrayLike | None = None,
    init: Image | None = None,
    mask: Image | None = None,
    balloon: float | None = None,
    edge: float | None = None,
    scale_mm: float | None = None,
) -> GacResult:
    """Grow a contour from one or more RAS points, or from the mask `init`, until edges stop it.

    `edge` is the step in intensity that counts as one, at the width `scale_mm`; by default it follows the
    contrast around the start. A `balloon` of 1 inflates the contour through gaps over 8 voxels wide, and
    -1 deflates it; by default it deflates only a mask that surrounds its object. The contour stays in `mask`.
    Raises ResultError if it vanishes or fills the image.
    """
    if (point is None) == (init is None):
        raise InputError("Give the start as either --point X,Y,Z or --init MASK.")
    check_range("--balloon", balloon, -10, 10)
    check_positive("--edge", edge)
    scan = Scan([image], mask)
    scale_mm = scan.grid.finest_mm if scale_mm is None else scale_mm
    check_scale("--scale", scale_mm, scan.grid)
    if init is None:
        assert point is not None
        clicks = scan.voxels_at(point)
        start = np.zeros(scan.grid.shape, bool)
        start[*np.transpose(clicks)] = True
        model = Balloon.at(scan, clicks[:: 1 + len(clicks) // 8])
    else:
        model = Balloon.of(scan, start := scan.start(init), balloon or 0)
    balloon = float(model.direction if balloon is None else balloon)
    edge = edge or _EDGE_SHARE * model.contrast * scan.units[0]
    barrier = np.log1p(np.square(scan.edge_steps(in_voxels(scale_mm, scan.grid)) * f32(scan.units[0] / edge)))
    pressure = model.pressure(scan)
    # Edges and curvature both draw a thin object too narrow, so there the balloon counts for more.
    stiffness = min(model.radius / _THIN_RADIUS, 1) ** 2
    if balloon:
        clear = ((barrier < math.log(2)) | (stiffness < 0.3)) & (pressure > 0)
        start = _head_start(start, clear, pressure, scan, balloon / stiffness)
    pressure *= f32(balloon * _BALLOON * max(float((scan.per_voxel**2).sum()) - 1, 1))
    inside, rounds = _evolve(start, barrier, pressure, stiffness, scan)
    found = GacResult(
        scan.mask(inside),
        scan.volume_ml(inside),
        edge,
        balloon,
        scale_mm,
        rounds * _STEPS,
    )
    if not inside.any():
        raise ResultError(
            "The contour vanished. Start further from an edge, or raise --balloon or --edge.", found
        )
    if scan.is_flooded(inside):
        raise ResultError("No edge stopped the contour. Lower --edge or --balloon.", found)
    if rounds == _ROUNDS:
        raise ResultError("The contour kept moving, as through a leak. Lower --edge or --balloon.", found)
    return found


def _head_start(start: Array, clear: Array, pressure: Array, scan: Scan, balloon: float) -> Array:
    """In one step, all that the balloon would sweep without meeting an edge or a narrow gap."""
    if balloon < 0:
        return start & ~_opened(clear | ~start, ~start, scan.steps, -balloon)
    kept = start & (pressure > 0) if (start & (pressure > 0)).any() else start
    return (
        _opened(filled(connected_to(clear & scan.region | kept, kept), 0.1), kept, scan.steps, balloon) | kept
    )


def _opened(free: Array, start: Array, steps: Array, balloon: float) -> Array:
    """What a ball, as small as the gaps that the balloon passes, can reach from the start."""
    if free.all():
        return free
    box = bounding_box(free, 1)
    depth = -signed_distance(np.ascontiguousarray(free[box]), steps)
    away, radius = signed_distance(np.ascontiguousarray(start[box]), steps), 1 / (_BALLOON * balloon)
    while not (touched := (depth > radius) & (away < radius + 1)).any():  # the start is in a narrow place
        radius *= 0.8
    swept = np.zeros(free.shape, bool)
    swept[box] = signed_distance(connected_to(depth > radius, touched), steps) < radius
    return swept


def _evolve(
    inside: Array, barrier: Array, pressure: Array, stiffness: float, scan: Scan
) -> tuple[Array, int]:
    inside, levels = inside & scan.region, np.zeros(inside.shape, np.float32)
    step = 0.45 / max(float((scan.per_voxel**2).sum()), float(np.abs(pressure).max()))
    rounds, margins = 0, np.ceil((_BAND + 1) / scan.steps).astype(int)
    for rounds in track(range(1, _ROUNDS + 1), "Evolving"):
        box = bounding_box(inside, margins)
        before = np.ascontiguousarray(inside[box])
        if before.all() or not before.any():
            break
        distance = signed_distance(before, scan.steps)
        distance -= np.copysign(f32(0.5), distance)
        if rounds > 1:  # keep the contour's place within its voxels
            distance = np.where(np.abs(distance) < 0.6, levels[box].clip(-1, 1), distance)
        band = np.pad((np.abs(distance) < max(_BAND, scan.steps.max())) & scan.region[box], 1)
        now, hills, forces = (np.pad(each, 1, "edge") for each in (distance, barrier[box], pressure[box]))
        voxels, strides, then = np.flatnonzero(band), np.array(now.strides) // now.itemsize, now.copy()
        for _ in range(_STEPS):
            _advance(
                len(voxels),
                now.ravel(),
                hills.ravel(),
                voxels,
                strides,
                scan.per_voxel,
                forces.ravel(),
                stiffness,
                step,
                then.ravel(),
            )
            now, then = then, now
            for axis in np.flatnonzero(scan.per_voxel):
                along = np.moveaxis(now, axis, 0)
                along[0], along[-1] = along[1], along[-2]
        levels[box] = now[1:-1, 1:-1, 1:-1]
        inside[box] = (levels[box] < 0) & scan.region[box]
        if np.count_nonzero(inside[box] != before) <= _SETTLED * len(voxels):
            break
    return inside, rounds


@kernel
def _advance(
    start: int,
    stop: int,
    levels: F1,
    barrier: F1,
    voxels: L1,
    strides: L1,
    per_voxel: D1,
    forces: F1,
    stiffness: Single,
    step: Single,
    out: F1,
) -> None:
    """One explicit step: curvature by central differences, and the balloon and the edges' pull upwind."""
    s0, s1, s2 = strides
    h0, h1, h2 = f32(per_voxel[0]), f32(per_voxel[1]), f32(per_voxel[2])
    zero, half, one = f32(0), f32(0.5), f32(1)
    for at in voxels[start:stop]:
        force = forces[at]
        here, pull, rising, falling = levels[at], zero, zero, zero
        for stride, h in ((s0, h0), (s1, h1), (s2, h2)):
            back, ahead = h * (here - levels[at - stride]), h * (levels[at + stride] - here)
            uphill = min(max(half * h * (barrier[at + stride] - barrier[at - stride]), -one), one)
            pull += uphill * (back if uphill > 0 else ahead)
            rising += max(back, zero) ** 2 + min(ahead, zero) ** 2
            falling += min(back, zero) ** 2 + max(ahead, zero) ** 2
        x, xx = (
            half * h0 * (levels[at + s0] - levels[at - s0]),
            h0 * h0 * (levels[at + s0] + levels[at - s0] - here - here),
        )
        y, yy = (
            half * h1 * (levels[at + s1] - levels[at - s1]),
            h1 * h1 * (levels[at + s1] + levels[at - s1] - here - here),
        )
        z, zz = (
            half * h2 * (levels[at + s2] - levels[at - s2]),
            h2 * h2 * (levels[at + s2] + levels[at - s2] - here - here),
        )
        across = x * x * xx + y * y * yy + z * z * zz
        for a, b, weight in ((s0, s1, x * y * h0 * h1), (s0, s2, x * z * h0 * h2), (s1, s2, y * z * h1 * h2)):
            across += (
                half
                * weight
                * (levels[at + a + b] + levels[at - a - b] - levels[at + a - b] - levels[at - a + b])
            )
        curvature = xx + yy + zz - across / (x * x + y * y + z * z + f32(1e-9))
        out[at] = here + step * (
            stiffness * (curvature - pull) - force * np.sqrt(rising if force > 0 else falling)
        )
