"""The BIDS sidecar of a series. Only numbers and coded fields go in: free text may name the patient."""

from typing import Any

import numpy as np

from mvatools.core.grid import Grid
from mvatools.core.messages import warn
from mvatools.io.dicom import siemens
from mvatools.io.dicom.frames import SETTINGS
from mvatools.io.dicom.placement import Placement, place
from mvatools.io.dicom.series import Study
from mvatools.io.dicom.tags import Tags, quietly
from mvatools.io.dicom.volumes import seconds_per_volume, volume_times
from mvatools.io.identifiers import scrub

_TEXTS = {
    "ManufacturersModelName": "ManufacturerModelName",
    "BodyPart": "BodyPartExamined",
    "Units": "Units",
    **{
        name: name
        for name in (
            "Modality Manufacturer SoftwareVersions PatientPosition MRAcquisitionType "
            "ScanningSequence SequenceVariant ScanOptions SequenceName PulseSequenceName ReceiveCoilName "
            "ConvolutionKernel DecayCorrection"
        ).split()
    },
}
# The BIDS name: the factor to its unit, and the tags that may hold it.
_NUMBERS = {
    "RepetitionTime": (1e-3, "RepetitionTime"),
    "EchoTime": (1e-3, "EffectiveEchoTime", "EchoTime"),
    "InversionTime": (1e-3, *SETTINGS["InversionTime"]),
    "EchoNumber": (1, "EchoNumbers"),
    "ParallelReductionFactorInPlane": (1, "ParallelReductionFactorInPlane"),
    **{
        name: (1, name)
        for name in (
            "SeriesNumber MagneticFieldStrength ImagingFrequency FlipAngle SliceThickness "
            "SpacingBetweenSlices EchoTrainLength PixelBandwidth NumberOfAverages PercentPhaseFieldOfView "
            "PercentSampling KVP GantryDetectorTilt ReconstructionDiameter"
        ).split()
    },
}
_BIDS_UNITS = {"BQML": "Bq/mL"}


def fields(study: Study, grid: Grid) -> dict[str, Any]:
    """`grid` is that of the written image, to whose axes the directions refer."""
    series = study.one()
    with quietly():
        tags, placed = series.tags, place(series.frames)
        found: dict[str, Any] = {name: tags.text(keyword) for name, keyword in _TEXTS.items()}
        found = {name: text for name, text in found.items() if scrub(text, study.identifiers) == text}
        found["Units"] = _BIDS_UNITS.get(found.get("Units", ""), found.get("Units"))
        found["ImageType"] = [
            scrub(each, study.identifiers) for each in tags.text("FrameType", "ImageType").split("\\") if each
        ]
        for name, (factor, *keywords) in _NUMBERS.items():
            value = round(tags.number(*map(str, keywords)) * float(factor), 9)  # type: ignore[arg-type]
            found[name] = int(value) if value.is_integer() else value
        for name, values in zip(SETTINGS, zip(*(volume[0].settings for volume in placed.volumes))):
            if len(set(values)) > 1:
                found[name] = [round(each * float(_NUMBERS[name][0]), 9) for each in values]  # type: ignore[arg-type]
        if len(placed.volumes) > 1:
            if "DIFFUSION" in found["ImageType"] or tags.numbers("DiffusionBValue"):
                warn("The series' diffusion gradients are not written; dcm2niix writes them.")
            found |= _timing(series.modality, placed, seconds_per_volume(series, placed))
        found |= _tracer(tags) | _directions(tags, placed, grid)
    return {name: value for name, value in found.items() if value}


def _timing(modality: str, placed: Placement, step: float | None) -> dict[str, Any]:
    times = volume_times(placed)
    if modality == "PT":
        durations = [volume[0].duration for volume in placed.volumes]
        return {
            "FrameTimesStart": times.any() and times.tolist(),
            "FrameDuration": all(durations) and durations,
        }
    return {"VolumeTiming": times.tolist()} if step is None and times.any() else {}


def _tracer(tags: Tags) -> dict[str, Any]:
    for item in tags.dataset.get("RadiopharmaceuticalInformationSequence") or ():
        megabecquerels = Tags(item).number("RadionuclideTotalDose") / (1e6 if tags.text("Units") else 1)
        return {
            "InjectedRadioactivity": megabecquerels,
            "InjectedRadioactivityUnits": megabecquerels and "MBq",
            "RadionuclideHalfLife": Tags(item).number("RadionuclideHalfLife"),
        }
    return {}


def _directions(tags: Tags, placed: Placement, grid: Grid) -> dict[str, Any]:
    def named(axis: int, sign: int = 1) -> str:
        along = sign * grid.inverse[:3, :3] @ placed.grid.affine[:3, axis]
        return "ijk"[np.abs(along).argmax()] + "-" * int(along[np.abs(along).argmax()] < 0)

    found: dict[str, Any] = {}
    said = siemens.csa(tags)
    if (axis := {"ROW": 0, "COL": 1}.get(tags.text("InPlanePhaseEncodingDirection")[:3])) is not None:
        if positive := said.get("PhaseEncodingDirectionPositive"):
            found["PhaseEncodingDirection"] = named(axis, 1 if positive[0] else -1)
        else:
            found["PhaseEncodingAxis"] = named(axis)[0]
        if hertz := said.get("BandwidthPerPixelPhaseEncode", [0])[0]:
            lines = placed.volumes[0][0].size[axis]
            found["EffectiveEchoSpacing"] = round(1 / (hertz * lines), 9)
            found["TotalReadoutTime"] = round((lines - 1) / (hertz * lines), 9)
    corners = [frame.corner for frame in placed.volumes[0]]
    if len(times := said.get("MosaicRefAcqTimes", [])) == len(set(corners)) == len(corners) > 1:
        ordered = [
            round(times[tile] / 1000, 6) for tile in np.argsort(np.lexsort(np.transpose(corners)[::-1]))
        ]
        found["SliceTiming"] = ordered[::-1] if named(2).endswith("-") else ordered
        found["SliceEncodingDirection"] = named(2)[0]
    return found
