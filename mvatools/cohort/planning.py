"""Each subject's command lines, and the check that no two of them collide."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from mvatools.cohort.pipeline import Pipeline, fill
from mvatools.cohort.subjects import Subject
from mvatools.core.errors import InputError

Words = tuple[str, ...]
# The files that a step reads and those that it writes, for one subject's values.
Files = Callable[[Mapping[str, str]], tuple[list[str], list[str]]]
Inspector = Callable[[Words], Files]


@dataclass(frozen=True)
class Plan:
    pipeline: Pipeline
    subjects: Sequence[Subject]
    sources: Sequence[tuple[str, str]]  # the subject and the path of each input that no step makes

    def steps(self, subject: Subject) -> list[Words]:
        return [tuple(fill(word, subject.values) for word in step) for step in self.pipeline.steps]


def plan(pipeline: Pipeline, subjects: Sequence[Subject], inspect: Inspector) -> Plan:
    """Refuses a file that is written twice, or read by anything but a later step of its own subject."""
    real_folder = cache(os.path.realpath)

    def identity(path: str) -> str:
        folder, name = os.path.split(path)
        whole = os.path.join(real_folder(folder), name)
        return whole.casefold() if sys.platform == "darwin" else whole

    def describe(user: tuple[int, int]) -> str:
        return f"step {user[1]} of {subjects[user[0]].name} (subject {user[0] + 1})"

    writers: dict[str, tuple[int, int]] = {}
    readers: dict[str, tuple[tuple[int, int], str]] = {}
    steps: list[Files] = []
    for row, subject in enumerate(subjects):
        for number, words in enumerate(pipeline.steps, 1):
            user = row, number
            try:
                if not row:
                    steps.append(inspect(words))
                inputs, outputs = steps[number - 1](subject.values)
            except InputError as error:
                raise InputError(f"In {describe(user)}: {error}") from error
            for path in inputs:
                if (writer := writers.get(file := identity(path))) is None:
                    readers.setdefault(file, (user, path))
                elif writer[0] != row:
                    raise InputError(
                        f"{path} is written by {describe(writer)}, and read by {describe(user)}. "
                        "Subjects run in any order; make it beforehand."
                    )
            for path in outputs:
                if writer := writers.get(file := identity(path)):
                    remedy = (
                        "Give each its own name."
                        if writer[0] == row
                        else "Put a column that differs, such as {id}, in its name."
                    )
                    raise InputError(
                        f"{path} would be written by both {describe(writer)} and {describe(user)}. {remedy}"
                    )
                if file in readers:
                    raise InputError(
                        f"{path} is read by {describe(readers[file][0])}, "
                        f"and would be overwritten by {describe(user)}."
                    )
                writers[file] = user
    return Plan(pipeline, subjects, [(subjects[user[0]].name, path) for user, path in readers.values()])
