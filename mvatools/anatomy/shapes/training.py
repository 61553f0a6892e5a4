"""Learning a shape model from landmarks or masks, and the scans that go with them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mvatools.anatomy.shapes import examples as reading
from mvatools.anatomy.shapes import statistics
from mvatools.anatomy.shapes.appearance import learn
from mvatools.anatomy.shapes.correspondence import corresponding
from mvatools.anatomy.shapes.model import ShapeModel
from mvatools.anatomy.shapes.outlines import Space
from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_choice, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.messages import track, warn
from mvatools.core.points import Points

Example = Points | Image | tuple[Image, Points | Image]
_LEAST_EXAMPLES, _LEAST_DICE, _LEAST_MATCH = 3, 0.75, 0.15


@dataclass(frozen=True)
class ShapeTraining:
    """Errors are mean distances between corresponding points, for shapes that the model did not see."""

    model: ShapeModel
    shapes: Array = field(repr=False)  # (examples, points, axes), as they lay
    variance_shares: list[float]  # of each mode
    modes_for_90_percent: int
    unseen_error_mm: float  # with all modes
    unseen_error_90_percent_mm: float
    mean_shape_error_mm: float  # with none
    outline_dice: list[float] | None  # of each example's points with its mask


@one_blas_thread()
def shape_train(
    examples: Sequence[Example],
    *,
    labels: reading.Structures | None = None,
    slices: bool = False,
    points: int | None = None,
    method: options.ShapeMethod = options.SHAPE_METHOD,
    variance: float = 1.0,
) -> ShapeTraining:
    """Learn the mean and modes of shapes: landmarks or meshes whose points correspond, or masks.

    With (scan, shape) pairs it also learns the profiles that `shape_fit` seeks. For masks, each of
    `labels` is a structure of one label or several, which gets about `points` points; `slices` makes each
    slice a 2D example. The modes that hold a share `variance` are kept.
    """
    check_choice("--method", method, options.ShapeMethod)
    check_range("--variance", variance, 0.01, 1)
    check_range("--points", points, 8, 5000)
    pairs: list[Any] = [each if isinstance(each, tuple) else (None, each) for each in examples]
    if len({(scan is None, isinstance(shape, Image)) for scan, shape in pairs}) > 1:
        raise InputError(
            "The examples differ in kind. Give all as masks or as points, and all with a scan or none."
        )
    from_masks = bool(pairs) and isinstance(pairs[0][1], Image)
    if not from_masks and (labels or slices or points):
        raise InputError("--label, --slices and --points are for masks, and these examples are points.")
    if slices:
        pairs = [
            each
            for at, (scan, mask) in enumerate(pairs, 1)
            for each in reading.slices_of(scan, mask, labels, f"mask of example {at}")
        ]
    if len(pairs) < _LEAST_EXAMPLES:
        raise InputError(f"A shape model needs {_LEAST_EXAMPLES} examples or more, not {len(pairs)}.")
    scans, given = zip(*pairs)
    spaces, dices, names = _spaces(pairs), None, None
    if from_masks:
        structures = reading.structure_names(given[0], labels)
        bodies = [
            reading.bodies_of(given[at], labels, spaces[at], f"mask of example {at + 1}")
            for at in track(range(len(given)), "Tracing")
        ]
        shapes, outline, dices = corresponding(
            bodies, points or options.SHAPE_POINTS[len(spaces[0].axes) - 2]
        )
        mean = statistics.procrustes_mean(shapes, method)
    else:
        scheme = reading.Scheme.of(given[0])
        structures, names = dict(scheme.structures), scheme.names
        listed = [
            reading.in_order(each, names, len(scheme.parts), f"example {at}")
            for at, each in enumerate(given, 1)
        ]
        shapes = np.array([space.of_ras(each) for space, each in zip(spaces, listed)])
        outline = scheme.outline(given[0], mean := statistics.procrustes_mean(shapes, method))
    appearance = None
    if scans[0] is not None:
        if not len(outline.cells):
            raise InputError(
                "To learn from scans, the points must be closed outlines in 2D, each in its order, "
                "or a closed mesh in 3D. Leave out the scans, or give masks."
            )
        _check_within(scans, spaces, shapes)
        appearance = learn(scans, spaces, shapes, outline)

    units, poses = zip(*(statistics.aligned(each, mean) for each in shapes))
    vectors = statistics.tangent(np.array(units), mean, method)
    modes, deviations = statistics.principal_modes(vectors)
    if not len(modes):
        raise InputError("The examples all have the same shape, so there is no variation to learn.")
    shares = deviations**2 / np.square(deviations).sum()
    for_90, kept = (int(np.searchsorted(shares.cumsum(), each - 1e-12)) + 1 for each in (0.9, variance))
    modes, deviations = modes[:kept], deviations[:kept]
    model = ShapeModel(
        method,
        structures,
        names,
        outline,
        mean,
        modes,
        deviations,
        spaces[0].axes,
        np.tensordot(vectors, modes, ((1, 2), (1, 2))) / deviations,
        np.array([each.centre for each in poses]),
        np.array([each.size for each in poses]),
        np.array([each.turn for each in poses]),
        appearance,
    )
    errors = statistics.held_out_errors(shapes, method, [kept, for_90, 0]).mean(axis=1).tolist()
    result = ShapeTraining(
        model, shapes, shares[:kept].tolist(), for_90, errors[0], errors[1], errors[2], dices
    )
    _check(result, np.linalg.norm(vectors, axis=(1, 2)))
    return result


def _spaces(pairs: list[tuple[Image | None, Any]]) -> list[Space]:
    spaces: list[Space] = []
    flat = all(isinstance(shape, Points) and not np.ptp(shape.ras[:, 2]) for _, shape in pairs)
    for number, (scan, shape) in enumerate(pairs, 1):
        image = shape if isinstance(shape, Image) else scan
        like = spaces[0].axes if spaces and len(spaces[0].axes) == 2 else None
        spaces.append(Space.of(image.grid, like) if image else Space(np.eye(3)[: 3 - flat], np.zeros(3)))
        if len(spaces[-1].axes) != len(spaces[0].axes) or (
            scan and image and scan.grid.is_slice != image.grid.is_slice
        ):
            raise InputError(
                f"Example {number} mixes 2D with 3D. For a 2D model from volumes, give --slices."
            )
    return spaces


def _check_within(scans: Sequence[Image], spaces: Sequence[Space], shapes: Array) -> None:
    for number, (scan, space, shape) in enumerate(zip(scans, spaces, shapes), 1):
        indices = scan.grid.to_index(space.to_ras(shape)) * scan.grid.extended
        if ((indices < -1.5) | (indices > np.add(scan.grid.shape3, 0.5))).any(axis=1).mean() > 0.25:
            raise InputError(
                f"The shape of example {number} lies outside its scan. See 'mva info', and --frame."
            )


def _check(result: ShapeTraining, distances: Array) -> None:
    if odd := np.flatnonzero(distances > max(4 * np.median(distances), 0.15)).tolist():
        warn(
            f"Example {', '.join(str(at + 1) for at in odd)} is far from the others in shape. "
            "Check for a mirror image, or points in another order."
        )
    if result.outline_dice and (worst := min(result.outline_dice)) < _LEAST_DICE:
        text = f"Example {result.outline_dice.index(worst) + 1}'s outline has Dice {worst:.2f} with its mask."
        if np.median(result.outline_dice) < _LEAST_DICE:
            raise ResultError(f"{text} The shapes are too thin or unlike; try more --points.", result)
        warn(text)
    if (look := result.model.appearance) and np.median(look.matches) < _LEAST_MATCH:
        raise ResultError(
            "The scans do not look alike around the shapes. Check that each is paired with its own, "
            "and that they have one contrast.",
            result,
        )
