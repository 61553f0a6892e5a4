"""DICOM's stored values: their encodings, bits and units."""

import os
from pathlib import Path

import numpy as np
import pydicom
import pytest
from dicom_cases import STACK, check
from foreign import recompress, save, slices
from pydicom import uid

import mvatools as mva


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
