"""Writing labels as DICOM SEG on the slices of a series, through highdicom."""

import hashlib
import io
from typing import Any

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import generate_uid

from mvatools import __version__
from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.labels import label_values, looks_like_labels
from mvatools.core.messages import warn
from mvatools.io import voxels
from mvatools.io.dicom.placement import Placement, place
from mvatools.io.dicom.segments import DESCRIPTION
from mvatools.io.dicom.series import Study
from mvatools.io.dicom.tags import quietly, read_dataset
from mvatools.transforms.regrid import onto_grid

MAX_SEGMENTS = 1000
_MOST_FRAMES_WITH_EMPTY = 2000
_SERIES_NUMBER = 9900
# The standard requires these, but lets them be empty. Anonymisers remove them.
_MAY_BE_EMPTY = (
    "PatientID PatientName PatientBirthDate PatientSex AccessionNumber StudyID StudyDate StudyTime "
    "ReferringPhysicianName PositionReferenceIndicator SliceThickness"
).split()


def segmentation(image: Image, study: Study) -> bytes:
    """A SEG that files under the series' patient and study, and is the same bytes each time."""
    try:
        import highdicom
    except ImportError:
        raise InputError("Writing DICOM SEG needs highdicom: pip install 'mvatools[seg]'") from None
    image.require_single("label map")
    if not looks_like_labels(image):
        raise InputError("DICOM SEG holds labels, and this image is no label map. Segment it first.")
    try:
        series = study.one()
        if series.modality == "SEG" or not series.frames[0].cosines:
            raise InputError("it is not a scan whose slices are placed in space.")
        placed = place(series.frames)
    except InputError as error:
        raise InputError(f"Cannot use --like: {error}") from error
    labels = Image(label_values(image, "label map"), image.grid, image.labels or {})
    planes = _on_slices(labels, placed)
    present = [number for number in np.unique(planes).tolist() if number]
    if not 0 < len(present) <= MAX_SEGMENTS:
        raise InputError(
            f"DICOM SEG takes 1 to {MAX_SEGMENTS:,} labels, and {len(present):,} lie on the series."
        )
    names = {number: (image.labels or {}).get(number) or f"label {number}" for number in present}
    for plane in planes:
        plane[...] = np.where(plane != 0, np.searchsorted(present, plane) + 1, 0)
    digest = hashlib.sha256(repr((series.uid, names, placed.grid.affine)).encode())
    digest.update(planes.data)
    with quietly():
        try:
            dataset = _dataset(highdicom, planes, names, placed, digest.hexdigest())
            dataset.save_as(held := io.BytesIO(), enforce_file_format=True)
            return held.getvalue()
        except (AttributeError, KeyError, TypeError, ValueError):  # its message may quote a tag
            raise InputError(
                "Cannot use --like: the series lacks tags that a segmentation must refer to, or they are "
                "malformed. Give the scanner's own export."
            ) from None


def _on_slices(labels: Image, placed: Placement) -> Array:
    """The labels at the series' own pixels, as (frame, row, column)."""
    regular = np.atleast_3d(onto_grid(labels, placed.grid, "label map").data)
    (columns, rows), count = placed.volumes[0][0].size, len(placed.corners)
    planes = voxels.allocate((columns, rows, count), np.promote_types(labels.data.dtype, np.int16)).T
    for plane, (column, row, level) in zip(planes, np.floor(placed.corners + 0.5).astype(int)):
        plane[...] = regular[column : column + columns, row : row + rows, level].T
    if placed.tilt_degrees or placed.uneven_mm:
        warn("The series is tilted or uneven; each of its pixels took the nearest label.")
    reach = placed.grid.to_index(labels.grid.to_world(_extremes(labels.data)))
    sizes = np.array(placed.grid.shape3)
    if ((reach < -1) | (reach > sizes)).any():
        warn("Some labels lie beyond the series, and were left out.")
    return planes


