"""classify: accuracy on another person, scikit-learn's own answers, and the model's file."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import dice, image, moved, pose
from sklearn.neighbors import KNeighborsClassifier

import mvatools as mva
from mvatools.segmentation import learners

STORED = Path(__file__).parents[1] / "testdata" / "classifier1"


def discs(seed):
    """A noisy image of a bright disc in a dim one, and its labels."""
    radius = np.linalg.norm(np.indices((48, 48)) - 23.5, axis=0)
    labels = (radius < 20).astype(np.uint8) + (radius < 9)
    data = 100 * labels + (labels > 0) * np.random.default_rng(seed).normal(0, 20, labels.shape)
    return image(data), replace(image(labels), labels={1: "rim", 2: "core"})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["forest", "knn"])
def test_a_model_carries_to_another_person_gain_origin_and_storage_order(method, head):
    model = mva.classify_train([(head.other_t1, head.other_labels)], method=method, samples=15000, trees=8)
    result = mva.classify_apply(head.t1, model)
    assert min(dice(result.labels.data == each, head.labels.data == each) for each in (2, 3)) > 0.85
    assert result.labels.labels == head.other_labels.labels
    other = mva.reorient(moved(head.t1.with_data(head.t1.data * 37), pose([0, 0, 0], [90, -50, 20])), "SLP")
    found = mva.reorient(mva.classify_apply(other, model).labels, "RAS")
    assert np.mean(found.data == result.labels.data) > 0.999
    shares = result.probabilities().data[result.labels.data > 0]
    assert np.allclose(shares.sum(axis=1), 1, atol=1e-5)
    assert np.array_equal(
        np.take(model.values, shares.argmax(axis=1)), result.labels.data[result.labels.data > 0]
    )


def test_votes_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    features, fresh = rng.standard_normal((2, 1500, 3), np.float32)
    classes = np.digitize(features[:, 0] + features[:, 1] ** 2 + rng.normal(0, 0.3, 1500), [0, 1.5])
    forest = learners.forest_trainer(5, 0).fit(features, classes)
    for each in (features, fresh):
        assert np.allclose(
            learners.vote(learners.plain_forest(forest), each, 3), forest.predict_proba(each), atol=1e-6
        )
    rule = learners.fit_neighbours(features, classes, 15)
    expected = KNeighborsClassifier(15).fit(rule.points, classes).predict(fresh @ rule.projection)
    assert np.mean(learners.vote(rule, fresh, 3).argmax(axis=1) == expected) > 0.97


def test_only_training_a_forest_needs_scikit_learn(cli, monkeypatch):
    for name, each in zip(("scan.nii", "labels.nii"), discs(0)):
        mva.write(name, each)
    for name in ["sklearn", *(each for each in sys.modules if each.startswith("sklearn."))]:
        monkeypatch.setitem(sys.modules, name, None)
    assert "pip install 'mvatools[forest]'" in cli("classify train scan.nii,labels.nii -o m.npz", 2).err
    cli("classify train scan.nii,labels.nii --method knn -o m.npz")
    cli(["classify", "apply", "scan.nii", "--model", STORED / "forest.npz", "-o", "found.nii"])


@pytest.mark.parametrize("method", ["forest", "knn"])
def test_models_of_version_1_open_and_work(method):
    scan, truth = discs(5)
    found = mva.classify_apply(scan, mva.read_classifier(STORED / f"{method}.npz")).labels
    assert np.mean(found.data == truth.data) > 0.98 and found.labels == truth.labels


@pytest.mark.filterwarnings("error")
def test_scribbles_channels_and_nan():
    (scan, truth), (fresh, _) = discs(0), discs(1)
    scribbles = truth.with_data(truth.data * (np.indices(truth.data.shape)[0] % 8 == 0), labels={})
    model = mva.classify_train([([scan, discs(2)[0]], scribbles)], sparse=True, position=False)
    fresh.data[24, 24] = np.nan
    found = mva.classify_apply([discs(3)[0], fresh], model).labels.data
    assert model.values == (1, 2) and found[24, 24] == 0 and np.mean(found == truth.data) > 0.98
    with pytest.raises(mva.InputError, match="2 channels"):
        mva.classify_apply(fresh, model)


def test_another_contrast_or_region_is_warned_of(head):
    model = mva.classify_train([(head.t1, head.labels)], masks=[head.mask], samples=1000, trees=2)
    with pytest.warns(mva.MvaWarning, match="unlike"):
        mva.classify_apply(head.t2, model, mask=head.mask)
    with pytest.warns(mva.MvaWarning) as caught:
        mva.classify_apply(head.t1, model)
    assert any("same anatomy" in str(each.message) for each in caught)


def test_damaged_foreign_and_newer_models_are_refused(tmp_path):
    arrays, path = dict(np.load(STORED / "forest.npz")), tmp_path / "m.npz"
    newer = json.dumps(json.loads(str(arrays["description"])) | {"version": 2})
    for cause, change in [
        ("upgrade mva", {"description": newer}),
        ("not a model", {"description": "{}"}),
        ("do not fit", {"child": np.zeros_like(arrays["child"])}),
        ("do not fit", {"feature": arrays["feature"] + 99}),
        ("Object arrays", {"shares": np.array([{}])}),
    ]:
        np.savez(path, **arrays | change)
        with pytest.raises(mva.InputError, match=cause):
            mva.read_classifier(path)
    path.write_bytes((STORED / "forest.npz").read_bytes()[:500])
    with pytest.raises(mva.InputError, match="cut short"):
        mva.read_classifier(path)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("t1.nii.gz head.nii.gz", "joined by a comma"),
        ("head.nii.gz,t1.nii.gz", "label map"),
        ("t1.nii.gz,brain.nii.gz --sparse", "needs 2 to"),
        ("t1.nii.gz,head.nii.gz t1.nii.gz,t2.nii.gz,head.nii.gz", "number of channels"),
        ("t1.nii.gz,head.nii.gz --samples 99999999", "--samples"),
    ],
)
def test_bad_input_is_refused(line, cause, cli, scans):
    assert cause in cli(f"classify train {line} -o m.npz", 2).err
