"""Plain facts about an array's values: its padding, its background, its extent."""

from typing import Any

import numpy as np

from mvatools.core.grid import Array, Box

AIR_HU = -1000.0
_PADDED_SHARE_OF_BORDER = 0.25


def subsample(values: Array, count: int = 200_000) -> Array:
    """About `count` values, evenly spread. The stride shares no factor with the array's size."""
    flat = values.ravel(order="K")
    stride = max(1, flat.size // count)
    while np.gcd(stride, flat.size) > 1:
        stride += 1
    return flat[::stride]


def _border(volume: Array) -> Array:
    faces = [np.moveaxis(volume, axis, 0)[[0, -1]] for axis, size in enumerate(volume.shape) if size > 1]
    return np.concatenate([face.ravel() for face in faces or [volume]])


def background_value(volume: Array) -> float:
    """What lies beyond a scan: 0, unless its surroundings are clearly negative, as in CT and z-scores."""
    border, sample = (each[np.isfinite(each)] for each in (_border(volume), subsample(volume, 20_000)))
    if not border.size or not sample.size or border.min() >= 0:
        return 0.0
    if shows_air_in_hounsfield(sample):
        return AIR_HU
    low, middle, high = np.percentile(border, [25, 50, 75])
    return float(middle) if middle < -(high - low) - 0.1 * sample.std() else 0.0


def shows_air_in_hounsfield(volume: Array) -> bool:
    return bool(np.mean(np.abs(subsample(volume) - np.float32(AIR_HU)) < 60) > 0.03)


def without_ct_padding(volume: Array) -> Array:
    """CT scanners fill the corners with values far below air's; this raises them to it."""
    if volume.min() < 1.1 * AIR_HU and shows_air_in_hounsfield(volume):
        return np.where(volume < 1.1 * AIR_HU, np.float32(AIR_HU), volume)
    return volume


def padding_value(volume: Array) -> float | None:
    """The constant that surrounds a stripped or padded scan (zero, or its minimum), if there is one."""
    border = _border(volume)
    for value in (0.0, float(border.min())):
        if np.mean(border == value) >= _PADDED_SHARE_OF_BORDER:
            return value
    return None


def bounding_box(mask: Array, margin: Array | int = 0) -> Box:
    """The box around the true voxels of a 3D mask and a margin; the whole array if there are none."""
    plane = np.asarray(mask.any(axis=0))
    hits: list[Any] = [mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0)]
    return tuple(
        slice(max(int(hit.argmax()) - extra, 0), len(hit) - max(int(hit[::-1].argmax()) - extra, 0))
        for hit, extra in zip(hits, np.broadcast_to(margin, 3).tolist())
    )
