"""edges, vesselness, threshold and resample, against closed forms, SciPy and scikit-image."""

import numpy as np
import pytest
from helpers import dice, image, pose, world_points
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import feature, filters

import mvatools as mva
from mvatools.filters import frangi


def oblique(shape, spacing):
    return mva.Grid(shape, pose([20, -35, 50]) @ mva.Grid.centred(shape, spacing).affine)


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("scale", [0, 0.3, 1.5])
def test_gradient_of_a_ramp_is_its_slope(scale):
    grid = oblique((24, 20, 12), (0.8, 1, 3))
    found = mva.edges(mva.Image(world_points(grid) @ [2, 3, 6], grid), method="gradient", scale_mm=scale)
    assert np.allclose(found.image.data[8:-8, 7:-7, 3:-3], 7, rtol=1e-4)


def test_gradient_agrees_with_scipy():
    data = noise((20, 22, 24))
    expected = ndimage.gaussian_gradient_magnitude(data, 1.5, mode="nearest") / 2
    assert np.allclose(
        mva.edges(image(data, 2), method="gradient", scale_mm=3).image.data, expected, atol=1e-4
    )


@pytest.mark.parametrize("shape", [(60, 48), (60, 48, 32)])
@pytest.mark.parametrize("sd", [0, 10])
def test_canny_finds_a_closed_thin_outline_and_no_noise(shape, sd):
    grid = mva.Grid.centred(shape, (0.8, 1, 1.5)[: len(shape)])
    depth = 16 - np.linalg.norm(world_points(grid), axis=3).reshape(shape)
    found = mva.edges(mva.Image(100 * np.clip(depth + 0.5, 0, 1) + sd * noise(shape), grid)).image.data
    assert np.percentile(np.abs(depth[found > 0]), 99.5) < 1.5 and np.abs(depth[found > 0]).mean() < 0.45
    assert np.count_nonzero(ndimage.binary_fill_holes(found) & (depth > 2)) == np.count_nonzero(depth > 2)


def test_canny_gives_a_step_one_voxel_and_noise_none():
    step = np.zeros((20, 9, 9))
    step[10:] = 1
    assert np.array_equal(mva.edges(image(step)).image.data, np.indices(step.shape)[0] == 10)
    with pytest.warns(mva.MvaWarning, match="No edge"):
        assert not mva.edges(image(noise((64, 64)))).image.data.any()


def test_canny_agrees_with_scikit_image():
    data = ndimage.gaussian_filter(noise((90, 90)), 3) * 100
    found = mva.edges(image(data), scale_mm=2, low=0.8, high=2.5).image.data
    # Its Sobel filter is 8 times the derivative, and adds a variance of a third to a half.
    expected = feature.canny(data, 1.9, 8 * 0.8, 8 * 2.5, mode="nearest")
    assert dice(found[3:-3, 3:-3], expected[3:-3, 3:-3]) > 0.93


@pytest.mark.parametrize("shape", [(50, 50), (36, 36, 36)])
def test_vesselness_agrees_with_scikit_image(shape):
    data = ndimage.gaussian_filter(noise(shape), 1.5) * 100
    for vessels in ("bright", "dark"):
        found = mva.vesselness(image(data), scales_mm=[2], contrast=4, vessels=vessels).image.data
        expected = filters.frangi(data, [2], gamma=1, black_ridges=vessels == "dark", mode="nearest")
        inner = (slice(8, -8),) * len(shape)
        assert expected[inner].max() > 0.1
        assert np.percentile(np.abs(found - expected)[inner], 99) < 0.005


@pytest.mark.parametrize("width", [1.5, 3.0])
def test_a_gaussian_tube_answers_at_its_own_width_in_any_direction(width):
    grid = oblique((61, 49, 33), (0.8, 1, 1.5))
    points = world_points(grid)
    tube = mva.Image(100 * np.exp(-0.5 * (points[..., :2] ** 2).sum(axis=3) / width**2), grid)
    result = mva.vesselness(tube, scales_mm=[1, 1.5, 2.1, 3, 4.2], contrast=25)
    # Across it both curvatures are a quarter of its height.
    assert result.image.data[30, 24, 16] == pytest.approx((1 - np.exp(-2)) * (1 - np.exp(-1)), abs=0.005)
    assert result.best_scale.data[30, 24, 16] == width


