"""Resampling, warps and Jacobians, against SimpleITK and closed forms."""

from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from helpers import image, moved, pose, smooth_warp, world_points

import mvatools as mva

OBLIQUE = pose([15, -25, 40], [30, -10, 5]) @ np.diag([-1, 1, 1.3, 1])


def field(path):
    return sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))


def assert_itk_agrees(ours, fixed, moving, transform, interpolator=sitk.sitkLinear):
    theirs = sitk.Resample(
        sitk.ReadImage(moving, sitk.sitkFloat32), sitk.ReadImage(fixed), transform, interpolator
    )
    expected = sitk.GetArrayFromImage(theirs).T
    # A voxel exactly on the image's edge may fall on either side.
    assert np.mean(np.abs(mva.read(ours).data - expected) > 1e-3 * np.ptp(expected)) < 1e-4


@pytest.fixture
def pair(cli, head):
    mva.write("f.nii", moved(head.t1, OBLIQUE))
    mva.write("m.nii", moved(mva.reorient(head.other_t1, "SLP"), pose([8, 5, -9], [7, 4, 9]) @ OBLIQUE))


@pytest.mark.parametrize("name", ["x.tfm", "x.mat", "x.h5"])
def test_itk_reproduces_rigid_from_its_transform(name, cli, pair):
    cli(f"rigid f.nii m.nii --dof 12 -o x.nii --transform {name}")
    assert_itk_agrees("x.nii", "f.nii", "m.nii", sitk.ReadTransform(name))


@pytest.mark.pitfall(row=8)
def test_itk_and_apply_reproduce_demons_from_its_warps(cli, pair, report):
    cli("demons f.nii m.nii -o x.nii --inverse-warp back.nii")
    assert_itk_agrees("x.nii", "f.nii", "m.nii", field("x_warp.nii.gz"))
    line = report("x.mva.json")["results"]["apply"]
    cli(line.removeprefix("mva ").replace("IMAGE", "m.nii").replace("OUTPUT", "again.nii"))
    assert np.array_equal(mva.read("again.nii").data, mva.read("x.nii").data)
    cli("apply f.nii -t back.nii -o y.nii")
    assert_itk_agrees("y.nii", "m.nii", "f.nii", field("back.nii"))


def test_itk_reproduces_2d_results_from_png(cli, head):
    for name, scan in (("f.png", head.t1), ("m.png", head.other_t1)):
        PIL.Image.fromarray((scan.data[:, :, 33] / 7).astype(np.uint8)).rotate(9 * (name == "m.png")).save(
            name
        )
    cli("rigid f.png m.png -o x.nii")
    assert_itk_agrees("x.nii", "f.png", "m.png", sitk.ReadTransform("x.tfm"))
    cli("demons f.png m.png -o y.nii")
    assert_itk_agrees("y.nii", "f.png", "m.png", field("y_warp.nii.gz"))


@pytest.mark.pitfall(row=8)
@pytest.mark.parametrize(
    ("interp", "theirs"),
    [("linear", sitk.sitkLinear), ("nearest", sitk.sitkNearestNeighbor), ("cubic", sitk.sitkBSpline)],
)
def test_a_chain_of_itks_files_samples_in_ants_order(interp, theirs, cli, pair):
    turn = sitk.Euler3DTransform((9, -20, 4), 0.1, -0.2, 0.15, (3, 2, -5))
    sitk.WriteTransform(turn, "turn.tfm")
    reference = sitk.ReadImage("f.nii")
    vectors = sitk.GetImageFromArray(
        smooth_warp(mva.read("f.nii").grid, 4).displacement.transpose(2, 1, 0, 3)
    )
    vectors.CopyInformation(reference)
    sitk.WriteImage(vectors, "w.nii")
    cli(f"apply m.nii -t w.nii -t turn.tfm --interp {interp} -o x.nii")
    assert_itk_agrees("x.nii", "f.nii", "m.nii", sitk.CompositeTransform([turn, field("w.nii")]), theirs)
    cli(f"apply m.nii -t inverse:turn.tfm -t w.nii --like f.nii --interp {interp} -o x.nii")
    assert_itk_agrees(
        "x.nii", "f.nii", "m.nii", sitk.CompositeTransform([field("w.nii"), turn.GetInverse()]), theirs
    )


