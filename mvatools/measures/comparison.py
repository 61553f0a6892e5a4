"""Scoring a result against the truth, whichever kind it is."""

from dataclasses import dataclass, replace

import numpy as np

from mvatools.core.errors import InputError, check_choice, check_positive
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.labels import label_values, looks_like_labels
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.core.options import ComparisonKind
from mvatools.measures.fidelity import ImageScore, image_score
from mvatools.measures.overlap import LabelScore, label_scores
from mvatools.transforms.chain import Transform
from mvatools.transforms.positions import Positions
from mvatools.transforms.regrid import mask_on_grid, onto_grid
from mvatools.transforms.warp import Warp


@dataclass(frozen=True)
class LabelScores:
    labels: list[LabelScore]
    mean_dice: float  # over the truth's labels


@dataclass(frozen=True)
class SeriesScores:
    volumes: list[LabelScores | ImageScore]


@dataclass(frozen=True)
class TransformScore:
    """The distance between where the two transforms take each voxel."""

    mean_error_mm: float
    p95_error_mm: float
    max_error_mm: float


def compare(
    truth: Image | Transform,
    found: Image | Transform,
    *,
    mask: Image | None = None,
    kind: ComparisonKind = "auto",
    peak: float | None = None,
) -> LabelScores | ImageScore | TransformScore | SeriesScores:
    """Compare two label maps, two images or two transforms, on the truth's grid and inside `mask`.

    With `kind` 'auto', two images count as label maps if both plainly are. Two series are compared volume
    by volume. `peak` is the range on which PSNR and SSIM rest, by default the truth's own.
    """
    check_choice("kind", kind, ComparisonKind)
    check_positive("--peak", peak)
    if not isinstance(truth, Image) and not isinstance(found, Image):
        return _compare_transforms(truth, found, mask)
    if not isinstance(truth, Image) or not isinstance(found, Image):
        raise InputError("An image cannot be compared with a transform.")
    if truth.is_series or found.is_series:
        pairs = truth.volumes(), found.volumes()
        if len(pairs[0]) != len(pairs[1]):
            raise InputError(
                f"The truth has {len(pairs[0])} volumes and the result {len(pairs[1])}; they must agree."
            )
        if kind == "auto":
            kind = "labels" if looks_like_labels(truth) and looks_like_labels(found) else "images"
        return SeriesScores([_compare_images(*pair, mask, kind, peak) for pair in zip(*pairs)])
    return _compare_images(truth, found, mask, kind, peak)


def _compare_images(
    truth: Image, found: Image, mask: Image | None, kind: ComparisonKind, peak: float | None
) -> LabelScores | ImageScore:
    layout = Layout.stored(truth.grid)
    counted = _counted(mask, truth.grid)
    if kind == "auto":
        marked = truth.labels is not None or found.labels is not None
        alike = [looks_like_labels(each) or (marked and not each.data.any()) for each in (truth, found)]
        kind = (
            "labels"
            if all(alike) or (any(alike) and not (truth.data.any() and found.data.any()))
            else "images"
        )
    if kind == "images":
        found = onto_grid(replace(found, labels=None), truth.grid, "result")
        a, b = layout.pack(truth.data), layout.pack(found.data)
        counted = counted & np.isfinite(a)
        if missing := np.count_nonzero(counted & ~np.isfinite(b)):
            warn(
                f"The result is NaN or infinite at {missing / counted.sum():.2%} of the voxels, "
                "which go unscored."
            )
        counted &= np.isfinite(b)
        if not counted.any():
            raise InputError("No voxel is finite in both images.")
        return image_score(a, b, counted, peak)
    first, second = dict(truth.labels or {}), dict(found.labels or {})
    if moved := [
        name for label, name in first.items() if name in second.values() and second.get(label) != name
    ]:
        warn(f"The two maps number {moved[0]} differently; labels are matched by number.")
    found = onto_grid(Image(label_values(found, "result"), found.grid, {}), truth.grid, "result")
    a, b = (layout.pack(each, each.dtype) * counted for each in (label_values(truth, "truth"), found.data))
    if a.max() != b.max() and all(
        ((each == 0) | (each == each.max())).all() and each.max() for each in (a, b)
    ):
        b = (b != 0) * a.max()  # two masks, such as 0/1 and 0/255
    scores = label_scores(a, b, layout.grid, second | first)
    if not scores:
        raise InputError("Both label maps are empty, so there is nothing to compare.")
    return LabelScores(scores, float(np.mean([each.dice for each in scores if each.truth_ml] or [0])))


def _counted(mask: Image | None, grid: Grid) -> Array:
    chosen = np.ones(grid.shape, bool, order="F") if mask is None else mask_on_grid(mask, grid)
    return Layout.stored(grid).pack(chosen, bool)


def _compare_transforms(truth: Transform, found: Transform, mask: Image | None) -> TransformScore:
    grid = next((each.grid for each in (truth, found, mask) if isinstance(each, Warp | Image)), None)
    if grid is None:
        raise InputError(
            "Two linear transforms need --mask, a fixed image over which to measure their distance."
        )
    points = Positions.of(Layout.stored(grid).grid)
    first, second = (each.move(points).minus(points.matrix) for each in (truth, found))
    errors = np.linalg.norm(first - second, axis=0)[_counted(mask, grid)]
    return TransformScore(
        float(errors.mean(dtype=np.float64)), float(np.percentile(errors, 95)), float(errors.max())
    )
