"""Fitting the mixture and its bias field by EM, on a sample of the voxels."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.intensity import subsample
from mvatools.core.messages import track
from mvatools.core.threads import map_threads
from mvatools.segmentation.baselines import nearest_centres
from mvatools.segmentation.bias import BiasModel
from mvatools.segmentation.mixture import MIXED_STEPS, Mixture, blends_of, powers
from mvatools.segmentation.posteriors import probabilities

_MOST_ROUNDS = 60
_TRIAL_SAMPLES, _TRIAL_ROUNDS = 5000, 40
_SETTLED = 3e-5
_LEAST_SD = 0.005  # of the spread of all the data
_STRAY_SHARE, _BRIGHT_SHARES = 1e-3, (1e-3, 0.15)
_EVENNESS = 0.005
_LEAST_MATTER = 0.2
_POOLING = 0.4  # how far each covariance is drawn towards their mean, so that no class swallows another


@dataclass(frozen=True)
class Sample:
    """Some voxels, a column each: their channels, the bias field's terms there, and their priors."""

    values: Array
    design: Array | None
    priors: Array | None

    def corrected(self, bias: Array | None) -> Array:
        if bias is None or self.design is None:
            return self.values
        return self.values * np.exp(-bias.astype(np.float32) @ self.design)

    def thinned(self, count: int) -> "Sample":
        few = subsample(np.arange(self.values.shape[1]), count)
        values, design, priors = self.values, self.design, self.priors
        return Sample(values[:, few], *(None if each is None else each[:, few] for each in (design, priors)))


@dataclass(frozen=True)
class Fit:
    mixture: Mixture
    bias: Array | None = None  # (channels, terms)
    log_likelihood: list[float] = field(default_factory=list)  # a voxel, at each round


def first_fit(sample: Sample, chain: list[int], bias: BiasModel | None, *, brain: bool) -> Fit:
    """Fit tissues whose neighbours in `chain` share voxels.

    Without priors they are numbered by rising first channel, and as EM finds a local optimum, several starts
    are tried on a few of the samples. In a `brain`, the chain's last two are the bulk.
    """
    few = sample.thinned(_TRIAL_SAMPLES)
    flat = None if bias is None else np.zeros((len(few.values), len(bias.penalty)))
    starts = [
        _start(few.values, centres, chain)
        for centres in _centres(few, len(chain), bright_is_csf=brain and chain[0] > 0)
    ]
    trials = map_threads(lambda start: climb(Fit(start, flat), few, bias, _TRIAL_ROUNDS, quiet=True), starts)

    def plausible(fit: Fit) -> tuple[bool, bool]:
        """A brain has much of both matters, and the first channel tells them apart."""
        mixture, matters = fit.mixture, chain[1:]
        apart = np.ptp(mixture.means[matters, 0]) ** 2 > mixture.covariances[matters, 0, 0].mean()
        return not brain or mixture.shares[matters].min() > _LEAST_MATTER, not brain or apart

    def merit(fit: Fit) -> tuple[tuple[bool, bool], float]:
        """The likelihood, with a slight preference for even classes, to settle near ties in heavy noise."""
        return plausible(fit), fit.log_likelihood[-1] + _EVENNESS * float(np.log(fit.mixture.shares).sum())

    best = climb(max(trials, key=merit), sample, bias)
    if not brain or len(few.values) == 1 or few.priors is not None:
        return best
    # A lesion that stands out in another channel may have taken a class. Let the first channel guide the fit.
    alone = first_fit(replace(sample, values=sample.values[:1]), chain, bias, brain=brain)
    guide = probabilities(alone.mixture, sample.corrected(alone.bias)[:1]).T + np.float32(0.001)
    return (
        first_fit(replace(sample, priors=guide), chain, bias, brain=brain) if all(plausible(alone)) else best
    )


def _centres(sample: Sample, count: int, *, bright_is_csf: bool) -> Iterator[Array]:
    """The priors' means. Else classes of equal range refined by k-means, a small one at either end, and
    ones that leave the brightest voxels out."""
    low, high = np.percentile(sample.values, [0.5, 99.5], axis=1)
    span = np.maximum(high - low, 1e-9)
    scaled = ((sample.values.T - low) / span).clip(0, 1).T
    if sample.priors is not None:
        sure = sample.priors**3
        yield low + span * (sure @ scaled.T) / sure.sum(axis=1)[:, None]
        return
    even = (np.arange(count) + 0.5) / count
    uneven = np.r_[0.03, 0.15 + 0.85 * (np.arange(count - 1) + 0.5) / (count - 1)]
    centres = nearest_centres(scaled, even, 15)[1]
    yield low + span * centres[centres[:, 0].argsort()]
    for shares in (uneven, 1 - uneven[::-1], 0.88 * uneven)[: 2 if bright_is_csf else 3]:
        levels = np.quantile(scaled[0], shares)
        labels = nearest_centres(scaled, levels, 0)[0]
        centres = np.array(
            [
                np.median(scaled[:, labels == each if each in labels else slice(None)], axis=1)
                for each in range(count)
            ]
        )
        centres[:, 0] = np.where(np.diff(levels).all(), levels, even)
        yield low + span * centres


def _start(values: Array, means: Array, chain: list[int]) -> Mixture:
    count, mixed = len(chain), blends_of(itertools.pairwise(chain), len(chain))
    misses = values - means[np.square(values[:, None] - means.T[..., None]).sum(axis=0).argmin(axis=0)].T
    typical = np.percentile(np.abs(misses), 85, axis=1)[:, None]
    scatter = np.atleast_2d(np.cov(misses.clip(-2 * typical, 2 * typical))) + _floor(values)
    weights = np.r_[np.full(count, 0.7 / count), np.full(len(mixed), 0.3 / len(mixed))]
    return Mixture(
        np.vstack([np.eye(count), mixed]),
        weights,
        means,
        np.tile(scatter, (count, 1, 1)),
        *np.array([_STRAY_SHARE, 0.02]) / _spread(values).prod(),
    )


