"""Sheets of slices, drawn with Pillow. Anatomy is shown with the patient's right on the right."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from mvatools.core.grid import AXIS_CODES, Array, Grid
from mvatools.core.image import Image
from mvatools.core.intensity import subsample
from mvatools.core.layout import reorient

Picture = PIL.Image.Image
_CAPTION = 22
_PANEL, _SINGLE_PANEL = 360, 640


@dataclass(frozen=True)
class Cut:
    """One slice of the RAS-ordered copy of a grid, and its size on the sheet."""

    axis: int
    index: int
    size: tuple[int, int]

    def of(self, image: Image, *, smooth: bool = True) -> Array:
        """The slice as rows of screen pixels."""
        volume = np.atleast_3d(reorient(Image(image.volumes()[-1].data, image.grid), "RAS").data)
        plane = np.nan_to_num(np.moveaxis(volume, self.axis, 0)[self.index].T[::-1].astype(np.float32))
        method = PIL.Image.Resampling.BILINEAR if smooth else PIL.Image.Resampling.NEAREST
        return np.asarray(PIL.Image.fromarray(np.ascontiguousarray(plane)).resize(self.size, method))


Row = tuple[str, Callable[[Cut], Array]]  # a caption, and how to paint a cut in RGB


def cuts_through(
    grid: Grid, focus: Image | None = None, *, flat: bool = False, share: float = 0.5
) -> list[Cut]:
    """Axial, coronal and sagittal cuts past a `share` of the bulk of `focus`. `flat` asks for one slice."""
    weights = np.broadcast_to(True, grid.shape) if focus is None else focus.volumes()[-1].data
    ordered = reorient(Image(weights, grid), "RAS")
    shape, extent = ordered.grid.shape3, ordered.grid.spacing_mm * ordered.grid.shape3
    axes = [axis for axis in (2, 1, 0) if min(np.delete(shape, axis)) > 1] or [2]
    if flat:
        axes = [next(axis for axis, codes in enumerate(AXIS_CODES) if grid.orientation[2] in codes)]
    cuts = []
    for axis in axes:
        mass = np.nansum(np.atleast_3d(ordered.data), axis=tuple(np.delete(range(3), axis)), dtype=np.float64)
        index = (
            int(np.searchsorted(mass.cumsum(), mass.sum() * share)) if mass.sum() > 0 else shape[axis] // 2
        )
        sides = np.delete(extent, axis)
        scale = _PANEL / extent.max() if len(axes) > 1 else _SINGLE_PANEL / sides.max()
        width, height = (max(round(side * scale), 1) for side in sides)
        cuts.append(Cut(axis, min(index, shape[axis] - 1), (width, height)))
    return cuts


def window(image: Image) -> tuple[float, float]:
    """The values to show as black and as white."""
    values = subsample(image.volumes()[-1].data).astype(np.float64)
    values = values[np.isfinite(values)]
    if not values.size or values.min() == values.max():
        return 0.0, float(values.max(initial=0)) or 1.0
    low, high = np.percentile(values, 0.5), np.percentile(values[values > values.min()], 99.7)
    return float(low), float(high if high > low else values.max() + 1)


def grey(image: Image, limits: tuple[float, float] | None = None) -> Callable[[Cut], Array]:
    low, high = limits or window(image)
    return lambda cut: np.repeat(
        np.clip((cut.of(image) - low) / (high - low), 0, 1)[..., None] * 255, 3, axis=2
    )


@cache
def font(size: int = 14) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def draw(rows: Sequence[Row], cuts: Sequence[Cut], *, letters: bool = True) -> Picture:
    """A strip of cuts for each row. Strips of a single cut stand side by side."""
    width, height = sum(cut.size[0] + 4 for cut in cuts), max(cut.size[1] for cut in cuts) + _CAPTION
    width = max(width, _PANEL)
    across = len(cuts) == 1
    sheet = PIL.Image.new("RGB", (width * len(rows), height) if across else (width, height * len(rows)))
    pen = ImageDraw.Draw(sheet)
    for number, (caption, paint) in enumerate(rows):
        left, top = (number * width, 0) if across else (0, number * height)
        pen.text((left + 4, top + 3), caption, "white", font())
        for cut in cuts:
            sheet.paste(PIL.Image.fromarray(paint(cut).clip(0, 255).astype(np.uint8)), (left, top + _CAPTION))
            if letters:
                (low, high), (_, up) = (
                    tuple(codes) for axis, codes in enumerate(AXIS_CODES) if axis != cut.axis
                )
                middle = top + _CAPTION + cut.size[1] // 2
                pen.text((left + 2, middle), low, "yellow", font())
                pen.text((left + cut.size[0] - 12, middle), high, "yellow", font())
                pen.text((left + cut.size[0] // 2, top + _CAPTION), up, "yellow", font())
            left += cut.size[0] + 4
    return sheet


def stacked(*pictures: Picture) -> Picture:
    sheet = PIL.Image.new(
        "RGB", (max(each.width for each in pictures), sum(each.height for each in pictures))
    )
    for number, picture in enumerate(pictures):
        sheet.paste(picture, (0, sum(each.height for each in pictures[:number])))
    return sheet
