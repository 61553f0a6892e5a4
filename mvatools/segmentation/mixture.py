"""A Gaussian mixture of pure tissues, their partial volumes and outliers, fitted with its bias by EM.

Arrays hold one column a voxel. Intensities are scaled to be near 1.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.intensity import subsample
from mvatools.core.messages import track
from mvatools.segmentation.bias import BiasModel

_MIXED_STEPS = 6
_MOST_ROUNDS = 60
_TRIAL_SAMPLES, _TRIAL_ROUNDS = 5000, 40
_SETTLED = 2e-5
_LEAST_SD = 0.005  # of the spread of all the data
_OUTLIER_SHARE = 1e-3
_EVENNESS = 0.005
_POOLING = 0.4  # how far each covariance is drawn towards their mean, so that no class swallows another


@dataclass
class Mixture:
    """Component c is a blend of the tissues in the shares `blends[c]`; the pure ones come first."""

    blends: Array  # (components, tissues)
    weights: Array  # (components,)
    means: Array  # (tissues, channels)
    covariances: Array  # (tissues, channels, channels)

    @property
    def owners(self) -> Array:
        """(tissues, components): 1 where a component counts as that tissue."""
        return np.eye(self.blends.shape[1], dtype=np.float32)[:, self.blends.argmax(axis=1)]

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
        return terms.astype(np.float32) @ _powers(values - centre.astype(np.float32)[:, None])


def _powers(values: Array) -> Array:
    """1, the channels, and their products."""
    products = (values[:, None] * values).reshape(-1, values.shape[1])
    return np.concatenate([np.ones_like(values[:1]), values, products])


@dataclass
class Fit:
    mixture: Mixture
    bias: Array | None  # (channels, terms)
    log_likelihood: list[float]  # a voxel, at each round


def fit_mixture(values: Array, chain: list[int], bias: BiasModel | None, voxels: tuple[Array, ...]) -> Fit:
    """Fit tissues, numbered by rising first channel, to `values` of shape (channels, N).

    Neighbours in `chain` share voxels. `voxels` are the samples' indices, for the bias field.
    EM finds a local optimum, so it is tried from several starts on a few of the samples.
    """
    few = subsample(np.arange(values.shape[1]), _TRIAL_SAMPLES)
    trials = []
    for mixture in _starts(values[:, few], chain):
        trials.append(Fit(mixture, None if bias is None else np.zeros((len(values), len(bias.penalty))), []))
        _climb(trials[-1], values[:, few], bias, tuple(index[few] for index in voxels), _TRIAL_ROUNDS)
    best = max(trials, key=_merit)
    best.log_likelihood = []
    _climb(best, values, bias, voxels, _MOST_ROUNDS)
    return best


def _merit(fit: Fit) -> float:
    """The likelihood, with a slight preference for even classes, to settle near ties in heavy noise."""
    return fit.log_likelihood[-1] + _EVENNESS * float(np.log(fit.mixture.owners @ fit.mixture.weights).sum())


def _climb(fit: Fit, values: Array, bias: BiasModel | None, voxels: tuple[Array, ...], rounds: int) -> None:
    mixture, history = fit.mixture, fit.log_likelihood
    spread = np.maximum(np.ptp(np.percentile(values, [0.5, 99.5], axis=1), axis=0), 1e-3)
    floor, outlier = np.diag((_LEAST_SD * spread) ** 2), np.float32(_OUTLIER_SHARE / spread.prod())
    mixture.covariances += floor
    design = np.empty((0, 1)) if bias is None else bias.design(voxels)
    middle = design.mean(axis=1, dtype=np.float64)
    for _ in track(range(rounds), "Fitting tissues"):
        corrected = values
        if fit.bias is not None:
            fit.bias[:, 0] -= fit.bias @ middle  # a geometric mean of 1 leaves the likelihood's Jacobian at 1
            corrected = values * np.exp(-fit.bias.astype(np.float32) @ design)
        shares = np.exp(mixture.log_densities(corrected).clip(min=-60))
        total = shares.sum(axis=0) + outlier
        shares /= total
        history.append(float(np.log(total).mean(dtype=np.float64)))
        if len(history) > 5 and abs(history[-1] - history[-2]) < _SETTLED:
            break
        _update(mixture, shares, corrected, floor)
        if bias is not None and fit.bias is not None:
            fit.bias += _bias_step(mixture, shares, corrected, design, bias.penalty, fit.bias)


def _starts(values: Array, chain: list[int]) -> Iterator[Mixture]:
    """Classes of equal range, refined by k-means; then a small class at either end, as CSF is."""
    count = len(chain)
    low, high = np.percentile(values, [0.5, 99.5], axis=1)[..., None]
    clipped = values.clip(low, high)
    scaled = (clipped - low) / np.maximum(high - low, 1e-9)
    even = (np.arange(count) + 0.5) / count
    pure = np.eye(count)
    steps = (np.arange(_MIXED_STEPS) + 0.5) / _MIXED_STEPS
    mixed = [(1 - step) * pure[a] + step * pure[b] for a, b in itertools.pairwise(chain) for step in steps]
    weights = np.r_[np.full(count, 0.7 / count), np.full(len(mixed), 0.3 / len(mixed))]
    uneven = np.r_[0.03, 0.15 + 0.85 * (np.arange(count - 1) + 0.5) / (count - 1)]
    for levels, rounds in (
        (even, 15),
        (np.quantile(scaled[0], uneven), 0),
        (np.quantile(scaled[0], 1 - uneven[::-1]), 0),
    ):
        labels = np.abs(scaled[0] - levels[:, None]).argmin(axis=0)
        for remaining in range(rounds, -1, -1):
            sizes = pure[labels].sum(axis=0)
            centres = np.where(sizes, scaled @ pure[labels] / np.maximum(sizes, 1), even)
            if remaining:
                labels = np.square(scaled[:, None] - centres[..., None]).sum(axis=0).argmin(axis=0)
        if not rounds:
            centres[0] = np.where(sizes, levels, even)
        means = (low + centres * (high - low)).T
        scatter = np.atleast_2d(np.cov(clipped - means[labels].T))
        yield Mixture(
            np.vstack([pure, mixed]), weights, means[means[:, 0].argsort()], np.tile(scatter, (count, 1, 1))
        )


def _update(mixture: Mixture, shares: Array, values: Array, floor: Array) -> None:
    tissues, channels = mixture.means.shape
    centre = mixture.means.mean(axis=0)
    sums = (shares @ _powers(values - centre.astype(np.float32)[:, None]).T).astype(np.float64)
    counts, firsts = sums[:, 0] + 1e-6, sums[:, 1 : 1 + channels]
    seconds = sums[:, 1 + channels :].reshape(-1, channels, channels)
    blends = mixture.blends

    # The blends of one pair of tissues are equally likely.
    mixture.weights = counts / counts.sum()
    mixture.weights[tissues:] = (
        mixture.weights[tissues:].reshape(-1, _MIXED_STEPS).mean(axis=1).repeat(_MIXED_STEPS)
    )

    precisions = np.linalg.inv(np.tensordot(blends, mixture.covariances, 1))
    normal = np.einsum("c,ck,cl,cab->kalb", counts, blends, blends, precisions).reshape(
        tissues * channels, -1
    )
    means = np.linalg.solve(normal, np.einsum("ck,cab,cb->ka", blends, precisions, firsts).ravel())
    means = means.reshape(tissues, channels)
    mixture.means = means + centre

    own = blends @ means
    cross = firsts[:, :, None] * own[:, None, :]
    scatter = (
        seconds - cross - cross.transpose(0, 2, 1) + counts[:, None, None] * own[:, :, None] * own[:, None, :]
    )
    separate = np.tensordot(blends.T, scatter, 1) / (blends.T @ counts)[:, None, None]
    mixture.covariances = (1 - _POOLING) * separate + _POOLING * scatter.sum(axis=0) / counts.sum() + floor


def _bias_step(
    mixture: Mixture, shares: Array, values: Array, design: Array, penalty: Array, current: Array
) -> Array:
    """A Gauss-Newton step on each channel's log field, from the positive voxels of pure tissue."""
    steps = np.zeros_like(current)
    pure = shares[: len(mixture.means)]
    for channel, row in enumerate(values):
        means = mixture.means[:, channel].clip(min=0)
        precisions = 1 / mixture.covariances[:, channel, channel]
        strength, weight = (
            np.array([means * precisions, means**2 * precisions], np.float32) @ pure * (row > 0)
        )
        total = float(weight.sum(dtype=np.float64))
        if total > 0:
            normal = (
                (design[:, ::4] * weight[::4]) @ design[:, ::4].T / max(float(weight[::4].sum()), total / 8)
            )
            prior = penalty * len(row) / total  # the cleaner the classes, the freer the field
            slope = design @ (strength * row - weight) / total - prior @ current[channel]
            steps[channel] = np.linalg.solve(normal + prior + 1e-4 * np.eye(len(penalty)), slope)
    return steps
