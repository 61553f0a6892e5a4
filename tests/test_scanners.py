"""k-space, and the simulated CT, PET and ultrasound."""

import numpy as np
import pytest
from helpers import image
from scipy import ndimage, stats

import mvatools as mva


@pytest.fixture(scope="module")
def slab():
    """Three slices of a head, of odd and even sizes."""
    head = mva.brain_phantom(spacing_mm=1.5).fractions
    return mva.crop(head, box=np.s_[1:, :, 60:63])


def error(truth, found):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize("name", ["k.nii.gz", "k.npy"])
def test_simulated_kspace_gives_back_the_scan(name, slab, cli):
    mva.write("slab.nii", slab)
    cli(f"simulate mri slab.nii --kspace {name} -o scan.nii")
    cli(f"kspace {name} -o back.nii" + " --axes k,k,slice" * name.endswith("npy"))
    assert np.allclose(mva.read("back.nii").data, mva.read("scan.nii").data, atol=0.01)
    assert mva.read("back.nii").grid.matches(slab.grid) == name.endswith("gz")
    assert (
        "kspace" in cli(f"denoise {name} -o x.nii", 2).err
        and "complex" in cli("kspace scan.nii -o x.nii", 2).err
    )


def test_each_convention_of_numpy_gives_the_same_image(slab, tmp_path):
    truth = mva.simulate_mri(slab).image.data[..., 0]
    coils = np.array([0.6, 0.8j])[:, None, None] * truth
    plain, centred = (
        np.fft.fft2(coils, norm="ortho"),
        np.fft.fft2(np.fft.ifftshift(coils, (1, 2)), norm="ortho"),
    )
    shifted = np.fft.fftshift(plain, (1, 2))
    for samples in (
        plain,
        shifted,
        np.fft.fftshift(centred, (1, 2)),
        np.moveaxis(shifted, 0, 2),
        shifted[0] / 0.6,
    ):
        np.savez_compressed(tmp_path / "k.npz", note=np.arange(3), data=samples)
        assert np.allclose(mva.kspace(mva.read_kspace(tmp_path / "k.npz")).image.data, truth, atol=0.01)
    volume = mva.brain_phantom(spacing_mm=4).labels.data.astype(float)
    assert np.allclose(
        mva.kspace(mva.KSpace(np.fft.fftn(volume, norm="ortho"))).image.data, volume, atol=1e-4
    )


@pytest.mark.parametrize(("acceleration", "noise", "most"), [(2, 0, 0.02), (3, 1, 0.04), (4, 2, 0.08)])
def test_undersampling_is_recognised_and_unfolded(acceleration, noise, most, slab):
    truth, folded = (
        mva.simulate_mri(slab, noise_percent=0).image,
        mva.simulate_mri(slab, noise_percent=noise).kspace(8, acceleration),
    )
    result = mva.kspace(folded)
    assert (result.method, result.coils, result.axes) == ("sense", 8, ("k", "k", "slice", "coil"))
    assert error(truth.data, result.image.data) < most


def test_a_volume_undersampled_along_two_axes_is_unfolded():
    truth = ndimage.gaussian_filter(
        mva.simulate_mri(mva.brain_phantom(spacing_mm=4).fractions, noise_percent=0).image.data, 0.5
    )
    _, y, z = np.meshgrid(*(np.linspace(-1, 1, each) for each in truth.shape), indexing="ij")
    maps = np.array(
        [np.exp(1j * y * a - (y - np.cos(a)) ** 2 - (z - np.sin(a)) ** 2) for a in np.arange(6.0)]
    )
    samples = np.fft.fftshift(
        np.fft.fftn(maps / np.linalg.norm(maps, axis=0) * truth, axes=(1, 2, 3), norm="ortho"), (1, 2, 3)
    )
    j, k = np.indices(truth.shape[1:]) - np.array(truth.shape[1:])[:, None, None] // 2
    kept = ((j + k) % 3 == 0) | (np.maximum(abs(j), abs(k)) < 9)
    assert error(truth, mva.kspace(mva.KSpace(samples * kept)).image.data) < 0.04


def test_what_cannot_be_unfolded_is_refused(slab):
    scan = mva.simulate_mri(slab)
    with pytest.raises(mva.InputError, match="one coil"):
        mva.kspace(scan.kspace(1, 2))
    full = scan.kspace(4)
    with pytest.raises(mva.InputError, match="fully sampled centre"):
        mva.kspace(
            mva.KSpace(full.samples * (np.arange(full.samples.shape[1]) % 2 == 0)[:, None, None], full.grid)
        )
    with pytest.raises(mva.InputError, match="--axes"):
        mva.kspace(mva.KSpace(full.samples))