def test_default_vesselness_prefers_tubes_despite_noise_and_a_bright_spot(monkeypatch):
    x, y, z = np.indices((64, 48, 48))
    squares = [(x - 12) ** 2 + (y - 24) ** 2, (x - 32) ** 2, (x - 52) ** 2 + (y - 24) ** 2 + (z - 24) ** 2]
    data = sum(100 * np.exp(-each / 8) for each in squares) + 5 * noise(x.shape)
    data[54, 6, 6] = 2000
    found = mva.vesselness(image(data)).image.data
    assert found[12, 24].min() > 0.4 and found[32].max() < 0.1 and found[52, 24, 24] < 0.2
    assert found[44:, 38:].max() < 0.05
    whole = mva.vesselness(image(data), contrast=20).image.data
    monkeypatch.setattr(frangi, "_SLAB_VOXELS", 1)
    assert np.array_equal(mva.vesselness(image(data), contrast=20).image.data, whole)


def test_the_outline_of_a_mask_or_of_padding_does_not_hide_faint_structure():
    x, y = np.indices((80, 80)) - 40
    organ = np.hypot(x, y) < 34
    scan = image(organ * (1000 + 20 * np.exp(-(x**2) / 8) + 0.5 * noise(x.shape)))
    found = mva.vesselness(scan, mask=image(organ)).image.data
    assert found[40, 15:65].min() > 0.5 and found[np.abs(x) > 6].max() < 0.1
    assert mva.edges(scan).image.data[36:45, 15:65].sum(axis=0).tolist() == [2] * 50


@given(st.integers(2, 4), st.integers(0, 99))
def test_otsu_agrees_with_scikit_image(classes, seed):
    rng = np.random.default_rng(seed)
    data = np.rint(rng.choice(rng.uniform(10, 50, 4), (40, 40)) + 3 * noise((40, 40), seed)).astype(np.int16)
    expected = np.digitize(data, filters.threshold_multiotsu(data, classes), right=True)
    found = mva.threshold(image(data), classes=classes).labels.data - (classes > 2)

    def scatter(labels):
        return sum(data[labels == each].var() * np.sum(labels == each) for each in range(classes))

    assert scatter(found) <= scatter(expected) * (1 + 1e-9) and np.mean(found == expected) > 0.9


def test_otsu_sees_past_a_hot_voxel_nan_ct_padding_and_what_the_mask_leaves_out():
    truth = np.indices((40, 40, 40))[0] >= 20
    data = np.where(truth, 40, -1000) + 10 * noise(truth.shape)
    data[:, :12], data[30, 30, 30] = -3024, np.nan
    assert np.array_equal(mva.threshold(image(data)).labels.data, data > -500)
    data = truth * 100 + noise(truth.shape)
    data[30, 30, 30] = 1e9
    with pytest.warns(mva.MvaWarning, match="far beyond"):
        assert np.array_equal(mva.threshold(image(data)).labels.data, truth)
    data[:, :20], inside = 1000, np.indices(truth.shape)[2] < 20
    inside[:, :20] = False
    assert np.array_equal(mva.threshold(image(data), mask=image(inside)).labels.data, truth & inside)


def test_given_thresholds():
    ramp = image(np.arange(6, dtype=np.uint8).reshape(2, 3))
    assert mva.threshold(ramp, at=2).labels.data.ravel().tolist() == [0, 0, 0, 1, 1, 1]
    assert mva.threshold(ramp, at=2, below=True).labels.data.ravel().tolist() == [1, 1, 1, 0, 0, 0]
    assert mva.threshold(ramp, at=[-5, 1.5, 300]).labels.data.ravel().tolist() == [2, 2, 3, 3, 3, 3]


@given(st.sampled_from([0.5, 0.9, 2.0, (1, 2.5, 1.2)]))
def test_resampling_keeps_the_field_of_view_and_the_place_of_things(spacing):
    grid = oblique((30, 26, 16), (1, 1.2, 2))
    found = mva.resample(mva.Image(world_points(grid) @ [1, 2, 3], grid), spacing_mm=spacing).image
    assert np.allclose(found.grid.spacing_mm, spacing) and np.allclose(found.grid.centre_ras, 0)
    extents = [each.spacing_mm * each.shape for each in (grid, found.grid)]
    assert (np.abs(extents[0] - extents[1]) <= found.grid.spacing_mm / 2 + 1e-6).all()
    points = world_points(found.grid)
    assert np.abs(found.data - points @ [1, 2, 3])[np.linalg.norm(points, axis=3) < 7].max() < 0.02


