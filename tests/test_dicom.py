"""DICOM series: which files belong together, and where they lie."""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_cases import OBLIQUE, SERIES, STACK, TILTED, check
from foreign import AXIAL, enhanced, instance, item, mosaics, plane_tags, save, slices
from helpers import files_here, pose
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from scipy.ndimage import map_coordinates

import mvatools as mva
from mvatools.io.dicom import pixels, series

SHARED = (
    "ge_anatomical generic_implicit generic_nonsquare hitachi_oblique philips_classic philips_dti "
    "philips_enhanced pet_slice_rescale jpeg_lossless jpeg_ls jpeg2000 rle siemens_mosaic ge_epi"
)


def sampled(image, points):
    indices = np.moveaxis(image.grid.to_index(points), -1, 0)
    return map_coordinates(image.data.astype(float), indices, order=1, mode="nearest")


@pytest.mark.parametrize("name", SHARED.split())
def test_real_series_agree_with_their_references(name, data):
    reference, found = nibabel.load(data / f"dicom/{name}.nii.gz"), mva.read(data / "dicom" / name)
    check(found, reference.get_fdata(), reference.affine)
    if found.is_series:
        assert found.volume_step == pytest.approx(reference.header.get_zooms()[3])


@pytest.mark.filterwarnings("ignore:The DICOM series has")
@pytest.mark.parametrize("name", ["ct_tilt", "ct_tilt_unequal"])
def test_real_tilted_ct_is_as_near_its_slices_as_the_reference(name, data):
    images, errors = (mva.read(data / "dicom" / each) for each in (name, f"{name}.nii.gz")), []
    for image in images:
        errors.append(0)
        for file in map(pydicom.dcmread, (data / "dicom" / name).iterdir()):
            rows, columns = np.nonzero(file.pixel_array > -500)
            steps = np.reshape(file.ImageOrientationPatient, (2, 3)) * file.PixelSpacing[0]
            points = (file.ImagePositionPatient + np.c_[columns, rows] @ steps) * [-1, -1, 1]
            errors[-1] = max(
                errors[-1], np.abs(sampled(image, points) - file.pixel_array[rows, columns]).mean()
            )
    assert errors[0] < min(1.05 * errors[1], 15)


@pytest.mark.parametrize("affine", [AXIAL, pose([90, 0, 0]) @ AXIAL, OBLIQUE])
def test_a_series_lies_where_itk_puts_it_and_each_slice_has_its_scale(affine, cli):
    save(
        "s",
        slices(
            STACK, affine, each=lambda index, _: {"RescaleSlope": 0.5 + index, "RescaleIntercept": -index}
        ),
    )
    theirs, ours = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames("s")), mva.read("s")
    for corner in ours.grid.corners():
        expected = np.multiply(theirs.TransformIndexToPhysicalPoint(corner.tolist()), [-1, -1, 1])
        assert np.allclose(ours.grid.to_world(corner), expected, atol=1e-3)
    assert np.allclose(ours.data, STACK * (0.5 + np.arange(5)) - np.arange(5))


@pytest.mark.parametrize("affine", [AXIAL, OBLIQUE])
def test_enhanced_frames_are_placed_scaled_and_timed(affine, cli):
    save("s", [enhanced(SERIES, affine)])
    check(found := mva.read("s/IM0000"), SERIES * np.arange(1, 6)[:, None], affine)
    assert (found.volume_step, found.volume_unit) == (1.5, "sec")


def test_echoes_in_one_enhanced_file_are_series(cli):
    save(
        "s",
        [enhanced(SERIES, groups=lambda _, echo: {"MREchoSequence": [item(EffectiveEchoTime=30.0 - echo)]})],
    )
    assert [each["echo_ms"] for each in mva.info("s")["series"]] == [28, 29, 30]
    check(mva.read("s", series="1.3"), STACK * np.arange(1, 6))


