"""Giving an aligned atlas the target's intensities. `places` are the flat indices that matter."""

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.intensity import subsample
from mvatools.kernels.separable import gaussian, resize

_SHADES = 32


def matched(image: Array, target: Array, places: Array) -> Array:
    """`target` is standardised already."""
    return _levelled(_in_contrast_of(target, standardised(image, places), places), target)


def standardised(volume: Array, places: Array) -> Array:
    sample = volume.ravel()[subsample(places)].astype(np.float64)
    return (volume - np.float32(sample.mean())) / np.float32(sample.std() or 1)


def _in_contrast_of(target: Array, image: Array, places: Array) -> Array:
    """The image or, if its details run against the target's, the target's usual value for each of its own."""
    places = subsample(places)
    first, second = (each.ravel()[places] for each in (target, image))
    details = [
        values - gaussian(each, 2).ravel()[places] for values, each in ((first, target), (second, image))
    ]
    if np.mean(details[0] * details[1] > 0) > 0.5 or len(places) < 10 * _SHADES:
        return image
    groups = np.array_split(np.argsort(second, kind="stable"), _SHADES)
    shades = [[np.median(values[group]) for group in groups] for values in (second, first)]
    return np.interp(image, shades[0], shades[1])


def _levelled(image: Array, target: Array) -> Array:
    """The image with the target's mean and deviation around each place, which undoes both bias fields."""
    small = [-(-size // 4) for size in target.shape]
    means, squares = (
        gaussian(np.stack([resize(each**power, small, box=True) for each in (image, target)]), 2)
        for power in (1, 2)
    )
    deviations = np.sqrt((squares - means**2).clip(0) + np.float32(0.01))
    gain = deviations[1] / deviations[0]
    return image * resize(gain, target.shape) + resize(means[1] - gain * means[0], target.shape)
