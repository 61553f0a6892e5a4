"""DICOM, DXchange, PNG, TIFF and lists of angles."""

import glob
import os
from pathlib import Path

import h5py
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from helpers import image, pose, write_series

import mvatools as mva
from mvatools.io.files import read_angles

STACK = np.random.default_rng(0).integers(0, 4000, (5, 6, 7))


@pytest.mark.parametrize("degrees", [(0, 0, 0), (90, 0, 0), (25, -130, 70)])
def test_oblique_series_lies_where_itk_puts_it(degrees, cli):
    turn = pose(degrees)
    rescale = lambda index: {"RescaleSlope": 0.5 + index, "RescaleIntercept": -index}  # noqa: E731
    write_series("s", STACK, cosines=[*turn[:3, 0], *turn[:3, 1]], tags=rescale)
    theirs = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames("s"))
    Path("s/notes.txt").write_text("not DICOM")
    ours = mva.read("s")
    for corner in ours.grid.corners():
        expected = np.multiply(theirs.TransformIndexToPhysicalPoint(corner.tolist()), [-1, -1, 1])
        assert np.allclose(ours.grid.to_world(corner), expected, atol=1e-3)
    assert np.allclose(ours.data, STACK.T * (0.5 + np.arange(5)) - np.arange(5))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"origins": [(0, 0, z) for z in (0, 1.599, 3.2, 6.4, 8.001)]}, "missing: after slice 3"),
        ({"origins": [(0, 0, z) for z in (0, 2, 4, 7, 10)]}, "uneven"),
        ({"origins": [(0, z, 3 * z) for z in range(5)]}, "gantry tilt of 18.4"),
        ({"origins": [(0, 0, z) for z in (0, 0, 3, 3, 6)]}, "4D"),
        ({"tags": lambda index: {"SeriesInstanceUID": f"1.2.{index % 2}"}}, "2 series"),
        ({"tags": lambda _: {"ImageType": ["ORIGINAL", "MOSAIC"]}}, "mosaic"),
        ({"tags": lambda _: {"NumberOfFrames": 2}}, "multi-frame"),
    ],
)
def test_what_is_not_handled_is_refused_by_name(settings, cause, cli):
    write_series("s", STACK, **settings)
    assert cause in cli("convert s -o x.nii", status=2).err


@pytest.mark.parametrize("keep", [-10, 300, 140])
def test_a_truncated_end_slice_is_never_dropped(keep, cli):
    write_series("s", STACK)
    last = sorted(glob.glob("s/*"))[0]
    Path(last).write_bytes(Path(last).read_bytes()[:keep])
    cli("convert s -o x.nii", status=2)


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
