"""Between the passes of a template: what the subjects' records make of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mvatools.anatomy.common_space import centred, covering_grid
from mvatools.anatomy.visits import (
    Pass,
    Record,
    Settings,
    Store,
    Subject,
    corrected,
    grid_of,
    grid_record,
    image_of,
    unpacked,
)
from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.layout import Layout
from mvatools.kernels.separable import finite_values, gaussian
from mvatools.registration.linear import Start, start_transform
from mvatools.transforms.determinant import determinants
from mvatools.transforms.flows import carried
from mvatools.transforms.inversion import inverse_shifts
from mvatools.transforms.linear import Linear
from mvatools.transforms.resample import resample
from mvatools.transforms.warp import Warp

_MEAN_BLUR = 0.7  # a sigma, in voxels
# A mean of fewer scans shows each as a ghost, which it would then match. They start from the first alone.
_CROWD = 8
_WHOLE_HEAD = 1.3  # times the brain, at least


def weighted_mean(records: Iterable[Record], *, by_volume: bool) -> tuple[Array, Array, Any]:
    """The mean of aligned subjects, the sum of their weights, and the sum of their shifts.

    `by_volume` weighs each by its Jacobian, as a likelihood in the subject's own space does.
    """
    total: Any = 0.0
    weights: Any = 0.0
    shifts: Any = 0.0
    for record in records:
        seen = np.isfinite(record["values"])
        weight = seen * determinants(record["shifts"], np.eye(3)) if by_volume else seen.astype(np.float32)
        total += np.where(seen, record["values"], 0) * weight
        weights += weight
        shifts += record.get("shifts", 0.0)
    return total / np.maximum(weights, 1e-9), weights, shifts


@dataclass(eq=False)
class Study:
    """A hypertemplate is one more member, of little weight, while the linear transforms are found."""

    subjects: Sequence[Subject]
    hypertemplate: Image | None
    prior_weight: float
    store: Store

    def __post_init__(self) -> None:
        self.count = len(self.subjects)
        self.members = [(f"Image {number}", each) for number, each in enumerate(self.subjects, 1)]
        self.weights, self.reference = np.ones(self.count), 0
        if self.hypertemplate is not None:
            self.members.append(("The hypertemplate", self.hypertemplate))
            self.weights, self.reference = np.append(self.weights, self.prior_weight), self.count

    def taking_part(self, step: Pass) -> range:
        return range(len(self.members) if step.is_linear else self.count)

    def first_state(self, init: Start | Sequence[Linear]) -> Record:
        given: list[Any] = [init] * self.count if isinstance(init, str | Linear) else list(init)
        if len(given) != self.count:
            raise InputError(
                f"--init names {len(given)} transforms for {self.count} images; give one, or one for each."
            )
        starts = np.array([start_transform(each).matrix for each in [*given, Linear()]][: len(self.members)])
        image = image_of(self.members[self.reference][1])
        image.require_single("first image" if self.hypertemplate is None else "hypertemplate")
        return grid_record(image.grid) | {
            "values": Layout.stored(image.grid).pack(image.data),
            "starts": starts,
            "warnings": np.array([], str),
        }

    def gather(self, step: Pass, settings: Settings) -> Record:
        """The next state, from a pass's records."""
        state = dict(self.store[step.state()])
        heard = set(state["warnings"].tolist())

        def records() -> Iterator[Record]:
            for index in self.taking_part(step):
                record = self.store[step.record(index)]
                if step.kind in ("search", "close"):  # between them the template is blurred, and matches weak
                    heard.update(f"{self.members[index][0]}: {each}" for each in record["warnings"])
                yield record

        if step.is_linear:
            state |= self._space(list(records()), grid_of(state), found=step.kind != "survey")
        else:
            by_volume = step.kind == "deform" and self.hypertemplate is not None
            state |= self._next(step, state, settings, *weighted_mean(records(), by_volume=by_volume))
        return state | {"warnings": np.array(sorted(heard), str)}

    def _space(self, records: list[Record], before: Grid, *, found: bool) -> Record:
        starts, grids = np.array([each["start"] for each in records]), [grid_of(each) for each in records]
        if len({each.is_slice for each in grids}) > 1:
            raise InputError("Some images are single slices and others volumes; a template takes one kind.")
        _check_stripped_alike(
            np.array([each["object"] for each in records]), [name for name, _ in self.members]
        )
        if found:
            starts = centred(starts, self.weights, before.centre_ras, self.reference or None)
        grid = covering_grid(grids[self.reference], grids[: self.count], starts, margin=found)
        return grid_record(grid) | {
            "starts": starts,
            "levels": np.array([each["levels"] for each in records]),
        }

    def _next(
        self, step: Pass, state: Record, settings: Settings, mean: Array, weights: Array, shifts: Array
    ) -> Record:
        if step.kind == "settle":
            return {"mean": mean, "drift": shifts / np.float32(self.count)}
        if step.kind == "begin" and self.hypertemplate:
            return self._deformed_hypertemplate(state, np.zeros((3, *mean.shape), np.float32))
        if step.kind == "begin" and self.count < _CROWD:
            first = self.store[step.record(0)]["values"]
            return {"values": np.where(np.isfinite(first), first, mean)}
        if step.kind in ("average", "begin"):
            return {"values": mean}
        # The template moves to where the deformations add up to nothing, or it would keep its first shape.
        if self.hypertemplate:
            shifts += np.float32(self.prior_weight) * state["origin"]
        correction = inverse_shifts(shifts / np.float32(self.weights.sum()))
        mean, weights = carried(np.stack([mean, weights]), correction)
        if not self.hypertemplate:
            return {"values": mean, "correction": correction}
        if step.kind == "close":
            return self._deformed_hypertemplate(state, corrected(state["origin"], correction)) | {
                "correction": correction
            }
        grid, source = grid_of(state), _as_blurred_as_a_mean(self.hypertemplate)
        trust = unpacked(weights / np.float32(self.count), grid)
        warp = settings.register(
            unpacked(mean, grid), source, state["starts"][-1], step.iterations, weights=trust
        )
        return self._deformed_hypertemplate(state, warp.shifts())

    def _deformed_hypertemplate(self, state: Record, shifts: Array) -> Record:
        assert self.hypertemplate
        grid, source = grid_of(state), self.hypertemplate.with_data(self.hypertemplate.data)
        warp = Warp.of_shifts(shifts, grid, Linear(state["starts"][-1]))
        values = Layout.stored(grid).pack(resample(source, [warp], grid, "cubic", "edge").image.data)
        return {"values": values.clip(np.nanmin(source.data), np.nanmax(source.data)), "origin": shifts}


def _check_stripped_alike(objects: Array, names: list[str]) -> None:
    sizes, stripped = objects[:, 0], objects[:, 1] > 0
    if 0 < stripped.sum() < len(stripped) and np.median(sizes[~stripped]) > _WHOLE_HEAD * np.median(
        sizes[stripped]
    ):
        raise InputError(
            f"{names[stripped.argmin()]} shows much more than {names[stripped.argmax()].lower()}, which is "
            "stripped of its surroundings. Strip all or none; see 'mva brain-mask'."
        )


def _as_blurred_as_a_mean(image: Image) -> Image:
    """Otherwise the deformation would stretch the hypertemplate's edges to match the mean's."""
    layout = Layout.stored(image.grid)
    values = finite_values(layout.pack(image.data), "hypertemplate")[0]
    return unpacked(gaussian(values, _MEAN_BLUR * layout.grid.per_voxel), image.grid)
