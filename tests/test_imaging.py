"""Projection and reconstruction against the closed form for ellipses, and the simulators."""

import numpy as np
import pytest
from helpers import ellipse_integrals, image
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import mvatools as mva
from mvatools.imaging.shepp_logan import ELLIPSES


def exact_sinogram(ellipses, columns, degrees, *, radius, centre=None, pitch=1.0):
    """Line integrals of ellipses given in a unit square of `radius` columns, averaged over each column."""
    centre = (columns - 1) / 2 if centre is None else centre
    t = (np.arange(columns)[:, None, None] + np.linspace(-0.4, 0.4, 5) - centre) / radius
    return image(
        ellipse_integrals(ellipses, t, np.radians(degrees)[:, None]).mean(axis=2) * radius * pitch, (pitch, 1)
    )


@pytest.mark.pitfall(row=19)
@pytest.mark.pitfall(row=20)
@given(
    st.sampled_from([96, 97]),
    st.sampled_from([180, 360]),
    st.floats(0.1, 3),
    st.sampled_from(["ramp", "hann", "cosine", "shepp-logan"]),
)
def test_a_disc_reads_its_attenuation_at_its_place(columns, span, pitch, name):
    degrees = np.arange(0, span, 1.5)
    sinogram = exact_sinogram([(0.02, 0.4, 0.4, 0.3, -0.2, 0)], columns, degrees, radius=40, pitch=pitch)
    result = mva.fbp(sinogram, angles=(0, span), filter=name)
    x, y = np.indices((columns, columns)) - (columns - 1) / 2
    distance = np.hypot(x - 12, y + 8)
    assert result.image.data[distance < 12].mean() == pytest.approx(0.02, rel=0.005)
    found = ndimage.center_of_mass(result.image.data * (distance < 20))
    assert np.allclose(np.subtract(found, (columns - 1) / 2), [12, -8], atol=0.1)
    assert abs(mva.fbp(sinogram, angles=(0, span), hu=0.02).image.data[distance < 12].mean()) < 5


@given(st.floats(-15, 15), st.sampled_from([180, 360]), st.sampled_from([75, 140]))
def test_the_axis_is_found_in_noise_also_for_a_wide_object(offset, span, radius):
    degrees = np.arange(0, span, 0.5)
    ellipses = [*ELLIPSES, (0.5, 0.1, 0.2, 0.3, 0.3, 20)]
    clean = exact_sinogram(ellipses, 180, degrees, radius=radius, centre=89.5 + offset)
    noise = np.random.default_rng(0).normal(0, 0.01 * clean.data.max(), clean.data.shape)
    assert mva.fbp(clean.with_data(clean.data + noise), angles=degrees).centre == pytest.approx(
        89.5 + offset, abs=0.25
    )


def test_uneven_angles_are_weighted():
    degrees = np.r_[np.arange(0, 90, 0.25), np.arange(90, 180, 1.0)]
    result = mva.fbp(exact_sinogram(ELLIPSES, 128, degrees, radius=64), angles=degrees)
    assert mva.compare(mva.shepp_logan(size=128), result.image).correlation > 0.985


def test_projection_matches_the_closed_form():
    found = mva.project(mva.shepp_logan(size=128), views=60)
    expected = exact_sinogram(ELLIPSES, 128, np.arange(0, 180, 3), radius=64).data
    assert np.sqrt(np.mean((found.data - expected) ** 2)) < 0.012 * expected.max()


@pytest.mark.parametrize("slices", [1, 35])
def test_project_then_fbp_returns_to_the_same_grid(slices):
    blobs = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(50, 31, slices)), (3, 2, 0))
    source = image(blobs * np.outer(np.hanning(50), np.hanning(31))[..., None] ** 0.5, (0.8, 1.1, 2))
    result = mva.fbp(mva.project(source)).image
    assert result.grid.matches(source.grid)
    assert np.abs(result.data - source.data).mean() < 0.01 * np.ptp(source.data)


