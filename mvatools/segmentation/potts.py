"""The Potts prior: neighbours prefer the same class. Beliefs have a row for each voxel of a mask."""

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.options import PottsSolver
from mvatools.kernels.jit import F1, F2, I1, L1, f32, kernel, unsigned

_SWEEPS = {"mean-field": 3, "icm": 10, "graph-cut": 1}
_CHUNK = 4096
_DECIDED = 1e-2


def potts(alone: Array, mask: Array, couplings: Array, solver: PottsSolver) -> Array:
    """The posteriors under the prior, from those of each voxel `alone`. `couplings` has a weight an axis.

    'icm' and 'graph-cut' seek the likeliest labelling, and give the posteriors under its neighbours' labels.
    """
    padded = np.pad(mask, 1)
    places = np.flatnonzero(padded)
    rows = np.full(padded.size, len(places), np.int32)  # outside voxels share one last row, of zeros
    rows[places] = np.arange(len(places), dtype=np.int32)
    strides, couplings = np.array(padded.strides), couplings.astype(np.float32)
    beliefs = np.concatenate([alone, np.zeros_like(alone[:1])])
    hard = solver != "mean-field"
    if hard:
        labels = alone.argmax(axis=1)
        if solver == "graph-cut":
            from mvatools.segmentation.graph_cut import expand

            beside = np.stack([rows[places + step] for step in (*strides, *-strides)])
            labels = expand(-np.log(alone + f32(1e-30)), beside, np.tile(couplings, 2), labels)
        beliefs[:-1] = np.eye(alone.shape[1], dtype=np.float32)[labels]

    def sweep(chosen: Array, out: Array, hard: bool) -> None:
        _sweep(-(-len(chosen) // _CHUNK), chosen, rows, strides, couplings, alone, beliefs, hard, out)

    # Leave alone the voxels that even unanimous neighbours could not sway.
    doubtful = np.einsum("nk,nk->n", alone, 1 - alone) > _DECIDED * np.exp(-2 * couplings.sum())
    odd = [(np.arange(size) % 2).astype(bool) for size in mask.shape]
    is_red = (odd[0][:, None, None] ^ odd[1][:, None] ^ odd[2])[mask]  # no two of one colour touch
    for colour in [places[doubtful & is_red], places[doubtful & ~is_red]] * _SWEEPS[solver]:
        sweep(colour, beliefs, hard)
    if not hard:
        return beliefs[:-1]
    sweep(places, posteriors := np.empty_like(alone), False)
    return posteriors


@kernel
def _sweep(
    start: int,
    stop: int,
    places: L1,
    rows: I1,
    strides: L1,
    couplings: F1,
    alone: F2,
    beliefs: F2,
    hard: bool,
    out: F2,
) -> None:
    weights = np.empty(alone.shape[1], np.float32)
    c0, c1, c2 = couplings[0], couplings[1], couplings[2]
    for index in range(start * _CHUNK, min(stop * _CHUNK, len(places))):
        place = places[index]
        row = unsigned(rows[place])
        a, b = unsigned(rows[unsigned(place - strides[0])]), unsigned(rows[unsigned(place + strides[0])])
        c, d = unsigned(rows[unsigned(place - strides[1])]), unsigned(rows[unsigned(place + strides[1])])
        e, f = unsigned(rows[unsigned(place - strides[2])]), unsigned(rows[unsigned(place + strides[2])])
        total, best = f32(0), 0
        for label in range(len(weights)):
            support = c0 * (beliefs[a, label] + beliefs[b, label]) + c1 * (
                beliefs[c, label] + beliefs[d, label]
            )
            weights[label] = alone[row, label] * np.exp(
                support + c2 * (beliefs[e, label] + beliefs[f, label])
            )
            total += weights[label]
            best = label if weights[label] > weights[best] else best
        for label in range(len(weights)):
            out[row, label] = f32(label == best) if hard else weights[label] / total
