"""Otsu's method: the cuts that leave the least variance within the classes."""

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.intensity import subsample, without_ct_padding
from mvatools.core.messages import warn
from mvatools.kernels.jit import D3, F1, kernel, unsigned

_BINS = 1024
_CHUNK = 1 << 18
_STRAY_SHARE = 2e-5


def otsu_threshold(values: Array) -> float:
    """The level midway between the means of two classes, from a sample. It neither warns nor refuses."""
    ordered = np.sort(subsample(values)).astype(np.float64)
    if ordered[0] == ordered[-1]:
        return float(ordered[0])
    (cut,) = _best_cuts(np.ones(len(ordered)), ordered - ordered.mean(), 2)
    return float(ordered[:cut].mean() + ordered[cut:].mean()) / 2


def otsu_levels(values: Array, classes: int) -> list[float]:
    """The thresholds that leave the least variance within the classes, from a histogram of every value."""
    if not values.size:
        raise InputError("There is no finite value to threshold; check the image and its mask.")
    flat = without_ct_padding(np.require(values.ravel(order="K"), np.float32, ["C", "W"]))
    borders, counts, sums = _histogram(flat)
    strays = int(_STRAY_SHARE * flat.size)
    first, last = np.searchsorted(counts.cumsum(), [strays + 1, flat.size - strays])
    if last - first < _BINS // 16:  # a few wild voxels would make a class of their own
        low, high = np.partition(flat, [strays, flat.size - 1 - strays])[[strays, -1 - strays]]
        if low < high:
            warn(f"A few voxels lie far beyond the rest; Otsu's method took the range {low:g} to {high:g}.")
            borders, counts, sums = _histogram(flat.clip(low, high))
    used = np.flatnonzero(counts)
    if len(used) < classes:
        raise InputError(
            f"The image has too few different values ({len(used)}) for {classes} classes. "
            "Check it and its mask, or give --at VALUE."
        )
    return [
        float(borders[used[cut - 1] + 1] + borders[used[cut]]) / 2
        for cut in _best_cuts(counts[used], sums[used], classes)
    ]


def _best_cuts(counts: Array, sums: Array, classes: int) -> list[int]:
    """The first bin of each class but the first, by dynamic programming."""
    count, total = (np.concatenate([[0], each.cumsum()]) for each in (counts, sums))

    def merit(first: Array | slice | int, stop: Array | slice | int) -> Array:
        size = count[stop] - count[first]
        return np.where(size > 0, (total[stop] - total[first]) ** 2 / np.maximum(size, 1), -np.inf)

    every = slice(None)
    best, choices = merit(0, every), []
    table = merit(every, np.arange(len(count))[:, None]) if classes > 2 else None
    for _ in range(classes - 2):
        choices.append((table + best).argmax(axis=1))
        best = best[choices[-1]] + merit(choices[-1], every)
    cuts = [int((best + merit(every, -1)).argmax())]
    for choice in reversed(choices):
        cuts.insert(0, int(choice[cuts[0]]))
    return cuts


def _histogram(flat: Array) -> tuple[Array, Array, Array]:
    """The bins' borders, and the count and sum of the values in each, measured in bins."""
    low, high = float(flat.min()), float(flat.max())
    parts = np.zeros((-(-flat.size // _CHUNK), _BINS, 2))
    _count(len(parts), flat, low, _BINS / (high - low or 1), parts)
    counts, sums = parts.sum(axis=0).T
    return np.linspace(low, high, _BINS + 1), counts, sums


@kernel
def _count(start: int, stop: int, flat: F1, low: float, per_value: float, parts: D3) -> None:
    for part in range(start, stop):
        for value in flat[part * _CHUNK : (part + 1) * _CHUNK]:
            place = (value - low) * per_value
            at = unsigned(int(place) if place < _BINS else _BINS - 1)
            parts[part, at, 0] += 1
            parts[part, at, 1] += place