def _spread(values: Array) -> Array:
    return np.maximum(np.ptp(np.percentile(values, [0.5, 99.5], axis=1), axis=0), 1e-3)


def _floor(values: Array) -> Array:
    return np.diag((_LEAST_SD * _spread(values)) ** 2)


def climb(
    fit: Fit,
    sample: Sample,
    bias: BiasModel | None,
    rounds: int = _MOST_ROUNDS,
    *,
    hold_means: bool = False,
    quiet: bool = False,
) -> Fit:
    """Rounds of EM. With `hold_means`, the bias field is held too, and the likelihood never falls."""
    floor, volume = _floor(sample.values), _spread(sample.values).prod()
    mixture, logs, design, history = fit.mixture, fit.bias, sample.design, list[float]()
    weights_only = False
    for _ in range(rounds) if quiet else track(range(rounds), "Fitting tissues"):
        if logs is not None and design is not None:
            # A geometric mean of 1 leaves the likelihood's Jacobian at 1.
            logs = logs - np.outer(logs @ design.mean(axis=1, dtype=np.float64), np.arange(len(design)) == 0)
        values = sample.corrected(logs)
        shares, exposure = np.exp(mixture.log_densities(values).clip(min=-60)), 1.0
        if sample.priors is not None:
            local = sample.priors / (mixture.shares @ sample.priors).astype(np.float32)
            shares *= mixture.owners.T @ local
            exposure = local.mean(axis=1, dtype=np.float64) @ mixture.owners
        shares *= np.float32(1 - (mixture.stray_density + mixture.bright_density) * volume)
        total = shares.sum(axis=0) + (outliers := mixture.outlier_densities(values))
        likelihood = float(np.log(total).mean(dtype=np.float64))
        if hold_means and history and likelihood < history[-1]:
            if weights_only:
                break
            # Pooling has begun to cost more than it gains; the weights alone can still improve.
            mixture, weights_only = replace(fit.mixture, weights=mixture.weights), True
            continue
        history.append(likelihood)
        fit, moved = Fit(mixture, logs, history), np.abs(mixture.means - fit.mixture.means).max()
        if len(history) > 5 and max(moved, abs(history[-1] - history[-2])) < _SETTLED:
            break
        shares /= total
        bright = np.mean((outliers - np.float32(mixture.stray_density)) / total, dtype=np.float64)
        mixture = _updated(mixture, shares, values, exposure, floor, hold_means)
        mixture = replace(mixture, bright_density=float(np.clip(bright, *_BRIGHT_SHARES) / volume))
        if weights_only:
            mixture = replace(fit.mixture, weights=mixture.weights)
        if bias is not None and logs is not None and design is not None and not hold_means:
            logs = logs + _bias_step(mixture, shares, values, design, bias, logs)
    return fit


def _updated(
    mixture: Mixture, shares: Array, values: Array, exposure: Array | float, floor: Array, hold_means: bool
) -> Mixture:
    """The M step. `exposure` is how much the priors already favour each component."""
    (tissues, channels), blends = mixture.means.shape, mixture.blends
    centre = mixture.means.mean(axis=0)
    sums = (shares @ powers(values - centre.astype(np.float32)[:, None]).T).astype(np.float64)
    counts, firsts = sums[:, 0] + 1e-6, sums[:, 1 : 1 + channels]
    seconds = sums[:, 1 + channels :].reshape(-1, channels, channels)
    weights = counts / exposure
    # The blends of one pair of tissues are equally likely.
    weights[tissues:] = weights[tissues:].reshape(-1, MIXED_STEPS).mean(axis=1).repeat(MIXED_STEPS)
    means = mixture.means - centre
    if not hold_means:
        precisions = np.linalg.inv(np.tensordot(blends, mixture.covariances, 1))
        normal = np.einsum("c,ck,cl,cab->kalb", counts, blends, blends, precisions).reshape(means.size, -1)
        means = np.linalg.solve(normal, np.einsum("ck,cab,cb->ka", blends, precisions, firsts).ravel())
        means = means.reshape(tissues, channels)
    own = blends @ means
    cross = firsts[:, :, None] * own[:, None, :]
    scatter = (
        seconds - cross - cross.transpose(0, 2, 1) + counts[:, None, None] * own[:, :, None] * own[:, None, :]
    )
    separate = np.tensordot(blends.T, scatter, 1) / (blends.T @ counts)[:, None, None]
    covariances = (1 - _POOLING) * separate + _POOLING * scatter.sum(axis=0) / counts.sum() + floor
    return replace(mixture, weights=weights / weights.sum(), means=means + centre, covariances=covariances)


def _bias_step(
    mixture: Mixture, shares: Array, values: Array, design: Array, bias: BiasModel, current: Array
) -> Array:
    """A Gauss-Newton step on each channel's log field, from the positive voxels of pure tissue."""
    steps, penalty = np.zeros_like(current), bias.penalty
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
            # The cleaner the classes, the freer the field.
            prior = penalty * min(len(row) / total, bias.most_roughness)
            slope = design @ (strength * row - weight) / total - prior @ current[channel]
            steps[channel] = np.linalg.solve(normal + prior + 1e-4 * np.eye(len(penalty)), slope)
    return steps
