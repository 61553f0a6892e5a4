"""Finding the linear map between two scans: many starts when coarse, the best one when fine."""

import math
from dataclasses import dataclass

import numpy as np

from mvatools.core.grid import Array, scale_and_shift
from mvatools.core.messages import track
from mvatools.registration.histogram import Matcher, Samples
from mvatools.registration.poses import generators, improve, spread_rotations
from mvatools.registration.pyramid import Pair, Scan

_COARSEST_VOXELS = 22  # across the object
_SEARCH_SAMPLES, _SEARCH_BINS = 1500, 12
_FINEST_SAMPLES, _BINS = 200_000, 32
_ROTATIONS, _PLANAR_ROTATIONS = 96, 18
_FINALISTS = 6
# A turned start must beat the headers' orientation by this factor, or symmetric objects would flip.
_CLEARLY_BETTER = 1.15
_SLAB_SHARE = 0.6


@dataclass(frozen=True)
class Search:
    dof: int
    metric: str
    everywhere: bool  # try all orientations and positions, not only the start
    rng: np.random.Generator
    halvings: int = 99  # how often, at most, the coarsest spacing is halved
    skipped: int = 0  # coarse levels that the start has already been through

    def matrix(self, pair: Pair, start: Array) -> Array:
        """The fixed-to-moving matrix, between the scans' own frames."""
        fixed, moving = pair.fixed.cropped(pair.box), pair.moving
        if _volume(moving) < _SLAB_SHARE * _volume(fixed):  # sample the slab, or most points would miss it
            return np.linalg.inv(self._align(moving, pair.fixed, np.linalg.inv(start)))
        return self._align(fixed, moving, start)

    def _align(self, own: Scan, other: Scan, start: Array) -> Array:
        every_spacing = spacings_mm(own, other)
        spacings = every_spacing[: self.halvings + 1]
        frame = scale_and_shift(shift=_centroid(own.at(spacings[0])))
        poses, turned = (start @ frame)[None], np.zeros(1, bool)
        if self.everywhere:
            poses, turned = self._finalists(own, other, frame, poses[0], spacings[0])
        for level, spacing in track(
            list(enumerate(spacings))[min(self.skipped, len(spacings) - 1) :], "Aligning"
        ):
            count = _FINEST_SAMPLES if spacing == every_spacing[-1] else min(5000 * 3**level, _FINEST_SAMPLES)
            samples = Samples.of(own.at(spacing), frame, count, self.rng)
            bins = int(np.clip(math.sqrt(len(samples.table)) / 4, _SEARCH_BINS, _BINS))
            matcher = Matcher(samples, other.at(spacing), self.metric, bins)
            basis = generators(self.dof, own.grid.is_slice, samples.table[:: 1 + count // 5000, :3])
            last = spacing == spacings[-1]
            if level == 0:
                poses = improve(
                    matcher, poses, basis, step_mm=spacing, done_mm=spacing / 50, rounds=30, roam=True
                )
            done = spacing / (1000 if last else 100)
            poses = improve(matcher, poses, basis, step_mm=spacing / 4, done_mm=done, rounds=60, roam=False)
            if len(poses) > 1:
                evidence = _evidence(matcher, poses) / np.where(turned, _CLEARLY_BETTER, 1)
                kept = _distinct(poses, evidence, samples, spacing, 1 if level or last else 4)
                kept = kept[evidence[kept] >= 0.7 * evidence.max()] if evidence.max() > 0 else kept[:1]
                poses, turned = poses[kept], turned[kept]
        return poses[0] @ np.linalg.inv(frame)

    def _finalists(
        self, own: Scan, other: Scan, frame: Array, header: Array, spacing: float
    ) -> tuple[Array, Array]:
        """The best few poses, climbed from the headers' own, from shifted ones and from all rotations."""
        planar = own.grid.is_slice
        centred = header.copy()
        centred[:3, 3] = _centroid(other.at(spacing))
        # A part of the anatomy lies off the centre of the whole.
        offsets = [
            share * axis for axis in np.diag(other.extent_mm)[planar:] for share in (-0.25, -0.12, 0.12, 0.25)
        ]
        thinnest = int(np.argmin(np.where(own.grid.extended, own.extent_mm, np.inf)))
        is_slab = own.extent_mm[thinnest] < 0.4 * own.extent_mm.max()
        effort = 3 if is_slab else 1  # a slab has less to hold on to
        turns = centred @ spread_rotations(effort * (_PLANAR_ROTATIONS if planar else _ROTATIONS), planar)
        poses = [header, centred, *(scale_and_shift(shift=offset) @ centred for offset in offsets), *turns]
        if is_slab:  # it may lie at any height, too
            for share in (-0.18, 0.18):
                poses += list(
                    turns @ scale_and_shift(shift=np.eye(3)[thinnest] * share * own.extent_mm.max())
                )
        samples = Samples.of(own.at(spacing), frame, _SEARCH_SAMPLES, self.rng)
        matcher = Matcher(samples, other.at(spacing), "mi", _SEARCH_BINS)
        basis = generators(min(self.dof, 7), planar, samples.table[:, :3])
        found = improve(
            matcher, np.array(poses), basis, step_mm=spacing, done_mm=spacing / 20, rounds=20, roam=True
        )
        evidence = _evidence(matcher, found)
        turn = np.linalg.inv(header[:3, :3]) @ found[:, :3, :3]
        cosines = (np.trace(turn, axis1=1, axis2=2) / np.cbrt(np.linalg.det(turn)) - 1) / 2
        turned = cosines < math.cos(math.pi / 6)
        kept = _distinct(found, evidence, samples, spacing, effort * _FINALISTS)
        kept = np.union1d(kept, [0, np.argmax(np.where(turned, -np.inf, evidence))])
        return found[kept], turned[kept]


def _volume(scan: Scan) -> float:
    return float(np.prod(scan.extent_mm[scan.grid.extended]))


def spacings_mm(own: Scan, other: Scan) -> list[float]:
    """The pyramid's levels, coarsest first."""
    finest = max(own.grid.finest_mm, other.grid.finest_mm)
    across = _volume(own) ** (1 / own.grid.extended.sum()) / (
        _COARSEST_VOXELS * (1.5 if own.grid.is_slice else 1)
    )
    return [finest * 2**level for level in range(max(round(math.log2(across / finest)), 0), -1, -1)]


def _centroid(scan: Scan) -> Array:
    """The centre of what differs from the scan's surroundings."""
    values = scan.values
    corners = values[tuple(scan.grid.corners().T)]
    weights = np.abs(values - np.median(corners)) * (1 if scan.valid is None else scan.valid) + 1e-9
    return scan.grid.to_world(np.indices(values.shape).reshape(3, -1) @ weights.ravel() / weights.sum())


def _evidence(matcher: Matcher, poses: Array) -> Array:
    """Shared information a sample, less what chance gives. Samples outside the overlap add none."""
    information, overlap = matcher.score(poses, "mi")
    return information * overlap - matcher.bins**2 / (8 * len(matcher.samples.table))


def _distinct(poses: Array, evidence: Array, samples: Samples, apart_mm: float, count: int) -> Array:
    """The indices of the best `count` poses that differ from each other."""
    points = samples.table[:: 1 + len(samples.table) // 50, :3]
    placed = poses[:, :3, :3] @ points.T + poses[:, :3, 3:]
    kept: list[int] = []
    for index in np.argsort(-evidence, kind="stable"):
        if all(np.linalg.norm(placed[index] - placed[other], axis=0).mean() > apart_mm for other in kept):
            kept.append(index)
            if len(kept) == count:
                break
    return np.array(kept)
