"""LDDMM as a model: each step changes the initial momentum, and shoots again."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.layout import Layout
from mvatools.kernels.jit import f32
from mvatools.kernels.separable import correlate, gaussian, gaussian_taps, resize
from mvatools.registration.level import resized_field
from mvatools.registration.models import Model
from mvatools.registration.shooting import Lattice
from mvatools.transforms.determinant import determinants

_PRIOR = 0.0045  # the weight of the geodesic's energy
_STEP, _FORCE_SIGMA = 0.4, 1.5  # in the level's voxels
_INERTIA, _MEMORY, _FORCE_FLOOR = 0.8, 0.99, 0.01
_DAMPING = 0.6  # of the finest ripples; at 0.5 they would swing for ever
_EXTREME_LOG_JACOBIAN = 1.8
_TIME_STEPS, _FINAL_TIME_STEPS, _MOST_DRIFT = 4, (6, 12, 24, 48), 0.03
_AIMING_ROUNDS = 10
MOMENTUM_NAMES = ("momentum R", "momentum A", "momentum S")


@dataclass(eq=False)
class Geodesic(Model):
    """`field` is the momentum at the fixed image, on a lattice that is coarser than the level.

    A match balances it against the weighted force. The weight is the inverse of the force's usual size at
    each place, so that faint edges count and no momentum is large. It fades where volume changes sixfold.
    """

    voxel_mm: float = 1.0  # of the fixed scan; the unit of length
    weights: Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        level = self.level
        extent = level.fixed.extent_mm / self.voxel_mm
        self._factor = max(round(level.fixed.grid.finest_mm / self.voxel_mm, 1), 1)
        cells = np.maximum(np.rint(extent / min(self._factor + 1, max(self._factor, 3)) + 0.01), 4)
        shape = tuple(np.minimum(cells, level.shape).astype(int).tolist())
        self._lattice = Lattice(shape, np.where(level.per_voxel > 0, extent / shape, 1))
        self.field = self._on_lattice(self.field)
        self._weights = 1 if self.weights is None else resize(self.weights, shape)
        self._mean, self._square = np.zeros_like(self.field), np.zeros(shape, np.float32)
        self._taps = [
            gaussian_taps(_FORCE_SIGMA * self.smoothness**0.5 * each, 2.7) for each in level.per_voxel
        ]
        self._prior, self._rate = f32(_PRIOR * self.smoothness), f32(_STEP * self._factor)
        self._preconditioner = self._rate / (
            self._lattice.spectrum + f32(_DAMPING) * self._rate * self._prior
        )
        self._shoot(_TIME_STEPS)
        self.force.prepare(self._shifts)

    def aimed_at(self, shifts: Array) -> Self:
        """Start from a momentum whose geodesic ends near these shifts, if that matches better than none."""
        goal, at_rest = resized_field(shifts, self._lattice.shape), self.similarity(self._shifts)
        for _ in range(_AIMING_ROUNDS):
            missing = (goal - self.shot.shifts) * self._lattice.cell.astype(np.float32)[:, None, None, None]
            self.field += self._lattice.filtered(missing, f32(0.5) / (self._lattice.spectrum + f32(0.02)))
            self._shoot(_TIME_STEPS)
        if not self.similarity(self._shifts) > at_rest:
            self.field[:] = 0
            self._shoot(_TIME_STEPS)
        self.force.prepare(self._shifts)
        return self

    def _on_lattice(self, vectors: Array) -> Array:
        return np.stack([resize(each, self._lattice.shape, box=True) for each in vectors])

    def _shoot(self, steps: int) -> None:
        self.shot = self._lattice.shoot(self.field, steps)
        self._shifts = resized_field(self.shot.shifts, self.level.shape)

    def shifts(self) -> Array:
        """Shot again, in as many steps as it takes to conserve the energy."""
        for steps in _FINAL_TIME_STEPS:
            self.shot = self._lattice.shoot(self.field, steps, to_the_end=True)
            if self.shot.drift <= _MOST_DRIFT:
                break
        return resized_field(self.shot.shifts, self.level.shape)

    def step(self, number: int, count: int) -> None:
        if number > 1:
            self._shoot(_TIME_STEPS)
        self.similarity(self._shifts)
        force = self._on_lattice(correlate(self._first, self._taps, self._second))
        self._square += f32(1 - _MEMORY) * (np.einsum("c...,c...", force, force) - self._square)
        logs = np.log(determinants(self.shot.shifts, np.eye(3)).clip(0.02))
        strain = gaussian(np.square(np.square(logs / f32(_EXTREME_LOG_JACOBIAN))), 1)
        usual = np.sqrt(self._square / f32(1 - _MEMORY**number)) + f32(_FORCE_FLOOR)
        force *= self._weights / (usual * (1 + strain))
        self._mean += f32(1 - _INERTIA) * (force - self._mean)
        imbalance = self._mean / f32(1 - _INERTIA**number) - self._prior * self.field
        self.field += self._lattice.filtered(imbalance, self._preconditioner)


def _axes(grid: Grid) -> Array:
    return grid.affine[:3, :3] / grid.spacing_mm


def momentum_image(momentum: Array, box: Grid) -> Image:
    """A packed momentum that fills the grid `box`, as three volumes along R, A and S."""
    grid = box.resized(momentum.shape[1:])
    vectors = np.einsum("wc,c...->...w", _axes(grid).astype(np.float32), momentum)
    stored = Layout.stored(grid)
    return Image(stored.view(vectors), stored.grid, volume_names=MOMENTUM_NAMES)


def packed_momentum(image: Image, box: Grid) -> Array:
    """The reverse of `momentum_image`, for the same image in any axis order."""
    if image.data.shape[3:] != (3,) or not np.isfinite(image.data).all():
        raise InputError("--from-momentum takes a momentum that 'mva lddmm' wrote.")
    turn = box.inverse[:3, :3] @ image.grid.affine[:3, :3]
    order = np.abs(turn).argmax(axis=1)
    flipped = tuple(int(axis) for row, axis in enumerate(order) if turn[row, axis] < 0)
    layout = Layout(image.grid, tuple(order.tolist()), flipped)
    if len(set(order)) < 3 or not layout.grid.matches(box.resized(layout.grid.shape)):
        raise InputError("The momentum was made with another fixed image or mask. Give the same ones.")
    return np.einsum("cw,...w->c...", np.linalg.inv(_axes(box)).astype(np.float32), layout.pack(image.data))
