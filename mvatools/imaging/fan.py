"""Fan beams on a flat detector, as parallel rays.

At angle b the detector runs along (cos b, sin b), and the source lies along (sin b, -cos b) from the axis.
The ray at fan angle g is then the parallel ray of angle b - g, at a distance R sin g from the axis.
"""

from dataclasses import dataclass, replace

import numpy as np

from mvatools.core.errors import InputError, check_positive
from mvatools.core.grid import Array
from mvatools.core.messages import warn
from mvatools.imaging.centre import find_centre

_SOFT_DEGREES, _SOFT_COLUMNS = 10.0, 20.0
_CLEARLY_BETTER = 0.5


@dataclass(frozen=True)
class Fan:
    """Distances are in detector columns. `side` is -1 where the source lies on the other side."""

    to_axis: float
    to_detector: float
    side: int = 1

    @classmethod
    def of(cls, fan_mm: tuple[float, float], pitch: float, columns: int) -> "Fan":
        for distance in fan_mm:
            check_positive("--fan", distance)
        if fan_mm[1] < fan_mm[0]:
            raise InputError(
                "--fan takes the source's distance from the axis, then the larger one from the detector."
            )
        if fan_mm[1] < 0.5 * columns * pitch:
            raise InputError(
                "The fan would be over 90 degrees wide. Check --fan and the detector pitch, both in mm."
            )
        return cls(fan_mm[0] / pitch, fan_mm[1] / pitch)

    @property
    def shrink(self) -> float:
        """A column's width at the axis."""
        return self.to_axis / self.to_detector

    def angle_degrees(self, offsets: Array | float) -> Array:
        return np.degrees(np.arctan(np.divide(offsets, self.to_detector)))

    def rays(self, offsets: Array) -> tuple[Array, Array]:
        """For detector offsets from the centre: the parallel rays' offsets, and their lag in degrees."""
        angles = self.angle_degrees(offsets)
        return self.to_detector * np.sin(np.radians(angles)), self.side * angles


def _is_full_turn(degrees: Array) -> bool:
    return bool(np.ptp(degrees) + 1.5 * np.median(np.diff(np.unique(degrees))) >= 360)


class Rebinner:
    """Turns fan views into parallel ones at `self.degrees`, with the axis in the middle of `self.columns`.

    Each ray may have been measured from either end. One that was not takes its nearest view.
    """

    def __init__(
        self, fan: Fan, degrees: Array, columns: int, centre: float, wanted: Array | None = None
    ) -> None:
        """With `wanted` angles, each ray is taken from one end only."""
        first, span = degrees.min(), np.ptp(degrees)
        step, full = float(np.median(np.diff(np.unique(degrees)))), _is_full_turn(degrees)
        reach = float(fan.rays(np.array(max(centre, columns - 1 - centre)))[0])
        self.columns = columns + 2 * max(int(reach - (columns - 1) / 2), 0)
        self.degrees = wanted if wanted is not None else _parallel_angles(first, span, step)
        fan_angles = np.arcsin(
            ((np.arange(self.columns) - (self.columns - 1) / 2) / fan.to_detector).clip(-0.9, 0.9)
        )
        places = centre + fan.to_detector * np.tan(fan_angles)
        self._taps = _cubic_taps(places.clip(0, columns - 1), columns)
        on_detector = np.clip((np.minimum(places, columns - 1 - places) + 1) / _SOFT_COLUMNS, 1e-9, 1) ** 2

        order = np.argsort(degrees, kind="stable")
        known = degrees[order]
        if full and span < 360:
            order, known = np.append(order, order[0]), np.append(known, first + 360)
        self._ends, shares = [], []
        for end in range(1 + (wanted is None)):
            index = np.arange(self.columns)[:: 1 - 2 * end]
            angles = self.degrees[:, None] + 180 * end + fan.side * np.degrees(fan_angles[index])
            lowest = first if full else first + span / 2 - 180
            angles = (angles - lowest) % 360 + lowest
            depth = (
                np.full(angles.shape, np.inf) if full else np.minimum(angles - first, first + span - angles)
            )
            inside = np.clip((depth + step) / _SOFT_DEGREES, 0, 1) ** 2
            shares.append(
                np.where(depth >= 0, inside, 1e-9 / (step - depth.clip(max=0)) ** 2) * on_detector[index]
            )
            position = np.interp(angles, known, np.arange(len(known)))
            below = np.minimum(position.astype(int), len(known) - 2)
            for view, weight in ((below, 1 - position + below), (below + 1, position - below)):
                self._ends.append((order[view] * self.columns + index, weight * shares[-1]))
        self._ends = [(at, (weight / np.sum(shares, axis=0)).astype(np.float32)) for at, weight in self._ends]

    def __call__(self, views: Array) -> Array:
        spaced = np.sum([views.take(index, axis=1) * weight for index, weight in self._taps], axis=0)
        return np.sum([spaced.take(at) * weight for at, weight in self._ends], axis=0)


def _parallel_angles(first: float, span: float, step: float) -> Array:
    if span + step < 180:
        return first + step * np.arange(round(span / step) + 1)
    count = round(180 / step)
    return first + max(span - 180, 0) / 2 + 180 * np.arange(count) / count


def _cubic_taps(places: Array, size: int) -> list[tuple[Array, Array]]:
    """Catmull-Rom's four columns and weights for each place."""
    taps = []
    for index in np.floor(places).astype(int) + np.arange(-1, 3)[:, None]:
        d = np.abs(places - index)
        weight = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((-0.5 * d + 2.5) * d - 4) * d + 2)
        taps.append((index.clip(0, size - 1), weight.astype(np.float32)))
    return taps


def calibrated(fan: Fan, views: Array, degrees: Array, centre: float | None) -> tuple[Fan, float]:
    """The fan with its side, and the axis if it was not given, from one slice's views."""
    step, columns = float(np.median(np.diff(np.unique(degrees)))), views.shape[1]
    lost = 0 if _is_full_turn(degrees) else float(fan.angle_degrees(columns / 2))
    wanted = np.arange(
        degrees.min() + lost, min(degrees.max() - lost, degrees.min() + 360 - step) + step / 2, step
    )
    if len(wanted) < 8:
        if centre is None:
            raise InputError(
                "The views span too little for the rotation axis to be found. Give --centre COLUMN."
            )
        return fan, centre

    def attempt(fan: Fan) -> tuple[float, float]:
        """How unlike the rays are that were measured from both ends, and the axis."""
        found = (columns - 1) / 2 if centre is None else centre
        for _ in range(3 * (centre is None)):
            rebinner = Rebinner(fan, degrees, columns, found, wanted)
            shift = find_centre(rebinner(views), wanted, quiet=True) - (rebinner.columns - 1) / 2
            found = float(np.clip(found + shift, 0, columns - 1))
        twice = wanted[wanted + 180 <= wanted[-1]]
        if not len(twice):
            return 0.0, found
        near, far = (Rebinner(fan, degrees, columns, found, twice + turn)(views) for turn in (0, 180))
        unshared = (near.shape[1] - int(2 * min(found, columns - 1 - found))) // 2
        return float(np.square(near - far[:, ::-1])[:, unshared : near.shape[1] - unshared].mean()), found

    misfit, found = attempt(fan)
    if (
        misfit > 1e-6 * views.var()
        and (other := attempt(replace(fan, side=-1)))[0] < _CLEARLY_BETTER * misfit
    ):
        warn("The views agree only with the source on the other side of the axis, so it was put there.")
        return replace(fan, side=-1), other[1]
    return fan, found
