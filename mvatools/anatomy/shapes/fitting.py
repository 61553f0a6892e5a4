"""Fitting a shape model to a scan, a mask or landmarks."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mvatools.anatomy.shapes.examples import Structures, bodies_of, in_order
from mvatools.anatomy.shapes.locating import Expected
from mvatools.anatomy.shapes.model import ShapeModel
from mvatools.anatomy.shapes.outlines import Space
from mvatools.anatomy.shapes.profiles import Probe
from mvatools.anatomy.shapes.search import Search
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.labels import looks_like_labels
from mvatools.core.layout import Layout
from mvatools.core.points import Points
from mvatools.transforms.chain import apply_to_points
from mvatools.transforms.linear import Linear

_LEAST_MATCH = 0.7  # of the training scans' median
_LEAST_LIKENESS = 0.35
_MIRROR = np.diag([-1.0, 1, 1, 1])


@dataclass(frozen=True)
class ShapeFit:
    points: Points  # a mesh, if the model has triangles
    labels: Image | None  # on the grid of an image that was fitted
    scores: list[float]  # the amount of each mode, in standard deviations
    size_ratio: float  # to the examples' mean
    error_mm: float  # the mean distance from the model's shape to the points that were given or found
    match: float | None  # of a scan: the correlation of its profiles with the model's
    likeness: float | None  # of its surroundings; 1 is usual
    given: Array = field(repr=False)  # those points, in RAS


@one_blas_thread()
def shape_fit(
    target: Image | Points,
    model: ShapeModel,
    *,
    point: ArrayLike | None = None,
    labels: Structures | None = None,
    strict: bool = False,
    mirror: bool = False,
) -> ShapeFit:
    """Find the shape in a scan, or the model's nearest to a mask or to landmarks.

    A scan is searched whole, or around `point` (RAS), the shape's rough centre. At the end its outline may
    leave the model a little, unless `strict`. `labels` are a mask's structures, as in training.
    `mirror` swaps the model's left and right, for the other of a pair of organs.
    """
    if mirror:
        if point is not None and isinstance(target, Image):
            point = target.grid.to_world(target.grid.voxel_at(point, "--point")) @ _MIRROR[:3, :3]
        try:
            found = shape_fit(_mirrored(target), model, point=point, labels=labels, strict=strict)
        except ResultError as error:
            raise ResultError(str(error), _mirrored_back(error.result, target)) from None
        return _mirrored_back(found, target)
    is_scan = (
        isinstance(target, Image) and model.appearance is not None and not labels and target.labels is None
    )
    if (point is not None or strict) and not is_scan:
        raise InputError("--point and --strict are for a scan, and a model that was trained on scans.")
    if isinstance(target, Points):
        if labels or (
            len(model.axes) == 2
            and np.ptp(target.ras @ np.cross(*model.axes)) > 1e-3 * np.ptp(target.ras, axis=0).max()
        ):
            raise InputError(
                "--label is for a mask." if labels else "The points leave the plane of this 2D model."
            )
        ras = in_order(target, model.names, len(model.mean), "shape")
        space = Space(model.axes, (ras - ras @ model.axes.T @ model.axes).mean(axis=0))
        return _described(model, space, space.of_ras(ras), None)
    if not len(model.outline.cells):
        raise InputError("The model is of bare landmarks, with no outline, so it fits landmarks only.")
    if target.grid.is_slice != (len(model.axes) == 2):
        raise InputError(
            f"The model is {len(model.axes)}D, and the image is not."
            + " Cut one slice with 'mva edit crop'." * (len(model.axes) == 2)
        )
    space = Space.of(target.grid, model.axes)
    if is_scan and not (looks_like_labels(target) and len(np.unique(target.data)) <= 8):
        return _in_scan(target, model, space, point, strict)
    from mvatools.anatomy.shapes.correspondence import Template

    if not looks_like_labels(target) and np.nanmax(target.data) > 1.01:
        raise InputError(
            "The model was trained without scans, so it cannot search one. Train on IMAGE,MASK pairs."
        )
    if len(labels or [1]) != len(model.structures):
        raise InputError(
            f"The model has {len(model.structures)} structures; give a --label for each, as in training."
        )
    given = Template(model.mean, model.outline).bent_onto(bodies_of(target, labels, space, "mask"))
    return _described(model, space, given, Layout.of(target))


def _mirrored(item: Any) -> Any:
    if isinstance(item, Image):
        return replace(item, grid=Grid(item.grid.shape, _MIRROR @ item.grid.affine))
    return apply_to_points(item, Linear(_MIRROR))


def _mirrored_back(found: ShapeFit, target: Any) -> ShapeFit:
    labels = found.labels and replace(found.labels, grid=target.grid)
    return replace(found, points=_mirrored(found.points), labels=labels, given=found.given @ _MIRROR[:3, :3])


def _in_scan(scan: Image, model: ShapeModel, space: Space, point: ArrayLike | None, strict: bool) -> ShapeFit:
    assert model.appearance
    radius = model.usual_pose.size / np.sqrt(len(model.mean))
    extent = (scan.grid.spacing_mm * scan.grid.shape3).max()
    if not scan.grid.finest_mm < radius < extent:
        raise InputError(
            f"The model's shapes are {2 * radius:.3g} mm across, which does not suit a scan of "
            f"{extent:.3g} mm in voxels of {scan.grid.finest_mm:.3g}. Check its units, or --pixel-size."
        )
    probe = Probe(scan, space)
    search = Search(model, model.appearance, probe)
    if point is None:
        expected = Expected.usually(probe, radius, model.appearance.offsets)
    else:
        expected = Expected.near(probe, radius, scan.grid.to_world(scan.grid.voxel_at(point, "--point")))
    state, rivalled = search.best(expected)
    shape = search.points(state)
    found = shape if strict else search.freed(shape)
    labels = _painted(model, space.to_ras(found), probe.layout)
    result = ShapeFit(
        model.as_points(found, space),
        labels,
        state.scores.tolist(),
        state.pose.size / model.usual_pose.size,
        float(np.linalg.norm(found - shape, axis=1).mean()),
        match := search.match(shape),
        likeness := search.likeness(shape),
        space.to_ras(found),
    )
    usual = float(np.median(model.appearance.matches))
    if match < _LEAST_MATCH * usual or likeness < _LEAST_LIKENESS or not labels.data.any():
        raise ResultError(
            f"The best place matches the model by {match:.2f} at its boundary and {likeness:.2f} around it, "
            f"where {usual:.2f} and 1 are usual. Check the scan's contrast and orientation; give the shape's "
            "centre with --point, or try --mirror for the other side of the body."
            + " If this is a label map, name its structures with --label."
            * looks_like_labels(scan),
            result,
        )
    if rivalled and point is None:
        raise ResultError(
            "Two places match the model equally well; give the shape's centre with --point.", result
        )
    return result


def _described(model: ShapeModel, space: Space, given: Array, layout: Layout | None) -> ShapeFit:
    scores, pose = model.nearest(given)
    found = pose.placed(model.shape(scores))
    return ShapeFit(
        model.as_points(found, space),
        _painted(model, space.to_ras(found), layout) if layout else None,
        scores.tolist(),
        pose.size / model.usual_pose.size,
        float(np.linalg.norm(found - given, axis=1).mean()),
        None,
        None,
        space.to_ras(given),
    )


def _painted(model: ShapeModel, ras: Array, layout: Layout) -> Image:
    """Smaller structures lie on top of larger ones."""
    numbers = list(model.structures)
    values = np.zeros(layout.grid.shape, np.uint8 if max(numbers) < 256 else np.int16)
    for part in np.argsort(-model.outline.contents(model.mean)).tolist():
        values[model.outline.inside(ras, layout.grid, part)] = numbers[part]
    return Image(layout.unpack(values), layout.source, dict(sorted(model.structures.items())))
