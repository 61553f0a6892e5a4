"""Opening a DICOM file, and looking up its tags."""

import io
import itertools
import math
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import pydicom
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue
from pydicom.uid import UID
from pydicom.values import convert_value

from mvatools.core.errors import InputError
from mvatools.io.remarks import muted

DAMAGED = "is truncated or damaged. Copy it again."
_PRIVATE = {
    "SiemensMosaicCount": (0x0019100A, "US"),
    "GEImageKind": (0x0043102F, "SS"),
    "PhilipsPhaseNumber": (0x20011008, "IS"),
    "PhilipsBValueNumber": (0x20051412, "IS"),
    "PhilipsGradientNumber": (0x20051413, "IS"),
    "PhilipsLabelType": (0x20051429, "CS"),
    "PhilipsAcquisitionOrder": (0x20051596, "IS"),
}
_TEXT = ("AS", "CS", "DA", "DS", "DT", "IS", "LO", "SH", "TM", "UI")
_REFERENCES = (0x00081140, 0x00089124)  # functional groups that describe other images
_NAMES = ("PatientName", "OtherPatientNames", "PatientBirthName")
_PLACEHOLDER = re.compile(
    "anon(ym(ous|i[sz]ed))?|unknown|none|patient|subject|phantom|test|dicom", re.IGNORECASE
)
_NUMBERS = ("PatientID", "OtherPatientIDs", "PatientBirthDate", "AccessionNumber")


def quietly() -> AbstractContextManager[None]:
    """Without the libraries' remarks on odd tags, which quote their values."""
    return muted(r"pydicom|highdicom|mvatools\.io\.dicom\.siemens")


@contextmanager
def blaming(file: Path) -> Iterator[None]:
    """Say which file failed. A parser's own message may quote a tag, so it is dropped."""
    try:
        yield
    except MemoryError:
        raise
    except InputError as error:
        raise InputError(f"{_spoken(file)} {error}") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno and error.filename:
            raise InputError(f"{_spoken(file)} cannot be opened: {error.strerror}.") from None
        raise InputError(f"{_spoken(file)} {DAMAGED}") from None


def _spoken(file: Path) -> str:
    """Scanners put the patient in file names, so only a plain name is quoted."""
    if re.fullmatch(
        r"(i|im|img|image|slice|ct|mr|pt)?[-_.]?0*\d{1,4}(\.dcm|\.ima)?", file.name, re.IGNORECASE
    ):
        return f"its file {file.name}"
    number = sorted(os.listdir(file.parent)).index(file.name) + 1
    return f"its file of {file.lstat().st_size} bytes, number {number} by name in its folder,"


class Bounded(io.BufferedReader):
    """A file that never allocates more than its size for a read, whatever length a tag claims."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self.size = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1) -> bytes:
        return io.BufferedReader.read(self, size if size is None or size < self.size else self.size)


def read_dataset(file: Path, *, pixels: bool = False) -> Any:
    with Bounded(file) as stream:
        return parse(stream, pixels=pixels)


def parse(stream: Bounded, *, pixels: bool = False) -> Any:
    dataset = pydicom.dcmread(stream, stop_before_pixels=not pixels, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = UID(
            "1.2.840.10008.1.2" + ("" if implicit else ".1" if little else ".2")
        )
    return dataset


@cache
def _entry(keyword: str) -> tuple[int, str]:
    if keyword in _PRIVATE:
        return _PRIVATE[keyword]
    tag = tag_for_keyword(keyword)
    assert tag is not None, keyword
    return tag, dictionary_VR(tag)


@lru_cache(maxsize=4096)
def _decoded(content: bytes, kind: str, little: bool) -> tuple[Any, ...]:
    """Most values repeat from slice to slice, and pydicom's checked conversion would double a scan's time."""
    if kind in _TEXT:
        return tuple(part.strip("\0 ") for part in content.decode("latin-1").split("\\"))
    return _listed(convert_value(kind[:2], RawDataElement(0, kind, len(content), content, 0, False, little)))  # type: ignore[arg-type]


def _listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | MultiValue) else () if value in (None, "") else (value,)


class Tags:
    """The tags that apply to a frame: its own functional groups, then the shared ones, then the file's."""

    def __init__(self, dataset: Any, outer: "Tags | None" = None) -> None:
        self.dataset: Any = outer.dataset if outer else dataset
        self._elements: dict[int, Any] = dict(outer._elements) if outer else {}
        for item in _group_items(dataset) if outer else [dataset]:
            self._elements.update(zip(map(int, item.keys()), item.values()))

    def shared(self) -> "Tags":
        groups = self.dataset.get("SharedFunctionalGroupsSequence")
        return Tags(groups[0], self) if groups else self

    def values(self, keyword: str) -> tuple[Any, ...]:
        tag, kind = _entry(keyword)
        element = self._elements.get(tag)
        if element is None:
            return ()
        if isinstance(element.value, bytes):
            kind = kind if element.VR in (None, "UN") else element.VR
            return (
                _decoded(element.value, kind, getattr(element, "is_little_endian", True))
                if element.value
                else ()
            )
        return _listed(element.value)

    def text(self, *keywords: str) -> str:
        """The first of these tags that has a value."""
        return next((text for each in keywords if (text := "\\".join(map(str, self.values(each))))), "")

    def numbers(self, keyword: str) -> tuple[float, ...]:
        """Empty if any is unreadable. Some scanners write decimal commas."""
        try:
            found = tuple(float(str(each).replace(",", ".")) for each in self.values(keyword))
        except ValueError:
            return ()
        return found if all(map(math.isfinite, found)) else ()

    def number(self, *keywords: str, default: float = 0.0) -> float:
        return next((found[0] for each in keywords if (found := self.numbers(each))), default)


def _group_items(group: Any) -> Iterator[Any]:
    for tag in group.keys():  # noqa: SIM118  iterating the dataset would convert its private tags too
        if not tag.is_private and tag not in _REFERENCES and group[tag].VR == "SQ" and group[tag].value:
            item = group[tag].value[0]
            yield item
            yield from item.get("DiffusionGradientDirectionSequence", ())


def identifiers(dataset: Any) -> set[str]:
    """The patient's names and numbers, as they might be spelled in a path or a description."""
    found = set()
    for keyword in _NAMES + _NUMBERS:
        for value in map(str, _listed(dataset.get(keyword))):
            parts = re.findall(r"[^\W_]+", value) if keyword in _NAMES else []
            pairs = itertools.product(("", " ", "_", "-", "."), itertools.permutations(parts[:4], 2))
            found |= {value.strip(), *parts, *(mark.join(pair) for mark, pair in pairs)}
    if born := re.fullmatch(r"(\d{4})(\d\d)(\d\d)", str(dataset.get("PatientBirthDate", ""))):
        year, month, day = born.groups()
        orders = ((year, month, day), (day, month, year), (month, day, year))
        found |= {mark.join(order) for order in orders for mark in ("", "-", "_", ".", "/")}
    return {word for word in found if not _PLACEHOLDER.fullmatch(word)}
