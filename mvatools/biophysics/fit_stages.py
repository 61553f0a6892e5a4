"""The order of a tumour fit: the plain model first, and more only where the outlines call for it."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mvatools.biophysics.brain import Brain
from mvatools.biophysics.fit_model import ORIGIN, SIZES, WIDTH, Blocks, Comparison, Outline
from mvatools.biophysics.fit_search import Search
from mvatools.biophysics.fit_start import eikonal_guess
from mvatools.biophysics.fit_variation import REGIONS, Variation
from mvatools.biophysics.hidden_tissue import filled, has_holes
from mvatools.biophysics.places import block_factors, block_means
from mvatools.core.errors import ResultError
from mvatools.core.grid import Array
from mvatools.core.options import TissueFill

_COARSE_MM, _FINE_MM, _FINE_BELOW_WIDTH_MM = 2.0, 1.2, 2.5
_COARSE_ROUNDS, _FINE_ROUNDS = 14, 3
_WIDE_MM, _SCOUT_MM, _SCOUT_REACH_MM, _SCOUT_ROUNDS = 5.0, 4.0, 10.0, 5
_GOOD_DICE, _LEAST_UNEVEN_BLOCKS = 0.85, 500
_UNEVEN_STAGES = ((5.0, 6), (2.5, 2))  # the residuals' blur in mm, and the rounds
_UNEVEN_COST, _CORE_WEIGHT = 0.8, 0.6


@dataclass(frozen=True)
class Fitted:
    brain: Brain
    fill: TissueFill
    search: Search
    covariance: Array
    coarse: Comparison
    uniform_dice: float | None  # if a uniform fit was set aside


def fitted(
    brain: Brain, tumour: Array, outlines: list[Outline], grey_ratio: float, fill: TissueFill, uniform: bool
) -> Fitted:
    """With `fill` 'auto', the map's own tissue under the tumour is kept if it is whole and explains it."""
    search = None
    if fill == "none":
        search = _coarse(brain, outlines, grey_ratio)
    elif fill == "auto" and not has_holes(brain, tumour):
        with suppress(ResultError):
            search = _coarse(brain, outlines, grey_ratio)
    if search and (fill == "none" or _dice(search) >= _GOOD_DICE):
        fill = "none"
    else:
        brain, fill = filled(brain, tumour, fill)
        search = _coarse(brain, outlines, grey_ratio, search.runs if search else 0)
    coarse, best, dice = search.comparison, search.best, _dice(search)
    may_vary = not uniform and np.count_nonzero(tumour) >= _LEAST_UNEVEN_BLOCKS * coarse.blocks.factors.prod()
    if dice < _GOOD_DICE and may_vary and (uneven := _with_variation(search, brain, tumour)):
        # The outlines do not prove either model right, so the intervals reach to the uniform fit too.
        doubt = (uneven.best.terms - best.terms) / 2
        doubt[SIZES] = (uneven.best.ages - best.ages) / 2
        covariance = uneven.covariance() + np.outer(doubt, doubt)
        return Fitted(brain, fill, uneven, covariance, uneven.comparison, dice)
    factors = block_factors(brain.grid, _FINE_MM)
    if best.width < _FINE_BELOW_WIDTH_MM and (factors < coarse.blocks.factors).any():
        fine = Comparison(Blocks(brain, grey_ratio, factors), brain.living, outlines)
        search = Search(fine, best.terms, float(best.ages.max()), search.runs)
        search.descend(_FINE_ROUNDS)
    return Fitted(brain, fill, search, search.covariance(), coarse, None)


def _dice(search: Search) -> float:
    return search.comparison.dice(len(search.comparison.outlines) - 1, search.best.states[-1])


def _coarse(brain: Brain, outlines: list[Outline], grey_ratio: float, runs: int = 0) -> Search:
    blocks = Blocks(brain, grey_ratio, block_factors(brain.grid, _COARSE_MM))
    comparison = Comparison(blocks, brain.living, outlines)
    origin, width = eikonal_guess(comparison)
    terms = np.r_[origin, math.log(width), np.zeros(REGIONS), np.log(np.maximum(comparison.seen_ml, 1e-3))]
    search = Search(comparison, terms, 8 + (250 * comparison.seen_ml.max()) ** (1 / 3) / width, runs)
    search.descend(_COARSE_ROUNDS)
    if (
        len({each.level for each in outlines}) == 1 and search.best.width < _WIDE_MM
    ):  # nothing hinted at a width
        terms = np.r_[origin, math.log(_WIDE_MM + 1), terms[WIDTH + 1 :]]
        wide = Search(comparison, terms, float(search.best.ages.max()), search.runs)
        wide.descend(2)
        search.runs = wide.runs
        if wide.best.width > _WIDE_MM:
            wide.descend(_COARSE_ROUNDS)
            search = min(search, wide, key=lambda each: each.best.cost)
    return _from_other_origins(search, origin, brain, grey_ratio) if search.best.width > _WIDE_MM else search


def _from_other_origins(search: Search, guess: Array, brain: Brain, grey_ratio: float) -> Search:
    """A wide front first shows where its cells are trapped, which may be far from where they came from.

    So the misfit has several minima. Larger blocks make it cheap to look for the others.
    """
    blocks, best = Blocks(brain, grey_ratio, block_factors(brain.grid, _SCOUT_MM)), search.best
    comparison, horizon = Comparison(blocks, brain.living, search.comparison.outlines), float(best.ages.max())
    axes, scouts = _SCOUT_REACH_MM * np.eye(3)[blocks.extended], []
    for origin in (guess, *(guess + axes), *(guess - axes)):
        with suppress(ResultError):  # no tissue there
            scouts.append(Search(comparison, np.r_[origin, best.terms[WIDTH:]], horizon, 0))
            scouts[-1].descend(_SCOUT_ROUNDS, 0.02)
    search.runs += sum(each.runs for each in scouts)
    found = min((each.best for each in scouts), key=lambda each: each.cost, default=best)
    if np.linalg.norm(found.terms[ORIGIN] - best.terms[ORIGIN]) > _SCOUT_MM:
        with suppress(ResultError):
            other = Search(search.comparison, found.terms, horizon, search.runs)
            other.descend(_COARSE_ROUNDS)
            search.runs = other.runs
            return other if other.best.cost < best.cost else search
    return search


def _with_variation(search: Search, brain: Brain, tumour: Array) -> Search | None:
    """The fit with diffusion that varies from region to region, if that explains much more.

    A wide blur comes first, so that distant parts of the outlines pull too.
    """
    blocks, outlines = search.comparison.blocks, search.comparison.outlines
    blocks.variation = Variation(block_means(tumour, blocks.factors) > 0, blocks.spacing)
    # A core's shape also comes from its own bulk, so it says less about the tracts than the oedema's does.
    cores = [each.level > min(other.level for other in outlines) for each in outlines]
    for stage, (blur_mm, rounds) in enumerate(_UNEVEN_STAGES):
        comparison = Comparison(blocks, brain.living, outlines, blur_mm)
        comparison.weights[cores] = _CORE_WEIGHT
        search = Search(comparison, search.best.terms, float(search.best.ages.max()), search.runs)
        before = search.best.cost
        search.descend(rounds, 0.02)
        if stage == 0 and search.best.cost > _UNEVEN_COST * before:
            blocks.variation = None
            return None
    return search
