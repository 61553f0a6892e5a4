"""Gathering reports: whose each one is, and its figures as flat columns."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mvatools.cohort.layouts import subjects_and_steps
from mvatools.core.errors import InputError
from mvatools.core.messages import track
from mvatools.io import paths
from mvatools.io.loaded import PathLike, reading
from mvatools.io.tables import lines

SUFFIX = ".mva.json"
SCHEMA = 1
_GATHERING = ("batch", "table", "qc")
_LONGEST_VECTOR, _DEEPEST = 4, 8
Cell = str | int | float | bool | None


@dataclass(frozen=True)
class Report:
    path: Path
    command: str
    status: str
    error: str
    warnings: list[str]
    seconds: Cell
    figures: dict[str, Cell]
    parameters: dict[str, Cell]
    outputs: dict[str, dict[str, str]]
    inputs: dict[str, str]  # each hash, by path
    batch: dict[str, str]  # the subject and the step, if batch ran it


@dataclass(frozen=True)
class Entry:
    subject: str
    step: str
    report: Report


def gather(sources: Sequence[PathLike]) -> list[Entry]:
    """The reports among files and folders, in natural order, each with its subject and its step."""
    found: dict[str, Path] = {}
    for source in map(Path, sources):
        for path in source.rglob(f"[!.]*{SUFFIX}") if source.is_dir() else [source]:
            found.setdefault(os.path.abspath(path), path)
    names = sorted(found, key=natural)
    read = {name: _read(found[name]) for name in track(names, "Reading")}
    if not (reports := {name: each for name, each in read.items() if each.command not in _GATHERING}):
        raise InputError(
            f"There is no report of a subject (*{SUFFIX}) in {', '.join(map(str, sources[:3]))}."
        )
    root = os.path.commonpath([os.path.dirname(name) for name in reports])
    stems = [re.sub(r"(\.mva)?\.json$", "", os.path.relpath(name, root)) for name in reports]
    guesses = subjects_and_steps(stems, [each.command for each in reports.values()])
    subjects = {each.batch["subject"] for each in reports.values() if "subject" in each.batch}
    entries = []
    for stem, (subject, step), report in zip(stems, guesses, reports.values()):
        # A step that was redone by hand lies under the name that batch gave its subject.
        if known := next((part for part in stem.split("/") if part in subjects), None):
            subject, step = known, step if subject == known else os.path.basename(stem)
        subject = report.batch.get("subject", subject or os.path.basename(root))
        entries.append(Entry(subject, report.batch.get("step", step), report))
    return [each for own in grouped(entries).values() for each in _with_stale_marked(own)]


def grouped(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    subjects: dict[str, list[Entry]] = {}
    for each in entries:
        subjects.setdefault(each.subject, []).append(each)
    return subjects


def _with_stale_marked(own: list[Entry]) -> list[Entry]:
    """A step is stale if the one that made its input has since failed, made another, or become stale."""
    makers = {
        os.path.normpath(output["path"]): (each, output["sha256"])
        for each in own
        for output in each.report.outputs.values()
        if "<" not in output["path"]
    }
    failed = [each for each in own if each.report.status != "ok" and not each.report.outputs.keys() - {"qc"}]
    causes: dict[Path, str] = {}
    for _ in own:
        count = len(causes)
        for each in (each for each in own if each.report.status == "ok"):
            for path, sha256 in each.report.inputs.items():
                maker, made = makers.get(os.path.normpath(path), (None, None))
                if maker and (made != sha256 or maker.report.path in causes):
                    causes.setdefault(each.report.path, maker.step)
                beside = os.sep + os.path.normpath(paths.beside(path, SUFFIX)).lstrip("./")
                for other in failed:
                    if os.path.abspath(other.report.path).endswith(beside):
                        causes.setdefault(each.report.path, other.step)
        if len(causes) == count:
            break

    def marked(each: Entry) -> Entry:
        if not (cause := causes.get(each.report.path)):
            return each
        error = f"Its input, from {cause}, has changed or failed since; run it again."
        return replace(each, report=replace(each.report, status="stale", error=error, figures={}, outputs={}))

    return list(map(marked, own))


def check_not_gathered(path: str) -> None:
    """Refuse to put a gathering command's own report over a subject's."""
    if os.path.isfile(path) and path.endswith(SUFFIX) and _read(Path(path)).command not in _GATHERING:
        raise InputError(
            f"{path} is another command's report, and would be overwritten. Name another output."
        )


def natural(text: str) -> list[Any]:
    """A sort key under which s2 comes before s10."""
    return [(len(part), part) if place % 2 else part for place, part in enumerate(re.split(r"0*(\d+)", text))]


def _read(path: Path) -> Report:
    with reading(path):
        try:
            content = json.loads("\n".join(lines(path)))
        except json.JSONDecodeError as error:
            raise InputError(f"it is not JSON; give mva's reports, which end in {SUFFIX}.") from error
        if not isinstance(content, dict) or not {"schema", "command", "status", "results"} <= content.keys():
            raise InputError(f"it is not one of mva's reports, which end in {SUFFIX}.")
        if content["schema"] != SCHEMA:
            raise InputError(
                f"its schema is {content['schema']!r}, and this mva reads {SCHEMA}. Upgrade mva."
            )
        return Report(
            path,
            str(content["command"]),
            str(content["status"]),
            str(content.get("error", "")),
            list(map(str, content["warnings"])),
            content["seconds"]["total"],
            dict(_flat(content["results"])),
            dict(_flat(content["parameters"])),
            {
                key: {"path": str(each["path"]), "sha256": each["sha256"]}
                for key, each in content["outputs"].items()
            },
            {
                str(each["path"]): each["sha256"]
                for each in content.get("inputs", {}).values()
                if "path" in each
            },
            {key: str(each) for key, each in content.get("batch", {}).items()},
        )


def _flat(value: Any, *name: str) -> Iterator[tuple[str, Cell]]:
    """A list's items go by name or label, a short vector's by number, and a series by its last."""
    if len(name) > _DEEPEST:
        raise InputError(f"it is nested over the limit of {_DEEPEST} levels.")
    if isinstance(value, list):
        value = _keyed(value, is_series=name[-1:] == ("log_likelihood",))
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _flat(each, *name, key)
    else:
        yield ".".join(name), value


def _keyed(items: list[Any], *, is_series: bool) -> dict[str, Any]:
    if all(isinstance(each, dict) for each in items):
        for keys in (["name"], ["label"], ["volume"], ["volume", "label"]):
            names = [
                ".".join(str(each[key]) for key in keys)
                for each in items
                if all(each.get(key) is not None for key in keys)
            ]
            if len(set(names)) == len(items):
                return {
                    name: {key: each[key] for key in each if key not in keys}
                    for name, each in zip(names, items)
                }
        is_series = True
    if items and (is_series or len(items) > _LONGEST_VECTOR):
        return {"last": items[-1]} if len(items) > 1 or not isinstance(items[0], dict) else items[0]
    return {str(number): each for number, each in enumerate(items, 1)}
