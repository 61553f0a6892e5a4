"""Gathering reports: whose each one is, and its figures as flat columns."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvatools.core.errors import InputError
from mvatools.core.messages import track
from mvatools.io.files import PathLike, reading
from mvatools.io.tables import lines

SUFFIX = ".mva.json"
SCHEMA = 1
_GATHERING = ("batch", "table", "qc")
_LONGEST_VECTOR, _DEEPEST = 4, 8
_BIDS_ID = re.compile(r"sub-[^_/]+(?:[_/]ses-[^_/]+)?")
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
    pairs = _subjects_and_steps(stems, [each.command for each in reports.values()])
    return [
        Entry(subject or os.path.basename(root), step, report)
        for (subject, step), report in zip(pairs, reports.values())
    ]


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


def _by_bids(stem: str) -> tuple[str, str]:
    found = max(_BIDS_ID.findall(stem), key=len, default="")
    return found.replace("/", "_"), _BIDS_ID.sub("", os.path.basename(stem)).strip("_")


def _by_first(separator: str) -> Callable[[str], tuple[str, str]]:
    return lambda stem: stem.partition(separator)[::2]  # type: ignore[return-value]


def _by_last(separator: str) -> Callable[[str], tuple[str, str]]:
    return lambda stem: stem.rpartition(separator)[::2]  # type: ignore[return-value]


def _by_folder(stem: str) -> tuple[str, str]:
    """The top folder, which the file's name may repeat."""
    subject, _, step = stem.partition("/")
    return subject, os.path.basename(step).replace(subject, "").strip("_-.")


def _subjects_and_steps(stems: list[str], commands: list[str]) -> list[tuple[str, str]]:
    """The first of the usual layouts in which a step is one command, and most subjects have most steps."""

    def turned(split: Callable[[str], tuple[str, str]]) -> Callable[[str], tuple[str, str]]:
        return lambda stem: split(stem)[::-1]

    by_name = (_by_last("_"), _by_first("_"))
    layouts = [
        _by_bids,
        _by_last("/"),
        _by_folder,
        _by_first("/"),
        turned(_by_first("/")),
        *by_name,
        *map(turned, by_name[::-1]),
    ]
    for split in layouts:
        pairs = list(map(split, stems))
        subjects, steps = (set(each) for each in zip(*pairs))
        uses = {(step, command) for (_, step), command in zip(pairs, commands)}
        is_grid = len(set(pairs)) == len(pairs) > len(subjects) * len(steps) / 2 and len(uses) == len(steps)
        if is_grid and len(subjects) > 1 and "" not in subjects | steps:
            return pairs
    if len(set(commands)) == 1 and len(stems) > 1:
        return list(zip(stems, commands))
    return list(map(_by_last("/"), stems))
