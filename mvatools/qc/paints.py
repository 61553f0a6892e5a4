"""Ways to colour a cut through an image."""

import colorsys
from collections.abc import Callable

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.labels import looks_like_labels
from mvatools.kernels.separable import gaussian
from mvatools.qc.sheet import Cut, grey, window

Paint = Callable[[Cut], Array]
FIRST_COLOURS = {"blue": (60, 120, 255), "green": (70, 200, 90), "sand": (255, 225, 130)}
_PALETTE = np.array(
    [
        *FIRST_COLOURS.values(),
        *(
            np.multiply(colorsys.hsv_to_rgb(0.618 * number % 1, 0.7, 1 - number % 3 / 6), 255)
            for number in range(253)
        ),
    ]
)
RED, CYAN = (255, 60, 40), (40, 230, 255)


def coloured(labels: Image, under: Paint | None = None) -> Paint:
    def paint(cut: Cut) -> Array:
        numbers = np.rint(cut.of(labels, smooth=False)).astype(np.int64)
        colours, base = _PALETTE[(numbers - 1) % len(_PALETTE)], 0 if under is None else under(cut)
        return np.where(
            numbers[..., None] != 0, colours if under is None else 0.6 * colours + 0.4 * base, base
        )

    return paint


def _borders(regions: Array) -> Array:
    padded = np.pad(regions, [(1, 0), (1, 0)], "edge")
    return (regions != padded[:-1, 1:]) | (regions != padded[1:, :-1])


def outlined(under: Paint, regions: Callable[[Cut], Array], colour: tuple[int, int, int]) -> Paint:
    return lambda cut: np.where(_borders(regions(cut))[..., None], colour, under(cut))


def with_edges(under: Paint, other: Image) -> Paint:
    """The ridges of another image's gradient, in red."""

    def paint(cut: Cut) -> Array:
        plane = gaussian(np.pad(cut.of(other), 1, "edge")[None], (0, 2, 2))[0]
        down, right = np.gradient(plane)
        strength = np.hypot(down, right)
        peaks = [
            (strength >= np.roll(strength, 1, axis)) & (strength > np.roll(strength, -1, axis))
            for axis in (0, 1)
        ]
        ridges = np.where(np.abs(down) > np.abs(right), *peaks) & (
            strength > 0.25 * np.percentile(strength, 99)
        )
        return np.where(ridges[1:-1, 1:-1, None], RED, under(cut))

    return paint


def signed(image: Image, limit: float) -> Paint:
    """Blue below 0, red above, and yellow for NaN."""
    missing = image.with_data(np.isnan(image.data))

    def paint(cut: Cut) -> Array:
        level = np.clip(cut.of(image) / limit, -1, 1)[..., None]
        colours = 255 - np.abs(level) * np.where(level > 0, (40, 225, 225), (225, 170, 30))
        return np.where(cut.of(missing, smooth=False)[..., None] > 0, (255, 220, 0), colours)

    return paint


def plain(image: Image) -> Paint:
    return coloured(image) if looks_like_labels(image) else grey(image)


def bulk(image: Image) -> Image:
    return image.with_data(image.data > np.mean(window(image)) / 2)
