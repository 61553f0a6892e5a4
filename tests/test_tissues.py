import itertools

import numpy as np
import pytest
from helpers import dice, image, moved, pose
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import mvatools as mva
from mvatools.segmentation.potts import potts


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
    plain = score(brain, mva.em_segment(t1, mask=brain.mask, mrf=0, denoise=False))
    for solver in ("mean-field", "icm", "graph-cut"):
        assert score(brain, mva.em_segment(t1, mask=brain.mask, solver=solver, denoise=False)) > plain + 0.03
    assert score(brain, mva.em_segment([t1, t2], mask=brain.mask, mrf=0, denoise=False)) > plain + 0.02
    result = mva.em_segment(t1, mask=brain.mask)
    assert (
        result.denoised
        and result.noise_sd == pytest.approx(100, rel=0.15)
        and score(brain, result) > plain + 0.05
    )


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
        result = mva.em_segment(scan, contrast=contrast)
        assert result.brain_masked and not result.labels.data[head.labels.data == 5].any()
        assert dice(result.labels.data == 3, head.labels.data == 3) > 0.85
    with pytest.raises(mva.InputError, match=r"whole head.*--mask"):
        mva.em_segment(
            mva.Image(head.t1.data, mva.Grid(head.t1.grid.shape, head.t1.grid.affine, spacing_known=False)),
            contrast="t1",
        )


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


@pytest.mark.parametrize(("scan", "stated"), [("t1", "t2"), ("t2", "t1"), ("t1", "flair"), ("flair", "t1")])
def test_a_wrong_contrast_fails(scan, stated, brain):
    with pytest.raises(mva.ResultError, match="--contrast"):
        mva.em_segment(
            mva.simulate_mri(brain.fractions, contrast=scan).image, mask=brain.mask, contrast=stated
        )


def test_a_mask_of_the_head_and_a_channel_of_half_the_brain_are_refused(head):
    large = moved(head.t1, np.diag([1.1, 1.1, 1.1, 1]))
    with pytest.raises(mva.ResultError, match="litres"):
        mva.em_segment(large, mask=large.with_data(head.labels.data > 0), contrast="t1")
    with pytest.raises(mva.InputError, match="Image 2 covers only"), pytest.warns(mva.MvaWarning):
        mva.em_segment(
            [
                head.t1,
                mva.Image(
                    head.t2.data[:, :, :30],
                    head.t2.grid.cropped(tuple(slice(0, each) for each in head.t2.data[:, :, :30].shape)),
                ),
            ],
            mask=head.mask,
        )


def test_blas_threads_do_not_change_the_result(head):
    fits = []
    for threads in (1, 3):
        with threadpool_limits(threads, user_api="blas"):
            fits.append(mva.em_segment(head.t1, mask=head.mask).log_likelihood)
    assert fits[0] == fits[1]


@pytest.fixture(scope="module")
def rings():
    """Three tissues in rings under a strong bias field, of which plain EM gets a tenth wrong."""
    y, x = np.mgrid[-1:1:128j, -1:1:128j]
    radius = np.hypot(x, y / 1.2)
    truth = np.select(
        [(radius < 0.25) | ((abs(x) < 0.06) & (radius < 0.55)), radius < 0.55, radius < 0.8], [1, 3, 2]
    )
    values = np.exp(0.3 * x + 0.15 * y) * 0.3 * truth + np.random.default_rng(1).normal(0, 0.05, x.shape)
    return image(values), image(truth)


def test_the_bias_and_potts_models_take_a_tenth_of_errors_below_a_hundredth(rings):
    def error(**settings):
        found = mva.em_segment(rings[0], mask=rings[1], denoise=False, **settings).labels
        return np.mean((found.data != rings[1].data)[rings[1].data > 0])

    assert error(model="em") > 0.07 and error() < error(mrf=0) < 0.01


@pytest.mark.parametrize("settings", [{"model": "em"}, {"bias": False, "mrf": 0}, {}], ids=str)
def test_the_likelihood_never_falls(settings, rings, head):
    for scans, mask in (rings, ([head.t1, head.t2], head.mask)):
        history = mva.em_segment(scans, mask=mask, **settings).log_likelihood
        assert len(history) > 2 and np.diff(history).min() >= 0


