"""The one organ under a click.

Regions are grown around the click at rising tolerances of intensity, and each is cut at its necks. One that
is surrounded by a wall of clearly higher contrast than its tolerance is a Chan-Vese solution for its own
surroundings. Of those, the organ is the one that stays the same over the widest range of tolerance.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mvatools.core.grid import Array, Box
from mvatools.core.intensity import bounding_box, subsample
from mvatools.filters.distances import signed_distance
from mvatools.filters.regions import connected_to, filled, filled_by_slice
from mvatools.kernels.separable import gaussian, resize
from mvatools.segmentation.contours.scan import Scan, coarse_shape, smoothed
from mvatools.segmentation.contours.shapes import body_at, closed

_WINDOW_VOXELS = 500_000
_CLICK_VOXELS, _FIRST_REACH = 1, 32
_STEPS_AN_OCTAVE = _STEADY_STEPS = 4
_WALL, _LAST_WALL = (1.1, 1.35), 1.2  # the contrast, in tolerances, over which a wall becomes credible
_SAME_SPREAD, _LEAK = 0.6, 0.07
_SURE_RADIUS, _SURE_MM, _SURE_VOXELS = 12, 6.0, 60
_WALL_PERCENTILE = 30
_LARGEST_HOLE, _POCKET_MM = 0.3, 15.0
_THICK, _LARGEST_TUNNEL, _ROUNDING = 2.5, 0.05, 0.08
_SOFT_TISSUE_HU, _WIDEST_HU = 300, 200  # beyond this tolerance, the soft tissues are all one body
_RAGGED = 1.02  # how much closing must add to a body
_RAGGED_EDGE, _POCKET_EDGE = 0.9, 0.97  # of the wall's contrast
_LEAST_WALL = 0.5  # of the noise


class _Window:
    """A box of the scan, smoothed, and with its voxels merged if it has more than `most`."""

    def __init__(self, scan: Scan, box: Box, smoothness: float, most: float = _WINDOW_VOXELS) -> None:
        self.scan, self.box = scan, box
        sizes = np.array([side.stop - side.start for side in box])
        shape = coarse_shape(sizes, scan.steps, most)
        self.merged = sizes / shape
        self.steps = scan.steps * self.merged
        self.finest = float(self.steps[shape > 1].min())
        self.per_voxel = (shape > 1) * self.finest / self.steps
        sd = scan.sd / math.sqrt(self.merged.prod())
        self.channels = [
            smoothed(resize(each[box], shape.tolist(), box=True), self.per_voxel, sd, smoothness)
            for each in scan.channels
        ]
        self.allowed = resize(scan.region[box], shape.tolist(), box=True) > 0.5

    def near(self, click: tuple[int, ...]) -> Box:
        """A click is trusted to within a few voxels."""
        voxel = tuple(int((at - side.start + 0.5) / by) for at, side, by in zip(click, self.box, self.merged))
        return _around(voxel, np.rint(_CLICK_VOXELS / self.steps), self.channels[0].shape)

    def likest(self, click: tuple[int, ...], unlike: Array) -> tuple[int, ...]:
        near = self.near(click)
        best = np.unravel_index(
            np.where(self.allowed[near], unlike[near], np.inf).argmin(), unlike[near].shape
        )
        return tuple(side.start + int(at) for side, at in zip(near, best))

    def level(self, where: Array | Box) -> list[float]:
        return [float(np.median(subsample(each[where], 20_000))) for each in self.channels]

    def unlikeness(self, level: list[float]) -> Array:
        apart = [np.abs(each - np.float32(value)) for each, value in zip(self.channels, level)]
        return apart[0] if len(apart) == 1 else np.sqrt(sum(np.square(each) for each in apart))

    def widened(self, body: Array) -> Box:
        """The box, grown on each side that a body comes near."""
        sides = []
        for side, part, size, whole in zip(self.box, bounding_box(body), body.shape, self.scan.grid.shape):
            more = (side.stop - side.start) // 2
            start, stop = side.start - more * (part.start < 2), side.stop + more * (part.stop > size - 2)
            sides.append(slice(max(start, 0), min(stop, whole)))
        return tuple(sides)


@dataclass(frozen=True, eq=False)
class _Candidate:
    window: _Window
    body: Array
    level: list[float]
    tolerance: float
    radius: float  # in the scan's finest voxels
    wall: float  # the contrast that most of its surroundings have

    @cached_property
    def voxels(self) -> float:
        return np.count_nonzero(self.body) * float(self.window.merged.prod())

    @property
    def is_walled(self) -> bool:
        noise = self.window.scan.sd * max(_LEAST_WALL, 5 / math.sqrt(self.voxels))
        return self.wall > max(_WALL[0] * self.tolerance, noise)

    @cached_property
    def spread(self) -> float:
        """The log of its radius of gyration, which a leak changes far more than a filled crevice does."""
        total = 0.0
        for axis, step in enumerate(self.window.steps):
            counts = self.body.sum(axis=tuple(np.delete(range(3), axis)))
            total += step**2 * (
                np.cov(np.arange(len(counts)), fweights=counts, ddof=0) + (len(counts) > 1) / 12
            )
        return math.log(total) / 2


def find_organ(scan: Scan, click: tuple[int, ...], smoothness: float) -> tuple[Array, bool]:
    """The organ's mask, and whether it has a wall at all."""
    if not (candidates := list(_candidates(scan, click, smoothness))):
        return scan.region, False
    found = _choice(candidates)
    return _outline(found, smoothness), found.is_walled


