"""Tissue classes by EM, with a bias field, partial volumes and a Potts prior."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_choice, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import bounding_box, subsample
from mvatools.core.labels import BRAIN_TISSUES
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.core.threads import map_threads
from mvatools.kernels.separable import finite_values
from mvatools.segmentation.bias import BiasModel
from mvatools.segmentation.foreground import foreground, has_skull
from mvatools.segmentation.mixture import Mixture, fit_mixture
from mvatools.segmentation.potts import mean_field
from mvatools.transforms.regrid import mask_on_grid, onto_grid

MAX_CLASSES, MAX_CHANNELS = 12, 8
# Where CSF, grey and white matter come in order of rising brightness.
_RANKS = {"t1": [0, 1, 2], "t2": [2, 1, 0], "pd": [2, 1, 0], "flair": [0, 2, 1]}
_SAMPLES = 60_000
_CHUNK = 16_384
_LEAST_CLASS_SHARE, _LEAST_MATTER_SHARE = 1e-4, 0.03


@dataclass(frozen=True)
class TissueClass:
    label: int
    name: str
    mean: float  # of the pure tissue, in the first image after bias correction
    sd: float
    volume_ml: float  # the sum of its fractions
    label_volume_ml: float  # of the voxels that carry its label


@dataclass(frozen=True)
class TissueResult:
    """The four maps are methods, as each is made only on request."""

    labels: Image
    classes: list[TissueClass]
    log_likelihood: list[float]  # a voxel, at each round of EM
    non_positive_voxels: int  # classified, but left out of the bias fit
    probabilities: Callable[[], Image] = field(repr=False)
    fractions: Callable[[], Image] = field(repr=False)
    corrected: Callable[[], Image] = field(repr=False)
    bias_field: Callable[[], Image] = field(repr=False)


@one_blas_thread()
def em_segment(
    images: Image | Sequence[Image],
    *,
    mask: Image | None = None,
    classes: int = options.CLASSES,
    contrast: options.Contrast | None = None,
    mrf: float = options.POTTS_WEIGHT,
    bias: bool = True,
) -> TissueResult:
    """Classify the voxels of one image, or of several aligned channels.

    Classes count from 1 by rising mean of the first image. With its `contrast` they are named: 1 CSF,
    2 grey matter, 3 white matter. `mrf` is the Potts weight. Raises ResultError for an empty class.
    """
    channels = [images] if isinstance(images, Image) else list(images)
    check_range("The number of images", len(channels), 1, MAX_CHANNELS)
    check_range("--classes", classes, 2, MAX_CLASSES)
    check_range("--mrf", mrf, 0, 10)
    if contrast is not None:
        check_choice("contrast", contrast, options.Contrast)
        if classes != len(BRAIN_TISSUES):
            raise InputError(
                "--contrast names three tissues, so it cannot go with another number of --classes."
            )
    layout = Layout.of(channels[0])
    volumes, chosen = _channels_and_mask(channels, mask, layout, need_brain=contrast is not None)
    box = bounding_box(chosen)
    inside = chosen[box]
    values = np.stack([volume[box][inside] for volume in volumes])
    if values.shape[1] < 10 * classes:
        raise InputError(f"The mask holds {values.shape[1]} usable voxels, too few for {classes} classes.")
    non_positive = np.count_nonzero(values[0] <= 0)
    origins, scales = _normalise(values)

    picks = subsample(np.arange(values.shape[1]), _SAMPLES // 2 if values.shape[1] > _SAMPLES else _SAMPLES)
    places = np.unravel_index(np.flatnonzero(inside)[picks], inside.shape)
    model = BiasModel(chosen.shape, box, layout.grid.spacing_mm.round(4)) if bias else None
    ranks = _RANKS[contrast] if contrast else list(range(classes))
    fit = fit_mixture(
        values[:, picks], ranks, model, tuple(index + part.start for index, part in zip(places, box))
    )
    gains = np.ones(len(values), np.float32)
    if model is not None and fit.bias is not None:
        for channel, coefficients in enumerate(fit.bias):
            strength = np.exp(model.log_field(coefficients, box)[inside])
            values[channel] /= strength
            gains[channel] = strength.mean(dtype=np.float64)
    mixture = _in_order(fit.mixture, ranks)

    posteriors = _by_chunks(lambda part: _posteriors(mixture, values[:, part]), values.shape[1])
    if mrf:
        posteriors = mean_field(posteriors, inside, mrf * layout.grid.per_voxel)
    fractions = _by_chunks(
        lambda part: _fractions(mixture, values[:, part], posteriors[part]), values.shape[1]
    )
    winners = posteriors.argmax(axis=1).astype(np.uint8)
    names = BRAIN_TISSUES if contrast else tuple(f"class {number + 1}" for number in range(classes))
    grid, unit = channels[0].grid, float(scales[0] * gains[0])

    def placed(column: Array) -> Array:
        volume = np.zeros(chosen.shape, column.dtype)
        volume[box][inside] = column
        return layout.unpack(volume)

    def series(table: Array) -> Image:
        return Image(stack_volumes([placed(column) for column in table.T]), grid, volume_names=names)

    def bias_field(channel: int) -> Array:
        if model is None or fit.bias is None:
            return np.ones(grid.shape, np.float32)
        logs = model.log_field(fit.bias[channel])
        seen = logs[box][inside]  # a polynomial runs away outside its data
        return layout.unpack(np.exp(logs.clip(seen.min(), seen.max())) / gains[channel])

    def corrected(channel: int) -> Array:
        return (layout.unpack(volumes[channel]) - origins[channel]) / bias_field(channel) + origins[channel]

    counts, sums = np.bincount(winners, minlength=classes), fractions.sum(axis=0, dtype=np.float64)
    result = TissueResult(
        Image(placed(winners + 1), grid, dict(enumerate(names, 1))),
        [
            TissueClass(
                number + 1,
                name,
                float(mixture.means[number, 0]) * unit + float(origins[0]),
                float(mixture.covariances[number, 0, 0]) ** 0.5 * unit,
                float(sums[number]) * grid.voxel_ml,
                int(counts[number]) * grid.voxel_ml,
            )
            for number, name in enumerate(names)
        ],
        [value - float(np.log(scales).sum()) for value in fit.log_likelihood],
        int(non_positive),
        lambda: series(posteriors),
        lambda: series(fractions),
        lambda: Image(stack_volumes([corrected(channel) for channel in range(len(volumes))]), grid),
        lambda: Image(stack_volumes([bias_field(channel) for channel in range(len(volumes))]), grid),
    )
    least = (
        np.where(np.isin(names, BRAIN_TISSUES[1:]), _LEAST_MATTER_SHARE, _LEAST_CLASS_SHARE) * counts.sum()
    )
    if (counts <= least).any():
        raise ResultError(
            f"Hardly any voxel belongs to {names[np.argmin(counts / least)]}. "
            + (
                "Check --contrast, mask out lesions and vessels, or denoise first."
                if contrast
                else "Use fewer --classes."
            ),
            result,
        )
    if contrast and (counts[1:].min() < 0.2 * counts.sum() or counts[0] > 0.35 * counts.sum()):
        shares = ", ".join(f"{name} {count / counts.sum():.0%}" for name, count in zip(names, counts))
        warn(f"These shares are unusual for a brain: {shares}. Check --contrast, and mask out any lesion.")
    return result


def _channels_and_mask(
    channels: list[Image], mask: Image | None, layout: Layout, *, need_brain: bool
) -> tuple[list[Array], Array]:
    volumes = []
    for number, channel in enumerate(channels, 1):
        channel.require_single("image")
        plain = channel.with_data(channel.data)
        volumes.append(layout.pack(onto_grid(plain, layout.source, f"image {number}", np.nan).data))
    if mask is not None:
        chosen = layout.pack(mask_on_grid(mask, layout.source), bool)
    else:
        first, _ = finite_values(volumes[0], "image")
        chosen = foreground(first)
        if need_brain and has_skull(first, chosen, layout.grid):
            raise InputError(
                "The image shows a whole head, whose scalp would be classed as brain. "
                "Give a brain mask with --mask."
            )
    usable = chosen & np.logical_and.reduce([np.isfinite(volume) for volume in volumes])
    if lost := np.count_nonzero(chosen) - np.count_nonzero(usable):
        warn(f"{lost:,} voxels have no finite value in some image; they get label 0.")
    return volumes, usable


def _normalise(values: Array) -> tuple[Array, Array]:
    """Scale each channel, in place, to about 1. Return its origin and scale.

    A bias field multiplies from zero. Where zero was moved, as in z-scores, the low end stands for it.
    """
    origins, scales = np.zeros((2, len(values)), np.float32)
    for channel, row in enumerate(values):
        low, most, high = np.percentile(subsample(row), [0.1, 15, 99])
        if low == high:
            raise InputError(f"Image {channel + 1} is constant in the mask, so it has no classes to find.")
        origins[channel] = low if most < 0 else 0
        scales[channel] = high - origins[channel] if high > origins[channel] else high - low
        row -= origins[channel]
        row /= scales[channel]
        row.clip(-100, 100, out=row)
    return origins, scales


def _in_order(mixture: Mixture, ranks: list[int]) -> Mixture:
    order = mixture.means[:, 0].argsort()[ranks]
    return Mixture(
        mixture.blends[:, order], mixture.weights, mixture.means[order], mixture.covariances[order]
    )


def _by_chunks(function: Callable[[slice], Array], count: int) -> Array:
    return np.concatenate(map_threads(function, [slice(at, at + _CHUNK) for at in range(0, count, _CHUNK)]))


def _relative_densities(mixture: Mixture, values: Array) -> Array:
    logs = mixture.log_densities(values)
    logs -= logs.max(axis=0)
    return np.exp(logs.clip(min=-40, out=logs), out=logs)


def _posteriors(mixture: Mixture, values: Array) -> Array:
    densities = mixture.owners @ _relative_densities(mixture, values)
    return np.ascontiguousarray((densities / densities.sum(axis=0)).T)


def _fractions(mixture: Mixture, values: Array, posteriors: Array) -> Array:
    """Each tissue's expected share, with every class's components scaled to its smoothed posterior."""
    densities, owners = _relative_densities(mixture, values), mixture.owners
    densities *= owners.T @ (posteriors.T / (owners @ densities))
    return densities.T @ mixture.blends.astype(np.float32)
