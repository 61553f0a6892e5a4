"""DICOM in, DICOM SEG out, and the sidecar."""

import json
import os
import shutil
import sys
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from foreign import AXIAL, LPS, enhanced, instance, item, mosaics, plane_tags, recompress, save, slices
from helpers import files_here, pose
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from scipy.ndimage import map_coordinates

import mvatools as mva
from mvatools.io.dicom import pixels, seg_export, series

SERIES = np.random.default_rng(0).integers(0, 4000, (7, 6, 5, 3)).astype(np.uint16)
STACK = SERIES[..., 0]
OBLIQUE = pose([25, -130, 70]) @ AXIAL
TILTED = AXIAL + np.outer([0, 1, 0, 0], [0, 0, 1, 0])
SHARED = (
    "ge_anatomical generic_implicit generic_nonsquare hitachi_oblique philips_classic philips_dti "
    "philips_enhanced pet_slice_rescale jpeg_lossless jpeg_ls jpeg2000 rle siemens_mosaic ge_epi"
)


def check(found, data, affine=AXIAL):
    expected = mva.Image(data, mva.Grid(data.shape[:3], affine))
    found = mva.reorient(found, expected.grid.orientation)
    assert found.grid.matches(expected.grid)
    np.testing.assert_allclose(found.data, expected.data, rtol=1e-6, atol=1e-5)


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


@pytest.mark.parametrize(("peak", "dtype"), [(4000, np.int16), (65000, np.float32)])
def test_ct_is_in_hounsfield_units_and_never_wraps(peak, dtype, cli):
    stored = STACK.copy()
    stored[0, 0, 4] = peak
    save("s", slices(stored, RescaleSlope=1, RescaleIntercept=-1024))
    check(found := mva.read("s"), stored - 1024.0)
    assert found.data.dtype == dtype


def test_unused_bits_are_dropped_and_the_sign_is_kept(cli):
    signed = STACK.astype(np.int16) - 2000
    save("s", slices(signed & 0x0FFF | 0x4000, BitsStored=12, HighBit=11))
    check(mva.read("s"), signed)


@pytest.mark.parametrize("syntax", ["rle", "jpegls", "jpeg", "j2k", "implicit", "big", "deflated", "bare"])
def test_every_encoding_gives_the_same_voxels(syntax, cli):
    data = np.tile(STACK, (5, 6, 1))
    os.mkdir("s")
    for number, file in enumerate(slices(data)):
        name = f"s/{number}"
        if syntax in ("rle", "jpegls"):
            file.compress(uid.RLELossless if syntax == "rle" else uid.JPEGLSLossless)
        elif syntax in ("implicit", "bare", "deflated"):
            plain = uid.DeflatedExplicitVRLittleEndian if syntax == "deflated" else uid.ImplicitVRLittleEndian
            file.file_meta.TransferSyntaxUID = plain
        elif syntax == "big":
            file.file_meta.TransferSyntaxUID, file.PixelData = (
                uid.ExplicitVRBigEndian,
                file.pixel_array.byteswap().tobytes(),
            )
        if syntax == "bare":
            del file.file_meta
        pydicom.dcmwrite(
            name, file, implicit_vr=syntax == "bare" or None, enforce_file_format=syntax != "bare"
        )
        if syntax in ("jpeg", "j2k"):
            recompress(name, syntax)
    check(mva.read("s"), data)


def test_damaged_lossless_jpeg_is_refused_though_its_decoder_goes_on(cli):
    save("s", slices(np.tile(STACK, (5, 6, 1))[..., :1]))
    recompress("s/IM0000", "jpeg")
    content = Path("s/IM0000").read_bytes()
    Path("s/IM0000").write_bytes(content[:-300] + b"\xff\xd9" + content[-298:])
    assert cli("info s", status=2).err.count("\n") == 1


def test_a_missing_decoder_is_named(cli, monkeypatch):
    files = slices(STACK)
    for file in files:
        file.compress(uid.JPEGLSLossless)
    save("s", files)
    monkeypatch.setattr(pydicom.pixels.get_decoder(uid.JPEGLSLossless), "_available", {})
    assert "mvatools[jpeg]" in cli("convert s -o x.nii", status=2).err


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


