"""From a series' frames to volumes, and the regular grid that holds them."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.io.conventions import placed_grid, unit_normal, unplaced_grid
from mvatools.io.dicom.frames import Frame

_SAME_POSITION_PIXELS = 0.02
_OFF_GRID_SHARE = 0.05  # of a step or pixel; scanners round positions
_HOLE_STEPS = 2.5
_FINEST_SHARE_OF_MEDIAN = 0.25


@dataclass(frozen=True, eq=False)
class Placement:
    """`volumes` lists each volume's frames along the normal, and `corners` their positions on `grid`."""

    volumes: list[list[Frame]]
    grid: Grid
    corners: Array
    tilt_degrees: float = 0.0
    uneven_mm: tuple[float, float] | None = None


def _axes(frame: Frame) -> Array:
    """Unit vectors along a row, down a column and along the normal."""
    plane = np.reshape(frame.cosines, (2, 3))
    return np.vstack([plane / np.linalg.norm(plane, axis=1, keepdims=True), unit_normal(*plane)])


def by_position(frames: list[Frame]) -> tuple[Array, list[list[Frame]]]:
    """The distinct heights along the normal, rising, and the frames at each."""
    heights = np.array([frame.origin for frame in frames]) @ _axes(frames[0])[2]
    order = np.argsort(heights, kind="stable")
    breaks = np.flatnonzero(np.diff(heights[order]) > _SAME_POSITION_PIXELS * min(frames[0].pitch)) + 1
    places = [
        sorted((frames[index] for index in part), key=lambda frame: frame.order)
        for part in np.split(order, breaks)
    ]
    return heights[order][np.r_[0, breaks]], places


def whole_multiples(lengths: Array, step: float) -> Array:
    ratios = lengths / step
    return np.abs(ratios - np.rint(ratios)) <= _OFF_GRID_SHARE * np.clip(ratios, 1, 3)


def place(frames: list[Frame], *, sparse: bool = False) -> Placement:
    """A `sparse` series, a segmentation, may leave slices out; it gets one volume of a frame a position."""
    first = frames[0]
    if not first.cosines:
        if len({frame.file for frame in frames}) > 1:
            raise InputError("its slices lack ImageOrientationPatient, so they cannot be placed in space.")
        shape = first.size if len(frames) == 1 else (*first.size, 1)
        grid = unplaced_grid(shape, [*first.pitch, 1.0] if first.pitch else None)
        return Placement([[frame] for frame in frames], grid, np.zeros((1, 3)))
    heights, places = by_position(frames)
    axes = _axes(first)
    for each in places:
        if np.ptp([frame.origin for frame in each], axis=0).max() > 0.25 * min(first.pitch):
            raise InputError("frames at one height lie side by side, so they make no stack.")
    volumes = [[each[0] for each in places]] if sparse else _volumes(heights, places)
    origins = np.array([frame.origin for frame in volumes[0]])
    local = np.linalg.solve(axes.T, (origins - origins[0]).T).T
    step, levels, uneven = _levels(heights, volumes[0], _rounding_mm(origins), sparse)
    shifts, tilt = local[:, :2] / first.pitch, 0.0
    drift = float(np.linalg.norm(local[:, :2], axis=1).max())
    # Cosines with few decimals make a long, square stack seem to lean a little.
    if drift > max(_OFF_GRID_SHARE * min(first.pitch), 1e-3 * local[-1, 2], 1.5 * _rounding_mm(origins)):
        tilt = float(np.degrees(np.arctan2(drift, local[-1, 2])))
        shifts = np.where(np.abs(shifts - np.rint(shifts)) < 1e-3, np.rint(shifts), shifts)
    else:
        shifts = np.zeros_like(shifts)
    low, high = np.floor(shifts.min(axis=0)), np.ceil(shifts.max(axis=0))
    steps = axes * np.array([*first.pitch, step])[:, None]
    size = [*(first.size + high - low), round(levels[-1]) + 1]
    grid = placed_grid(tuple(map(int, size)), steps, origins[0] + low @ steps[:2])
    return Placement(volumes, grid, np.c_[shifts - low, levels], tilt, uneven)


def _rounding_mm(origins: Array) -> float:
    """Some scanners state positions to a tenth or a hundredth of a millimetre."""
    return next((mm for mm in (0.1, 0.01) if np.abs(origins / mm - np.rint(origins / mm)).max() < 1e-4), 0.0)


