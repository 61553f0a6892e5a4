"""Training crops, bent, swollen and shaded at random so that a few eyes stand for many."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvatools.core.grid import Array
from mvatools.detection.oct.network import BLOCK, STRIDE

_COLUMNS = 192
_MARGIN_ROWS = 16
_WHOLE_DEPTH_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Example:
    """A levelled B-scan (columns, rows), and its boundaries' rows (columns, boundaries)."""

    scan: Array
    traced: Array  # NaN where untraced
    filled: Array


class Crops:
    """Half are centred on any traced column, and half where the layers' thicknesses are most unusual."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._places = [(each, column) for each in examples for column in range(len(each.scan))]
        traced = np.concatenate([np.isfinite(each.traced).any(axis=1) for each in examples])
        thickness = np.diff(np.concatenate([each.filled for each in examples]))
        oddness = traced * (((thickness - np.median(thickness[traced], axis=0)) ** 2).sum(axis=1) + 1)
        self._chances = np.cumsum(traced / traced.sum() + oddness / oddness.sum())

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """A crop, and its boundaries' rows as (boundaries, columns / STRIDE)."""
        place = np.searchsorted(self._chances, rng.random() * self._chances[-1], side="right")
        example, column = self._places[place]
        return _crop(example, column + rng.uniform(-40, 40), rng)


def _crop(example: Example, centre: float, rng: np.random.Generator) -> tuple[Array, Array]:
    width, depth = example.scan.shape
    across = np.arange(_COLUMNS) - (_COLUMNS - 1) / 2
    columns = np.rint(centre + across * rng.choice([-1, 1]) * np.exp(rng.uniform(-0.3, 0.3))).astype(int)
    columns = np.abs(width - 1 - np.abs(width - 1 - np.abs(columns))).clip(max=width - 1)  # mirrored ends
    heights = example.filled[columns].astype(np.float32)

    swellings = []
    for _ in range(rng.choice(3, p=[0.5, 0.3, 0.2]) * (heights.shape[1] > 1)):
        layer = rng.integers(1, heights.shape[1])
        thickness = np.maximum(heights[:, layer] - heights[:, layer - 1], 0.5)
        bump = np.cos(np.clip((across - rng.uniform(-90, 90)) / rng.uniform(20, 150), -1, 1) * np.pi / 2) ** 2
        lift = (bump * thickness * np.expm1(rng.uniform(-0.7, 1.0))).clip(max=60).astype(np.float32)
        swellings.append((heights[:, layer, None].copy(), thickness[:, None], lift[:, None]))
        heights[:, :layer] -= lift[:, None]

    zoom = np.exp(rng.uniform(-0.15, 0.15))
    wave = rng.normal(0, 2) * np.sin(across / rng.uniform(15, 50) + rng.uniform(0, 7))
    offset = (rng.normal(0, 0.12) * across + wave)[:, None]
    heights = zoom * heights + offset
    span = np.ptp(heights)
    wanted = depth if rng.random() < _WHOLE_DEPTH_SHARE else 0
    rows = -int(-max(wanted, span + 2 * _MARGIN_ROWS) // BLOCK[1]) * BLOCK[1]
    top = heights.min() - rng.uniform(0.2, 0.8) * (rows - span)
    source = (np.arange(rows, dtype=np.float32) + (top - offset).astype(np.float32)) / np.float32(zoom)
    for floor, thickness, lift in reversed(swellings):
        source += lift * np.clip((floor - source) / (thickness + lift), 0, 1)

    source = source.clip(0, depth - 1.001)
    above = source.astype(np.int32)
    part, above = source - above.astype(np.float32), above + (columns * depth)[:, None]
    pixels = example.scan.ravel()
    crop = pixels[above] * (1 - part) + pixels[above + 1] * part
    truth = np.where(np.isfinite(example.traced[columns]), heights - top, np.nan)
    middles = truth.reshape(-1, STRIDE, truth.shape[1])[:, STRIDE // 2 - 1 : STRIDE // 2 + 1].mean(axis=1)
    return _shaded(crop, across, rng), middles.T.astype(np.float32)


def _shaded(crop: Array, across: Array, rng: np.random.Generator) -> Array:
    """Another contrast, a vessel's shadow, fading with depth, and more noise."""
    crop = np.sign(crop) * np.abs(crop) ** np.float32(np.exp(rng.uniform(-0.3, 0.3)))
    gain = np.exp(rng.normal(0, 0.17) + rng.normal(0, 0.001) * across)
    if rng.random() < 0.3:
        gain *= 1 - rng.uniform(0, 0.7) * np.exp(
            -(((across - rng.uniform(-90, 90)) / rng.uniform(2, 12)) ** 2)
        )
    fading = np.exp(rng.normal(0, 0.15) * np.linspace(-1, 1, crop.shape[1]))
    crop *= gain.astype(np.float32)[:, None] * fading.astype(np.float32)
    if rng.random() < 0.5:
        crop += (rng.random(crop.shape, np.float32) - 0.5) * rng.uniform(0, 0.35)
    return crop + rng.normal(0, 0.03)
