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
_LEAST_IN_BRAIN = 0.5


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
    if (share := 1 - sizes.max() / sizes.sum()) > 0.1:
        warn(f"{share:.0%} of the tumour lies apart from its main body, but the model has one origin.")
    return tumour