def _volumes(heights: Array, places: list[list[Frame]]) -> list[list[Frame]]:
    counts = [len(each) for each in places]
    if min(counts) != max(counts):
        usual = Counter(counts).most_common(1)[0][0]
        odd = next(number for number, count in enumerate(counts) if count != usual)
        raise InputError(
            f"slices are missing or repeated: slice {odd + 1}, at {heights[odd]:.2f} mm, occurs "
            f"{counts[odd]} times, and others {usual}. Copy the whole series, and nothing else."
        )
    wanted = [frame.contrast for frame in places[0]]
    for number, frames in enumerate(places):
        if any(before.order == after.order for before, after in pairwise(frames)):
            raise InputError(
                f"several files lie at {heights[number]:.2f} mm, with no time or number to order them by."
            )
        # Philips numbers its files in any order, so each slice's contrasts follow the first slice's.
        found = [frame.contrast for frame in frames]
        if found != wanted and Counter(found) == Counter(wanted):
            waiting = defaultdict(list)
            for frame in reversed(frames):
                waiting[frame.contrast].append(frame)
            places[number] = [waiting[each].pop() for each in wanted]
    for counter in np.array([frame.acquisition for frame in places[0]]).T:
        rises = np.diff(counter)
        if rises.size > 1 and rises.min() == 1 and np.mean(rises == 1) >= 0.5 and rises.max() > 1:
            raise InputError(f"volumes are missing after volume {rises.argmax() + 1}. Copy the whole series.")
    return [list(volume) for volume in zip(*places)]


def _levels(
    heights: Array, frames: list[Frame], rounding_mm: float, sparse: bool
) -> tuple[float, Array, tuple[float, float] | None]:
    """The grid's step, each slice's height in steps, and the range of the steps if they are uneven."""
    first, rises, steps = frames[0], heights - heights[0], np.diff(heights)
    if not steps.size:
        return first.spacing or first.thickness or 1.0, np.zeros(1), None
    counts = np.ones(steps.size)
    if sparse:
        base = first.spacing if first.spacing and whole_multiples(steps, first.spacing).all() else steps.min()
        counts = np.maximum(np.rint(steps / base), 1)
    levels = np.r_[0, counts.cumsum()]
    step = float(rises[-1] / levels[-1])
    if np.abs(rises - step * levels).max() <= max(_OFF_GRID_SHARE * step, min(rounding_mm, 0.15 * step)):
        return step, levels, None
    if not sparse:
        _refuse_gaps(heights, frames, rounding_mm)
    finest = max(steps.min(), _FINEST_SHARE_OF_MEDIAN * np.median(steps))
    step = float(rises[-1] / round(rises[-1] / finest))
    return step, (rises / step).round(6), (float(steps.min()), float(steps.max()))


def _refuse_gaps(heights: Array, frames: list[Frame], rounding_mm: float) -> None:
    """Tell missing slices from a change of step, which holds for a while or changes the thickness."""
    steps, skips = np.diff(heights), np.diff([frame.instance for frame in frames])
    slack = np.maximum(_OFF_GRID_SHARE * steps, np.minimum(1.01 * rounding_mm, 0.2 * steps))
    runs = np.split(np.arange(steps.size), np.flatnonzero(np.abs(np.diff(steps)) > slack[1:]) + 1)
    sizes = [float(steps[run].mean()) for run in runs]
    for number, (run, size) in enumerate(zip(runs, sizes)):
        beside = [other for other in (number - 1, number + 1) if 0 <= other < len(runs)]
        is_hole = (
            len(run) == 1 and bool(beside) and size > _HOLE_STEPS * max(sizes[other] for other in beside)
        )
        for other in beside:
            usual = sizes[other]
            around = frames[min(run[0], runs[other][0]) : max(run[-1], runs[other][-1]) + 2]
            is_rounded = abs(size - round(size / usual) * usual) <= min(1.01 * rounding_mm, 0.2 * usual)
            is_multiple = size > 1.5 * usual and (is_rounded or whole_multiples(np.array(size), usual))
            is_regular = np.sum(np.abs(steps - usual) <= slack) > 1 or whole_multiples(steps, usual).all()
            is_alike = len({frame.thickness for frame in around}) == 1
            is_enclosed = len(beside) == 2 and abs(sizes[beside[0]] - sizes[beside[1]]) <= slack[run[0]]
            is_skipping = skips[run[0]] == round(size / usual) * skips[runs[other][0]] != 0
            is_gap = is_multiple and is_regular and is_alike and (len(run) < 3 or is_enclosed or is_skipping)
            if is_hole or is_gap:
                raise InputError(
                    f"slices are missing: after slice {run[0] + 1}, at {heights[run[0]]:.2f} mm, the step is "
                    f"{steps[run[0]]:.2f} mm, not {usual:.2f}. Copy the whole series."
                )
