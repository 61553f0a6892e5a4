"""Learning labels from labelled scans, voxel by voxel, and labelling new scans."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mvatools.core import options
from mvatools.core.classifier import MOST_NEIGHBOURS, Classifier, Recipe
from mvatools.core.errors import InputError, ResultError, check_choice, check_positive, check_range
from mvatools.core.grid import Array, check_size
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import shows_air_in_hounsfield
from mvatools.core.labels import label_values
from mvatools.core.messages import track, warn
from mvatools.filters.morphology import as_regions
from mvatools.segmentation import learners
from mvatools.segmentation.voxel_features import Scan
from mvatools.transforms.regrid import onto_grid

Channels = Image | Sequence[Image]

_SCALES_VOXELS = (1, 2, 4)
_MOST_SCALES, _MOST_CLASSES, _MOST_TREES, _MOST_SAMPLES = 8, 64, 500, 2_000_000
_MOST_SHARES = 2**31  # trees x samples x classes, which bounds a forest's size
_LEAST_SHARE = 0.02  # of a scan's samples, for each class that has so many voxels
_LEAST_COVERED = 0.9
_SIZE_RATIO = 1.6
_UNLIKE = 0.35  # of the range between the first and last decile


@dataclass(frozen=True)
class ClassVolume:
    label: int
    name: str
    volume_ml: float


@dataclass(frozen=True)
class Classified:
    labels: Image
    classes: tuple[ClassVolume, ...]
    confidence: float  # the winning class's mean share of the vote
    _scan: Scan = field(repr=False)
    _shares: Array = field(repr=False)

    def probabilities(self) -> Image:
        """Each class's share of the vote, as a series. It is 0 outside the classified voxels."""
        check_size((*self.labels.grid.shape, len(self.classes)), "The probabilities")
        volumes = [_spread(self._scan, column) for column in self._shares.T]
        names = tuple(each.name for each in self.classes)
        return Image(stack_volumes(volumes), self.labels.grid, volume_names=names)