@pytest.mark.pitfall(row=21)
def test_dead_readings_are_repaired_and_bad_geometry_is_refused():
    clean = mva.project(mva.shepp_logan(size=64))
    holed = clean.data.copy()
    holed[20], holed[:, 7] = np.nan, np.inf
    with pytest.warns(mva.MvaWarning, match="interpolated"):
        repaired = mva.fbp(image(holed), angles=(0, 180)).image
    assert np.abs(repaired.data - mva.fbp(clean).image.data).mean() < 0.01
    for angles, cause in ((None, "--angles"), ((0, np.pi), "radians"), ([0, 50, 100], "3 angles")):
        with pytest.raises(mva.InputError, match=cause):
            mva.fbp(image(clean.data), angles=angles)
    for open_beam in (1, 4000):
        with pytest.raises(mva.InputError, match="counts"):
            mva.fbp(image(open_beam * np.exp(-clean.data / 10)), angles=(0, 180))
    lopsided = exact_sinogram([(1, 0.2, 0.5, 0.4, 0.1, 30)], 64, np.arange(0, 180, 2), radius=32)
    with pytest.warns(mva.MvaWarning, match="mirror"):
        mva.fbp(lopsided, angles=(0, 360))


def test_head_is_seeded_and_keeps_its_shape_at_any_spacing(head):
    assert np.array_equal(mva.brain_phantom(spacing_mm=3, seed=1).labels.data, head.labels.data)
    assert head.fractions.data.min() >= 0 and head.fractions.data.sum(axis=3).max() <= 1 + 1e-6
    assert mva.compare(head.labels, head.other_labels).mean_dice < 0.8
    finer = mva.brain_phantom(spacing_mm=1.5, seed=1).mask
    assert finer.data.sum() / 8 == pytest.approx(head.mask.data.sum(), rel=0.01)


@pytest.mark.parametrize(
    ("contrast", "order"), [("t1", [0, 1, 2]), ("t2", [2, 1, 0]), ("pd", [2, 1, 0]), ("flair", [0, 2, 1])]
)
def test_mri_has_its_contrast_bias_and_rayleigh_background(contrast, order, head):
    result = mva.simulate_mri(head.labels, contrast=contrast, noise_percent=2, bias_percent=40)
    assert (
        np.argsort([result.image.data[head.labels.data == label].mean() for label in (1, 2, 3)]).tolist()
        == order
    )
    assert result.image.data[head.labels.data == 0].mean() == pytest.approx(20 * np.sqrt(np.pi / 2), rel=0.01)
    assert np.percentile(result.bias_field.data[head.mask.data > 0], [0, 100]) == pytest.approx(
        [0.8, 1.2], rel=1e-4
    )


@pytest.mark.parametrize("highest", [9, 11])
def test_a_crisp_model_is_merged_into_partial_volumes(highest, cli):
    labels = np.random.default_rng(0).integers(0, highest + 1, (8, 12, 10)).astype(np.uint8)
    mva.write("model.nii", mva.Image(labels, mva.Grid.centred(labels.shape, 0.5)))
    assert "--tissues" in cli("simulate mri model.nii -o scan.nii", 2).err
    plain = "--spacing 1,1,2.5 --noise-percent 0 --bias-percent 0"
    cli(f"simulate mri model.nii --tissues BrainWeb {plain} --fractions truth.nii -o scan.nii")
    truth, scan = mva.read("truth.nii"), mva.read("scan.nii")
    assert truth.volume_names[:3] == ("CSF", "grey matter", "white matter")
    assert np.allclose(
        truth.data[..., 2], (labels == 3).reshape(4, 2, 6, 2, 2, 5).mean(axis=(1, 3, 5)), atol=1e-6
    )
    assert scan.grid.matches(mva.Grid.centred((4, 6, 2), (1, 1, 2.5)))
    assert np.allclose(
        scan.data, mva.simulate_mri(truth, noise_percent=0, bias_percent=0).image.data, atol=0.01
    )


def test_fuzzy_models_may_be_bytes(head):
    fractions = head.mask.with_data(head.fractions.data[..., :3])
    first, second = (
        mva.simulate_mri(each, tissues=[1, 2, 3], noise_percent=0, bias_percent=0).image.data
        for each in (fractions, fractions.with_data(np.rint(255 * fractions.data).astype(np.uint8)))
    )
    assert np.allclose(first, second, atol=5)
