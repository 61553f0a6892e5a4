"""The masks that a tumour fit is given, checked and brought onto the tissue's grid."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import binary_dilation

from mvatools.biophysics.brain import Brain
from mvatools.biophysics.fit_model import Outline
from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.intensity import bounding_box
from mvatools.core.labels import label_values
from mvatools.core.messages import warn
from mvatools.filters.regions import Regions
from mvatools.transforms.regrid import mask_on_grid

Scan = tuple[float, Image | None, Image | None]  # the day, the core and the oedema
_LEAST_IN_BRAIN, _MOST_ENCLOSED = 0.5, 0.6
_CUT_SECTION = 0.25  # of a mask's largest section; a smaller one at its image's edge is only its tip
_MOST_APART, _MOST_APART_ML = 0.1, 2.0
_EARLIEST_DATE = 1900_01_01


def split_labels(labels: Image, core_labels: Sequence[float] | None) -> tuple[Image, Image]:
    """The core and the whole tumour of one label map."""
    values = label_values(labels, "tumour's label map")
    named = [number for number, name in (labels.labels or {}).items() if name.lower() == "core"]
    if not (core_labels or named):
        raise InputError(
            "The label map does not name its core. Give --core-labels, such as 1,3,4, "
            "or DAY,none,OEDEMA if no core was drawn."
        )
    core = np.isin(values, core_labels or named)
    if core_labels and not core.any():
        warn("A scan has none of the --core-labels, so it was taken to show no core.")
    return labels.with_data(core), labels.with_data(values != 0)


def checked_days(scans: Sequence[Scan]) -> Array:
    days = np.array([scan[0] for scan in scans], np.float64)
    if not len(days) or not np.isfinite(days).all() or (np.diff(days) == 0).any():
        raise InputError("Give one or more --scan DAY,CORE,OEDEMA, each on a day of its own.")
    if len(days) > 1 and days.max() >= _EARLIEST_DATE:
        raise InputError(f"Day {days.max():.0f} looks like a date. Count the days from the first scan.")
    return days


def field_of_view(scans: Sequence[Scan], grid: Grid) -> Array | None:
    """The voxels of `grid` that are not beyond an image's edge that cuts the tumour. None if all are."""
    in_view = None
    for image in (each for _, *images in scans for each in images):
        if image is None or image.grid.matches(grid) or not np.nan_to_num(image.data).any():
            continue
        mask = np.atleast_3d(mask_on_grid(image, image.grid))
        sections = [np.count_nonzero(mask, axis=others) for others in ((1, 2), (0, 2), (0, 1))]
        if all(each[0] and each[-1] for each in sections):  # cropped to its outline
            continue
        for areas, row in zip(sections, (image.grid.inverse @ grid.affine).astype(np.float32)):
            first, last = areas[[0, -1]] > _CUT_SECTION * areas.max()
            if first or last:
                index = sum(step * at for step, at in zip(row, np.indices(grid.shape3, np.float32, True)))
                index += row[3] + 0.5
                within = ((index > 1e-3) | ~first) & ((index < len(areas) - 1e-3) | ~last)
                in_view = within if in_view is None else in_view & within
    return None if in_view is None or in_view.all() else in_view.reshape(grid.shape)


def _enclosed(inner: Array, outer: Array) -> bool:
    """Whether most of what lies around one mask belongs to another."""
    box = bounding_box(inner, 1)
    rim = binary_dilation(inner[box]) & ~inner[box]
    return bool(np.count_nonzero(rim & outer[box]) > _MOST_ENCLOSED * np.count_nonzero(rim))


def outlines_of(number: int, scan: Scan, grid: Grid, levels: tuple[float, float]) -> list[Outline]:
    """The core, then the whole tumour: an oedema mask may hold its core or leave it out."""
    day, *images = scan
    masks: list[Array | None] = []
    for image, role in zip(images, ("core", "oedema")):
        if image is None or not np.nan_to_num(image.data).any():
            masks.append(None if image is None else np.zeros(grid.shape, bool, order="F"))
        else:
            masks.append(mask_on_grid(image, grid, f"{role} of day {day:g}"))
    core, oedema = masks
    if not any(each is not None and each.any() for each in masks):
        raise InputError(f"The scan of day {day:g} has no tumour: its masks are empty.")
    if core is not None and oedema is not None:
        if oedema.any() and not (oedema & ~core).any():
            raise InputError(
                f"On day {day:g} the core holds all of the oedema. The order is DAY,CORE,OEDEMA."
            )
        if oedema.any() and _enclosed(oedema & ~core, core):
            raise InputError(
                f"On day {day:g} the core surrounds the oedema. The order is DAY,CORE,OEDEMA, and "
                "--core-labels must include any necrosis."
            )
        oedema = oedema | core
    return [Outline(number, level, mask) for level, mask in zip(levels, (core, oedema)) if mask is not None]


def checked_extent(brain: Brain, tumour: Array) -> Array:
    box = bounding_box(tumour, 1)
    rim = binary_dilation(tumour[box]) & ~tumour[box]
    if not rim.any() or (brain.living[box] | (brain.csf[box] > 0.5))[rim].mean() < _LEAST_IN_BRAIN:
        raise InputError(
            "Most of the tumour's outline has no brain beside it. The masks must mark the tumour alone, "
            "and be aligned with the tissue map."
        )
    regions = Regions.of(np.ascontiguousarray(tumour[box]))
    sizes = regions.sizes()[regions.values]
    share = 1 - sizes.max() / sizes.sum()
    if share > _MOST_APART or np.sort(sizes)[:-1].max(initial=0) * brain.grid.voxel_ml > _MOST_APART_ML:
        warn(
            f"{share:.0%} of the tumour lies apart from its main body, but the model has one origin. "
            "The forecast and the target may leave that part out."
        )
    return tumour
