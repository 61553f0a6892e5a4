"""Commands as the steps of a pipeline: which files one touches, and running one unless its report holds."""

import io
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import typer

from mvatools import __version__
from mvatools.cli import app
from mvatools.cli.registry import COMMANDS, Invocation
from mvatools.cli.report import to_json
from mvatools.cli.run import DONE, Run
from mvatools.cohort.clusters import Cluster
from mvatools.cohort.pipeline import fill, read_pipeline
from mvatools.cohort.planning import Files, Plan, Words, plan
from mvatools.cohort.running import BatchResult, Outcome, failure_summary, run_plan
from mvatools.cohort.subjects import read_bids, read_table
from mvatools.core.errors import InputError, ResultError
from mvatools.core.messages import listening
from mvatools.io import paths
from mvatools.io.files import PathLike, file_sha256
from mvatools.io.staging import Staging

_NO_STEPS = ("batch", "warmup")
_NOT_DICOM = paths.NIFTI + paths.RASTER + paths.POINTS + paths.MESHES + paths.LINEAR + paths.NUMPY


def batch(
    pipeline: PathLike,
    *,
    subjects: PathLike | None = None,
    bids: PathLike | None = None,
    cluster: Cluster | None = None,
    force: bool = False,
) -> BatchResult:
    """Run a pipeline file's steps for each row of the table `subjects`, or each session in a `bids` folder.

    A step whose report still holds is skipped, unless `force`. If any subject fails, the rest are finished,
    and ResultError is raised. Local workers import the main script, so it needs the `__main__` guard.
    """
    result = run_plan(plan_batch(pipeline, subjects, bids), run_step, cluster or Cluster(), force=force)
    if result.failures:
        raise ResultError(failure_summary(result), result)
    return result


def plan_batch(pipeline: PathLike, subjects: PathLike | None, bids: PathLike | None) -> Plan:
    if (subjects is None) == (bids is None):
        raise InputError("Give the subjects as either --subjects TABLE.csv or --bids FOLDER.")
    steps = read_pipeline(Path(pipeline))
    rows = (
        read_table(Path(subjects), steps.columns) if subjects else read_bids(Path(bids or ""), steps.columns)
    )
    return plan(steps, rows, _inspect)


def _inspect(words: Words, example: Mapping[str, str]) -> Files:
    """The step is parsed once, with its placeholders in place, and once in full for the example."""
    parser: Any = typer.main.get_command(app.build(words[0]))
    command = next(
        (each for each in COMMANDS if each.name.split() == list(words[: each.name.count(" ") + 1])), None
    )
    if command is None or command.name in _NO_STEPS:
        raise InputError(
            f"{' '.join(words[:2])!r} starts with no command that a pipeline can run; see 'mva --help'."
        )
    for word in command.name.split():
        parser = parser.commands[word]
    rest = list(words[command.name.count(" ") + 1 :])
    template = parser.make_context(command.name, rest.copy(), resilient_parsing=True).params
    positional = [template[each.name] for each in parser.params if each.param_type_name == "argument"]
    free = [
        word
        for each in positional
        for word in ([each] if isinstance(each, str) else each or ())
        if word[:1] == "{"
    ]

    def filled(value: Any, values: Mapping[str, str]) -> Any:
        return fill(value, values) if isinstance(value, str) else [fill(each, values) for each in value]

    def files(values: Mapping[str, str]) -> tuple[list[str], list[str]]:
        if dashed := [text for word in free if (text := fill(word, values)).startswith("-")]:
            raise InputError(f"{dashed[0]!r} would be taken for an option; write it as ./{dashed[0]}.")
        sources, targets = command.files(
            {name: filled(template[name], values) for name in command.file_names if template.get(name)}
        )
        inputs, outputs = [each.path for each in sources if each.path], [each.path for each in targets]
        if paths.STREAM in inputs + outputs:
            raise InputError("a step has no pipes; name a file in place of '-'.")
        if not any(each.marker.key == "report" for each in targets):
            raise InputError(
                f"{command.name} writes no file here; give it --report, as in out/{{id}}/step.mva.json."
            )
        outputs += [paths.beside(each.path, ".tsv") for each in targets if each.marker.labels]
        return [paths.split_selector(each)[0] for each in inputs], [
            each for each in outputs if each != os.devnull
        ]

    try:
        with redirect_stdout(io.StringIO()):
            parser.make_context(command.name, [fill(word, example) for word in rest])
    except Exception as error:  # the parser's own types differ between versions of typer
        if paths.STREAM in rest:
            files(example)
        raise InputError(getattr(error, "format_message", lambda: "--help runs nothing.")()) from error
    return files


