"""Agreement between two label maps."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from mvatools.core.grid import Array, Grid
from mvatools.core.messages import warn
from mvatools.core.threads import map_threads


@dataclass(frozen=True)
class LabelScore:
    """Distances are between the centres of surface voxels, and None if either map lacks the label."""

    label: int
    name: str | None
    dice: float
    jaccard: float
    hausdorff_mm: float | None
    hd95_mm: float | None  # the larger of the two directed 95th percentiles
    mean_surface_mm: float | None  # over both surfaces' voxels
    truth_ml: float
    found_ml: float


def label_scores(truth: Array, found: Array, grid: Grid, names: dict[int, str]) -> list[LabelScore]:
    """Score each non-zero label of two packed arrays on `grid`."""
    in_truth, in_found, in_both = (_counts(each[each != 0]) for each in (truth, found, truth[truth == found]))
    surfaces = map_threads(lambda labels: _surfaces(labels, grid), [truth, found])

    def score(label: int) -> LabelScore:
        sizes, shared = (in_truth.get(label, 0), in_found.get(label, 0)), in_both.get(label, 0)
        largest = most = mean = None
        if all(label in each for each in surfaces):
            first, second = (each[label] for each in surfaces)
            gaps = [
                cKDTree(target, balanced_tree=False, compact_nodes=False).query(points)[0]
                for points, target in ((first, second), (second, first))
            ]
            largest = max(float(each.max()) for each in gaps)
            most = max(float(np.percentile(each, 95)) for each in gaps)
            mean = float(np.concatenate(gaps).mean())
        dice, jaccard = 2 * shared / sum(sizes), shared / (sum(sizes) - shared)
        volumes = sizes[0] * grid.voxel_ml, sizes[1] * grid.voxel_ml
        return LabelScore(label, names.get(label), dice, jaccard, largest, most, mean, *volumes)

    if lone := sorted(in_truth.keys() ^ in_found.keys()):
        listed = ", ".join(map(str, lone[:10])) + (", ..." if len(lone) > 10 else "")
        warn(f"Only one of the maps has label {listed}; there Dice is 0 and the distances are null.")
    return map_threads(score, sorted(in_truth.keys() | in_found.keys()))


def _counts(labels: Array) -> dict[int, int]:
    values, counts = np.unique(labels.astype(np.int32), return_counts=True)
    return dict(zip(values.tolist(), counts.tolist()))


def _surfaces(labels: Array, grid: Grid) -> dict[int, Array]:
    """For each label, the world points of its voxels that have a face on another label or the border."""
    exposed = np.zeros(labels.shape, bool)
    for axis in np.flatnonzero(grid.extended):
        along, marks = np.moveaxis(labels, axis, 0), np.moveaxis(exposed, axis, 0)
        differs = along[1:] != along[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
        marks[[0, -1]] = True
    places = np.flatnonzero(exposed & (labels != 0))
    places = places[np.argsort(labels.ravel()[places], kind="stable")]
    values, firsts = np.unique(labels.ravel()[places], return_index=True)
    points = grid.to_world(np.stack(np.unravel_index(places, labels.shape), axis=1))
    return dict(zip(values.tolist(), np.split(points, firsts[1:])))
