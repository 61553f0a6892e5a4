"""From one file's header to its frames: classic, enhanced, mosaic, dose and nuclear medicine files."""

import math
import struct
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from mvatools.core.errors import InputError
from mvatools.io.conventions import unit_normal
from mvatools.io.dicom import siemens
from mvatools.io.dicom.tags import DAMAGED, Bounded, Tags

MAX_FRAMES = 500_000
# What may change from one volume of an MR series to the next, with the tags that may hold it.
SETTINGS = {
    "RepetitionTime": ("RepetitionTime",),
    "InversionTime": ("InversionTimes", "InversionTime"),
    "FlipAngle": ("FlipAngle",),
}
_PIXEL_ELEMENTS = {0x0010: "", 0x0008: "f4", 0x0009: "f8"}  # of group 7FE0
_PLAIN_SYNTAXES = ("1.2.840.10008.1.2", "1.2.840.10008.1.2.1")
_PARAMETRIC_MAP = "1.2.840.10008.5.1.4.1.1.30"
_UNDEFINED_LENGTH, _MOST_PADDING = 0xFFFFFFFF, 4096


@dataclass(frozen=True, eq=False)
class File:
    """How a file stores its pixels. `offset` is where they start; `plain` ones need no decoder."""

    path: Path
    shape: tuple[int, int, int]  # frames, rows, columns
    dtype: np.dtype[Any]
    unused_bits: int
    offset: int
    plain: bool
    photometric: str
    has_lookup: bool


@dataclass(frozen=True, eq=False)
class Frame:
    """One plane of pixels. Geometry is in LPS, and empty where the file states none."""

    file: File
    index: int
    corner: tuple[int, int]  # its first row and column, in a mosaic
    size: tuple[int, int]  # columns, rows
    cosines: tuple[float, ...]
    pitch: tuple[float, ...]  # between columns, between rows
    origin: tuple[float, ...]
    thickness: float
    spacing: float
    scale: tuple[float, float]
    kind: tuple[str, ...]  # frames that differ in this never belong in one image
    image_type: tuple[str, ...]
    echo_ms: float
    acquisition: tuple[float, float]  # its temporal position and acquisition number
    seconds: float
    trigger: float  # seconds after the heartbeat
    duration: float
    order: tuple[Any, ...]  # among frames at one position
    contrast: tuple[Any, ...]  # what the frames of one volume have in common
    instance: float
    segment: int
    beam: tuple[float, str]  # a CT's voltage and kernel
    settings: tuple[float, ...]  # those of SETTINGS


def stored_file(path: Path, stream: Bounded, tags: Tags) -> File | None:
    """None if there are no pixels. `stream` stands where the header ended."""
    syntax = tags.dataset.file_meta.TransferSyntaxUID
    rows, columns, bits = (int(tags.number(each)) for each in ("Rows", "Columns", "BitsAllocated"))
    count = int(tags.number("NumberOfFrames") or 1)
    floats, length, offset = "", _UNDEFINED_LENGTH, 0
    if syntax != "1.2.840.10008.1.2.1.99":  # deflated whole, so there is no offset
        opening = stream.read(12)
        order = "<" if tags.dataset.original_encoding[1] else ">"
        group, element, kind = struct.unpack(f"{order}HH2s", opening[:6]) if len(opening) > 8 else (0, 0, b"")
        if group != 0x7FE0 or element not in _PIXEL_ELEMENTS:
            return None
        skipped = 12 if kind in (b"OB", b"OW", b"OF", b"OD", b"UN") else 8
        floats, offset = _PIXEL_ELEMENTS[element], stream.tell() - len(opening) + skipped
        (length,) = struct.unpack(f"{order}I", opening[skipped - 4 : skipped])
    elif not rows:
        return None
    if count > MAX_FRAMES:
        raise InputError(f"claims {count:,} frames, over the limit of {MAX_FRAMES:,}.")
    used, samples = int(tags.number("BitsStored") or bits), int(tags.number("SamplesPerPixel") or 1)
    if min(rows, columns, count) < 1 or bits not in (1, 8, 16, 32, 64) or used > bits or count > stream.size:
        raise InputError(DAMAGED)
    photometric = tags.text("PhotometricInterpretation") or "MONOCHROME2"
    is_grey = samples == 1 and photometric != "PALETTE COLOR"
    if length != _UNDEFINED_LENGTH:
        needed = count * rows * columns * bits // 8
        excess = length - needed
        if offset + length > stream.size or excess < 0 or (is_grey and excess > min(_MOST_PADDING, needed)):
            raise InputError(DAMAGED)
    integers = f"{'i' if tags.number('PixelRepresentation') else 'u'}{max(bits // 8, 1)}"
    has_lookup = "ModalityLUTSequence" in tags.dataset
    return File(
        path,
        (count, rows, columns),
        np.dtype((floats or integers) if is_grey and not has_lookup else "f4"),
        0 if floats else bits - used,
        offset,
        syntax in _PLAIN_SYNTAXES and length != _UNDEFINED_LENGTH and is_grey and bits > 1 and not has_lookup,
        photometric if is_grey else "colour",
        has_lookup,
    )


