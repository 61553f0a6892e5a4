"""Pictures of tensor fields, and of means."""

from collections.abc import Sequence

import numpy as np

from mvatools.anatomy.means import Mean
from mvatools.anatomy.tensor_maps import tensor_maps
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.tensors import Tensors
from mvatools.qc.paints import bulk
from mvatools.qc.pictures import volume_change
from mvatools.qc.plots import traces
from mvatools.qc.sheet import Cut, Picture, Row, cuts_through, draw, grey, stacked, window


def directions(tensors: Tensors, caption: str, others: Sequence[tuple[str, Image]] = ()) -> Picture:
    """The main direction as a colour, as bright as the FA, above the mean diffusivity and other maps."""
    if not tensors.components.any():
        return ranged([(f"{caption}: no tensors", Image(tensors.components[..., 0], tensors.grid))])
    maps = tensor_maps(tensors, check=False)

    def paint(cut: Cut) -> Array:
        parts = [np.abs(cut.of(each, smooth=False)) for each in maps.direction.volumes()]
        return 330 * np.stack(parts, axis=2) * cut.of(maps.fa, smooth=False).clip(0, 1)[..., None]

    rows: list[Row] = [(f"{caption}: FA, red R-L, green A-P, blue S-I", paint)]
    rows += [_with_range(*each) for each in (("Mean diffusivity", maps.md), *others)]
    return draw(rows, cuts_through(tensors.grid, maps.fa))


def before_and_after(before: Tensors, after: Tensors) -> Picture:
    return stacked(directions(before, "Before"), directions(after, "After"))


def mean(result: Mean) -> Picture:
    if result.spread_map is None:
        panels = ("Degrees from the mean", result.turns_degrees), ("mm from the mean", result.shifts_mm)
        return traces([(caption, np.c_[values]) for caption, values in panels], "input", 1)
    spread = ("Spread", result.spread_map)
    if isinstance(result.mean, Tensors):
        return directions(result.mean, "Mean", [spread])
    if isinstance(result.mean, Image):
        return ranged([("Mean", result.mean), spread])
    return stacked(volume_change(result.mean, total=False), ranged([("Spread in mm", result.spread_map)]))


def ranged(images: Sequence[tuple[str, Image]]) -> Picture:
    """Maps on one grid, each captioned with its range."""
    first = images[0][1]
    rows = [_with_range(*each) for each in images]
    return draw(rows, cuts_through(first.grid, bulk(first)), letters=first.grid.spacing_known)


def _with_range(caption: str, image: Image) -> Row:
    low, high = window(image)
    return f"{caption}: black {low:.3g}, white {high:.3g}", grey(image, (low, high))