def test_the_sidecar_is_in_bids_units_and_spares_a_strangers(cli, report):
    save("s", slices(STACK, RepetitionTime=2300, EchoTime=2.98, FlipAngle=9, MagneticFieldStrength=3))
    for _ in range(2):
        cli("convert s -o x.nii.gz")
    expected = {"Modality": "MR", "RepetitionTime": 2.3, "EchoTime": 0.00298, "FlipAngle": 9}
    assert expected.items() <= json.loads(Path("x.json").read_text()).items()
    assert report("x.mva.json")["outputs"]["image_sidecar"]["path"] == "x.json"
    assert "Two outputs" in cli("convert s -o y.nii --report y.json", status=2).err
    Path("x.json").write_text('{"TaskName": "rest"}')
    with pytest.warns(mva.MvaWarning, match="left as it is"):
        mva.convert("s", "x.nii.gz")
    assert Path("x.json").read_text() == '{"TaskName": "rest"}'


def test_planted_identifiers_reach_no_output(cli):
    planted = {"PatientName": "Surnamex^Forenamex", "PatientID": "ID998877", "PatientBirthDate": "19010203"}
    for keyword in (
        "SeriesDescription",
        "ProtocolName",
        "ImageComments",
        "SequenceName",
        "ManufacturerModelName",
    ):
        planted[keyword] = "t1_Surnamex"
    folder = "SURNAMEX_FORENAMEX_1901-02-03/ID998877"
    for number in (1, 2):
        save(folder, slices(STACK, TILTED, SeriesNumber=number, **planted), f"Surnamex.{number}.{{}}.IMA")
    said = cli(f"convert {folder} --series 1 -o out/Surnamex_ID998877.nii --qc out/a.png").err
    said += cli(
        f"denoise {os.path.abspath(folder)}::2 --mask={folder}/::1 -o {folder}/../x.nii --report out/b.json"
    ).err
    said += cli(f"info {folder} --report out/c.json").out.replace(folder, "")
    damaged = Path(folder, "Surnamex.1.0.IMA")
    damaged.write_bytes(damaged.read_bytes()[:-9])
    said += cli(f"convert {folder}::1 -o x.nii", status=2).err.replace(folder, "")
    cli(f"info {folder} --report out/d.json")
    assert len(os.listdir("out")) == 7
    for content in (said.encode(), *(file.read_bytes() for file in Path("out").iterdir())):
        assert not [
            word
            for word in (b"surnamex", b"forenamex", b"998877", b"19010203", b"1901-")
            if word in content.lower()
        ]


@pytest.mark.filterwarnings("ignore:The series has no")
@pytest.mark.parametrize("name", ["philips_enhanced", "siemens_mosaic", "hitachi_oblique"])
def test_seg_on_real_series_comes_back(name, data, cli):
    pytest.importorskip("highdicom")
    mva.write("labels.nii", labels := labels_on(mva.read(data / "dicom" / name).grid))
    mva.convert("labels.nii", "seg.dcm", like=data / "dicom" / name)
    check(mva.read("seg.dcm"), labels.data, labels.grid.affine)


def test_a_large_seg_leaves_out_empty_frames_and_keeps_an_accented_name(cli, monkeypatch):
    pytest.importorskip("highdicom")
    monkeypatch.setattr(seg_export, "_MOST_FRAMES_WITH_EMPTY", 0)
    save(
        "s",
        slices(STACK, SpecificCharacterSet="ISO_IR 100", PatientName="Sürnamex^X", SpacingBetweenSlices=1),
    )
    labels = labels_on(mva.Grid(STACK.shape, AXIAL))
    labels.data[:, :, 2] = 0
    mva.write("labels.nii", labels)
    cli("convert labels.nii --like s -o seg.dcm")
    written = pydicom.dcmread("seg.dcm")
    assert (written.NumberOfFrames, written.PatientName) == (6, "Sürnamex^X")
    check(mva.read("seg.dcm"), labels.data[:, :, 1:], AXIAL @ pose([0, 0, 0], [0, 0, 1]))


