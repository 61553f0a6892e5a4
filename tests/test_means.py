import numpy as np
import pytest
from helpers import image, pose, smooth_warp, world_points
from hypothesis import given
from hypothesis import strategies as st
from populations import fibres
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

import mvatools as mva
from mvatools.core.tensors import components_of, matrices_of

seeds = st.integers(0, 999)


def poses(rng, count, degrees=35):
    return [pose(rng.uniform(-degrees, degrees, 3), rng.normal(0, 40, 3)) for _ in range(count)]


def mean_matrix(matrices, **settings):
    return mva.mean([mva.Linear(each) for each in matrices], **settings).mean.matrix


def test_turns_about_one_line_average_their_angles(cli, report):
    centre = pose([0, 0, 0], [30, -20, 5])
    about = lambda degrees: centre @ pose([0, 0, degrees]) @ np.linalg.inv(centre)  # noqa: E731
    for name, degrees in (("a", 150), ("b", -130)):
        mva.write(f"{name}.tfm", mva.Linear(about(degrees)))
    cli("mean a.tfm b.tfm --weights 3,1 --point 30,-20,5 -o m.tfm --qc m.png")
    assert np.allclose(mva.read_transform("m.tfm").matrix, about(170), atol=1e-6)
    results = report("m.mva.json")["results"]
    assert np.allclose(
        [*results["turns_degrees"], results["spread"], results["spread_mm"]],
        [20, 60, 1200**0.5, 0],
        atol=1e-5,
    )


def test_the_mean_rotation_has_the_least_squared_angles():
    matrices = [pose(each) for each in np.random.default_rng(0).uniform(-45, 45, (9, 3))]
    turns = Rotation.from_matrix(np.array(matrices)[:, :3, :3])
    best = minimize(
        lambda vector: np.square((Rotation.from_rotvec(-vector) * turns).magnitude()).sum(), np.zeros(3)
    )
    assert np.allclose(mean_matrix(matrices)[:3, :3], Rotation.from_rotvec(best.x).as_matrix(), atol=1e-5)


@given(seeds, st.booleans())
def test_linear_means_commute_with_changes_of_frame_and_with_inversion(seed, affine):
    rng = np.random.default_rng(seed)
    matrices = [each @ np.diag([*rng.uniform(0.8, 1.2, 3) ** affine, 1]) for each in poses(rng, 4)]
    before, after = poses(rng, 2, 180)
    before = before @ np.diag([-1, 1, 1, 1])
    mean = mean_matrix(matrices)
    assert np.allclose(
        mean_matrix([after @ each @ before for each in matrices]), after @ mean @ before, atol=1e-6
    )
    assert np.allclose(mean_matrix(np.linalg.inv(matrices)), np.linalg.inv(mean), atol=1e-6)
    assert affine or np.allclose(mean[:3, :3] @ mean[:3, :3].T, np.eye(3))


@given(seeds, st.sampled_from(["log-euclidean", "affine-invariant"]))
def test_tensor_means_commute_with_a_change_of_frame_and_do_not_swell(seed, metric):
    rng, grid = np.random.default_rng(seed), mva.Grid.centred((3, 2, 2))
    roots = rng.normal(size=(4, *grid.shape, 3, 3))
    members = roots @ roots.swapaxes(-1, -2) + 0.05 * np.eye(3)
    frame = poses(rng, 1, 180)[0][:3, :3] * ([1, 2, 0.6] if metric == "affine-invariant" else 2)
    first, second = (
        mva.mean([mva.Tensors(components_of(each), grid) for each in tensors], metric=metric)
        for tensors in (members, frame @ members @ frame.T)
    )
    mean = matrices_of(first.mean.components)
    assert np.allclose(matrices_of(second.mean.components), frame @ mean @ frame.T, atol=2e-3)
    assert np.allclose(first.spread_map.data, second.spread_map.data, atol=1e-3)
    assert np.allclose(np.log(np.linalg.det(mean)), np.log(np.linalg.det(members)).mean(axis=0), atol=1e-3)


