"""Pictures of shapes: a model's modes, a sample and a fit."""

from collections.abc import Sequence

import numpy as np
import PIL.Image
from PIL import ImageDraw

from mvatools.anatomy.shapes.fitting import ShapeFit
from mvatools.anatomy.shapes.model import ShapeModel
from mvatools.anatomy.shapes.training import ShapeTraining
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.mesh import Mesh
from mvatools.qc.paints import RED, outlined
from mvatools.qc.plots import traces
from mvatools.qc.shading import shaded
from mvatools.qc.sheet import Picture, cuts_through, draw, font, grey, stacked

_SIDE, _CAPTION = 360, 22
_MODES, _SD = 3, 2.0
_MOST_EXAMPLES = 60
Layer = tuple[Array, str]  # points, and their colour


def modes(training: ShapeTraining) -> Picture:
    model, parts = training.model, []
    examples = [(model.shape(each), "grey") for each in model.scores[:_MOST_EXAMPLES]]
    panels = [("The aligned examples, and their mean", [*examples, (model.mean, "yellow")])]
    for number, share in enumerate(training.variance_shares[:_MODES]):
        less, more = (model.shape([0] * number + [each]) for each in (-_SD, _SD))
        caption = f"Mode {number + 1}, {share:.0%}: -{_SD:g} SD blue, +{_SD:g} SD red"
        panels.append((caption, [(model.mean, "white"), (less, "deepskyblue"), (more, "red")]))
    if isinstance(mesh := model.as_points(model.mean), Mesh):
        parts.append(shaded(mesh))
    shares = np.c_[np.cumsum([0, *training.variance_shares])]
    return stacked(*parts, _panels(model, panels), traces([("Share of the variance", shares)], "mode"))


def sample(model: ShapeModel, scores: Sequence[float]) -> Picture:
    shape = model.shape(scores)
    beside = _panels(model, [("The sample (red) and the mean", [(model.mean, "white"), (shape, "red")])])
    return stacked(shaded(mesh), beside) if isinstance(mesh := model.as_points(shape), Mesh) else beside


def fit(model: ShapeModel, result: ShapeFit, image: Image | None) -> Picture:
    if image is None or (labels := result.labels) is None:
        layers = [(result.given @ model.axes.T, "white"), (result.points.ras @ model.axes.T, "red")]
        return _panels(model, [("The points, and the model's nearest (red)", layers)])
    rows = [("Fitted shape", outlined(grey(image), lambda cut: cut.of(labels, smooth=False), RED))]
    return draw(
        rows, cuts_through(image.grid, labels.with_data(labels.data > 0)), letters=image.grid.spacing_known
    )


def _panels(model: ShapeModel, panels: Sequence[tuple[str, Sequence[Layer]]]) -> Picture:
    """2D shapes stand side by side. A 3D shape is a row of three views; a mesh shows its middle sections."""
    views = (
        {"": [0, 1]} if len(model.axes) == 2 else {"along S": [0, 1], "along A": [0, 2], "along R": [1, 2]}
    )
    across = 3 if len(views) > 1 else min(len(panels), 2)
    height = 2 * (_SIDE + _CAPTION)
    sheet = PIL.Image.new("RGB", (2 * _SIDE * across, height * -(-len(panels) * len(views) // across)))
    pen = ImageDraw.Draw(sheet)
    every = np.concatenate([points for _, layers in panels for points, _ in layers])
    centre, scale = (every.max(axis=0) + every.min(axis=0)) / 2, 1.8 * _SIDE / np.ptp(every, axis=0).max()
    for number, (caption, layers) in enumerate(panels):
        for turn, (view, axes) in enumerate(views.items()):
            row, column = divmod(number * len(views) + turn, across)
            left, top = 2 * _SIDE * column, height * row
            pen.text((left + 8, top + 6), f"{caption * (not turn)} {view}", "white", font(26))
            for points, colour in layers:
                marks = _marks(points - centre, model.outline.cells, 3 - sum(axes))[..., axes]
                for mark in (marks * [scale, -scale] + [left + _SIDE, top + _SIDE + 2 * _CAPTION]).tolist():
                    if len(mark) == 1:
                        pen.circle(mark[0], 6, colour)
                    else:
                        pen.line([*mark[0], *mark[1]], colour, 1 if colour == "grey" else 3)
    return sheet.reduce(2)


def _marks(points: Array, cells: Array, depth: int) -> Array:
    """Dots (N, 1, axes) or segments (N, 2, axes). Triangles are cut where the `depth` coordinate is 0."""
    if not len(cells):
        return points[:, None]
    if cells.shape[1] == 2:
        return points[cells]
    starts, ends = points[cells].reshape(-1, 3), points[np.roll(cells, 1, axis=1)].reshape(-1, 3)
    crossing = (starts[:, depth] > 0) != (ends[:, depth] > 0)
    starts, sides = starts[crossing], (ends - starts)[crossing]
    return (starts - sides * (starts[:, depth] / sides[:, depth])[:, None]).reshape(-1, 2, 3)