def wall_around(scan: Scan, click: tuple[int, ...]) -> tuple[float, float, float]:
    """The level of the organ under a click, its wall's contrast, and its radius, infinite without a wall."""
    if not (candidates := list(_candidates(scan, click, 1.0))):
        return float(scan.channels[0][click]), 0.0, math.inf
    found = _choice(candidates)
    return found.level[0], found.wall, found.radius if found.is_walled else math.inf


def _around(voxel: tuple[int, ...], reach: Array, shape: tuple[int, ...]) -> Box:
    return tuple(
        slice(max(at - by, 0), min(at + by + 1, size))
        for at, by, size in zip(voxel, reach.astype(int).tolist(), shape)
    )


def _candidates(scan: Scan, click: tuple[int, ...], smoothness: float) -> Iterator[_Candidate]:
    """By rising tolerance, until a large region that has held steady leaks, or there is nothing left."""
    window = _Window(
        scan, _around(click, np.ceil(_FIRST_REACH / scan.steps) + 2, scan.grid.shape), smoothness
    )
    level = window.level(window.near(click))
    widest = 2 * math.hypot(*(float(np.ptp(each)) for each in scan.channels))
    if scan.in_hounsfield and abs(scan.offsets[0] + scan.units[0] * level[0]) < _SOFT_TISSUE_HU:
        widest = _WIDEST_HU / scan.units[0] * math.sqrt(len(level))
    tolerance, steady, last = max(scan.sd / 4, 0.002), 0, None
    while tolerance < widest:
        unlike = window.unlikeness(level)
        seed = window.likest(click, unlike)
        alike = (unlike < tolerance) & window.allowed
        alike[seed] = True
        body, radius = body_at(filled(connected_to(alike, seed), _LARGEST_HOLE), seed, window.steps)
        if (box := window.widened(body)) != window.box:
            window = _Window(scan, box, smoothness)
            continue
        if not (wall := _wall(window, body, radius, unlike)):
            return
        found = _Candidate(window, body, level, tolerance, radius, wall)
        change = abs(found.spread - last.spread) if last else math.inf
        if steady >= _STEADY_STEPS and change > _LEAK:
            return
        sound = change < _LEAK / 2 and radius >= _SURE_RADIUS and wall > _WALL[1] * tolerance
        steady = steady + 1 if sound else steady * (steady >= _STEADY_STEPS)
        yield (last := found)
        level, tolerance = window.level(body), tolerance * 2 ** (1 / _STEPS_AN_OCTAVE)


