"""MINC, BrainWeb raw, NRRD, MetaImage, MGZ, pairs and TIFF stacks, and what all formats share."""

import bz2
import gzip
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
from foreign import AXIAL, minc, save, slices, with_itk, with_nibabel
from helpers import pose

import mvatools as mva

VALUES = np.random.default_rng(0).integers(0, 250, (7, 6, 5, 2)).astype(np.uint8)
BLOCK = VALUES[..., 0]
OBLIQUE = pose([10, -20, 15], [5, -6, 7]) @ AXIAL
WRITERS = {
    **dict.fromkeys(["a.nrrd", "a.nhdr", "a.mha", "a.mhd"], with_itk),
    **dict.fromkeys(["z.nrrd", "z.nhdr", "z.mha", "z.mhd"], lambda *given: with_itk(*given, compress=True)),
    **dict.fromkeys(["a.mgz", "a.mgh"], lambda *given: with_nibabel(*given, nibabel.MGHImage)),
    **dict.fromkeys(["a.hdr", "a.img.gz"], lambda *given: with_nibabel(*given, nibabel.Nifti1Pair)),
    "two.img": lambda *given: with_nibabel(*given, nibabel.Nifti2Pair),
    "two.nii.gz": lambda *given: with_nibabel(*given, nibabel.Nifti2Image),
    "spm.img": lambda *given: with_nibabel(*given, nibabel.Spm2AnalyzeImage),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("values", [BLOCK.astype(np.int16) - 99, VALUES / np.float32(7)], ids=["3D", "4D"])
def test_other_programs_files_keep_their_values_and_place(name, values, cli, report):
    WRITERS[name](name, values, OBLIQUE)
    is_unplaced = name.endswith(("nrrd", "nhdr")) and values.ndim == 4  # ITK names no space for these
    assert bool(cli(f"convert {name} -o out/x.nii --quiet").err) == is_unplaced
    found = nibabel.load("out/x.nii")
    assert np.array_equal(found.dataobj, values) and found.get_data_dtype() == values.dtype
    assert np.allclose(found.affine, OBLIQUE, atol=1e-4)
    WRITERS[name](name, values + 1, OBLIQUE)
    cli(f"convert {name} -o out/y.nii")
    assert len({report(f"out/{each}.mva.json")["inputs"]["image"]["sha256"] for each in "xy"}) == 2


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("turn", [(0, 0, 0), (20, -15, 25)], ids=["square", "oblique"])
def test_left_stays_left_in_every_axis_order(order, turn, cli):
    pytest.importorskip("highdicom")
    for signs in itertools.product([1, -1], repeat=3):
        affine = np.eye(4)
        affine[:3, :3] = pose(turn)[:3, :3] @ (np.eye(3)[:, order] * signs) * [2, 3, 4]
        affine[:3, 3] = -affine[:3, :3] @ [2, 2.5, 3]
        left = np.rint(np.linalg.solve(affine, [-4, 1, 2, 1])).astype(int)
        marked = np.zeros((5, 6, 7), np.uint8)
        marked[tuple(left[:3])] = 1
        shutil.rmtree("s", ignore_errors=True)
        save("s", slices(marked, affine))
        with_itk("a.nrrd", marked, affine)
        minc("a.mnc", marked, affine)
        minc("b.mnc", marked, affine, version=2)
        mva.convert("s", "a.nii")
        mva.write("turned.nii", mva.reorient(mva.read("a.nrrd"), mva.read("s").grid.orientation))
        mva.convert("turned.nii", "seg.dcm", like="s")
        places = [nibabel.load("a.nii").affine @ [*np.argwhere(nibabel.load("a.nii").get_fdata())[0], 1]]
        for found in map(mva.read, ("s", "a.nii", "a.nrrd", "a.mnc", "b.mnc", "seg.dcm")):
            places.append([*found.grid.to_world(np.argwhere(found.data)).ravel(), 1])
        assert (affine @ left)[0] < 0 and np.allclose(places, affine @ left, atol=1e-3)


@pytest.mark.parametrize(("name", "version"), [("a.mnc", 1), ("a.mnc.gz", 1), ("a.mnc", 2)])
def test_minc_scales_each_slice_as_nibabel_does(name, version, cli):
    minc(name, BLOCK * np.uint16(16), OBLIQUE, version, [-np.arange(5), 1.5 + np.arange(5)])
    ours, theirs = mva.read(name), nibabel.load(name)
    assert np.allclose(ours.data, theirs.get_fdata().T, atol=1e-6)
    assert np.allclose(ours.grid.affine, theirs.affine[:, [2, 1, 0, 3]])


def test_minc_labels_are_exact_and_fractions_stay_fractions(cli):
    labels = BLOCK % 10
    minc("a.mnc", np.rint(labels / 9 * 255).astype(np.uint8), real_range=[0, 9])
    assert np.array_equal(found := mva.read("a.mnc").data, labels) and found.dtype == np.uint8
    minc("a.mnc", BLOCK, real_range=[0, 1])
    assert np.allclose(mva.read("a.mnc").data, BLOCK / 255)


def test_a_fuzzy_model_that_ends_a_few_bytes_short_opens(cli):
    background = np.pad(BLOCK, [(0, 9), (0, 2), (0, 3)], constant_values=255)
    minc("a.mnc", background, real_range=[0, 1])
    whole = Path("a.mnc").read_bytes()
    Path("short.mnc.gz").write_bytes(gzip.compress(whole[:-5]))
    with pytest.warns(mva.MvaWarning, match="5 bytes early"):
        assert np.allclose(mva.read("short.mnc.gz").data, background / 255)
    Path("cut.mnc.gz").write_bytes(gzip.compress(whole[:-200]))
    assert "truncated" in cli("info cut.mnc.gz", status=2).err


def test_brainweb_raw_is_known_by_its_size_or_described(cli):
    values = np.random.default_rng(0).integers(0, 4096, (181, 217, 20)).astype("<i2")
    Path("t1.raws").write_bytes(values.tobytes("F"))
    found = mva.read("t1.raws")
    assert np.array_equal(found.data, values) and found.grid.to_world([1, 1, 1]).tolist() == [-89, -125, -63]
    Path("crisp.raws").write_bytes(np.rint(values % 12 * (4095 / 255)).astype("<i2").tobytes("F"))
    assert np.array_equal(mva.read("crisp.raws").data, values % 12)
    for name in ("odd.rawb.gz", "subject04_gm_v.rawb.gz"):
        Path(name).write_bytes(gzip.compress(BLOCK.tobytes("F")))
    assert np.allclose(mva.read("subject04_gm_v.rawb.gz::7x6x5").data, BLOCK / 255)
    assert "FILE::181x217x60@1x1x3" in cli("info odd.rawb.gz", status=2).err
    assert "not 7x6x6" in cli("info odd.rawb.gz::7x6x6", status=2).err
    cli("convert odd.rawb.gz::7x6x5@1x2x0.5 -o x.nii")
    assert np.array_equal(mva.read("x.nii").data, BLOCK) and nibabel.load("x.nii").header.get_zooms() == (
        1,
        2,
        0.5,
    )


def test_real_brainweb_downloads(data):
    folder = data / "brain/brainweb"
    raw, reference = mva.read(folder / "t1.rawb.gz"), mva.read(folder / "2mm_t1.nii.gz")
    assert np.array_equal(raw.data, reference.data) and raw.grid.matches(reference.grid)
    assert mva.info(folder / "t1_icbm_normal_5mm_pn0_rf0.rawb.gz")["spacing_mm"] == [1, 1, 5]
    model = mva.info(folder / "subject04_crisp_v.mnc.gz")
    assert [model[key] for key in ("shape", "dtype", "range", "orientation")] == [
        [362, 434, 362],
        "uint8",
        [0, 11],
        "RAS",
    ]
    assert [row[3] for row in model["affine_ras"]] == [-90.25, -126.25, -72.25, 1]


@pytest.mark.parametrize(
    ("encoding", "encode"),
    [
        ("raw", lambda values: values.tobytes("F")),
        ("bzip2", lambda values: bz2.compress(values.tobytes("F"))),
        ("ascii", lambda values: " ".join(map(str, values.ravel("F"))).encode()),
    ],
)
def test_nrrd_in_ras_with_its_list_axis_first(encoding, encode, cli):
    header = (
        "NRRD0005\r\n# note\r\ntype: unsigned short\r\ndimension: 4\r\nspace: right-anterior-superior\r\n"
        "sizes: 2 7 6 5\r\nspace directions: none (0,1,0) (2,0,0) (0,0,3)\r\n"
        "kinds: list domain domain domain\r\n"
        f'space units: "cm" "cm" "cm"\r\nendian: big\r\nencoding: {encoding}\r\nspace origin: (1,2,3)\r\n\r\n'
    )
    Path("a.nrrd").write_bytes(header.encode() + encode(np.moveaxis(VALUES, 3, 0).astype(">u2")))
    found = mva.read("a.nrrd")
    assert np.array_equal(found.data, VALUES) and found.grid.to_world([1, 1, 1]).tolist() == [30, 30, 60]
    Path("a.nrrd").write_bytes(Path("a.nrrd").read_bytes().replace(b"list", b"vector"))
    assert "vectors" in cli("info a.nrrd", status=2).err


def test_slicers_segment_names_and_2d_files(cli):
    with_itk("a.seg.nrrd", BLOCK % 2)
    named = b"Segment0_LabelValue:=1\nSegment0_Name:=liver\nencoding"
    Path("a.seg.nrrd").write_bytes(Path("a.seg.nrrd").read_bytes().replace(b"encoding", named))
    assert mva.read("a.seg.nrrd").labels == {1: "liver"}
    for name in ("b.nrrd", "b.mha"):
        with_itk(name, BLOCK[..., 0])
        assert np.allclose(mva.read(name).grid.to_world([1, 1, 0]), [-10.5, 18, 0])


def test_analyze_has_no_orientation_and_needs_both_files(cli):
    with_nibabel("a.hdr", BLOCK, np.diag([-1, 2, 3, 1]), nibabel.AnalyzeImage)
    assert "left and right may be swapped" in cli("convert a.img -o x.nii").err
    assert np.allclose(nibabel.load("x.nii").affine, nibabel.load("a.hdr").affine)
    assert "also an input" in cli("convert a.hdr -o x.nii --report a.img", status=2).err
    os.remove("a.img")
    assert ".img file of the pair is missing" in cli("info a.hdr", status=2).err


@pytest.mark.parametrize("name", ["z.mha", "z.nrrd", "a.mgz"])
def test_damaged_compressed_voxels_are_refused(name, cli):
    WRITERS[name](name, BLOCK, AXIAL)
    content = bytearray(Path(name).read_bytes())
    content[-40] ^= 1
    Path(name).write_bytes(content)
    cli(f"info {name}", status=2)


def test_tiff_stacks_in_a_folder_or_as_imagej_saves_them(cli):
    os.mkdir("s")
    for index in range(5):
        PIL.Image.fromarray(BLOCK[..., index].T).save(f"s/slice_{index + 8}.tif")
    assert np.array_equal(mva.read("s").data, BLOCK)
    os.remove("s/slice_10.tif")
    assert "11 follows 9" in cli("info s", status=2).err
    first, *rest = map(PIL.Image.fromarray, VALUES.T.reshape(10, 6, 7))
    for name, axis in (("a.tif", "frames"), ("b.tif", "channels")):
        text = f"ImageJ=1.54\nimages=10\nslices=5\n{axis}=2\nunit=micron\nspacing=30\n"
        first.save(name, save_all=True, append_images=rest, description=text, resolution=0.1)
    assert np.array_equal(mva.read("a.tif").data, VALUES)
    assert np.allclose(mva.read("a.tif").grid.spacing_mm, [0.01, 0.01, 0.03])
    assert "2 channels" in cli("info b.tif", status=2).err


def test_formats_that_are_not_read_are_refused_by_name(cli):
    Path("a.PAR").write_bytes(b"x")
    assert "PAR/REC" in cli("info a.PAR", status=2).err


def test_damaged_files_give_no_traceback_hang_or_partial_output():
    pytest.importorskip("highdicom")
    fuzzer = Path(__file__).parents[1] / "tools/fuzz.py"
    done = subprocess.run([sys.executable, fuzzer, "--cases", "300"], capture_output=True, text=True)
    assert done.returncode == 0 and "300 cases" in done.stdout, done.stdout + done.stderr
