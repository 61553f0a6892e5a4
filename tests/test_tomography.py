"""Fan beams, rings, streaming and emission, against closed forms."""

import h5py
import numpy as np
import PIL.Image
import pytest
from helpers import ellipse_integrals, image
from hypothesis import given
from hypothesis import strategies as st
from scipy import io, ndimage
from skimage.transform import iradon

import mvatools as mva
from mvatools.imaging.shepp_logan import ELLIPSES

DISC = [(0.02, 0.4, 0.4, 0.3, -0.2, 0)]


def sinogram(ellipses, columns, degrees, radius_mm, *, pitch=1.0, centre=None, fan=None, side=1):
    """Exact line integrals, averaged over each column. Fan rays run from the source through the column."""
    centre = (columns - 1) / 2 if centre is None else centre
    t = (np.arange(columns)[:, None, None] + np.linspace(-0.4, 0.4, 5) - centre) * pitch
    theta = np.radians(degrees)[:, None]
    if fan:
        t, theta = fan[0] * t / np.hypot(t, fan[1]), theta - side * np.arctan(t / fan[1])
    return image(ellipse_integrals(ellipses, t / radius_mm, theta).mean(axis=2) * radius_mm, (pitch, 1))


def distances(found, x_mm, y_mm):
    x, y = (np.indices(found.grid.shape).T - (np.array(found.grid.shape) - 1) / 2).T * found.grid.spacing_mm[
        0
    ]
    return np.hypot(x - x_mm, y - y_mm)


@given(
    st.sampled_from([96, 97, 200, 201]),
    st.sampled_from([180, 220, 360]),
    st.floats(0.1, 3),
    st.sampled_from([None, (3, 5), (2, 2)]),
    st.sampled_from([1, -1]),
)
def test_a_disc_reads_its_attenuation_in_any_geometry(columns, span, pitch, shape, turning):
    fan = shape and tuple(each * columns * pitch for each in shape)
    radius, degrees = (
        0.42 * columns * pitch * (fan[0] / fan[1] if fan else 1),
        20 + turning * np.arange(0, span, 1.0),
    )
    scan = sinogram(DISC, columns, degrees, radius, pitch=pitch, fan=fan)
    result = mva.fbp(scan, angles=degrees, fan_mm=fan)
    away = distances(result.image, 0.3 * radius, -0.2 * radius) / radius
    assert result.method == ("fourier" if columns > 128 else "direct")
    assert result.image.data[away < 0.3].mean() == pytest.approx(0.02, rel=0.005)
    assert np.mean((result.image.data > 0.01) != (away < 0.4)) < 0.003
    assert abs(mva.fbp(scan, angles=degrees, fan_mm=fan, hu=0.02).image.data[away < 0.3].mean()) < 5


@pytest.mark.parametrize("columns", [101, 255])
def test_the_error_is_no_larger_than_scikit_images(columns):
    degrees, truth = np.arange(0, 180, 0.5), mva.shepp_logan(size=columns).data
    scan = sinogram(ELLIPSES, columns, degrees, columns / 2)
    ours, theirs = mva.fbp(scan, angles=degrees).image.data, iradon(scan.data, degrees)[::-1].T
    assert np.std(ours - truth) < 1.001 * np.std(theirs - truth)
    assert np.abs(ours - theirs).mean() < 0.003


@given(st.floats(-12, 12), st.sampled_from([200, 360]), st.sampled_from([None, (400, 700)]))
def test_the_axis_is_found_from_noisy_counts(offset, span, fan):
    degrees, radius = np.arange(0, span, 0.75), 40 if fan else 70
    clean = sinogram(
        [*ELLIPSES, (0.5, 0.1, 0.2, 0.3, 0.3, 20)], 180, degrees, radius, centre=89.5 + offset, fan=fan
    ).data
    counts = image(np.random.default_rng(0).poisson(5000 * np.exp(-2 * clean / clean.max())))
    assert mva.fbp(counts, angles=degrees, fan_mm=fan, flats="auto").centre == pytest.approx(
        89.5 + offset, abs=0.25
    )


