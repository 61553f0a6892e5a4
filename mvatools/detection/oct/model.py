"""A trained model of retinal layers, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.trained import Trained
from mvatools.detection.oct.appearance import BEYOND_ROWS
from mvatools.detection.oct.network import Weights, weight_shapes
from mvatools.detection.oct.shape import Shape
from mvatools.detection.oct.tracing import check_names

MAX_MODES = 100


@dataclass(frozen=True, eq=False)
class OctModel(Trained):
    """What `oct_train` learns, and `oct_segment` uses."""

    KIND, VERSION, MADE_BY = "mva retinal layers", 1, "mva oct train"

    names: tuple[str, ...]  # of the boundaries
    row_mm: float | None  # if the training scans stated it
    steps: int
    weights: Weights = field(repr=False)
    shape: Shape = field(repr=False)
    profile: Array = field(repr=False)  # the usual brightness by depth, which tells which way is up
    training_errors: tuple[float, ...] = ()  # mean rows from each training scan's tracing

    def __post_init__(self) -> None:
        check_names(self.names)
        count, shape = len(self.names), self.shape
        arrays = [*self.weights.values(), *vars(shape).values(), self.profile]
        if not (
            {name: each.shape for name, each in self.weights.items()} == weight_shapes(count)
            and shape.modes.ndim == 3
            and shape.modes.shape[2] <= MAX_MODES
            and shape.mean.shape == shape.modes.shape[:2] == (max(len(shape.modes), 1), count)
            and shape.sd.shape == (count,)
            and self.profile.shape == (2 * (count + len(BEYOND_ROWS)) - 1,)
            and all(np.isfinite(each).all() for each in arrays)
            and (shape.sd > 0).all()
            and (self.row_mm is None or 0 < self.row_mm < 1)
        ):
            raise InputError("the model's parts do not fit together; train it again.")

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        facts = {key: getattr(self, key) for key in ("names", "row_mm", "steps", "training_errors")}
        weights = {name: each.astype(np.float16) for name, each in self.weights.items()}
        return facts, {**weights, **vars(self.shape), "profile": self.profile}

    @classmethod
    def restored(cls, facts: dict[str, Any], arrays: Mapping[str, Array]) -> Self:
        names = tuple(map(str, facts["names"]))
        return cls(
            names,
            None if facts["row_mm"] is None else float(facts["row_mm"]),
            int(facts["steps"]),
            {name: arrays[name].astype(np.float32) for name in weight_shapes(len(names))},
            Shape(*(arrays[name].astype(np.float32) for name in ("mean", "modes", "sd"))),
            arrays["profile"].astype(np.float32),
            tuple(map(float, facts["training_errors"])),
        )
