"""em-segment: which voxels to classify, what the classes are called, and the maps that come out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_choice, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import shows_air_in_hounsfield
from mvatools.core.labels import BRAIN_TISSUES
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.kernels.separable import finite_values
from mvatools.segmentation.channels import MAX_CHANNELS, Channels, packed_channels
from mvatools.segmentation.foreground import foreground, is_whole_head
from mvatools.segmentation.priors import MAX_CLASSES, Priors, normalised
from mvatools.segmentation.tissue_checks import RANKS, TissueClass, fault_in
from mvatools.segmentation.tissue_model import Classified, baseline, full_model
from mvatools.transforms.regrid import mask_on_grid

_HEAD_COVER = (0.3, 0.7)  # the share of a head that its brain takes
_MANY_OUTLIERS = 0.01


@dataclass(frozen=True)
class TissueResult:
    """The maps are methods, as each is made only on request."""

    labels: Image
    classes: list[TissueClass]
    log_likelihood: list[float]  # a voxel, at each round of EM
    non_positive_voxels: int  # classified, but left out of the bias fit
    outlier_ml: float  # of the voxels that fit no class, and are labelled as their surroundings
    noise_sd: float | None  # of the first image, if it was measured
    denoised: bool
    brain_masked: bool  # the scan was a whole head, in which `brain_mask` found the brain
    probabilities: Callable[[], Image] = field(repr=False)
    fractions: Callable[[], Image] = field(repr=False)
    outliers: Callable[[], Image] = field(repr=False)
    corrected: Callable[[], Image] = field(repr=False)
    bias_field: Callable[[], Image] = field(repr=False)


@one_blas_thread()
def em_segment(
    images: Image | Sequence[Image],
    *,
    mask: Image | None = None,
    classes: int | None = None,
    contrast: options.Contrast | None = None,
    priors: Image | None = None,
    atlas: Image | None = None,
    tissues: Sequence[int] | None = None,
    model: options.TissueModel = options.TISSUE_MODEL,
    mrf: float = options.POTTS_WEIGHT,
    solver: options.PottsSolver = options.POTTS_SOLVER,
    bias: bool = True,
    denoise: bool = True,
) -> TissueResult:
    """Classify the voxels of one image, or of several aligned channels, into `classes` (3, or the priors').

    Classes count from 1 by rising mean of the first image. With its `contrast`, or a brain's `priors`, they
    are named: 1 CSF, 2 grey matter, 3 white matter. `priors` are probabilities or labels, among which
    `tissues` picks out those three; if they lie on an `atlas` image, that is registered first. `mrf` is the
    Potts weight. The models 'em' and 'k-means' use each voxel's value alone. To name the tissues of a
    whole head without a `mask`, it finds the brain first.
    Raises ResultError for an empty class, or tissues that cannot be a brain's.
    """
    scans = [images] if isinstance(images, Image) else list(images)
    check_range("The number of images", len(scans), 1, MAX_CHANNELS)
    check_range("--classes", classes, 2, MAX_CLASSES)
    check_range("--mrf", mrf, 0, 10)
    check_choice("model", model, options.TissueModel)
    check_choice("solver", solver, options.PottsSolver)
    if priors is None and (atlas is not None or tissues is not None):
        raise InputError("An atlas and --tissues need priors; give --priors FILE or --atlas IMAGE,PRIORS.")
    if priors is not None and model != "full":
        raise InputError(f"--model {model} uses each voxel's value alone, so it cannot take priors.")
    known = None if priors is None else Priors.read(priors, classes, tissues)
    names = _names(classes, contrast, known)
    brain, layout = names == BRAIN_TISSUES, Layout.of(scans[0])
    volumes = packed_channels(scans, layout)
    chosen = (
        _default_mask(volumes[0], layout, brain)
        if mask is None
        else layout.pack(mask_on_grid(mask, layout.source), bool)
    )
    masked = False
    if chosen is None and (known is None or (atlas and not _is_head(atlas))):
        from mvatools.segmentation.contours.brain import brain_mask

        try:
            chosen, masked = layout.pack(brain_mask(scans[0]).mask.data, bool), True
        except (InputError, ResultError) as error:
            raise InputError(
                f"The image is no bare brain, so it was taken for a whole head. {error} Or give --mask."
            ) from error
    if known and atlas:
        known = known.registered(atlas, scans[0], None if chosen is None else layout.unpack(chosen))
    maps = known.packed(layout) if known else None
    if maps is not None and mask is None:
        reached = maps.sum(axis=0) > 0.5
        if chosen is None or (brain and _HEAD_COVER[0] < reached[chosen].mean() < _HEAD_COVER[1]):
            chosen = reached
    assert chosen is not None
    channels = Channels(volumes, chosen, layout, 10 * len(names))
    ranks = RANKS[contrast] if contrast and not known else list(range(len(names)))
    if model != "full":
        found = baseline(channels, model, ranks)
    else:
        found = full_model(
            channels,
            ranks,
            None if maps is None else normalised(np.stack([channels.columns(each) for each in maps])),
            brain=brain,
            bias=bias and not shows_air_in_hounsfield(volumes[0]),
            denoise=denoise,
            mrf=mrf,
            solver=solver,
        )
    result = _result(channels, found, names, masked)
    if fault := fault_in(
        result.classes, result.labels, contrast, np.inf if known else found.fit.mixture.least_gap
    ):
        raise ResultError(fault, result)
    if result.outlier_ml > _MANY_OUTLIERS * channels.count * layout.source.voxel_ml:
        warn(
            f"{result.outlier_ml:.3g} ml fit no class, as lesions and vessels do, and are labelled as their "
            "surroundings. --outliers writes where."
        )
    return result


def _names(classes: int | None, contrast: options.Contrast | None, priors: Priors | None) -> tuple[str, ...]:
    names = (
        priors.names if priors else tuple(f"class {each + 1}" for each in range(classes or options.CLASSES))
    )
    if contrast is None:
        return names
    check_choice("contrast", contrast, options.Contrast)
    if len(names) != len(BRAIN_TISSUES):
        raise InputError("--contrast names three tissues, so it cannot go with another number of --classes.")
    return BRAIN_TISSUES


def _default_mask(volume: Array, layout: Layout, brain: bool) -> Array | None:
    """The object, or None if that should be a brain and is a whole head."""
    volume, _ = finite_values(volume, "image")
    chosen = foreground(volume)
    return None if brain and is_whole_head(volume, chosen, layout.grid) else chosen


def _is_head(atlas: Image) -> bool:
    atlas.require_single("atlas")
    layout = Layout.of(atlas)
    return _default_mask(layout.pack(atlas.data), layout, True) is None


def _result(channels: Channels, found: Classified, names: tuple[str, ...], masked: bool) -> TissueResult:
    grid, mixture, bias = channels.layout.source, found.fit.mixture, found.bias
    unit, winners = (
        float(channels.scales[0] * bias.gains[0]),
        found.probabilities.argmax(axis=1).astype(np.uint8),
    )
    counts = np.bincount(winners, minlength=len(names))
    every = range(len(channels.volumes))

    def series(table: Array) -> Image:
        return Image(
            stack_volumes([channels.on_grid(column) for column in table.T]), grid, volume_names=names
        )

    def corrected(channel: int) -> Array:
        return bias.corrected([channels.layout.unpack(channels.volumes[channel])], channel)[0]

    return TissueResult(
        Image(channels.on_grid(winners + 1), grid, dict(enumerate(names, 1))),
        [
            TissueClass(
                number + 1,
                name,
                float(mixture.means[number, 0]) * unit + float(channels.origins[0]),
                float(mixture.covariances[number, 0, 0]) ** 0.5 * unit,
                float(found.fractions[:, number].sum(dtype=np.float64)) * grid.voxel_ml,
                int(counts[number]) * grid.voxel_ml,
            )
            for number, name in enumerate(names)
        ],
        [value - float(np.log(channels.scales).sum()) for value in found.fit.log_likelihood],
        channels.non_positive,
        np.count_nonzero(found.outliers > 0.5) * grid.voxel_ml,
        found.noise_sd,
        found.denoised,
        masked,
        lambda: series(found.probabilities),
        lambda: series(found.fractions),
        lambda: Image(channels.on_grid(found.outliers), grid),
        lambda: Image(stack_volumes([corrected(channel) for channel in every]), grid),
        lambda: Image(stack_volumes([bias.field(channel) for channel in every]), grid),
    )