def _wall(window: _Window, body: Array, radius: float, unlike: Array) -> float:
    """Of a shell just past the blur of the edge; 0 if there is nothing outside."""
    blur = max(1.0, radius / 25)
    near, far = window.finest / 2 + blur, max(window.finest / 2 + 3 * blur, 1.8 * window.finest)
    box = bounding_box(body, np.ceil(far / window.steps).astype(int))
    if (part := np.ascontiguousarray(body[box])).all():
        return 0.0
    distance = signed_distance(part, window.steps)
    shell = unlike[box][(distance > near) & (distance < far)]
    return max(float(np.percentile(shell, _WALL_PERCENTILE)), 1e-9) if shell.size else 0.0


def _choice(candidates: list[_Candidate]) -> _Candidate:
    spreads = np.array([each.spread for each in candidates])
    ratios = np.array([each.wall / each.tolerance for each in candidates])
    stability = np.tril(np.exp(-np.abs(spreads[:, None] - spreads) / _SAME_SPREAD)).sum(axis=1)
    walled = np.interp(ratios, _WALL, [1e-3, 1])
    # A blob a few voxels wide may be texture. Past that size, the nearer outline wins.
    radii, grid = np.array([each.radius for each in candidates]), candidates[0].window.scan.grid
    sure = max(_SURE_RADIUS, grid.spacing_known * _SURE_MM / grid.finest_mm)
    size = np.minimum(radii / sure, 1) ** 2 / (np.exp(0.4 * spreads) * radii**0.6)
    size *= np.minimum([each.voxels / _SURE_VOXELS for each in candidates], 1) ** 2
    best = int(np.argmax(stability * walled * size))
    while (
        best + 1 < len(candidates)
        and ratios[best + 1] > _LAST_WALL
        and abs(spreads[best + 1] - spreads[best]) < _LEAK
    ):
        best += 1
    return candidates[best]


def _outline(found: _Candidate, smoothness: float) -> Array:
    """The candidate on the scan's own voxels, with its edge placed, and its pockets closed."""
    coarse, scan = found.window, found.window.scan
    part = bounding_box(found.body, 3)
    box = tuple(
        slice(side.start + round(each.start * by), side.start + round(each.stop * by))
        for side, each, by in zip(coarse.box, part, coarse.merged)
    )
    window = _Window(scan, box, smoothness, math.inf)
    unlike = window.unlikeness(found.level)
    distance = resize(signed_distance(np.ascontiguousarray(found.body[part]), coarse.steps), unlike.shape)
    near, core = distance < 1.1 * coarse.finest, distance <= distance.min() / 2
    deep = distance < -max(3 * coarse.finest, found.radius / 3)
    radius = min(1.5 * found.radius, _POCKET_MM / scan.grid.finest_mm)

    def within(share: float) -> Array:
        """Like the organ, by a share of the wall's contrast. Noise brings that back towards a half."""
        return unlike < max(found.wall / 2, share * found.wall - scan.sd)

    def with_hull(share: float) -> tuple[Array, Array]:
        inside = connected_to((within(share) & near | deep) & window.allowed, core)
        return inside, closed(inside, scan.steps, radius)

    inside, hull = with_hull(0.5)
    # A ragged edge, as where blood meets trabeculae, is a zone of mixed voxels that belongs to the organ.
    if ragged := np.count_nonzero(hull) > _RAGGED * np.count_nonzero(inside):
        inside, hull = with_hull(_RAGGED_EDGE)
    inside = inside | hull & within(_POCKET_EDGE)
    if ragged:
        inside = _tidied(inside, scan, found.radius)
    whole = np.zeros(scan.grid.shape, bool)
    whole[box] = connected_to(filled(inside, _LARGEST_HOLE) & window.allowed, core)
    return whole


def _tidied(inside: Array, scan: Scan, radius: float) -> Array:
    """Without the tunnels that vessels make, and with a shorter boundary."""
    for axis in np.flatnonzero(np.array(inside.shape) > 1) if not scan.grid.is_slice else ():
        thick = scan.steps[axis] > _THICK
        inside = filled_by_slice(inside, int(axis), _LARGEST_HOLE if thick else _LARGEST_TUNNEL)
    return gaussian(inside, min(radius * _ROUNDING, 2) * scan.per_voxel) > 0.5