@pytest.mark.parametrize("direction", [1, -1])
def test_mosaic_runs_the_way_its_csa_header_says(direction, cli):
    affine, times = OBLIQUE @ np.diag([1, 1, direction, 1]), [0.0, 1200.0, 400.0, 1600.0, 800.0]
    save("s", mosaics(SERIES, affine, MosaicRefAcqTimes=times, PhaseEncodingDirectionPositive=[1]))
    check(mva.read("s"), SERIES, affine)
    stored = mva.Grid(STACK.shape, affine).orientation
    opposite = stored.translate(str.maketrans("LRAPIS", "RLPASI"))
    for order, phase, axis, step in ((stored, "j", "k", 1), (opposite[2] + opposite[:2], "k-", "i", -1)):
        cli(f"convert s --orient {order} -o x.nii")
        sidecar = json.loads(Path("x.json").read_text())
        assert (sidecar["PhaseEncodingDirection"], sidecar["SliceEncodingDirection"]) == (phase, axis)
        assert sidecar["SliceTiming"] == [each / 1000 for each in times[::step]]


def test_a_stripped_mosaic_is_questioned_or_refused(cli):
    files = mosaics(SERIES)
    for file in files:
        del file[0x00291010]
    save("s", files)
    with pytest.warns(mva.MvaWarning, match="mirrored"):
        check(mva.read("s"), SERIES)
    for file in files:
        file.remove_private_tags()
    save("s", files)
    assert "mosaic" in cli("convert s -o x.nii", status=2).err


@pytest.mark.parametrize(
    ("timing", "step"),
    [
        (lambda volume: {"TemporalPositionIdentifier": volume + 1, "RepetitionTime": 800}, 0.8),
        (lambda volume: {"AcquisitionTime": f"1200{58 + volume}" if volume < 2 else "120100"}, 1),
        (
            lambda volume: {
                "AcquisitionDateTime": ["20200101235958", "20200102000001", "20200102000004"][volume]
            },
            3,
        ),
        (lambda volume: {"TriggerTime": 40 * volume, "RepetitionTime": 3}, 0.04),
    ],
)
def test_volumes_follow_time_not_instance_numbers(timing, step, cli):
    numbers = np.random.default_rng(0).permutation(15).reshape(5, 3).tolist()
    save(
        "s",
        slices(
            SERIES, each=lambda index, volume: timing(volume) | {"InstanceNumber": numbers[index][volume]}
        ),
    )
    check(found := mva.read("s"), SERIES)
    assert found.volume_step == pytest.approx(step)


def test_diffusion_volumes_do_not_mix_when_numbered_at_random(cli):
    def tags(index, volume):
        return {"DiffusionBValue": 500.0 * volume, "InstanceNumber": 3 * index + (volume + index) % 3}

    save("s", slices(SERIES, each=tags))
    check(mva.read("s"), SERIES)


def test_dynamic_pet_keeps_its_frame_times(cli):
    def tags(_, volume):
        return {
            "AcquisitionTime": ["100000", "100010", "100110"][volume],
            "ActualFrameDuration": [10, 60, 300][volume] * 1000,
        }

    save("s", slices(SERIES, each=tags, Modality="PT", Units="BQML"))
    assert "not evenly spaced in time" in cli("convert s -o x.nii").err
    sidecar = json.loads(Path("x.json").read_text())
    assert [sidecar[key] for key in ("FrameTimesStart", "FrameDuration", "Units")] == [
        [0, 10, 70],
        [10, 60, 300],
        "Bq/mL",
    ]


def test_dose_and_spect_volumes(cli):
    frames, down = STACK.T, AXIAL @ np.diag([1, 1, -1, 1])
    placed = plane_tags(AXIAL, 0)
    save(
        "dose", [instance(frames, 0, GridFrameOffsetVector=[0, 3, 6, 9, 12], DoseGridScaling=0.01, **placed)]
    )
    check(mva.read("dose"), STACK * 0.01)
    spect = {"ImageType": ["ORIGINAL", "PRIMARY", "RECON TOMO"], "PixelSpacing": placed.pop("PixelSpacing")}
    save(
        "nm",
        [instance(frames, 0, DetectorInformationSequence=[item(**placed)], SpacingBetweenSlices=-3, **spect)],
    )
    check(mva.read("nm"), STACK, down)