def frames_of(file: File, tags: Tags) -> list[Frame]:
    count, groups = file.shape[0], tags.dataset.get("PerFrameFunctionalGroupsSequence")
    shared, kinds = tags.shared(), tags.values("ImageType")
    if groups is not None:
        if len(groups) != count:
            raise InputError(f"describes {len(groups)} of its {count} frames, so it {DAMAGED}")
        return [_frame(file, index, Tags(group, shared)) for index, group in enumerate(groups)]
    if "VFRAME" in kinds:
        raise InputError("is a United Imaging mosaic; convert it with dcm2niix.")
    if detectors := tags.dataset.get("DetectorInformationSequence"):
        return _nuclear(_frame(file, 0, tags), Tags(detectors[0]), tags)
    first = _frame(file, 0, shared)
    if "MOSAIC" in kinds:
        return _tiles(first, tags)
    if count == 1:
        return [first]
    if not first.origin:
        return _cine(first, tags)
    offsets = tags.numbers("GridFrameOffsetVector")
    if len(offsets) != count:
        raise InputError("is multi-frame, but does not say where each frame lies.")
    return _stacked(first, [each - offsets[0] for each in offsets])


def _frame(file: File, index: int, tags: Tags) -> Frame:
    maker = tags.text("Manufacturer").upper()
    philips = [
        tags.text(f"Philips{name}") if maker.startswith("PHILIPS") else ""
        for name in ("PhaseNumber", "BValueNumber", "GradientNumber", "LabelType")
    ]
    image_type = tuple(tags.text("FrameType", "ImageType").split("\\"))
    kind = (
        "\\".join(image_type[:3]),
        tags.text("ComplexImageComponent"),
        tags.text("EchoNumbers"),
        tags.text("GEImageKind") if maker.startswith("GE") and tags.text("Modality") == "MR" else "",
    )
    acquisition = (
        tags.number("TemporalPositionIndex", "TemporalPositionIdentifier"),
        tags.number("AcquisitionNumber"),
    )
    clock, trigger = _clock(tags), tags.number("NominalCardiacTriggerDelayTime", "TriggerTime")
    order = (
        acquisition[0],
        tags.number("ImageIndex"),
        acquisition[1],
        tags.number("PhilipsAcquisitionOrder") if maker.startswith("PHILIPS") else 0.0,
        clock,
        trigger,
        tags.number("FrameReferenceTime"),
        instance := tags.number("InstanceNumber"),
        tags.numbers("DimensionIndexValues"),
        index,
    )
    contrast = ("DiffusionBValue", "DiffusionGradientOrientation", "InversionTime", "FlipAngle")
    cosines, pitch, origin = _geometry(tags)
    return Frame(
        file,
        index,
        (0, 0),
        (file.shape[2], file.shape[1]),
        cosines,
        pitch,
        origin,
        abs(tags.number("SliceThickness")),
        abs(tags.number("SpacingBetweenSlices")),
        _scale(tags),
        kind,
        image_type,
        tags.number("EffectiveEchoTime", "EchoTime"),
        acquisition,
        clock,
        trigger / 1000,
        tags.number("ActualFrameDuration") / 1000,
        order,
        (*philips, *map(tags.numbers, contrast)),
        instance,
        int(tags.number("ReferencedSegmentNumber")),
        (tags.number("KVP"), tags.text("ConvolutionKernel")),
        tuple(tags.number(*keywords) for keywords in SETTINGS.values()),
    )


