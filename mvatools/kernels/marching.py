"""Fast marching, of second order: when a front reaches each voxel, in an isotropic or anisotropic medium."""

import math

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.tensors import components_of, matrices_of
from mvatools.kernels.fronts import march_axes, march_links
from mvatools.kernels.jit import B3, D1, F2, F3, I1, L1, kernel
from mvatools.kernels.stencils import Stencils, in_sight, link_matrix
from mvatools.kernels.upwind import JUMP, travel_time

_PAD = 2
_EXACT_VOXELS, _MOST_EXACT_VOXELS = 6, 24
_EVEN = 1.2  # the ratio of speeds along a ray, up to which it stays nearly straight


class Marcher:
    """Solves grad(T)' C grad(T) = 1 in the voxels where `slowness` is above 0.

    C is `tensors` over the slowness squared. `tensors` is in voxel units, (6,) for the whole volume or
    (N, 6) for those voxels in order: xx, xy, yy, xz, yz, zz.
    """

    def __init__(self, slowness: Array, tensors: Array) -> None:
        self._slowness = np.pad(slowness.astype(np.float32, copy=False), _PAD)
        self._inside = self._slowness > 0
        # The slowness again, but empty if it is the same everywhere.
        even = self._slowness.max() == self._slowness.min(where=self._inside, initial=np.inf)
        self._paces = np.empty((0, 0, 0), np.float32) if even else self._slowness
        self._tensors = np.atleast_2d(tensors).astype(np.float32)
        diagonal = self._tensors[0, [0, 2, 5]]
        self._along_axes = tensors.ndim == 1 and np.abs(tensors[[1, 3, 4]]).max() < 1e-3 * diagonal.min()
        # The row of `_tensors` for each voxel; empty if they share one.
        self._rows = np.empty(0, np.int32)
        if self._along_axes:
            return
        voxels = np.flatnonzero(self._inside)
        self._rows = np.zeros(self._inside.size, np.int32)
        self._rows[voxels] = np.arange(len(voxels))
        self._tensors = np.require(np.broadcast_to(self._tensors, (len(voxels), 6)), None, ["C", "W"])
        stencils = Stencils.of(self._tensors)
        self._weights, self._ends = stencils.weights, stencils.links(self._inside)
        self._users = link_matrix(self._ends != voxels[:, None], self._ends, self._inside).tocsc()

    def times(self, sources: Array) -> Array:
        """From points (N, 3), as indices, or from the voxels of a mask. Infinite where it never arrives."""
        trial, open_slowness = np.full(self._inside.shape, np.inf, np.float32), self._slowness.copy()
        if sources.dtype == bool:
            trial[np.pad(sources, _PAD) & self._inside] = 0
        else:
            for point in sources.astype(np.float64) + _PAD:
                self._start_at(point, trial, open_slowness)
        known = np.full(trial.size, np.inf, np.float32)
        heap = np.empty(np.count_nonzero(self._inside) + 2, np.int64)
        places = np.zeros(trial.size, np.int32)
        shared = self._inside, self._paces, open_slowness.reshape(-1), trial.reshape(-1), known, heap, places
        if self._along_axes:
            march_axes(1, *shared, self._tensors[0])
        else:
            users = (np.asarray(each, np.int32) for each in (self._users.indptr, self._users.indices))
            march_links(1, *shared, self._rows, self._tensors, self._weights, self._ends.ravel(), *users)
        return known.reshape(trial.shape)[(slice(_PAD, -_PAD),) * 3]

    def _start_at(self, point: Array, trial: Array, open_slowness: Array) -> None:
        """Near a point the front is too curved for differences, so straight rays give the first times.

        Those through an even medium, with no much faster one nearby, are final: their `open_slowness` is 0.
        """
        voxel = np.ravel_multi_index(tuple(np.rint(point).astype(int)), trial.shape)
        tensor = matrices_of(self._tensors[self._rows[voxel] if self._rows.size else 0]).astype(np.float64)
        extended = np.array(trial.shape) > 2 * _PAD + 1
        longest_step = math.sqrt(np.diag(np.linalg.inv(tensor))[extended].max(initial=0))
        reach = np.minimum(np.ceil(_EXACT_VOXELS * longest_step * np.diag(tensor) ** 0.5), _MOST_EXACT_VOXELS)
        arguments = self._slowness, self._inside, self._rows, self._tensors, _EXACT_VOXELS * longest_step
        near = self._slowness[
            tuple(slice(max(round(at - far), 0), round(at + far) + 1) for at, far in zip(point, reach))
        ]
        least = float(near.min(where=near > 0, initial=np.inf))
        _rays(1, *arguments, JUMP * least, point, reach.astype(np.int64), trial, open_slowness)


def voxel_tensor(affine: Array) -> Array:
    """The world's unit tensor, in the voxel units of a grid."""
    inverse = np.linalg.inv(affine[:3, :3])
    return components_of(inverse @ inverse.T)


@kernel
def _rays(
    start: int,
    stop: int,
    slowness: F3,
    inside: B3,
    rows: I1,
    tensors: F2,
    radius: float,
    most_slowness: float,
    point: D1,
    reach: L1,
    trial: F3,
    open_slowness: F3,
) -> None:
    n0, n1, n2 = inside.shape
    i0, j0, k0 = round(point[0]), round(point[1]), round(point[2])
    central = tensors[rows[(i0 * n1 + j0) * n2 + k0] if len(rows) else 0]
    for i in range(max(i0 - reach[0], 0), min(i0 + reach[0] + 1, n0)):
        for j in range(max(j0 - reach[1], 0), min(j0 + reach[1] + 1, n1)):
            for k in range(max(k0 - reach[2], 0), min(k0 + reach[2] + 1, n2)):
                x, y, z = i - point[0], j - point[1], k - point[2]
                if not inside[i, j, k] or travel_time(central, x, y, z) > radius + 1e-3:
                    continue
                if not in_sight(inside, i0, j0, k0, i - i0, j - j0, k - k0):
                    continue
                least, most = np.inf, 0.0
                samples, total, count = 4 * math.ceil(max(abs(x), abs(y), abs(z), 1.0)), 0.0, 0
                for sample in range(samples):
                    back = (sample + 0.5) / samples
                    a, b, c = round(i - back * x), round(j - back * y), round(k - back * z)
                    if inside[a, b, c]:
                        tensor = tensors[rows[(a * n1 + b) * n2 + c] if len(rows) else 0]
                        time = slowness[a, b, c] * travel_time(tensor, x, y, z)
                        total, count = total + time, count + 1
                        least, most = min(least, time), max(most, time)
                trial[i, j, k] = min(trial[i, j, k], total / count)
                if most <= _EVEN * least and slowness[i, j, k] <= most_slowness:
                    open_slowness[i, j, k] = 0
