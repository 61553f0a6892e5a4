import numpy as np
import pytest
from helpers import dice, image, pose, world_points
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import mvatools as mva
from mvatools.segmentation.contours.simplex import Simplex


def shape(size, dimensions):
    """A cube with a hole, a ball and a plate."""
    x = np.indices((size,) * dimensions) / size - 0.5
    cube = (np.abs(x + 0.15).max(axis=0) < 0.16) & (np.linalg.norm(x + 0.15, axis=0) > 0.07)
    plate = (np.abs(x[0] - 0.3) < 0.025) & (np.abs(x[1:] + 0.1).max(axis=0) < 0.3)
    return cube | plate | (np.linalg.norm(x - 0.2, axis=0) < 0.15)


def noisy(truth, sd=0.83):
    return truth + np.random.default_rng(5).normal(0, sd, truth.shape)


@pytest.mark.parametrize(("size", "dimensions"), [(200, 2), (96, 3)])
def test_chanvese_in_heavy_noise(size, dimensions):
    truth = shape(size, dimensions)
    values = 1000 + 50 * noisy(truth)
    values.flat[::997] = np.nan
    result = mva.chanvese(image(values))
    assert dice(result.mask.data, truth) > 0.97
    assert (result.inside_mean, result.outside_mean) == pytest.approx((1050, 1000), abs=2.5)


def test_chanvese_finds_a_small_object():
    truth = np.linalg.norm(np.indices((100, 100, 100)) - 30, axis=0) < 7
    assert dice(mva.chanvese(image(noisy(truth))).mask.data, truth) > 0.9


def test_ct_padding_and_hot_voxels_make_no_phase_and_no_class():
    radius = np.hypot(*(np.indices((200, 200)) - 99.5))
    ct = np.select([radius < 20, radius < 60], [300, 0], -1000) + np.random.default_rng(0).normal(
        0, 15, radius.shape
    )
    ct[radius > 95], ct[100, 100] = -3024, 3e6
    assert dice(mva.chanvese(image(ct)).mask.data, radius < 60) > 0.99
    assert dice(mva.em_segment(image(ct), classes=2, bias=False).labels.data, radius < 60) > 0.99


def test_chanvese_keeps_single_pixel_lines_when_clean():
    truth = shape(100, 2)
    truth[5] = True
    for sd in (0, 0.05):
        assert np.array_equal(mva.chanvese(image(noisy(truth, sd))).mask.data, truth)


@pytest.mark.pitfall(row=18)
def test_chanvese_foreground_start_and_mask():
    truth = shape(200, 2)
    dark = image(-noisy(truth, 0.4))
    assert dice(mva.chanvese(dark).mask.data, ~truth) > 0.98
    assert dice(mva.chanvese(dark, foreground="dark").mask.data, truth) > 0.98
    seed = np.zeros(truth.shape, bool)
    seed[135:145, 135:145] = True
    assert dice(mva.chanvese(dark, init=image(seed)).mask.data, truth) > 0.98
    half = np.indices(truth.shape)[0] < 110
    assert dice(mva.chanvese(dark, foreground="dark", mask=image(half)).mask.data, truth & half) > 0.98


@pytest.mark.parametrize("size", [(200, 200), (50, 50, 50)])
def test_pure_noise_has_no_contour(size):
    with pytest.raises(mva.ResultError, match="one phase"):
        mva.chanvese(image(noisy(np.zeros(size))))


