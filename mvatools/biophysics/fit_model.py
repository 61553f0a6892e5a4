"""The growth model as a fit sees it: on blocks of voxels, and compared with the outlines.

Time is counted in units of 1 / rho. A tumour then depends only on its origin, on the front's width
sqrt(D / rho) and on its age, and one run passes through every scan.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mvatools.biophysics.brain import Brain, seed
from mvatools.biophysics.fisher_kpp import Medium, Solver, face_conductances, longest_step, padded
from mvatools.biophysics.places import block_means
from mvatools.core.grid import Array, Box
from mvatools.core.intensity import bounding_box
from mvatools.kernels.jit import D1, F3, f32, inline, kernel
from mvatools.kernels.separable import gaussian

OLDEST = 400.0
_LEAST_CAPACITY = 0.2
_AGE_STEP, _ACCURACY = 0.4, 1e-3
_BLUR_MM, _COMPARED_MM = 1.5, 12.0
_MEAN_FOURTH_POWER = 0.6  # of a direction's components, summed; it scales the grid's error in speed


@dataclass(frozen=True, eq=False)
class Outline:
    scan: int
    level: float
    mask: Array


@dataclass(frozen=True, eq=False)
class State:
    """The model at one age. Its density is held as log(u / (1 - u)), which is nearly linear in time."""

    age: float
    log_mass: float
    logits: Array


def logit(density: Array) -> Array:
    kept = density.clip(1e-24, 1 - 1e-6)
    return np.log(kept / (1 - kept))


def between(one: State, two: State, log_mass: float) -> State:
    share = (log_mass - one.log_mass) / max(two.log_mass - one.log_mass, 1e-9)
    share = min(max(share, -1), 2)
    logits = one.logits + f32(share) * (two.logits - one.logits)
    return State(one.age + share * (two.age - one.age), log_mass, logits)


class Blocks:
    """A brain in blocks of `factors` voxels. Places are millimetres along its axes from its first voxel."""

    def __init__(self, brain: Brain, grey_ratio: float, factors: Array) -> None:
        self.factors, voxel_mm = factors, brain.grid.spacing_mm.round(4)
        self.spacing, self.extended = voxel_mm * factors, brain.grid.extended
        self._first_mm = voxel_mm * (factors - 1) / 2
        self.capacity = block_means(brain.living, factors)
        self.living = self.capacity > 0
        mobility = brain.mobility(grey_ratio)
        self.mobility = block_means(mobility, factors) / np.maximum(self.capacity, f32(1e-6))
        fine = face_conductances(mobility, voxel_mm)
        self._faces = padded(np.stack([_joined(fine[axis], factors, axis) for axis in range(3)]))
        self._outflow = 2 * float((self.spacing[self.extended] ** -2.0).sum())
        # A sliver of tissue gets a larger capacity, as it would otherwise need shorter steps.
        leaving = sum(self._faces[axis] + np.roll(self._faces[axis], 1, axis) for axis in range(3))
        self._per_capacity = padded(self.living) / np.maximum(
            np.maximum(padded(self.capacity), f32(_LEAST_CAPACITY)), leaving / f32(1.2 * self._outflow)
        )
        self._media: dict[float, Medium] = {}

    def to_index(self, place: Array) -> Array:
        return (place - self._first_mm) / self.spacing

    def to_place(self, index: Array) -> Array:
        return index * self.spacing + self._first_mm

    def medium(self, width: float) -> Medium:
        """Each face's conductance is lowered by as much as the grid would speed a front up."""
        if (medium := self._media.get(width)) is None:
            faces, outflow = f32(width**2) * self._faces, width**2 * self._outflow
            excess = f32(_MEAN_FOURTH_POWER / 12) - f32(longest_step(outflow, 1) / 2) * faces
            faces *= faces / (faces + np.maximum(excess, f32(1e-9)))
            medium = Medium(outflow, self._per_capacity, faces)
            self._media = {width: medium}
        return medium

    def solver(
        self, origin: Array, width: float, horizon: float, *, accuracy: float = _ACCURACY, alone: bool = True
    ) -> Solver | None:
        first = seed(self.to_index(origin), self.living, self.spacing)
        if not first.any():
            return None
        return Solver(first, self.medium(width), 1.0, horizon, accuracy=accuracy, alone=alone)

    def brackets(
        self, origin: Array, width: float, horizon: float, log_masses: Sequence[float], box: Box
    ) -> Iterator[tuple[State, State]]:
        """The states in a box on either side of each rising log mass, for as long as the tumour grows."""
        if (solver := self.solver(origin, width, horizon)) is None:
            return
        volume = float(self.spacing.prod())
        step = solver.longest_step * math.ceil(_AGE_STEP / solver.longest_step)

        def now() -> tuple[float, float, Array]:
            mass = volume * float(
                np.einsum("ijk,ijk->i", solver.density, self.capacity).sum(dtype=np.float64)
            )
            return solver.days, math.log(max(mass, 1e-30)), solver.density[box].copy()

        before = after = now()
        for wanted in log_masses:
            while after is before or after[1] < wanted:
                solver.advance_to(solver.days + step)
                before, after = after, now()
                if after[0] > OLDEST or after[1] - before[1] < 1e-4:
                    return
            yield State(*before[:2], logit(before[2])), State(*after[:2], logit(after[2]))


