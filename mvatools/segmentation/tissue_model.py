"""From the voxels' values to their classes: the full model, and the baselines."""

from dataclasses import dataclass, replace

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.options import PottsSolver, TissueModel
from mvatools.kernels.separable import box_taps, correlate, fill_gaps
from mvatools.segmentation import baselines, neighbours, posteriors
from mvatools.segmentation.bias_correction import Bias
from mvatools.segmentation.channels import Channels
from mvatools.segmentation.fitting import Fit, Sample, climb, first_fit
from mvatools.segmentation.mixture import Mixture
from mvatools.segmentation.posteriors import Judge
from mvatools.segmentation.potts import potts

_OWN_SHARE = 0.4  # of a noisy voxel's value, against its denoised one; the Potts prior does the rest
_FINE_MM = 1.0  # in larger voxels, neighbours say less of each other
# The chance that a fine voxel between the two extreme classes holds those alone. On a ventricle's wall,
# CSF and white matter blend into the shade of grey matter.
_THIN_MIXED = 0.45
_RIM = 0.03
_HEAVY_NOISE = (0.15, 0.35)  # as a share of the least step between classes


@dataclass(frozen=True)
class Classified:
    """Arrays have a row a voxel."""

    fit: Fit
    bias: Bias
    probabilities: Array
    fractions: Array
    outliers: Array
    noise_sd: float | None = None
    denoised: bool = False


def baseline(channels: Channels, model: TissueModel, ranks: list[int]) -> Classified:
    values = channels.values[:, channels.picks]
    mixture, history = (
        baselines.plain_em(values, len(ranks))
        if model == "em"
        else (baselines.k_means(values, len(ranks)), [])
    )
    mixture = mixture.reordered(mixture.means[:, 0].argsort()[ranks])
    found = Judge(channels.values)(posteriors.probabilities, mixture)
    return Classified(
        Fit(mixture, None, history),
        Bias(channels, None, None),
        found,
        found,
        np.zeros(len(found), np.float32),
    )


def full_model(
    channels: Channels,
    ranks: list[int],
    priors: Array | None,
    *,
    brain: bool,
    bias: bool,
    denoise: bool,
    mrf: float,
    solver: PottsSolver,
) -> Classified:
    """`ranks` has each class's place in order of brightness; `priors` (classes, N), if given, order them."""
    picks, grid = channels.picks, channels.layout.grid
    fineness = min(_FINE_MM / round(grid.finest_mm, 4), 1)
    clean, noise_sd = channels.denoised() if denoise else (channels.values, None)
    denoised = clean is not channels.values
    model = channels.bias_model() if bias else None
    sample = Sample(
        clean[:, picks], model.design if model else None, None if priors is None else priors[:, picks]
    )
    if priors is not None and not brain:
        ranks = np.argsort(priors[:, picks] @ sample.values[0] / priors[:, picks].sum(axis=1)).tolist()
    fit = first_fit(sample, ranks, model, brain=brain)
    mixture = (
        fit.mixture if priors is not None else fit.mixture.reordered(fit.mixture.means[:, 0].argsort()[ranks])
    )
    field = Bias(channels, model, fit.bias)
    values = channels.values / field.strengths
    clean = clean / field.strengths if denoised else values

    # A first labelling shows where each class is pure.
    judge = Judge(clean)
    if priors is None:
        first = judge(posteriors.likeliest, mixture)
    else:
        first = (judge(posteriors.probabilities, mixture) * priors.T).argmax(axis=1).astype(np.uint8) + 1
    first[judge(posteriors.outlier_probability, mixture) > 0.5] = len(ranks) + 1
    labels = channels.in_box(first)
    mixture = replace(
        mixture, means=neighbours.core_means(labels, values, mixture.means, grid.per_voxel, fineness)
    )
    fit = climb(
        Fit(mixture, fit.bias), replace(sample, values=channels.values[:, picks]), model, hold_means=True
    )
    mixture = fit.mixture

    if denoised:
        judge = Judge(np.float32(_OWN_SHARE) * values + np.float32(1 - _OWN_SHARE) * clean)
    found, outliers = judge(posteriors.probabilities, mixture), judge(posteriors.outlier_probability, mixture)
    odd = np.flatnonzero(outliers > 0.5)
    if len(odd):
        found[odd] = _surroundings(channels, found, odd)
    if priors is not None or (mrf and denoised):
        found *= _against_shrinking(mixture) if priors is None else priors.T
        found /= found.sum(axis=1, keepdims=True)
    if mrf:
        found = potts(found, channels.inside, mrf * fineness * grid.per_voxel, solver)
    fractions = (Judge(values) if denoised else judge)(posteriors.blends_by_class, mixture, found)
    if len(ranks) == 3:
        ends = int(mixture.means[:, 0].argmin()), int(mixture.means[:, 0].argmax())
        thin = neighbours.between(labels, ends, grid.per_voxel)
        bridged = mixture.with_blends_of(ends, _THIN_MIXED * fineness**3)
        fractions[thin] = _fractions_under(bridged, mixture, values[:, thin], found[thin])
    fractions[odd] = found[odd]
    return Classified(fit, field, found, fractions, outliers, noise_sd, denoised)


def _fractions_under(other: Mixture, mixture: Mixture, values: Array, found: Array) -> Array:
    """The fractions if `other` held, with the same evidence from priors and neighbours as is in `found`."""
    found = found * posteriors.probabilities(other, values) / posteriors.probabilities(mixture, values)
    return posteriors.weighted(
        posteriors.blends_by_class(other, values), found / found.sum(axis=1, keepdims=True)
    )


def _against_shrinking(mixture: Mixture) -> Array:
    """A factor for each class: in heavy noise the Potts prior eats rare ones, so rarity counts less."""
    power = np.interp(1 / max(mixture.least_gap, 1), _HEAVY_NOISE, [0, 0.5])
    return (mixture.shares**-power).astype(np.float32)


def _surroundings(channels: Channels, probabilities: Array, odd: Array) -> Array:
    """For the `odd` voxels, the classes' shares beyond their own blurred rim, from a grid of half size."""
    places = np.unravel_index(np.flatnonzero(channels.inside)[odd], channels.inside.shape)
    places = tuple(each // 2 for each in places)
    labels = channels.in_box(probabilities.argmax(axis=1).astype(np.uint8) + 1)[::2, ::2, ::2]
    marks = np.zeros(labels.shape, bool)
    marks[places] = True
    known = (labels > 0) & (correlate(marks, [box_taps(1)] * 3) < _RIM)
    around = [fill_gaps(labels == each + 1, known)[places] + 0.05 for each in range(probabilities.shape[1])]
    return np.transpose(around / np.sum(around, axis=0))
