import nibabel
import numpy as np
import pytest
from helpers import image, moved, pose, world_points
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erf

import mvatools as mva

TISSUES = (1, 2, 3)


@pytest.mark.parametrize(("label", "spacing", "tolerance"), [(3, 1, 0.03), (2, 2, 0.1)])
def test_a_planar_front_has_the_closed_form_speed(label, spacing, tolerance):
    tissue = image(np.full((700, 2, 2), label), spacing)
    start = tissue.with_data(np.indices(tissue.grid.shape)[0] < 5)
    result = mva.tumour(tissue, start=start, tissues=TISSUES, days=2000, diffusion=0.25, rho=0.05, every=500)
    fronts = result.density.data[:, 0, 0].sum(axis=0) * spacing
    expected = 2 * np.sqrt(0.25 * (1 if label == 3 else 0.1) * 0.05)
    assert (fronts[3] - fronts[2]) / 500 == pytest.approx(expected, rel=tolerance)


def test_diffusion_keeps_the_mass_and_spreads_as_2dt():
    tissue = image(np.full((61, 41, 31), 3), (1, 1.5, 2))
    early, late = (
        mva.tumour(tissue, point=(0, 0, 0), tissues=TISSUES, days=days, diffusion=0.2, rho=0)
        for days in (0, 60)
    )
    assert late.course[-1].mass_ml == pytest.approx(early.course[-1].mass_ml, rel=1e-5)
    squares = world_points(tissue.grid) ** 2
    before, after = (np.average(squares, (0, 1, 2), each.density.data) for each in (early, late))
    assert after - before == pytest.approx([2 * 0.2 * 60] * 3, rel=0.005)


def test_growth_without_diffusion_is_logistic():
    tissue = image(np.full((3, 3, 3), 2))
    found = mva.tumour(
        tissue, start=tissue.with_data(np.full((3, 3, 3), 0.01)), tissues=TISSUES, diffusion=0, rho=0.02
    )
    assert np.allclose(found.density.data, 1 / (1 + 99 * np.exp(-0.02 * 300)), rtol=1e-4)


@given(st.floats(0.05, 1), st.floats(0, 0.1))
def test_density_stays_in_range_and_never_crosses_csf(diffusion, rho):
    labels = np.random.default_rng(0).integers(2, 4, (21, 12, 12))
    labels[11] = 1
    density = mva.tumour(
        image(labels), point=(0, 0, 0), tissues=TISSUES, days=100, diffusion=diffusion, rho=rho
    ).density.data
    assert 0 <= density.min() < density.max() <= 1 and not density[11:].any()


def test_a_point_outside_tissue_is_refused_with_one_that_works(head):
    with pytest.raises(mva.InputError, match="nearest") as refusal:
        mva.tumour(head.labels, point=(85, 0, 0))
    point = [float(each) for each in str(refusal.value).split(" is ")[-1].split()[0].split(",")]
    assert mva.tumour(head.labels, point=point, days=10).density.data.any()


def test_fractions_and_other_numberings_give_the_same_growth(head):
    grow = lambda tissue, **more: mva.tumour(tissue, point=(25, -25, 25), **more).density  # noqa: E731
    renumbered = head.labels.with_data(np.array([0, 3, 1, 2, 0, 0])[head.labels.data])
    assert np.array_equal(grow(renumbered, tissues=(3, 1, 2)).data, grow(head.labels).data)
    assert mva.compare(grow(head.labels), grow(head.fractions)).correlation > 0.98


def test_absurd_jobs_are_refused_before_allocating(head):
    for settings in ({"days": 1e9}, {"diffusion": 1e5}, {"every": 1e-6}, {"rho": 1e4}):
        with pytest.raises(mva.InputError):
            mva.tumour(head.labels, point=(25, -25, 25), **settings)


def uniform_tensors(matrix, grid):
    return mva.Tensors(np.broadcast_to(matrix[np.tril_indices(3)], (*grid.shape3, 6)), grid)


def oblique(degrees, eigenvalues=(2.4, 0.4, 0.2)):
    axes = pose(degrees)[:3, :3]
    return axes @ np.diag(eigenvalues) @ axes.T