@pytest.mark.parametrize(
    ("affine", "heights", "said"),
    [
        (TILTED, range(8), "tilt of 18.4"),
        (AXIAL, [0, 1, 2, 3, 4.5, 6, 7.5, 9], "uneven"),
        (AXIAL, [0, 1, 2, 3, 5, 7, 9, 11], "uneven"),
        (pose([20, 30, 40]) @ TILTED, [0, 1, 2, 2.3, 4, 5.7, 7.4, 9.1], "uneven"),
    ],
)
def test_tilted_and_uneven_stacks_keep_a_ramp_in_place(affine, heights, said, cli):
    def ramp(points):
        return 20000 + points @ [70, -50, 90]

    indices = np.stack(np.meshgrid(range(12), range(20), heights, indexing="ij"), -1)
    points = indices @ affine[:3, :3].T + affine[:3, 3]
    save("s", slices(np.rint(ramp(points)).astype(np.uint16), affine, heights))
    assert said in cli("convert s -o x.nii").err
    found = mva.read("x.nii")
    axes = found.grid.affine[:3, :3] / found.grid.spacing_mm
    assert np.allclose(axes.T @ axes, np.eye(3), atol=1e-5)
    assert np.abs(sampled(found, points) - ramp(points))[1:-1, 3:-3].max() < 1.5


@pytest.mark.pitfall(row=27)
@given(
    st.sets(st.integers(2, 9), min_size=1, max_size=2),
    st.sampled_from([0.625, 1.6, 5]),
    st.sampled_from([1, 3]),
)
def test_missing_slices_are_located_and_rounding_is_allowed(cli, gone, step, decimals):
    shutil.rmtree("s", ignore_errors=True)
    heights = np.round(step * np.arange(12) + 0.001 * (-1) ** np.arange(12), decimals) / 3
    files = slices(np.ones((3, 4, 12), np.uint8), heights=heights)
    save("s", files)
    assert mva.read("s").grid.spacing_mm[2] == pytest.approx(step, abs=0.01)
    shutil.rmtree("s")
    save("s", [file for index, file in enumerate(files) if index not in gone])
    assert f"missing: after slice {min(gone)}," in cli("convert s -o x.nii", status=2).err


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (lambda: slices(SERIES)[:-1], "slice 5, at 42.00 mm, occurs 2 times"),
        (lambda: slices(STACK, heights=[0, 1, 2, 9.4, 10.4]), "missing: after slice 3"),
        (lambda: slices(STACK[..., :4], heights=[0, 2, 3, 5]), "missing: after slice 1"),
        (lambda: [*(files := slices(np.tile(STACK, 2)))[:3], *files[3::2]], "missing: after slice 4"),
        (lambda: slices(SERIES, InstanceNumber=1), "no time or number"),
        (lambda: slices(SERIES, each=lambda _, volume: {"AcquisitionNumber": 2**volume}), "after volume 2"),
        (lambda: slices(STACK, ImageOrientationPatient=None), "ImageOrientationPatient"),
        (lambda: slices(STACK, PixelSpacing=None), "PixelSpacing"),
        (lambda: [instance(STACK.T, 0, **plane_tags(AXIAL, 0))], "where each frame lies"),
        (lambda: [instance(STACK.T, 0, NumberOfFrames=10**6)], "over the limit"),
        (lambda: slices(STACK, Rows=60000, Columns=60000), "damaged"),
    ],
)
def test_what_cannot_be_placed_is_refused_by_name(files, cause, cli):
    save("s", files())
    assert cause in cli("convert s -o x.nii", status=2).err and files_here() == ["s"]


