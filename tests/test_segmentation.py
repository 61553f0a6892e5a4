import numpy as np
import pytest
from helpers import dice, image
from threadpoolctl import threadpool_limits

import mvatools as mva


@pytest.fixture(scope="module")
def brain():
    return mva.brain_phantom(spacing_mm=1.5, seed=4)


def score(brain, result):
    return mva.compare(brain.labels, result.labels, mask=brain.mask).mean_dice


@pytest.mark.pitfall(row=16)
@pytest.mark.parametrize("contrast", ["t1", "t2", "flair"])
def test_tissues_are_named_and_measured(contrast, brain):
    scan = mva.simulate_mri(brain.fractions, contrast=contrast, noise_percent=1.5)
    result = mva.em_segment(scan.image, mask=brain.mask, contrast=contrast)
    assert score(brain, result) > 0.94
    true_ml = (brain.fractions.data[brain.mask.data > 0].sum(axis=0, dtype=float) * scan.image.grid.voxel_ml)[
        1:3
    ]
    assert [each.volume_ml for each in result.classes[1:]] == pytest.approx(true_ml, rel=0.05)
    for maps in (result.probabilities(), result.fractions()):
        assert np.allclose(maps.data.sum(axis=3), brain.mask.data, atol=1e-4)
    assert np.array_equal(
        result.probabilities().data.argmax(axis=3)[brain.mask.data > 0] + 1,
        result.labels.data[brain.mask.data > 0],
    )


@pytest.mark.pitfall(row=16)
@pytest.mark.pitfall(row=17)
def test_without_a_contrast_classes_rise_by_mean_and_have_no_tissue_names(head):
    classes = mva.em_segment(head.t2, mask=head.mask).classes
    assert [each.name for each in classes] == ["class 1", "class 2", "class 3"]
    assert classes[0].mean < classes[1].mean < classes[2].mean


def test_bias_model_recovers_the_field(brain):
    scan = mva.simulate_mri(brain.fractions, bias_percent=50)
    result, inside = mva.em_segment(scan.image, mask=brain.mask), brain.mask.data > 0
    found, truth = result.bias_field().data[inside], scan.bias_field.data[inside]
    assert found.mean() == pytest.approx(1, abs=1e-3) and np.std(found / truth) < 0.015
    assert np.allclose(result.corrected().data * result.bias_field().data, scan.image.data, rtol=1e-4)
    assert score(brain, result) > score(brain, mva.em_segment(scan.image, mask=brain.mask, bias=False)) + 0.05


def test_potts_prior_and_a_second_channel_help_in_noise(brain):
    t1, t2 = (
        mva.simulate_mri(brain.fractions, contrast=each, noise_percent=10, seed=seed).image
        for seed, each in enumerate(["t1", "t2"])
    )
    plain = score(brain, mva.em_segment(t1, mask=brain.mask, mrf=0))
    assert score(brain, mva.em_segment(t1, mask=brain.mask)) > plain + 0.03
    assert score(brain, mva.em_segment([t1, t2], mask=brain.mask, mrf=0)) > plain + 0.02


@pytest.mark.parametrize("background", ["zero", "noise", "z-scored"])
def test_default_mask_is_the_object(background, brain):
    bare = mva.Image(brain.fractions.data[..., :3], brain.fractions.grid)
    values = mva.simulate_mri(bare, tissues=[1, 2, 3]).image.data
    if background != "noise":
        values = values * brain.mask.data
    if background == "z-scored":
        values = (values - 800) / 200
    result = mva.em_segment(bare.with_data(values), contrast="t1")
    assert dice(result.labels.data, brain.mask.data) > 0.97 and score(brain, result) > 0.92


def test_a_whole_head_is_never_named_as_brain(head):
    for scan, contrast in ((head.t1, "t1"), (head.t2, "t2")):
        with pytest.raises(mva.InputError, match="whole head"):
            mva.em_segment(scan, contrast=contrast)


@pytest.mark.pitfall(row=14)
def test_nan_and_wild_voxels_do_not_disturb_the_rest(head):
    values = head.t1.data.copy()
    values[30, 30:40, 30], values[25, 30:40, 30], values[20, 36, 30] = np.nan, -50, 1e9
    with pytest.warns(mva.MvaWarning, match="10 voxels"):
        result = mva.em_segment(head.t1.with_data(values), mask=head.mask)
    assert result.non_positive_voxels == 10 and not result.labels.data[30, 30:40, 30].any()
    assert np.mean(result.labels.data == mva.em_segment(head.t1, mask=head.mask).labels.data) > 0.999


def test_an_empty_class_fails_the_check():
    steps = image(np.repeat([[5.0, 9.0]], 20, 1).repeat(40, 0))
    with pytest.raises(mva.ResultError, match="Hardly any"):
        mva.em_segment(steps, mask=steps, classes=3)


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


def test_a_wrong_contrast_is_questioned(head):
    with pytest.warns(mva.MvaWarning, match="unusual"):
        mva.em_segment(head.t1, mask=head.mask, contrast="t2")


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


def test_blas_threads_do_not_change_the_result(head):
    fits = []
    for threads in (1, 3):
        with threadpool_limits(threads, user_api="blas"):
            fits.append(mva.em_segment(head.t1, mask=head.mask).log_likelihood)
    assert fits[0] == fits[1]
