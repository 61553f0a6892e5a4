from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
from helpers import moved, pose, world_points
from hypothesis import given
from hypothesis import strategies as st
from populations import GRADIENTS, fibres, signals
from scipy.spatial.transform import Rotation

import mvatools as mva
from mvatools.core.tensors import components_of, matrices_of
from mvatools.transforms import symmetric

METRICS = ["log-euclidean", "affine-invariant"]
FIT = "tensor fit dwi.nii.gz -o out.nii"


def uniform(matrix, grid):
    return mva.Tensors(np.broadcast_to(components_of(matrix), (*grid.shape3, 6)), grid)


def fitted(dwi, gradients=GRADIENTS, **settings):
    return mva.tensor_fit(dwi, gradients[:, 3], gradients[:, :3], bvec_frame="mrtrix", **settings)


@given(
    st.lists(st.sampled_from([1, 1 + 1e-7, 1.0001, 0.3, 0.01, 5]), min_size=3, max_size=3), st.integers(0, 99)
)
def test_logarithm_is_exact_at_equal_eigenvalues_too(values, seed):
    turn = Rotation.random(random_state=seed).as_matrix()
    matrix, logarithm = (components_of(turn * each @ turn.T)[None] for each in (values, np.log(values)))
    assert np.allclose(symmetric.mapped(matrix, symmetric.LOG), logarithm, atol=5e-5)
    assert np.allclose(symmetric.mapped(logarithm, symmetric.EXP), matrix, atol=1e-5)


def test_maps_have_their_closed_forms():
    turn = pose([20, 30, 40])[:3, :3]
    maps = mva.tensor_maps(uniform(turn * [3e-3, 1e-3, 1e-3] @ turn.T, mva.Grid.centred((2, 3, 4))))
    assert np.allclose(maps.fa.data, 2 / np.sqrt(11)) and np.allclose(maps.md.data, 5e-3 / 3)
    assert np.allclose(np.abs(maps.direction.data @ turn[:, 0]), 1)
    assert np.allclose(maps.eigenvalues.data, [3e-3, 1e-3, 1e-3])


def test_fa_matches_the_reference_also_when_fitted(data):
    tensors, fa = (
        mva.read_tensors(data / "brain/glioma/dti_tensor.nii.gz"),
        mva.read(data / "brain/glioma/dti_fa.nii.gz"),
    )
    for maps in (mva.tensor_maps(tensors), fitted(signals(tensors)).maps):
        assert np.abs(maps.fa.data - fa.data).max() < 1e-5
        assert (maps.voxels, maps.not_positive_definite) == (57_098, 634)
    with pytest.warns(mva.MvaWarning, match="y reversed"):
        fitted(signals(tensors), GRADIENTS * [1, -1, 1, 1])


def test_fit_leaves_out_air_gaps_and_trace_images():
    truth, rng = fibres(), np.random.default_rng(0)
    clean, inside = signals(truth), truth.components.any(axis=3)
    values = np.hypot(*(rng.normal(0, 10, (2, *clean.data.shape)) + np.array([clean.data, 0 * clean.data])))
    values[10, 9, 8, 3] = np.nan
    with pytest.warns(mva.MvaWarning, match="no direction"):
        fit = fitted(
            clean.with_data(np.concatenate([values, values[..., :1]], 3)), np.r_[GRADIENTS, [[0, 0, 0, 1000]]]
        )
    assert fit.tensors.components[~inside].any(axis=1).mean() < 0.005
    errors = (fit.tensors.components - truth.components)[inside]
    assert errors.std() < 4e-5 and np.abs(errors.mean(axis=0)).max() < 5e-6 and np.abs(errors).max() < 3e-4


def test_gradients_of_another_series_fail_the_check():
    with pytest.raises(mva.ResultError, match="do not explain"):
        fitted(signals(fibres()), GRADIENTS[::-1])


@pytest.mark.parametrize("metric", METRICS)
def test_crossing_fibres_do_not_swell(metric):
    grid = mva.Grid.centred((8, 6, 5), 2)
    turns = Rotation.random(grid.size, random_state=0).as_matrix().reshape(*grid.shape, 3, 3)
    tensors = mva.Tensors(components_of(turns * [8, 1, 0.125] @ turns.swapaxes(3, 4)), grid)
    tensors.components[:2] = 0
    smooth = mva.tensor_smooth(tensors, scale_mm=2, metric=metric)
    assert not smooth.components[:2].any() and mva.tensor_maps(smooth).median_fa < 0.5
    for found in (
        smooth,
        *(mva.tensor_resample(tensors, spacing_mm=each, metric=metric) for each in (1.3, 3)),
    ):
        assert np.allclose(np.linalg.det(matrices_of(found.present()[1])), 1, atol=1e-4)


def test_affine_invariant_interpolation_follows_the_geodesic():
    from scipy.linalg import fractional_matrix_power as power

    roots = np.random.default_rng(1).normal(size=(2, 3, 3))
    a, b = roots @ roots.swapaxes(1, 2) + 0.05 * np.eye(3)
    pair = mva.Tensors(components_of(np.array([a, b])).reshape(2, 1, 1, 6), mva.Grid((2, 1, 1), np.eye(4)))
    found = mva.tensor_resample(
        pair, like=mva.Grid((1, 1, 1), pose([0, 0, 0], [0.3, 0, 0])), metric=METRICS[1]
    )
    expected = power(a, 0.5) @ power(power(a, -0.5) @ b @ power(a, -0.5), 0.3) @ power(a, 0.5)
    assert np.allclose(matrices_of(found.components), expected, atol=1e-3)


