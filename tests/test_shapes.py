from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import dice, image, moved, pose
from hypothesis import given
from hypothesis import strategies as st
from populations import organ

import mvatools as mva

ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
SAVED = Path(__file__).parents[1] / "testdata/shape1/organ.npz"


def flower(two, three):
    radii = 50 * (1 + two * np.cos(2 * ANGLES) + three * np.cos(3 * ANGLES))
    return radii[:, None] * np.c_[np.cos(ANGLES), np.sin(ANGLES)]


def flowers():
    return [flower(two, three) for two in (-0.04, 0.04) for three in (-0.02, 0.02)]


def posed(points, rng):
    turn = pose([0, 0, rng.uniform(-180, 180)])[:2, :2]
    return mva.Points(rng.uniform(0.5, 2) * points @ turn + rng.normal(0, 100, 2))


@given(st.integers(0, 999), st.sampled_from(["pca", "pga"]))
def test_known_modes_are_found_whatever_the_poses(seed, method):
    rng = np.random.default_rng(seed)
    result = mva.shape_train([posed(each, rng) for each in flowers()], method=method)
    assert result.variance_shares == pytest.approx([0.8, 0.2], abs=1e-6) and result.modes_for_90_percent == 2
    assert np.allclose(np.linalg.norm(result.model.mean, axis=1), 24**-0.5)
    unseen = posed(flower(0.07, -0.01), rng)
    fit = mva.shape_fit(unseen, result.model)
    assert np.allclose(fit.points.ras, unseen.ras, atol=1e-6)
    assert np.abs(fit.scores) == pytest.approx(np.array([1.75, 0.5]) * 0.75**0.5, rel=5e-3)


def test_geodesic_scores_are_distances_on_the_sphere_of_shapes():
    amounts = np.array([-0.9, -0.3, 0.3, 0.9])
    model = mva.shape_train([mva.Points(flower(each, 0)) for each in amounts], method="pga").model
    assert np.allclose(np.abs(model.scores[:, 0] * model.deviations[0]), np.abs(np.arctan(amounts / 2**0.5)))


def test_samples_give_their_scores_back_and_fits_stay_within_three_deviations():
    model = mva.shape_train([mva.Points(each) for each in flowers()]).model
    assert mva.shape_fit(mva.shape_sample(model, scores=[2, -1]), model).scores == pytest.approx([2, -1])
    assert abs(mva.shape_fit(mva.Points(flower(0.5, 0)), model).scores[0]) == 3
    assert not np.allclose(mva.shape_sample(model, seed=1).ras, mva.shape_sample(model, seed=2).ras)


def test_the_error_on_unseen_shapes_does_not_flatter_noise():
    rng = np.random.default_rng(0)
    result = mva.shape_train([mva.Points(flower(0, 0) + rng.normal(size=(24, 2))) for _ in range(6)])
    assert 1.1 < result.unseen_error_mm < result.mean_shape_error_mm < 1.5


def test_tables_pair_their_points_by_name_in_either_layout(cli, report):
    rng, rows = np.random.default_rng(0), []
    for number, points in enumerate(flowers()):
        both = [("ring", at, *each) for at, each in enumerate(points)]
        both += [("core", at, *each) for at, each in enumerate(points[::-4] / 3)]
        lines = [";".join(map(str, both[at])).replace(".", ",") for at in rng.permutation(len(both))]
        Path(f"{number}.csv").write_text("\n".join(["Outlines", "Structure;Index;X;Y", *lines]))
        rows.append(",".join([f"s{number}", *(str(value) for each in both for value in each[2:])]))
    Path("wide.csv").write_text("\n".join([",".join(["id", *(f"x{at},y{at}" for at in range(30))]), *rows]))
    for inputs in ("--table wide.csv", "0.csv 1.csv 2.csv 3.csv"):
        cli(f"shape train {inputs} --frame ras -o m.npz --scores s.csv --qc m.png")
        assert report("m.mva.json")["results"]["variance_shares"] == pytest.approx([0.8, 0.2], abs=0.01)
        assert len(Path("s.csv").read_text().splitlines()) == 5
    model = mva.read_model("m.npz", mva.ShapeModel)
    assert (
        sorted(model.structures.values()) == ["core", "ring"]
        and (model.outline.contents(model.mean) > 0).all()
    )
    cli("shape fit 2.csv --frame ras --model m.npz -o fitted.csv --qc m.png")
    assert report("fitted.mva.json")["results"]["error_mm"] < 1e-6


@pytest.mark.parametrize("dimensions", [2, 3])
def test_points_from_masks_correspond_under_known_turns(dimensions):
    turns = [pose([0, 0, degrees], [degrees, 5, 0], 1 + degrees / 400) for degrees in (0, 20, 100, -170)]
    masks = [moved(organ(1, dimensions)[1], each) for each in turns]
    result = mva.shape_train([*masks, organ(2, dimensions)[1]], points=150)
    shapes = np.pad(result.shapes, [(0, 0), (0, 0), (0, 3 - dimensions)])
    back = [mva.Linear(turn).inverse().map(shape) for turn, shape in zip(turns, shapes)]
    assert np.linalg.norm(back - back[0], axis=2).mean() < 1 and min(result.outline_dice) > 0.93


