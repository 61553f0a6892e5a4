"""Running commands as the steps of a pipeline, unless their reports still hold."""

import io
import json
import os
import re
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from mvatools import __version__
from mvatools.cli import app
from mvatools.cli.registry import Invocation
from mvatools.cli.run import DONE, Run
from mvatools.cohort.running import Assignment, Outcome
from mvatools.core.errors import InputError
from mvatools.core.messages import listening
from mvatools.io import paths
from mvatools.io.loaded import file_sha256


class _Step(Run):
    """A run that is skipped if its report still holds, and that leaves a report however it fails."""

    assignment: Assignment
    step_name: str
    outcome: Outcome | None = None

    def execute(self, body: Callable[[Run], None]) -> int:
        with suppress(InputError, OSError, ValueError, LookupError, TypeError), listening(self.console):
            if not self.assignment.force and (earlier := self._report_that_holds()):
                self.outcome = Outcome("skipped", warned=bool(earlier["warnings"]))
                return DONE
        for source in self.sources:
            source.loaded = None
        if not (error := self.assignment.error):
            try:
                error = None if super().execute(body) == DONE else self.console.last_error
            except Exception as bug:
                error = f"mva has a bug: {type(bug).__name__}: {bug}. Run the step alone to see where."
        if error:
            self.report_failure(error)
        self.outcome = Outcome("failed" if error else "ran", error or "", bool(self.console.warnings))
        return DONE

    def _report_that_holds(self) -> dict[str, Any] | None:
        report = json.loads(Path(self.targets["report"].path).read_bytes())
        if (report["status"], report["version"]) != ("ok", __version__):
            return None
        for source in (each for each in self.sources if each.path):
            assert source.path
            recorded = report["inputs"][source.key]
            if (names := recorded.get("names_sha256")) and names != file_sha256(
                paths.beside(source.path, ".tsv")
            ):
                return None
            if (
                "path" in recorded
                and os.path.isfile(source.path)
                and file_sha256(source.path) == recorded["sha256"]
            ):
                continue
            self.load(source, listing="always")  # DICOM, or an image in several files
            if not source.loaded or source.loaded.sha256() != recorded["sha256"]:
                return None
        if _meaning(report["argv"]) != _meaning([self.hide(word) for word in self.argv]):
            return None
        for key, output in report["outputs"].items():
            if file_sha256(self._output_path(key) or output["path"]) != output["sha256"]:
                return None
        return dict(report)

    def report_of(self, outputs: dict[str, Any]) -> dict[str, Any]:
        subject = self.assignment.subject
        named = {"subject": subject} if self.hide(subject) == subject else {}
        return super().report_of(outputs) | {"batch": named | {"step": self.step_name}}

    def _output_path(self, key: str) -> str | None:
        """The report's own record of it may be hidden."""
        for role, ending in (("", None), ("_names", ".tsv"), ("_sidecar", ".json")):
            if key.endswith(role) and (target := self.targets.get(key.removesuffix(role))):
                return paths.beside(target.path, ending) if ending else target.path
        return None


def _meaning(argv: list[str]) -> str:
    """A command line without what cannot change its outputs."""
    return re.sub(r"\0(--threads[\0=]\d+|--quiet|-q)(?=\0|$)", "", "\0".join(argv))


def run_steps(assignment: Assignment) -> list[Outcome]:
    """A subject's steps, up to the first that fails."""
    outcomes, made = [], []
    identifiers: set[str] = set()  # a patient's, once known from DICOM, stay out of later reports too

    def make(*arguments: Any, **settings: Any) -> Run:
        made.append(step := _Step(*arguments, **settings))
        step.assignment, step.step_name, step.identifiers = assignment, name, identifiers
        return step

    for name, words in assignment.steps.items():  # noqa: B007
        with suppress(OSError):  # so that each report has its own step's peak memory
            Path("/proc/self/clear_refs").write_text("5")
        with redirect_stderr(said := io.StringIO()), redirect_stdout(io.TextIOWrapper(io.BytesIO())):
            app.run(list(words), Invocation(["mva", *words], make))
        outcomes.append((made.pop().outcome if made else None) or Outcome("failed", said.getvalue().strip()))
        if outcomes[-1].state == "failed":
            break
    return outcomes
