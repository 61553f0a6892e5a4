"""Thresholds: given, or by Otsu's method for any number of classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mvatools.core.errors import InputError, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import without_ct_padding
from mvatools.core.messages import warn
from mvatools.kernels.jit import D3, F1, kernel, unsigned
from mvatools.transforms.regrid import mask_on_grid

_MOST_CLASSES = 32
_BINS = 1024
_CHUNK = 1 << 18
_STRAY_SHARE = 2e-5


@dataclass(frozen=True)
class ThresholdResult:
    labels: Image
    thresholds: tuple[float, ...]  # for a series, the medians of its volumes'


def threshold(
    image: Image,
    *,
    at: Literal["otsu"] | float | Sequence[float] = "otsu",
    classes: int | None = None,
    below: bool = False,
    mask: Image | None = None,
) -> ThresholdResult:
    """Split an image, or each volume of a series, by intensity.

    One threshold gives the mask of the voxels above it or, with `below`, of the others. Several
    give classes from 1, by rising intensity. 'otsu' finds the `classes` (2 by default) of least
    variance inside `mask`. Voxels outside it, and those that are not finite, get 0.
    """
    given = _given_levels(at)
    check_range("--classes", classes, 2, _MOST_CLASSES)
    if given and classes not in (None, len(given) + 1):
        raise InputError(f"--at makes {len(given) + 1} classes, but --classes is {classes}; leave that out.")
    classes = len(given) + 1 if given else classes or 2
    if below and classes > 2:
        raise InputError("--below is for one threshold; with several, every class gets a label.")
    chosen = None if mask is None else np.asfortranarray(mask_on_grid(mask, image.grid))
    volumes, levels = [], []
    for each in image.volumes():
        data, usable = each.data, chosen
        if data.dtype.kind == "f" and not (finite := np.isfinite(data)).all():
            usable = finite if chosen is None else finite & chosen
        levels.append(given or otsu_levels(data if usable is None else data.T[usable.T], classes))
        labels = (data <= levels[-1][0] if below else data > levels[-1][0]).view(np.uint8)
        for level in levels[-1][1:]:
            labels += data > level
        if classes > 2:
            labels += 1
        volumes.append(labels if usable is None else labels * usable)
    names = {number: f"class {number}" for number in range(1, classes + 1)} if classes > 2 else {1: "mask"}
    result = replace(image, data=stack_volumes(volumes), labels=names)
    if not result.data.any():
        warn("The mask is empty. 'mva stats' shows the image's range of values.")
    return ThresholdResult(result, tuple(np.median(levels, axis=0).tolist()))


def _given_levels(at: str | float | Sequence[float]) -> list[float]:
    if isinstance(at, str):
        if at != "otsu":
            raise InputError(f"--at is {at!r}; give otsu, a value, or rising values as in 100,200.")
        return []
    levels = np.ravel(at).astype(float)
    if not (0 < len(levels) < _MOST_CLASSES and np.isfinite(levels).all() and (np.diff(levels) > 0).all()):
        raise InputError(f"--at needs 1 to {_MOST_CLASSES - 1} finite values, each above the one before.")
    return levels.tolist()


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

    def merit(first: Array | int, stop: Array | int) -> Array:
        size = count[stop] - count[first]
        return np.where(size > 0, (total[stop] - total[first]) ** 2 / np.maximum(size, 1), -np.inf)

    bins = np.arange(len(count))
    best, choices = merit(0, bins), []
    table = merit(bins, bins[:, None]) if classes > 2 else None
    for _ in range(classes - 2):
        choices.append((table + best).argmax(axis=1))
        best = best[choices[-1]] + merit(choices[-1], bins)
    cuts = [int((best + merit(bins, -1)).argmax())]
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
