"""What `shape train` learns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self, get_args

import numpy as np

from mvatools.anatomy.shapes.appearance import Appearance
from mvatools.anatomy.shapes.outlines import Outline, Space
from mvatools.anatomy.shapes.statistics import LIMIT_SD, Pose, aligned, from_tangent, tangent
from mvatools.core import options
from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.mesh import Mesh
from mvatools.core.points import Points
from mvatools.core.trained import Trained


@dataclass(frozen=True, eq=False)
class ShapeModel(Trained):
    """A mean shape and its modes, from `shape_train`. Shapes have no position, and unit norm."""

    KIND, VERSION, MADE_BY = "mva shape model", 1, "mva shape train"

    method: options.ShapeMethod
    structures: Mapping[int, str]  # the label and name of each part of the outline, in order
    names: tuple[str, ...] | None  # of the landmarks
    outline: Outline = field(repr=False)
    mean: Array = field(repr=False)  # (points, 2 or 3)
    modes: Array = field(repr=False)  # (modes, points, 2 or 3), orthonormal
    deviations: Array = field(repr=False)
    axes: Array = field(repr=False)  # the RAS direction of each coordinate
    # The examples: their amount of each mode in deviations, and their poses.
    scores: Array = field(repr=False)
    centres: Array = field(repr=False)
    sizes: Array = field(repr=False)
    turns: Array = field(repr=False)
    appearance: Appearance | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        (points, axes), count, cells = self.mean.shape, len(self.sizes), self.outline.cells
        if not (
            self.method in get_args(options.ShapeMethod)
            and axes in (2, 3)
            and self.modes.shape == (*self.deviations.shape, points, axes)
            and (self.axes.shape, self.turns.shape) == ((axes, 3), (count, axes, axes))
            and (self.scores.shape, self.centres.shape) == ((count, len(self.modes)), (count, axes))
            and (self.outline.parts.shape, cells.shape[1:]) == ((points,), (axes,))
            and cells.dtype.kind == self.outline.parts.dtype.kind == "i"
            and ((cells >= 0) & (cells < points)).all()
            and set(self.outline.parts.tolist()) == set(range(len(self.structures)))
            and all(0 < label < 2**15 for label in self.structures)
            and (self.names is None or len(self.names) == points)
            and all(np.isfinite(each).all() for each in self.stored()[1].values())
            and count > 0 < min(self.sizes.min(), self.deviations.min(initial=1))
            and (self.appearance is None or (len(cells) and self.appearance.fits(points, axes)))
        ):
            raise InputError("the model's parts do not fit together; train it again.")

    @property
    def usual_pose(self) -> Pose:
        size = float(np.exp(np.log(self.sizes).mean()))
        return Pose(self.centres.mean(axis=0), size, np.eye(len(self.axes)))

    def shape(self, scores: Sequence[float] | Array = ()) -> Array:
        """The shape with these amounts of the first modes, in standard deviations."""
        amounts = np.asarray(scores) * self.deviations[: len(scores)]
        return from_tangent(np.tensordot(amounts, self.modes[: len(scores)], 1), self.mean, self.method)

    def nearest(self, points: Array) -> tuple[Array, Pose]:
        """The scores, within three deviations, and the pose that best give these points."""
        shape, pose = aligned(points, self.mean)
        scores = np.tensordot(self.modes, tangent(shape, self.mean, self.method)) / self.deviations
        return scores.clip(-LIMIT_SD, LIMIT_SD), pose

    def as_points(self, points: Array, space: Space | None = None) -> Points:
        """A mesh if the model has triangles."""
        ras = (space or Space(self.axes, np.zeros(3))).to_ras(points)
        if len(self.axes) == 3 and len(self.outline.cells):
            return Mesh(ras, triangles=self.outline.cells)
        return Points(ras, self.names, planar=len(self.axes) == 2 and not ras[:, 2].round(9).any())

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        facts = {"method": self.method, "structures": list(self.structures.items()), "names": self.names}
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays |= {"cells": self.outline.cells, "parts": self.outline.parts}
        return facts, arrays | (vars(self.appearance) if self.appearance else {})

    @classmethod
    def restored(cls, facts: dict[str, Any], arrays: Mapping[str, Array]) -> Self:
        return cls(
            facts["method"],
            {int(label): str(name) for label, name in facts["structures"]},
            facts["names"] and tuple(map(str, facts["names"])),
            Outline(arrays["cells"], arrays["parts"]),
            **{name: arrays[name] for name in _ARRAYS},
            appearance=Appearance(*(arrays[each.name] for each in fields(Appearance)))
            if "steps" in arrays
            else None,
        )


_ARRAYS = ("mean", "modes", "deviations", "axes", "scores", "centres", "sizes", "turns")


def shape_sample(
    model: ShapeModel, *, scores: Sequence[float] | None = None, seed: int = options.SEED
) -> Points:
    """A shape with these amounts of the first modes, in standard deviations, or else a random one.

    It has the examples' mean position and size.
    """
    amounts = random_scores(model, seed) if scores is None else np.asarray(scores, float)
    if len(amounts) > len(model.modes):
        raise InputError(f"--scores has {len(amounts)} values, but the model has {len(model.modes)} modes.")
    if not np.linalg.norm(amounts * model.deviations[: len(amounts)]) < 1:
        raise InputError("--scores are too large to give a shape. Likely ones lie between -3 and 3.")
    return model.as_points(model.usual_pose.placed(model.shape(amounts)))


def random_scores(model: ShapeModel, seed: int) -> Array:
    if seed < 0:
        raise InputError(f"--seed is {seed}; it must be 0 or more.")
    return np.random.default_rng(seed).standard_normal(len(model.modes)).clip(-LIMIT_SD, LIMIT_SD)
