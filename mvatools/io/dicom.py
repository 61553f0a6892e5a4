"""DICOM series with one slice a file. Nothing here quotes a tag that could identify a patient."""

import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.misc import is_dicom
from pydicom.pixels import get_decoder, pixel_array

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid, check_size
from mvatools.core.image import Image
from mvatools.core.messages import warn
from mvatools.io.conventions import LPS, unplaced_grid

MAX_FILES = 100_000
_CONVERT_FIRST = "mva does not read that yet; convert it with dcm2niix."
_SAME_POSITION_MM = 0.005
_OFF_GRID_SHARE = 0.05  # of a step or pixel; scanners round positions


def files(path: Path) -> list[Path]:
    """The DICOM files at or under a path. A file named like one counts, so that damage is noticed."""
    if not path.is_dir():
        return [path]
    found = []
    for count, file in enumerate(path.rglob("*")):
        if count >= MAX_FILES:
            raise InputError(f"it holds over {MAX_FILES:,} files; give the folder of one series.")
        if file.is_file() and not file.name.startswith("._") and is_dicom_file(file):
            found.append(file)
    return sorted(found)


def is_dicom_file(path: Path) -> bool:
    return path.suffix.lower() in (".dcm", ".ima") or is_dicom(path)


def read(path: Path) -> Image:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")  # its remarks on odd tags quote their values
        slices = _one_series([header for file in files(path) if (header := _image_header(file))])
        slices, grid = _place(slices)
        if slices[0].get("PhotometricInterpretation") == "MONOCHROME1":
            warn("The DICOM series is MONOCHROME1: viewers show high values dark. The values are kept.")
        return Image(_pixels(slices).T, grid)


def _image_header(file: Path) -> Any:
    """The tags of a file that holds an image, or None for reports, directories and the like."""
    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    if "Rows" in header and "Columns" in header:
        return header
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    if not kind or "Image Storage" in kind.name:
        raise InputError(f"its file {file.name} is truncated or damaged. Copy it again.")
    return None


def _one_series(headers: list[Any]) -> list[Any]:
    if not headers:
        raise InputError("it holds no DICOM image.")
    series = defaultdict(list)
    for header in headers:
        series[header.get("SeriesInstanceUID"), str(header.get("EchoNumbers"))].append(header)
    if len(series) > 1:
        listed = "; ".join(
            f"number {first.get('SeriesNumber', '?')}, {first.get('Modality', '?')}, {1 + len(rest)} files"
            for first, *rest in list(series.values())[:10]
        )
        raise InputError(
            f"it holds {len(series)} series or echoes ({listed}). Give a folder with one of them."
        )
    for header in headers:
        if int(header.get("NumberOfFrames") or 1) > 1 or "PerFrameFunctionalGroupsSequence" in header:
            raise InputError(f"it is multi-frame (enhanced) DICOM. {_CONVERT_FIRST}")
        if "MOSAIC" in (header.get("ImageType") or ()):
            raise InputError(f"it is a Siemens mosaic. {_CONVERT_FIRST}")
        if (
            header.get("SamplesPerPixel", 1) != 1
            or header.get("PhotometricInterpretation") == "PALETTE COLOR"
        ):
            raise InputError("it is a colour image; mva reads grey levels.")
        if "ModalityLUTSequence" in header:
            raise InputError(f"its values pass through a modality lookup table. {_CONVERT_FIRST}")
    return headers


def _tag(slices: list[Any], keyword: str) -> Array:
    if not all(each.get(keyword) for each in slices):
        raise InputError(f"a slice lacks {keyword}, so the series cannot be placed in space.")
    return np.array([each.get(keyword) for each in slices], np.float64)


