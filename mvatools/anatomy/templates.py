"""The mean anatomy of a population: unbiased, or a hypertemplate deformed by Bayesian EM."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mvatools.anatomy.common_space import centred, covering_grid
from mvatools.anatomy.visits import (
    Pass,
    Record,
    Settings,
    Store,
    Subject,
    grid_of,
    grid_record,
    image_of,
    unpacked,
    visit,
)
from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_choice, check_range
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.intensity import subsample
from mvatools.core.layout import Layout
from mvatools.core.messages import note, track, warn
from mvatools.kernels.separable import finite_values, gaussian
from mvatools.registration.deformable import check_settings
from mvatools.registration.linear import Start, start_transform
from mvatools.transforms.determinant import determinants, jacobian
from mvatools.transforms.flows import carried
from mvatools.transforms.inversion import inverse_shifts
from mvatools.transforms.linear import Linear
from mvatools.transforms.resample import resample
from mvatools.transforms.warp import Warp

Spread = Callable[[Callable[..., Any], list[tuple[Any, ...]]], Iterable[Any]]
MOST_SUBJECTS, MOST_ROUNDS = 100_000, 50
_LEAST_CORRELATION, _STRAY = 0.15, 2.5
_MEAN_BLUR, _DETAIL_VOXELS = 0.7, 4.0  # sigmas, in voxels
# A mean of fewer scans shows each as a ghost, which it would then match. They start from the first alone.
_CROWD = 8
_FINE_ROUNDS = 2  # the earlier ones leave out the last level


@dataclass(frozen=True)
class TemplateResult:
    image: Image
    mean: Image  # of the aligned subjects; it is the template unless there is a hypertemplate
    deviation: Image  # of the aligned subjects about their mean
    mean_displacement_voxels: float  # the length of the mean deformation, averaged over the object
    correlations: list[float]  # of the details of each aligned subject with the mean of the others
    starts: list[Linear]
    warp: Callable[[int], Warp] = field(repr=False)  # from the template to a subject, counted from 0
    hypertemplate_warp: Warp | None = None

    def log_jacobian(self, index: int) -> Image:
        """Above 0 where the subject is larger than the template, its linear transform aside."""
        return jacobian(self.warp(index), log=True)

    @property
    def volume_ratios(self) -> list[float]:
        """Each subject's size over the template's, by its linear transform."""
        return [abs(float(np.linalg.det(each.matrix))) for each in self.starts]


@one_blas_thread()
def build_template(
    subjects: Sequence[Subject],
    *,
    hypertemplate: Image | None = None,
    prior_weight: float = options.HYPERTEMPLATE_WEIGHT,
    init: Start | Sequence[Linear] = "auto",
    rounds: int = options.TEMPLATE_ROUNDS,
    iterations: Sequence[int] | None = None,
    metric: options.TemplateMetric = options.TEMPLATE_METRIC,
    smoothness: float = options.SMOOTHNESS,
    seed: int = options.SEED,
    store: Store | None = None,
    spread: Spread = itertools.starmap,
) -> TemplateResult:
    """The template of images, or of functions that read them. `mvatools.template` says more.

    All progress is kept in `store`, and a run goes on from what that holds. `spread` calls a function on
    each of its tasks, in any order and on any workers that share the store.
    """
    check_range("The number of images", len(subjects), 2, MOST_SUBJECTS)
    check_range("--rounds", rounds, 1, MOST_ROUNDS)
    check_range("--prior-weight", prior_weight, 0, 1000)
    check_choice("metric", metric, options.TemplateMetric)
    bayesian = hypertemplate is not None
    counts = tuple(iterations or (options.LDDMM_ITERATIONS if bayesian else options.DEMONS_ITERATIONS))
    check_settings(metric, smoothness, counts, seed)
    study = _Study(
        subjects,
        hypertemplate,
        prior_weight,
        Settings(bayesian, metric, smoothness, seed),
        {} if store is None else store,
    )
    passes = _passes(init == "auto", rounds, counts, bayesian)
    done = max((step.number + 1 for step in passes if step.state(1) in study.store), default=0)
    if done or passes[0].state() in study.store:
        note(f"Going on from pass {min(done + 1, len(passes))} of {len(passes)}.")
    else:
        study.store[passes[0].state()] = study.first_state(init)
    for step in passes[done:]:
        waiting = [index for index in range(len(study.members)) if step.record(index) not in study.store]
        tasks = [
            (step, index, *study.members[index], study.store, study.settings)
            for index in waiting
            if study.takes_part(step, index)
        ]
        for _ in zip(
            track(tasks, f"Pass {step.number + 1} of {len(passes)}"), spread(visit, tasks), strict=True
        ):
            pass
        study.store[step.state(1)] = study.gather(step, last=step is passes[-1])
        keep = (step.state(1), f"pass-{step.number}-" if step.number >= len(passes) - 2 else "none")
        for key in [key for key in study.store if key != keep[0] and not key.startswith(keep[1])]:
            del study.store[key]
    return study.result(passes[-1])


def _passes(find_starts: bool, rounds: int, counts: tuple[int, ...], bayesian: bool) -> list[Pass]:
    kinds: list[Any] = ["search", "average", "refine", "average"] if find_starts else ["survey", "average"]
    coarse = (*counts[:-1], 0) if len(counts) > 1 else counts
    schedule: list[Any] = [(kind, ()) for kind in kinds] + [
        ("deform", counts if left <= _FINE_ROUNDS - bayesian else coarse) for left in range(rounds, 0, -1)
    ]
    schedule.append(("deform", counts) if bayesian else ("settle", ()))
    return [Pass(number, kind, each) for number, (kind, each) in enumerate(schedule)]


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


class _Study:
    """A hypertemplate is one more member, of little weight, while the linear transforms are found."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        hypertemplate: Image | None,
        prior_weight: float,
        settings: Settings,
        store: Store,
    ) -> None:
        self.count, self.hypertemplate, self.settings, self.store = (
            len(subjects),
            hypertemplate,
            settings,
            store,
        )
        self.members = [(f"Image {number}", each) for number, each in enumerate(subjects, 1)]
        self.weights = np.ones(self.count)
        if hypertemplate is not None:
            self.members.append(("The hypertemplate", hypertemplate))
            self.weights = np.append(self.weights, prior_weight)
        self.reference = 0 if hypertemplate is None else self.count

    def takes_part(self, step: Pass, index: int) -> bool:
        return index < self.count or step.kind in ("survey", "search", "refine")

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

    def gather(self, step: Pass, *, last: bool) -> Record:
        """The next state, from a pass's records."""
        state = dict(self.store[step.state()])
        heard = set(state["warnings"].tolist())

        def records(count: int) -> Iterable[Record]:
            for index in range(count):
                record = self.store[step.record(index)]
                # The first templates are blurred, and every match with them is weak.
                heard.update(
                    f"{self.members[index][0]}: {each}"
                    for each in record["warnings"]
                    if step.kind in ("search", "deform") and (step.kind == "search" or step.iterations[-1])
                )
                yield record

        if step.kind in ("survey", "search", "refine"):
            state |= self._space(step.kind, list(records(len(self.members))), grid_of(state))
        else:
            by_volume = step.kind == "deform" and self.hypertemplate is not None
            mean, weights, shifts = weighted_mean(records(self.count), by_volume=by_volume)
            if last:
                state |= {"mean": mean, "drift": shifts / np.float32(self.count)}
                state |= {} if self.hypertemplate else {"values": mean}
            elif step.kind == "deform":
                state |= self._recentred(state, mean, weights, shifts, step.iterations)
            elif self.hypertemplate and "refined" in state:
                state |= self._deformed_hypertemplate(state, None)
            elif self.count < _CROWD and "refined" in state:
                first = self.store[step.record(0)]["values"]
                state["values"] = np.where(np.isfinite(first), first, mean)
            else:
                state["values"] = mean
        return state | {"warnings": np.array(sorted(heard), str)}

    def _space(self, kind: str, records: list[Record], before: Grid) -> Record:
        starts, grids = np.array([each["start"] for each in records]), [grid_of(each) for each in records]
        if len({each.is_slice for each in grids}) > 1:
            raise InputError("Some images are single slices and others volumes; a template takes one kind.")
        if kind != "survey":
            starts = centred(starts, self.weights, before.centre_ras, self.reference or None)
        grid = covering_grid(grids[self.reference], grids[: self.count], starts, margin=kind != "survey")
        levels = np.array([each["levels"] for each in records])
        return (
            grid_record(grid)
            | {"starts": starts, "levels": levels}
            | ({} if kind == "search" else {"refined": np.array(True)})
        )

    def _recentred(
        self, state: Record, mean: Array, weights: Array, shifts: Array, iterations: tuple[int, ...]
    ) -> Record:
        """Move the mean to where the deformations add up to nothing, or it would keep its first shape."""
        if self.hypertemplate:
            shifts += np.float32(self.weights[-1]) * state["origin"]
        correction = inverse_shifts(shifts / np.float32(self.weights.sum()))
        mean, weights = carried(np.stack([mean, weights]), correction)
        if not self.hypertemplate:
            return {"values": mean, "correction": correction}
        grid = grid_of(state)
        warp = self.settings.register(
            unpacked(mean, grid),
            _as_blurred_as_a_mean(self.hypertemplate),
            state["starts"][-1],
            iterations,
            weights=unpacked(weights / np.float32(self.count), grid),
        )
        return self._deformed_hypertemplate(state, warp)

    def _deformed_hypertemplate(self, state: Record, warp: Warp | None) -> Record:
        assert self.hypertemplate
        grid, source = grid_of(state), self.hypertemplate.with_data(self.hypertemplate.data)
        layout, chain = Layout.stored(grid), [warp or Linear(state["starts"][-1])]
        values = layout.pack(resample(source, chain, grid, "cubic", "edge").image.data)
        values = values.clip(np.nanmin(source.data), np.nanmax(source.data))
        return {
            "values": values,
            "origin": warp.shifts() if warp else np.zeros((3, *values.shape), np.float32),
        }

    def result(self, last: Pass) -> TemplateResult:
        state = self.store[last.state(1)]
        grid, (background, brightness) = grid_of(state), state["levels"][: self.count].mean(axis=0)
        planar = len(grid.shape) == 2
        starts = [Linear(each, planar) for each in state["starts"]]
        mean = unpacked(state["mean"] * np.float32(brightness) + np.float32(background), grid)
        inside = state["mean"] > 0.5 * state["mean"][state["mean"] >= state["mean"].mean()].mean()
        scale = Layout.stored(grid).grid.spacing_mm / grid.finest_mm
        correlations, squares = [], np.zeros_like(state["mean"])
        for index in range(self.count):
            aligned = self.store[last.record(index)]["values"]
            correlations.append(
                _correlation(self.count * state["mean"] - np.nan_to_num(aligned), aligned, inside)
            )
            squares += np.square(np.nan_to_num(aligned - state["mean"]))

        def warp(index: int) -> Warp:
            index = range(self.count)[index]
            return Warp.of_shifts(self.store[last.record(index)]["shifts"], grid, starts[index])

        result = TemplateResult(
            unpacked(state["values"], grid) if self.hypertemplate else mean,
            mean,
            unpacked(np.sqrt(squares / (self.count - 1)) * np.float32(brightness), grid),
            float(np.linalg.norm(state["drift"][:, inside].T * scale, axis=1).mean()),
            correlations,
            starts[: self.count],
            warp,
            Warp.of_shifts(state["origin"], grid, starts[-1]) if self.hypertemplate else None,
        )
        for text in state["warnings"]:
            warn(str(text))
        _judge(result)
        return result