def classify_train(
    examples: Sequence[tuple[Channels, Image]],
    *,
    masks: Sequence[Image] | None = None,
    method: options.ClassifierMethod = options.CLASSIFIER_METHOD,
    scales_mm: Sequence[float] | None = None,
    position: bool = True,
    normalise: options.Normalisation = "auto",
    sparse: bool = False,
    samples: int = options.TRAINING_SAMPLES,
    trees: int = options.TREES,
    neighbours: int = options.NEIGHBOURS,
    seed: int = options.SEED,
) -> Classifier:
    """Learn from pairs of a scan (an image, or its channels) and its labels.

    It draws `samples` voxels from the masks, or else from all but the scans' background. There
    label 0 is a class like the others, unless `sparse` says that it means unlabelled. Intensities
    are normalised scan by scan, except under 'none' and, under 'auto', for CT.
    """
    check_choice("method", method, options.ClassifierMethod)
    check_choice("normalise", normalise, options.Normalisation)
    check_range("--samples", samples, 100, _MOST_SAMPLES)
    check_range("--trees", trees, 1, _MOST_TREES)
    check_range("--neighbours", neighbours, 1, MOST_NEIGHBOURS)
    check_range("--seed", seed, 0)
    scans = [_listed(channels) for channels, _ in examples]
    recipe = _recipe(scans, scales_mm, normalise, position)
    if masks and len(masks) != len(scans):
        raise InputError(f"There are {len(scans)} scans and {len(masks)} masks; give --mask once for each.")
    trainer = learners.forest_trainer(trees, seed) if method == "forest" else None
    rng, tables, answers, sizes, signatures = np.random.default_rng(seed), [], [], [], []
    names: dict[int, str] = {}
    for number in track(range(len(scans)), "Measuring features"):
        scan = Scan.of(scans[number], masks[number] if masks else None, recipe)
        role = f"label map of scan {number + 1}"
        examples[number][1].require_single(role)
        truth = onto_grid(as_regions(examples[number][1], role), scan.layout.source, role)
        for value, name in (truth.labels or {}).items():
            if names.setdefault(value, name) != name:
                warn(f"The label maps name label {value} differently; check that they share a numbering.")
        labels = scan.layout.pack(truth.data, np.int32)
        _check_cover(labels != 0, scan.region, role, masked=bool(masks))
        places = _draw(labels, scan.region, sparse, -(-samples // len(scans)), rng, role)
        tables.append(scan.features(recipe, places))
        answers.append(labels.ravel()[places])
        sizes.append(scan.region_ml)
        signatures.append(scan.signature())
    values, classes, counts = np.unique(np.concatenate(answers), return_inverse=True, return_counts=True)
    if not 2 <= len(values) <= _MOST_CLASSES:
        raise InputError(f"The labels hold {len(values)} classes; a classifier needs 2 to {_MOST_CLASSES}.")
    features = np.concatenate(tables)
    if trainer is not None and trees * len(features) * len(values) > _MOST_SHARES:
        raise InputError("That forest would be too large; lower --trees or --samples.")
    return Classifier(
        recipe,
        tuple(values.tolist()),
        {value: names.get(value, f"label {value}") for value in values.tolist() if value},
        tuple(counts.tolist()),
        bool(masks),
        scans[0][0].grid.is_slice,
        tuple(sizes),
        np.array(signatures),
        learners.fit_neighbours(features, classes, neighbours)
        if trainer is None
        else learners.plain_forest(trainer.fit(features, classes)),
    )


def _listed(channels: Channels) -> list[Image]:
    return [channels] if isinstance(channels, Image) else list(channels)


def _recipe(
    scans: list[list[Image]],
    scales_mm: Sequence[float] | None,
    normalise: options.Normalisation,
    position: bool,
) -> Recipe:
    if not scans or not scans[0] or len({(len(each), each[0].grid.is_slice) for each in scans if each}) != 1:
        raise InputError(
            "Give one or more scans, all with the same number of channels, and all 2D or all 3D."
        )
    if scales_mm is None:
        voxel_mm = np.median([each[0].grid.finest_mm for each in scans])
        scales_mm = (voxel_mm * np.array(_SCALES_VOXELS)).round(4).tolist()
    if not 1 <= len(scales_mm) <= _MOST_SCALES:
        raise InputError(f"--scales has {len(scales_mm)} values; give 1 to {_MOST_SCALES}.")
    for scale in scales_mm:
        check_positive("--scales", scale)
    if normalise == "auto":
        normalise = (
            "none"
            if all(shows_air_in_hounsfield(one.data) for each in scans for one in each)
            else "quantiles"
        )
    return Recipe(len(scans[0]), tuple(map(float, scales_mm)), normalise == "quantiles", position)


def _check_cover(labelled: Array, region: Array, role: str, *, masked: bool) -> None:
    covered = np.count_nonzero(labelled & region) / (np.count_nonzero(labelled) or 1)
    if not covered:
        raise InputError(f"The {role} marks no voxel of the scan or its mask. Check them with 'mva view'.")
    if covered < _LEAST_COVERED and not masked:
        warn(f"{1 - covered:.0%} of the {role} lies in the scan's background; give --mask to learn it too.")


def _draw(
    labels: Array, region: Array, sparse: bool, count: int, rng: np.random.Generator, role: str
) -> Array:
    """About `count` flat indices. Classes keep their proportions, but a rare one gets more."""
    places = np.flatnonzero(region & (labels != 0) if sparse else region)
    found = labels.ravel()[places]
    values, sizes = np.unique(found, return_counts=True)
    if len(values) > _MOST_CLASSES:
        raise InputError(f"The {role} holds {len(values)} classes; merge them into {_MOST_CLASSES} at most.")
    wanted = np.minimum(sizes, np.ceil(count * np.maximum(sizes / sizes.sum(), _LEAST_SHARE))).astype(int)
    return np.concatenate(
        [rng.choice(places[found == value], size, replace=False) for value, size in zip(values, wanted)]
    )


def classify_apply(image: Channels, model: Classifier, *, mask: Image | None = None) -> Classified:
    """Label a scan (an image, or its channels in the order of training), within `mask` or its foreground."""
    channels = _listed(image)
    if len(channels) != model.recipe.channels:
        raise InputError(
            f"The model was trained on {model.recipe.channels} channels, and is given {len(channels)}."
        )
    grid = channels[0].grid
    if grid.is_slice != model.planar:
        raise InputError(f"The model was trained on {3 - model.planar}D images; train another for this one.")
    if model.masked and mask is None:
        warn("The model was trained inside masks. Unless this scan is cut to the same region, give --mask.")
    scan = Scan.of(channels, mask, model.recipe)
    shares = learners.vote(
        model.rule, scan.features(model.recipe, np.flatnonzero(scan.region)), len(model.values)
    )
    winners = shares.argmax(axis=1)
    labels = Image(_spread(scan, np.array(model.values, np.int32)[winners]), grid, dict(model.names))
    volumes = np.bincount(winners, minlength=len(model.values)) * grid.voxel_ml
    result = Classified(
        replace(labels, data=label_values(labels, "result")),
        tuple(
            ClassVolume(value, model.names.get(value, "unlabelled"), ml)
            for value, ml in zip(model.values, volumes.tolist())
        ),
        float(shares.max(axis=1).mean(dtype=np.float64)),
        scan,
        shares,
    )
    _warn_if_unlike(scan, model)
    if not result.labels.data.any():
        raise ResultError(
            "The model gave no voxel a label. Check that the scan is like its training scans.", result
        )
    return result


def _warn_if_unlike(scan: Scan, model: Classifier) -> None:
    spans = np.maximum(np.ptp(model.signatures, axis=(2, 3), keepdims=True), 1e-6)
    if (np.abs(model.signatures - scan.signature()) / spans).max(axis=(1, 2, 3)).min() > _UNLIKE:
        warn(
            "The scan's intensities are unlike those that the model was trained on. Check its contrast, "
            "the order of its channels, and that it covers the same region."
        )
    least, most = min(model.regions_ml), max(model.regions_ml)
    if model.recipe.position and not least / _SIZE_RATIO <= scan.region_ml <= most * _SIZE_RATIO:
        warn(
            f"The region to classify holds {scan.region_ml:.4g} ml, and those of training {least:.4g} to "
            f"{most:.4g} ml. Cut it to the same anatomy with --mask."
        )


def _spread(scan: Scan, values: Array) -> Array:
    volume = np.zeros(scan.region.shape, values.dtype)
    volume[scan.region] = values
    return scan.layout.unpack(volume)
