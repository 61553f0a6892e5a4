"""k-means, and plain EM from it: a Gaussian for each class, and nothing else."""

from dataclasses import replace

import numpy as np

from mvatools.core.grid import Array
from mvatools.segmentation.mixture import Mixture

_MOST_ROUNDS = 200
_SETTLED = 1e-6
_LEAST_VARIANCE = 1e-6


def nearest_centres(values: Array, levels: Array, rounds: int) -> tuple[Array, Array]:
    """Lloyd's rounds, from `levels` of the first channel. Returns labels, and centres (classes, channels)."""
    labels = np.abs(values[0] - levels[:, None]).argmin(axis=0)
    for remaining in range(rounds, -1, -1):
        members = np.eye(len(levels))[labels]
        sizes = members.sum(axis=0)
        centres = np.where(sizes, values @ members / np.maximum(sizes, 1), levels)
        nearest = np.square(values[:, None] - centres[..., None]).sum(axis=0).argmin(axis=0)
        if not remaining or np.array_equal(nearest, labels):
            break
        labels = nearest
    return labels, centres.T


def k_means(values: Array, classes: int) -> Mixture:
    """As a mixture of equal round Gaussians, whose likeliest class is the nearest centre."""
    low, high = np.percentile(values[0], [0.5, 99.5])
    labels, centres = nearest_centres(
        values, low + (high - low) * (np.arange(classes) + 0.5) / classes, _MOST_ROUNDS
    )
    ball = np.eye(len(values)) * (np.square(values - centres[labels].T).mean() + _LEAST_VARIANCE)
    return Mixture(np.eye(classes), np.full(classes, 1 / classes), centres, np.tile(ball, (classes, 1, 1)))


def plain_em(values: Array, classes: int) -> tuple[Mixture, list[float]]:
    """The mixture, and its log likelihood a voxel at each round."""
    mixture, values = k_means(values, classes), values.astype(np.float64)
    history: list[float] = []
    for _ in range(_MOST_ROUNDS):
        logs = mixture.log_densities(values)
        shares = np.exp(logs - logs.max(axis=0))
        history.append(float(np.mean(np.log(shares.sum(axis=0)) + logs.max(axis=0))))
        if len(history) > 1 and history[-1] - history[-2] < _SETTLED:
            break
        shares = shares / shares.sum(axis=0) + 1e-300
        means = shares @ values.T / shares.sum(axis=1)[:, None]
        variances, axes = np.linalg.eigh(
            [np.atleast_2d(np.cov(values, aweights=each, bias=True)) for each in shares]
        )
        covariances = axes * np.maximum(variances, _LEAST_VARIANCE)[:, None] @ axes.transpose(0, 2, 1)
        mixture = replace(mixture, weights=shares.mean(axis=1), means=means, covariances=covariances)
    return mixture, history
