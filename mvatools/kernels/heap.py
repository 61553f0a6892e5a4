"""A binary heap of voxels, the earliest time first. `places` holds where each voxel stands in it."""

import numpy as np

from mvatools.kernels.jit import F1, I1, L1, inline, unsigned


@inline
def push(heap: L1, places: I1, size: int, bits: I1, voxel: int) -> int:
    """Add a voxel to the heap, or move it up. An entry is its time's bits and its index; 1 is the top."""
    entry, at = (np.int64(bits[unsigned(voxel)]) << 32) | voxel, np.int64(places[unsigned(voxel)])
    if at == 0:
        size += 1
        at = np.int64(size)
    while at > 1 and heap[unsigned(at >> 1)] > entry:
        heap[unsigned(at)] = above = heap[unsigned(at >> 1)]
        places[unsigned(above & 0xFFFFFFFF)] = at
        at >>= 1
    heap[unsigned(at)], places[unsigned(voxel)] = entry, at
    return size


@inline
def pop(heap: L1, places: I1, size: int) -> int:
    """Remove the earliest voxel from a heap of `size`, and return it."""
    voxel, last, at = heap[1] & 0xFFFFFFFF, heap[unsigned(size)], 1
    while 2 * at < size:
        child = 2 * at + (heap[unsigned(2 * at + 1)] < heap[unsigned(2 * at)])
        below = heap[unsigned(child)]
        if below >= last:
            break
        heap[unsigned(at)], places[unsigned(below & 0xFFFFFFFF)] = below, at
        at = child
    heap[unsigned(at)], places[unsigned(last & 0xFFFFFFFF)] = last, at
    return voxel


@inline
def push_finite(heap: L1, places: I1, trial: F1) -> int:
    size, bits = 0, trial.view(np.int32)
    for voxel in range(len(trial)):
        if trial[voxel] < np.inf:
            size = push(heap, places, size, bits, voxel)
    return size
