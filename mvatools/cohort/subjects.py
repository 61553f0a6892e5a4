"""The subjects of a study, from a table or from a BIDS folder."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mvatools.core.errors import InputError
from mvatools.core.messages import warn
from mvatools.io import paths
from mvatools.io.headed import TITLE_LINES, headed_rows
from mvatools.io.loaded import reading
from mvatools.io.tables import lines

MAX_SUBJECTS = 1_000_000
_NAME_COLUMNS = ("id", "subject", "participant_id", "name")
_BIDS_SUFFIXES = {"t1": "t1w", "t2": "t2w", "pd": "pdw"}


@dataclass(frozen=True)
class Subject:
    name: str
    values: dict[str, str]  # by column key


def read_table(path: Path, columns: Sequence[str]) -> list[Subject]:
    """The header is the first line that has all of the `columns`."""
    subjects = []
    with reading(path):
        for number, row in _rows(lines(path), columns):
            if empty := [key for key in columns if not row.get(key)]:
                raise InputError(
                    f"line {number} has no value for {empty[0]!r}. Fill it in, or remove the line."
                )
            name = next((row[key] for key in (*_NAME_COLUMNS, *columns) if row.get(key)), f"line {number}")
            subjects.append(Subject(name, {key: row[key] for key in columns}))
        if not subjects:
            raise InputError("it lists no subject under its header.")
    counts = Counter(each.name for each in subjects)
    return [each if counts[each.name] == 1 else _renamed(each, row) for row, each in enumerate(subjects, 1)]


def _renamed(subject: Subject, row: int) -> Subject:
    """Rows that share a name, as visits do, are told apart by their other short values."""
    others = [
        each for each in subject.values.values() if each != subject.name and not re.search("[/.]", each)
    ]
    return Subject("_".join([subject.name, *(others or [str(row)])]), subject.values)


def _rows(text: list[str], columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    if len(text) > MAX_SUBJECTS + TITLE_LINES:
        raise InputError(f"it has over the limit of {MAX_SUBJECTS:,} subjects.")
    return headed_rows(text, columns, " for the pipeline's {{{}}}")


def read_bids(folder: Path, columns: Sequence[str]) -> list[Subject]:
    """A row for each session, or each subject without any.

    {id}, {subject} and {session} are its labels. Any other placeholder is a column of participants.tsv, or
    else the end of a NIfTI file's name, such as {T1w} or {run-1_T1w}.
    """
    people = sorted(each for each in folder.glob("sub-*") if each.is_dir())
    if not people:
        raise InputError(f"{folder} holds no sub-* folder, so it is no BIDS data set.")
    facts: dict[str, dict[str, str]] = {}
    if (table := folder / "participants.tsv").is_file():
        with reading(table):
            facts = {row["participant_id"]: row for _, row in _rows(lines(table), ["participant_id"])}
    fact_keys = {key for row in facts.values() for key in row}
    subjects, unseen = [], set(columns)
    for person in people:
        for visit in sorted(each for each in person.glob("ses-*") if each.is_dir()) or [person]:
            name = person.name if visit == person else f"{person.name}_{visit.name}"
            values = dict.fromkeys(fact_keys, "n/a") | facts.get(person.name, {})
            values |= {"id": name, "subject": person.name, "session": visit.name * (visit != person)}
            unseen -= values.keys()
            if empty := [key for key in columns if key in fact_keys and values[key] in ("", "n/a")]:
                raise InputError(f"{table} has no {empty[0]!r} for {person.name}.")
            scans = [
                os.path.join(root, file)
                for root, _, files in os.walk(visit)
                for file in files
                if file[0] != "."
            ]
            for key in columns:
                if key not in values:
                    found = _scan(scans, name, key)
                    unseen -= {key} if found else set()
                    # A missing scan fails its own subject, at the step that reads it.
                    values[key] = found or str(visit / f"{name}_{key}.nii.gz")
            subjects.append(Subject(name, {key: values[key] for key in columns}))
    if absent := sorted(facts.keys() - {each.name for each in people}):
        warn(f"{len(absent)} participants have no folder, such as {absent[0]}.")
    if unseen:
        raise InputError(f"No subject in {folder} has a scan or a column for {{{min(unseen)}}}.")
    return subjects


def _scan(files: list[str], name: str, key: str) -> str | None:
    endings = tuple(
        f"_{each}{suffix}" for each in {key, _BIDS_SUFFIXES.get(key, key)} for suffix in paths.NIFTI
    )
    found = sorted(file for file in files if file.casefold().endswith(endings))
    if len(found) > 1:
        example = os.path.basename(paths.beside(max(found, key=len), "")).removeprefix(f"{name}_")
        raise InputError(
            f"{name} has {len(found)} scans for {{{key}}}. Name one, as in {{{example}}}, or use --subjects."
        )
    return found[0] if found else None