def _as_blurred_as_a_mean(image: Image) -> Image:
    """Otherwise the deformation would stretch the hypertemplate's edges to match the mean's."""
    layout = Layout.stored(image.grid)
    values = finite_values(layout.pack(image.data), "hypertemplate")[0]
    return unpacked(gaussian(values, _MEAN_BLUR * layout.grid.per_voxel), image.grid)


def _correlation(others: Array, aligned: Array, inside: Array) -> float:
    """Of what is left after smoothing is taken away, so that a bias field does not count."""
    seen = np.isfinite(aligned)
    if not seen.any():
        return 0.0
    volumes = others, finite_values(aligned, "image")[0]
    first, second = (subsample((each - gaussian(each, _DETAIL_VOXELS))[inside & seen]) for each in volumes)
    return float(np.corrcoef(first, second)[0, 1]) if first.size > 1 and first.std() * second.std() else 0.0


def _judge(result: TemplateResult) -> None:
    usual, worst = float(np.median(result.correlations)), int(np.argmin(result.correlations))
    if result.correlations[worst] < _LEAST_CORRELATION:
        raise ResultError(
            f"Image {worst + 1} is unlike the others (correlation {result.correlations[worst]:.2f}). "
            "All images must show the same anatomy, in one contrast.",
            result,
        )
    for number, each in enumerate(result.correlations, 1):
        if 1 - each > _STRAY * max(1 - usual, 0.1):
            warn(f"Image {number} fits the template by a correlation of {each:.2f}, and most by {usual:.2f}.")