def labels_on(grid):
    values = np.random.default_rng(0).choice(np.array([0, 3, 17], np.uint8), grid.shape)
    values[:, :, 0] = 0
    return mva.Image(values, grid, {3: "liver", 17: "Läsion"})


@pytest.mark.parametrize(
    "files", [slices(STACK, OBLIQUE), [enhanced(STACK, OBLIQUE)], mosaics(SERIES, OBLIQUE)]
)
def test_seg_is_what_highdicom_expects_and_comes_back(files, cli):
    highdicom = pytest.importorskip("highdicom")
    for file in files:
        file.PatientID = "ID998877"
    save("s", files)
    labels = labels_on(mva.Grid(STACK.shape, OBLIQUE))
    mva.write("labels.nii", labels)
    cli("convert labels.nii --like s -o s/seg.dcm")
    first = Path("s/seg.dcm").read_bytes()
    cli("convert labels.nii --like s -o s/seg.dcm")
    assert Path("s/seg.dcm").read_bytes() == first
    theirs = highdicom.seg.segread("s/seg.dcm")
    assert (theirs.PatientID, theirs.FrameOfReferenceUID) == ("ID998877", "1.2.4")
    volume = theirs.get_volume(combine_segments=True)
    numbers = np.array([0, 3, 17])[volume.array]
    check(mva.Image(numbers, mva.Grid(numbers.shape, LPS @ volume.affine)), labels.data, OBLIQUE)
    if len(files) == 5:
        assert {each[2] for each in theirs.get_source_image_uids()} == {file.SOPInstanceUID for file in files}
    check(back := mva.read("s::9900"), labels.data, OBLIQUE)
    assert back.labels == labels.labels


@pytest.mark.filterwarnings("ignore:The DICOM series has")
@pytest.mark.parametrize("heights", [None, [0, 1, 2, 3.5, 5]])
def test_seg_on_a_tilted_series_lies_on_its_own_slices(heights, cli):
    pytest.importorskip("highdicom")
    block = np.zeros((9, 12, 5), np.uint8)
    block[2:6, 4:9] = 1
    files = slices(block, AXIAL + np.outer([0, 4, 0, 0], [0, 0, 1, 0]), heights, SliceThickness=4.5)
    save("s", files)
    scan = mva.read("s")
    mva.write("labels.nii", scan.with_data(scan.data, labels={}))
    cli("convert labels.nii --like s -o seg.dcm")
    assert np.array_equal(pydicom.dcmread("seg.dcm").pixel_array, block.T)
    back = mva.read("seg.dcm")
    assert back.grid.matches(scan.grid) and (heights or np.array_equal(back.data, scan.data))


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP", "overlapping"])
def test_other_tools_segs_with_empty_slices_left_out(kind, cli):
    highdicom = pytest.importorskip("highdicom")
    blank = dict.fromkeys(
        [
            "PatientID",
            "PatientName",
            "PatientBirthDate",
            "PatientSex",
            "AccessionNumber",
            "StudyID",
            "StudyDate",
            "StudyTime",
        ],
        "",
    )
    masks = np.stack([STACK < 1000, (500 if kind == "overlapping" else 3000) < STACK], 3)
    masks[:, :, 1:3] = 0
    shares = masks * (0.2 if kind == "FRACTIONAL" else 1)
    tissue = pydicom.sr.coding.Code("85756007", "SCT", "Tissue")
    highdicom.seg.Segmentation(
        slices(STACK, SliceThickness=3, SpacingBetweenSlices=3, **blank),
        shares.transpose(2, 1, 0, 3).astype(np.float32 if kind == "FRACTIONAL" else np.uint8),
        "BINARY" if kind == "overlapping" else kind,
        [
            highdicom.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL")
            for n, name in ((1, "a"), (2, "b"))
        ],
        *("1.2.6", 5, "1.2.7", 1, "maker", "model", "1", "1"),
    ).save_as("seg.dcm")
    cli("convert seg.dcm -o x.nii")
    found, is_crisp = mva.read("x.nii"), kind in ("BINARY", "LABELMAP")
    check(found, masks @ [1, 2] if is_crisp else shares)
    assert found.labels == {1: "a", 2: "b"} if is_crisp else found.volume_names == ("a", "b")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("labels.nii -o x.dcm", "--like"),
        ("labels.nii --like s -o x.nii", ".dcm"),
        ("labels.nii --like labels.nii -o x.dcm", "not DICOM"),
        ("s --like s -o x.dcm", "no label map"),
        ("far.nii --like s -o x.dcm", "barely overlaps"),
        ("labels.nii --like s -o s/1.dcm", "also an input"),
    ],
)
def test_a_bad_seg_request_is_refused(line, cause, cli):
    pytest.importorskip("highdicom")
    save("s", slices(STACK), "{}.dcm")
    mva.write("labels.nii", labels_on(mva.Grid(STACK.shape, AXIAL)))
    mva.write("far.nii", labels_on(mva.Grid(STACK.shape, pose([0, 0, 0], [99, 0, 0]) @ AXIAL)))
    assert cause in cli(f"convert {line}", status=2).err


