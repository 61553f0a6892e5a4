import gzip
import zlib
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import image, pose, smooth_warp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from isal import isal_zlib

import mvatools as mva
from mvatools.io import gzipped

OBLIQUE = pose([10, 20, 30], [5, -6, 7]) @ np.diag([-1, 2, 3, 1])
STORED = Path(__file__).parents[1] / "testdata" / "format1"


def save(name, sform=None, qform=None, data=None, **fields):
    file = nibabel.Nifti1Image(np.ones((4, 5, 6), np.float32) if data is None else data, None)
    file.header.set_sform(sform, 0 if sform is None else 2)
    file.header.set_qform(qform, 0 if qform is None else 1)
    for field, value in fields.items():
        file.header[field] = value
    nibabel.save(file, name)


@given(
    arrays(
        st.sampled_from(["u1", "i2", ">i2", "u2", "i4", "i8", "f4", ">f4", "f8"]),
        array_shapes(min_dims=2, max_dims=4, min_side=2),
    ),
    st.sampled_from(["x.nii", "x.nii.gz", "X.NII.GZ"]),
)
def test_nibabel_reads_what_we_write(cli, values, name):
    mva.write(name, mva.Image(values, mva.Grid(values.shape[:3], OBLIQUE)))
    theirs = nibabel.load(name)
    np.testing.assert_array_equal(np.asarray(theirs.dataobj), values)
    np.testing.assert_array_equal(mva.read(name).data, values)
    for form, code in (theirs.get_sform(coded=True), theirs.get_qform(coded=True)):
        assert code == 1 and np.allclose(form, OBLIQUE, atol=1e-4)


@pytest.mark.pitfall(row=1)
def test_forms_that_disagree_are_both_kept_with_a_warning(cli):
    other = pose([0, 0, 0], [10, 0, 0]) @ OBLIQUE
    save("a.nii", OBLIQUE, other)
    assert "10 mm apart" in cli("denoise a.nii -o b.nii").err
    header = nibabel.load("b.nii").header
    assert (header["sform_code"], header["qform_code"]) == (2, 1)
    assert np.allclose(header.get_sform(), OBLIQUE, atol=1e-4) and np.allclose(
        header.get_qform(), other, atol=1e-4
    )


@pytest.mark.pitfall(row=2)
@pytest.mark.pitfall(row=3)
def test_skew_units_and_missing_forms(cli):
    skew = OBLIQUE + np.outer([0.02, 0, 0, 0], [0, 1, 0, 0])
    save("skew.nii", skew)
    cli("denoise skew.nii -o x.nii")
    assert np.allclose(nibabel.load("x.nii").affine, skew, atol=1e-5)
    save("metres.nii", None, np.diag([0.001, 0.002, 0.003, 1]), xyzt_units=1)
    assert np.allclose(mva.read("metres.nii").grid.spacing_mm, [1, 2, 3])
    save("nowhere.nii")
    assert "orientation is unknown" in cli("info nowhere.nii").err


def test_scaled_big_endian_file_with_a_singleton_axis(cli):
    values = np.linspace(-3, 8, 120).reshape(4, 5, 6, 1)
    file = nibabel.Nifti1Image(values, OBLIQUE, nibabel.Nifti1Header(endianness=">"))
    file.set_data_dtype(np.int16)
    nibabel.save(file, "a.nii")
    assert np.allclose(mva.read("a.nii").data, values[..., 0], atol=1e-3)


def test_damage_and_oversized_headers_are_refused(cli, head):
    mva.write("a.nii.gz", head.t1)
    packed = bytearray(Path("a.nii.gz").read_bytes())
    packed[-6] ^= 1  # the checksum
    Path("crc.nii.gz").write_bytes(packed)
    assert "damaged" in cli("info crc.nii.gz", status=2).err
    plain = bytearray(gzip.decompress(Path("a.nii.gz").read_bytes()))
    plain[42:48] = np.array([30000] * 3, "<i2").tobytes()
    Path("huge.nii").write_bytes(plain)
    assert "over the limit" in cli("info huge.nii", status=2).err