def test_the_baselines_agree_with_scikit_learn():
    rng, means = np.random.default_rng(0), np.array([[10, 40], [20, 25], [32, 30]])
    points = means[rng.integers(0, 3, 6400)] + rng.normal(size=(6400, 2)) @ [[3, 1.5], [0, 2]]
    scans, everywhere = [image(each.reshape(80, 80)) for each in points.T], image(np.ones((80, 80)))
    peer = GaussianMixture(3, means_init=means, tol=1e-7, random_state=0).fit(points)
    result = mva.em_segment(scans, mask=everywhere, model="em")
    assert result.log_likelihood[-1] == pytest.approx(peer.score(points), abs=1e-4)
    assert np.allclose(result.probabilities().data.reshape(-1, 3), peer.predict_proba(points), atol=0.01)
    nearest = KMeans(3, init=means[:, :1], tol=0).fit_predict(points[:, :1])
    assert (
        np.mean(mva.em_segment(scans[0], mask=everywhere, model="k-means").labels.data.ravel() == nearest + 1)
        > 0.995
    )


@given(st.integers(0, 10**6), st.sampled_from([2, 3]))
def test_a_graph_cut_is_the_best_labelling_or_the_best_expansion(seed, classes):
    rng, mask, couplings = np.random.default_rng(seed), np.ones((2, 2, 3), bool), np.array([0.9, 0.5, 0.2])
    mask[0, 0, 1] = False
    alone = rng.dirichlet(np.ones(classes), 11).astype(np.float32)

    def energies(labellings):
        grids = np.full((len(labellings), *mask.shape), np.nan)
        grids[:, mask] = labellings
        unlike = [(np.abs(np.diff(grids, axis=1 + axis)) > 0).sum(axis=(1, 2, 3)) for axis in range(3)]
        return couplings @ unlike - np.log(alone[range(11), labellings]).sum(axis=1)

    found, choices = (
        potts(alone, mask, couplings, "graph-cut").argmax(axis=1),
        np.array(list(itertools.product([0, 1], repeat=11))),
    )
    rivals = (
        choices if classes == 2 else np.concatenate([np.where(choices, each, found) for each in range(3)])
    )
    assert energies(found[None])[0] < energies(rivals).min() + 0.01


@pytest.mark.parametrize("channels", [1, 2])
def test_lesions_take_no_class_and_are_labelled_as_their_surroundings(channels, brain):
    depth = ndimage.distance_transform_edt(brain.labels.data == 3)
    lesions, rng = depth > 5, np.random.default_rng(0)
    scans = [
        mva.simulate_mri(brain.fractions, contrast=each, seed=seed).image
        for seed, each in enumerate(["t1", "flair"])
    ]
    scans = scans[:channels]
    scans[-1].data[lesions] = rng.normal(1700, 60, lesions.sum())
    with pytest.warns(mva.MvaWarning, match="fit no class"):
        result = mva.em_segment(scans, mask=brain.mask, contrast="t1")
    assert lesions.sum() > 0.03 * brain.mask.data.sum()
    assert dice(result.outliers().data > 0.5, lesions) > 0.95 and score(brain, result) > 0.9
    assert result.outlier_ml == pytest.approx(lesions.sum() * brain.mask.grid.voxel_ml, rel=0.05)


@pytest.fixture(scope="module")
def faint(head):
    """A scan whose grey and white matter are hard to tell apart."""
    return mva.simulate_mri(head.fractions, contrast="pd", noise_percent=12).image


