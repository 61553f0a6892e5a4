"""Adam steps on a vector field, with one second moment a voxel, so that weak edges move too."""

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.jit import D1, F3, F4, Single, f32, kernel, unsigned

_MOMENTUM, _MEMORY = 0.8, 0.99
_FORCE_FLOOR = 0.02  # forces well below this are taken for noise, and take short steps


class Adam:
    def __init__(self, shape: tuple[int, ...], caution: float = 1.0) -> None:
        """`caution` raises the force below which steps shorten."""
        self._floor = _FORCE_FLOOR * caution
        self._moments, self._steps = np.zeros((4, *shape), np.float32), 0

    def advance(self, force: Array, lengths: Array, field: Array, out: Array, *, compose: bool) -> None:
        """Set `out` to `field` after a step of about `lengths` along each axis, composed or added."""
        self._steps += 1
        lengths, unbias = lengths / (1 - _MOMENTUM**self._steps), 1 / (1 - _MEMORY**self._steps)
        rows = field.shape[1] * field.shape[2]
        _advance(rows, force, self._moments, lengths, unbias, self._floor, 0.5 * compose, field, out)


@kernel
def _advance(
    start: int,
    stop: int,
    force: F4,
    moments: F4,
    step: D1,
    unbias: Single,
    floor: Single,
    carry: Single,
    shifts: F4,
    out: F4,
) -> None:
    """With `carry` 0.5, out = v + shifts(x + v); v is under a voxel, so to first order. With 0, their sum."""
    _, n0, n1, n2 = shifts.shape
    v, gain = np.empty((3, n2), np.float32), np.empty(n2, np.float32)
    along = np.zeros(n2, np.float32)
    one = unsigned(1)
    for row in range(start, stop):
        i, j = divmod(row, n1)
        i0, i1, j0, j1 = max(i - 1, 0), min(i + 1, n0 - 1), max(j - 1, 0), min(j + 1, n1 - 1)
        for k in range(n2):
            a, b, c = force[0, i, j, k], force[1, i, j, k], force[2, i, j, k]
            square = f32(_MEMORY) * moments[3, i, j, k] + f32(1 - _MEMORY) * (
                a * a + b * b + c * c + f32(1e-20)
            )
            moments[3, i, j, k] = square
            gain[k] = f32(1) / (np.sqrt(square * unbias) + floor)
        for axis in range(3):
            size = f32(step[axis])
            for k in range(n2):
                mean = f32(_MOMENTUM) * moments[axis, i, j, k] + f32(1 - _MOMENTUM) * force[axis, i, j, k]
                moments[axis, i, j, k] = mean
                v[axis, k] = size * gain[k] * mean
        for axis in range(3):
            for k in range(one, unsigned(n2 - 1)):
                along[k] = shifts[axis, i, j, k + one] - shifts[axis, i, j, k - one]
            for k in range(n2):
                carried = v[0, k] * (shifts[axis, i1, j, k] - shifts[axis, i0, j, k])
                carried += v[1, k] * (shifts[axis, i, j1, k] - shifts[axis, i, j0, k]) + v[2, k] * along[k]
                out[axis, i, j, k] = shifts[axis, i, j, k] + v[axis, k] + carry * carried


def resist_volume_change(field: Array, rates: Array, scratch: Array) -> None:
    """Add the gradient of the field's divergence, times a rate for each axis."""
    rows = field.shape[1] * field.shape[2]
    _divergence(rows, field, scratch)
    _add_gradient(rows, scratch, rates / 4, field)


@kernel
def _divergence(start: int, stop: int, field: F4, out: F3) -> None:
    n0, n1, n2 = out.shape
    one = unsigned(1)
    for row in range(start, stop):
        i, j = divmod(row, n1)
        i0, i1, j0, j1 = max(i - 1, 0), min(i + 1, n0 - 1), max(j - 1, 0), min(j + 1, n1 - 1)
        for k in range(n2):
            out[i, j, k] = field[0, i1, j, k] - field[0, i0, j, k] + field[1, i, j1, k] - field[1, i, j0, k]
        for k in range(one, unsigned(n2 - 1)):
            out[i, j, k] += field[2, i, j, k + one] - field[2, i, j, k - one]


@kernel
def _add_gradient(start: int, stop: int, values: F3, rates: D1, field: F4) -> None:
    n0, n1, n2 = values.shape
    r0, r1, r2, one = f32(rates[0]), f32(rates[1]), f32(rates[2]), unsigned(1)
    for row in range(start, stop):
        i, j = divmod(row, n1)
        i0, i1, j0, j1 = max(i - 1, 0), min(i + 1, n0 - 1), max(j - 1, 0), min(j + 1, n1 - 1)
        for k in range(n2):
            field[0, i, j, k] += r0 * (values[i1, j, k] - values[i0, j, k])
        for k in range(n2):
            field[1, i, j, k] += r1 * (values[i, j1, k] - values[i, j0, k])
        for k in range(one, unsigned(n2 - 1)):
            field[2, i, j, k] += r2 * (values[i, j, k + one] - values[i, j, k - one])
