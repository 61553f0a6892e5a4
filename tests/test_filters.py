import numpy as np
import pytest
from helpers import image
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, ndimage
from scipy.stats import rice

import mvatools as mva
from mvatools.filters import dct


@pytest.fixture(scope="module")
def clean():
    return mva.simulate_mri(mva.brain_phantom(spacing_mm=1.5).fractions, noise_percent=0).image


def with_noise(source, sd, rician=True):
    real, imaginary = np.random.default_rng(0).normal(0, sd, (2, *source.data.shape))
    return source.with_data(np.hypot(source.data + real, imaginary) if rician else source.data + real)


def error(found, truth):
    return np.sqrt(np.mean((found.data - truth.data)[truth.data > 200] ** 2))


@pytest.mark.parametrize("rician", [True, False])
@pytest.mark.parametrize("sd", [30, 90])
def test_noise_is_measured_and_mostly_removed(sd, rician, clean):
    noisy = with_noise(clean, sd, rician)
    result = mva.denoise(noisy)
    assert result.noise == ("rician" if rician else "gaussian")
    assert result.noise_sd == pytest.approx(sd, rel=0.1)
    assert error(result.image, clean) < 0.6 * sd
    assert error(mva.denoise(noisy, method="perona-malik").image, clean) < 0.75 * sd


def test_rician_bias_is_removed():
    noisy = image(rice.rvs(2, scale=10, size=(40, 40, 40), random_state=0))
    assert noisy.data.mean() > 22.5
    assert mva.denoise(noisy).image.data.mean() == pytest.approx(20, abs=0.6)


def test_a_clean_scan_is_left_nearly_alone(clean):
    with pytest.warns(mva.MvaWarning, match="No noise"):
        assert error(mva.denoise(clean).image, clean) == 0


def test_zeroed_background_nan_and_unmasked_voxels_keep_their_values(clean):
    noisy = with_noise(clean, 30).data * (clean.data > 0)
    noisy[60, 70, 60:63] = np.nan
    result = mva.denoise(clean.with_data(noisy))
    assert result.noise_sd == pytest.approx(30, rel=0.1)
    assert (
        np.array_equal(np.isnan(result.image.data), np.isnan(noisy))
        and not result.image.data[noisy == 0].any()
    )
    half = np.indices(noisy.shape)[0] < 50
    masked = mva.denoise(clean.with_data(noisy), mask=clean.with_data(half)).image.data
    np.testing.assert_array_equal(masked[~half], noisy.astype(np.float32)[~half])


def test_saturation_does_not_hide_the_noise(clean):
    clipped = clean.with_data(with_noise(clean, 30).data.clip(max=850))
    assert mva.denoise(clipped).noise_sd == pytest.approx(30, rel=0.15)


def test_a_series_is_cleaned_volume_by_volume(head):
    series = mva.Image(np.stack([head.t1.data, head.t2.data], 3), head.t1.grid, volume_step=2)
    result = mva.denoise(series).image
    assert np.array_equal(result.data[..., 0], mva.denoise(head.t1).image.data) and result.volume_step == 2


@pytest.mark.parametrize(("method", "left"), [("nlm", 0.04), ("bilateral", 0.06), ("perona-malik", 0.012)])
def test_a_2d_step_keeps_its_height(method, left):
    step = np.repeat([[0.0, 1.0]], 64, 1).repeat(128, 0)
    found = mva.denoise(with_noise(image(step), 0.15, False), method=method).image.data
    assert found[:, 10:50].std() < left and np.mean(found[:, 64] - found[:, 63]) > 0.9


@pytest.mark.parametrize("zeroed", [False, True])
def test_noise_that_varies_in_space_is_mapped(zeroed, clean):
    level = np.linspace(15, 90, len(clean.data))[:, None, None]
    noisy = clean.with_data(with_noise(clean, level).data * ((clean.data > 0) | (not zeroed)))
    result = mva.denoise(noisy)
    assert result.noise_sd_range == pytest.approx(
        np.percentile((level + 0 * clean.data)[clean.data > 200], [5, 95]), rel=0.25
    )
    even, noisiest = mva.denoise(noisy, noise_sd=result.noise_sd), clean.with_data(clean.data * (level > 65))
    assert error(result.image, noisiest) < 0.92 * error(even.image, noisiest)