@pytest.mark.parametrize("dimensions", [2, 3])
def test_search_finds_an_unseen_organ_and_says_when_there_is_none(dimensions, cli):
    model = mva.shape_train(
        [organ(seed, dimensions) for seed in range(6)], points=(64, 250)[dimensions - 2]
    ).model
    scan, mask = organ(9, dimensions)
    margins = [(50, 0)] + [(0, 0)] * (dimensions - 1)
    wide = image(np.pad(scan.data, margins, constant_values=np.median(scan.data)) * 1e4 - 7)
    assert dice(mva.shape_fit(wide, model).labels.data, np.pad(mask.data, margins)) > 0.92
    assert dice(mva.shape_fit(mask, model).labels.data, mask.data) > 0.9
    for values in (np.random.default_rng(0).random(scan.data.shape), -scan.data):
        with pytest.raises(mva.ResultError, match="matches the model"):
            mva.shape_fit(scan.with_data(values), model)
    mva.write("m.npz", model)
    cli("shape sample m.npz --scores 0 -o mean.ply --qc m.png", 2 * (dimensions == 2))
    if dimensions == 3:
        assert mva.read_mesh("mean.ply").volume_ml == pytest.approx(mask.data.sum() / 1000, rel=0.3)


def test_mirror_finds_the_organ_of_the_other_side():
    scan, mask = (each.with_data(each.data[::-1]) for each in organ(9))
    fit = mva.shape_fit(scan, mva.read_model(SAVED, mva.ShapeModel), mirror=True, point=(3, 0))
    assert dice(fit.labels.data, mask.data) > 0.93 and fit.labels.grid is scan.grid
    assert fit.points.ras[:, 0].max() == pytest.approx(np.argwhere(mask.data)[:, 0].max() - 39.5, abs=1.5)


def test_of_two_like_organs_the_point_chooses():
    model, (scan, mask) = mva.read_model(SAVED, mva.ShapeModel), organ(9)
    pair = image(np.concatenate([scan.data, scan.data]))
    with pytest.raises(mva.ResultError, match="Two places"):
        mva.shape_fit(pair, model)
    assert dice(mva.shape_fit(pair, model, point=(44, 5)).labels.data[80:], mask.data) > 0.92


def test_slices_of_nested_structures_keep_their_labels():
    def volume(seed):
        scan, mask = organ(seed, 3)
        core = mva.erode(mask, radius_mm=2).data
        labels = replace(mask, data=4 * mask.data + 3 * core, labels={4: "wall", 7: "cavity"})
        return scan.with_data(scan.data * (1 + core)), labels

    model = mva.shape_train([volume(1), volume(2), volume(3)], labels=[7, (4, 7)], slices=True).model
    scan, truth = (mva.crop(each, box=np.s_[:, :, 12:13]) for each in volume(9))
    found = mva.shape_fit(scan, model).labels
    assert found.labels == truth.labels
    assert dice(found.data == 7, truth.data == 7) > 0.9 and dice(found.data == 4, truth.data == 4) > 0.75


def test_a_model_of_format_1_still_works_and_a_damaged_one_is_refused(tmp_path):
    scan, mask = organ(9)
    assert dice(mva.shape_fit(scan, mva.read_model(SAVED, mva.ShapeModel)).labels.data, mask.data) > 0.93
    with np.load(SAVED) as arrays:
        for name in ("cells", "modes", "locator"):
            np.savez(tmp_path / "bad.npz", **{**arrays, name: np.r_[arrays[name], arrays[name] + 99]})
            with pytest.raises(mva.InputError, match="do not fit together"):
                mva.read_model(tmp_path / "bad.npz", mva.ShapeModel)


def test_bad_input_names_its_cause(cli, example_files):
    mva.write("a.csv", mva.Points(flower(0, 0)))
    mva.write("b.csv", mva.Points(flower(0, 0)[1:]))
    mva.write("solid.nii", organ(1, 3)[0])
    mva.write("two.nii", image(np.tile(organ(1)[1].data, 2)))
    masks = "mask1.nii mask2.nii mask3.nii"
    cli(f"shape train {masks} -o bare.npz")
    for line, cause in {
        "train mask1.nii mask2.nii -o m.npz": "3 examples",
        "train a.csv a.csv b.csv -o m.npz": "23 points",
        "train a.csv a.csv a.csv -o m.npz": "same shape",
        f"train {masks} a.csv -o m.npz": "differ in kind",
        f"train {masks} organ1.nii -o m.npz": "looks like a scan",
        f"train {masks} two.nii -o m.npz": "several parts",
        f"train {masks} --label 5 -o m.npz": "no label 5",
        "fit organ9.nii --model bare.npz -o out.nii": "without scans",
        "fit solid.nii --model organ.npz -o out.nii": "2D",
        "fit organ9.nii --model organ.npz --point 500,0,0 -o out.nii": "outside",
        "fit organ9.nii --model a.csv -o out.nii": "not a model",
        "sample organ.npz --scores 1,1,1,1,1 -o out.csv": "3 modes",
    }.items():
        assert cause in cli(f"shape {line}", 2).err


def test_chest_outlines_and_hippocampi(data):
    files = sorted((data / "shapes/chest").glob("*.csv"))
    chest = mva.shape_train([mva.read_points(each, frame="lps") for each in files])
    assert len(chest.model.structures) == 5 and chest.unseen_error_mm < chest.mean_shape_error_mm / 4
    scans = sorted((data / "brain/hippocampus").glob("*_image.nii.gz"))[:12]
    pairs = [(mva.read(each), mva.read(str(each).replace("_image", "_labels"))) for each in scans]
    model = mva.shape_train(pairs[:9], points=350).model
    assert (
        np.mean([dice(mva.shape_fit(scan, model).labels.data, truth.data) for scan, truth in pairs[9:]])
        > 0.78
    )
