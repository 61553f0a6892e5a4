"""One score from the measures: logistic regression with small weights, none of them negative."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mvatools.core.grid import Array

_PENALTIES = (3.0, 10.0, 30.0)
_INNER_FOLDS = 5
_FARTHEST = 4.0  # deviations; no one measure can carry a candidate further


@dataclass(frozen=True, eq=False)
class Ranking:
    means: Array
    deviations: Array
    weights: Array
    offset: float
    penalty: float

    @classmethod
    def of(cls, measures: Array, is_mass: Array, patients: Array) -> Self:
        """The penalty is the one that best predicts patients who were left out."""
        # Patients with masses are dealt out first, so that no fold holds them all.
        turn = {each: number for number, each in enumerate(dict.fromkeys([*patients[is_mass], *patients]))}
        folds = np.array([turn[each] % _INNER_FOLDS for each in patients])

        def loss(penalty: float) -> float:
            parts = [folds == fold for fold in np.unique(folds)]
            fits = [cls._fitted(measures[~out], is_mass[~out], penalty) for out in parts]
            return sum(_loss(fit.log_odds(measures[out]), is_mass[out]) for fit, out in zip(fits, parts))

        return cls._fitted(measures, is_mass, min(_PENALTIES, key=loss))

    @classmethod
    def _fitted(cls, measures: Array, is_mass: Array, penalty: float) -> Self:
        from scipy.optimize import minimize

        means, deviations = measures.mean(axis=0), measures.std(axis=0) + 1e-9
        scores = _standard(measures, means, deviations)

        def objective(values: Array) -> tuple[float, Array]:
            weights = values[1:]
            odds = values[0] + scores @ weights
            errors = probability(odds) - is_mass
            slopes = np.r_[errors.sum(), errors @ scores + penalty * weights]
            return _loss(odds, is_mass) + penalty / 2 * float(weights @ weights), slopes

        start = np.r_[-4.0, np.zeros(len(means))]
        bounds = [(None, None)] + [(0, None)] * len(means)
        found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x
        return cls(means, deviations, found[1:], float(found[0]), penalty)

    def log_odds(self, measures: Array) -> Array:
        return self.offset + _standard(measures, self.means, self.deviations) @ self.weights


def probability(log_odds: Array) -> Array:
    return np.exp(-np.logaddexp(0, -log_odds))


def _standard(measures: Array, means: Array, deviations: Array) -> Array:
    return np.clip((measures - means) / deviations, -_FARTHEST, _FARTHEST)


def _loss(log_odds: Array, is_mass: Array) -> float:
    return float(np.logaddexp(0, np.where(is_mass, -log_odds, log_odds)).sum())