def test_correlated_noise_as_in_ct_is_measured(clean):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=clean.data.shape), (0.7, 0.7, 0))
    result = mva.denoise(clean.with_data(clean.data - 1000 + 40 * noise / noise.std()))
    assert result.noise_sd == pytest.approx(40, rel=0.2)
    assert error(clean.with_data(result.image.data + 1000), clean) < 32


def test_uneven_noise_and_a_stray_negative_voxel_are_still_rician(clean):
    noisy = with_noise(clean, np.linspace(15, 90, len(clean.data))[:, None, None])
    noisy.data[0, 0, 0] = -1
    assert mva.denoise(noisy).noise == "rician"


def test_slices_that_are_mostly_scalp_are_not_made_worse(head):
    clean = mva.simulate_mri(head.fractions, noise_percent=0).image.data
    for height in np.flatnonzero(clean.any(axis=(0, 1)))[-10:-1:2]:
        truth = image(clean[:, :, height])
        assert error(mva.denoise(with_noise(truth, 30)).image, truth) < 33


def test_a_median_that_reaches_no_neighbour_is_refused(head):
    with pytest.raises(mva.InputError, match="millimetres"):
        mva.denoise(head.t1, method="median", scale_mm=1)


def test_gaussian_noise_cut_at_zero_is_not_taken_for_rician(clean):
    assert mva.denoise(clean.with_data(with_noise(clean, 40, False).data.clip(min=0))).noise == "gaussian"


@given(st.tuples(st.integers(1, 6), st.integers(1, 6), st.integers(2, 140)), st.sampled_from([1, 2, 3]))
def test_the_median_matches_scipy(shape, radius):
    values = np.random.default_rng(0).integers(0, 50, shape).astype(np.float32)
    found = mva.denoise(image(values, (1, 3, 1)), method="median", scale_mm=radius).image.data
    size = 2 * radius + 1, 1 + 2 * (radius > 1), 2 * radius + 1
    assert np.array_equal(found, ndimage.median_filter(values, size, mode="nearest"))


def test_the_bilateral_filter_matches_its_definition():
    values = np.random.default_rng(0).normal(size=(12, 13)) + 8 * (np.arange(13) > 5)
    distance = np.square(np.indices((9, 9)) - 4).sum(axis=0).ravel() / 1.5**2

    def mean(window):
        return np.average(
            window, weights=np.exp(-distance / 2 - (window - window[40]) ** 2 / 8) * (distance <= 9)
        )

    found = mva.denoise(image(values), method="bilateral", noise_sd=1).image.data
    assert np.allclose(found, ndimage.generic_filter(values, mean, 9, mode="nearest"), atol=0.03)


def test_gaussian_scale_is_in_millimetres():
    values = np.random.default_rng(0).normal(size=(20, 20, 20))
    expected = ndimage.gaussian_filter(values, (3, 1.5, 1), mode="nearest")
    assert np.allclose(
        mva.denoise(image(values, (1, 2, 3)), method="gaussian", scale_mm=3).image.data, expected, atol=1e-3
    )


@given(
    st.tuples(st.integers(1, 7), st.integers(1, 7), st.integers(1, 70)),
    st.sampled_from(["nlm", "bilateral", "perona-malik"]),
)
def test_any_shape_gives_finite_values(shape, method):
    found = mva.denoise(
        image(np.random.default_rng(0).normal(size=shape)), method=method, noise_sd=1
    ).image.data
    assert np.abs(found).max() < 5


def test_dct_shrinkage_matches_a_plain_version():
    noisy = np.random.default_rng(0).normal(3, 2, (6, 5, 70)).astype(np.float32)
    padded = np.pad(noisy, [(2, 2), (2, 3), (3, 3)], "reflect")
    total, weight = np.zeros((2, *padded.shape))
    for i, j, k in np.ndindex(4, 4, 73):
        block = np.s_[2 * i : 2 * i + 4, 2 * j : 2 * j + 4, k : k + 4]
        coefficients = fft.dctn(padded[block], norm="ortho")
        kept = np.abs(coefficients) > 2.7
        kept[0, 0, 0] = True
        total[block] += fft.idctn(coefficients * kept, norm="ortho") / (1 + kept.sum())
        weight[block] += 1 / (1 + kept.sum())
    assert np.allclose(dct.shrink(noisy), (total / weight)[2:-2, 2:-3, 3:-3], atol=1e-4)
