"""Marked mammograms, a mass detector's template, and the FROC curve."""

import numpy as np
import PIL.Image
from PIL import ImageDraw

from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.detection.masses.detecting import MassResult
from mvatools.detection.masses.froc import Froc
from mvatools.detection.masses.model import MassModel
from mvatools.detection.masses.truth import MarkedFilm
from mvatools.qc.plots import canvas
from mvatools.qc.sheet import Picture, font, window

_SIDE, _CAPTION = 760, 24
_MOST_RATE = 4


class _Panel:
    """A film with its first index to the right and its second down, as in its tables."""

    def __init__(self, image: Image, caption: str) -> None:
        grid, (low, high) = image.grid, window(image)
        sides = (grid.spacing_mm * grid.shape3)[grid.extended]
        width, height = np.rint(sides * _SIDE / sides.max()).astype(int).tolist()
        self.size = width, height
        self.scale = np.divide(self.size, image.data.squeeze().shape)
        grey = self.resized(np.nan_to_num((image.data.astype(np.float32) - low) / (high - low)).clip(0, 1))
        self.picture = PIL.Image.new("RGB", (max(width, 520), height + _CAPTION))
        self.picture.paste(PIL.Image.fromarray((255 * grey).astype(np.uint8)), (0, _CAPTION))
        self.pen = ImageDraw.Draw(self.picture)
        self.pen.text((4, 4), caption, "white", font())

    def resized(self, data: Array) -> Array:
        plane = PIL.Image.fromarray(np.ascontiguousarray(data.squeeze().T, np.float32))
        return np.asarray(plane.resize(self.size, PIL.Image.Resampling.BILINEAR))

    def border(self, mask: Array, colour: str) -> None:
        inside = self.resized(mask) > 0.5
        rows, columns = np.nonzero((inside[1:, 1:] != inside[:-1, 1:]) | (inside[1:, 1:] != inside[1:, :-1]))
        self.pen.point(list(zip(columns.tolist(), (rows + _CAPTION).tolist())), colour)

    def outline(self, pixels: Array, colour: str, text: str = "", width: int = 2) -> None:
        points = (pixels + 0.5) * self.scale + (0, _CAPTION)
        self.pen.line([*map(tuple, np.r_[points, points[:1]].tolist())], colour, width)
        self.pen.text((points[:, 0].min(), points[:, 1].max() + 2), text, colour, font())


def marks(image: Image, result: MassResult) -> Picture:
    panel = _Panel(image, "Rank: score. Red from 0.2, yellow from 0.05; green breast, blue muscle")
    regions = result.regions().data
    panel.border(regions > 0, "lime")
    panel.border(regions == 2, "deepskyblue")
    for rank, (outline, score) in reversed(list(enumerate(zip(result.outlines, result.marks[:, 3]), 1))):
        colour = "red" if score >= 0.2 else "yellow" if score >= 0.05 else "steelblue"
        panel.outline(outline, colour, f"{rank}: {score:.2f}", 1 + (score >= 0.05))
    return panel.picture


def truth(film: MarkedFilm) -> Picture:
    panel, turn = _Panel(film.image, "The circles of the truth"), np.linspace(0, 2 * np.pi, 60)
    for column, row, radius in film.masses:
        panel.outline(np.c_[column + radius * np.cos(turn), row + radius * np.sin(turn)], "red")
    return panel.picture


def learned(model: MassModel) -> Picture:
    sheet, pen = canvas(900, 330 + 22 * len(model.weights))
    gallery = model.gallery
    crops = gallery.examples @ gallery.axes.T
    strips = {
        "Eigenmasses": model.template.images,
        "Masses, as 2DPCA sees them: each should be a bright patch in the middle": crops[gallery.is_mass],
        "The worst false alarms": crops[~gallery.is_mass],
    }
    for line, (caption, images) in enumerate(strips.items()):
        pen.text((8, 200 * line + 8), caption, "white", font(28))
        for place, image in enumerate(images[:14]):
            grey = (255 * (image - image.min()) / max(np.ptp(image), 1e-9)).astype(np.uint8)
            sheet.paste(PIL.Image.fromarray(grey).resize((122, 122)), (8 + 128 * place, 200 * line + 50))
    pen.text((8, 600), "Weights, in log odds for each deviation", "white", font(28))
    longest = max(*model.weights.values(), 1e-9)
    for line, (name, weight) in enumerate(model.weights.items()):
        top = 650 + 44 * line
        pen.text((8, top), f"{name} {weight:.2f}", "white", font(28))
        pen.rectangle((280, top + 4, 280 + 1400 * weight / longest, top + 28), "deepskyblue")
    return sheet.reduce(2)


def curve(froc: Froc) -> Picture:
    sheet, pen = canvas(720, 500)
    left, right, top, bottom = 110, 1400, 70, 900

    def steps(column: int) -> list[tuple[float, float]]:
        shown = froc.curve[froc.curve[:, 1] <= _MOST_RATE]
        rates, shares = np.r_[0, shown[:, 1].repeat(2), _MOST_RATE], np.r_[0, shown[:, column]].repeat(2)
        return list(zip(left + (right - left) * rates / _MOST_RATE, bottom - (bottom - top) * shares))

    pen.polygon(steps(3) + steps(4)[::-1], "#12384d")
    for rate in range(_MOST_RATE + 1):
        x = left + (right - left) * rate / _MOST_RATE
        pen.line([(x, top), (x, bottom)], "grey")
        pen.text((x, bottom + 12), str(rate), "white", font(28), "mt")
    for percent in range(0, 101, 20):
        y = bottom - (bottom - top) * percent / 100
        pen.line([(left, y), (right, y)], "grey")
        pen.text((left - 12, y), f"{percent}%", "white", font(28), "rm")
    pen.line(steps(2), "deepskyblue", 5)
    title = f"Masses found, of {froc.masses} in {froc.films} films, with the 95% interval"
    pen.text((left, 16), title, "white", font(28))
    pen.text(((left + right) / 2, bottom + 54), "False marks a film", "white", font(28), "mt")
    return sheet.reduce(2)
