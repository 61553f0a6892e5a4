"""Random forests and nearest neighbours: from a table of features to each class's share of the vote."""

from typing import Any

import numpy as np

from mvatools.core.blas import one_blas_thread
from mvatools.core.classifier import Forest, Neighbours
from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.threads import map_threads, thread_count
from mvatools.kernels.jit import F1, F2, I1, f32, kernel, unsigned

_LEAF_VOXELS = 5
_BLOCK = 4096
_WALKS = 8  # at once, so that one's wait for memory is another's turn
_DIMENSIONS = 6
_SEARCH_SLACK = 2.0  # a neighbour may be up to 1 + this times as far as the true one
_LEVELS = 16


def forest_trainer(trees: int, seed: int) -> Any:
    try:
        from sklearn.ensemble import RandomForestClassifier
    except ImportError as error:
        raise InputError(
            "Training a forest needs scikit-learn: pip install 'mvatools[forest]'. Or use --method knn."
        ) from error
    return RandomForestClassifier(
        trees, min_samples_leaf=_LEAF_VOXELS, random_state=seed % 2**32, n_jobs=thread_count()
    )


def plain_forest(fitted: Any) -> Forest:
    """scikit-learn's trees as arrays, stored level by level so that two siblings are adjacent."""
    roots, parts, nodes, leaves = [], [], 0, 0
    for tree in (each.tree_ for each in fitted.estimators_):
        levels, children = [np.zeros(1, int)], np.stack([tree.children_left, tree.children_right], 1)
        while levels[-1].size:
            below = children[levels[-1]].ravel()
            levels.append(below[below >= 0])
        order = np.concatenate(levels)
        leaf = tree.children_left[order] < 0
        child = np.where(leaf, leaves + np.cumsum(leaf) - 1, nodes + 2 * np.cumsum(~leaf) - 1)
        threshold = tree.threshold[order].astype(np.float32)
        # Rounding down keeps each float32 feature on the side that it was trained on.
        threshold = np.where(
            threshold > tree.threshold[order], np.nextafter(threshold, f32(-np.inf)), threshold
        )
        shares = tree.value[order[leaf], 0]
        parts.append(
            (np.where(leaf, -1, tree.feature[order]), threshold, child, shares / shares.sum(1)[:, None])
        )
        roots.append(nodes)
        nodes, leaves = nodes + len(order), leaves + len(shares)
    types = (np.int32, np.float32, np.int32, np.float32)
    return Forest(
        np.array(roots, np.int32),
        *(np.concatenate(each).astype(kind) for each, kind in zip(zip(*parts), types)),
    )


@one_blas_thread()
def fit_neighbours(features: Array, classes: Array, count: int) -> Neighbours:
    """Weigh each feature by what it says of the class, and keep the directions in which they vary most."""
    weights = np.array([_information(column, classes) for column in features.T])
    weights /= np.maximum(features.std(axis=0, dtype=np.float64), 1e-12)
    directions = np.linalg.eigh(np.cov(features * weights, rowvar=False))[1][:, ::-1][:, :_DIMENSIONS]
    projection = np.ascontiguousarray(weights[:, None] * directions, np.float32)
    voters = np.array(min(count, len(classes)), np.int32)
    return Neighbours(projection, features @ projection, classes.astype(np.int32), voters)


def _information(feature: Array, classes: Array) -> float:
    """The square root of the mutual information."""
    levels = np.searchsorted(np.quantile(feature, np.arange(1, _LEVELS) / _LEVELS), feature)
    joint = np.bincount(classes * _LEVELS + levels, minlength=(classes.max() + 1) * _LEVELS) / len(classes)
    joint = joint.reshape(-1, _LEVELS)
    apart = np.outer(joint.sum(axis=1), joint.sum(axis=0))[joint > 0]
    return float(np.sqrt(max(joint[joint > 0] @ np.log(joint[joint > 0] / apart), 0)))


@one_blas_thread()
def vote(rule: Forest | Neighbours, features: Array, classes: int) -> Array:
    """Shares of shape (voxels, classes)."""
    shares = np.zeros((len(features), classes), np.float32)
    if isinstance(rule, Forest):
        _walk(-(-len(features) // _BLOCK), features, *vars(rule).values(), shares)
        return shares
    from scipy.spatial import cKDTree

    tree, count = cKDTree(rule.points, leafsize=24), int(rule.count)

    def count_votes(first: int) -> None:
        part = slice(first, first + _BLOCK)
        nearest = tree.query(features[part] @ rule.projection, count, eps=_SEARCH_SLACK)[1].reshape(-1, count)
        cells = np.arange(len(nearest))[:, None] * classes + rule.classes[nearest]
        shares[part] = (
            np.bincount(cells.ravel(), minlength=len(nearest) * classes).reshape(-1, classes) / count
        )

    map_threads(count_votes, range(0, len(features), _BLOCK))
    return shares


@kernel
def _walk(
    start: int, stop: int, features: F2, roots: I1, feature: I1, threshold: F1, child: I1, shares: F2, out: F2
) -> None:
    """Each unit is a block of voxels, which goes through one tree at a time."""
    at, weight = np.empty(_WALKS, np.int32), f32(1 / len(roots))
    for block in range(start, stop):
        end = min((block + 1) * _BLOCK, len(features))
        for root in roots:
            for first in range(block * _BLOCK, end, _WALKS):
                count, moving = min(_WALKS, end - first), True
                at[:] = root
                while moving:
                    moving = False
                    for walk in range(count):
                        node = unsigned(at[walk])
                        asked = feature[node]
                        over = features[unsigned(first + walk), unsigned(max(asked, 0))] > threshold[node]
                        at[walk] += (asked >= 0) * (child[node] + over - at[walk])
                        moving |= asked >= 0
                for walk in range(count):
                    leaf = unsigned(child[unsigned(at[walk])])
                    for each in range(out.shape[1]):
                        out[unsigned(first + walk), each] += weight * shares[leaf, each]