def test_five_starts_agree():
    truth = shape(64, 3)
    scan, (x, y, z) = image(noisy(truth)), np.indices(truth.shape)
    starts = [truth, x < 32, (x // 4 + y // 4 + z // 4) % 2 == 0, np.hypot(x - 20, y - 20) < 4, z > 60]
    first, *others = (mva.chanvese(scan, init=image(each), foreground="bright").mask.data for each in starts)
    assert min(dice(first, each) for each in others) > 0.99


def test_thin_parts_come_out_better_than_by_any_blur_and_threshold():
    x = np.tensordot(pose([20, 30, 10])[:3, :3], np.indices((72, 72, 72)) - 36, 1)
    truth = (np.abs(x).max(axis=0) < 26) & ((np.abs(x[0] - 9) < 2) | (np.hypot(x[1], x[2]) < 3))
    values = noisy(truth)
    blurred = [gaussian_filter(values, sigma) for sigma in (0.9, 1.1, 1.3, 1.6, 2)]
    best = max(dice(each > level, truth) for each in blurred for level in np.arange(0.35, 0.6, 0.025))
    assert dice(mva.chanvese(image(values)).mask.data, truth) > best + 0.01


def test_channels_add_up_whatever_their_units():
    truth, rng = shape(200, 2), np.random.default_rng(1)
    first, second, idle = (truth * on + rng.normal(0, 1.5, truth.shape) for on in (1, 1, 0))
    alone = dice(mva.chanvese(image(first)).mask.data, truth)
    result = mva.chanvese([image(first), image(900 - 300 * second), image(1e4 * idle)])
    assert 1 - dice(result.mask.data, truth) < 0.75 * (1 - alone)
    assert (result.inside_mean, result.outside_mean) == pytest.approx((1, 0), abs=0.08)


@pytest.mark.parametrize(("size", "dimensions"), [(200, 2), (64, 3)])
def test_local_means_follow_uneven_intensity(size, dimensions):
    truth, x = shape(size, dimensions), np.indices((size,) * dimensions) / size
    scan = image(noisy((1 + truth) * (0.5 + x[0] * x[1]) + 2 * x[1], 0.15))
    assert dice(mva.chanvese(scan).mask.data, truth) < 0.6
    assert dice(mva.chanvese(scan, local=True).mask.data, truth) > 0.98


def neighbours(shape, spacing=1.0):
    """A ball that touches its twin, and a brighter one, inside a body."""
    grid = mva.Grid.centred(shape, spacing)
    x = world_points(grid).reshape(*shape, 3)
    own, twin, bright = (
        np.linalg.norm(x - at, axis=-1) < 16 for at in ([-10, 0, 0], [21, 0, 0], [-22, 26, 0])
    )
    values = np.select([own | twin, bright, np.linalg.norm(x, axis=-1) < 45], [2, 3.2, 1], 0)
    return mva.Image(noisy(values, 0.3), grid), own


@pytest.mark.parametrize(("shape", "spacing"), [((100, 100), 1), ((80, 80, 24), (1.2, 1.2, 3))])
@given(st.tuples(*[st.integers(-7, 7)] * 2))
@settings(max_examples=4)
def test_a_click_anywhere_takes_one_organ(shape, spacing, offset):
    scan, own = neighbours(shape, spacing)
    assert dice(mva.chanvese(scan, point=(offset[0] - 10, offset[1], 0)).mask.data, own) > 0.95


def test_a_click_finds_a_small_lesion_and_a_large_organ():
    radius = np.linalg.norm(np.indices((140, 140, 100)) - 49.5, axis=0)
    scan = image(noisy((radius < 45) - 0.4 * (radius < 5), 0.1))
    assert dice(mva.chanvese(scan, point=(-20, -20, 0)).mask.data, radius < 5) > 0.9
    assert dice(mva.chanvese(scan, point=(0, -20, 0)).mask.data, radius < 45) > 0.99


def test_a_bad_click_is_refused_and_noise_has_no_organ():
    scan, own = neighbours((100, 100))
    for settings_, cause in (
        ({"point": (0, 90, 0)}, "outside the image"),
        ({"point": (0, np.nan, 0)}, "three numbers"),
        ({"point": (30, 0, 0), "mask": image(own)}, "outside --mask"),
        ({"point": (0, 0, 0), "local": True}, "leave out"),
    ):
        with pytest.raises(mva.InputError, match=cause):
            mva.chanvese(scan, **settings_)
    for method in (mva.chanvese, mva.gac):
        with pytest.raises(mva.ResultError):
            method(image(noisy(np.zeros((120, 120)))), point=(0, 0, 0))


X, Y = np.indices((128, 128)) - 63.5
SQUARE = (np.abs(X) < 34) & (np.abs(Y) < 34)
HOLLOW = SQUARE & (np.abs(X) < 10) & (Y > -14)
U = SQUARE & ~HOLLOW


def test_gradient_vector_flow_enters_a_hollow_that_a_plain_snake_does_not():
    scan, start = image(noisy(U, 0.1)), image((np.abs(X) < 36) & (np.abs(Y) < 36))
    flow, plain = (mva.snake(scan, init=start, force=each).mask.data for each in ("gvf", "edge"))
    assert flow[HOLLOW].mean() < 0.05 and dice(flow, U) > 0.98
    assert plain[HOLLOW].mean() > 0.8 and dice(plain, SQUARE) > 0.97


def test_a_balloon_fills_an_object_from_within_and_passes_a_speck():
    values = noisy(U & (np.hypot(X + 22, Y - 10) > 3), 0.3)
    assert (
        dice(mva.snake(image(values), init=image(np.hypot(X + 22, Y + 20) < 4), balloon=1).mask.data, U)
        > 0.98
    )


def test_a_snake_from_a_polygon_measures_a_circle_on_oblong_pixels():
    grid = mva.Grid.centred((120, 60), (0.5, 1))
    disc = mva.Image(np.linalg.norm(world_points(grid)[:, :, 0], axis=-1) < 20, grid)
    result = mva.snake(disc, init=mva.Points([[25, 25], [25, -25], [-25, -25], [-25, 25]]))
    assert (result.area_mm2, result.length_mm) == pytest.approx((400 * np.pi, 40 * np.pi), rel=0.02)
    assert np.linalg.norm(result.contour.ras, axis=1) == pytest.approx(20, abs=0.5)


def test_a_snake_with_nothing_to_hold_fails():
    with pytest.raises(mva.ResultError, match="collapsed"):
        mva.snake(image(noisy(U, 0.1)), init=image(np.hypot(X + 52, Y + 52) < 6), force="edge", tension=20)
    with pytest.raises(mva.InputError, match="2D"):
        mva.snake(image(np.eye(9)[:, :, None] * np.ones(9)), init=image(U))


def test_gac_splits_merges_and_bridges_a_gap():
    left, right = (np.hypot(X + shift, Y) < 22 for shift in (27, -27))
    scan = image(noisy(left | right, 0.3))
    assert dice(mva.gac(scan, init=image(np.hypot(X, Y) < 58)).mask.data, left | right) > 0.98
    assert dice(mva.gac(scan, point=[(-27, 0, 0), (27, 0, 0)]).mask.data, left | right) > 0.98
    assert dice(mva.gac(scan, init=image(np.hypot(X + 35, Y) < 18)).mask.data, left) > 0.98
    bridged = image(noisy(left | right | (np.abs(Y) < 2) & (np.abs(X) < 9), 0.3))
    assert dice(mva.gac(bridged, point=(-27, 0, 0)).mask.data, left) > 0.98


def ellipsoid():
    grid = mva.Grid.centred((72, 60, 24), (1, 1, 2))
    grid = mva.Grid(grid.shape, pose([10, 20, 30]) @ np.diag([-1, 1, 1, 1]) @ grid.affine)
    x = world_points(grid)
    truth = np.linalg.norm(x @ pose([10, 20, 30])[:3, :3] / [28, 21, 16], axis=-1) < 1
    return mva.Image(noisy(1.0 - truth, 0.4), grid), truth, np.linalg.norm(x, axis=-1)


def test_gac_in_three_dimensions():
    scan, truth, _ = ellipsoid()
    assert dice(mva.gac(scan, point=(3, 3, 3)).mask.data, truth) > 0.98


@pytest.mark.parametrize("radius", [10, 23])
def test_a_surface_settles_on_an_ellipsoid(radius):
    scan, truth, distance = ellipsoid()
    result = mva.surface(scan, init=scan.with_data(distance < radius))
    assert dice(result.mask.data, truth) > 0.98 and result.mesh.is_closed
    assert result.mesh.volume_ml == pytest.approx(4 / 3 * np.pi * 28 * 21 * 16 / 1000, rel=0.02)
    assert dice(mva.surface(scan, init=result.mesh, foreground="dark").mask.data, truth) > 0.98
    with pytest.raises(mva.ResultError):
        mva.surface(scan.with_data(noisy(0 * truth)), init=result.mesh)


def test_a_simplex_mesh_loses_its_bumps_but_not_its_volume():
    surface = Simplex.around(np.linalg.norm(np.indices((50, 50, 50)) - 24.5, axis=0) < 20, np.ones(3), 3.0)
    volume = surface.triangulated().volume_ml
    surface.points += surface.normals * np.random.default_rng(0).normal(0, 0.5, (len(surface.points), 1))
    surface.deform(lambda each: (np.zeros(len(each.points)),) * 2, 0, 30, 0)
    assert np.linalg.norm(surface.points - 24.5, axis=1).std() < 0.12
    assert surface.triangulated().volume_ml == pytest.approx(volume, rel=0.01)


@pytest.mark.parametrize("contrast", ["t1", "t2", "flair"])
def test_brain_mask_keeps_the_brain_and_leaves_the_scalp(contrast):
    head = mva.brain_phantom(spacing_mm=1.5, seed=4)
    scan = mva.simulate_mri(head.fractions, contrast=contrast, noise_percent=7, bias_percent=40).image
    result, labels = mva.brain_mask(scan), head.labels.data
    found = result.mask.data > 0
    assert (
        found[(labels == 2) | (labels == 3)].mean() > 0.98 and np.isin(labels[found], (1, 2, 3)).mean() > 0.98
    )
    assert result.bright_fluid == (contrast == "t2")


def test_brain_mask_of_a_slice_a_bare_brain_and_no_head(head):
    plane = mva.crop(head.t2, box=np.s_[:, :, 34:35])
    assert dice(mva.brain_mask(plane).mask.data, head.mask.data[:, :, 34:35]) > 0.95
    with pytest.warns(mva.MvaWarning, match="already stripped"):
        bare = mva.brain_mask(head.t1.with_data(head.t1.data * head.mask.data))
    assert np.array_equal(bare.mask.data, head.mask.data)
    assert mva.brain_mask(head.t1, margin_mm=2).volume_ml > 1.07 * mva.brain_mask(head.t1).volume_ml
    for values in (noisy(np.zeros(head.t1.data.shape)), noisy(head.labels.data > 0, 0.05)):
        with pytest.raises(mva.ResultError, match="No brain"):
            mva.brain_mask(head.t1.with_data(values))
    with pytest.raises(mva.InputError, match="CT"):
        mva.brain_mask(head.t1.with_data(1000.0 * (head.labels.data > 0) - 1000))


@pytest.mark.parametrize("method", [mva.chanvese, mva.gac])
def test_a_click_on_a_thin_tube_takes_the_tube(method):
    x, y, z = np.indices((40, 40, 40)) - 19.5
    tube = (np.hypot(x, y - z / 3) < 2) & (np.abs(z) < 14)
    assert dice(method(image(noisy(tube, 0.1)), point=(0.5, 0.5, 0.5)).mask.data, tube) > 0.85


def test_a_surface_keeps_an_object_that_the_scan_cuts_and_each_part_of_its_start():
    x, y, _ = np.indices((64, 40, 9)) - 19.5
    dim, bright = (np.hypot(x - shift, y) < 9 for shift in (-4, 26))
    scan = image(noisy(dim + 2.0 * bright, 0.05), (1.5, 1.5, 10))
    result = mva.surface(scan, init=scan.with_data(dim | bright))
    assert dice(result.mask.data, dim | bright) > 0.97
    assert result.mesh.volume_ml == pytest.approx(2 * np.pi * 13.5**2 * 90 / 1000, rel=0.06)


def test_a_wide_gap_of_missing_voxels_joins_no_object():
    radius = np.linalg.norm(np.indices((48, 48, 48)) - 23.5, axis=0)
    values = noisy(radius < 14, 0.1)
    values[30:] = np.nan
    scan, wanted = image(values), (radius < 14) & np.isfinite(values)
    for result in (mva.chanvese(scan), mva.chanvese(scan, point=(0, 0, 0)), mva.gac(scan, point=(0, 0, 0))):
        assert dice(result.mask.data, wanted) > 0.98 and result.volume_ml == result.mask.data.sum() / 1000


def test_each_point_adds_its_organ_and_noise_has_no_outline():
    left, right = (np.hypot(X + shift, Y) < 22 for shift in (27, -27))
    found = mva.chanvese(image(noisy(left | right, 0.3)), point=[(-27, 0, 0), (27, 0, 0)])
    assert dice(found.mask.data, left | right) > 0.98
    with pytest.raises(mva.ResultError):
        mva.snake(image(noisy(0 * U)), init=image(SQUARE))
    with pytest.raises(mva.ResultError):
        mva.chanvese(image(noisy(np.zeros((48, 48, 48)))), point=(0, 0, 0))


@pytest.mark.parametrize("box", [np.s_[:, :, 14:], np.s_[:, :, 34:35]])
def test_padding_around_a_head_changes_nothing(box, head):
    scan = mva.crop(head.t1, box=box)
    margins = [(8, 8) if size > 1 else (0, 0) for size in scan.data.shape]
    padded = image(np.pad(scan.data, margins), 3)
    expected = np.pad(mva.brain_mask(scan).mask.data, margins)
    assert dice(mva.brain_mask(padded).mask.data, expected) > 0.99
    assert mva.em_segment(padded, contrast="t1").brain_masked
