"""Thresholds: given, or by Otsu's method for any number of classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mvatools.core.errors import InputError, check_range
from mvatools.core.image import Image, stack_volumes
from mvatools.core.messages import warn
from mvatools.filters.otsu import otsu_levels
from mvatools.transforms.regrid import mask_on_grid

_MOST_CLASSES = 32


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