class _Step(Run):
    """A run that is skipped if its report still holds, and that leaves a report however it fails."""

    force, given_error, outcome = False, None, None

    def execute(self, body: Callable[[Run], None]) -> int:
        with suppress(InputError, OSError, ValueError, LookupError, TypeError), listening(self._console):
            if not self.force and (earlier := self._report_that_holds()):
                self.outcome = Outcome("skipped", warned=bool(earlier["warnings"]))
                return DONE
        for source in self._sources:
            source.loaded = None
        if not (error := self.given_error):
            try:
                error = None if super().execute(body) == DONE else self._console.last_error
            except Exception as bug:
                error = f"mva has a bug: {type(bug).__name__}: {bug}. Run the step alone to see where."
                self._failure = None
        if error and not (self._failure and error == self._failure):
            self._record_failure(error)
        self.outcome = Outcome("failed" if error else "ran", error or "", bool(self._console.warnings))
        return DONE

    def _report_that_holds(self) -> dict[str, Any] | None:
        report = json.loads(Path(self._targets["report"].path).read_bytes())
        if (report["status"], report["version"]) != ("ok", __version__):
            return None
        for source in (each for each in self._sources if each.path):
            assert source.path
            recorded = report["inputs"][source.key]
            if (
                "path" in recorded
                and os.path.isfile(source.path)
                and file_sha256(source.path) == recorded["sha256"]
            ):
                continue
            self._load(source, listing="always")  # DICOM, or an image in several files
            if not source.loaded or source.loaded.sha256() != recorded["sha256"]:
                return None
        if _meaning(report["argv"]) != _meaning([self.hide(word) for word in self._argv]):
            return None
        for key, output in report["outputs"].items():
            if file_sha256(self._output_path(key) or output["path"]) != output["sha256"]:
                return None
        return dict(report)

    def _output_path(self, key: str) -> str | None:
        """The report's own record of it may be hidden."""
        for role, ending in (("", None), ("_names", ".tsv"), ("_sidecar", ".json")):
            if key.endswith(role) and (target := self._targets.get(key.removesuffix(role))):
                return paths.beside(target.path, ending) if ending else target.path
        return None

    def _record_failure(self, error: str) -> None:
        """An input that could not be read may be DICOM, and named after its patient."""
        for path in (each.path for each in self._sources if each.path):
            if paths.suffix(path) not in _NOT_DICOM:
                self._private_paths += [path, paths.split_selector(path)[0]]
                error = error.replace(paths.split_selector(path)[0], "<DICOM>")
        self._sources, self._failure, self.results = [], error, {}
        with suppress(InputError), Staging() as staging:
            staging.add(self._targets["report"].path, lambda stream: stream.write(to_json(self._report({}))))
            staging.publish()


def _meaning(argv: list[str]) -> str:
    """A command line without what cannot change its outputs."""
    return re.sub(r"\0(--threads[\0=]\d+|--quiet|-q)(?=\0|$)", "", "\0".join(argv))


def run_step(words: Words, force: bool, error: str | None) -> Outcome:
    made: list[_Step] = []

    def make(*arguments: Any, **settings: Any) -> Run:
        made.append(step := _Step(*arguments, **settings))
        step.force, step.given_error = force, error  # type: ignore[assignment]
        return step

    with suppress(OSError):  # so that each report has its own step's peak memory
        Path("/proc/self/clear_refs").write_text("5")
    with redirect_stderr(said := io.StringIO()), redirect_stdout(io.TextIOWrapper(io.BytesIO())):
        app.run(list(words), Invocation(["mva", *words], make))
    if made and made[0].outcome:
        return made[0].outcome
    usage = re.sub(r"[\s─│╭╮╰╯]+", " ", said.getvalue())  # the parser refused one of the subject's values
    return Outcome("failed", re.split("Error|error:", usage)[-1].strip())