def test_the_spread_under_an_oblique_tensor_is_the_gaussian_of_covariance_2dt():
    tissue, shape = (
        moved(image(np.full((41, 37, 33), 3), (1.4, 1.6, 1.8)), pose([20, 0, 35])),
        oblique([10, 40, -25]),
    )
    places = world_points(tissue.grid)

    def gaussian(covariance):
        form = np.einsum("...i,ij,...j", places, np.linalg.inv(covariance), places)
        return 27 * np.exp(-form / 2) / np.linalg.det(covariance) ** 0.5

    start, exact, errors = gaussian(9 * np.eye(3)), gaussian(9 * np.eye(3) + 2 * 0.2 * 25 * shape), []
    settings = {"tissues": TISSUES, "days": 25, "diffusion": 0.2, "rho": 0}
    for spacing in (None, 0.9):
        tensors = uniform_tensors(1e-3 * shape, tissue.grid)
        result = mva.tumour(
            tissue, start=tissue.with_data(start), tensors=tensors, spacing_mm=spacing, **settings
        )
        assert result.course[-1].mass_ml == pytest.approx(result.course[0].mass_ml, rel=1e-5)
        errors.append(np.abs(result.density.data - exact).max() / exact.max())
        if spacing is None:
            spread = np.cov(places.reshape(-1, 3).T, aweights=result.density.data.ravel(), ddof=0)
            assert spread - 9 * np.eye(3) == pytest.approx(10 * shape, abs=0.02)
    assert max(errors) < 0.04


def test_the_error_falls_as_the_grid_is_refined():
    tissue = image(np.full((15, 15, 15), 3), 2)
    settings = {"point": (0, 0, 0), "tissues": TISSUES, "days": 20, "diffusion": 0.2, "rho": 0}
    profile = np.diff(erf((np.arange(16) - 7.5) * 2 / 18**0.5)) * (np.pi / 2) ** 0.5 / 2
    errors = [
        np.abs(
            mva.tumour(tissue, spacing_mm=mm, **settings).density.data
            - np.einsum("i,j,k", profile, profile, profile)
        ).max()
        for mm in (2, 1, 0.5)
    ]
    assert errors[0] > errors[1] > 3 * errors[2]


@given(st.integers(0, 99), st.floats(0, 0.1))
def test_wild_tensors_keep_the_range_and_never_cross_a_diagonal_sulcus(seed, rho):
    sums = np.indices((12, 12, 10)).sum(axis=0)
    tissue, roots = (
        image(np.where(sums == 18, 1, 3)),
        np.random.default_rng(seed).normal(size=(12, 12, 10, 3, 3)),
    )
    tensors = mva.Tensors((roots @ roots.swapaxes(3, 4))[(..., *np.tril_indices(3))], tissue.grid)
    start = tissue.with_data((sums < 18) & (sums % 2 == 0))
    result = mva.tumour(
        tissue, start=start, tissues=TISSUES, tensors=tensors, days=10, diffusion=0.5, rho=rho
    )
    assert 0 <= result.density.data.min() < result.density.data.max() <= 1
    assert not result.density.data[sums >= 18].any()
    assert result.course[-1].mass_ml >= result.course[0].mass_ml * (1 - 1e-5)


@pytest.mark.parametrize("flip", [1, -1])
def test_each_tool_s_tensors_mean_the_same_in_the_world(flip, tmp_path):
    world, turn = oblique([10, 40, -25]), pose([15, -20, 30]) @ np.diag([flip, 1, 1, 1])
    local, affine = turn[:3, :3].T @ world @ turn[:3, :3], turn @ np.diag([1, 2, 3, 1])
    radiological = local * np.outer([-flip, 1, 1], [-flip, 1, 1])
    stored = {
        "dipy": local[[0, 0, 1, 0, 1, 2], [0, 1, 1, 2, 2, 2]],
        "fsl": radiological[[0, 0, 0, 1, 1, 2], [0, 1, 2, 1, 2, 2]],
        "mrtrix": world[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]],
    }
    for order, components in (stored | {None: stored["dipy"][None]}).items():
        file = nibabel.Nifti1Image(np.broadcast_to(components, (2, 2, 2, *components.shape)), affine)
        file.header["intent_code"] = 0 if order else 1005
        nibabel.save(file, tmp_path / f"{order}.nii")
        found = mva.read_tensors(tmp_path / f"{order}.nii", order=order).components[0, 0, 0]
        assert found == pytest.approx(world[np.tril_indices(3)], abs=1e-5)
    with pytest.raises(mva.InputError, match="--tensor-order"):
        mva.read_tensors(tmp_path / "fsl.nii")