def test_a_source_on_the_other_side_is_noticed():
    degrees, settings = np.arange(0, 360.0), {"angles": (0, 360), "fan_mm": (200, 400)}
    usual = mva.fbp(sinogram(ELLIPSES, 160, degrees, 36, fan=(200, 400)), **settings).image
    with pytest.warns(mva.MvaWarning, match="other side"):
        other = mva.fbp(sinogram(ELLIPSES, 160, degrees, 36, fan=(200, 400), side=-1), **settings).image
    assert mva.compare(usual, other).correlation > 0.995


@pytest.mark.parametrize("fan", [None, (600, 900)])
def test_a_full_turn_on_an_offset_detector_sees_twice_as_far(fan):
    degrees, size = np.arange(0, 360, 0.5), 60 if fan else 90
    scan = sinogram([(0.02, 1, 1, 0, 0, 0)], 140, degrees, size, centre=30.3, fan=fan)
    found = mva.fbp(scan, angles=degrees, centre=30.3, fan_mm=fan).image
    assert np.abs(found.data[distances(found, 0, 0) < 0.7 * size] / 0.02 - 1).max() < 0.01


def test_an_object_wider_than_the_detector_has_no_bright_rim():
    found = mva.fbp(sinogram([(1, 1, 1, 0, 0, 0)], 150, np.arange(180), 90), angles=(0, 180)).image
    assert np.abs(found.data[distances(found, 0, 0) < 72] - 1).max() < 0.25


def test_fan_projection_matches_the_closed_form_and_records_itself(cli):
    mva.write("section.nii", section := mva.shepp_logan(size=128))
    cli("project section.nii --fan 300,600 --views 300 -o fan.nii")
    cli("fbp fan.nii -o back.nii")
    found = mva.read("fan.nii")
    expected = sinogram(ELLIPSES, len(found.data), np.arange(300) * 1.2, 64, pitch=2, fan=(300, 600)).data
    assert np.sqrt(np.mean((found.data - expected) ** 2)) < 0.012 * expected.max()
    assert (
        mva.read("back.nii").grid.matches(section.grid)
        and mva.compare(section, mva.read("back.nii")).correlation > 0.97
    )


def test_rings_are_removed_and_the_rest_is_kept():
    rng, clean = np.random.default_rng(0), sinogram(ELLIPSES, 200, np.arange(0, 180, 0.5), 95).data
    clean = clean + rng.normal(0, 0.02, clean.shape)
    striped = clean + rng.normal(0, 1, (200, 1)) * (rng.random((200, 1)) < 0.15)
    striped[70] = 3  # a dead pixel
    truth, ringed, mended, spared = (
        mva.fbp(image(each), angles=(0, 180), centre=99.5, rings=rings).image.data
        for each, rings in ((clean, False), (striped, False), (striped, True), (clean, True))
    )
    assert (
        np.std(mended - truth) < 0.2 * np.std(ringed - truth) and np.std(spared - truth) < 0.03 * truth.std()
    )


def test_ring_removal_keeps_a_tube_and_a_rod_on_the_axis():
    tube = sinogram(
        [(1, 0.8, 0.8, 0, 0, 0), (-0.7, 0.7, 0.7, 0, 0, 0), (1, 0.05, 0.05, 0, 0, 0)],
        200,
        np.arange(180),
        95,
        centre=101.3,
    ).data
    scan = image(tube + np.random.default_rng(0).normal(0, 0.2, tube.shape))
    plain, mended = (
        mva.fbp(scan, angles=(0, 180), centre=101.3, rings=each).image.data for each in (False, True)
    )
    assert np.std(mended - plain) < 0.03 * plain.std() and mended[99, 99] == pytest.approx(1.3, rel=0.1)