def test_enlarging_is_scipys_spline_without_its_overshoot():
    data = np.abs(noise((12, 14)))
    expected = ndimage.zoom(data, 2, order=3, mode="mirror", grid_mode=True)
    found = mva.resample(image(data), spacing_mm=0.5).image.data
    assert expected.min() < 0 and np.allclose(found, expected.clip(data.min(), data.max()), atol=1e-4)


def test_shrinking_does_not_alias():
    stripes = image(np.sin(np.indices((90, 12, 12))[0] * 2.2))
    assert np.abs(mva.resample(stripes, spacing_mm=3).image.data[2:-2]).max() < 0.02
    assert np.abs(mva.resample(stripes, spacing_mm=3, interp="nearest").image.data).max() > 0.9


def test_shrunken_labels_are_the_majority_and_keep_their_names():
    data = np.where(np.indices((30, 30, 30))[0] < 15, 10, 200).astype(np.uint8)
    data[2::5, 2::5, 2::5] = 7  # at the very centre of each new voxel
    labels = mva.Image(data, mva.Grid.centred(data.shape), {7: "speck", 10: "left", 200: "right"})
    with pytest.warns(mva.MvaWarning, match="such as 7"):
        found = mva.resample(labels, spacing_mm=5).image
    assert np.array_equal(found.data, data[::5, ::5, ::5]) and found.labels == labels.labels


def test_a_sheared_grid_is_made_square():
    affine = np.diag([1.0, 1, 2, 1])
    affine[1, 2] = 0.7
    grid = mva.Grid((20, 20, 12), affine)
    found = mva.resample(mva.Image(world_points(grid)[..., 1], grid), spacing_mm=1, interp="linear").image
    assert np.allclose(found.grid.affine[:3, :3], np.eye(3)) and found.grid.shape == (20, 28, 24)
    assert found.data[10, 14, 12] == pytest.approx(found.grid.to_world([10, 14, 12])[1], abs=1e-3)


JOBS = {
    "canny": lambda scan: mva.edges(scan).image,
    "gradient": lambda scan: mva.edges(scan, method="gradient").image,
    "vesselness": lambda scan: mva.vesselness(scan, scales_mm=[3]).image,
    "threshold": lambda scan: mva.threshold(scan).labels,
    "resample": lambda scan: mva.resample(scan, spacing_mm=9).image,
}


@pytest.mark.parametrize("name", ["canny", "vesselness", "threshold"])
def test_defaults_follow_the_intensity_range(name):
    data = ndimage.gaussian_filter(noise((24, 24, 24)), 2)
    first, *others = (JOBS[name](image(data * gain, 3)).data for gain in (1, 2.0**-80, 2.0**80))
    assert first.any() and np.allclose(others, first, atol=1e-4)


@pytest.mark.parametrize("name", JOBS)
def test_a_series_goes_volume_by_volume_and_nan_does_not_spread(name, head):
    data = np.stack([head.t1.data, head.t2.data], 3)[:45, :45, :45]
    data[22, 22, 22, 1] = np.nan
    series, before = image(data, 3), data.copy()
    found = JOBS[name](series)
    for volume, alone in zip(found.volumes(), series.volumes(), strict=True):
        assert np.allclose(volume.data, JOBS[name](alone).data, atol=0.01, equal_nan=True)
    assert np.isnan(found.data).sum() == (found.labels is None)
    assert np.array_equal(data, before, equal_nan=True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("edges head.nii.gz", "label map"),
        ("edges t1.nii.gz --low 5 --high 2", "--high"),
        ("edges t1.nii.gz --scale 1e6", "--scale"),
        ("vesselness t1.nii.gz --scales 1,x", "as in 1,2,3"),
        ("vesselness t1.nii.gz --scales 0", "above 0"),
        ("threshold t1.nii.gz --at half", "otsu"),
        ("threshold t1.nii.gz --at 5,2", "above the one before"),
        ("threshold brain.nii.gz --classes 3", "too few"),
        ("resample t1.nii.gz", "either"),
        ("resample t1.nii.gz --spacing 1e-4", "over the limit"),
        ("resample t1.nii.gz --spacing 1e-320", "over the limit"),
        ("resample t1.nii.gz --spacing 1,2", "2 values"),
    ],
)
def test_bad_input_is_refused(line, cause, cli, scans):
    assert cause in cli(f"{line} -o out.nii", 2).err