def test_the_warp_of_a_single_axial_slice_is_one_that_itk_reads(cli, head):
    for name, scan in (("f.nii", head.t1), ("m.nii", head.other_t1)):
        mva.write(name, image(scan.data[:, :, 33:34], 3))
    cli("demons f.nii m.nii -o x.nii")
    assert field("x_warp.nii.gz").GetDimension() == 2


def test_itks_composite_file_is_applied_and_joined(cli, pair):
    cli("demons f.nii m.nii -o d.nii --iterations 5x0")
    composite = sitk.CompositeTransform(
        [sitk.Euler3DTransform((9, -20, 4), 0.1, 0, 0.05, (3, 2, -5)), field("d_warp.nii.gz")]
    )
    sitk.WriteTransform(composite, "both.h5")
    cli("apply m.nii -t both.h5 -o x.nii")
    assert_itk_agrees("x.nii", "f.nii", "m.nii", composite)
    cli("transform compose both.h5 -o one.nii")
    assert_itk_agrees("x.nii", "f.nii", "m.nii", field("one.nii"))
    cli("transform convert one.nii -o one.h5")
    assert_itk_agrees("x.nii", "f.nii", "m.nii", sitk.ReadTransform("one.h5"))


@pytest.mark.pitfall(row=9)
def test_points_follow_itk_and_travel_opposite_to_a_dot(cli, pair):
    cli("demons f.nii m.nii -o d.nii")
    fixed, moving = mva.read("f.nii"), mva.read("m.nii")
    marks = fixed.grid.to_world([[30, 36, 30], [20.3, 40, 25.5]])
    mva.write("p.csv", mva.Points(marks))
    cli("apply p.csv -t d_warp.nii.gz -o q.csv")
    found = mva.read_points("q.csv").ras
    expected = [field("d_warp.nii.gz").TransformPoint(each.tolist()) for each in marks * [-1, -1, 1]]
    assert np.allclose(found * [-1, -1, 1], expected, atol=1e-3)
    dot = moving.with_data(np.exp(-np.square(world_points(moving.grid) - found[0]).sum(axis=-1) / 50))
    assert np.unravel_index(
        mva.apply(dot, mva.read_transform("d_warp.nii.gz")).image.data.argmax(), fixed.grid.shape
    ) == (30, 36, 30)
    cli("transform invert d_warp.nii.gz -o back.nii")
    for inverse, tolerance in (("inverse:d_warp.nii.gz", 0.02), ("back.nii", 0.7)):
        cli(f"apply q.csv -t {inverse} -o r.mrk.json")
        assert np.allclose(mva.read_points("r.mrk.json").ras, marks, atol=tolerance)


def test_flirt_matrix_is_in_scaled_voxels_from_moving_to_fixed(cli):
    """A right-handed image has its first axis reversed; a left-handed one does not."""
    mva.write(
        "f.nii", mva.Image(np.zeros((11, 9, 7), np.float32), mva.Grid((11, 9, 7), np.diag([2, 2, 2, 1])))
    )
    mva.write(
        "m.nii", mva.Image(np.zeros((5, 5, 5), np.float32), mva.Grid((5, 5, 5), np.diag([-3, 1, 1, 1])))
    )
    mva.write("t.tfm", mva.Linear(pose([0, 0, 0], [1, 2, 3])))
    cli("transform convert t.tfm --to flirt --fixed f.nii --moving m.nii -o flirt.mat")
    assert np.allclose(np.loadtxt("flirt.mat"), pose([0, 0, 0], [21, -2, -3]))
    assert "--from" in cli("apply m.nii -t flirt.mat --like f.nii -o x.nii", status=2).err
    cli("transform invert flirt.mat --from flirt --to flirt --fixed f.nii --moving m.nii -o back.mat")
    assert np.allclose(np.loadtxt("back.mat"), pose([0, 0, 0], [-21, 2, 3]))
    cli("transform convert flirt.mat --from flirt --to greedy --fixed f.nii --moving m.nii -o greedy.mat")
    assert np.allclose(np.loadtxt("greedy.mat"), pose([0, 0, 0], [1, 2, 3]))


