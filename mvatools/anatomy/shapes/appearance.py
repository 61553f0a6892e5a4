"""What the training scans show around their shapes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvatools.anatomy.shapes import locating
from mvatools.anatomy.shapes.outlines import Outline, Space
from mvatools.anatomy.shapes.profiles import HALF, Probe, match, profiles_at, radius_of
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.threads import map_threads

_COARSEST, _LEVELS = 0.24, (3, 5)  # a step, over the radius; the least and most levels
_SHRINKAGE = 0.1
_POOLING = 3


@dataclass(frozen=True, eq=False)
class Appearance:
    """The scans' profiles along each point's normal, from the coarsest level to the finest."""

    steps: Array  # (levels,) between samples, over the shape's radius
    means: Array  # (levels, points, samples)
    whiteners: Array  # (levels, points, samples, samples): these make the profiles' covariance the identity
    matches: Array  # (scans,) how each training scan's profiles correlate with the means
    locator: Array  # weights on the surroundings, which tell the right place
    offsets: Array  # (scans, axes): of each shape's centre from its scan's

    def fits(self, points: int, axes: int) -> bool:
        return bool(
            self.means.shape == (*self.steps.shape, points, 2 * HALF + 1)
            and self.offsets.shape == (*self.matches.shape, axes)
            and self.locator.shape == (locating.sample_count(points),)
            and self.whiteners.shape == (*self.means.shape, self.means.shape[2])
            and self.means.size * self.matches.size > 0
            and ((self.steps > 1e-3) & (self.steps < 1)).all()
        )


def learn(scans: Sequence[Image], spaces: Sequence[Space], shapes: Array, outline: Outline) -> Appearance:
    radius = float(np.exp(np.mean([np.log(radius_of(each)) for each in shapes])))
    voxel = np.median([each.grid.finest_mm for each in scans])
    steps = _COARSEST / 2.0 ** np.arange(np.clip(round(np.log2(_COARSEST * radius / voxel)) + 1, *_LEVELS))

    def sampled(at: int) -> tuple[Array, tuple[Array, Array]]:
        probe, points = Probe(scans[at], spaces[at]), shapes[at]
        return profiles_at(probe, steps, points, outline), locating.cases(probe, points, outline)

    each_scans, cases = zip(*map_threads(sampled, range(len(scans))))
    profiles = np.array(each_scans, np.float64)
    means = profiles.mean(axis=0)
    # Few scans cannot fix a covariance for each point, so neighbours share theirs.
    gaps = profiles - means
    covariances = outline.blurred(np.einsum("nlpi,nlpj->plij", gaps, gaps) / (len(scans) - 1), _POOLING)
    usual = np.trace(covariances.mean(axis=0), axis1=1, axis2=2) / means.shape[2] + 1e-3
    covariances += _SHRINKAGE * usual[:, None, None] * np.eye(means.shape[2])
    whiteners = np.linalg.inv(np.linalg.cholesky(covariances.swapaxes(0, 1)))
    matches = [match(each, means - gap / (len(scans) - 1)) for each, gap in zip(profiles, gaps)]
    middles = [space.of_ras(scan.grid.centre_ras) for scan, space in zip(scans, spaces)]
    return Appearance(
        steps,
        means.astype(np.float32),
        whiteners.astype(np.float32),
        np.array(matches),
        locating.discriminant(cases),
        shapes.mean(axis=1) - middles,
    )