def _place(slices: list[Any]) -> tuple[list[Any], Grid]:
    """The slices in order along their normal, and their grid."""
    first = slices[0]
    shape = (int(first.Columns), int(first.Rows), len(slices))
    check_size(shape, "it")
    if len(slices) == 1 and not first.get("ImageOrientationPatient"):  # a radiograph
        pitch = first.get("PixelSpacing") or first.get("ImagerPixelSpacing")
        return slices, unplaced_grid(shape[:2], np.array([pitch[1], pitch[0], 1.0]) if pitch else None)
    cosines, pitch = _tag(slices, "ImageOrientationPatient"), _tag(slices, "PixelSpacing")
    sizes = np.c_[_tag(slices, "Rows"), _tag(slices, "Columns"), pitch]
    if np.ptp(cosines, axis=0).max() > 1e-3 or np.ptp(sizes, axis=0).max() > 1e-4:
        raise InputError("its slices differ in orientation or size, as in a localiser; give one stack.")
    along_row, along_column = cosines[0, :3] * pitch[0, 1], cosines[0, 3:] * pitch[0, 0]
    normal = np.cross(along_row, along_column)
    normal /= np.linalg.norm(normal)
    origins = _tag(slices, "ImagePositionPatient")
    order = np.argsort(origins @ normal, kind="stable")
    origins = origins[order]
    if len(slices) == 1:
        step = abs(float(first.get("SpacingBetweenSlices") or first.get("SliceThickness") or 0)) or 1.0
    else:
        step = _regular_step(origins @ normal)
        drift = np.linalg.norm(np.cross(origins - origins[0], normal), axis=1).max()
        if drift > max(_OFF_GRID_SHARE * pitch.min(), 1e-3 * step * len(slices), 0.02):
            tilt = np.degrees(np.arctan(drift / (step * (len(slices) - 1))))
            raise InputError(f"it has a gantry tilt of {tilt:.1f} degrees. {_CONVERT_FIRST}")
    affine = np.eye(4)
    affine[:3] = np.c_[along_row, along_column, normal * step, origins[0]]
    return [slices[index] for index in order], Grid(shape, LPS @ affine)


def _regular_step(heights: Array) -> float:
    steps = np.diff(heights)
    if steps.min() < _SAME_POSITION_MM:
        raise InputError(f"several files share a position: a 4D series, or duplicates. {_CONVERT_FIRST}")
    step = float(steps.mean())
    if np.abs(heights - heights[0] - step * np.arange(len(heights))).max() <= _OFF_GRID_SHARE * step:
        return step
    multiples = steps / steps.min()
    if np.abs(multiples - np.rint(multiples)).max() < _OFF_GRID_SHARE * multiples.max() < 0.5:
        gap = int(np.argmax(multiples > 1.5))
        raise InputError(
            f"slices are missing: after slice {gap + 1}, at {heights[gap]:.2f} mm, the step is "
            f"{steps[gap]:.2f} mm, not {steps.min():.2f}. Copy the whole series."
        )
    raise InputError(
        f"its slice steps are uneven, {steps.min():.2f} to {steps.max():.2f} mm. {_CONVERT_FIRST}"
    )


def _pixels(slices: list[Any]) -> Array:
    """Rescaled values as (slice, row, column); whole numbers stay integers."""
    stored = np.stack([_decode(each) for each in slices])
    slopes = np.array([float(each.get("RescaleSlope") or 1) for each in slices])
    intercepts = np.array([float(each.get("RescaleIntercept") or 0) for each in slices])
    if (slopes == 1).all() and not intercepts.any():
        return stored
    dtype: Any = np.float32
    if stored.dtype.kind != "f" and (slopes == 1).all() and (intercepts == np.rint(intercepts)).all():
        fits = stored.min() + intercepts.min() >= -(2**15) and stored.max() + intercepts.max() < 2**15
        dtype = np.int16 if fits else np.float32
    values = np.empty(stored.shape, dtype)
    for index, plane in enumerate(stored):
        values[index] = plane * slopes[index] + intercepts[index]
    return values


def _decode(header: Any) -> Array:
    syntax = header.file_meta.get("TransferSyntaxUID")
    if not syntax:
        raise InputError(f"its file {Path(header.filename).name} has no DICOM file header, or is damaged.")
    if not get_decoder(syntax).is_available:
        raise InputError(
            f"it is compressed as {syntax.name}, which needs the decoder: pip install python-gdcm"
        )
    try:
        return pixel_array(header.filename)
    except (ValueError, AttributeError, RuntimeError, EOFError) as error:
        raise InputError(
            f"the pixels of its file {Path(header.filename).name} are truncated or cannot be decoded."
        ) from error
