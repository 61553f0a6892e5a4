"""The size, place and values of an image's regions."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.labels import label_values, looks_like_labels
from mvatools.core.messages import warn
from mvatools.transforms.regrid import mask_on_grid, onto_grid

_MOST_ROWS = 1_000_000


@dataclass(frozen=True)
class RegionStats:
    """The figures of the values leave out those that are not finite, and are None if no other is left."""

    volume: int | None  # its index in a series
    label: int | None
    name: str | None
    voxels: int
    volume_ml: float
    x_ras: float  # the region's centre
    y_ras: float
    z_ras: float
    non_finite: int
    mean: float | None = None
    sd: float | None = None  # of a sample: divided by n - 1
    min: float | None = None
    p5: float | None = None
    median: float | None = None
    p95: float | None = None
    max: float | None = None


class _Region(NamedTuple):
    label: int | None
    places: Array | slice  # in NIfTI's order
    centre_ras: list[float]


def stats(image: Image, *, labels: Image | None = None, mask: Image | None = None) -> list[RegionStats]:
    """Describe the whole image, or each non-zero label, within `mask` and for each volume of a series.

    An image that is marked as labels is its own `labels`.
    """
    grid, own = image.grid, labels is None and image.labels is not None
    if not grid.spacing_known:
        warn("The file states no pixel size, so sizes and places assume 1 mm; give --pixel-size.")
    chosen = None if mask is None else mask_on_grid(mask, grid)
    if labels is not None:
        labels.require_single("label map")
        whole = replace(labels, data=label_values(labels, "label map"), labels=labels.labels or {})
        if whole.data.any() and not looks_like_labels(labels):
            raise InputError(
                "--labels holds intensities, not labels. Give the image first and its labels after "
                "--labels, or mark the file with 'mva edit header --labels'."
            )
        labels = onto_grid(whole, grid, "label map")
    names = (labels or image).labels or {}
    rows: list[RegionStats] = []
    regions: list[_Region] = []
    for index, each in enumerate(image.volumes()):
        if own or not index:
            regions = _regions(each, each if own else labels, chosen, _MOST_ROWS // len(image.volumes()))
        values = each.data.ravel(order="F")
        for label, places, (x, y, z) in regions:
            found = values[places]
            known = found[np.isfinite(found)].astype(np.float64)
            named = (index if image.is_series else None, label, None if label is None else names.get(label))
            size = (found.size, found.size * grid.voxel_ml)
            rows.append(RegionStats(*named, *size, x, y, z, found.size - known.size, **_figures(known)))
    if not rows:
        raise InputError("No labelled voxel lies in the image or its mask. Check them with 'mva view'.")
    return rows


def _regions(image: Image, labels: Image | None, chosen: Array | None, most: int) -> list[_Region]:
    grid = image.grid
    if labels is not None:
        flat = (label_values(labels, "label map") * (True if chosen is None else chosen)).ravel(order="F")
    elif chosen is not None:
        flat = chosen.ravel(order="F")
    else:
        return [_Region(None, slice(None), grid.centre_ras.tolist())]
    places = np.flatnonzero(flat)
    places = places[np.argsort(flat[places], kind="stable")]
    values, firsts, counts = np.unique(flat[places], return_index=True, return_counts=True)
    if len(values) > most:
        raise InputError(f"The table would have over {_MOST_ROWS:,} rows; give fewer labels or volumes.")
    sums = [np.add.reduceat(each, firsts) for each in np.unravel_index(places, grid.shape3, order="F")]
    centres = grid.to_world(np.transpose(sums) / counts[:, None]).tolist()
    keys = [None] if labels is None else values.tolist()
    return list(map(_Region, keys, np.split(places, firsts[1:]), centres))


def _figures(values: Array) -> dict[str, Any]:
    if not values.size:
        return {}
    spread = float(values.std(ddof=1)) if values.size > 1 else None
    ranks = np.percentile(values, [0, 5, 50, 95, 100]).tolist()
    return {
        "mean": float(values.mean()),
        "sd": spread,
        **dict(zip(("min", "p5", "median", "p95", "max"), ranks)),
    }
