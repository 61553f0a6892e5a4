"""Small plots, drawn with Pillow."""

from collections.abc import Sequence

import numpy as np
import PIL.Image
from PIL import ImageDraw

from mvatools.core.grid import Array
from mvatools.qc.sheet import Picture, font

_COLOURS = ("red", "lime", "deepskyblue")
_WIDTH, _HEIGHT, _MARGIN = 900, 190, 60
_SQUARE, _MOST_DOTS = 360, 3000


def canvas(width: int, height: int) -> tuple[Picture, ImageDraw.ImageDraw]:
    """Drawn at twice the size, to be shrunk smoothly."""
    sheet = PIL.Image.new("RGB", (2 * width, 2 * height))
    return sheet, ImageDraw.Draw(sheet)


def traces(panels: Sequence[tuple[str, Array]], along: str = "volume", first: int = 0) -> Picture:
    """For each panel, its (volumes, lines) values against the number of the volume, or what is `along`."""
    sheet, pen = canvas(_WIDTH, _HEIGHT * len(panels))
    for number, (caption, values) in enumerate(panels):
        left, right, top, bottom = 2 * np.array(
            [_MARGIN, _WIDTH - 15, number * _HEIGHT + 25, (number + 1) * _HEIGHT - 22]
        )
        low, high = min(values.min(), 0), max(values.max(), 0.1)
        pen.rectangle((left, top, right, bottom), outline="grey", width=2)
        for place, text in (
            ((left, top - 42), caption),
            ((8, top), f"{high:.2f}"),
            ((8, bottom - 30), f"{low:.2f}"),
            ((left, bottom + 4), str(first)),
            ((right - 170, bottom + 4), f"{along} {first + len(values) - 1}"),
        ):
            pen.text(place, text, "white", font(28))
        for line, colour in zip(values.T, _COLOURS):
            rows = bottom - (line - low) / (high - low) * (bottom - top)
            pen.line(list(zip(np.linspace(left, right, len(line)).tolist(), rows.tolist())), colour, 3)
    return sheet.reduce(2)


def clouds(mapped: Array, moving: Array) -> Picture:
    """Two sets of RAS points, seen along each axis."""
    sheet, pen = canvas(3 * _SQUARE, _SQUARE + 22)
    pen.text(
        (8, 6),
        "Moving points (red rings) and transformed fixed points (green), along S, A and R",
        "white",
        font(28),
    )
    both = np.concatenate([mapped, moving])
    centre, scale = (
        (both.max(axis=0) + both.min(axis=0)) / 2,
        1.8 * _SQUARE / max(np.ptp(both, axis=0).max(), 1e-9),
    )
    radius = 10 if len(both) < 200 else 3
    for panel, axes in enumerate([(0, 1), (0, 2), (1, 2)]):
        for points, size, style in (
            (moving, radius, {"outline": "red"}),
            (mapped, radius / 2, {"fill": "lime"}),
        ):
            for x, y in ((points[:: 1 + len(points) // _MOST_DOTS] - centre) * scale)[:, axes].tolist():
                pen.circle(((2 * panel + 1) * _SQUARE + x, _SQUARE + 44 - y), size, width=2, **style)
    return sheet.reduce(2)
