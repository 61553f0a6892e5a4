"""Telling the shape's place from others in a scan, by a linear discriminant on its surroundings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvatools.anatomy.shapes.outlines import Outline
from mvatools.anatomy.shapes.profiles import Probe, radius_of, rays
from mvatools.core.errors import InputError
from mvatools.core.grid import Array

_RAYS = 48
_DISTANCES = np.array([-0.8, -0.4, -0.15, 0.15, 0.35, 0.6, 1.0, 1.6])  # radii, along the normals
_PLACE_STEP, _NEAR = 0.25, 0.75  # radii
_MOST_PLACES, _AT_ONCE = 1_000_000, 500
_TRIED, _HARD, _EASY = 4000, 40, 100
_SHRINKAGE = 1.5


@dataclass(frozen=True, eq=False)
class Expected:
    """Where the shape's centre should be. The tails are heavy, so that clear evidence wins elsewhere."""

    centre: Array
    reach: float
    places: Array  # to try

    @classmethod
    def usually(cls, probe: Probe, radius: float, offsets: Array) -> "Expected":
        """From the training shapes' `offsets` from the centres of their scans."""
        centre = probe.space.of_ras(probe.layout.grid.centre_ras) + offsets.mean(axis=0)
        return cls(centre, max(radius, 1.5 * radius_of(offsets)), _places(probe, radius, None))

    @classmethod
    def near(cls, probe: Probe, radius: float, point_ras: Array) -> "Expected":
        return cls(probe.space.of_ras(point_ras), radius / 4, _places(probe, radius, point_ras))

    def surprise(self, centres: Array) -> Array:
        return np.log1p(np.square(centres - self.centre).sum(axis=-1) / (2 * self.reach**2))


def _places(probe: Probe, radius: float, centre_ras: Array | None) -> Array:
    """A lattice over the scan, or near a centre, in the shape's coordinates."""
    grid = probe.layout.grid
    steps = (_PLACE_STEP * radius / grid.spacing_mm).round(3)
    reaches = grid.extended * _NEAR / _PLACE_STEP
    if centre_ras is None:
        centre_ras, reaches = grid.centre_ras, (np.array(grid.shape) - 1) / 2 / steps
    counts = reaches.astype(int)
    if np.prod(2.0 * counts + 1) > _MOST_PLACES:
        raise InputError("The scan is too large to search whole for so small a shape; give --point.")
    offsets = (np.argwhere(np.ones(2 * counts + 1, bool)) - counts) * steps @ grid.affine[:3, :3].T
    return probe.space.of_ras(offsets + centre_ras)


def surroundings(probe: Probe, points: Array, outline: Outline, shifts: Array) -> Array:
    """For each shift of the shape, samples in and around it, centred and of about unit deviation."""
    some = np.random.default_rng(0).permutation(len(points))[:_RAYS]
    samples = rays(points[some], outline.normals(points)[some], _DISTANCES * radius_of(points))
    values = probe.values(_PLACE_STEP * radius_of(points), samples.reshape(-1, points.shape[1]), shifts)
    values -= values.mean(axis=1, keepdims=True)
    return values / (values.std(axis=1, keepdims=True) + 1e-3)


def scores(probe: Probe, points: Array, outline: Outline, shifts: Array, locator: Array) -> Array:
    parts = np.split(shifts, range(_AT_ONCE, len(shifts), _AT_ONCE))
    return np.concatenate(
        [surroundings(probe, points, outline, each) @ locator.astype(np.float32) for each in parts]
    )


def cases(probe: Probe, points: Array, outline: Outline) -> tuple[Array, Array]:
    """The surroundings of a training shape, and of wrong places: those most like it, and some others."""
    rng, grid, radius = np.random.default_rng(0), probe.layout.grid, radius_of(points)
    shifts = probe.space.of_ras(grid.to_world(rng.random((_TRIED, 3)) * np.subtract(grid.shape, 1)))
    shifts -= points.mean(axis=0)
    right = surroundings(probe, points, outline, np.zeros((1, points.shape[1])))[0]
    wrong = surroundings(probe, points, outline, shifts)
    likeness = wrong @ right - 1e6 * (np.linalg.norm(shifts, axis=1) < 0.5 * radius)
    return right, np.r_[wrong[np.argsort(-likeness)[:_HARD]], wrong[:_EASY]]


def discriminant(examples: Sequence[tuple[Array, Array]]) -> Array:
    """Fisher's, scaled so that the right places score 1 on average."""
    right = np.array([each for each, _ in examples], np.float64)
    wrong = np.concatenate([each for _, each in examples], dtype=np.float64)
    scatter = np.cov(wrong.T) + np.cov(right.T)
    scatter += (_SHRINKAGE * np.trace(scatter) / len(scatter) + 1e-6) * np.eye(len(scatter))
    weights = np.linalg.solve(scatter, right.mean(axis=0) - wrong.mean(axis=0))
    return weights / (abs(right.mean(axis=0) @ weights) + 1e-12)


def sample_count(points: int) -> int:
    return min(points, _RAYS) * len(_DISTANCES)
