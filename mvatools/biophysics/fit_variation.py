"""A smooth factor on diffusion, for tumours that spread unevenly along tracts that no tissue map shows."""

import numpy as np

from mvatools.core.grid import Array

REGIONS = 16
MOST_FACTOR = 10.0
_BLEND = 0.35  # the regions' overlap, in tumour radii
_SAMPLES, _ROUNDS = 5000, 10


class Variation:
    """The tumour is split into regions, each with a log factor. They blend, and carry on outwards."""

    def __init__(self, tumour: Array, spacing_mm: Array) -> None:
        places = np.argwhere(tumour) * spacing_mm
        places = places[:: 1 + len(places) // _SAMPLES]
        distances = np.linalg.norm(places - places.mean(axis=0), axis=1)
        radius, centres = max(float(np.percentile(distances, 90)), float(spacing_mm.max())), []
        for _ in range(REGIONS):  # the farthest points start k-means
            centres.append(places[distances.argmax()])
            distances = np.linalg.norm(places[:, None] - centres, axis=2).min(axis=1)
        for _ in range(_ROUNDS):
            owners = np.linalg.norm(places[:, None] - centres, axis=2).argmin(axis=1)
            centres = [
                places[owners == at].mean(axis=0) if at in owners else old for at, old in enumerate(centres)
            ]
        axes = np.ix_(*(np.arange(size) * step for size, step in zip(tumour.shape, spacing_mm)))
        squares = np.array(
            [sum((axis - at) ** 2 for axis, at in zip(axes, each)) for each in centres], np.float32
        )
        weights = np.exp(
            (squares.min(axis=0) - squares).clip(-30 * radius**2 * _BLEND**2) / (_BLEND * radius) ** 2
        )
        weights /= weights.sum(axis=0)
        # The log factor averages 0 in the tumour, so D keeps its meaning there.
        self._bases = weights - weights[:, tumour].mean(axis=1)[:, None, None, None]

    def factors(self, amounts: Array) -> Array:
        limit = np.float32(np.log(MOST_FACTOR))
        logs = np.einsum("r,rijk->ijk", amounts.astype(np.float32), self._bases)
        return np.exp(limit * np.tanh(logs / limit))
