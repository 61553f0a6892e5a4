"""Gauss-Newton on the full model, and how well the outlines pin its answer down.

The unknowns are the origin (3), the log of the front's width, and the log of the tumour's mass at each
scan. Masses, unlike ages, barely change with the other unknowns, which keeps the problem nearly linear.
"""

import math
from dataclasses import dataclass

import numpy as np

from mvatools.biophysics.fit_model import Comparison, State, between
from mvatools.core.errors import ResultError
from mvatools.core.grid import Array
from mvatools.core.messages import track
from mvatools.core.threads import map_threads

WIDTH, MASSES = 3, slice(4, None)
WIDTH_RANGE_MM = 0.4, 16.0
_NUDGE_MM, _NUDGE_LOG = 0.4, 0.03
_FARTHEST_MM, _FARTHEST_LOG = 6.0, 0.5
_SETTLED_MM, _SETTLED_LOG = 0.1, 0.005
_PATCH_MM = 16.0  # outline errors farther apart than this are taken as independent
_OUTLINE_BIAS_MM = 0.2  # each outline as a whole may be drawn this much too wide or narrow (one SD)


@dataclass(frozen=True, eq=False)
class Trial:
    terms: Array
    brackets: list[tuple[State, State]]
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
    def __init__(self, comparison: Comparison, terms: Array, horizon: float) -> None:
        self.comparison, self._horizon, self.runs = comparison, horizon, 0
        self._moving = np.flatnonzero(np.append(comparison.blocks.extended, [True] * (len(terms) - 3)))
        self._sizes = lambda mm, log: np.where(np.arange(len(terms)) < 3, mm, log)
        if (first := self._try(terms)) is None:
            raise ResultError(
                "No tumour of this size can grow from the outlines' middle: the tissue there is cut off. "
                "Check that the tissue map is aligned with the masks, or try --fill white."
            )
        self.best, self.runs = first, 1

    def _try(self, terms: Array) -> Trial | None:
        order, comparison = np.argsort(terms[MASSES]), self.comparison
        arguments = terms[:3], math.exp(terms[WIDTH]), self._horizon, terms[MASSES][order].tolist()
        found = list(comparison.blocks.brackets(*arguments, comparison.box))
        return (
            self._scored(terms, [found[at] for at in np.argsort(order)]) if len(found) == len(order) else None
        )

    def _scored(self, terms: Array, brackets: list[tuple[State, State]]) -> Trial:
        states = [between(*pair, mass) for pair, mass in zip(brackets, terms[MASSES])]
        residuals = self.comparison.residuals(states)
        return Trial(terms, brackets, states, residuals, float(np.square(residuals).sum(dtype=np.float64)))

    def _linearise(self) -> None:
        """How the residuals and the ages change with each unknown."""
        best, nudges = self.best, np.diag(self._sizes(_NUDGE_MM, _NUDGE_LOG))

        def slopes(at: int) -> tuple[Array, Array]:
            for nudge in (nudges[at], -nudges[at]):
                terms = best.terms + nudge
                if trial := self._scored(terms, best.brackets) if at > WIDTH else self._try(terms):
                    step = np.float32(nudge[at])
                    return (trial.residuals - best.residuals) / step, (trial.ages - best.ages) / step
            return 0 * best.residuals, 0 * best.ages

        found = map_threads(slopes, self._moving.tolist())
        self.runs += int(np.count_nonzero(self._moving <= WIDTH))
        self._slopes, self._age_slopes = (np.array(each) for each in zip(*found))
        self._used = np.abs(self._slopes).max(axis=0) > 1e-6
        self._rows = self._slopes[:, self._used].astype(np.float64)
        self._normal = self._rows @ self._rows.T
        self._normal += np.diag(1e-9 * np.diag(self._normal) + 1e-9)

    def descend(self, rounds: int) -> None:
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
            small = np.abs(self.best.terms - before.terms) < self._sizes(_SETTLED_MM, _SETTLED_LOG)
            if small.all() or self.best.cost > 0.998 * before.cost:
                break

    def _step(self) -> Array:
        gradient, step = self._rows @ self.best.residuals[self._used], np.zeros(len(self.best.terms))
        farthest = self._sizes(_FARTHEST_MM, _FARTHEST_LOG)[self._moving]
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
        count = max(np.count_nonzero(scores.any(axis=0)), len(scores) + 1)
        pulls = [scores * math.sqrt(count / (count - len(scores)))]
        for at, outline in enumerate(comparison.outlines):
            change = comparison.residual(at, best.states[outline.scan], _OUTLINE_BIAS_MM) - best.residuals[at]
            pulls.append((self._slopes[:, at] @ change)[:, None])
        errors = np.linalg.solve(self._normal, np.hstack(pulls))
        report = np.eye(len(best.terms))[:, self._moving]
        report[MASSES] = self._age_slopes.T
        return report @ errors @ errors.T @ report.T
