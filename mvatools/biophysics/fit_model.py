"""The growth model as a fit sees it: on blocks of voxels, and compared with the outlines.

Time is counted in units of 1 / rho. A tumour then depends only on its origin, on the front's width
sqrt(D / rho) and on its age, and one run passes through every scan.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvatools.biophysics.brain import Brain, seed
from mvatools.biophysics.fisher_kpp import Medium, Solver, face_conductances, longest_step, padded
from mvatools.biophysics.fit_variation import REGIONS, Variation
from mvatools.biophysics.places import block_means
from mvatools.core.grid import Array
from mvatools.core.intensity import bounding_box
from mvatools.kernels.jit import D1, F3, f32, inline, kernel
from mvatools.kernels.separable import gaussian

# The unknowns: the origin in mm, the log of the front's width, the regions' log factors on diffusion, and
# the log of the tumour's visible volume at each scan.
ORIGIN, WIDTH, VARIATION, SIZES = slice(3), 3, slice(4, 4 + REGIONS), slice(4 + REGIONS, None)
OLDEST = 400.0
_LEAST_CAPACITY = 0.2
_AGE_STEP, _ACCURACY = 0.4, 1e-3
_BLUR_MM, _COMPARED_MM = 1.5, 16.0
_MEAN_FOURTH_POWER = 0.6  # of a direction's components, summed; it scales the grid's error in speed


@dataclass(frozen=True, eq=False)
class Outline:
    scan: int
    level: float
    mask: Array
    in_view: Array | None = None  # where the scans looked, if they cut the tumour; the same for all


@dataclass(frozen=True, eq=False)
class State:
    """The model at one age. Its density is held as log(u / (1 - u)), which is nearly linear in time."""

    age: float
    logits: Array


Bracket = tuple[State, State]
Size = tuple[int, float]  # a scan, and the log of a volume in ml


def logit(density: Array) -> Array:
    kept = density.clip(1e-24, 1 - 1e-6)
    return np.log(kept / (1 - kept))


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
        self._media: dict[bytes, Medium] = {}
        self.variation: Variation | None = None

    def to_index(self, place: Array) -> Array:
        return (place - self._first_mm) / self.spacing

    def to_place(self, index: Array) -> Array:
        return index * self.spacing + self._first_mm

    def medium(self, terms: Array) -> Medium:
        """Each face's conductance is lowered by as much as the grid would speed a front up."""
        key = terms[WIDTH : SIZES.start].tobytes()
        if (medium := self._media.get(key)) is None:
            scale = math.exp(2 * terms[WIDTH])
            faces, outflow = f32(scale) * self._faces, scale * self._outflow
            if self.variation:
                factors = padded(self.variation.factors(terms[VARIATION]))
                for axis in range(3):
                    faces[axis] *= np.minimum(factors, np.roll(factors, -1, axis))
                outflow *= float(factors.max())
            excess = f32(_MEAN_FOURTH_POWER / 12) - f32(longest_step(outflow, 1) / 2) * faces
            faces *= faces / (faces + np.maximum(excess, f32(1e-9)))
            medium = Medium(outflow, self._per_capacity, faces)
            self._media = {key: medium}
        return medium

    def solver(
        self, terms: Array, horizon: float, *, accuracy: float = _ACCURACY, alone: bool = True
    ) -> Solver | None:
        first = seed(self.to_index(terms[ORIGIN]), self.living, self.spacing)
        if not first.any():
            return None
        return Solver(first, self.medium(terms), 1.0, horizon, accuracy=accuracy, alone=alone)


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

    def __init__(
        self, blocks: Blocks, living: Array, outlines: Sequence[Outline], blur_mm: float = _BLUR_MM
    ) -> None:
        self.blocks, self.outlines = blocks, outlines
        capacity = blocks.capacity
        if (in_view := outlines[0].in_view) is not None:
            living = living & in_view
            capacity = block_means(living, blocks.factors)
        self.living = living
        seen = [block_means(each.mask & living, blocks.factors) for each in outlines]
        self.box = bounding_box(np.any(seen, axis=0), np.ceil(_COMPARED_MM / blocks.spacing).astype(int))
        self._seen = [each[self.box] for each in seen]
        self.capacity = np.ascontiguousarray(capacity[self.box])
        self._sigmas = blur_mm / blocks.spacing * blocks.extended
        self.kept = tuple(slice(None, None, max(round(1.3 * each), 1)) for each in self._sigmas)
        self._block_ml = float(blocks.spacing.prod()) / 1000
        # A scan's size is that of its widest outline, which is its last.
        widest = {each.scan: at for at, each in enumerate(outlines)}.values()
        self.size_levels = [outlines[at].level for at in widest]
        self.seen_ml = np.array([seen[at].sum() * self._block_ml for at in widest], np.float64)
        self.weights = np.ones(len(outlines), np.float32)

    def brackets(self, terms: Array, horizon: float, sizes: Sequence[Size]) -> list[Bracket | None]:
        """The states on either side of each size. None for one that the tumour never reaches."""
        found: list[Bracket | None] = [None] * len(sizes)
        if (solver := self.blocks.solver(terms, horizon)) is None:
            return found
        step = solver.longest_step * math.ceil(_AGE_STEP / solver.longest_step)
        before, mass = solver.density[self.box].copy(), 0.0
        while None in found and solver.days < OLDEST:
            solver.advance_to(solver.days + step)
            now, pair = solver.density[self.box].copy(), None
            volumes = {level: self.capacity.sum(where=now >= level) for level in self.size_levels}
            for at, (scan, log_ml) in enumerate(sizes):
                if not found[at] and volumes[self.size_levels[scan]] * self._block_ml >= math.exp(log_ml):
                    pair = pair or (State(solver.days - step, logit(before)), State(solver.days, logit(now)))
                    found[at] = pair
            before, mass, earlier = now, float(now.sum()), mass
            if abs(mass - earlier) < 1e-4 * mass:  # it has filled all that it can reach
                break
        return found

    def state_of(self, bracket: Bracket, size: Size) -> State:
        """The state that has this size, by the secant method."""
        (one, two), (scan, log_ml) = bracket, size
        change, wanted = two.logits - one.logits, math.exp(log_ml) / self._block_ml

        def excess(share: float) -> float:
            volume = self.shares(State(0, one.logits + f32(share) * change), self.size_levels[scan]).sum()
            return math.sqrt(volume / wanted) - 1

        share, older = 0.5, (1.0, excess(1.0))
        for _ in range(8):
            if abs(missed := excess(share)) < 1e-4 or missed == older[1]:
                break
            share, older = share - missed * (share - older[0]) / (missed - older[1]), (share, missed)
            share = min(max(share, -0.5), 2)
        return State(one.age + share * (two.age - one.age), one.logits + f32(share) * change)

    def shares(self, state: State, level: float, outward_mm: float = 0.0) -> Array:
        """The share of each block that is above a density."""
        out, cut = np.empty_like(self.capacity), math.log(level / (1 - level))
        _shares(len(out), state.logits, self.capacity, self.blocks.spacing, cut, outward_mm, out)
        return out

    def residual(self, number: int, state: State, outward_mm: float = 0.0) -> Array:
        difference = self.shares(state, self.outlines[number].level, outward_mm) - self._seen[number]
        return self.weights[number] * gaussian(difference, self._sigmas)[self.kept].ravel()

    def dice(self, number: int, state: State) -> float:
        model, seen = self.shares(state, self.outlines[number].level), self._seen[number]
        return float(2 * np.minimum(model, seen).sum() / max(model.sum() + seen.sum(), 1e-9))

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
