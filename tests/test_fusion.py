from dataclasses import replace

import numpy as np
import pytest
from helpers import image, moved, pose, smooth_warp
from hypothesis import given
from hypothesis import strategies as st

import mvatools as mva

METHODS = ["majority", "weighted", "joint"]


@pytest.fixture(scope="module")
def atlases(head):
    """The head itself, as five imperfect registrations would leave it."""
    warps = [smooth_warp(head.t1.grid, 2.5, 3, seed) for seed in range(5)]
    return [(mva.apply(head.t1, each).image, mva.apply(head.labels, each).image) for each in warps]


def score(head, labels):
    return mva.compare(head.labels, labels).mean_dice


def fused(head, atlases, **settings):
    return mva.fuse(head.t1, atlases, registered=True, **settings)


def test_each_method_beats_the_simpler_ones(head, atlases):
    majority, weighted, joint = (score(head, fused(head, atlases, method=each).labels) for each in METHODS)
    assert max(score(head, labels) for _, labels in atlases) < majority < min(weighted, joint) - 0.03


@given(st.integers(0, 999), st.integers(1, 6))
def test_majority_is_the_commonest_label(seed, count):
    rng = np.random.default_rng(seed)
    values = np.array([0, -3, 7, 2035])
    maps = np.where(rng.random((count, 6, 7, 5)) < 0.6, 7, rng.choice(values, (count, 6, 7, 5)))
    scan = image(rng.random((6, 7, 5)))
    result = mva.fuse(scan, [(scan, image(each)) for each in maps], method="majority", registered=True)
    votes = (maps == values[:, None, None, None, None]).sum(axis=1)
    np.testing.assert_array_equal((maps == result.labels.data).sum(axis=0), votes.max(axis=0))
    np.testing.assert_allclose(result.confidence.data, votes.max(axis=0) / count, atol=1e-6)


def test_copies_of_an_atlas_sway_the_majority_but_hardly_joint_fusion(head, atlases):
    def changed(method):
        once, often = (
            fused(head, each, method=method).labels.data for each in (atlases, atlases + atlases[:1] * 4)
        )
        return np.mean(once != often)

    assert changed("joint") < 0.25 * changed("majority")


def test_atlases_of_another_contrast_and_scale_still_beat_the_majority(head, atlases):
    inverted = [(scan.with_data(5e4 - 30 * scan.data), labels) for scan, labels in atlases]
    assert (
        score(head, fused(head, inverted).labels)
        > score(head, fused(head, atlases, method="majority").labels) + 0.03
    )


@pytest.mark.parametrize("method", METHODS)
def test_an_atlas_does_not_vote_where_it_does_not_reach(head, method):
    slab = tuple(mva.crop(each, box=np.s_[:, :, :30]) for each in (head.t1, head.labels))
    result = fused(head, [slab, slab, (head.t1, head.labels)], method=method)
    np.testing.assert_array_equal(result.labels.data, head.labels.data)
    assert result.labels.labels == head.labels.labels


def test_a_slice_is_fused(head, atlases):
    def cut(volume):
        return mva.crop(volume, box=np.s_[:, :, 32:33])

    planes = [tuple(map(cut, each)) for each in atlases]
    joint, majority = (mva.fuse(cut(head.t1), planes, registered=True, method=each) for each in METHODS[::-2])
    errors = [np.mean(each.labels.data != cut(head.labels).data) for each in (joint, majority)]
    assert errors[0] < 0.8 * errors[1]


def test_atlases_are_registered_and_a_stranger_is_left_out(head, atlases):
    away = [tuple(moved(each, pose([20, 0, -30], [90, 40, 0])) for each in pair) for pair in atlases[:2]]
    noise = head.t1.with_data(np.random.default_rng(0).random(head.t1.data.shape))
    with pytest.warns(mva.MvaWarning, match="Atlas 3 is left out"):
        result = mva.fuse(head.t1, [*away, (noise, head.labels)])
    assert result.agreement[2] is None
    assert score(head, result.labels) > score(head, fused(head, atlases[:2]).labels)


def test_what_cannot_be_fused_is_named(head, atlases, cli, scans):
    renamed = replace(head.labels, labels={1: "liver"})
    with pytest.raises(mva.InputError, match="'liver' in atlas 2"):
        fused(head, [atlases[0], (head.t1, renamed)])
    with pytest.raises(mva.InputError, match="Atlas 2 shares no label"):
        fused(head, [atlases[0], (head.t1, head.t1.with_data(head.labels.data * 20))])
    with pytest.warns(mva.MvaWarning, match="not on its scan's grid"):
        fused(head, [(head.t1, mva.crop(head.labels, mask=head.mask))])
    unlike = [
        (head.t1, head.t1.with_data((head.labels.data + each) % 7 * head.mask.data)) for each in range(7)
    ]
    with pytest.raises(mva.ResultError, match="hardly agree"):
        fused(head, unlike, method="majority")
    assert "no label map" in cli("fuse t1.nii.gz --atlas head.nii.gz,t2.nii.gz -o x.nii", 2).err
    assert "is no atlas" in cli("fuse t1.nii.gz --atlas t2.nii.gz head.nii.gz -o x.nii", 2).err
