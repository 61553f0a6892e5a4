from pathlib import Path

import numpy as np
import pytest
from helpers import image, moved, pose, world_points
from hypothesis import given, settings
from hypothesis import strategies as st

import mvatools as mva

BOX = image(np.ones((45, 37, 25), np.uint8), (1, 1.2, 1.7))
SOURCE = np.array([2.3, -1, 0.4])


def along(direction, like=BOX):
    return mva.Image(np.broadcast_to(np.asarray(direction, np.float32), (*like.grid.shape3, 3)), like.grid)


def ellipsoidal(offsets, fibre, ratio):
    lengthwise = offsets @ fibre / np.linalg.norm(fibre)
    return np.sqrt(lengthwise**2 + ((offsets**2).sum(axis=-1) - lengthwise**2) / ratio**2)


@pytest.mark.parametrize("mask", [BOX, image(np.ones((90, 70), np.uint8), (1, 0.6))], ids=["3D", "2D"])
def test_times_from_two_points_are_distances_over_the_speed(mask):
    points = np.array([SOURCE, [-12, 9, 5]]) * mask.grid.extended
    exact = np.linalg.norm(world_points(mask.grid)[..., None, :] - points, axis=-1).min(axis=-1) / 0.6
    assert np.atleast_3d(mva.eikonal(mask, point=points, speed=0.6).times.data) == pytest.approx(
        exact, rel=0.02
    )


@settings(max_examples=6)
@given(st.tuples(*[st.integers(-90, 90)] * 3), st.floats(0.3, 1))
def test_times_along_fibres_are_ellipsoids(degrees, ratio):
    fibre, mask = pose(degrees)[:3, 0], moved(BOX, pose([10, 20, 30]))
    found = mva.eikonal(mask, point=SOURCE, fibres=along(fibre, mask), ratio=ratio).times.data
    assert np.abs(found / ellipsoidal(world_points(mask.grid) - SOURCE, fibre, ratio) - 1).max() < 0.02


def test_a_linear_rise_in_speed_bends_the_rays():
    offsets = world_points(BOX.grid) - SOURCE
    speeds = 1 + 0.02 * offsets[..., 0]
    exact = np.arccosh(1 + 0.02**2 * (offsets**2).sum(axis=3) / (2 * speeds)) / 0.02
    found = mva.eikonal(BOX, point=SOURCE, speed=BOX.with_data(speeds)).times.data
    assert np.abs(found / exact - 1).max() < 0.02


@pytest.mark.parametrize("fibres", [None, along([3, 1, 2])], ids=["isotropic", "fibres"])
def test_no_front_crosses_a_gap(fibres):
    mask = BOX.with_data(BOX.data * (np.arange(45) != 26)[:, None, None])
    with pytest.warns(mva.MvaWarning, match="not joined"):
        times = mva.eikonal(mask, point=SOURCE, fibres=fibres).times.data
    assert np.isfinite(times[:26]).all() and np.isnan(times[26:]).all()


def test_a_start_mask_gives_a_plane_wave():
    start = BOX.with_data(np.indices(BOX.grid.shape)[1] == 0)
    assert mva.eikonal(BOX, start=start, speed=2).times.data[3, :, 3] == pytest.approx(
        0.6 * np.arange(37), abs=1e-4
    )


def test_speed_ratio_and_onset_are_fitted_to_a_table(cli, report):
    rng, fibre = np.random.default_rng(0), np.array([1, 2, 0.5])
    places = rng.uniform(-19, 19, (60, 3))
    times = 12 + ellipsoidal(places - SOURCE, fibre, 0.55) / 0.7 + rng.normal(0, 0.5, 60)
    mva.write("mask.nii", BOX)
    mva.write("fibres.nii", along(fibre))
    line = "eikonal mask.nii --point 2.3,-1,0.4 --fibres fibres.nii --measured t.csv -o t.nii --qc t.png"
    table = {"delimiter": ";", "header": "x_lps;y_lps;z_lps;Time (ms)", "comments": ""}
    np.savetxt("t.csv", np.c_[places * [-1, -1, 1], times], **table)
    cli(line)
    found = report("t.mva.json")["results"]
    assert [found["speed"], found["ratio"], found["onset"]] == pytest.approx([0.7, 0.55, 12], rel=0.04)
    assert found["speed_interval"][0] < 0.7 < found["speed_interval"][1]
    np.savetxt("t.csv", np.c_[places, rng.permutation(times)], **table)
    assert "measured times" in cli(line, status=3).err
    Path("t.csv").write_text("x_ras,y_ras,z_ras\n0,0,0\n")
    assert "headed time" in cli(line, status=2).err


@pytest.mark.parametrize("fibre", [None, (2, 1, 0)])
@pytest.mark.parametrize(("first", "layers"), [(4, 1), (5, 1), (20, 1), (20, 3)])
@pytest.mark.parametrize("shape", [(40, 41, 9), (40, 41)])
def test_a_thin_slow_layer_delays_a_front_by_its_thickness(shape, first, layers, fibre):
    mask, speeds = image(np.ones(shape, np.uint8), 1), np.ones(shape, np.float32)
    speeds[first : first + layers] = 0.02
    settings = {"point": mask.grid.to_world(np.array([1, 20, 0]))}
    if fibre:
        settings["fibres"] = along(fibre, mask)
    plain, slowed = (
        mva.eikonal(mask, speed=each, **settings).times.data[-1].min() for each in (1, mask.with_data(speeds))
    )
    across = 1 if fibre is None else np.sqrt(0.8 + 0.2 * 0.4**2)
    assert slowed - plain == pytest.approx(49 * layers / across, rel=0.1 if fibre else 0.02)


def test_tissue_without_a_speed_counts_as_unreached():
    speeds = BOX.with_data((world_points(BOX.grid)[..., 0] < 10).astype(np.float32))
    with pytest.warns(mva.MvaWarning, match="no speed"):
        result = mva.eikonal(BOX, point=SOURCE, speed=speeds)
    assert result.unreached_ml == pytest.approx(np.sum(speeds.data == 0) * BOX.grid.voxel_ml)


def test_near_its_start_a_front_takes_a_detour_through_fast_tissue():
    speeds = np.ones((21, 21), np.float32)
    speeds[:, :11] = 0.1
    mask = image(np.ones(speeds.shape, np.uint8), 1)
    times = mva.eikonal(
        mask, point=mask.grid.to_world(np.array([10, 10, 0])), speed=mask.with_data(speeds)
    ).times
    assert times.data[15, 10] == pytest.approx(
        5 + np.sqrt(99), rel=0.15
    )  # the head wave; straight on takes 50
