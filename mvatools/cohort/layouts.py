"""Telling subjects from steps by the paths of reports that do not say."""

import os
import re
from collections.abc import Callable

_BIDS_ID = re.compile(r"sub-[^_/]+(?:[_/]ses-[^_/]+)?")
Split = Callable[[str], tuple[str, str]]


def subjects_and_steps(stems: list[str], commands: list[str]) -> list[tuple[str, str]]:
    """The first of the usual layouts in which a step is one command, and most subjects have most steps."""
    by_folder = [_by_bids, _by_last("/"), _by_top_folder, _by_first("/"), _turned(_by_first("/"))]
    by_name = [_by_last("_"), _by_first("_"), _turned(_by_first("_")), _turned(_by_last("_"))]
    for split in by_folder + by_name:
        pairs = list(map(split, stems))
        # A report at the top, such as a template's, belongs to no subject.
        own = [(pair, command) for pair, command in zip(pairs, commands) if pair[0] or split in by_name]
        subjects, steps = {subject for (subject, _), _ in own}, {step for (_, step), _ in own}
        is_grid = len(set(pairs)) == len(pairs) and len(own) > max(len(subjects) * len(steps), len(pairs)) / 2
        is_named = "" not in subjects | steps and not all(each.isdecimal() for each in steps)
        if (
            is_grid
            and is_named
            and len(subjects) > 1
            and len({(step, command) for (_, step), command in own}) == len(steps)
        ):
            return pairs
    if len(set(commands)) == 1 and len(stems) > 1:
        return list(zip(stems, commands))
    return list(map(_by_last("/"), stems))


def _by_bids(stem: str) -> tuple[str, str]:
    found = max(_BIDS_ID.findall(stem), key=len, default="")
    rest = [part.strip("_") for part in _BIDS_ID.sub("", stem).split("/")]
    return found.replace("/", "_"), "_".join(part for part in rest if part not in ("", "anat"))


def _by_top_folder(stem: str) -> tuple[str, str]:
    """The file's name may repeat the folder's."""
    subject, _, step = stem.partition("/")
    return subject, os.path.basename(step).replace(subject, "").strip("_-.")


def _by_first(separator: str) -> Split:
    return lambda stem: stem.partition(separator)[::2]  # type: ignore[return-value]


def _by_last(separator: str) -> Split:
    return lambda stem: stem.rpartition(separator)[::2]  # type: ignore[return-value]


def _turned(split: Split) -> Split:
    return lambda stem: split(stem)[::-1]
