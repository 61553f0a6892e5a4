"""The misfit over the front's width and its speed or the distance that it has run; all else is held."""

from dataclasses import dataclass

import numpy as np

from mvatools.biophysics.fit_model import SIZES, WIDTH, Comparison
from mvatools.biophysics.fit_search import WIDTH_RANGE_MM, Trial
from mvatools.core.grid import Array
from mvatools.core.threads import map_threads

_WIDTHS, _SIZES, _ROWS, _SPAN = 9, 13, 61, 2.0


@dataclass(frozen=True, eq=False)
class Landscape:
    """`misfit[row, column]` over its least value. Both axes rise in equal ratios."""

    misfit: Array
    widths_mm: Array
    heights: Array
    height_name: str
    best: tuple[float, float]


def landscape(comparison: Comparison, best: Trial, days: Array, rho: float | None) -> Landscape:
    widths = np.geomspace(best.width / _SPAN, min(best.width * _SPAN, 1.2 * WIDTH_RANGE_MM[1]), _WIDTHS)
    height = 2 * best.width * (rho or float(best.ages[-1]))
    heights = height * np.geomspace(1 / _SPAN, _SPAN, _ROWS)
    offsets = np.sinh(np.linspace(-2, 2, _SIZES)) / 2
    sizes = [(scan, size + each) for scan, size in enumerate(best.terms[SIZES]) for each in offsets]

    def column(width: float) -> Array:
        curves: list[list[tuple[float, float]]] = [[] for _ in days]
        terms = best.terms.copy()
        terms[WIDTH] = np.log(width)
        for size, pair in zip(sizes, comparison.brackets(terms, _SPAN * float(best.ages[-1]), sizes)):
            if pair:
                state = comparison.state_of(pair, size)
                own = [at for at, each in enumerate(comparison.outlines) if each.scan == size[0]]
                misfit = sum(float(np.square(comparison.residual(at, state)).sum()) for at in own)
                curves[size[0]].append((state.age, misfit))
        if not all(curves):
            return np.full(_ROWS, np.inf)
        tables = [np.array(sorted(each)).T for each in curves]

        def cost(scan: int, ages: Array) -> Array:
            return np.interp(ages, tables[scan][0], tables[scan][1], left=np.inf, right=np.inf)

        if rho is None:
            return cost(0, heights / (2 * width))
        lasts, rates = np.linspace(tables[-1][0, 0], tables[-1][0, -1], 200), heights[:, None] / (2 * width)
        return np.min(
            sum(cost(scan, lasts - rates * (days[-1] - day)) for scan, day in enumerate(days)), axis=1
        )

    misfit = np.stack(map_threads(column, widths.tolist()), 1)
    name = "speed x age, mm" if rho is None else "speed, mm a day"
    return Landscape(misfit / max(misfit.min(), 1e-9), widths, heights, name, (best.width, height))
