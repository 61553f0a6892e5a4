"""calc, edit, stats and view."""

from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
from helpers import files_here, image, moved, pose, write_series
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import mvatools as mva

A, B = np.array([[200, 100], [0, 7]], np.uint8), np.array([[200, 250], [3, 2]], np.uint8)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a + b", [400, 350, 3, 9]),
        ("a - b * b", [-39800, -62400, -9, 3]),
        ("-a // b + a % b + 2 ** 3", [7, 107, 8, 5]),
        ("(a > 5) + (b > 5) - (a == b)", [1, 2, 0, 1]),
        ("5 < a <= 100 and not b == 2", [0, 1, 0, 0]),
        ("(a < 5) | ~(b > 2)", [0, 0, 1, 1]),
        ("where(a, b / a, -1)", [1, 2.5, -1, 2 / 7]),
        ("max(a, b) - max(a) + median(b)", [101.5, 151.5, -95.5, -91.5]),
        ("clip(sqrt(a), 1, b) * cos(pi)", [-(200**0.5), -10, -1, -2]),
    ],
)
def test_calc(expression, expected):
    found = mva.calc(expression, {"a": image(A), "b": image(B)})
    assert found.data.ravel() == pytest.approx(expected)
    assert found.data.dtype == (np.float32 if found.labels is None else np.uint8)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("__import__('os')", "the functions are"),
        ("a.data", "may not hold"),
        ("a[0]", "may not hold"),
        ("(lambda: a)()", "may not hold"),
        ("a + 'text'", "may not hold"),
        ("abs(a, out=a)", "may not hold"),
        ("abs(a, a)", "number of arguments"),
        ("a ^ 2", r"\*\*"),
        ("a > 1 & a < 5", "bind tighter"),
        ("a + c", "c=FILE"),
        ("a +", "Cannot read"),
        ("a\0", "Cannot read"),
        ("-" * 1500 + "a", "nested"),
        ("(" * 900 + "a" + ")" * 900, "nested"),
        ("a" + " + a" * 600, "characters"),
    ],
    ids=lambda text: text[:12].replace("\0", ""),
)
def test_calc_refuses_all_but_arithmetic(expression, cause):
    with pytest.raises(mva.InputError, match=cause):
        mva.calc(expression, {"a": image(A)})


def test_calc_warns_of_what_it_makes_infinite_and_keeps_nan_out_of_summaries():
    for expression in ("a + 9 ** 9 ** 9 ** 9", "1 / (a - a)", "a + " + "9" * 400):
        with pytest.warns(mva.MvaWarning, match="4 voxels"):
            mva.calc(expression, {"a": image(A)})
    gappy = {"a": image(np.array([[1, np.nan], [2, 6]]))}
    assert np.array_equal(mva.calc("a - mean(a)", gappy).data, [[-2, np.nan], [-1, 3]], equal_nan=True)
    assert mva.calc("a != 2", gappy).data.tolist() == [[1, 0], [0, 1]]


def test_calc_keeps_labels_and_goes_through_world_space(head):
    with pytest.warns(mva.MvaWarning, match="another axis order"):
        found = mva.calc("m * l", {"m": head.mask, "l": mva.reorient(head.labels, "ILP")})
    assert (
        np.array_equal(found.data, head.labels.data * head.mask.data) and found.labels == head.labels.labels
    )
    assert mva.calc("t * m", {"t": head.t1, "m": head.mask}).labels is None
    series = replace(head.t1, data=np.stack([head.t1.data, head.t2.data], 3), volume_step=2.0)
    found = mva.calc("m * s", {"m": head.mask, "s": series})
    assert np.array_equal(found.data, series.data * head.mask.data[..., None]) and found.volume_step == 2


def test_unmarked_labels_on_another_grid_gain_no_values(head):
    plain = moved(head.labels.with_data(head.labels.data * 10), pose([0, 0, 5]))
    with pytest.warns(mva.MvaWarning, match="another grid"):
        found = [mva.calc("0 * t + l", {"t": head.t1, "l": plain}), mva.merge([head.t1, plain]).volumes()[1]]
    assert all(np.isin(each.data, plain.data).all() for each in found)


def test_calc_needs_names_and_no_dicom_folder_reaches_a_report(cli, head):
    write_series("Doe_Jane", np.arange(3 * 8 * 8).reshape(3, 8, 8))
    assert "a=t1.nii.gz" in cli("calc a+1 Doe_Jane -o x.nii", 2).err
    assert "taken" in cli("calc a+1 a=Doe_Jane a=Doe_Jane -o x.nii", 2).err
    cli("calc a>90 a=Doe_Jane -o x.nii")
    assert "also an input" in cli("calc a+1 a=x.nii -o x.nii", 2).err
    cli("classify train Doe_Jane,x.nii --method knn -o y.npz")
    assert "Jane" not in Path("x.mva.json").read_text() + Path("y.mva.json").read_text()


@given(st.sampled_from([(5, 6), (5, 6, 7), (5, 6, 7, 2)]), st.floats(0.1, 6), st.sampled_from(["i2", "f8"]))
def test_padding_and_cropping_undo_each_other(shape, margin, dtype):
    data = np.random.default_rng(0).integers(1, 99, shape).astype(dtype)
    source = moved(image(data, 1.5), pose([10, 20, 30], [4, 5, 6]))
    padded = mva.pad(source, margin_mm=margin + 1.5)
    assert padded.data.sum() == data.sum() and np.allclose(padded.grid.centre_ras, source.grid.centre_ras)
    back = mva.crop(padded)
    assert np.array_equal(back.data, data) and back.data.dtype == dtype and back.grid.matches(source.grid)


