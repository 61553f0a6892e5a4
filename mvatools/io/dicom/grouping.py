"""Telling apart the images among the frames of one DICOM series."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from mvatools.core.messages import warn
from mvatools.io.dicom import placement
from mvatools.io.dicom.frames import Frame
from mvatools.io.dicom.tags import blaming

_SAME_COSINES, _SAME_PITCH = 1e-3, 1e-4
_TOMOGRAPHIC = ("CT", "MR", "PT")


def by_image(frames: list[Frame], modality: str) -> list[list[Frame]]:
    """The frames of each image, by echo time and then in the order of the files."""
    groups = _grouped(
        _without_copies(frames),
        lambda frame: (
            frame.kind,
            frame.size,
            frame.file.photometric == "colour",
            len(frame.pitch),
            len(frame.cosines),
        ),
    )
    for rule in (_by_plane, _by_flavour, _by_acquisition):
        groups = [part for group in groups for part in rule(group, modality)]
    groups.sort(key=lambda group: (group[0].echo_ms, min(frame.order for frame in group)))
    return groups


def _grouped(frames: list[Frame], key: Callable[[Frame], Any]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return [groups[each] for each in sorted(groups)]


def _without_copies(frames: list[Frame]) -> list[Frame]:
    """A folder that was copied into itself holds each file twice."""

    def digest(frame: Frame) -> bytes:
        with blaming(frame.file.path), frame.file.path.open("rb") as stream:
            stream.seek(frame.file.offset)
            return hashlib.file_digest(stream, "sha256").digest()

    firsts = [frame for frame in frames if frame.index == 0 and frame.corner == (0, 0)]
    alike = _grouped(
        firsts, lambda frame: (frame.origin, frame.cosines, frame.kind, frame.echo_ms, frame.order)
    )
    twins = [same for group in alike if len(group) > 1 for same in _grouped(group, digest)]
    copies = {frame.file for same in twins for frame in same[1:]}
    if copies:
        warn(f"{len(copies)} DICOM files are copies of others, and were left out.")
    return [frame for frame in frames if frame.file not in copies]


def _by_plane(frames: list[Frame], modality: str) -> list[list[Frame]]:
    if not frames[0].cosines:  # each radiograph is an image of its own
        return [frames] if modality in _TOMOGRAPHIC else _grouped(frames, lambda frame: frame.file.path)
    planes = np.array([(*frame.cosines, *frame.pitch) for frame in frames])
    tolerance = np.r_[[_SAME_COSINES] * 6, _SAME_PITCH * np.maximum(planes[0, 6:], 1)]
    left, groups = np.arange(len(frames)), []
    while left.size:
        same = (np.abs(planes[left] - planes[left[0]]) <= tolerance).all(axis=1)
        groups.append([frames[index] for index in left[same]])
        left = left[~same]
    return groups


def _by_flavour(frames: list[Frame], modality: str) -> list[list[Frame]]:
    """Echo time, image type and beam may vary along a stack. At one position, they tell images apart."""

    def flavour(frame: Frame) -> tuple[Any, ...]:
        return frame.echo_ms, frame.image_type, frame.beam

    parts = _grouped(frames, flavour)
    if len(parts) == 1 or not frames[0].cosines:
        return [frames]
    _, places = placement.by_position(frames)
    return parts if any(len(set(map(flavour, place))) > 1 for place in places) else [frames]


def _by_acquisition(frames: list[Frame], modality: str) -> list[list[Frame]]:
    """Passes over one region at other positions, such as contrast phases, must not be shuffled together."""
    passes = _grouped(frames, lambda frame: frame.acquisition)
    if len(passes) == 1 or not frames[0].cosines:
        return [frames]
    heights, places = placement.by_position(frames)
    rank = {frame: number for number, place in enumerate(places) for frame in place}
    spans = sorted((min(ranks), max(ranks)) for ranks in ([rank[frame] for frame in each] for each in passes))
    if len(places) == 1 or all(before[1] < after[0] for before, after in pairwise(spans)):
        return [frames]
    steps, thickness = np.diff(heights), frames[0].thickness
    if modality == "CT":  # one stack may be taken in interleaved passes, but then its slices do not overlap
        is_whole = len(set(map(len, places))) == 1
        abuts = np.allclose(steps, thickness, rtol=0.05)
        return [frames] if is_whole and (len(places[0]) > 1 or abuts) else passes
    is_lattice = steps.min() > thickness / 4 and placement.whole_multiples(steps, steps.min()).all()
    return [frames] if is_lattice or len(places) <= max(map(len, passes)) else passes