def _joined(faces: Array, factors: Array, axis: int) -> Array:
    """The conductance between the middles of blocks: faces side by side add up, and those in a row resist.

    Either order of the two gives a bound, and this is their mean.
    """
    factor, across = int(factors[axis]), np.where(np.arange(3) == axis, 1, factors)
    if factor == 1:
        return block_means(faces, across)

    def in_a_row(values: Array) -> Array:
        along = np.moveaxis(values, axis, 0)
        count = -(-len(along) // factor)
        along = np.pad(along, ((0, (count + 1) * factor - len(along)), (0, 0), (0, 0)))
        middle, resistance = along[factor - 1 :: factor][:count], 0
        for at in range(2 * factor - 1):
            part = along[at::factor][:count]
            weight = f32(factor - abs(at + 1 - factor))
            resistance = resistance + weight / (np.where(part > 0, part, middle) + f32(1e-20))
        return np.moveaxis(np.where(middle > 0, 1 / resistance, f32(0)), 0, axis)

    return (in_a_row(block_means(faces, across)) + block_means(in_a_row(faces), across)) / 2


class Comparison:
    """Residuals: the blurred difference between the model's outlines and the scans', in living tissue."""

    def __init__(self, blocks: Blocks, living: Array, outlines: Sequence[Outline]) -> None:
        self.blocks, self.outlines = blocks, outlines
        seen = [block_means(each.mask & living, blocks.factors) for each in outlines]
        self.box = bounding_box(sum(seen) > 0, np.ceil(_COMPARED_MM / blocks.spacing).astype(int))
        self._seen = [each[self.box] for each in seen]
        self.capacity = np.ascontiguousarray(blocks.capacity[self.box])
        self._sigmas = _BLUR_MM / blocks.spacing * blocks.extended
        self.kept = tuple(slice(None, None, max(round(1.3 * each), 1)) for each in self._sigmas)
        self.sample_mm3 = float(np.prod(blocks.spacing * [each.step for each in self.kept]))

    def shares(self, state: State, level: float, outward_mm: float = 0.0) -> Array:
        """The share of each block that is above a density."""
        out, cut = np.empty_like(self.capacity), math.log(level / (1 - level))
        _shares(len(out), state.logits, self.capacity, self.blocks.spacing, cut, outward_mm, out)
        return out

    def residual(self, number: int, state: State, outward_mm: float = 0.0) -> Array:
        difference = self.shares(state, self.outlines[number].level, outward_mm) - self._seen[number]
        return gaussian(difference, self._sigmas)[self.kept].ravel()

    def residuals(self, states: Sequence[State]) -> Array:
        return np.stack([self.residual(at, states[each.scan]) for at, each in enumerate(self.outlines)])


@inline
def _slope(own: float, before: float, after: float, has_before: bool, has_after: bool) -> float:
    rise = (after if has_after else own) - (before if has_before else own)
    return rise / 2 if has_before and has_after else rise


@kernel
def _shares(
    start: int, stop: int, logits: F3, capacity: F3, spacing: D1, cut: float, outward: float, out: F3
) -> None:
    """Within a block, the logit is taken as linear."""
    n0, n1, n2 = logits.shape
    for i in range(start, stop):
        for j in range(n1):
            for k in range(n2):
                own = logits[i, j, k]
                if capacity[i, j, k] == 0 or abs(own - cut) > 10:
                    out[i, j, k] = capacity[i, j, k] * (own > cut)
                    continue
                a, b, c = max(i - 1, 0), max(j - 1, 0), max(k - 1, 0)
                x, y, z = min(i + 1, n0 - 1), min(j + 1, n1 - 1), min(k + 1, n2 - 1)
                di = _slope(
                    own, logits[a, j, k], logits[x, j, k], capacity[a, j, k] > 0, capacity[x, j, k] > 0
                )
                dj = _slope(
                    own, logits[i, b, k], logits[i, y, k], capacity[i, b, k] > 0, capacity[i, y, k] > 0
                )
                dk = _slope(
                    own, logits[i, j, c], logits[i, j, z], capacity[i, j, c] > 0, capacity[i, j, z] > 0
                )
                per_mm = math.sqrt((di / spacing[0]) ** 2 + (dj / spacing[1]) ** 2 + (dk / spacing[2]) ** 2)
                depth = (own - cut + outward * per_mm) / (0.8 * math.sqrt(di * di + dj * dj + dk * dk) + 1e-4)
                depth = min(max(depth, -1.0), 1.0)
                out[i, j, k] = capacity[i, j, k] * (0.5 + 0.75 * depth - 0.25 * depth**3)
