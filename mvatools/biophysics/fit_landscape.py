"""The misfit over the front's width and its speed or age, with the origin held at the fitted one."""

from dataclasses import dataclass

import numpy as np

from mvatools.biophysics.fit_model import Comparison, between
from mvatools.biophysics.fit_search import MASSES, WIDTH_RANGE_MM, Trial
from mvatools.core.grid import Array
from mvatools.core.threads import map_threads

_WIDTHS, _MASSES, _ROWS, _SPAN = 9, 13, 61, 2.0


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
    height = float(best.ages[-1]) if rho is None else 2 * best.width * rho
    heights = height * np.geomspace(1 / _SPAN, _SPAN, _ROWS)
    offsets = np.sinh(np.linspace(-2, 2, _MASSES)) / 2.5
    wanted = sorted((mass + each, scan) for scan, mass in enumerate(best.terms[MASSES]) for each in offsets)

    def column(width: float) -> Array:
        curves: list[list[tuple[float, float]]] = [[] for _ in days]
        horizon, masses = _SPAN * float(best.ages[-1]), [mass for mass, _ in wanted]
        pairs = comparison.blocks.brackets(best.terms[:3], width, horizon, masses, comparison.box)
        for (mass, scan), pair in zip(wanted, pairs):
            state, own = (
                between(*pair, mass),
                [at for at, each in enumerate(comparison.outlines) if each.scan == scan],
            )
            curves[scan].append(
                (state.age, sum(np.square(comparison.residual(at, state)).sum() for at in own))
            )
        if not all(curves):
            return np.full(_ROWS, np.inf)
        tables = [np.array(each).T for each in curves]

        def cost(scan: int, ages: Array) -> Array:
            return np.interp(ages, *tables[scan], left=np.inf, right=np.inf)

        if rho is None:
            return cost(0, heights)
        lasts, rates = np.linspace(*tables[-1][0, [0, -1]], 200), heights[:, None] / (2 * width)
        return np.min(
            sum(cost(scan, lasts - rates * (days[-1] - day)) for scan, day in enumerate(days)), axis=1
        )

    misfit = np.stack(map_threads(column, widths.tolist()), 1)
    name = "rho x age" if rho is None else "speed, mm a day"
    return Landscape(misfit / max(misfit.min(), 1e-9), widths, heights, name, (best.width, height))
