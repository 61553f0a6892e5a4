"""The margin of each candidate, as the best closed path through its polar image."""

import numpy as np

from mvatools.core.grid import Array
from mvatools.detection.masses.film import Film
from mvatools.detection.masses.planes import sample, slope, within

RAYS = np.exp(2j * np.pi * np.arange(48) / 48)
_REACHES = np.geomspace(0.55, 1.8, 21)  # of the proposed radius
_BEND, _STRAY = 0.15, 0.6  # the costs of a step outwards or inwards, and of the squared log of the reach


def area_radii(reaches: Array) -> Array:
    """Of the circles with the outlines' areas."""
    return np.sqrt(np.mean(reaches**2, axis=1))


def outline(film: Film, centres: Array, radii: Array) -> tuple[Array, Array]:
    """Better centres, and the pixels from each to its margin along each of `RAYS`."""
    gradient = slope(film.tissue, 0.8)
    reaches = _trace(gradient, film.usable, centres, radii)
    centroids = centres + 2 / 3 * np.mean(reaches**3 * RAYS, axis=1) / area_radii(reaches) ** 2
    centres = np.where(within(film.usable, centroids), centroids, centres)
    return centres, _trace(gradient, film.usable, centres, area_radii(reaches))


def _trace(gradient: Array, usable: Array, centres: Array, radii: Array) -> Array:
    places = centres[:, None, None] + radii[:, None, None] * RAYS[:, None] * _REACHES
    fall = -(sample(gradient, places) * RAYS[:, None].conj()).real * within(usable, places)
    gain = fall / (2 * np.sqrt(np.mean(fall**2, axis=(1, 2), keepdims=True)) + 1e-12)
    gain = np.tanh(gain) - _STRAY * np.log(_REACHES) ** 2
    steps = np.arange(len(_REACHES))
    bends = _BEND * (steps[:, None] - steps) ** 2
    # Of three laps the middle one is kept, which closes since it no longer feels the ends.
    total, choices = np.zeros_like(gain[:, 0]), []
    for ray in range(3 * len(RAYS)):
        options = total[:, None, :] - bends
        choices.append(options.argmax(axis=2))
        total = options.max(axis=2) + gain[:, ray % len(RAYS)]
    path = [total.argmax(axis=1)]
    for choice in choices[:0:-1]:
        path.append(choice[np.arange(len(centres)), path[-1]])
    lap = _REACHES[np.transpose(path[::-1])[:, len(RAYS) : 2 * len(RAYS)]]
    return radii[:, None] * (np.roll(lap, 1, axis=1) + 2 * lap + np.roll(lap, -1, axis=1)) / 4
