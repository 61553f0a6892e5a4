"""A Gaussian mixture of pure tissues, their partial volumes and outliers.

Arrays hold one column a voxel. Intensities are scaled to be near 1.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from mvatools.core.grid import Array

MIXED_STEPS = 6
_BRIGHT_SD = 3.0


@dataclass(frozen=True)
class Mixture:
    """Component c is a blend of the tissues in the shares `blends[c]`; the pure ones come first."""

    blends: Array  # (components, tissues)
    weights: Array  # (components,)
    means: Array  # (tissues, channels)
    covariances: Array  # (tissues, channels, channels)
    stray_density: float = 0.0  # of outliers, anywhere
    bright_density: float = 0.0  # of further outliers, brighter than every tissue in some channel

    @property
    def owners(self) -> Array:
        """(tissues, components): 1 where a component counts as that tissue."""
        return np.eye(self.blends.shape[1], dtype=np.float32)[:, self.blends.argmax(axis=1)]

    @property
    def shares(self) -> Array:
        return self.owners @ self.weights

    def log_densities(self, values: Array) -> Array:
        """The weighted log density of each component: (components, N)."""
        centre = self.means.mean(axis=0)  # keeps the float32 squares small
        means, covariances = self.blends @ self.means - centre, np.tensordot(self.blends, self.covariances, 1)
        precisions = np.linalg.inv(covariances)
        linear = np.einsum("cab,cb->ca", precisions, means)
        constant = 2 * np.log(self.weights + 1e-12) - np.linalg.slogdet(2 * np.pi * covariances)[1]
        terms = np.c_[
            (constant - (linear * means).sum(axis=1)) / 2, linear, -precisions.reshape(len(means), -1) / 2
        ]
        return terms.astype(values.dtype) @ powers(values - centre.astype(values.dtype)[:, None])

    @property
    def least_gap(self) -> float:
        """Between the two closest tissues, in deviations."""
        gaps = (self.means[:, None] - self.means)[np.triu_indices(len(self.means), 1)]
        return float(np.sqrt((gaps @ np.linalg.inv(self.covariances.mean(axis=0)) * gaps).sum(axis=1).min()))

    def is_bright(self, values: Array) -> Array:
        deviations = np.sqrt(np.diagonal(self.covariances, axis1=1, axis2=2))
        return (values > (self.means + _BRIGHT_SD * deviations).max(axis=0)[:, None]).any(axis=0)

    def outlier_densities(self, values: Array) -> Array:
        return np.float32(self.stray_density) + np.float32(self.bright_density) * self.is_bright(values)

    def reordered(self, order: Array) -> "Mixture":
        rows = np.r_[order, len(order) : len(self.weights)]
        return replace(
            self,
            blends=self.blends[rows][:, order],
            weights=self.weights[rows],
            means=self.means[order],
            covariances=self.covariances[order],
        )

    def with_blends_of(self, pair: tuple[int, int], share: float) -> "Mixture":
        """This mixture, with `share` of its weight given to the partial volumes of two more tissues."""
        weights = np.r_[(1 - share) * self.weights, np.full(MIXED_STEPS, share / MIXED_STEPS)]
        return replace(
            self, blends=np.vstack([self.blends, blends_of([pair], len(self.means))]), weights=weights
        )


def blends_of(pairs: Iterable[tuple[int, int]], tissues: int) -> Array:
    pure, steps = np.eye(tissues), (np.arange(MIXED_STEPS) + 0.5) / MIXED_STEPS
    return np.array([(1 - step) * pure[a] + step * pure[b] for a, b in pairs for step in steps])


def powers(values: Array) -> Array:
    """1, the channels, and their products."""
    products = (values[:, None] * values).reshape(len(values) ** 2, values.shape[1])
    return np.concatenate([np.ones_like(values[:1]), values, products])
