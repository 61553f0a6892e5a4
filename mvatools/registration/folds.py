"""Keeping a deformation's Jacobian away from zero."""

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.jit import F4, L2, f32, kernel
from mvatools.transforms.determinant import determinants

_LEAST_JACOBIAN = 0.05
_MOST_ROUNDS = 100


def unfold(shifts: Array, scratch: Array | None = None, rounds: int = _MOST_ROUNDS) -> bool:
    """Smooth `shifts` in place wherever its Jacobian nears zero, ever more widely, until none does.

    If it returns True, that is so, and `scratch` holds the determinants.
    """
    for attempt in range(rounds):
        scratch = determinants(shifts, np.eye(3), out=scratch)
        if not scratch.min() < _LEAST_JACOBIAN:
            return True
        low = np.flatnonzero(scratch < 1.5 * _LEAST_JACOBIAN)
        _relax(3, shifts, np.stack(np.unravel_index(low, scratch.shape), axis=1), min(2 + attempt // 3, 8))
    return False


@kernel
def _relax(start: int, stop: int, shifts: F4, places: L2, radius: int) -> None:
    """Each unit is a component. Around each place, voxels move towards their neighbours' mean."""
    _, n0, n1, n2 = shifts.shape
    for axis in range(start, stop):
        u = shifts[axis]
        for place in range(len(places)):
            a, b, c = places[place, 0], places[place, 1], places[place, 2]
            for i in range(max(a - radius, 0), min(a + radius + 1, n0)):
                for j in range(max(b - radius, 0), min(b + radius + 1, n1)):
                    for k in range(max(c - radius, 0), min(c + radius + 1, n2)):
                        share = 1 - ((i - a) ** 2 + (j - b) ** 2 + (k - c) ** 2) / (radius + 0.7) ** 2
                        around = u[max(i - 1, 0), j, k] + u[min(i + 1, n0 - 1), j, k] + u[i, max(j - 1, 0), k]
                        around += (
                            u[i, min(j + 1, n1 - 1), k] + u[i, j, max(k - 1, 0)] + u[i, j, min(k + 1, n2 - 1)]
                        )
                        u[i, j, k] += f32(max(share, 0)) * (around / f32(6) - u[i, j, k])