def test_truncation_rings_by_nine_percent_and_is_not_taken_for_undersampling():
    block = image(np.pad(np.full((100, 200), 3, np.uint8), [(50, 50), (0, 0)]))
    scan = mva.simulate_mri(block, tissues=[1, 2, 3], noise_percent=0.01, bias_percent=0, kspace_percent=15)
    assert scan.image.data.max() == pytest.approx(1089.5, abs=6)
    result = mva.kspace(scan.kspace(), axes=["k", "k"])
    assert result.acceleration == 1 and np.allclose(result.image.data, scan.image.data, atol=0.01)


def test_a_small_field_of_view_wraps_around(slab):
    whole, narrow = (mva.simulate_mri(slab, noise_percent=0, fov_percent=each).image for each in (100, 50))
    first = round(whole.grid.to_index(narrow.grid.to_world([0, 0, 0]))[1])
    assert np.allclose(narrow.data, sum(np.split(np.roll(whole.data, -first, 1), 2, axis=1)), atol=0.01)


@pytest.mark.parametrize("fan", [None, (500, 900)])
def test_ct_reads_its_tissues_and_its_noise_follows_the_dose(fan, slab):
    white = ndimage.binary_erosion(slab.data[..., 2] == 1, np.ones((5, 5, 1)))
    ideal, usual, low = (
        mva.simulate_ct(slab, photons=each, fan_mm=fan).image.data for each in (1e14, 4e5, 1e5)
    )
    assert ideal[white].mean() == pytest.approx(28, abs=2)
    assert np.std((low - ideal)[white]) / np.std((usual - ideal)[white]) == pytest.approx(2, rel=0.07)


@pytest.mark.parametrize("attenuate", [False, True])
def test_pet_has_its_counts_and_its_uptake(attenuate, slab):
    result = mva.simulate_pet(slab, counts=3e6, attenuate=attenuate)
    assert result.sinogram.data.sum() == pytest.approx(3e6, rel=0.002)
    assert result.image.data.sum() == pytest.approx(result.truth.data.sum(), rel=0.02)
    blurred = result.truth.with_data(ndimage.gaussian_filter(result.truth.data, 4 / 2.355 / 1.5))
    assert mva.compare(blurred, result.image).correlation > 0.95


def test_speckle_is_rayleigh_and_has_the_pulses_widths():
    speckle = mva.simulate_ultrasound(
        image(np.full((1200, 1200), 2.0)), as_is=True, resolution_mm=(3, 9)
    ).image.data
    assert speckle.mean() / speckle.std() == pytest.approx(1.91, rel=0.02)
    assert stats.kstest(speckle[::12, ::5].ravel(), stats.rayleigh(scale=2**0.5).cdf).pvalue > 0.01
    power = speckle**2
    for axis, width in ((0, 9), (1, 3)):  # at a lag of one width, the power's correlation is a sixteenth
        assert np.corrcoef(power.ravel(), np.roll(power, width, axis).ravel())[0, 1] == pytest.approx(
            1 / 16, abs=0.02
        )


def test_the_real_kspace_gives_a_brain_without_folds(data):
    result = mva.kspace(mva.read_kspace(data / "tomo/brain_kspace.npz"))
    assert (result.axes, result.method, round(result.acceleration)) == (("coil", "k", "k"), "sense", 8)
    found = result.image.data
    head = ndimage.binary_fill_holes(ndimage.gaussian_filter(found, 2) > 0.5 * found.mean())
    assert found[~ndimage.binary_dilation(head, iterations=3)].mean() < 0.04 * found[head].mean()


def test_two_legs_keep_their_sides_under_either_convention():
    x, y = np.indices((65, 70)) - np.array([32, 35])[:, None, None]
    legs = (
        1.0 * (np.hypot(x + 16, y) < 12)
        + 2.0 * (np.hypot(x - 16, y) < 12)
        + np.random.default_rng(0).random(x.shape) / 99
    )
    for origin, stored in (("middle", np.fft.ifftshift(legs)), ("corner", legs)):
        samples = mva.KSpace(np.fft.fftshift(np.fft.fft2(stored, norm="ortho")))
        result = mva.kspace(samples)
        assert result.origin == origin and np.allclose(result.image.data, legs, atol=1e-4)
    assert np.allclose(mva.kspace(samples, origin="middle").image.data, np.fft.fftshift(legs), atol=1e-4)
