"""The variants of demons, as models of how a deformation takes one step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.messages import track
from mvatools.core.options import Regulariser
from mvatools.kernels.jit import f32
from mvatools.kernels.separable import correlate, gaussian_taps
from mvatools.registration.folds import unfold
from mvatools.registration.forces import Force, Thirion
from mvatools.registration.level import Level
from mvatools.registration.steps import Adam, resist_volume_change
from mvatools.transforms.flows import exponential

# Lengths are in the level's finest voxels.
_FORCE_SIGMA, _WARP_SIGMA, _STEP = 1.0, 0.7, 0.5
_BULK = 0.4  # the step down the energy of volume changes
_GUARD_EVERY = 5


@dataclass(eq=False)
class Model:
    """A deformation at one level. `field` is what passes on to the next."""

    level: Level
    field: Array
    make_force: Callable[[Level], Force]
    smoothness: float

    def __post_init__(self) -> None:
        self.force = self.make_force(self.level)
        self._first, self._second = self.level.vectors(), self.level.vectors()

    def shifts(self) -> Array:
        return self.field

    def similarity(self, shifts: Array) -> float:
        return self.force(shifts, self._first, self._second)

    def run(self, count: int) -> Self:
        for number in track(range(1, count + 1), "Deforming"):
            self.step(number, count)
        return self

    def step(self, number: int, count: int) -> None:
        """Take step `number` of `count`, from 1."""
        raise NotImplementedError


@dataclass(eq=False)
class Demons(Model):
    """Smooth the force, take a step, compose, regularise, and guard against folds.

    The regulariser 'auto' is diffusion at smoothness 1. Above that it stiffens mostly by resisting changes
    of volume, as one person's tissue does, which spares large shears.
    """

    regulariser: Regulariser = "diffusion"
    compose = True

    def __post_init__(self) -> None:
        super().__post_init__()
        level, smoothness = self.level, self.smoothness
        self._adam = Adam(level.shape, caution=smoothness**1.5)
        self._bulk, widening = {
            "auto": (float(np.interp(smoothness, [1, 2.3], [0, 1.4 * _BULK])), min(smoothness, 1) ** 0.25),
            "diffusion": (0, smoothness**0.25),
            "elastic": (_BULK, smoothness**0.25),
            "curvature": (0, 1.5 * smoothness**0.25),
        }[self.regulariser]
        sigma = _WARP_SIGMA * smoothness**0.25 * widening
        self._force_taps = [
            gaussian_taps(_FORCE_SIGMA * smoothness * scale, 2.4) for scale in level.per_voxel
        ]
        self._warp_taps = [gaussian_taps(sigma * scale, 3.0) for scale in level.per_voxel]
        self.force.prepare(self.shifts())

    def step(self, number: int, count: int) -> None:
        self._find_force()
        correlate(self._first, self._force_taps, self._second)
        self._adam.advance(
            self._second, _STEP * self.level.per_voxel, self.field, self._first, compose=self.compose
        )
        self._regularise(self._first)
        if self.compose and number % _GUARD_EVERY == 0:
            unfold(self.field, self._first[0], rounds=1)

    def _find_force(self) -> None:
        self.similarity(self.field)

    def _regularise(self, rough: Array) -> None:
        """Set `field` to `rough` after a step down the regulariser's energy."""
        correlate(rough, self._warp_taps, self.field)
        if self.regulariser == "curvature":  # adding back the smoothed remainder spares all that is straight
            rough -= self.field
            # A trace of diffusion keeps flat regions and borders, which no force holds, from drifting.
            self.field += f32(0.85) * correlate(rough, self._warp_taps, self._second)
        elif self._bulk:
            resist_volume_change(self.field, self._bulk * self.level.per_voxel**2, rough[0])


class AdditiveDemons(Demons):
    """Steps are added, not composed, and nothing prevents a fold."""

    compose = False

    def step(self, number: int, count: int) -> None:
        if not isinstance(self.force, Thirion):
            super().step(number, count)
            return
        self._find_force()
        self._first *= self.level.per_voxel.astype(np.float32)[:, None, None, None]
        self._first += self.field
        self._regularise(self._first)


class SymmetricDemons(Demons):
    """`field` is a velocity. Its flow matches moving to fixed, and its reverse flow fixed to moving."""

    compose = False
    _reverse: Force | None = None

    def shifts(self) -> Array:
        return exponential(self.field)

    def _find_force(self) -> None:
        backwards = exponential(-self.field)
        if self._reverse is None:
            self._reverse = self.make_force(self.level.reversed())
            self._reverse.prepare(backwards)
            self._third = self.level.vectors()
        self._reverse(backwards, self._third, self._second)
        self.similarity(self.shifts())
        self._first -= self._third
        self._first *= f32(0.5)