def test_label_names_come_from_a_bids_table_and_stay_text(cli):
    mva.write("a.nii", image(np.arange(64, dtype=np.uint8).reshape(4, 4, 4) // 16))
    Path("a.tsv").write_text("\ufeffIndex\tName\tcolor\r\n1\tGM\t#fff\r\n\r\n2\t=1+1\t#000\r\n")
    assert mva.read("a.nii").labels == {1: "GM", 2: "=1+1"}
    cli("convert a.nii -o b.nii")
    assert "2\t'=1+1" in Path("b.tsv").read_text() and mva.read("b.nii").labels[2] == "=1+1"


def test_series_and_warp_keep_their_facts(cli):
    grid = mva.Grid((4, 5, 6), OBLIQUE)
    mva.write("s.nii", mva.Image(np.zeros((4, 5, 6, 2)), grid, volume_step=2.5, volume_unit="sec"))
    assert nibabel.load("s.nii").header.get_zooms()[3] == 2.5 and mva.read("s.nii").volume_unit == "sec"
    warp = mva.Warp(smooth_warp(grid, 1).displacement, grid, mva.Linear(pose([1, 2, 3])))
    mva.write("w.nii", warp)
    back = mva.read_transform("w.nii")
    assert np.array_equal(back.displacement, warp.displacement) and np.array_equal(
        back.start.matrix, warp.start.matrix
    )


def test_files_of_format_one_still_open(report):
    assert mva.read(STORED / "labels.nii.gz").labels == {1: "CSF", 2: "grey matter"}
    assert mva.read(STORED / "sinogram.nii.gz").acquisition.angles_degrees.tolist() == [0, 45, 90, 135]
    assert mva.read_transform(STORED / "warp.nii.gz").start.matrix[:3, 3].tolist() == [1, 2, 3]
    assert report(STORED / "sinogram.mva.json")["results"]["views"] == 4


@pytest.mark.pitfall(row=5)
def test_float_labels_under_an_integer_header_are_written_as_unscaled_integers(cli):
    labels = np.arange(120).reshape(4, 5, 6) // 17
    file = nibabel.Nifti1Image(labels.astype(float), OBLIQUE)
    file.set_data_dtype(np.int16)
    nibabel.save(file, "a.nii")
    assert not np.array_equal(nibabel.load("a.nii").get_fdata(), labels)
    cli("apply a.nii --like a.nii -o b.nii")
    written = nibabel.load("b.nii").dataobj
    assert (written.dtype.kind, written.slope, written.inter) == ("u", 1, 0) and np.array_equal(
        written, labels
    )


@pytest.mark.pitfall(row=10)
def test_gzip_of_many_blocks_is_standard_timeless_and_the_same_on_any_threads(cli):
    values = np.random.default_rng(0).integers(0, 99, (230, 210, 200), np.int16)
    mva.write("a.nii", image(values))
    for threads in (1, 2, 5):
        cli(f"convert a.nii -o {threads}.nii.gz --threads {threads}")
    (packed,) = {Path(f"{threads}.nii.gz").read_bytes() for threads in (1, 2, 5)}
    assert packed[4:8] == bytes(4) and gzip.decompress(packed) == Path("a.nii").read_bytes()
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage("1.nii.gz")).T, values)
    assert np.array_equal(mva.read("1.nii.gz").data, values)
    Path("b.nii.gz").write_bytes(packed[:-9000] + bytes([packed[-9000] ^ 4]) + packed[-8999:])
    assert "damaged" in cli("info b.nii.gz", status=2).err


def test_compressed_bytes_do_not_depend_on_where_the_compressor_lies_in_memory():
    words = np.random.default_rng(0).integers(0, 256, (40, 8), np.uint8)
    block = np.concatenate([words, words[:1], words[30:], words[1:2], words[20:]]).ravel()
    held, found = [], set()
    for _ in range(20_000):
        found.add(gzipped._deflate(block)[0])
        held.append(isal_zlib.compressobj(1))  # moves the next one to another address
    assert len(found) == 1 and zlib.decompressobj(-15).decompress(found.pop()) == block.tobytes()
