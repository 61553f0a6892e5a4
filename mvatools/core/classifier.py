"""A trained voxel classifier, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.trained import Trained

LEVELS = 9
POSITION_FEATURES = 4
MOST_NEIGHBOURS = 200


@dataclass(frozen=True)
class Recipe:
    """How a voxel's features are made."""

    channels: int
    scales_mm: tuple[float, ...]
    normalised: bool
    position: bool

    @property
    def width(self) -> int:
        return self.channels * (1 + 3 * len(self.scales_mm)) + POSITION_FEATURES * self.position


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all trees. A voxel goes to node `child`, or the next if its feature is over the threshold.

    At a leaf `feature` is -1, and `child` is its row of `shares`.
    """

    roots: Array
    feature: Array
    threshold: Array
    child: Array
    shares: Array  # (leaves, classes)

    def fits(self, width: int, classes: int) -> bool:
        """Whether every walk stays within the arrays and ends at a leaf."""
        count, leaf = self.feature.size, self.feature < 0
        return bool(
            self.feature.shape == self.threshold.shape == self.child.shape == (count,)
            and self.shares.shape[1:] == (classes,)
            and self.roots.shape == (max(self.roots.size, 1),)
            and all(each.dtype == np.int32 for each in (self.roots, self.feature, self.child))
            and self.threshold.dtype == self.shares.dtype == np.float32
            and ((self.roots >= 0) & (self.roots < count)).all()
            and (self.feature < width).all()
            and (self.child >= np.where(leaf, 0, np.arange(1, count + 1))).all()
            and (self.child < np.where(leaf, len(self.shares), count - 1)).all()
        )


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The training voxels, in the space where distances are measured: `features @ projection`."""

    projection: Array
    points: Array
    classes: Array
    count: Array  # the number that vote

    def fits(self, width: int, classes: int) -> bool:
        return bool(
            self.points.ndim == 2
            and self.points.size > 0
            and self.projection.shape == (width, self.points.shape[1])
            and self.projection.dtype == self.points.dtype == np.float32
            and self.classes.shape == self.points.shape[:1]
            and self.classes.dtype == self.count.dtype == np.int32
            and ((self.classes >= 0) & (self.classes < classes)).all()
            and self.count.shape == ()
            and 1 <= self.count <= min(len(self.points), MOST_NEIGHBOURS)
        )


_RULES: dict[str, type[Forest | Neighbours]] = {"forest": Forest, "knn": Neighbours}


@dataclass(frozen=True, eq=False)
class Classifier(Trained):
    """What `classify_train` learns, and `classify_apply` uses."""

    KIND, VERSION, MADE_BY = "mva voxel classifier", 1, "mva classify train"

    recipe: Recipe
    values: tuple[int, ...]  # the label of each class
    names: Mapping[int, str]
    samples: tuple[int, ...]  # the training voxels of each class
    masked: bool  # it was trained inside masks
    planar: bool
    regions_ml: tuple[float, ...]  # of each training scan
    signatures: Array = field(repr=False)  # (scans, channels, 2, LEVELS): how each one's values lie
    rule: Forest | Neighbours = field(repr=False)

    def __post_init__(self) -> None:
        arrays = [self.signatures, *vars(self.rule).values()]
        if not (
            len(self.values) == len(self.samples) > 1
            and all(abs(value) < 2**31 for value in self.values)
            and self.signatures.shape == (len(self.regions_ml), self.recipe.channels, 2, LEVELS)
            and self.signatures.size > 0
            and all(np.isfinite(each).all() for each in arrays)
            and self.rule.fits(self.recipe.width, len(self.values))
        ):
            raise InputError("the model's parts do not fit together; train it again.")

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        facts = {
            "method": next(name for name, rule in _RULES.items() if isinstance(self.rule, rule)),
            "recipe": vars(self.recipe),
            "names": dict(self.names),
            **{key: getattr(self, key) for key in ("values", "samples", "masked", "planar", "regions_ml")},
        }
        return facts, {"signatures": self.signatures, **vars(self.rule)}

    @classmethod
    def restored(cls, facts: dict[str, Any], arrays: Mapping[str, Array]) -> Self:
        rule, recipe = _RULES[facts["method"]], facts["recipe"]
        return cls(
            Recipe(
                int(recipe["channels"]),
                tuple(map(float, recipe["scales_mm"])),
                bool(recipe["normalised"]),
                bool(recipe["position"]),
            ),
            tuple(map(int, facts["values"])),
            {int(value): str(name) for value, name in facts["names"].items()},
            tuple(map(int, facts["samples"])),
            bool(facts["masked"]),
            bool(facts["planar"]),
            tuple(map(float, facts["regions_ml"])),
            arrays["signatures"],
            rule(*(arrays[each.name] for each in fields(rule))),
        )
