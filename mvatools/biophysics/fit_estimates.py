"""What the scans can tell, with 95% intervals. What they cannot is None."""

import math
from dataclasses import dataclass

import numpy as np

from mvatools.biophysics.fit_model import SIZES, WIDTH, logit
from mvatools.biophysics.fit_search import WIDTH_RANGE_MM, Trial
from mvatools.core.errors import ResultError
from mvatools.core.grid import Array
from mvatools.core.messages import warn

Interval = tuple[float, float]
_GRID_ERROR = 0.03  # of a logarithm (one SD), from fitting on blocks
_WIDEST = 4.0  # an interval whose ends differ by more than this factor identifies nothing
_PLAUSIBLE_THRESHOLDS = np.array([[0.8, 0.15], [0.5, 0.3]])
_MOST_UNEVEN = 0.15
_FASTEST_MM_PER_DAY = 2.0


@dataclass(frozen=True)
class Estimates:
    diffusion: float | None  # in white matter, mm^2 a day
    rho: float | None
    diffusion_times_rho: float | None
    front_speed_mm_per_day: float | None
    width_mm: float | None  # sqrt(D / rho)
    rho_times_age: float | None  # at the last scan
    age_days: float | None
    intervals: dict[str, Interval]
    width_over_thresholds_mm: Interval | None  # roughly, for any thresholds in common use
    model_rho: float | None  # of the fitted model, even where others would fit as well


def estimates(best: Trial, covariance: Array, days: Array, levels: tuple[float, float] | None) -> Estimates:
    """`levels` are the two thresholds, if outlines at both were given."""
    width, age, rate = np.zeros((3, len(best.terms) + 2))  # how each logarithm depends on the errors
    width[[WIDTH, -2]], age[[-3, -2]] = 1, (1 / max(best.ages[-1], 1e-3), -1)
    errors = np.pad(covariance, (0, 2)) + np.diag([0] * len(covariance) + [_GRID_ERROR**2] * 2)
    errors[-1, -1] /= 2
    found: dict[str, tuple[float, Array]] = {}
    at_limit = not 1.02 * WIDTH_RANGE_MM[0] < best.width < WIDTH_RANGE_MM[1] / 1.02
    if at_limit:
        warn(f"The front's width ran to its limit, {best.width:.2g} mm, so the outlines do not tell it.")
    has_width = levels is not None and not at_limit
    if has_width:
        found |= {"width_mm": (best.width, width), "rho_times_age": (float(best.ages[-1]), age)}
    rho = None
    if len(days) > 1:
        weights = (days - days.mean()) / np.square(days - days.mean()).sum()
        rho = float(weights @ best.ages)
        if rho * np.ptp(days) < 0.02:
            raise ResultError("The outlines do not grow with time. Check the days, or fit one scan alone.")
        rate[:-2][SIZES], rate[-2:] = weights / rho, (-1, 1)
        if len(days) > 2:
            misses = best.ages - best.ages.mean() - rho * (days - days.mean())
            errors[-1, -1] += misses @ misses / (len(days) - 2) * (weights @ weights) / rho**2
            if np.abs(misses).max() > _MOST_UNEVEN * np.ptp(best.ages):
                warn("The tumour's speed changes between the scans; the fit gives its mean.")
        if (speed := 2 * best.width * rho) > _FASTEST_MM_PER_DAY:
            warn(f"A front speed of {speed:.2g} mm a day is far above a glioma's. Are the times in days?")
        found["diffusion_times_rho"] = (best.width * rho) ** 2, 2 * (width + rate)
        found["front_speed_mm_per_day"] = speed, width + rate
        if has_width:
            found["diffusion"], found["rho"] = (best.width**2 * rho, 2 * width + rate), (rho, rate)
            found["age_days"] = float(best.ages[-1]) / rho, age - rate
    spreads = {
        name: math.exp(min(1.96 * math.sqrt(max(on @ errors @ on, 0)), 20)) for name, (_, on) in found.items()
    }
    intervals = {name: (value / spreads[name], value * spreads[name]) for name, (value, _) in found.items()}
    values = {name: value for name, (value, _) in found.items() if spreads[name] ** 2 <= _WIDEST}
    if vague := [name for name in found if name not in values]:
        warn(f"The outlines leave {', '.join(vague)} too uncertain to report; see the intervals.")
    others = None
    if levels and "width_mm" in values:
        low, high = (
            best.width * np.diff(logit(np.array(levels))) / np.diff(logit(_PLAUSIBLE_THRESHOLDS))[:, 0]
        )
        others = min(float(low), best.width), max(float(high), best.width)
    names = "diffusion rho diffusion_times_rho front_speed_mm_per_day width_mm rho_times_age age_days".split()
    return Estimates(
        **{name: values.get(name) for name in names},
        intervals=intervals,
        width_over_thresholds_mm=others,
        model_rho=rho,
    )
