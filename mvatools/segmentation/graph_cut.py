"""The likeliest labelling under a Potts prior, by expansion moves (Boykov, Veksler and Zabih, 2001).

Each move is a minimum cut. The result is exact for two classes.
"""

import numpy as np
from scipy.sparse import csgraph, csr_array

from mvatools.core.grid import Array
from mvatools.core.messages import track

_CYCLES = 3
_STEPS = 1024  # whole-number capacities in the strongest coupling
_PRUNINGS = 8


def expand(costs: Array, beside: Array, couplings: Array, labels: Array) -> Array:
    """Lower the sum of each voxel's cost for its label and of the couplings between unlike neighbours.

    `costs` is (N, classes). `beside` (directions, N) holds each voxel's neighbours, or N where there is none.
    """
    scale = _STEPS / couplings.max()
    weights = np.rint(couplings * scale).astype(np.int32)[:, None]
    costs = np.rint((costs.T * scale).clip(max=2**24)).astype(np.int32)
    labels, unchanged = np.append(labels, -1).astype(np.int8), 0
    for label in track(list(range(len(costs))) * _CYCLES, "Cutting"):
        moved = _move(costs, beside, weights, labels, label)
        labels[moved] = label
        unchanged = 1 if len(moved) else unchanged + 1
        if unchanged == len(costs):
            break
    return labels[:-1]


def _move(costs: Array, beside: Array, weights: Array, labels: Array, label: int) -> Array:
    """The voxels that take `label` in the best move in which each takes it or keeps its own."""
    free = np.flatnonzero(labels[:-1] != label)
    free = free[costs[label, free] - costs[labels[free], free] < weights.sum()]
    for remaining in range(_PRUNINGS, -1, -1):
        node = np.full(len(labels), -1, np.int32)
        node[free] = np.arange(len(free))
        near, own = beside[:, free], labels[free]
        theirs, others = labels[near], node[near]
        linked, alike = others >= 0, theirs == own
        # What the voxel pays for moving, with its neighbours that cannot.
        price = costs[label, free] - costs[own, free]
        price += (weights * (alike & ~linked)).sum(axis=0) - (weights * (theirs == label)).sum(axis=0)
        hopeful = price < (weights * linked).sum(axis=0)
        if hopeful.all() or not remaining:
            break
        free = free[hopeful]
    if not len(free):
        return free
    # Unlike neighbours save their coupling only if both move: half each, and half for parting.
    price = 2 * price - (weights * (linked & ~alike)).sum(axis=0)
    nodes, source, sink = np.arange(len(free)), len(free), len(free) + 1
    tails = np.r_[np.nonzero(linked)[1], np.where(price < 0, source, nodes)]
    heads = np.r_[others[linked], np.where(price < 0, nodes, sink)]
    capacities = np.r_[(weights * (1 + alike))[linked], np.abs(price)].astype(np.int32)
    graph = csr_array((capacities, (tails.astype(np.int32), heads.astype(np.int32))), shape=(sink + 1,) * 2)
    spare = (graph - csgraph.maximum_flow(graph, source, sink).flow) > 0
    return free[csgraph.breadth_first_order(spare, source, return_predecessors=False)[1:]]
