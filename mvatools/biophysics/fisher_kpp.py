"""The Fisher-KPP equation du/dt = div(D grad u) + rho u (1 - u), on a box of voxels."""

import math

import numpy as np

from mvatools.core.grid import Array, Box
from mvatools.core.intensity import bounding_box
from mvatools.core.messages import track
from mvatools.kernels.jit import F3, F4, L1, Single, f32, kernel, unsigned

_NEGLIGIBLE = 1e-25  # flushed to 0, as subnormal numbers are slow
_LOG_ACCURACY = 14.0


def reach_mm(diffusion: float, rho: float, days: float) -> float:
    """The distance from its start beyond which the density stays under a millionth."""
    return math.sqrt(4 * diffusion * days * (rho * days + _LOG_ACCURACY))


def longest_step(diffusion: float, rho: float, spacing_mm: Array) -> float:
    """In days: half the stability limit, so that the density stays between 0 and 1 without ripples."""
    return 1 / max(4 * diffusion * float((spacing_mm**-2.0).sum()), 20 * rho, 1e-9)


class Solver:
    """Explicit diffusion and exact logistic growth. Nothing flows into a voxel whose D is 0."""

    def __init__(self, density: Array, diffusion: Array, rho: float, spacing_mm: Array) -> None:
        self._rho, self._fastest, self._spacing = rho, float(diffusion.max()), spacing_mm
        self._longest = longest_step(self._fastest, rho, spacing_mm[np.array(density.shape) > 1])
        self._current = np.pad(density, 1)
        self._next = np.zeros_like(self._current)
        self._seeded: Box = bounding_box(self._current > 0)
        self.days = 0.0
        # Conductance to the next voxel along each axis: the harmonic mean, over the spacing squared.
        padded = np.pad(diffusion, 1)
        self._faces = np.zeros((3, *padded.shape), np.float32)
        for axis in range(3):
            along = np.moveaxis(padded, axis, 0)
            near, far = along[:-1], along[1:]
            mean = near * far / (near + far + f32(1e-30))
            np.moveaxis(self._faces[axis], axis, 0)[:-1] = mean * f32(2 / spacing_mm[axis] ** 2)

    @property
    def density(self) -> Array:
        return self._current[1:-1, 1:-1, 1:-1]

    def advance_to(self, days: float) -> None:
        steps = math.ceil((days - self.days) / self._longest - 1e-6)
        start, step = self.days, (days - self.days) / max(steps, 1)
        for done in track(range(1, steps + 1), "Growing"):
            # Only the box that the front can have reached is computed.
            margins = np.ceil(reach_mm(self._fastest, self._rho, start + done * step) / self._spacing) + 3
            first = np.maximum([part.start for part in self._seeded] - margins, 1).astype(np.int64)
            last = np.minimum([part.stop for part in self._seeded] + margins, np.add(self._next.shape, -1))
            size = last.astype(np.int64) - first
            growth = math.expm1(self._rho * step)
            _step(size[0] * size[1], self._current, self._faces, first, size, step, growth, self._next)
            self._current, self._next = self._next, self._current
        self.days = days


@kernel
def _step(
    start: int, stop: int, u: F3, faces: F4, first: L1, size: L1, days: Single, growth: Single, out: F3
) -> None:
    one = unsigned(1)
    for row in range(start, stop):
        i, j = unsigned(first[0] + row // size[1]), unsigned(first[1] + row % size[1])
        for k in range(unsigned(first[2]), unsigned(first[2] + size[2])):
            own = u[i, j, k]
            flow = faces[0, i, j, k] * (u[i + one, j, k] - own) + faces[0, i - one, j, k] * (
                u[i - one, j, k] - own
            )
            flow += faces[1, i, j, k] * (u[i, j + one, k] - own) + faces[1, i, j - one, k] * (
                u[i, j - one, k] - own
            )
            flow += faces[2, i, j, k] * (u[i, j, k + one] - own) + faces[2, i, j, k - one] * (
                u[i, j, k - one] - own
            )
            value = own + days * flow
            value = (value + value * growth) / (f32(1) + value * growth)
            out[i, j, k] = value if value > f32(_NEGLIGIBLE) else f32(0)
