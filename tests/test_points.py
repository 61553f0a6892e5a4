"""Point files, landmarks and ICP."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import pose
from hypothesis import given
from hypothesis import strategies as st

import mvatools as mva

MARKS = np.array([[80.0, 0, 0], [-70, 10, 5], [0, 90, -10], [5, -60, 40], [10, 20, 70]])
degrees = st.tuples(*[st.integers(-180, 180)] * 3)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "x_ras,y_ras,z_ras\n1.5,-2,3\n"),
        ("a.csv", "\ufeffMy marks\r\n\r\nZ_LPS;Label;X_LPS;Y_LPS\r\n3;nose;-1,5;2\r\n;;;\r\n"),
        ("a.tsv", "x_ras (mm)\ty_ras (mm)\tz_ras (mm)\n1.5\t\N{MINUS SIGN}2\t3e0\n"),
        ("a.fcsv", "# CoordinateSystem = 0\n# columns = id,x,y,z,label\nn1,1.5,-2,3,F-1\n"),
        ("a.fcsv", "# CoordinateSystem = LPS\n# columns = id,x,y,z,label\nn1,-1.5,2,3,F-1\n"),
        (
            "a.mrk.json",
            json.dumps(
                {"markups": [{"coordinateSystem": "LPS", "controlPoints": [{"position": [-1.5, 2, 3]}]}]}
            ),
        ),
    ],
)
def test_point_files_state_their_frame(name, text, cli):
    Path(name).write_text(text)
    points = mva.read_points(name)
    assert points.ras.tolist() == [[1.5, -2, 3]]
    for copy in ("b.csv", "b.tsv", "b.fcsv", "b.mrk.json"):
        mva.write(copy, points)
        assert mva.read_points(copy).ras.tolist() == [[1.5, -2, 3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z\n1,2,3\n", "--frame"),
        ("1,2,3\n", "no header"),
        ("x_ras,y_lps,z_ras\n1,2,3\n", "different frames"),
        ("x_ras,y_ras,z_ras\n1,2,3\n1,,3\n", "line 3"),
        ("x_ras,y_ras,z_ras\n1,5,2,5,3,5\n", "more cells"),
    ],
)
def test_ambiguous_points_are_refused(text, cause, cli):
    Path("a.csv").write_text(text)
    assert cause in cli("landmarks a.csv a.csv -o t.tfm", status=2).err


@pytest.mark.parametrize("cell", ["1,200.5", "1.200,5", "1\N{NO-BREAK SPACE}200,5"])
def test_thousands_are_read_where_a_decimal_mark_settles_them(cell, cli):
    Path("a.csv").write_text(f'```\nname;x_ras;y_ras\n"left\near";{cell};2\n```\n')
    points = mva.read_points("a.csv")
    assert points.ras[0, 0] == 1200.5 and points.names == ("left ear",)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"markups":\n[{},]}', "line 2"),
        ('{"markups": [{"controlPoints": [{"position": [1, null, 3]}]}]}', "point 1"),
        ('{"EchoTime": 1}', "not Slicer's"),
    ],
)
def test_bad_markups_name_their_fault(text, cause, cli):
    Path("a.mrk.json").write_text(text)
    assert cause in cli("info a.mrk.json", status=2).err


def test_ants_points_keep_their_frame_and_columns_and_text_stays_text(cli):
    Path("a.csv").write_text("x,y,z,t,label\n1,2,3,0,=cmd\n")
    mva.write("t.tfm", mva.Linear(pose([0, 0, 0], [10, 20, 30])))
    cli("apply a.csv --frame lps -t t.tfm -o b.csv")
    assert Path("b.csv").read_text() == "x,y,z,t,label\n-9,-18,33,0,'=cmd\n"


@given(degrees, st.sampled_from([6, 7, 12]))
def test_exact_landmarks_give_the_transform(turn, dof):
    truth = pose(turn, [9, -200, 4]) @ np.diag(
        {6: [1, 1, 1, 1], 7: [1.3, 1.3, 1.3, 1], 12: [1.3, 1, 0.8, 1]}[dof]
    )
    names = tuple("abcde")
    result = mva.landmarks(
        mva.Points(MARKS, names), mva.Points(mva.Linear(truth).map(MARKS)[::-1], names[::-1]), dof=dof
    )
    assert np.allclose(result.transform.matrix, truth) and result.fre_mm < 1e-9


def test_never_a_reflection_and_never_a_guess():
    with pytest.warns(mva.MvaWarning, match="mirror"):
        assert (
            np.linalg.det(mva.landmarks(mva.Points(MARKS), mva.Points(MARKS * [-1, 1, 1])).transform.matrix)
            > 0
        )
    line = mva.Points(np.outer(range(4), [1, 2, 3]))
    with pytest.raises(mva.InputError, match="one line"):
        mva.landmarks(line, line)
    flat = mva.landmarks(mva.Points(MARKS[:2, :2]), mva.Points(MARKS[:2, 1::-1] * [-1, 1]))
    assert flat.transform.planar and flat.transform.rotation_degrees == pytest.approx([0, 0, 90])


def test_tre_is_fitzpatricks_formula():
    centred, target = MARKS - MARKS.mean(axis=0), np.array([30.0, -20, 150])
    axes = np.linalg.svd(centred)[2]
    off_axes = lambda points: (points**2).sum(axis=-1, keepdims=True) - (points @ axes.T) ** 2  # noqa: E731
    ratios = off_axes(target - MARKS.mean(axis=0)) / off_axes(centred).mean(axis=0)
    result = mva.landmarks(mva.Points(MARKS), mva.Points(MARKS), fle_mm=1.5)
    assert result.tre_mm(target) ** 2 == pytest.approx(1.5**2 / 5 * (1 + ratios.sum() / 3))
    assert result.expected_fre_mm**2 == pytest.approx(1.5**2 * (1 - 2 / 5))
    grid = mva.Grid((2, 3, 4), pose([10, 20, 30], target))
    assert result.tre_map(grid).data[0, 0, 0] == pytest.approx(result.tre_mm(target), rel=1e-5)


@pytest.mark.parametrize(
    ("dof", "deviations"), [(6, [0.6] * 3), (6, [0.2, 0.4, 1.5]), (7, [1, 0.2, 0.2]), (12, [0.3, 0.3, 1])]
)
def test_predicted_errors_match_a_simulation(dof, deviations):
    truth, target, rng = mva.Linear(pose([40, -20, 70], [5, 5, 5])), [30, -20, 150], np.random.default_rng(0)
    predicted = mva.landmarks(mva.Points(MARKS), mva.Points(truth.map(MARKS)), dof=dof, fle_mm=deviations)
    trials = [
        mva.landmarks(
            mva.Points(MARKS), mva.Points(truth.map(MARKS) + rng.normal(0, deviations, MARKS.shape)), dof=dof
        )
        for _ in range(2000)
    ]
    fre = np.sqrt(np.mean([each.fre_mm**2 for each in trials]))
    tre = np.sqrt(
        np.mean([np.square(each.transform.map(target) - truth.map(target)).sum() for each in trials])
    )
    assert (fre, tre) == pytest.approx((predicted.expected_fre_mm, predicted.tre_mm(target)), rel=0.05)


def bumpy_surface(count, seed):
    directions = np.random.default_rng(seed).normal(size=(count, 3))
    x, y, z = (directions / np.linalg.norm(directions, axis=1, keepdims=True)).T
    return (
        np.c_[60 * x, 80 * y, 45 * z]
        * (1 + 0.15 * np.sin(4 * x + 1) * np.cos(3 * y) + 0.1 * np.sin(5 * z + y))[:, None]
    )


def icp_error(result, truth, points):
    return np.linalg.norm(result.transform.map(points) - truth.map(points), axis=1).mean()


@pytest.mark.parametrize(("method", "tolerance"), [("plane", 0.1), ("point", 1.0)])
@pytest.mark.parametrize("turn", [(10, -5, 15), (150, 40, -100)])
def test_icp_recovers_a_pose_between_different_samples_with_outliers(method, tolerance, turn):
    truth, fixed = mva.Linear(pose(turn, [100, 0, -40])), bumpy_surface(8000, 0)
    moving = np.r_[bumpy_surface(1500, 1), np.random.default_rng(2).uniform(-90, 90, (150, 3))]
    assert (
        icp_error(mva.icp(mva.Points(fixed), mva.Points(truth.map(moving)), method=method), truth, fixed)
        < tolerance
    )


def test_icp_takes_a_patch_on_either_side_and_fails_on_another_shape():
    truth, whole, patch = (
        mva.Linear(pose([5, -4, 6], [4, 2, -3])),
        bumpy_surface(8000, 0),
        bumpy_surface(3000, 1),
    )
    patch = truth.map(patch[patch[:, 2] > 10])
    assert icp_error(mva.icp(mva.Points(whole), mva.Points(patch)), truth, whole) < 0.3
    assert icp_error(mva.icp(mva.Points(patch), mva.Points(whole)), truth.inverse(), whole) < 0.3
    with pytest.raises(mva.ResultError, match="apart"):
        mva.icp(mva.Points(whole), mva.Points(np.random.default_rng(0).normal(0, 30, (500, 3))))
