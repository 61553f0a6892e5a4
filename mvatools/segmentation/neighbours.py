"""What the neighbours in a first labelling say of a voxel: it is pure, or mixes the two extreme classes."""

from collections.abc import Iterator

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.intensity import subsample

_DEPTH_VOXELS = 2
_ENOUGH_VOXELS = 100
_THICKEST = 0.45  # neighbours count along axes with this `per_voxel` or more


def _faces(per_voxel: Array) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    """Index pairs that set each voxel beside each of its neighbours."""
    for axis in np.flatnonzero(per_voxel >= _THICKEST):
        before, after = ((slice(None),) * axis + (part,) for part in (slice(None, -1), slice(1, None)))
        yield from ((before, after), (after, before))


def core_means(labels: Array, values: Array, means: Array, per_voxel: Array, fineness: float) -> Array:
    """The median of each class where it is thick. A class that is thin everywhere keeps its entry of `means`.

    A mixture alone cannot tell a skewed run of partial volumes from a shifted class. `labels` count from 1,
    and `values` has a column for each labelled voxel.
    """
    core, means = labels, means.copy()
    # In coarse voxels, a thick place of a middle shade may well be a blend of the others.
    sure = np.where((means[:, 0] > means[:, 0].min()) & (means[:, 0] < means[:, 0].max()), fineness**2, 1)
    for _ in range(_DEPTH_VOXELS):
        agreed = np.ones(labels.shape, bool)
        for own, other in _faces(per_voxel):
            agreed[own] &= core[own] == core[other]
        core = core * agreed
        found = core[labels > 0]
        for number in range(len(means)):
            members = np.flatnonzero(found == number + 1)
            if len(members):
                trust = sure[number] * len(members) / (len(members) + _ENOUGH_VOXELS)
                means[number] += trust * (
                    np.median(values[:, subsample(members, 20_000)], axis=1) - means[number]
                )
    return means


def between(labels: Array, pair: tuple[int, int], per_voxel: Array) -> Array:
    """The columns of the labelled voxels that touch both of two classes, numbered from 0."""
    marks = (labels == pair[0] + 1) + np.uint8(2) * (labels == pair[1] + 1)
    touched = np.zeros_like(marks)
    for own, other in _faces(per_voxel):
        touched[own] |= marks[other]
    return np.flatnonzero(touched[labels > 0] == 3)
