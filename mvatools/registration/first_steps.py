"""Before the levels: do the scans have one contrast, and is there large motion to start from?"""

from dataclasses import dataclass

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.separable import box_taps, correlate
from mvatools.registration.correlation import LocalCorrelation
from mvatools.registration.discrete import discrete_shifts
from mvatools.registration.level import Level, resized_field
from mvatools.registration.models import Demons

_TRIAL_STEPS, _CLEARLY_BETTER = 25, 0.01
_INVERTED_SHARE = 0.15


@dataclass(frozen=True)
class FirstSteps:
    field: Array
    one_contrast: bool
    discrete: bool  # the field grew from the discrete start, not from rest


def first_steps(fine: Level, coarse: Level | None) -> FirstSteps:
    """Deform the `coarse` level from rest and from the discrete start, and judge by the `fine` one."""
    still = np.zeros((3, 1, 1, 1), np.float32)
    alike, strong = _agreement(fine, still)
    if coarse is not None:
        fields = [resized_field(still, coarse.shape), discrete_shifts(coarse)]
        scores = [
            Demons(coarse, each, LocalCorrelation, 1.0).run(_TRIAL_STEPS).similarity(each) for each in fields
        ]
        discrete = scores[1] > scores[0] + _CLEARLY_BETTER
        then_alike, then_strong = _agreement(fine, fields[discrete])
        # Scans far out of line look unalike by chance, but then these steps multiply their agreement.
        if then_alike and then_strong > strong * (1 if alike else 2):
            return FirstSteps(fields[discrete], True, discrete)
    return FirstSteps(still, alike, False)


def _agreement(level: Level, field: Array) -> tuple[bool, int]:
    """Whether few of the windows that correlate do so negatively, and how many correlate strongly."""
    level.warp(resized_field(field, level.shape))
    a, b = level.fixed.values, level.warped
    means = correlate(
        np.stack([a, b, a * a, b * b, a * b]), [box_taps(bool(each)) for each in level.per_voxel]
    )
    spreads = (means[2:4] - means[:2] ** 2).clip(min=0) + 1e-5
    correlations = ((means[4] - means[0] * means[1]) / np.sqrt(spreads.prod(axis=0)))[level.inside]
    inverted, related = np.count_nonzero(correlations < -0.6), np.count_nonzero(np.abs(correlations) > 0.6)
    return bool(inverted <= _INVERTED_SHARE * related), int(np.count_nonzero(np.abs(correlations) > 0.8))
