"""Pipeline files: command lines with placeholders."""

import re
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from mvatools.core.errors import InputError
from mvatools.io.headed import column_key
from mvatools.io.loaded import reading
from mvatools.io.tables import lines

VERSION = 1
MAX_STEPS = 1000
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_SHELL_WORDS = {"|", "||", "&&", ";", "&", ">", ">>", "<", "2>"}


@lru_cache(maxsize=10_000)
def _parts(word: str) -> list[str]:
    """Text and column keys, in turn."""
    parts = _PLACEHOLDER.split(word)
    parts[1::2] = map(column_key, parts[1::2])
    return parts


def fill(word: str, values: Mapping[str, str]) -> str:
    """Values are put in once, as they are: nothing in one is a placeholder, a quote or a separator."""
    return "".join([values[part] if place % 2 else part for place, part in enumerate(_parts(word))])


@dataclass(frozen=True)
class Pipeline:
    steps: tuple[tuple[str, ...], ...]  # the words after 'mva'

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(key for step in self.steps for word in step for key in _parts(word)[1::2]))


def read_pipeline(path: Path) -> Pipeline:
    with reading(path):
        try:
            document = {key.lower(): value for key, value in tomllib.loads("\n".join(lines(path))).items()}
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"it is not valid TOML: {error}.") from error
        if unknown := document.keys() - {"version", "steps"}:
            raise InputError(f"it has the key {min(unknown)!r}; a pipeline has only 'version' and 'steps'.")
        if str(version := document.get("version")) != str(VERSION):
            raise InputError(
                f"it needs the line 'version = {VERSION}'."
                if version is None
                else f"its version is {version!r}, and this mva reads version {VERSION}."
            )
        steps = document.get("steps")
        if not isinstance(steps, list) or not steps or not all(isinstance(each, str) for each in steps):
            raise InputError(
                """'steps' must list command lines, as in steps = ["denoise {t1} -o {id}.nii"]."""
            )
        if len(steps) > MAX_STEPS:
            raise InputError(f"it has over the limit of {MAX_STEPS} steps.")
        return Pipeline(tuple(_words(number, step) for number, step in enumerate(steps, 1)))


def _words(number: int, step: str) -> tuple[str, ...]:
    try:
        # A placeholder may hold spaces, as a column's name may.
        words = shlex.split(_PLACEHOLDER.sub(lambda found: found[0].replace(" ", "\0"), step))
    except ValueError as error:
        raise InputError(f"step {number} has an unclosed quote.") from error
    words = [word.replace("\0", " ") for word in words[words[:1] == ["mva"] :]]
    if shell := _SHELL_WORDS.intersection(words):
        raise InputError(
            f"step {number} holds {min(shell)!r}, but no shell runs it; use two steps and a file."
        )
    if not words:
        raise InputError(f"step {number} is empty.")
    for word in words:
        if "" in _parts(word)[1::2] or re.search("[{}]", "".join(_parts(word)[::2])):
            raise InputError(f"step {number} has a broken placeholder in {word!r}; write it as in {{id}}.")
    return tuple(words)


def step_names(pipeline: Pipeline) -> list[str]:
    """Each step's output without its placeholders, as `clean` for out/{id}/clean.nii.gz; all different."""
    names: list[str] = []
    for number, words in enumerate(pipeline.steps, 1):
        named = [
            after
            for flag in ("-o", "--output", "--report")
            for word, after in pairwise(words)
            if word == flag
        ]
        stem = re.sub(r"(\.(mva|mrk))?\.\w+(\.gz)?$", "", _PLACEHOLDER.sub("", named[0] if named else ""))
        parts = [part.strip("_-.") for part in stem.split("/") if part.strip("_-.")] or [words[0]]
        choices = (parts[-1], "_".join(parts[-2:]), f"{parts[-1]}_{number}")
        names.append(next((each for each in choices if each not in names), f"step {number}"))
    return names
