"""DICOM SEG, written and read."""

import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
from dicom_cases import OBLIQUE, SERIES, STACK, check
from foreign import AXIAL, LPS, enhanced, mosaics, save, slices
from helpers import pose

import mvatools as mva
from mvatools.io.dicom import seg_export


def labels_on(grid):
    values = np.random.default_rng(0).choice(np.array([0, 3, 17], np.uint8), grid.shape)
    values[:, :, 0] = 0
    return mva.Image(values, grid, {3: "liver", 17: "Läsion"})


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
