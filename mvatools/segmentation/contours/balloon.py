"""What a start says of its object: how strong the edges are, and where a balloon should push.

A balloon of constant force leaks through any weak edge. This one pushes only in tissue like that which it
started in, and pulls back beyond it.
"""

from dataclasses import dataclass

import numpy as np

from mvatools.core.grid import Array
from mvatools.filters.distances import signed_distance
from mvatools.filters.otsu import otsu_threshold
from mvatools.kernels.jit import f32
from mvatools.segmentation.contours.organ import wall_around
from mvatools.segmentation.contours.scan import Scan, phase_means

_NEUTRAL = 0.6  # of the contrast
_LEAST_CONTRAST = 1e-3
_LEAST_OBJECT, _MOST_ON_RIM = 0.15, 0.1


@dataclass(frozen=True)
class Balloon:
    level: float  # of the tissue that it moves through
    contrast: float  # of what stops it
    direction: int  # 1 inflates
    radius: float = np.inf  # of the object, if it is known

    @classmethod
    def at(cls, scan: Scan, clicks: list[tuple[int, ...]]) -> "Balloon":
        levels, walls, radii = zip(*(wall_around(scan, each) for each in clicks))
        contrast = max(float(np.median(walls)), _LEAST_CONTRAST) + float(np.ptp(levels))
        return cls(float(np.median(levels)), contrast, 1, min(radii))

    @classmethod
    def of(cls, scan: Scan, start: Array, direction: float = 0) -> "Balloon":
        """Without a `direction`, it deflates a mask whose rim is clear of the object within."""
        distance = signed_distance(start, scan.steps)
        values, rim = scan.smooth[start], distance[start] > max(-1.5, distance[start].min())
        level = float(np.median(values[rim] if rim.any() else values))
        held = (apart := np.abs(values - f32(level))) > otsu_threshold(apart)
        contrast = phase_means(apart, held)[0]
        surrounds = (
            held.mean() > _LEAST_OBJECT
            and contrast > scan.sd / 2
            and held[rim].sum() < _MOST_ON_RIM * rim.sum()
        )
        if direction < 0 or (surrounds and not direction):
            return cls(level, max(contrast, _LEAST_CONTRAST), -1)
        # The deepest of the voxels that are like most of the mask.
        apart = np.abs(values - np.median(values))
        best = np.flatnonzero(start)[np.where(apart <= np.median(apart), distance[start], 0).argmin()]
        return cls.at(scan, [tuple(map(int, np.unravel_index(best, start.shape)))])

    def pressure(self, scan: Scan) -> Array:
        """From 1, where it pushes on, to -1."""
        return ((_NEUTRAL - np.abs(scan.smooth - f32(self.level)) / f32(self.contrast)) * 4).clip(-1, 1)

    def edge_steps(self, scan: Scan, sigma: float) -> Array:
        """As the scan's own, without what lies beyond the wall, whose edges would draw a curve on."""
        return scan.edge_steps(sigma, np.abs(scan.smooth - f32(self.level)).clip(max=1.2 * self.contrast))