def test_a_truncated_transform_is_refused_wherever_it_is_cut(cli):
    sitk.WriteTransform(sitk.Euler3DTransform((9, -20, 4), 0.1, -0.2, 0.15, (3, 2, -5)), "a.tfm")
    text = Path("a.tfm").read_text()
    for length in range(1, text.index("-20") + 3, 5):
        Path("cut.tfm").write_text(text[:length])
        cli("info cut.tfm", status=2)


def test_a_warp_and_its_inverse_cancel(head):
    grid = moved(head.t1, OBLIQUE).grid
    start, points = mva.Linear(pose([20, 0, 5], [200, 0, 0], 1.1)), world_points(grid)
    warp = mva.Warp(start.map(points + smooth_warp(grid, 3).displacement) - points, grid, start)
    coordinates = mva.Image(points, grid)
    back = mva.apply(coordinates, [warp, warp.inverse()]).image.data
    assert np.abs(back - points)[1:-1, 1:-1, 1:-1].max() < 0.05
    with pytest.raises(mva.InputError, match="twice"):
        mva.apply(head.t1, [warp, start])


@pytest.mark.pitfall(row=6)
@pytest.mark.pitfall(row=7)
def test_labels_are_recognised_and_never_invented(head):
    atlas = head.labels.with_data(np.array([0, 7, 614454277, 40, 2, 900])[head.labels.data])
    result = mva.apply(atlas, smooth_warp(atlas.grid, 3))
    assert result.interpolation == "labels" and set(np.unique(result.image.data)) == set(
        np.unique(atlas.data)
    )
    with pytest.warns(mva.MvaWarning, match="invents"):
        mva.apply(head.labels, like=head.labels, interp="linear")
    with pytest.warns(mva.MvaWarning, match="rounded"):
        rounded = mva.apply(head.labels.with_data(head.labels.data * 0.995), like=head.labels).image
    assert np.array_equal(rounded.data, head.labels.data)
    with pytest.raises(mva.InputError, match="fractions"):
        mva.apply(head.t1, like=head.t1, interp="labels")
    assert mva.apply(head.t1.with_data(head.t1.data.astype(np.int16)), like=head.t1).interpolation == "linear"


@pytest.mark.parametrize("interp", ["linear", "cubic"])
def test_nan_does_not_spread(interp):
    values = np.full((9, 9, 9), 2.5)
    values[4, 4, 4] = np.nan
    found = mva.apply(
        image(values), mva.Linear(pose([0, 0, 0], [0.3] * 3)), like=image(values), interp=interp
    )
    np.testing.assert_allclose(found.image.data, values, rtol=1e-4)


@pytest.mark.pitfall(row=22)
@pytest.mark.parametrize("affine", [np.eye(4), np.diag([-2, 1, 3, 1]), OBLIQUE])
def test_ten_percent_expansion_has_jacobian_1_331(affine):
    grid = mva.Grid((6, 7, 8), affine)
    vectors = 0.1 * world_points(grid)
    assert np.allclose(mva.jacobian(mva.Warp(vectors, grid)).data, 1.331, atol=1e-4)
    started = mva.Warp(vectors, grid, mva.Linear(pose([0, 0, 0], scale=1.1)))
    assert np.allclose(mva.jacobian(started, log=True).data, 0, atol=1e-4)
    assert np.allclose(mva.jacobian(started, total=True).data, 1.331, atol=1e-4)