@pytest.mark.parametrize("keep", [-10, 500, 300, 140])
def test_a_truncated_end_slice_is_never_dropped(keep, cli):
    *files, last = slices(STACK)
    save("s", files)
    save("s", [last], "last")
    Path("s/last").write_bytes(Path("s/last").read_bytes()[:keep])
    assert "truncated" in cli("convert s -o x.nii", status=2).err


def test_an_export_is_listed_without_pixels_and_chosen_from(cli, monkeypatch, report):
    save("disc/a/b", slices(STACK, SeriesNumber=3, SeriesDescription="t1 mprage"))
    shutil.copytree("disc/a/b", "disc/a/copy")
    save("disc/a/b", slices(STACK[:, :, :1], OBLIQUE, SeriesNumber=3, InstanceNumber=9), "scout")
    save(
        "disc/c",
        slices(
            SERIES[..., :2],
            SeriesNumber=12,
            each=lambda _, echo: {"EchoNumbers": echo + 1, "EchoTime": echo + 5},
        ),
    )
    document = instance(STACK[0], 0, SOPClassUID=uid.BasicTextSRStorage)
    del document.PixelData, document.Rows
    save("disc", [document], "report.dcm")
    for stray in ("README.txt", "a/.DS_Store", "a/b/._IM0001", "logo.png", "notes.dcm"):
        Path("disc", stray).write_text("not DICOM")
    with monkeypatch.context() as patch:
        patch.delattr(pixels, "each_plane")
        assert "t1 mprage" in cli("info disc --report r.json").out
    listed = report("r.json")["results"]["files"][0]["series"]
    assert [(each["id"], each["files"]) for each in listed] == [
        ("3.1", 5),
        ("3.2", 1),
        ("12.1", 5),
        ("12.2", 5),
    ]
    assert "4 series" in cli("denoise disc -o x.nii", status=2).err
    assert "no such series" in cli("denoise disc::4 -o x.nii", status=2).err
    cli("convert disc --series 12.2 -o x.nii")
    check(mva.read("x.nii"), SERIES[..., 1])
    assert "copies" in cli("compare disc::3.1 disc/::12.1 --report r.json").err
    assert report("r.json")["argv"][2:4] == ["<DICOM>"] * 2
    assert len({each["sha256"] for each in report("r.json")["inputs"].values()}) == 2


def test_contrast_phases_at_other_positions_are_not_shuffled_together(cli):
    for phase in (1, 2):
        save(
            "s",
            slices(STACK + phase, heights=np.arange(5) + phase / 2, Modality="CT", AcquisitionNumber=phase),
            f"{phase}_{{}}",
        )
    assert np.array_equal(mva.read("s::1.2").data, STACK + 2)


def test_too_many_files_are_refused(cli, monkeypatch):
    save("s", slices(STACK))
    monkeypatch.setattr(series, "MAX_FILES", 4)
    assert "over 4 files" in cli("info s", status=2).err


@pytest.mark.filterwarnings("ignore:The DICOM folder holds 2 patients")
@pytest.mark.parametrize(
    ("keyword", "values"), [("PatientID", "AB"), ("KVP", (80, 140)), ("ConvolutionKernel", ("BONE", "SOFT"))]
)
def test_other_patients_and_beams_are_other_series(keyword, values, cli):
    save("s", slices(SERIES[..., :2], each=lambda _, volume: {keyword: values[volume]}))
    listed = mva.info("s")["series"]
    assert [each["shape"] for each in listed] == [[7, 6, 5]] * 2
    assert [each["patient"] for each in listed] == [1, 1 + (keyword == "PatientID")]


def test_a_gap_among_rounded_positions_is_found(cli):
    save(
        "s", slices(np.ones((3, 4, 8), np.uint8), heights=np.array([0, 0.6, 1.3, 1.9, 3.1, 3.8, 4.4, 5]) / 3)
    )
    assert "missing: after slice 4" in cli("convert s -o x.nii", status=2).err
