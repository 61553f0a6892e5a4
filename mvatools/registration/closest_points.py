"""Iterative closest points, trimmed."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.linalg import expm
from scipy.spatial import cKDTree

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_choice, check_range
from mvatools.core.grid import Array, map_points, scale_and_shift
from mvatools.core.points import Points
from mvatools.core.threads import map_threads
from mvatools.registration.fiducials import fit
from mvatools.registration.linear import Start, start_transform
from mvatools.registration.poses import motions
from mvatools.transforms.linear import Linear

_TRIAL_POINTS, _TRIAL_ROUNDS = 400, 30
_MOST_POINTS, _MOST_ROUNDS = 20_000, 200
_NEIGHBOURS = 12
_CLEARLY_BETTER = 0.8
_WORST_FIT = 0.06  # of the cloud's radius


@dataclass(frozen=True)
class IcpResult:
    transform: Linear
    rms_mm: float  # between the kept pairs; along the normals for 'plane'
    iterations: int


@one_blas_thread()
def icp(
    fixed: Points,
    moving: Points,
    *,
    method: options.IcpMethod = options.ICP_METHOD,
    keep: float = options.ICP_KEEP,
    init: Start = "auto",
) -> IcpResult:
    """The rigid transform from the `fixed` cloud to the `moving` one, without known pairs.

    Each point of the smaller cloud seeks its nearest in the other, and the best share `keep` of those
    pairs count. `init` 'auto' also tries the ways of lining up the clouds' principal axes.
    """
    check_choice("method", method, options.IcpMethod)
    check_range("--keep", keep, 0.1, 1)
    if min(len(fixed.ras), len(moving.ras)) * keep < 6:
        raise InputError(
            "Too few points to match: 6 must be kept at least. For paired points, use landmarks."
        )
    planar, start = fixed.planar and moving.planar, start_transform(init).matrix
    if not 0.02 < _radius(moving.ras) / max(_radius(fixed.ras), 1e-30) < 50:
        raise InputError(
            "One cloud is over 50 times the size of the other. Check that both are in millimetres."
        )
    reverse = _radius(moving.ras) < 0.9 * _radius(fixed.ras) or (
        len(moving.ras) < len(fixed.ras) and _radius(fixed.ras) > 0.9 * _radius(moving.ras)
    )
    source, target = (moving.ras, fixed.ras) if reverse else (fixed.ras, moving.ras)
    matrix = np.linalg.inv(start) if reverse else start
    matcher = _Matcher(target, keep, planar)
    if init == "auto":
        few = _some(source, _TRIAL_POINTS)
        starts = [
            matrix,
            scale_and_shift(shift=target.mean(axis=0) - source.mean(axis=0)),
            *_by_axes(source, target, planar),
        ]
        trials = map_threads(lambda each: matcher.descend(few, each, method, _TRIAL_ROUNDS), starts)
        errors = np.array([matcher.pairs(map_points(trial[0], few))[2] for trial in trials])
        errors[:2] *= _CLEARLY_BETTER  # a symmetric shape keeps its orientation
        matrix = trials[errors.argmin()][0]
    matrix, rms, rounds = matcher.descend(_some(source, _MOST_POINTS), matrix, method, _MOST_ROUNDS)
    result = IcpResult(Linear(np.linalg.inv(matrix) if reverse else matrix, planar), rms, rounds)
    spacing = float(np.median(matcher.tree.query(_some(target, _TRIAL_POINTS), 2)[0][:, 1]))
    if rms > _WORST_FIT * _radius(source) + spacing * (method == "point"):
        raise ResultError(
            f"The clouds still lie {rms:.3g} mm apart. Give a start with --init, or lower --keep.", result
        )
    return result


def _radius(points: Array) -> float:
    return float(np.median(np.linalg.norm(points - points.mean(axis=0), axis=1)))


def _some(points: Array, count: int) -> Array:
    return (
        points
        if len(points) <= count
        else points[np.random.default_rng(0).choice(len(points), count, replace=False)]
    )


def _by_axes(source: Array, target: Array, planar: bool) -> list[Array]:
    size = 2 if planar else 3
    own, other = (np.linalg.eigh(np.cov(each[:, :size].T))[1] for each in (source, target))
    starts = []
    for order, signs in itertools.product(
        itertools.permutations(range(size)), itertools.product((1, -1), repeat=size)
    ):
        turn = np.eye(4)
        turn[:size, :size] = (other[:, order] * signs) @ own.T
        if np.linalg.det(turn) > 0:
            starts.append(
                scale_and_shift(shift=target.mean(axis=0))
                @ turn
                @ scale_and_shift(shift=-source.mean(axis=0))
            )
    return starts


class _Matcher:
    def __init__(self, target: Array, keep: float, planar: bool) -> None:
        self._target, self._keep, self._planar = target, keep, planar
        self.tree = cKDTree(target)
        self._normals = np.full(target.shape, np.nan)  # each is estimated when first needed

    def pairs(self, moved: Array) -> tuple[Array, Array, float]:
        """The kept points, their partners, and their root mean square distance."""
        distances, nearest = self.tree.query(moved)
        kept = np.argsort(distances, kind="stable")[: round(self._keep * len(moved))]
        return kept, nearest[kept], float(np.sqrt(np.square(distances[kept]).mean()))

    def _normals_at(self, indices: Array) -> Array:
        size = 2 if self._planar else 3
        if len(new := np.unique(indices[np.isnan(self._normals[indices]).any(axis=1)])):
            around = self._target[
                self.tree.query(self._target[new], min(_NEIGHBOURS // (4 - size), len(self._target)))[1],
                :size,
            ]
            around = around - around.mean(axis=1, keepdims=True)
            self._normals[new] = np.pad(
                np.linalg.eigh(around.transpose(0, 2, 1) @ around)[1][..., 0], [(0, 0), (0, 3 - size)]
            )
        return self._normals[indices]

    def descend(self, source: Array, matrix: Array, method: str, rounds: int) -> tuple[Array, float, int]:
        basis, done = motions(6, (0, 1) if self._planar else (0, 1, 2)), 1e-5 * _radius(source)
        visited, probes = [matrix], source[:: 1 + len(source) // 100]
        for number in range(1, rounds + 1):
            moved = map_points(matrix, source)
            kept, nearest, rms = self.pairs(moved)
            points, partners = moved[kept], self._target[nearest]
            if method == "plane" and (number > 5 or rounds == _MOST_ROUNDS):  # planes mislead from afar
                normals, centre = self._normals_at(nearest), scale_and_shift(shift=points.mean(axis=0))
                gaps = ((partners - points) * normals).sum(axis=1)
                design = np.einsum(
                    "na,kan->nk", normals, basis[:, :3] @ np.c_[points - centre[:3, 3], np.ones(len(kept))].T
                )
                amounts = np.linalg.lstsq(design, gaps, rcond=1e-8)[0]
                step = centre @ expm(np.tensordot(amounts, basis, 1)) @ np.linalg.inv(centre)
                rms = float(np.sqrt(np.square(gaps).mean()))
            else:
                try:
                    step = fit(points, partners, 6, self._planar)
                except InputError:  # from afar, all points may find one partner
                    step = scale_and_shift(shift=(partners - points).mean(axis=0))
            matrix = step @ matrix
            # Trimming and changing partners can also end in a cycle.
            if min(np.abs(map_points(matrix - each, probes)).max() for each in visited[-8:]) < done:
                break
            visited.append(matrix)
        return matrix, rms, number
