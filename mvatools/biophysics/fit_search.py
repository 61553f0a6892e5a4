"""Gauss-Newton on the full model, and how well the outlines pin its answer down.

The unknowns include the tumour's size at each scan, and not its age. Sizes barely change with the other
unknowns, which keeps the problem nearly linear.
"""

import math
from dataclasses import dataclass

import numpy as np

from mvatools.biophysics.fit_model import ORIGIN, SIZES, VARIATION, WIDTH, Bracket, Comparison, State
from mvatools.core.errors import ResultError
from mvatools.core.grid import Array
from mvatools.core.messages import track
from mvatools.core.threads import map_threads

WIDTH_RANGE_MM = 0.4, 16.0
# Changes to the origin, to a logarithm, and to a region's log factor.
_NUDGE, _FARTHEST, _SETTLED = (0.4, 0.03, 0.15), (6.0, 0.5, 1.5), (0.1, 0.005, 0.05)
_VARIATION_COST = 0.0005  # of a unit log factor, as a share of the misfit without any
_PATCH_MM = 16.0  # outline errors farther apart than this are taken as independent
_OUTLINE_BIAS_MM = 0.2  # each outline as a whole may be drawn this much too wide or narrow (one SD)


@dataclass(frozen=True, eq=False)
class Trial:
    terms: Array
    brackets: list[Bracket]
    states: list[State]
    residuals: Array
    cost: float

    @property
    def width(self) -> float:
        return math.exp(self.terms[WIDTH])

    @property
    def ages(self) -> Array:
        return np.array([each.age for each in self.states])


class Search:
    def __init__(self, comparison: Comparison, terms: Array, horizon: float, runs: int) -> None:
        self.comparison, self._horizon, self.runs = comparison, horizon, runs + 1
        self._moving = np.flatnonzero(
            self._sizes(comparison.blocks.extended, 1, bool(comparison.blocks.variation))
        )
        self._priors = np.zeros(len(terms))
        if (first := self._try(terms)) is None:
            raise ResultError(
                "No tumour of this size can grow from the outlines' middle: the tissue there is cut off. "
                "Check that the tissue map is aligned with the masks, or try --fill white."
            )
        self.best = first
        self._priors[VARIATION] = _VARIATION_COST * first.cost

    def _sizes(self, origin: Array | float, log: float, variation: float) -> Array:
        sizes = np.full(SIZES.start + self.comparison.outlines[-1].scan + 1, float(log))
        sizes[ORIGIN], sizes[VARIATION] = origin, variation
        return sizes

    def _try(self, terms: Array) -> Trial | None:
        found = self.comparison.brackets(terms, self._horizon, list(enumerate(terms[SIZES].tolist())))
        return None if None in found else self._scored(terms, list(filter(None, found)))

    def _scored(self, terms: Array, brackets: list[Bracket]) -> Trial:
        states = list(map(self.comparison.state_of, brackets, enumerate(terms[SIZES].tolist())))
        residuals = self.comparison.residuals(states)
        cost = np.square(residuals).sum(dtype=np.float64) + self._priors @ terms**2
        return Trial(terms, brackets, states, residuals, float(cost))

    def _linearise(self) -> None:
        """How the residuals and the ages change with each unknown."""
        best, nudges = self.best, np.diag(self._sizes(*_NUDGE))

        def slopes(at: int) -> tuple[Array, Array]:
            for nudge in (nudges[at], -nudges[at]):
                terms = best.terms + nudge
                if trial := self._scored(terms, best.brackets) if at >= SIZES.start else self._try(terms):
                    step = np.float32(nudge[at])
                    return (trial.residuals - best.residuals) / step, (trial.ages - best.ages) / step
            return 0 * best.residuals, 0 * best.ages

        found = map_threads(slopes, self._moving.tolist())
        self.runs += int(np.count_nonzero(self._moving < SIZES.start))
        self._slopes, self._age_slopes = (np.array(each) for each in zip(*found))
        self._used = np.abs(self._slopes).max(axis=0) > 1e-6
        self._rows = self._slopes[:, self._used].astype(np.float64)
        self._normal = self._rows @ self._rows.T
        self._normal += np.diag(1e-9 * np.diag(self._normal) + 1e-9 + self._priors[self._moving])

    def descend(self, rounds: int, least_gain: float = 0.002) -> None:
        """Each round tries two lengths of the step, since far from the answer it falls short."""
        for _ in track(range(rounds), "Fitting"):
            self._horizon = max(self._horizon, float(self.best.ages.max()))
            self._linearise()
            before, step = self.best, self._step()
            for lengths in ((1, 2.2), (0.4, 0.12)):
                tried = map_threads(self._try, [self._stepped(length * step) for length in lengths])
                self.runs += len(tried)
                self.best = min([before, *filter(None, tried)], key=lambda each: each.cost)
                if self.best is not before:
                    break
            small = np.abs(self.best.terms - before.terms) < self._sizes(*_SETTLED)
            if small.all() or self.best.cost > (1 - least_gain) * before.cost:
                break

    def _step(self) -> Array:
        gradient, step = self._rows @ self.best.residuals[self._used], np.zeros(len(self.best.terms))
        gradient += (self._priors * self.best.terms)[self._moving]
        farthest = self._sizes(*_FARTHEST)[self._moving]
        normal, at = self._normal.copy(), self._moving.tolist().index(WIDTH)
        low, high = np.log(WIDTH_RANGE_MM) - self.best.terms[WIDTH]
        wanted = -np.linalg.solve(normal, gradient)[at]
        if (low > -1e-6 and wanted < 0) or (high < 1e-6 and wanted > 0):
            normal[at, at] *= 1e9  # at its limit
        for damping in (0, *np.geomspace(1e-5, 1e3, 17) * np.min(np.diag(normal) * farthest**2)):
            step[self._moving] = -np.linalg.solve(normal + np.diag(damping / farthest**2), gradient)
            if (np.abs(step[self._moving]) <= farthest).all():
                break
        return step

    def _stepped(self, step: Array) -> Array:
        terms = self.best.terms + step
        terms[WIDTH] = np.clip(terms[WIDTH], *np.log(WIDTH_RANGE_MM))
        return terms

    def covariance(self) -> Array:
        """Of the origin, the log width and the ages, from how much patches of the outlines disagree."""
        comparison, best = self.comparison, self.best
        shape = comparison.capacity[comparison.kept].shape
        sizes = _PATCH_MM / comparison.blocks.spacing / [each.step for each in comparison.kept]
        cells = (np.indices(shape).reshape(3, -1) / sizes[:, None]).astype(int)
        patches = np.broadcast_to(np.ravel_multi_index(cells, cells.max(axis=1) + 1), self._used.shape)
        scores = np.array(
            [np.bincount(patches[self._used], each * best.residuals[self._used]) for each in self._rows]
        )
        count = max(int(np.count_nonzero(scores.any(axis=0))), len(scores) + 1)
        pulls = [scores * math.sqrt(count / (count - len(scores)))]
        for at, outline in enumerate(comparison.outlines):
            change = comparison.residual(at, best.states[outline.scan], _OUTLINE_BIAS_MM) - best.residuals[at]
            pulls.append((self._slopes[:, at] @ change)[:, None])
        errors = np.linalg.solve(self._normal, np.hstack(pulls))
        report = np.eye(len(best.terms))[:, self._moving]
        report[SIZES] = self._age_slopes.T
        return report @ errors @ errors.T @ report.T