@pytest.mark.filterwarnings("ignore:These shares")
def test_priors_name_the_classes_in_any_stated_order(head, faint):
    plain = mva.em_segment(faint, mask=head.mask, priors=head.fractions)
    assert [each.name for each in plain.classes] == ["CSF", "grey matter", "white matter"]
    assert score(head, plain) > score(head, mva.em_segment(faint, mask=head.mask, contrast="pd")) + 0.05
    in_order, as_spm = (
        head.mask.with_data(head.fractions.data[..., order]) for order in ([0, 1, 2], [1, 2, 0])
    )
    for priors, tissues in (
        (in_order, None),
        (as_spm, [3, 1, 2]),
        (in_order.with_data(255 * in_order.data), None),
    ):
        found = mva.em_segment(faint, mask=head.mask, priors=priors, tissues=tissues)
        assert np.mean(found.labels.data == plain.labels.data) > 0.999
    for order in set(itertools.permutations(range(3))) - {(0, 1, 2)}:
        with pytest.raises(mva.InputError, match="--tissues"):
            mva.em_segment(faint, mask=head.mask, priors=head.mask.with_data(head.fractions.data[..., order]))
    with pytest.raises(mva.ResultError, match="shades"):
        mva.em_segment(faint, mask=head.mask, priors=head.fractions, contrast="t1")


def test_priors_part_classes_of_one_shade():
    truth = np.repeat([[1, 2, 3, 4]], 20, 1).repeat(60, 0)
    scan = image(np.array([0, 10, 50, 10, 90])[truth] + np.random.default_rng(0).normal(0, 3, truth.shape))
    result = mva.em_segment(scan, mask=image(truth), priors=image(np.roll(truth, 2, axis=1)))
    assert np.mean(result.labels.data == truth) > 0.97


def test_an_atlas_is_registered_and_finds_the_brain_in_a_head(head, cli, scans, report):
    far = pose([20, -10, 40], [80, 0, -50])
    mva.write("far.nii", moved(head.other_t1, far))
    mva.write("far_labels.nii", moved(head.other_labels, far))
    cli("em-segment t1.nii.gz --atlas far.nii,far_labels.nii -o found.nii --outliers odd.nii")
    found = mva.read("found.nii")
    assert (
        dice(found.data, head.mask.data) > 0.96
        and mva.compare(head.labels, found, mask=head.mask).mean_dice > 0.82
    )
    assert {"atlas", "atlas_2"} <= set(report("found.mva.json")["inputs"])
    mva.write("atlas_labels.nii", head.other_labels)
    mva.write("bare.nii", head.other_t1.with_data(head.other_t1.data * (head.other_labels.data < 4)))
    cli("em-segment t1.nii.gz --atlas bare.nii,atlas_labels.nii -o x.nii")
    assert report("x.mva.json")["results"]["brain_masked"]
    assert "cover" in cli("em-segment t1.nii.gz --mask brain.nii.gz --priors far_labels.nii -o x.nii", 2).err
    assert "--atlas" in cli("em-segment t1.nii.gz --atlas far.nii -o x.nii", 2).err


@pytest.mark.pitfall(row=15)
@pytest.mark.parametrize("contrast", ["t1", "t2"])
def test_bias_correct_finds_the_field_of_a_whole_head(contrast, brain):
    scan, inside = mva.simulate_mri(brain.fractions, contrast=contrast, bias_percent=40), brain.mask.data > 0
    result = mva.bias_correct(scan.image)
    ratios = (result.bias_field.data / scan.bias_field.data)[inside]
    assert ratios.std() < 0.25 * scan.bias_field.data[inside].std()
    assert result.bias_field.data[brain.labels.data > 0].mean() == pytest.approx(1, abs=0.02)
    assert np.allclose(result.image.data * result.bias_field.data, scan.image.data, rtol=1e-4)


def test_bias_correct_leaves_an_even_scan_and_gives_a_series_one_field(head):
    even = mva.simulate_mri(head.fractions, bias_percent=0).image
    assert mva.bias_correct(even, mask=head.mask).bias_field.data[head.mask.data > 0].std() < 0.01
    series = mva.bias_correct(head.t1.with_data(np.stack([head.t1.data, 3 * head.t1.data], 3))).image.data
    assert np.allclose(3 * series[..., 0], series[..., 1], rtol=1e-5)
    with pytest.raises(mva.InputError, match="Hounsfield"):
        mva.bias_correct(head.t1.with_data(head.t1.data - 1030))
