"""One self-contained page on which to check a cohort."""

import base64
import io
import math
import os
import re
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mvatools.cohort.reports import Entry, Report, gather, grouped
from mvatools.cohort.tabulation import subject_status, usual_steps
from mvatools.core.errors import InputError
from mvatools.core.messages import Listener, listening
from mvatools.core.threads import map_threads
from mvatools.io import paths
from mvatools.io.files import load
from mvatools.io.loaded import PathLike, file_sha256

MAX_SUBJECTS = 20_000
_HEADLINE = re.compile(
    r"(^|\.)(volume_ml|\w+_ml|\w*dice|noise_sd|psnr_db|correlation|overlap|\w+_after|jacobian_min|folded_fraction"
    r"|\w*error_mm|rms_mm|fre_mm|area_mm2|centre|diffusion|rho|rotation_degrees)$"
)
_FIGURES_A_STEP = 5
_FEWEST, _OUTLYING, _LEAST_SPREAD = 6, 4.5, 0.01  # subjects; robust deviations; of the median
_PIXEL_BUDGET, _WIDTHS = 4e8, (300, 1100)
_RANKS = ("failed", "stale", "incomplete", "outlier", "warning", "ok")


@dataclass
class Row:
    subject: str
    status: str
    notes: list[str]
    figures: dict[str, float]
    outlying: dict[str, float] = field(default_factory=dict)  # in robust deviations from the median
    pictures: list[tuple[str, str]] = field(default_factory=list, repr=False)  # step, and JPEG in base 64

    @property
    def rank(self) -> int:
        return _RANKS.index(self.status)


@dataclass(frozen=True)
class Page:
    rows: list[Row]  # the worst first
    columns: list[str]

    @property
    def counts(self) -> dict[str, int]:
        return {status: sum(row.status == status for row in self.rows) for status in _RANKS}

    def write(self, stream: BinaryIO) -> None:
        import jinja2

        source = files("mvatools.cohort").joinpath("page.html").read_text(encoding="utf-8")
        template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
        for part in template.generate(page=self):
            stream.write(part.encode(errors="replace"))


def qc_page(folder: PathLike) -> Page:
    """A row for each subject whose reports lie in a folder, with failures and outliers first."""
    entries = gather([folder])
    as_run = sorted(entries, key=lambda each: each.report.path.stat().st_mtime_ns)
    subjects = grouped(as_run)
    if len(subjects) > MAX_SUBJECTS:
        raise InputError(
            f"There are over the limit of {MAX_SUBJECTS:,} subjects for a page; make one for each subfolder."
        )
    order = list(dict.fromkeys(each.subject for each in entries))
    usual, columns = usual_steps(entries), _columns(as_run)
    rows = [_row(name, subjects[name], usual, columns) for name in order]
    for column in columns:
        _mark_outliers(column, [row for row in rows if column in row.figures and row.status != "failed"])
    pictures = sum("qc" in each.report.outputs for each in entries) or len(rows)
    width = int(np.clip(math.sqrt(_PIXEL_BUDGET / pictures), *_WIDTHS))
    for row, found in zip(rows, map_threads(lambda name: _pictures(subjects[name], width), order)):
        row.pictures = found
    rows.sort(key=lambda row: (row.rank, -max(map(abs, row.outlying.values()), default=0)))
    return Page(rows, columns)


def _numbers(report: Report) -> dict[str, float]:
    return {
        key: each
        for key, each in report.figures.items()
        if isinstance(each, int | float) and not isinstance(each, bool) and math.isfinite(each)
    }


def _columns(entries: list[Entry]) -> list[str]:
    """For each step, its few figures that say most."""
    keys: dict[str, dict[str, None]] = {}
    for each in entries:
        keys.setdefault(each.step, {}).update(dict.fromkeys(_numbers(each.report)))
    columns = []
    for step, own in keys.items():
        chosen = sorted(
            filter(_HEADLINE.search, own), key=lambda key: ("dice" not in key, not key.endswith(".volume_ml"))
        )
        columns += [f"{step}.{key}" for key in chosen if "label_volume" not in key][:_FIGURES_A_STEP]
    return columns


def _row(name: str, own: list[Entry], usual: set[str], columns: list[str]) -> Row:
    notes = [
        f"{each.step} {each.report.status}: {each.report.error}" for each in own if each.report.status != "ok"
    ]
    status = subject_status(own, usual)
    if status == "incomplete":
        notes.append(f"No report of {', '.join(sorted(usual - {each.step for each in own}))}.")
    notes += [f"{each.step}: {text}" for each in own for text in each.report.warnings]
    figures = {f"{each.step}.{key}": value for each in own for key, value in _numbers(each.report).items()}
    return Row(
        name,
        "warning" if notes and status == "ok" else status,
        notes,
        {key: figures[key] for key in columns if key in figures},
    )


def _mark_outliers(column: str, rows: list[Row]) -> None:
    if len(rows) < _FEWEST:
        return
    values = np.array([row.figures[column] for row in rows], float)
    middle = np.median(values)
    apart = np.abs(values - middle)
    # Where most subjects agree exactly, as on no folds, the mean distance stands in for the median one.
    spread = max(1.4826 * np.median(apart), _LEAST_SPREAD * abs(middle)) or apart.mean()
    for row, value in zip(rows, values):
        if abs(value - middle) > _OUTLYING * spread:
            row.outlying[column] = float((value - middle) / spread)
            row.notes.append(f"{column} is {value:.4g}; the median is {middle:.4g}.")
            row.status = min(row.status, "outlier", key=_RANKS.index)


def _locate(report: Report, key: str) -> Path | None:
    """An output that is still as it was written, wherever the command ran or its folder has moved to."""
    if (output := report.outputs.get(key)) is None:
        return None
    path, folder = Path(output["path"]), report.path.absolute().parent
    guesses = [folder / path.name, *(each / path for each in (folder, *folder.parents)), path]
    guesses += folder.glob(f"*{paths.suffix(path.name)}") if "<" in output["path"] else ()
    return next(
        (each for each in guesses if os.path.isfile(each) and file_sha256(each) == output["sha256"]), None
    )


class _Silence(Listener):
    def warn(self, text: str) -> None:
        pass


def _pictures(own: list[Entry], width: int) -> list[tuple[str, str]]:
    """The subject's QC pictures or, if it has none, a view of its last image."""
    import PIL.Image

    pictures = [
        (each.step, PIL.Image.open(path).convert("RGB"))
        for each in own
        if (path := _locate(each.report, "qc") or _locate(each.report, "picture"))
    ]
    for each in () if pictures else reversed(own):
        if (path := _locate(each.report, "image")) and paths.suffix(str(path)) in paths.NIFTI:
            from mvatools.qc.pictures import overview

            with listening(_Silence()):
                if (loaded := load(path)).is_image:
                    pictures = [(each.step, overview(loaded.image(), ""))]
                    break
    encoded = []
    for step, picture in pictures:
        picture.thumbnail((width, width))
        picture.save(held := io.BytesIO(), "JPEG", quality=75)
        encoded.append((step, base64.b64encode(held.getbuffer()).decode()))
    return encoded
