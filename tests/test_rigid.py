import numpy as np
import pytest
from helpers import image, moved, pose, world_points
from hypothesis import given, settings
from hypothesis import strategies as st

import mvatools as mva
from mvatools.registration.histogram import Matcher, Samples
from mvatools.registration.pyramid import prepare

TURN = pose([6, -9, 12], [4, -7, 3])


def error_mm(result, truth, mask):
    points = world_points(mask.grid)[np.atleast_3d(mask.data) > 0]
    return np.linalg.norm(result.transform.map(points) - mva.Linear(truth).map(points), axis=1).mean()


@pytest.mark.pitfall(row=12)
@settings(max_examples=8)
@given(st.tuples(*[st.integers(-180, 180)] * 3), st.tuples(*[st.integers(-300, 300)] * 3))
def test_any_pose_is_recovered_across_modalities(head, degrees, shift):
    truth = pose(degrees, shift)
    result = mva.rigid(head.t1, moved(head.t2, truth))
    assert error_mm(result, truth, head.mask) < 0.15
    assert np.allclose(
        pose(result.transform.rotation_degrees)[:3, :3], result.transform.matrix[:3, :3], atol=1e-6
    )


@pytest.mark.parametrize("metric", ["auto", "ssd", "ncc", "lncc", "cr", "mi", "nmi", "robust"])
def test_each_metric_recovers_a_resampled_scan(metric, head):
    moving = mva.apply(head.t1, mva.Linear(TURN).inverse(), like=head.t1, interp="cubic").image
    result = mva.rigid(head.t1, moving, metric=metric)
    assert error_mm(result, TURN, head.mask) < 0.15 and result.similarity_after > result.similarity_before


@pytest.mark.parametrize(("dof", "stretch"), [(7, [1.12] * 3), (12, [1.1, 0.9, 1.05])])
def test_scale_and_affine(dof, stretch, head):
    truth = TURN @ np.diag([*stretch, 1]) @ pose([20, 0, 30])
    assert error_mm(mva.rigid(head.t1, moved(head.t2, truth), dof=dof), truth, head.mask) < 0.4


@pytest.mark.parametrize("metric", ["ssd", "ncc", "cr", "mi", "nmi"])
def test_gradient_matches_finite_differences(metric, head):
    pair = prepare(head.t1, head.other_t1, None, None)
    samples = Samples.of(pair.fixed.at(6), np.eye(4), 20_000, np.random.default_rng(0))
    matcher, start = Matcher(samples, pair.moving.at(6), metric, 16), (pair.local(mva.Linear()) @ TURN)[None]
    nudge = np.zeros((4, 4))
    nudge[:3] = np.random.default_rng(1).normal(size=(3, 4)) * [2e-4, 2e-4, 2e-4, 0.02]
    ahead, behind = (
        matcher.value_and_gradient(start @ (np.eye(4) + each), start)[0][0] for each in (nudge, -nudge)
    )
    slope = (matcher.value_and_gradient(start, start)[1][0] * nudge[:3]).sum()
    assert slope == pytest.approx((ahead - behind) / 2, rel=0.03)


@pytest.mark.pitfall(row=13)
def test_a_slab_lands_on_a_whole_head_either_way(head):
    box = np.s_[0:60, 0:72, 34:45]
    slab = moved(mva.Image(head.t2.data[box], head.t2.grid.cropped(box)), TURN)
    assert error_mm(mva.rigid(head.t1, slab), TURN, head.mask) < 0.5
    assert error_mm(mva.rigid(slab, head.t1), np.linalg.inv(TURN), head.mask) < 0.5


def test_masks_and_nan_keep_voxels_out(head):
    # The upper half is shifted by four voxels, and would pull the result.
    values, lower = head.t2.data.copy(), np.indices(head.t2.data.shape)[2] < 27
    values[~lower] = np.roll(values, 4, 0)[~lower]
    moving = moved(head.t2.with_data(values), TURN)
    for result in (
        mva.rigid(head.t1, moving, fixed_mask=head.t1.with_data(lower)),
        mva.rigid(head.t1, moving, moving_mask=moving.with_data(lower)),
        mva.rigid(head.t1, moving.with_data(np.where(lower, values, np.nan))),
    ):
        assert error_mm(result, TURN, head.mask) < 0.4


