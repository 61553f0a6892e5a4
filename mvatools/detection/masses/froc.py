"""The free-response ROC curve: the share of masses found against false marks a film."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from mvatools.core import options
from mvatools.core.errors import InputError, check_range
from mvatools.core.grid import Array
from mvatools.detection.masses.truth import circles, hits, number_rows

CURVE_COLUMNS = ("score", "false_marks_per_film", "sensitivity", "low", "high")
_RATES = (0.25, 0.5, 1.0, 1.4, 2.0, 4.0)
_RESAMPLES = 1000
_TAIL = 0.025


@dataclass(frozen=True, eq=False)
class Froc:
    """`curve` has a row for each threshold: score, false marks a film, sensitivity and its 95% interval."""

    curve: Array = field(repr=False)
    points: list[dict[str, float]]  # the same at the usual rates of false marks
    films: int
    patients: int
    masses: int


def masses_froc(
    marks: Sequence[ArrayLike],
    masses: Sequence[ArrayLike],
    patients: Sequence[Hashable] | None = None,
    *,
    seed: int = options.SEED,
) -> Froc:
    """Score each film's marks (column, row, radius, score) against its masses (column, row, radius).

    A mark centred in a mass's circle finds it; further marks there count as nothing. The interval spans
    both the exact binomial one and a bootstrap over patients.
    """
    check_range("--seed", seed, 0)
    patients = range(len(marks)) if patients is None else patients
    if not len(marks) == len(masses) == len(patients):
        raise InputError("Give the marks, the masses and the patient of every film, in one order.")
    patients = [object() if each is None else each for each in patients]
    numbers = {each: number for number, each in enumerate(dict.fromkeys(patients))}
    owners = [numbers[each] for each in patients]
    found_rows, false_rows = [], []
    for own_marks, own_masses, owner in zip(marks, masses, owners):
        rows, truth = (
            number_rows(own_marks, 4, "mark: its column, row, radius and score"),
            circles(own_masses),
        )
        hit, scores = hits(rows, truth), rows[:, 3]
        found_rows += [(scores[hit == each].max(initial=-np.inf), owner) for each in range(len(truth))]
        false_rows += [(score, owner) for score in scores[hit < 0]]
    if not found_rows:
        raise InputError("No film has a mass, so there is no sensitivity to measure.")
    found, false = (np.array(sorted(each, reverse=True)).reshape(-1, 2) for each in (found_rows, false_rows))
    levels = np.unique(np.r_[found[:, 0], false[:, 0], np.inf])[::-1]
    levels = levels[levels > -np.inf]
    films = np.bincount(owners)
    reached = [np.searchsorted(-each[:, 0], -levels, "right") for each in (found, false)]

    def sweep(counts: Array) -> tuple[Array, Array]:
        """The curve when each patient is taken this many times. It starts at the origin."""
        true, wrong = (np.r_[0, counts[each[:, 1].astype(int)].cumsum()] for each in (found, false))
        return wrong[reached[1]] / (counts @ films), true[reached[0]] / true[-1]

    def at(rates: Array, curve: tuple[Array, Array]) -> Array:
        return curve[1][np.searchsorted(curve[0], rates + 1e-9, "right") - 1]

    whole = sweep(np.ones(len(films), int))
    rates, shares = np.r_[whole[0], _RATES], np.r_[whole[1], at(np.array(_RATES), whole)]
    draws = np.random.default_rng(seed).multinomial(len(films), np.ones(len(films)) / len(films), _RESAMPLES)
    resampled = [at(rates, sweep(each)) for each in draws if each[found[:, 1].astype(int)].any()]
    low, high = np.quantile(resampled, [_TAIL, 1 - _TAIL], axis=0)
    exact_low, exact_high = binomial_interval(np.rint(shares * len(found)), len(found))
    table = np.c_[rates, shares, np.minimum(low, exact_low), np.maximum(high, exact_high)]
    points = [dict(zip(CURVE_COLUMNS[1:], row)) for row in table[len(levels) :].tolist()]
    return Froc(np.c_[levels, table[: len(levels)]][1:], points, len(marks), len(films), len(found))


def binomial_interval(found: Array, total: int) -> tuple[Array, Array]:
    """Clopper and Pearson's."""
    low = np.where(found > 0, betaincinv(np.maximum(found, 1), total - found + 1, _TAIL), 0)
    return low, np.where(found < total, betaincinv(found + 1, np.maximum(total - found, 1), 1 - _TAIL), 1)