def _extremes(data: Array) -> Array:
    """The first and last labelled voxel of each row, which include the corners of their hull."""
    inside = np.atleast_3d(data) != 0
    rows = np.nonzero(inside.any(axis=0))
    ends = inside.argmax(axis=0)[rows], len(inside) - 1 - inside[::-1].argmax(axis=0)[rows]
    return np.concatenate([np.stack([end, *rows], axis=1) for end in ends])


def _dataset(highdicom: Any, planes: Array, names: dict[int, str], placed: Placement, seed: str) -> Any:
    def uid(role: str) -> str:
        return generate_uid(entropy_srcs=[seed, role])

    frames = placed.volumes[0]
    first, files = frames[0], list(dict.fromkeys(frame.file for frame in frames))
    sources = [read_dataset(file.path) for file in (files if first.file.shape[0] == 1 else files[:1])]
    for number, source in enumerate(sources):
        for keyword in _MAY_BE_EMPTY:
            source.setdefault(keyword, None)
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPInstanceUID"):
            if not source.get(keyword):
                warn(f"The series has no {keyword}, so a viewer may not match the segmentation to it.")
                setattr(source, keyword, uid(keyword + str(number) * (keyword == "SOPInstanceUID")))
    if len(files) == 1 and len(frames) == first.file.shape[0]:  # highdicom refers to frames in their order
        order = np.argsort([frame.index for frame in frames])
        frames, planes = [frames[index] for index in order], planes[order]
    step = round(float(placed.grid.spacing_mm[2]), 6)
    measures = highdicom.PixelMeasuresSequence(
        first.pitch[::-1], first.thickness or step, None if placed.uneven_mm else step
    )
    orientation = highdicom.PlaneOrientationSequence("PATIENT", first.cosines)
    if "PerFrameFunctionalGroupsSequence" in sources[0]:  # scanners state these for each frame
        sources[0].SharedFunctionalGroupsSequence = [shared := Dataset()]
        shared.PixelMeasuresSequence, shared.PlaneOrientationSequence = measures, orientation
    dataset = highdicom.seg.Segmentation(
        source_images=sources,
        pixel_array=planes.astype(np.uint8 if len(names) < 256 else np.uint16),
        segmentation_type="BINARY",
        segment_descriptions=_descriptions(highdicom, names),
        series_instance_uid=uid("series"),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=uid("instance"),
        instance_number=1,
        manufacturer="mva",
        manufacturer_model_name="mvatools",
        software_versions=__version__,
        device_serial_number="0",
        series_description="mva segmentation",
        specific_character_set="ISO_IR 192",
        pixel_measures=measures,
        plane_orientation=orientation,
        plane_positions=[highdicom.PlanePositionSequence("PATIENT", frame.origin) for frame in frames],
        omit_empty_frames=len(frames) * len(names) > _MOST_FRAMES_WITH_EMPTY and not placed.uneven_mm,
    )
    dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence = measures  # not the source's own
    fixed = {"DA": sources[0].StudyDate or "19000101", "TM": sources[0].StudyTime or "000000"}
    fixed |= {"DT": fixed["DA"]}
    for element in dataset.iterall():
        if element.keyword == "DimensionOrganizationUID":
            element.value = uid("dimensions")
        elif element.VR in fixed and element.keyword.startswith(
            ("Content", "InstanceCreation", "Series", "Contribution")
        ):
            element.value = fixed[element.VR]
    return dataset


def _descriptions(highdicom: Any, names: dict[int, str]) -> list[Any]:
    from pydicom.sr.coding import Code

    tissue = Code("85756007", "SCT", "Tissue")
    family = Code("import", "99MVA", "Imported label map")
    items = []
    for segment, (number, name) in enumerate(names.items(), 1):
        item = highdicom.seg.SegmentDescription(
            segment_number=segment,
            segment_label=name.replace("\\", "/")[:64],
            segmented_property_category=tissue,
            segmented_property_type=tissue,
            algorithm_type="SEMIAUTOMATIC",
            algorithm_identification=highdicom.AlgorithmIdentificationSequence("mva", family, __version__),
        )
        item.SegmentDescription = DESCRIPTION.format(number)
        items.append(item)
    return items
