"""Scanning a folder's headers, and sorting its frames into series. No pixels are read."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from mvatools.core.errors import InputError
from mvatools.core.messages import track, warn
from mvatools.io import paths
from mvatools.io.dicom import placement
from mvatools.io.dicom.frames import MAX_FRAMES, Frame, frames_of, stored_file
from mvatools.io.dicom.grouping import by_image
from mvatools.io.dicom.tags import DAMAGED, Bounded, Tags, blaming, identifiers, parse, quietly, read_dataset
from mvatools.io.identifiers import scrub

MAX_FILES = 100_000
_IMAGE_CLASSES = ("Image Storage", "Segmentation Storage", "Parametric Map")
_MOST_LISTED = 8


@dataclass(eq=False)
class Series:
    """Frames that make one image. `problem` says why they cannot be read."""

    uid: str
    number: int
    modality: str
    description: str
    patient: int  # from 1, in the order found
    frames: list[Frame] = field(default_factory=list)
    problem: str | None = None
    id: str = ""

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(frame.file.path for frame in self.frames))

    @cached_property
    def tags(self) -> Tags:
        """Those of its first frame."""
        first = min(self.frames, key=lambda frame: frame.order)
        tags = Tags(read_dataset(first.file.path)).shared()
        groups = tags.dataset.get("PerFrameFunctionalGroupsSequence")
        return Tags(groups[first.index], tags) if groups else tags


@dataclass(frozen=True, eq=False)
class Study:
    """The series at or under a path, and the words that must not be repeated."""

    series: list[Series]
    identifiers: frozenset[str]

    def only(self, wanted: str | None) -> "Study":
        """The series with this ID, number or UID."""
        chosen = [each for each in self.series if wanted in (None, each.id)]
        chosen = chosen or [each for each in self.series if wanted in (str(each.number), each.uid)]
        if not chosen or wanted == "":
            raise InputError(f"it has no such series. It holds {self._listed}.")
        return Study(chosen, self.identifiers | {each.uid for each in chosen})

    def scans(self) -> "Study":
        """Without the segmentations that were saved among them."""
        return Study(
            [each for each in self.series if each.modality != "SEG"] or self.series, self.identifiers
        )

    def one(self) -> Series:
        if len(self.series) > 1:
            longest = max(self.series, key=lambda each: len(each.files))
            raise InputError(
                f"it holds {self._listed}. Choose one with FOLDER::ID, or --series in convert; "
                f"'mva info FOLDER' describes them. The longest is FOLDER::{longest.id}."
            )
        if self.series[0].problem:
            raise InputError(self.series[0].problem)
        return self.series[0]

    @property
    def _listed(self) -> str:
        named = [
            f"{each.id}: {each.modality}, {len(each.files)} files" for each in self.series[:_MOST_LISTED]
        ]
        return f"{len(self.series)} series ({'; '.join(named + ['...'] * (len(self.series) > _MOST_LISTED))})"

    def summaries(self) -> list[dict[str, Any]]:
        return [_summary(each) for each in self.series]


def _summary(series: Series) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "id": series.id,
        "patient": series.patient,
        "modality": series.modality,
        "files": len(series.files),
    }
    if series.problem:
        return facts | {"problem": series.problem}
    try:
        placed = placement.place(series.frames, sparse=series.modality == "SEG")
    except InputError as error:
        return facts | {"problem": str(error)}
    volumes = [len(placed.volumes)] * (len(placed.volumes) > 1 and series.modality != "SEG")
    return facts | {
        "shape": [*placed.grid.shape, *volumes],
        "spacing_mm": placed.grid.spacing_mm.round(4).tolist(),
        "orientation": placed.grid.orientation,
        "echo_ms": series.frames[0].echo_ms or None,
    }


def _files(path: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"a folder in it cannot be opened: {error.strerror}.")

    if not path.is_dir():
        yield path
        return
    count = 0
    for folder, folders, names in os.walk(path, onerror=refuse):
        folders.sort()
        if (count := count + len(names)) > MAX_FILES:
            raise InputError(f"it holds over {MAX_FILES:,} files; give the folder of one series.")
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("._"))


def _is_dicom(stream: Bounded) -> bool:
    """Old files have no preamble, and start with a tag of group 2 or 8."""
    opening = stream.read(132)
    stream.seek(0)
    is_bare = opening[:2] in (b"\x02\0", b"\x08\0", b"\0\x08") and min(opening[2:4], default=1) == 0
    return opening[128:] == b"DICM" or is_bare


def scan(path: Path) -> Study | None:
    """None if nothing there is a DICOM image."""
    found: dict[Any, Series] = {}
    private: set[str] = set()
    doubtful = total = 0
    with quietly():
        for file in track(list(_files(path.parent if path.name.upper() == "DICOMDIR" else path)), "Scanning"):
            if not file.is_file():
                doubtful += not file.exists()
                continue
            with blaming(file), Bounded(file) as stream:
                if _is_dicom(stream):
                    total += _add(file, stream, found, private)
                else:
                    doubtful += paths.suffix(file.name) in paths.DICOM or not any(stream.read(132))
            if total > MAX_FRAMES:
                raise InputError(f"it holds over {MAX_FRAMES:,} frames; give the folder of one series.")
    series = [part for each in found.values() if each.frames or each.problem for part in _split(each)]
    if not series:
        return None
    if doubtful:
        warn(
            f"{doubtful} files in the DICOM folder are empty, or are named like DICOM and are not. "
            "If a copy failed, slices at the ends may be missing."
        )
    if (patients := len({each.patient for each in series})) > 1:
        warn(f"The DICOM folder holds {patients} patients. 'mva info' shows which series belong together.")
    series.sort(key=lambda each: (each.number, each.patient, each.uid))
    sharing, seen = Counter(each.number for each in series), Counter[int]()
    for each in series:
        seen[each.number] += 1
        each.id = f"{each.number}.{seen[each.number]}" if sharing[each.number] > 1 else str(each.number)
        each.description = scrub(each.description, private)
    return Study(series, frozenset(private))


def _add(file: Path, stream: Bounded, found: dict[Any, Series], private: set[str]) -> int:
    """File a file's frames under their series, and count them. Its faults spoil that series alone."""
    tags = Tags(dataset := parse(stream))
    kind = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
    is_image = not kind or len(dataset) < 2 or any(name in kind.name for name in _IMAGE_CLASSES)
    if not tags.values("Rows"):
        if not is_image or (not kind and dataset.preamble is None):
            return 0
        if not tags.values("InstanceNumber"):  # cut before this, its series cannot be told
            raise InputError(DAMAGED)
    person = tags.text("PatientID"), str(dataset.get("PatientName", ""))
    key = tags.text("SeriesInstanceUID"), int(tags.number("SeriesNumber")), person
    if key not in found:
        private |= identifiers(dataset)
        modality = tags.text("Modality")
        modality = modality if modality.isalpha() and modality.isupper() and len(modality) < 9 else "?"
        patient = list(dict.fromkeys(each[2] for each in (*found, key))).index(person) + 1
        found[key] = Series(
            *key[:2], scrub(modality, private), str(dataset.get("SeriesDescription") or ""), patient
        )
    try:
        with blaming(file):
            if (stored := stored_file(file, stream, tags)) is None and is_image:
                raise InputError(DAMAGED)
            frames = frames_of(stored, tags) if stored else []
    except InputError as error:
        found[key].problem = found[key].problem or str(error)
        return 0
    found[key].frames += frames
    return len(frames)


def _split(series: Series) -> list[Series]:
    if series.problem:
        return [series]
    return [
        Series(series.uid, series.number, series.modality, series.description, series.patient, group)
        for group in by_image(series.frames, series.modality)
    ]
