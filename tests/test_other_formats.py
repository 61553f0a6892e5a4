"""DXchange, PNG, TIFF and lists of angles."""

import os

import h5py
import numpy as np
import PIL.Image
import pytest
from helpers import image

import mvatools as mva
from mvatools.io.files import read_angles


def test_dxchange_honours_flats_darks_units_and_axes(cli):
    integrals = np.random.default_rng(0).random((6, 3, 8))
    flat = np.linspace(900, 1100, 8) * np.ones((2, 3, 8))
    with h5py.File("a.h5", "w") as file:
        file["exchange/data"] = (100 + (flat[0] - 100) * np.exp(-integrals)).transpose(1, 0, 2)
        file["exchange/data"].attrs["axes"] = np.bytes_("y:theta:x")
        file["exchange/data_white"], file["exchange/data_dark"] = flat, np.full((2, 3, 8), 100)
        file["exchange/theta"] = np.arange(6) * np.pi / 6
        file["exchange/theta"].attrs["units"] = "radians"
    sinogram = mva.read("a.h5", slices=slice(1, 3))
    assert np.allclose(sinogram.data, integrals.transpose(2, 0, 1)[..., 1:], atol=1e-5)
    assert np.allclose(sinogram.acquisition.angles_degrees, np.arange(0, 180, 30))
    assert "--pixel-size" in cli("fbp a.h5 --hu 0.02 -o x.nii", status=2).err


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "I;16"])
def test_png_columns_are_the_first_axis(mode, cli):
    rows = np.arange(12, dtype=np.uint8).reshape(3, 4) * 20
    PIL.Image.fromarray(rows).convert(mode).save("a.png")
    found = mva.read("a.png", pixel_size_mm=0.2)
    assert np.array_equal(found.data, rows.T) and np.allclose(found.grid.spacing_mm, 0.2)


@pytest.mark.filterwarnings("ignore:TIFF keeps")
def test_rasters_hold_exact_values_or_are_refused(cli):
    values = np.random.default_rng(0).random((4, 5, 3), np.float32)
    mva.write("a.tif", image(values))
    assert np.array_equal(mva.read("a.tif").data, values)
    with pytest.raises(mva.InputError, match="exactly"):
        mva.write("a.png", image(values[..., 0]))
    assert not os.path.exists("a.png")


@pytest.mark.parametrize(
    "text",
    [
        "0\n22.5\n45\n",
        "\ufeffScan 3\r\n\r\nAngle\r\n0\r\n22,5\r\n45\r\n",
        "0, 22.5, 45",
        "0;22,5;45",
        '"0"\n"2.25e1"\n45 # end',
    ],
)
def test_angles_as_people_save_them(text, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    assert read_angles(tmp_path / "a.txt").tolist() == [0, 22.5, 45]


@pytest.mark.parametrize(("text", "cause"), [("0 0\n1 22.5\n", "several columns"), ("0\nx\n", "line 2")])
def test_ambiguous_angles_are_refused(text, cause, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(mva.InputError, match=cause):
        read_angles(tmp_path / "a.txt")


def test_pictures_that_pillow_would_misread(cli):
    import SimpleITK as sitk

    values = np.arange(-60, 60).reshape(10, 12)
    sitk.WriteImage(sitk.GetImageFromArray(values.astype(np.int8)), "signed.tif")
    assert np.array_equal(mva.read("signed.tif").data, values.T)
    for name in ("deep.png", "deep.tif"):
        sitk.WriteImage(sitk.GetImageFromArray(np.dstack([values + 500] * 3).astype(np.uint16), True), name)
        assert "16-bit" in cli(f"info {name}", status=2).err