def _geometry(tags: Tags, pitch: tuple[float, ...] = ()) -> tuple[tuple[float, ...], ...]:
    cosines, origin = tags.numbers("ImageOrientationPatient"), tags.numbers("ImagePositionPatient")
    pitch = pitch or (tags.numbers("PixelSpacing") or tags.numbers("ImagerPixelSpacing"))[::-1]
    pitch = pitch if len(pitch) == 2 and min(pitch) > 0 else ()
    if not any(cosines):
        return (), pitch, ()
    across, down = cosines[:3], cosines[3:]
    skew = sum(a * b for a, b in zip(across, down))
    if len(cosines) != 6 or max(abs(math.hypot(*across) - 1), abs(math.hypot(*down) - 1), abs(skew)) > 0.02:
        raise InputError("has an ImageOrientationPatient that is not two square unit vectors.")
    if len(origin) != 3 or not pitch:
        lacking = "ImagePositionPatient" if pitch else "PixelSpacing"
        raise InputError(f"lacks {lacking}, so the series cannot be placed in space.")
    return cosines, pitch, origin


def _scale(tags: Tags) -> tuple[float, float]:
    names = ("RescaleSlope", "RescaleIntercept")
    if tags.text("SOPClassUID") == _PARAMETRIC_MAP and tags.numbers("RealWorldValueSlope"):
        names = ("RealWorldValueSlope", "RealWorldValueIntercept")
    if any(tags.text(each) and not tags.numbers(each) for each in (*names, "DoseGridScaling")):
        raise InputError("has a rescale slope or intercept that is not a number.")
    return tags.number("DoseGridScaling", names[0]) or 1.0, tags.number(names[1])


def _clock(tags: Tags) -> float:
    """When a frame was acquired, in seconds from any start; 0 if unknown."""
    stamp = tags.text("FrameAcquisitionDateTime", "AcquisitionDateTime")
    if tags.text("AcquisitionTime") and not tags.text("FrameAcquisitionDateTime"):
        stamp = (tags.text("AcquisitionDate") or "00010101") + tags.text("AcquisitionTime").replace(":", "")
    time = stamp[8:].partition("+")[0].partition("-")[0].ljust(6, "0")
    try:
        days = date.fromisoformat(stamp[:8]).toordinal()
        return ((days * 24 + int(time[:2])) * 60 + int(time[2:4])) * 60 + float(time[4:])
    except ValueError:
        return 0.0


def _stacked(first: Frame, heights: list[float]) -> list[Frame]:
    normal = unit_normal(first.cosines[:3], first.cosines[3:])
    return [
        replace(first, index=index, origin=tuple(first.origin + height * normal))
        for index, height in enumerate(heights)
    ]


def _cine(first: Frame, tags: Tags) -> list[Frame]:
    """Frames without a position, as in ultrasound and fluoroscopy, follow each other in time."""
    step = tags.number("FrameTime") / 1000
    return [
        replace(first, index=index, order=(index,), seconds=index * step, trigger=0.0)
        for index in range(first.file.shape[0])
    ]


def _nuclear(first: Frame, detector: Tags, tags: Tags) -> list[Frame]:
    """A reconstructed SPECT volume. The sign of its spacing says which way the slices run."""
    count, step = first.file.shape[0], tags.number("SpacingBetweenSlices")
    if "RECON TOMO" not in tags.values("ImageType"):
        if "RECON GATED TOMO" in tags.values("ImageType"):
            raise InputError("is a gated SPECT volume; export one gate, or their sum.")
        return _cine(replace(first, cosines=(), origin=()), tags)
    cosines, _, origin = _geometry(detector, first.pitch)
    if not cosines or not step:
        raise InputError("is multi-frame, but does not say where each frame lies.")
    return _stacked(replace(first, cosines=cosines, origin=origin), [step * index for index in range(count)])


def _tiles(whole: Frame, tags: Tags) -> list[Frame]:
    """A Siemens mosaic states the position of an imagined slice as large as the whole."""
    if not whole.origin or whole.file.shape[0] > 1:
        raise InputError("is a Siemens mosaic with no position, or several frames.")
    across, down = np.reshape(whole.cosines, (2, 3))
    count, normal = siemens.mosaic_layout(tags, unit_normal(across, down))
    side, step = math.ceil(math.sqrt(count)), whole.spacing or whole.thickness
    columns, rows = whole.size[0] // side, whole.size[1] // side
    if not step or (columns * side, rows * side) != whole.size:
        raise InputError(f"is a Siemens mosaic whose size or spacing does not fit its {count} slices.")
    margins = np.subtract(whole.size, (columns, rows)) * whole.pitch / 2
    origin = whole.origin + margins[0] * across + margins[1] * down
    return [
        replace(
            whole,
            corner=(tile // side * rows, tile % side * columns),
            size=(columns, rows),
            origin=tuple(origin + tile * step * normal),
        )
        for tile in range(count)
    ]