@pytest.mark.parametrize("order", ["ants", "dipy", "fsl", "mrtrix"])
def test_a_rotated_image_keeps_its_directions_in_the_world(order, cli):
    turn, source = pose([25, -40, 70], [4, 0, -3]), replace(fibres(), order=order)
    mva.write("t.nii", source)
    mva.write("turn.tfm", mva.Linear(np.linalg.inv(turn)))
    mva.write("like.nii", moved(mva.reorient(mva.Image(source.components[..., 0], source.grid), "LSA"), turn))
    line = "apply t.nii -t turn.tfm --like like.nii -o out.nii"
    if order != "ants":
        assert "--tensor-order" in cli(line, 2).err
    for options in ("", "--interp nearest", "--metric affine-invariant"):
        cli(f"{line} --tensor-order {order} {options}")
        found = mva.read_tensors("out.nii", order=order)
        back = mva.reorient(moved(mva.Image(found.components, found.grid), np.linalg.inv(turn)), "RAS").data
        expected = turn[:3, :3] @ matrices_of(source.components) @ turn[:3, :3].T
        assert np.allclose(matrices_of(back), expected, atol=1e-7)


def test_a_warp_carries_the_main_axis_and_keeps_the_eigenvalues():
    grid, turn = mva.Grid.centred((12, 10, 8), (1, 2, 3)), pose([10, 20, 30])[:3, :3]
    x = world_points(grid)
    warp = mva.Warp(np.stack([0.02 * x[..., 1] ** 2, 0 * x[..., 0], 0.1 * x[..., 0]], 3), grid)
    maps = mva.tensor_maps(mva.apply_to_tensors(uniform(turn * [3, 2, 1] @ turn.T, grid), warp).tensors)
    slopes = np.eye(3) + np.array([[0, 0.04 * x[5, 7, 4, 1], 0], [0, 0, 0], [0.1, 0, 0]])
    axis = np.linalg.solve(slopes, turn[:, 0])
    assert abs(maps.direction.data[5, 7, 4] @ axis) == pytest.approx(np.linalg.norm(axis), rel=1e-5)
    assert np.allclose(maps.eigenvalues.data[5, 7, 4], [3, 2, 1], atol=1e-4)


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("ants", [9, 1, 8, 2, 3, 7]),
        ("dipy", [9, 1, 8, 2, 3, 7]),
        ("fsl", [9, -1, -2, 8, 3, 7]),
        ("mrtrix", [9, 8, 7, 1, 2, 3]),
    ],
)
def test_each_order_is_written_as_its_tool_stores_it(order, expected, cli):
    mva.write("t.nii", uniform(np.array([[9, 1, 2], [1, 8, 3], [2, 3, 7]]), mva.Grid.centred((2, 3, 4))))
    cli(f"tensor convert t.nii --to {order} -o out.nii")
    file = nibabel.load("out.nii")
    assert (file.shape[3:], file.header["intent_code"]) == (((1, 6), 1005) if order == "ants" else ((6,), 0))
    assert np.allclose(file.get_fdata(), expected)


def test_gradient_files_in_any_layout_give_the_true_tensors(cli, example_files):
    np.savetxt("table.b", GRADIENTS, header="command history")
    Path("comma.bvec").write_text(
        "x;y;z\r\n" + "".join(f"{x};{y};{z}\r\n" for x, y, z, _ in GRADIENTS).replace(".", ",")
    )
    for gradients in (
        "--bvals dwi.bval --bvecs dwi.bvec",
        "--grad table.b",
        "--bvals dwi.bval --bvecs comma.bvec --bvec-frame dipy",
    ):
        cli(f"{FIT} {gradients}")
        assert np.allclose(mva.read_tensors("out.nii").components, fibres().components, atol=1e-8)


def test_bad_input_names_its_cause(cli, example_files):
    mva.write("fsl.nii", replace(fibres(), order="fsl"))
    np.savetxt("si.bval", GRADIENTS[:, 3] * 1e6)
    np.savetxt("short.bval", GRADIENTS[1:, 3])
    np.savetxt("flat.bvec", GRADIENTS[:, :3] * [1, 1, 0])
    for line, cause in {
        FIT: "--bvals",
        f"{FIT} --bvals si.bval --bvecs dwi.bvec": "s/mm2",
        f"{FIT} --bvals short.bval --bvecs dwi.bvec": "15 b-values",
        f"{FIT} --bvals dwi.bval --bvecs flat.bvec": "do not fix a tensor",
        f"{FIT} --bvals dwi.bval --bvecs dwi.bvec --max-b 500": "seven or more",
        "tensor maps fsl.nii -o out.nii": "--tensor-order",
        "tensor maps fsl.nii --tensor-order mrtrix -o out.nii": "not positive definite",
        "tensor maps fsl.nii --tensor-order dipy -o out.nii": "not positive definite",
        "tensor smooth dti.nii.gz --scale 30 --metric affine-invariant -o out.nii": "limit",
        "apply dti.nii.gz --like dti2.nii.gz --interp cubic -o out.nii": "linear or nearest",
    }.items():
        assert cause in cli(line, 2).err


def test_six_volumes_and_directions_are_never_moved_as_plain_images(cli):
    mva.write("dti.nii", fibres())
    cli("tensor convert dti.nii --to fsl -o fsl.nii")
    cli("tensor maps dti.nii -o fa.nii --direction v1.nii")
    mva.write("turn.tfm", mva.Linear(pose([0, 0, 30])))
    for line in (
        "convert fsl.nii --orient PIL",
        "resample fsl.nii --spacing 2",
        "apply v1.nii -t turn.tfm --like fa.nii",
    ):
        assert "must turn with the" in cli(f"{line} -o x.nii", 2).err


def test_tensors_in_other_units_are_not_averaged():
    with pytest.raises(mva.InputError, match="one unit"):
        mva.mean([fibres(), mva.Tensors(1000 * fibres().components, fibres().grid)])