@pytest.fixture
def volume():
    """Line integrals of 37 unlike slices."""
    return sinogram(DISC, 130, np.arange(0, 180, 3), 60).data.astype(np.float32)[..., None] * np.linspace(
        0.5, 1.5, 37, dtype=np.float32
    )


def test_every_form_of_a_stack_gives_the_same_slices(volume, cli, monkeypatch, tmp_path):
    expected = mva.fbp(image(volume), angles=(0, 180)).image.data
    monkeypatch.setattr("mvatools.core.stack._SLAB_VOXELS", 40_000)
    monkeypatch.setattr("mvatools.imaging.reconstruction._SAMPLE_VOXELS", 40_000)
    beam, dark = np.random.default_rng(0).uniform(900, 1100, (130, 1, 37)), np.full((130, 2, 37), 50.0)
    counts = (beam * np.exp(-volume) + 50).astype(np.float32)
    arrays = {
        "a.nii.gz": volume,
        "counts.nii": counts,
        "flat.nii": beam + 50,
        "dark.nii": dark,
        "shots.nii": counts.transpose(0, 2, 1),
    }
    for name, each in arrays.items():
        mva.write(name, image(each))
    with pytest.warns(mva.MvaWarning, match="values only"):
        mva.write("a.tif", image(volume))
    (tmp_path / "pages").mkdir()
    for number, page in enumerate(volume.T):
        PIL.Image.fromarray(page).save(f"pages/{number}.tif")
    io.savemat("a.mat", {"R": volume, "theta": np.arange(0, 180, 3)})
    with h5py.File("a.h5", "w") as file:
        for key, each in (("data", counts), ("data_white", beam + 50), ("data_dark", dark)):
            file[f"exchange/{key}"] = each.transpose(1, 2, 0)
    levels = "--flats flat.nii --darks dark.nii"
    for source in (
        "a.nii.gz",
        "a.tif",
        "pages",
        "a.mat",
        "a.h5",
        f"counts.nii {levels}",
        f"shots.nii --radiographs {levels}",
    ):
        cli(f"fbp {source} --angles 0:180 --centre 64.5 -o whole.nii.gz")
        cli(f"fbp {source} --angles 0:180 --slices 30:35 --pixel-size 1 -o part.tif")
        assert np.allclose(mva.read("whole.nii.gz").data, expected, atol=2e-4), source
        assert np.allclose(mva.read("part.tif").data, expected[..., 30:35], atol=2e-4), source
    assert mva.read("part.tif").grid.spacing_known


def test_a_stack_is_never_held_whole(volume, tmp_path, monkeypatch):
    monkeypatch.setattr("mvatools.core.stack._SLAB_VOXELS", 40_000)
    monkeypatch.setattr("mvatools.imaging.reconstruction._SAMPLE_VOXELS", 40_000)
    whole, sizes = mva.Stack.of(image(volume)), []
    watched = mva.Stack(
        whole.grid, lambda first, stop: (sizes.append(stop - first), whole.read(first, stop))[1]
    )
    mva.set_threads(2)
    try:
        mva.write(tmp_path / "out.nii.gz", mva.fbp(watched, angles=(0, 180)).image)
    finally:
        mva.set_threads(None)
    assert max(sizes) <= 5 and mva.read(tmp_path / "out.nii.gz").grid.shape == (130, 130, 37)


def test_a_stack_that_ends_early_leaves_no_output(volume, cli, monkeypatch, tmp_path):
    monkeypatch.setattr("mvatools.imaging.reconstruction._SAMPLE_VOXELS", 40_000)
    for name in ("cut.nii", "cut.nii.gz"):
        mva.write(name, image(volume))
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-3000])
        assert "truncated" in cli(f"fbp {name} --angles 0:180 -o out.nii", 2).err
        assert not list(tmp_path.glob("*out*"))


