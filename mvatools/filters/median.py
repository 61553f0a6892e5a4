"""The median filter, by a sorting network, whose comparisons run along whole rows."""

from functools import cache

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.kernels.jit import F3, L2, kernel, unsigned

MAX_WINDOW_VOXELS = 1331
_TILE = 128


def median(volume: Array, radii: list[int]) -> Array:
    """Over a box that reaches `radii` voxels each way, repeating the border voxels."""
    window = np.argwhere(np.ones([2 * radius + 1 for radius in radii]))
    if len(window) > MAX_WINDOW_VOXELS:
        raise InputError(f"The median's window would hold over {MAX_WINDOW_VOXELS} voxels; lower --scale.")
    padded = np.pad(volume, [(radii[0],) * 2, (radii[1],) * 2, (radii[2],) * 2], "edge")
    out = np.empty_like(volume)
    _select(out.shape[0] * out.shape[1], padded, np.ascontiguousarray(window), _network(len(window)), out)
    return out


@cache
def _network(count: int) -> Array:
    """The comparisons of Batcher's merge exchange on which the middle element depends."""
    pairs = []
    top = stride = 2 ** max((count - 1).bit_length() - 1, 0)
    while stride:
        span, wanted, gap = top, 0, stride
        while gap:
            pairs += [(low, low + gap) for low in range(count - gap) if low & stride == wanted]
            span, wanted, gap = span // 2, stride, span - stride
        stride //= 2
    needed, kept = {count // 2}, []
    for pair in reversed(pairs):
        if needed.intersection(pair):
            needed.update(pair)
            kept.append(pair)
    return np.array(kept[::-1], np.int64).reshape(-1, 2)


@kernel
def _select(start: int, stop: int, padded: F3, window: L2, network: L2, out: F3) -> None:
    wires = np.zeros(len(window) * _TILE, np.float32)
    for row in range(start, stop):
        i, j = divmod(row, out.shape[1])
        for first in range(0, out.shape[2], _TILE):
            count = min(_TILE, out.shape[2] - first)
            for wire in range(len(window)):
                a, b, c = (
                    unsigned(i + window[wire, 0]),
                    unsigned(j + window[wire, 1]),
                    first + window[wire, 2],
                )
                for x in range(count):
                    wires[unsigned(wire * _TILE + x)] = padded[a, b, unsigned(c + x)]
            for pair in range(len(network)):
                low, high = network[pair, 0] * _TILE, network[pair, 1] * _TILE
                for x in range(_TILE):
                    p, q = wires[unsigned(low + x)], wires[unsigned(high + x)]
                    wires[unsigned(low + x)], wires[unsigned(high + x)] = (
                        (p if p < q else q),
                        (q if p < q else p),
                    )
            for x in range(count):
                out[i, j, unsigned(first + x)] = wires[unsigned(len(window) // 2 * _TILE + x)]
