"""The Potts prior, by mean field: neighbours prefer the same class."""

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.jit import F1, F2, I1, L1, f32, kernel, unsigned

_SWEEPS = 6
_CHUNK = 4096
_DECIDED = 1e-4


def mean_field(posteriors: Array, mask: Array, couplings: Array) -> Array:
    """Smooth (N, classes) posteriors of the mask's voxels. `couplings` has a weight for each axis."""
    padded = np.pad(mask, 1)
    places = np.flatnonzero(padded)
    rows = np.full(padded.size, len(places), np.int32)  # outside voxels share one last row, of zeros
    rows[places] = np.arange(len(places), dtype=np.int32)
    beliefs = np.concatenate([posteriors, np.zeros_like(posteriors[:1])])
    strides = np.array(padded.strides)
    # Leave alone the voxels that even unanimous neighbours could not sway.
    doubt = np.einsum("nk,nk->n", posteriors, 1 - posteriors)
    places = places[doubt > _DECIDED * np.exp(-2 * couplings.sum())]
    is_red = np.sum(np.unravel_index(places, padded.shape), axis=0) % 2 == 0
    colours = [places[is_red], places[~is_red]]  # no two of one colour touch
    for colour in colours * _SWEEPS:
        _sweep(
            -(-len(colour) // _CHUNK),
            colour,
            rows,
            strides,
            couplings.astype(np.float32),
            posteriors,
            beliefs,
        )
    return beliefs[:-1]


@kernel
def _sweep(
    start: int, stop: int, places: L1, rows: I1, strides: L1, couplings: F1, alone: F2, beliefs: F2
) -> None:
    weights = np.empty(alone.shape[1], np.float32)
    for index in range(start * _CHUNK, min(stop * _CHUNK, len(places))):
        place = places[index]
        row = unsigned(rows[place])
        total = f32(0)
        for label in range(len(weights)):
            support = f32(0)
            for axis in range(3):
                before, after = rows[unsigned(place - strides[axis])], rows[unsigned(place + strides[axis])]
                support += couplings[axis] * (
                    beliefs[unsigned(before), label] + beliefs[unsigned(after), label]
                )
            weights[label] = alone[row, label] * np.exp(support)
            total += weights[label]
        for label in range(len(weights)):
            beliefs[row, label] = weights[label] / total