def test_one_modality_is_symmetric_and_ignores_a_lesion_and_a_new_bias(head):
    rescan = mva.simulate_mri(head.fractions, seed=9, bias_percent=40).image
    values = mva.apply(rescan, mva.Linear(TURN).inverse(), like=rescan, interp="cubic").image.data
    values[35:50, 20:45, 25:45] = 1500
    forward, backward = (
        mva.rigid(head.t1, rescan.with_data(values)),
        mva.rigid(rescan.with_data(values), head.t1),
    )
    assert forward.metric == "robust" and error_mm(forward, TURN, head.mask) < 0.15
    assert error_mm(forward, backward.transform.inverse().matrix, head.mask) < 0.08
    assert mva.rigid(head.t1, head.t2).metric == "mi"


def test_ct_is_filled_with_air(head):
    ct = head.t1.with_data(head.t1.data.clip(0, 1100) - 1030)
    box = np.s_[0:60, 0:72, 10:60]
    assert (mva.rigid(ct, mva.Image(ct.data[box], ct.grid.cropped(box))).image.data[..., :9] == -1000).all()


def test_motion_is_measured_and_undone(head, cli):
    rng = np.random.default_rng(0)
    truth = np.c_[rng.normal(0, 2, (5, 6))] * np.array([[1], [1], [0], [1], [1]])
    frames = [
        mva.apply(
            head.t2, mva.Linear(pose(row[3:], row[:3])).inverse(), like=head.t2, interp="cubic"
        ).image.data
        for row in truth
    ]
    mva.write(
        "bold.nii", mva.Image(np.stack(frames, 3) + rng.normal(0, 10, (*frames[0].shape, 5)), head.t2.grid)
    )
    cli("motion-correct bold.nii --reference 2 -o still.nii")
    table = np.loadtxt("still_motion.tsv", skiprows=1)
    assert np.abs(table[:, :6] - truth).max() < 0.1
    assert table[1, 6] == pytest.approx(
        np.abs(truth[1] - truth[0]) @ ([1] * 3 + [50 * np.pi / 180] * 3), rel=0.05
    )
    before, after = (
        mva.read(name).data[head.mask.data > 0].std(axis=1).mean() for name in ("bold.nii", "still.nii")
    )
    assert after < 0.4 * before


def test_a_blank_or_torn_volume_is_named_and_is_not_the_reference(head):
    frames = np.stack([head.t2.data] * 5, 3)
    frames[:, :, ::2, 2], frames[..., 4] = np.roll(frames[:, :, ::2, 2], 8, 0), 0
    with pytest.warns(mva.MvaWarning, match="Volumes 2, 4"):
        assert mva.motion_correct(head.t2.with_data(frames)).reference == 0


def test_a_symmetric_object_is_not_flipped():
    x, y = np.indices((90, 90)) - 44.5
    bar = lambda shift: image(((np.abs(x - shift) < 25) & (np.abs(y) < 10)) * 1.5)  # noqa: E731
    assert np.allclose(mva.rigid(bar(0), bar(6)).transform.matrix, pose([0, 0, 0], [6, 0, 0]), atol=0.05)


def test_unrelated_constant_and_mismatched_images(head):
    with pytest.raises(mva.ResultError):
        mva.rigid(head.t1, head.t1.with_data(np.random.default_rng(0).random(head.t1.grid.shape)))
    for moving, cause in (
        (image(np.ones((9, 9, 9))), "constant"),
        (mva.shepp_logan(size=32), "single slice"),
    ):
        with pytest.raises(mva.InputError, match=cause):
            mva.rigid(head.t1, moving)