def test_seg_without_its_extra_names_the_install_command(cli, monkeypatch):
    save("s", slices(STACK))
    monkeypatch.setitem(sys.modules, "highdicom", None)
    assert "mvatools[seg]" in cli("convert s --like s -o x.dcm", status=2).err


@pytest.mark.filterwarnings("ignore:The DICOM series has")
def test_seg_on_slices_of_two_thicknesses_comes_back_solid(cli):
    pytest.importorskip("highdicom")
    save(
        "s",
        slices(
            np.ones((4, 5, 8), np.uint8),
            heights=[0, 1, 2, 3, 5, 7, 9, 11],
            each=lambda index, _: {"SliceThickness": 3 + 3 * (index > 3)},
        ),
    )
    cli("threshold s --at 0.5 -o labels.nii")
    cli("convert labels.nii --like s -o seg.dcm")
    assert mva.read("seg.dcm").data.shape == (4, 5, 12) and mva.read("seg.dcm").data.all()


@pytest.mark.filterwarnings("ignore:The DICOM folder holds 2 patients")
@pytest.mark.parametrize(
    ("keyword", "values"), [("PatientID", "AB"), ("KVP", (80, 140)), ("ConvolutionKernel", ("BONE", "SOFT"))]
)
def test_other_patients_and_beams_are_other_series(keyword, values, cli):
    save("s", slices(SERIES[..., :2], each=lambda _, volume: {keyword: values[volume]}))
    listed = mva.info("s")["series"]
    assert [each["shape"] for each in listed] == [[7, 6, 5]] * 2
    assert [each["patient"] for each in listed] == [1, 1 + (keyword == "PatientID")]


def test_the_sidecar_lists_what_changes_and_never_outlives_its_image(cli):
    save("s", slices(SERIES, RepetitionTime=20, each=lambda _, volume: {"FlipAngle": 5 + 10 * volume}))
    cli("convert s -o x.nii")
    cli("convert x.nii -o x.nii.gz")
    assert json.loads(Path("x.json").read_text())["FlipAngle"] == [5, 15, 25]
    cli("edit crop x.nii --box 0:3,0:3,0:3 -o other.nii")
    cli("convert other.nii -o x.nii")
    assert "FlipAngle" not in Path("x.json").read_text()


def test_a_gap_among_rounded_positions_is_found(cli):
    save(
        "s", slices(np.ones((3, 4, 8), np.uint8), heights=np.array([0, 0.6, 1.3, 1.9, 3.1, 3.8, 4.4, 5]) / 3)
    )
    assert "missing: after slice 4" in cli("convert s -o x.nii", status=2).err


def test_a_short_name_is_hidden_too(cli):
    save("s", slices(STACK, PatientName="Xx^Yy", Manufacturer="Yy Xx"))
    cli("convert s -o Xx_Yy.nii")
    assert not any("Xx" in Path(name).read_text() for name in ("Xx_Yy.json", "Xx_Yy.mva.json"))