def test_a_sulcus_thinner_than_a_voxel_stops_the_cells():
    csf = np.zeros((20, 6, 6))
    csf[12], csf[13] = 0.25, 0.2
    fractions = image(np.stack([csf, 0 * csf, 1 - csf], 3), 2)
    density = mva.tumour(fractions, point=(-5, 0, 0), tissues=TISSUES, days=600).density.data
    assert density[11].min() > 0.5 and not density[13:].any()


def test_a_resection_removes_cells_and_the_rest_grow_back_around_it():
    tissue = image(np.full((31, 31, 31), 3), 2)
    cavity = tissue.with_data(np.linalg.norm(world_points(tissue.grid), axis=3) < 12)
    grow = lambda **more: mva.tumour(tissue, point=(0, 0, 0), tissues=TISSUES, days=450, every=150, **more)  # noqa: E731
    plain, resected = grow(), grow(cavity=cavity, cavity_day=300)
    assert np.array_equal(resected.density.data[..., 0], plain.density.data[..., 0])
    assert np.array_equal(resected.density.data[..., 1], plain.density.data[..., 1] * ~cavity.data)
    assert not resected.density.data[cavity.data, 2].any()
    assert resected.course[2].mass_ml < resected.course[3].mass_ml < plain.course[3].mass_ml
    outlines = plain.outlines().data[..., 2]
    assert np.count_nonzero(outlines == 2) * 0.008 == pytest.approx(plain.course[3].core_ml)


def test_mass_effect_is_that_of_a_swelling_in_a_rigid_ball():
    grid = mva.Grid.centred((44,) * 3, 2)
    places = world_points(grid)
    radii = np.linalg.norm(places, axis=3)
    tissue, inner = mva.Image(3 * (radii < 40), grid), radii < 14
    start = tissue.with_data(1e-3 * inner)
    result = mva.tumour(tissue, start=start, tissues=TISSUES, diffusion=0, rho=0.1)
    shell, volume = (radii > 18) & (radii < 32), 8 * inner.sum()
    outward = 0.1 * (1.45 / 0.55) / 3 * volume / (4 * np.pi) * (1 / radii**2 - radii / 40**3)
    found = -(result.mass_effect(0.1).displacement * places).sum(axis=3) / radii
    assert found[shell].mean() == pytest.approx(outward[shell].mean(), rel=0.06)


def test_a_scan_is_not_taken_for_tissue_labels():
    scan = image(np.random.default_rng(0).integers(0, 200, (20, 20, 20)), 2)
    with pytest.raises(mva.InputError, match="looks like a scan"):
        mva.tumour(scan, point=(0, 0, 0), tissues=np.array([1, 2, 3]))


def test_a_cavity_that_misses_the_tumour_gets_a_warning():
    tissue = image(np.full((40, 12, 12), 3), 2)
    cavity = tissue.with_data(world_points(tissue.grid)[..., 0] > 34)
    with pytest.warns(mva.MvaWarning, match="holds no cells"):
        mva.tumour(tissue, point=(-30, 0, 0), tissues=(1, 2, 3), days=40, cavity=cavity, cavity_day=20)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("tumour t.nii --point 0,0,0 --anisotropy 2", "needs --tensors"),
        ("tumour t.nii --point 0,0,0 --tensor-order fsl", "needs --tensors"),
        ("tumour t.nii --point 0,0,0 --swelling 0.5", "needs --mass-effect"),
        ("tumour-fit t.nii --scan 0,t.nii,t.nii --core-labels 1", "needs a label map"),
        ("tumour-fit t.nii --scan 2020-01-31,t.nii,t.nii", "not a date"),
        ("elastic t.nii --gravity 0,0,-9 --reach 3", "need --image"),
        ("eikonal t.nii --point 0,0,0 --tensor-order fsl", "needs --fibres"),
    ],
)
def test_options_that_could_not_act_are_refused(cli, command, cause):
    mva.write("t.nii", image(np.full((8, 8, 8), 3), 2))
    assert cause in cli(f"{command} -o out.nii", status=2).err
