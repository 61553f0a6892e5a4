"""A small U-Net and its gradient, as matrix products. Arrays are (columns, rows, channels)."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.lib.stride_tricks import as_strided

from mvatools.core.grid import Array

STRIDE = 4  # image columns to one column of the output
_CELL = (STRIDE, 2)
_POOLS = ((2, 2), (2, 2), (2, 2), (1, 2))
_CHANNELS = (16, 32, 48, 48, 48)
BLOCK = (32, 32)  # an input's sides are multiples of these

Weights = Mapping[str, Array]  # each is (inputs + 1, outputs), the bias last


def weight_shapes(boundaries: int) -> dict[str, tuple[int, int]]:
    top = _CHANNELS[0]
    sizes = {"stem": (9 * _CELL[0] * _CELL[1], top), "head": (9 * top, 3 * boundaries + 1)}
    for level, ((across, down), fine, coarse) in enumerate(zip(_POOLS, _CHANNELS, _CHANNELS[1:])):
        sizes[f"down{level}"] = across * down * fine, coarse
        sizes[f"encode{level}"] = 9 * coarse, coarse
        sizes[f"up{level}"] = coarse, across * down * fine
        sizes[f"decode{level}"] = 9 * fine, fine
    return {name: (inputs + 1, outputs) for name, (inputs, outputs) in sizes.items()}


def first_weights(boundaries: int, rng: np.random.Generator) -> dict[str, Array]:
    weights = {}
    for name, shape in weight_shapes(boundaries).items():
        gain = 1.4 if name.startswith(("stem", "down")) else 0.5
        weights[name] = rng.normal(0, gain / np.sqrt(shape[0]), shape).astype(np.float32)
        weights[name][-1] = 0
    return weights


def _fold(x: Array, cell: tuple[int, int]) -> Array:
    """Each cell of pixels becomes one pixel's channels."""
    columns, rows = x.shape[0] // cell[0], x.shape[1] // cell[1]
    return x.reshape(columns, cell[0], rows, -1).swapaxes(1, 2).reshape(columns, rows, -1)


def _unfold(x: Array, cell: tuple[int, int]) -> Array:
    columns, rows = x.shape[:2]
    return x.reshape(columns, rows, cell[0], -1).swapaxes(1, 2).reshape(columns * cell[0], rows * cell[1], -1)


def _patches(x: Array) -> Array:
    """Each pixel's 3x3 neighbourhood, as one row of a matrix."""
    columns, rows, channels = x.shape
    padded = np.zeros((columns + 2, rows + 2, channels), np.float32)
    padded[1:-1, 1:-1] = x
    across, down, item = padded.strides
    windows = as_strided(padded, (columns, rows, 3, 3 * channels), (across, down, across, item))
    return windows.reshape(columns * rows, -1)


class Pass:
    """One run over an image.

    `edges` holds the logits of each boundary's row: (boundaries, columns / STRIDE, rows).
    `layers` holds those of each pair of rows' layer: (boundaries + 1, columns / STRIDE, rows / 2).
    """

    def __init__(self, weights: Weights, image: Array) -> None:
        self._weights = weights
        self._kept: dict[str, tuple[Array, Array | None]] = {}
        x = self._apply("stem", _fold(image[..., None], _CELL))
        skips = []
        for level, pool in enumerate(_POOLS):
            skips.append(x)
            x = self._apply(f"down{level}", _fold(x, pool))
            x = x + self._apply(f"encode{level}", x)
        for level, pool in reversed(list(enumerate(_POOLS))):
            x = skips[level] + _unfold(self._apply(f"up{level}", x, rectify=False), pool)
            x = x + self._apply(f"decode{level}", x)
        out = self._apply("head", x, rectify=False)
        count = out.shape[2] // 3
        self.edges = np.ascontiguousarray(_unfold(out[..., : 2 * count], (1, 2)).transpose(2, 0, 1))
        self.layers = np.ascontiguousarray(out[..., 2 * count :].transpose(2, 0, 1))

    def _apply(self, name: str, x: Array, *, rectify: bool = True) -> Array:
        """A layer is 1x1 or 3x3, as its weights' size says."""
        weights = self._weights[name]
        inputs = x.reshape(-1, x.shape[2]) if len(weights) - 1 == x.shape[2] else _patches(x)
        y = (inputs @ weights[:-1]).reshape(*x.shape[:2], -1)
        y += weights[-1]
        self._kept[name] = x, np.maximum(y, 0, out=y) if rectify else None
        return y

    def gradient(self, by_edges: Array, by_layers: Array) -> dict[str, Array]:
        """A loss's gradient by the weights, from its gradient by the two outputs."""
        found: dict[str, Array] = {}
        back: Callable[[str, Array], Array] = lambda name, slope: self._back(name, slope, found)  # noqa: E731
        by_out = [_fold(by_edges.transpose(1, 2, 0), (1, 2)), by_layers.transpose(1, 2, 0)]
        slope = back("head", np.concatenate(by_out, axis=2))
        skips = []
        for level, pool in enumerate(_POOLS):
            skips.append(slope + back(f"decode{level}", slope))
            slope = back(f"up{level}", _fold(skips[-1], pool))
        for level, pool in reversed(list(enumerate(_POOLS))):
            slope = slope + back(f"encode{level}", slope)
            slope = skips[level] + _unfold(back(f"down{level}", slope), pool)
        back("stem", slope)
        return found

    def _back(self, name: str, slope: Array, found: dict[str, Array]) -> Array:
        (x, rectified), weights = self._kept[name], self._weights[name][:-1]
        slope = slope if rectified is None else slope * (rectified > 0)
        inputs, flat = x.reshape(-1, x.shape[2]), slope.reshape(-1, slope.shape[2])
        if len(weights) == x.shape[2]:
            by_weights, by_input = inputs.T @ flat, flat @ weights.T
        else:  # the slope's patches serve both products, with the taps in reverse
            patches, taps = _patches(slope), weights.reshape(9, x.shape[2], -1)
            by_taps = (inputs.T @ patches).reshape(x.shape[2], 9, -1)
            by_weights = by_taps.swapaxes(0, 1)[::-1].reshape(weights.shape)
            by_input = patches @ taps[::-1].swapaxes(1, 2).reshape(-1, x.shape[2])
        found[name] = np.vstack([by_weights, np.ones(len(flat), np.float32) @ flat])
        return by_input.reshape(x.shape)