@pytest.mark.parametrize("metric", ["log-euclidean", "affine-invariant"])
def test_scaled_tensors_have_the_geometric_mean(metric):
    first = fibres()
    result = mva.mean([first, mva.Tensors(4 * first.components, first.grid)], metric=metric)
    assert np.allclose(result.mean.components, 2 * first.components, atol=1e-8)
    assert result.spread == pytest.approx(3**0.5 * np.log(2), rel=1e-4)


def test_opposite_twists_average_to_no_motion_where_displacements_would_shrink():
    grid = mva.Grid.centred((48, 48), 2)
    x = world_points(grid)
    angles = 0.7 * np.exp(-np.square(x).sum(axis=3, keepdims=True) / (2 * 15**2))
    across = np.cross([0, 0, 1], x)
    warps = [mva.Warp((np.cos(angles) - 1) * x + way * np.sin(angles) * across, grid) for way in (1, -1)]
    result = mva.mean(warps)
    assert np.abs(warps[0].displacement + warps[1].displacement).max() / 2 > 1.4
    assert np.abs(result.mean.displacement).max() < 0.45
    assert np.abs(result.spread_map.data - np.linalg.norm(angles * across, axis=3)[..., 0]).max() < 0.2


def test_linear_starts_count_only_with_total_and_velocities_are_read(cli):
    bend = smooth_warp(mva.Grid.centred((20, 18, 16), 2), 1)
    for name, degrees in (("a", 10), ("b", 30)):
        mva.write(f"{name}.nii", mva.compose([bend, mva.Linear(pose([degrees, 0, 0]))]))
    cli("mean a.nii b.nii -o m.nii --velocity v.nii --qc m.png")
    cli("mean a.nii b.nii -o total.nii --total")
    cli("mean v.nii v.nii -o again.nii")
    for name, degrees in (("m", 0), ("again", 0), ("total", 20)):
        expected = mva.compose([bend, mva.Linear(pose([degrees, 0, 0]))])
        assert np.abs(mva.read_transform(f"{name}.nii").displacement - expected.displacement).max() < 0.02


def test_images_have_the_weighted_mean_of_their_finite_values():
    values = np.random.default_rng(0).normal(size=(3, 5, 6))
    expected = np.average(values, 0, [1, 2, 5])
    expected[0, 0], values[2, 0, 0] = np.average(values[:2, 0, 0], 0, [1, 2]), np.nan
    assert np.allclose(mva.mean(map(image, values), weights=[1, 2, 5]).mean.data, expected, atol=1e-6)


def test_what_has_no_mean_is_refused(cli, head):
    files = {"a.tfm": np.eye(4), "half.tfm": pose([180, 0, 0]), "mirror.tfm": np.diag([-1, 1, 1, 1])}
    for name, matrix in files.items():
        mva.write(name, mva.Linear(matrix))
    for size in (8, 9):
        mva.write(f"w{size}.nii", smooth_warp(mva.Grid.centred((size, 8, 8)), 0.1))
    mva.write("labels.nii", head.labels)
    assert "too differently" in cli("mean a.tfm half.tfm -o m.tfm", 3).err
    for line, cause in {
        "a.tfm mirror.tfm -o m.tfm": "mirror",
        "a.tfm w8.nii -o m.tfm": "different kinds",
        "w8.nii w9.nii -o m.nii": "different grids",
        "labels.nii labels.nii -o m.nii": "label map",
        "a.tfm a.tfm -o m.nii": "must end in",
        "a.tfm a.tfm -o m.tfm --total": "--total",
        "a.tfm a.tfm -o m.tfm --weights 1": "one for each",
        "a.tfm a.tfm -o m.tfm --weights 1,-1": "0 or more",
    }.items():
        assert cause in cli(f"mean {line}", 2).err
