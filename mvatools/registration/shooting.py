"""Geodesics of the group of diffeomorphisms, shot from an initial momentum.

Particles start on a lattice. Their momenta are spread on a mesh, smoothed there by the kernel, and read back
as velocities, both ways through quadratic B-splines. That is a Hamiltonian system, so only the time step
changes its energy.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import fft

from mvatools.core.grid import Array
from mvatools.core.threads import thread_count
from mvatools.kernels.jit import D1, F4, L1, Single, f32, inline, kernel, unsigned

# The kernel is 1 / ((1 - a^2 Laplacian) (1 - b^2 Laplacian)^2), with a wide and b narrow, in voxels. If both
# were wide, fine detail would cost so much energy that its pressure would throw the particles apart.
_WIDE, _NARROW = 10.0, 0.5
_MARGIN = 1.2 * _WIDE  # on each side, so that opposite faces of the periodic mesh hardly feel each other


@dataclass(frozen=True)
class Shot:
    shifts: Array  # where the particles end, in lattice cells
    energies: list[float]  # <m, v> / 2 a particle, at the start of each step

    @property
    def drift(self) -> float:
        """The largest change of energy on the way, as a share of the first."""
        return float(np.abs(np.subtract(self.energies, self.energies[0])).max() / (self.energies[0] + 1e-12))


class Lattice:
    """A momentum is a density of shape (3, *shape), along the axes. `cell` is the spacing in voxels."""

    def __init__(self, shape: tuple[int, ...], cell: Array) -> None:
        self.shape, self.cell = shape, cell
        extended = np.array(shape) > 1
        self._margins = (np.ceil(_MARGIN / cell).astype(np.int64) + 1) * extended
        self._mesh = tuple(fft.next_fast_len(int(each), True) for each in shape + 2 * self._margins)
        self._inner = (
            slice(None),
            *(slice(first, first + size) for first, size in zip(self._margins, shape)),
        )
        cosines = np.ix_(*(np.cos(2 * np.pi * np.arange(size) / size) for size in self._mesh))
        cosines = (*cosines[:2], cosines[2][..., : self._mesh[2] // 2 + 1])
        laplacian = sum((2 - 2 * each) / size**2 for each, size in zip(cosines, cell))
        self._kernel = np.asarray((1 + _NARROW**2 * laplacian) ** -2 / (1 + _WIDE**2 * laplacian), np.float32)
        # What the particles feel at rest, the splines included.
        self.spectrum = self._kernel * reduce(np.multiply, [f32((3 + each) / 4) ** 2 for each in cosines])

    def filtered(self, vectors: Array, spectrum: Array) -> Array:
        mesh = np.zeros((3, *self._mesh), np.float32)
        mesh[self._inner] = vectors
        return np.ascontiguousarray(self._convolved(mesh, spectrum)[self._inner])

    def _convolved(self, mesh: Array, spectrum: Array) -> Array:
        waves = fft.rfftn(mesh, axes=(1, 2, 3), workers=thread_count())
        waves *= spectrum
        return np.asarray(fft.irfftn(waves, self._mesh, (1, 2, 3), overwrite_x=True, workers=thread_count()))

    def shoot(self, momentum: Array, steps: int, *, to_the_end: bool = False) -> Shot:
        """Follow the geodesic for unit time, by Adams-Bashforth. `to_the_end` adds the last energy."""
        rows, per_cell = self.shape[0] * self.shape[1], 1 / self.cell
        state = np.zeros((6, *self.shape), np.float32)  # shifts in cells, then momenta
        state[3:] = momentum
        rates, mesh = np.zeros_like(state), np.empty((3, *self._mesh), np.float32)
        # The first step has no earlier one to lean on, so it is short.
        lengths = np.minimum(2.0 ** np.arange(steps), 2)
        lengths /= lengths.sum()
        if not momentum.any():
            return Shot(state[:3], [0.0] * (steps + to_the_end))
        energies, products = [], np.empty(rows)
        for step, length in enumerate([*lengths, 0.0][: steps + to_the_end]):
            reach = int(max(state[0].max(), -state[0].min())) + 3
            _spread(self._mesh[0], state, self._margins, reach, mesh)
            velocity = self._convolved(mesh, self._kernel)
            lean = length / (2 * lengths[step - 1]) if step else 0.0
            _move(rows, velocity, self._margins, per_cell, length, lean, state, rates, products)
            energies.append(float(products.sum()) / (2 * state[0].size))
        return Shot(state[:3], energies)


@inline
def _taps(position: float, size: int) -> tuple[int, float, float, float, float]:
    """The first of three nodes around a position, their weights, and the distance past the middle one."""
    clamped = position if position > f32(1) else f32(1)
    clamped = clamped if clamped < f32(size - 2) else f32(size - 2)
    middle = np.int32(clamped + f32(0.5))
    past = clamped - f32(middle)
    low, high = f32(0.5) * (f32(0.5) - past) ** 2, f32(0.5) * (f32(0.5) + past) ** 2
    return middle - 1, low, f32(1) - low - high, high, past  # type: ignore[return-value]


@kernel
def _spread(start: int, stop: int, state: F4, margins: L1, reach: int, mesh: F4) -> None:
    """Each unit is a plane of the mesh, and takes its share of every particle within `reach`."""
    _, m0, m1, m2 = mesh.shape
    flat, volume = mesh.reshape(-1), m0 * m1 * m2
    mesh[:, start:stop] = 0
    for i in range(max(start - margins[0] - reach, 0), min(stop - margins[0] + reach, state.shape[1])):
        for j in range(state.shape[2]):
            for k in range(state.shape[3]):
                x, x0, x1, x2, _ = _taps(f32(i + margins[0]) + state[0, i, j, k], m0)
                if m0 == 1:
                    x, x0 = 0, f32(1)
                if x + 3 <= start or x >= stop:
                    continue
                y, y0, y1, y2, _ = _taps(f32(j + margins[1]) + state[1, i, j, k], m1)
                z, z0, z1, z2, _ = _taps(f32(k + margins[2]) + state[2, i, j, k], m2)
                for a in range(max(start - x, 0), min(stop - x, 3)):
                    across = x0 if a == 0 else x1 if a == 1 else x2
                    for axis in range(3):
                        share = across * state[3 + axis, i, j, k]
                        for b in range(3):
                            part = share * (y0 if b == 0 else y1 if b == 1 else y2)
                            at = unsigned(axis * volume + ((x + a) * m1 + y + b) * m2 + z)
                            flat[at] += part * z0
                            flat[at + unsigned(1)] += part * z1
                            flat[at + unsigned(2)] += part * z2


@kernel
def _move(
    start: int,
    stop: int,
    velocity: F4,
    margins: L1,
    per_cell: D1,
    length: Single,
    lean: Single,
    state: F4,
    rates: F4,
    products: D1,
) -> None:
    """One step of q' = v(q) and p' = -Dv(q)^T p. `rates` holds the last step's, and `products` gets p.v."""
    _, m0, m1, m2 = velocity.shape
    flat, volume, rate = velocity.reshape(-1), m0 * m1 * m2, np.empty(6, np.float32)
    half, two = f32(0.5), f32(2)
    for row in range(start, stop):
        i, j = divmod(row, state.shape[2])
        total = 0.0
        for k in range(state.shape[3]):
            x, x0, x1, x2, u = _taps(f32(i + margins[0]) + state[0, i, j, k], m0)
            y, y0, y1, y2, v = _taps(f32(j + margins[1]) + state[1, i, j, k], m1)
            z, z0, z1, z2, w = _taps(f32(k + margins[2]) + state[2, i, j, k], m2)
            if m0 == 1:
                x, x0, u = 0, f32(1), half
            pull0 = pull1 = pull2 = f32(0)
            for axis in range(3):
                value = slope0 = slope1 = slope2 = f32(0)
                for a in range(min(m0, 3)):
                    plane = plane1 = plane2 = f32(0)
                    for b in range(3):
                        at = unsigned(axis * volume + ((x + a) * m1 + y + b) * m2 + z)
                        first, second, third = flat[at], flat[at + unsigned(1)], flat[at + unsigned(2)]
                        line = z0 * first + z1 * second + z2 * third
                        weight = y0 if b == 0 else y1 if b == 1 else y2
                        plane += weight * line
                        plane1 += (v - half if b == 0 else -two * v if b == 1 else v + half) * line
                        plane2 += weight * ((w - half) * first - two * w * second + (w + half) * third)
                    weight = x0 if a == 0 else x1 if a == 1 else x2
                    value, slope1, slope2 = (
                        value + weight * plane,
                        slope1 + weight * plane1,
                        slope2 + weight * plane2,
                    )
                    slope0 += (u - half if a == 0 else -two * u if a == 1 else u + half) * plane
                held = state[3 + axis, i, j, k]
                pull0, pull1, pull2 = pull0 - held * slope0, pull1 - held * slope1, pull2 - held * slope2
                rate[axis] = value
                total += held * value
            rate[3], rate[4], rate[5] = pull0, pull1, pull2
            for part in range(6):
                now = rate[part] * f32(per_cell[part % 3])
                state[part, i, j, k] += length * (now + lean * (now - rates[part, i, j, k]))
                rates[part, i, j, k] = now
        products[row] = total
