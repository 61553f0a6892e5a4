"""The JSON report. report.schema.json, in the package, describes it."""

import dataclasses
import json
import math
import os
import re
import resource
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from mvatools.io.identifiers import HIDDEN as _HIDDEN

SCHEMA = 1


def peak_memory_mb() -> int:
    """On Linux, getrusage would also count the parent's memory at the fork."""
    with suppress(OSError, IndexError):
        return round(int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak / (2**20 if sys.platform == "darwin" else 2**10))


def hide(text: str, dicom_paths: list[str]) -> str:
    """A word or sentence without these paths, nor the folders above them.

    DICOM folders are often named after patients, and so are the folders around them.
    """
    folders = set()
    for path in dicom_paths:
        text = re.sub(rf"(^|[=,]){re.escape(path)}(?=,|$)", rf"\1{_HIDDEN}", text)
        for form in {
            os.path.normpath(path),
            os.path.abspath(path),
            os.path.relpath(path),
            path.rstrip(os.sep),
        }:
            while os.path.basename(form) not in ("", ".", ".."):
                folders.add(form)
                form = os.path.dirname(form)
    for folder in sorted(folders, key=len, reverse=True):
        text = re.sub(rf"(^|^-\w|[\s=:,])(\./)?{re.escape(folder)}(?=/)", rf"\1{_HIDDEN}", text)
    return text


def to_json(report: dict[str, Any]) -> bytes:
    return (json.dumps(_plain(report), indent=2, allow_nan=False) + "\n").encode()


def _plain(value: Any) -> Any:
    """Strict JSON types. NaN and infinity become null."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
