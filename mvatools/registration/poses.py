"""Improving many poses at once, by BFGS on the group of transforms.

One kernel call scores all poses, which SciPy's one-problem optimisers cannot offer.
"""

import itertools
from typing import Protocol

import numpy as np
from scipy.linalg import expm

from mvatools.core.grid import Array


def motions(dof: int, axes: tuple[int, ...]) -> Array:
    """The (K, 4, 4) infinitesimal motions along and among `axes`."""

    def unit(row: int, column: int) -> Array:
        return np.outer(np.eye(4)[row], np.eye(4)[column])

    found = [unit(axis, 3) for axis in axes]
    if dof == 12:
        found += [unit(row, column) for row in axes for column in axes]
    else:
        found += [unit(a, b) - unit(b, a) for a, b in itertools.combinations(axes, 2)]
    if dof == 7:
        found.append(np.sum([unit(axis, axis) for axis in axes], axis=0))
    return np.array(found)


def generators(dof: int, planar: bool, points: Array) -> Array:
    """Motions combined so that a unit step of each moves `points` by 1 mm, independently.

    In a planar problem axis 0 is across the slice, and nothing moves along it.
    """
    basis = motions(dof, (1, 2) if planar else (0, 1, 2))
    homogeneous = np.c_[points, np.ones(len(points))]
    gram = np.einsum("kab,bc,lac->kl", basis, homogeneous.T @ homogeneous / len(points), basis)
    return np.tensordot(np.linalg.inv(np.linalg.cholesky(gram + 1e-9 * np.eye(len(gram)))), basis, 1)


class Scorer(Protocol):
    def value_and_gradient(self, poses: Array, gates: Array) -> tuple[Array, Array]: ...


def improve(
    matcher: Scorer, poses: Array, basis: Array, *, step_mm: float, done_mm: float, rounds: int, roam: bool
) -> Array:
    """Climb from each pose until its steps are under `done_mm`.

    Unless poses may `roam`, the samples that count stay those of the start, so the measure is smooth.
    """
    poses, gates, size = poses.copy(), poses, len(basis)

    def evaluate(trial: Array, which: Array) -> tuple[Array, Array]:
        values, moments = matcher.value_and_gradient(trial, trial if roam else gates[which])
        return values, np.einsum("pab,kab->pk", moments, basis[:, :3])

    active = np.arange(len(poses))
    values, gradients = evaluate(poses, active)
    inverses = np.eye(size) * (step_mm / (np.linalg.norm(gradients, axis=1) + 1e-30))[:, None, None]
    limits, fresh = np.full(len(poses), 2 * step_mm), np.ones(len(poses), bool)
    for _ in range(rounds):
        steps = np.einsum("pkl,pl->pk", inverses[active], gradients[active])
        lengths = np.linalg.norm(steps, axis=1)
        steps *= np.minimum(1, limits[active] / (lengths + 1e-30))[:, None]
        lengths = np.minimum(lengths, limits[active])
        active, steps, lengths = (
            active[lengths > done_mm],
            steps[lengths > done_mm],
            lengths[lengths > done_mm],
        )
        if not len(active):
            break
        trial = poses[active] @ expm(np.tensordot(steps, basis, 1))
        new_values, new_gradients = evaluate(trial, active)
        changes = gradients[active] - new_gradients
        curved = (steps * changes).sum(axis=1) > 1e-30
        inverses[active[curved]] = _updated(
            inverses[active[curved]], steps[curved], changes[curved], fresh[active[curved]]
        )
        fresh[active[curved]] = False
        better = new_values > values[active]
        inverses[active[better & ~curved]] *= 2
        limits[active] = np.where(better, np.minimum(2 * limits[active], 4 * step_mm), lengths / 2)
        moved = active[better]
        poses[moved], values[moved], gradients[moved] = (
            trial[better],
            new_values[better],
            new_gradients[better],
        )
    return poses


def _updated(inverses: Array, steps: Array, changes: Array, fresh: Array) -> Array:
    """The BFGS update of inverse Hessians. A fresh one first takes its scale from the step."""
    identity = np.eye(steps.shape[1])
    curvature = (steps * changes).sum(axis=1)[:, None, None]
    scaled = identity * curvature / (changes**2).sum(axis=1)[:, None, None]
    inverses = np.where(fresh[:, None, None], scaled, inverses)
    projector = identity - steps[:, :, None] * changes[:, None, :] / curvature
    return (
        projector @ inverses @ projector.transpose(0, 2, 1)
        + steps[:, :, None] * steps[:, None, :] / curvature
    )


def spread_rotations(count: int, planar: bool) -> Array:
    """(count, 4, 4) rotations that cover all orientations evenly: a spiral on the quaternion sphere."""
    middle = (np.arange(count) + 0.5) / count
    if planar:
        vectors = np.outer(2 * np.pi * middle, [1, 0, 0])
    else:
        first, second = (
            2 * np.pi * count * middle / np.sqrt(2),
            2 * np.pi * count * middle / 1.533751168755204,
        )
        near, far = np.sqrt(middle), np.sqrt(1 - middle)
        axes, real = (
            np.c_[near * np.sin(first), near * np.cos(first), far * np.sin(second)],
            far * np.cos(second),
        )
        vectors = axes * (2 * np.arccos(real) / np.linalg.norm(axes, axis=1))[:, None]
    skew = np.zeros((count, 4, 4))
    skew[:, :3, :3] = np.cross(np.eye(3), vectors[:, None, :])
    return np.asarray(expm(skew))
