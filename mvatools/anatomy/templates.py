"""The mean anatomy of a population: unbiased, or a hypertemplate deformed by Bayesian EM."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mvatools.anatomy.study import Study
from mvatools.anatomy.visits import (
    Pass,
    Settings,
    Store,
    Subject,
    grid_of,
    unpacked,
    visit,
)
from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import ResultError, check_choice, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.intensity import subsample
from mvatools.core.layout import Layout
from mvatools.core.messages import note, track, warn
from mvatools.kernels.separable import finite_values, gaussian
from mvatools.registration.deformable import check_settings
from mvatools.registration.linear import Start
from mvatools.transforms.determinant import determinants
from mvatools.transforms.linear import Linear
from mvatools.transforms.warp import Warp

Spread = Callable[[Callable[..., Any], list[tuple[Any, ...]]], Iterable[Any]]
MOST_SUBJECTS, MOST_ROUNDS = 100_000, 50
_LEAST_CORRELATION, _STRAY = 0.15, 2.5
_DETAIL_VOXELS, _WHOLE, _TURNED_TRACE = 4.0, 0.95, 2.0


@dataclass(frozen=True)
class TemplateResult:
    image: Image
    mean: Image  # of the aligned subjects; it is the template unless there is a hypertemplate
    deviation: Image  # of the aligned subjects about their mean
    mean_displacement_voxels: float  # the length of the mean deformation, averaged over the object
    correlations: list[float]  # of the details of each aligned subject with the mean of the others
    coverage: list[float]  # the share of the template's object that each subject's scan reaches
    starts: list[Linear]
    warp: Callable[[int], Warp] = field(repr=False)  # from the template to a subject, counted from 0
    # Above 0 where that subject is larger, its linear transform aside. NaN where the object was not scanned.
    log_jacobian: Callable[[int], Image] = field(repr=False)
    hypertemplate_warp: Warp | None = None

    @property
    def volume_ratios(self) -> list[float]:
        """Each subject's size over the template's, by its linear transform."""
        return [abs(float(np.linalg.det(each.matrix))) for each in self.starts]


@one_blas_thread()
def build_template(
    subjects: Sequence[Subject],
    *,
    hypertemplate: Image | None,
    prior_weight: float,
    init: Start | Sequence[Linear],
    rounds: int,
    iterations: Sequence[int] | None,
    metric: options.TemplateMetric,
    smoothness: float,
    seed: int,
    store: Store,
    spread: Spread,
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
    study = Study(subjects, hypertemplate, prior_weight, store)
    settings, passes = (
        Settings(bayesian, metric, smoothness, seed),
        _passes(init == "auto", rounds + bayesian, counts),
    )
    done = max((step.number + 1 for step in passes if step.state(1) in study.store), default=0)
    if done or passes[0].state() in study.store:
        note(f"Going on from pass {min(done + 1, len(passes))} of {len(passes)}.")
    else:
        study.store[passes[0].state()] = study.first_state(init)
    for step in passes[done:]:
        waiting = [index for index in study.taking_part(step) if step.record(index) not in study.store]
        tasks = [(step, index, *study.members[index], study.store, settings) for index in waiting]
        title = f"Pass {step.number + 1} of {len(passes)}"
        for _ in zip(track(tasks, title), spread(visit, tasks), strict=True):
            pass
        study.store[step.state(1)] = study.gather(step, settings)
        needed = {step.state(1)}
        if step.kind in ("close", "settle"):
            needed.update(map(step.record, range(study.count)))
        for key in set(study.store) - needed:
            del study.store[key]
    return _result(study, passes[-1])


def _passes(find_starts: bool, rounds: int, counts: tuple[int, ...]) -> list[Pass]:
    coarse = (*counts[:-1], 0) if len(counts) > 1 else counts
    schedule: list[Any] = [("search",), ("average",), ("refine",)] if find_starts else [("survey",)]
    schedule += [("begin",), *[("deform", coarse)] * (rounds - 2), *[("deform", counts)] * (rounds > 1)]
    schedule += [("close", counts), ("settle",)]
    return [Pass(number, *each) for number, each in enumerate(schedule)]


def _result(study: Study, last: Pass) -> TemplateResult:
    state = study.store[last.state(1)]
    grid, (background, brightness) = grid_of(state), state["levels"][: study.count].mean(axis=0)
    planar = len(grid.shape) == 2
    starts = [Linear(each, planar) for each in state["starts"]]
    mean = unpacked(state["mean"] * np.float32(brightness) + np.float32(background), grid)
    inside = state["mean"] > 0.5 * state["mean"][state["mean"] >= state["mean"].mean()].mean()
    scale = Layout.stored(grid).grid.spacing_mm / grid.finest_mm
    correlations, coverage, squares = [], [], np.zeros_like(state["mean"])
    for index in range(study.count):
        aligned = study.store[last.record(index)]["values"]
        correlations.append(
            _correlation(study.count * state["mean"] - np.nan_to_num(aligned), aligned, inside)
        )
        coverage.append(float(np.isfinite(aligned[inside]).mean()))
        squares += np.square(np.nan_to_num(aligned - state["mean"]))

    def warp(index: int) -> Warp:
        index = range(study.count)[index]
        return Warp.of_shifts(study.store[last.record(index)]["shifts"], grid, starts[index])

    def log_jacobian(index: int) -> Image:
        record = study.store[last.record(range(study.count)[index])]
        logs = np.log(determinants(record["shifts"], np.eye(3)))
        return unpacked(np.where(inside & np.isnan(record["values"]), np.float32(np.nan), logs), grid)

    result = TemplateResult(
        unpacked(state["values"], grid) if study.hypertemplate else mean,
        mean,
        unpacked(np.sqrt(squares / (study.count - 1)) * np.float32(brightness), grid),
        float(np.linalg.norm(state["drift"][:, inside].T * scale, axis=1).mean()),
        correlations,
        coverage,
        starts[: study.count],
        warp,
        log_jacobian,
        Warp.of_shifts(state["origin"], grid, starts[-1]) if study.hypertemplate else None,
    )
    for text in state["warnings"]:
        warn(str(text))
    _judge(result)
    return result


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
    for number, (share, start) in enumerate(zip(result.coverage, result.starts), 1):
        if share < _WHOLE**2 and np.median(result.coverage) > _WHOLE:  # crops all differ, and need no word
            warn(f"Image {number} covers only {share:.0%} of the anatomy, so its size is a guess.")
        if np.trace(start.matrix[:3, :3]) < _TURNED_TRACE * np.cbrt(abs(np.linalg.det(start.matrix))):
            warn(
                f"Image {number} had to be turned by over 60 degrees. "
                "If its header is wrong, it may be mirrored too."
            )
