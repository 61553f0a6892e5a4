"""Running a plan: each subject's steps in order, on one worker."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from mvatools import __version__
from mvatools.cohort.clusters import Cluster, open_workers
from mvatools.cohort.pipeline import step_names
from mvatools.cohort.planning import Plan, Words
from mvatools.cohort.subjects import Subject
from mvatools.core.errors import InputError
from mvatools.core.messages import track, warn

_NAMED = 20
DIED = "Its worker died three times, as when memory runs out. Lower --jobs, or raise --memory."
_one_at_a_time = threading.Lock()  # a step sets its process's threads, folder and streams


@dataclass(frozen=True)
class Outcome:
    state: Literal["ran", "skipped", "failed"]
    error: str = ""
    warned: bool = False


@dataclass(frozen=True)
class Failure:
    subject: str
    row: int  # from 1
    step: int
    error: str


@dataclass(frozen=True)
class BatchResult:
    subjects: int
    steps_run: int
    steps_skipped: int
    subjects_warned: int
    failures: list[Failure]


@dataclass(frozen=True)
class Assignment:
    subject: str
    steps: dict[str, Words]  # by name, in order
    force: bool = False
    error: str | None = None  # if given, nothing is run, and the first step still to do records this


StepRunner = Callable[[Assignment], list[Outcome]]


def run_plan(plan: Plan, run_steps: StepRunner, cluster: Cluster, *, force: bool) -> BatchResult:
    counts, warned, failures = {"ran": 0, "skipped": 0, "failed": 0}, 0, []
    names = step_names(plan.pipeline)

    def assignment(subject: Subject, force: bool, error: str | None = None) -> Assignment:
        return Assignment(subject.name, dict(zip(names, plan.steps(subject))), force, error)

    with open_workers(cluster, len(plan.subjects)) as workers:
        settings = os.getcwd(), workers.threads, __version__
        tasks = ((partial(run_steps, assignment(each, force)), *settings) for each in plan.subjects)
        results = workers.run(on_worker, tasks)
        for _, (row, outcomes) in zip(track(plan.subjects, "Subjects"), results):
            subject = plan.subjects[row]
            outcomes = outcomes or run_steps(assignment(subject, False, DIED))
            for each in outcomes:
                counts[each.state] += 1
            warned += any(each.warned for each in outcomes)
            if outcomes[-1].state == "failed":
                failures.append(Failure(subject.name, row + 1, len(outcomes), outcomes[-1].error))
                warn(f"{subject.name} failed at step {len(outcomes)}: {outcomes[-1].error}")
    return BatchResult(
        len(plan.subjects),
        counts["ran"],
        counts["skipped"],
        warned,
        sorted(failures, key=lambda each: each.row),
    )


def failure_summary(result: BatchResult) -> str:
    names = ", ".join(each.subject for each in result.failures[:_NAMED])
    more = " and the others above" * (len(result.failures) > _NAMED)
    return f"{len(result.failures)} of {result.subjects} subjects failed: {names}{more}."


def on_worker(task: Callable[[], Any], folder: str, threads: int | None, version: str) -> Any:
    """Do a task as the caller would: in its folder, with its version of mva."""
    if version != __version__:
        raise InputError(f"A worker has mva {__version__}, and this is {version}. Install the same on both.")
    with _one_at_a_time:
        try:
            os.chdir(folder)
        except OSError as error:
            raise InputError(
                "A worker cannot see this folder. Run from a file system that all nodes share."
            ) from error
        if threads:
            os.environ["MVA_THREADS"] = str(threads)
        return task()