def test_the_courses_correlations():
    y, x = np.mgrid[-1:1:128j, -1:1:128j]
    parts = [
        (1, 0, 0, 0.7, 0.9),
        (-0.7, -0.3, 0, 0.18, 0.4),
        (-0.7, 0.3, 0, 0.18, 0.4),
        (0.5, 0, -0.55, 0.06, 0.06),
    ]
    phantom = image(
        sum(value * (((x - u) / a) ** 2 + ((y - v) / b) ** 2 <= 1) for value, u, v, a, b in parts)
    )
    clean = mva.project(phantom, views=180)
    noise = np.random.default_rng(0).normal(0, 0.02 * clean.data.max(), clean.data.shape)
    noisy = mva.Image(clean.data + noise, clean.grid, acquisition=clean.acquisition)
    assert mva.compare(phantom, mva.fbp(clean).image).correlation > 0.99
    assert mva.compare(phantom, mva.fbp(noisy).image).correlation > 0.97


@given(
    st.integers(2, 60), st.integers(2, 60), st.sampled_from([1, 5, 33]), st.floats(-5, 5), st.integers(0, 99)
)
def test_the_projector_and_its_adjoint_agree(width, height, slices, offset, seed):
    rng = np.random.default_rng(seed)
    projector = mva.Projector(
        mva.Grid.centred((width, height, slices), 0.7), 50, rng.uniform(-400, 400, 20), 24.5 + offset
    )
    x, y = rng.random((slices, height, width), np.float32), rng.random((slices, 20, 50), np.float32)
    forward, backward = (
        (projector.forward(x) * y).sum(dtype=float),
        (x * projector.adjoint(y)).sum(dtype=float),
    )
    assert forward == pytest.approx(backward, rel=1e-5)


@pytest.fixture(scope="module")
def activity():
    section = mva.shepp_logan(size=96, spacing_mm=2)
    return section.with_data(ndimage.gaussian_filter(section.data, 1))


def projected(found, sinogram):
    scan = sinogram.acquisition
    return (
        mva.Projector(found.grid, len(sinogram.data), scan.angles_degrees, scan.centre)
        .forward(found.data.T[None])[0]
        .T
    )


def counted(activity, total, survival=1):
    """Poisson counts, and the activity in their units."""
    clean = mva.project(activity)
    gain = total / (clean.data * survival).sum()
    counts = np.random.default_rng(0).poisson(gain * clean.data * survival)
    return mva.Image(counts, clean.grid, acquisition=clean.acquisition), activity.with_data(
        gain * activity.data
    )


@pytest.mark.parametrize("total", [2e4, 1e6])
def test_mlem_climbs_keeps_the_counts_beats_fbp_and_stops_near_its_best(total, activity):
    counts, truth = counted(activity, total)
    result, long = mva.mlem(counts), mva.mlem(counts, iterations=150)
    assert np.diff(long.log_likelihood).min() > 0 and result.image.data.min() >= 0
    assert projected(result.image, counts).sum() == pytest.approx(counts.data.sum(), rel=1e-3)
    assert result.expected_counts == pytest.approx(counts.data.sum(), rel=1e-5)
    errors = [mva.compare(truth, mva.mlem(counts, iterations=each).image).rmse for each in (4, 8, 16, 32, 64)]
    ours = mva.compare(truth, result.image).rmse
    assert ours < 1.12 * min(errors)
    assert ours < min(
        mva.compare(truth, mva.fbp(counts, filter=each).image).rmse for each in ("ramp", "hann")
    )


def test_subsets_reach_the_same_picture_sooner(activity):
    counts, _ = counted(activity, 1e7)
    plain, ordered = mva.mlem(counts, iterations=24), mva.mlem(counts, iterations=3, subsets=8)
    assert mva.compare(plain.image, ordered.image).correlation > 0.999


