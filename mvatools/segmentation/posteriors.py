"""A fitted mixture's verdict on every voxel. Results have a row a voxel."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.threads import map_threads
from mvatools.segmentation.mixture import Mixture

_CHUNK = 32_768
_LEVELS, _RANGE = 2**14, (-1.0, 3.0)
_BEYOND = 0.01  # the share of values past that range at which they may be a class

Verdict = Callable[[Mixture, Array], Array]


def _relative_densities(mixture: Mixture, values: Array) -> Array:
    logs = mixture.log_densities(values)
    logs -= logs.max(axis=0)
    return np.exp(logs.clip(min=-40, out=logs), out=logs)


def probabilities(mixture: Mixture, values: Array) -> Array:
    densities = mixture.owners @ _relative_densities(mixture, values)
    return np.ascontiguousarray((densities / densities.sum(axis=0)).T)


def likeliest(mixture: Mixture, values: Array) -> Array:
    """The label, from 1."""
    return probabilities(mixture, values).argmax(axis=1).astype(np.uint8) + 1


def outlier_probability(mixture: Mixture, values: Array) -> Array:
    """Only bright voxels count: other strays are partial volumes with air, bone or a third tissue."""
    density = np.exp(mixture.log_densities(values).clip(min=-60)).sum(axis=0)
    outliers = mixture.outlier_densities(values)
    return outliers / (outliers + density) * mixture.is_bright(values)


def blends_by_class(mixture: Mixture, values: Array) -> Array:
    """(N, class, tissue): each tissue's expected share of a voxel, if the voxel has that class."""
    densities, owners = _relative_densities(mixture, values), mixture.owners
    densities /= owners.T @ (owners @ densities)
    owned = (owners.T[:, :, None] * mixture.blends[:, None]).astype(np.float32)
    return np.tensordot(densities.T, owned, 1)


class Judge:
    """Passes verdicts on `values`, in chunks. One channel is looked up in a table of its levels."""

    def __init__(self, values: Array) -> None:
        self._values, self._codes = values, None
        if len(values) == 1 and values.size > _LEVELS:
            scaled = (values[0] - _RANGE[0]) * np.float32((_LEVELS - 1) / np.ptp(_RANGE)) + 0.5
            if len(scaled) - np.count_nonzero((scaled >= 0) & (scaled < _LEVELS)) < _BEYOND * len(scaled):
                self._codes = scaled.clip(0, _LEVELS - 1, out=scaled).astype(np.intp)

    def __call__(self, verdict: Verdict, mixture: Mixture, weights: Array | None = None) -> Array:
        """With `weights`, a row a voxel, the verdict's second axis is summed under them."""
        rule, codes, count = partial(verdict, mixture), self._codes, self._values.shape[1]
        table = rule(
            self._values[:, :1] if codes is None else np.linspace(*_RANGE, _LEVELS, dtype=np.float32)[None]
        )
        out = np.empty((count, *table.shape[1 if weights is None else 2 :]), table.dtype)

        def fill(part: slice) -> None:
            found = rule(self._values[:, part]) if codes is None else table.take(codes[part], axis=0)
            out[part] = found if weights is None else weighted(found, weights[part])

        map_threads(fill, [slice(at, at + _CHUNK) for at in range(0, count, _CHUNK)])
        return out


def weighted(blends: Array, weights: Array) -> Array:
    return np.einsum("nk,nkt->nt", weights, blends)
