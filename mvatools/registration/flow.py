"""The deformable loop at one resolution: force, smooth, step, compose, smooth, guard.

The deformation is x -> x + shifts(x), in this level's voxels, ahead of a linear map.
"""

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.intensity import bounding_box
from mvatools.core.messages import track
from mvatools.kernels.interpolate import sample_linear
from mvatools.kernels.jit import D1, F4, Single, f32, kernel, unsigned
from mvatools.kernels.separable import correlate, gaussian, gaussian_taps
from mvatools.registration.forces import FORCES, along_gradient
from mvatools.registration.pyramid import Scan
from mvatools.transforms.determinant import determinants
from mvatools.transforms.positions import Positions

# Lengths are in the level's finest voxels.
_FORCE_SIGMA = 1.0
_WARP_SIGMA = 0.7
_STEP = 0.5
_MOMENTUM, _MEMORY = 0.8, 0.99  # Adam's two decay rates
_FORCE_FLOOR = 1e-3
_LEAST_JACOBIAN = 0.05
_GUARD_EVERY = 5


class Flow:
    """The buffers of one level, allocated once."""

    def __init__(self, fixed: Scan, moving: Scan, matrix: Array, metric: str) -> None:
        self._fixed, self._moving = fixed, moving
        shape = fixed.grid.shape
        self._rows = shape[0] * shape[1]
        self._per_voxel = fixed.grid.per_voxel
        to_moving = matrix @ fixed.grid.affine
        self._place = Positions(shape, to_moving, to_moving[:3, :3]).placement_in(moving.grid)
        self._force = FORCES[metric](fixed.values, self._per_voxel)
        self._moving_valid = None if moving.valid is None else moving.valid.astype(np.float32)
        self._warped, self._inside = np.empty(shape, np.float32), np.empty(shape, np.bool_)
        self._first, self._second = np.empty((2, 3, *shape), np.float32)

    def similarity(self, shifts: Array) -> float:
        """Warp the moving scan and score it. This leaves the force's strength in the first buffer."""
        if self._moving_valid is not None:
            sample_linear(self._rows, self._moving_valid, self._place, shifts, self._warped, self._inside)
            valid = self._warped > 0.5
        sample_linear(self._rows, self._moving.values, self._place, shifts, self._warped, self._inside)
        if self._moving_valid is not None:
            self._inside &= valid
        if self._fixed.valid is not None:
            self._inside &= self._fixed.valid
        return self._force.pull(self._warped, self._inside, self._first, self._second)

    def run(self, shifts: Array, iterations: int, smoothness: float) -> None:
        """Improve `shifts` in place."""
        first, second = self._first, self._second
        force_taps = [gaussian_taps(_FORCE_SIGMA * smoothness * scale, 2.4) for scale in self._per_voxel]
        warp_taps = [gaussian_taps(_WARP_SIGMA * smoothness * scale, 3.0) for scale in self._per_voxel]
        moments = np.zeros((4, *shifts.shape[1:]), np.float32)
        for iteration in track(range(1, iterations + 1), "Deforming"):
            self.similarity(shifts)
            along_gradient(self._rows, self._warped, first[0], self._inside, self._per_voxel, second)
            correlate(second, force_taps, first)
            step = _STEP * self._per_voxel / (1 - _MOMENTUM**iteration)
            _advance(self._rows, first, moments, step, 1 / (1 - _MEMORY**iteration), shifts, second)
            correlate(second, warp_taps, shifts)
            if iteration % _GUARD_EVERY == 0:
                unfold(shifts, first[0])


def unfold(shifts: Array, scratch: Array | None = None) -> None:
    """Smooth `shifts` in place wherever its Jacobian nears zero, ever more widely, until none does."""
    extended = np.array(shifts.shape[1:]) > 1
    jacobians = determinants(shifts, np.eye(3), out=scratch)
    for attempt in range(200):
        if not jacobians.min() < _LEAST_JACOBIAN:
            return
        sigma = 1 + attempt / 8
        low = jacobians < 2 * _LEAST_JACOBIAN
        for box in _boxes(low, int(4 * sigma) + 2):
            part = shifts[(slice(None), *box)]
            near = np.minimum(gaussian(low[box], sigma * extended) * f32(15 * sigma**3), 1)
            part += near * (gaussian(part, sigma * extended) - part)
        determinants(shifts, np.eye(3), out=jacobians)


def _boxes(mask: Array, margin: int) -> list[tuple[slice, ...]]:
    """Boxes around the true voxels, split at wide gaps along the first axis."""
    planes = np.flatnonzero(mask.any(axis=(1, 2)))
    boxes = []
    for run in np.split(planes, np.flatnonzero(np.diff(planes) > margin) + 1):
        slab = slice(max(run[0] - margin, 0), run[-1] + margin + 1)
        boxes.append((slab, *bounding_box(mask[run[0] : run[-1] + 1], margin)[1:]))
    return boxes


@kernel
def _advance(
    start: int, stop: int, force: F4, moments: F4, step: D1, unbias: Single, shifts: F4, out: F4
) -> None:
    """Take an Adam step v, with one second moment a voxel, and compose: v + shifts(x + v).

    v is under a voxel, so the composition is taken to first order, which needs no interpolation.
    """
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
            gain[k] = f32(1) / (np.sqrt(square * unbias) + f32(_FORCE_FLOOR))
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
                out[axis, i, j, k] = shifts[axis, i, j, k] + v[axis, k] + f32(0.5) * carried