def test_crop_and_pad_keep_world_positions(head):
    part = mva.crop(head.labels, box=np.s_[10:20, :, 5:], margin_mm=3)
    assert np.array_equal(part.data, head.labels.data[9:21, :, 4:]) and part.labels == head.labels.labels
    assert np.allclose(part.grid.to_world([0, 0, 0]), head.labels.grid.to_world([9, 0, 4]))
    ct = image(np.pad(np.full((4, 4, 4), 40, np.int16), 2, constant_values=-1000))
    first, second = (mva.pad(each, shape=(11, 11, 11)) for each in (ct, mva.reorient(ct, "LPI")))
    assert first.data[0, 0, 0] == -1000 and mva.reorient(second, "RAS").grid.matches(first.grid)


def test_split_and_merge_undo_each_other(cli):
    series = image(np.arange(120, dtype=np.int16).reshape(2, 4, 5, 3))
    mva.write("s.nii", series)
    cli("edit split s.nii -o v.nii")
    cli("edit split s.nii --volume 2 -o last.nii")
    assert Path("last.nii").read_bytes() == Path("v_0002.nii").read_bytes() and "v.nii" not in files_here()
    cli("edit merge v_0000.nii v_0001.nii v_0002.nii -o w_0001.nii")
    assert Path("w_0001.nii").read_bytes() == Path("s.nii").read_bytes()
    assert "also an input" in cli("edit split w_0001.nii -o w.nii", 2).err
    assert mva.merge([image(A), image(-B.astype(np.int16))]).data[0, 1, 0].tolist() == [100, -250]


def test_header_changes_no_voxel(cli):
    source = moved(image(np.arange(24, dtype=np.int16).reshape(2, 3, 4) % 3), pose([0, 0, 90]))
    mva.write("a.nii", source)
    cli("edit header a.nii --spacing 2,3,4 --origin 7,8,9 --name 2==SUM(A1) -o b.nii")
    found, expected = nibabel.load("b.nii"), [[0, -3, 0, 7], [2, 0, 0, 8], [0, 0, 4, 9], [0, 0, 0, 1]]
    assert np.allclose([found.get_sform(), found.get_qform()], expected, atol=1e-5)
    assert np.array_equal(found.dataobj, source.data) and found.get_data_dtype() == np.int16
    assert "\t'=SUM(A1)\t" in cli("stats b.nii").out
    cli("edit header b.nii --like a.nii --no-labels -o c.nii")
    assert Path("c.nii").read_bytes() == Path("a.nii").read_bytes()


def test_stats_agree_with_scipy(head):
    rows = mva.stats(head.t1, labels=head.labels)
    numbers = np.unique(head.labels.data)[1:]
    assert [(each.label, each.name) for each in rows] == [
        (each, head.labels.labels[each]) for each in numbers
    ]
    for key, peer in {"mean": ndimage.mean, "median": ndimage.median, "max": ndimage.maximum}.items():
        assert [getattr(each, key) for each in rows] == pytest.approx(
            peer(head.t1.data, head.labels.data, numbers)
        )
    centres = head.t1.grid.to_world(ndimage.center_of_mass(head.labels.data > 0, head.labels.data, numbers))
    assert np.allclose([[each.x_ras, each.y_ras, each.z_ras] for each in rows], centres)


def test_stats_of_a_series_with_nan():
    data = np.array([[1, 3, np.nan, 50], [np.nan] * 4]).T.reshape(2, 2, 1, 2)
    first, second = mva.stats(image(data, 10), mask=image(np.array([[[1], [1]], [[1], [0]]]), 10))
    assert (first.voxels, first.non_finite, first.mean) == (3, 1, 2)
    assert (first.sd, first.volume_ml) == pytest.approx((2**0.5, 3))
    assert (second.volume, second.non_finite, second.mean) == (1, 3, None)


@pytest.mark.filterwarnings("ignore:.*another axis order")
def test_view_shows_the_right_on_the_right_and_finds_a_scattered_overlay(head):
    spots = np.zeros(head.t1.grid.shape, np.uint8)
    spots[50:53, 20:23, 20:23] = spots[45:48, 40:43, 40:43] = 1
    overlay = head.t1.with_data(spots, labels={})
    picture = np.asarray(mva.view(head.t1, overlay=overlay)).astype(int)
    assert np.array_equal(mva.view(mva.reorient(head.t1, "SLP"), overlay=overlay), picture)
    axial = picture[:, : picture.shape[1] // 3]
    columns = np.nonzero(axial[..., 2] > axial[..., 0] + 50)[1]
    assert columns.size and columns.min() > axial.shape[1] / 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("edit crop t1.nii.gz --box 0:999,:,: -o x.nii", "within"),
        ("edit crop t1.nii.gz --box 1,2,3 -o x.nii", "as in"),
        ("edit pad t1.nii.gz --margin 1e6 -o x.nii", "over the limit"),
        ("edit pad t1.nii.gz --shape 1e30,99,99 -o x.nii", "over the limit"),
        ("edit pad brain.nii.gz --margin 3 --value -1 -o x.nii", "cannot hold"),
        ("edit split t1.nii.gz -o x.nii", "single volume"),
        ("edit header t1.nii.gz --labels -o x.nii", "fractions"),
        ("stats head.nii.gz --labels t1.nii.gz", "no label map"),
        ("view t1.nii.gz --point 900,0,0 -o x.png", "outside"),
        ("view t1.nii.gz --volume 1 -o x.png", "--volume"),
    ],
)
def test_bad_input_is_refused(line, cause, cli, scans):
    assert cause in cli(line, 2).err
