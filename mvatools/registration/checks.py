"""Whether a linear registration is plainly wrong."""

from dataclasses import dataclass, replace

import numpy as np

from mvatools.core.errors import ResultError
from mvatools.core.grid import Array
from mvatools.core.messages import warn
from mvatools.kernels.interpolate import NO_OFFSETS
from mvatools.registration.dense import DenseMatcher
from mvatools.registration.histogram import Matcher, Samples
from mvatools.registration.level import Level
from mvatools.registration.pyramid import Pair, Scan
from mvatools.transforms.linear import Linear

_LEAST_OVERLAP = 0.1
# Mutual information as a share of the entropy. Different people's heads give 0.2 or more.
_LEAST_EXPLAINED, _WEAK, _DOUBTFUL, _CLOSE = 0.03, 0.15, 0.2, 0.45
_VOXELS_ACROSS = 50
# From 0 by chance to 1. Unrelated organs reach 0.19 and 0.12.
_EDGES_COINCIDE, _EDGES_PARALLEL = 0.27, 0.15
_MOST_STRETCH = 4.0
_STAND_INS = {"robust": "ncc", "lncc": "mi"}


@dataclass(frozen=True)
class Fit:
    before: float | None
    after: float | None
    overlap: float
    explained: float
    fault: str | None

    def judge(self, result: object, explained_in_the_end: float = 0.0) -> None:
        """Raise or warn. A deformation that ends in a close match redeems a poor linear start."""
        if self.overlap >= _LEAST_OVERLAP and explained_in_the_end > _CLOSE:
            return
        if self.fault:
            raise ResultError(self.fault, result)
        if max(self.explained, explained_in_the_end) < _WEAK:
            warn("The images match only weakly. Check the result with --qc.")


def assess(pair: Pair, matrix: Array, metric: str) -> Fit:
    """Score the headers' pose and `matrix` on fresh samples, and say what is plainly wrong, if anything."""
    spacing = 2 * pair.finest_mm
    fixed, moving = pair.fixed.at(spacing), pair.moving.at(spacing)
    matcher = Matcher(
        Samples.of(fixed, np.eye(4), 30_000, np.random.default_rng(0)),
        moving,
        _STAND_INS.get(metric, metric),
        24,
    )
    poses = np.array([pair.local(Linear()), matrix])
    values, overlaps = matcher.score(poses)
    if metric == "lncc":
        values = np.array([DenseMatcher(pair, spacing, pose).value(pose) for pose in poses])
    before, after = (float(value) if overlap > 0 else None for value, overlap in zip(values, overlaps))
    sizes = [
        np.prod(scan.extent_mm[scan.grid.extended]) * (1 if scan.valid is None else scan.valid.mean())
        for scan in (fixed, moving)
    ]
    overlap = min(
        float(overlaps[1] * max(1, sizes[0] * abs(np.linalg.det(matrix)) / max(sizes[1], 1e-9))), 1.0
    )
    stretches = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    fault, explained = None, matcher.score(poses[1:], "explained")[0][0]
    if overlap < _LEAST_OVERLAP:
        fault = f"The images overlap by only {overlap:.0%}. Check their geometry, or use --init auto."
    elif explained < _LEAST_EXPLAINED or (explained < _DOUBTFUL and not _shares_structure(pair, matrix)):
        fault = "The aligned images share almost no information. Check that they show the same anatomy."
    elif stretches[0] > _MOST_STRETCH * stretches[2]:
        fault = (
            "The affine fit squashes the image out of shape. Check the voxel sizes, "
            "or use rigid --dof 6 and give its transform to --init."
        )
    return Fit(before, after, overlap, float(explained), fault)


def explained_share(fixed: Scan, warped: Array, inside: Array) -> float:
    """As `Fit.explained`, for a scan that has been deformed onto the fixed one's grid."""
    samples = Samples.of(fixed, np.eye(4), 30_000, np.random.default_rng(0))
    return float(
        Matcher(samples, replace(fixed, values=warped, valid=inside), "explained", 24).score(np.eye(4)[None])[
            0
        ][0]
    )


def _shares_structure(pair: Pair, matrix: Array) -> bool:
    """Whether edges coincide, or run alike inside both objects. Any two blobs share some information."""
    from scipy import ndimage

    fixed = pair.fixed.cropped(pair.box)
    spacing = max(float(np.median(fixed.extent_mm)) / _VOXELS_ACROSS, fixed.grid.finest_mm)
    level = Level(fixed.at(spacing), pair.moving.at(spacing), matrix)
    level.warp(NO_OFFSETS)
    scans, seen = [level.fixed.values.squeeze(), level.warped.squeeze()], level.inside.squeeze()
    slopes = [np.array(np.gradient(each)) for each in scans]
    first, second = (np.linalg.norm(each, axis=0) + 1e-6 for each in slopes)
    if seen.sum() > 9 and np.cov(first[seen], second[seen])[0, 1] > (
        _EDGES_COINCIDE * first[seen].std() * second[seen].std()
    ):
        return True
    solid = seen & ndimage.binary_fill_holes(scans[0] > 0.1) & ndimage.binary_fill_holes(scans[1] > 0.1)
    weights = np.sqrt(first * second) * ndimage.binary_erosion(solid, iterations=2, border_value=1)
    cosines, chance = (slopes[0] * slopes[1]).sum(axis=0) / (first * second), 1 / seen.ndim
    return bool((weights * (cosines**2 - chance)).sum() > _EDGES_PARALLEL * (1 - chance) * weights.sum())
