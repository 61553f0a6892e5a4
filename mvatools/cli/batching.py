"""batch: the planner and the workers, joined to the commands."""

import io
import os
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import typer

from mvatools.cli import app
from mvatools.cli.arguments import Source, Target
from mvatools.cli.registry import COMMANDS
from mvatools.cli.steps import run_steps
from mvatools.cohort.clusters import Cluster
from mvatools.cohort.pipeline import fill, read_pipeline
from mvatools.cohort.planning import Files, Plan, Words, plan
from mvatools.cohort.running import BatchResult, failure_summary, run_plan
from mvatools.cohort.subjects import read_bids, read_table
from mvatools.core.errors import InputError, ResultError
from mvatools.io import paths
from mvatools.io.loaded import PathLike

_NO_STEPS = ("batch", "warmup")


def batch(
    pipeline: PathLike,
    *,
    subjects: PathLike | None = None,
    bids: PathLike | None = None,
    cluster: Cluster | str = "local",
    force: bool = False,
) -> BatchResult:
    """Run a pipeline file's steps for each row of the table `subjects`, or each session in a `bids` folder.

    A step whose report still holds is skipped, unless `force`. If any subject fails, the rest are finished,
    and ResultError is raised. Local workers import the main script, so it needs the `__main__` guard.
    """
    result = run_plan(
        plan_batch(pipeline, subjects, bids),
        run_steps,
        Cluster(cluster) if isinstance(cluster, str) else cluster,
        force=force,
    )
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


def _inspect(words: Words) -> Files:
    """The step is parsed once with its placeholders in place, and again for each new set of options."""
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

    file_words = {
        word
        for name in command.file_names
        if (value := template.get(name))
        for word in ([value] if isinstance(value, str) else value)
    }
    varying = [word for word in rest if "{" in word and word not in file_words]
    checked = set()

    def check_options(values: Mapping[str, str]) -> None:
        if (settings := tuple(fill(word, values) for word in varying)) in checked:
            return
        checked.add(settings)
        try:
            with redirect_stdout(io.StringIO()):
                parser.make_context(command.name, [fill(word, values) for word in rest])
        except Exception as error:  # the parser's own types differ between versions of typer
            raise InputError(getattr(error, "format_message", lambda: "--help runs nothing.")()) from error

    def files(values: Mapping[str, str]) -> tuple[list[str], list[str]]:
        if dashed := [text for word in free if (text := fill(word, values)).startswith("-")]:
            raise InputError(f"{dashed[0]!r} would be taken for an option; write it as ./{dashed[0]}.")
        check_options(values)
        typed = {name: filled(template[name], values) for name in command.file_names if template.get(name)}
        return _paths(command.name, *command.files(typed))

    return files


def _paths(name: str, sources: list[Source], targets: list[Target]) -> tuple[list[str], list[str]]:
    inputs, outputs = [each.path for each in sources if each.path], [each.path for each in targets]
    if paths.STREAM in inputs + outputs:
        raise InputError("a step has no pipes; name a file in place of '-'.")
    if any(each.startswith("~/") for each in inputs + outputs):
        raise InputError("no shell expands '~' in a step; write the folder out.")
    if not any(each.marker.key == "report" for each in targets):
        raise InputError(f"{name} writes no file here; give it --report, as in out/{{id}}/step.mva.json.")
    for each in targets:
        if each.marker.suffixes and each.path != os.devnull:
            paths.check_suffix(each.path, each.marker.suffixes)
    outputs += [paths.beside(each.path, ".tsv") for each in targets if each.marker.labels]
    return [paths.split_selector(each)[0] for each in inputs], [
        each for each in outputs if each != os.devnull
    ]