def test_attenuation_is_undone(activity):
    body = activity.with_data(0.0096 * ndimage.binary_fill_holes(activity.data > 0.1))
    counts, truth = counted(activity, 1e7, np.exp(-projected(body, mva.project(activity))))
    corrected, plain = (mva.mlem(counts, attenuation=each, iterations=40).image for each in (body, None))
    assert (
        corrected.data.sum() == pytest.approx(truth.data.sum(), rel=0.01)
        and plain.data.sum() < 0.4 * truth.data.sum()
    )
    assert mva.compare(truth, corrected).correlation > 0.99
    bare, anywhere = (
        mva.Image(counts.data, counts.grid),
        mva.Image(body.data, mva.Grid((96, 96), np.diag([2, 2, 1, 1.0]))),
    )
    with pytest.warns(mva.MvaWarning, match="another grid"):
        found = mva.mlem(bare, angles=(0, 180), attenuation=anywhere, iterations=3).image
    assert found.data.sum() == pytest.approx(
        mva.mlem(counts, attenuation=body, iterations=3).image.data.sum(), rel=0.01
    )
    with pytest.raises(mva.InputError, match="per mm"):
        mva.mlem(counts, attenuation=body.with_data(10 * body.data))
    with pytest.raises(mva.InputError, match="never negative"):
        mva.mlem(counts.with_data(counts.data - 1), angles=(0, 180))


@pytest.mark.filterwarnings("ignore:The views cover only")
def test_the_real_fan_beam_disc_measures_70_mm(data):
    result = mva.fbp(mva.read(data / "tomo/htc2022_tb_90deg.mat"))
    found, steps = result.image, np.arange(-50, 50, 0.1)
    middle = np.array(ndimage.center_of_mass(found.data.clip(min=0)))
    for angle in np.radians([95, 120, 145]):
        along = np.array([[np.cos(angle)], [np.sin(angle)]]) / found.grid.spacing_mm[0]
        slopes = ndimage.gaussian_filter1d(
            ndimage.map_coordinates(found.data, middle[:, None] + along * steps, order=1), 3, order=1
        )
        first, last = np.where((steps < -25), slopes, 0).argmax(), np.where((steps > 25), slopes, 0).argmin()
        assert steps[last] - steps[first] == pytest.approx(70, abs=1)


@pytest.mark.filterwarnings("ignore:Opposite views")
def test_views_that_contradict_their_geometry_are_questioned():
    half, full = (sinogram(DISC, 100, np.arange(0, span, span / 120), 45) for span in (180, 360))
    for scan, settings, cause in (
        (full, {"angles": (0, 180)}, "--angles"),
        (half, {"angles": (0, 360)}, "--angles"),
        (half, {"angles": (0, 180), "centre": 7.3}, "near column 49.5"),
        (image(half.data.T), {"angles": (0, 180)}, "axes"),
        (half, {"angles": (0, 180), "hu": 0.2}, "per cm"),
    ):
        with pytest.warns(mva.MvaWarning, match=cause):
            mva.fbp(scan, **settings)
    wide = image(1000 * np.exp(-sinogram([(0.02, 1, 1, 0, 0, 0)], 100, np.arange(180), 60).data))
    for scan, levels, cause in (
        (wide, {"flats": "auto"}, "both ends"),
        (half, {"flats": 1}, "already"),
        (wide, {"flats": 10, "darks": 1000}, "swapped"),
    ):
        with pytest.raises(mva.InputError, match=cause):
            mva.fbp(scan, angles=(0, 180), **levels)


@given(st.floats(30, 45))
def test_the_axis_of_an_offset_detector_is_found(centre):
    degrees = np.arange(0, 360.0)
    assert mva.fbp(
        sinogram(ELLIPSES, 120, degrees, 80, centre=centre), angles=degrees
    ).centre == pytest.approx(centre, abs=0.25)


def test_too_many_subsets_for_the_counts_are_cut_down(activity):
    counts, truth = counted(activity, 3000)
    with pytest.warns(mva.MvaWarning, match="too few for --subsets"):
        result = mva.mlem(counts, subsets=30)
    assert result.image.data.sum() == pytest.approx(truth.data.sum(), rel=0.05)
