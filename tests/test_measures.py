import numpy as np
import pytest
import SimpleITK as sitk
from helpers import image, pose
from skimage import metrics

import mvatools as mva


def test_overlap_and_hausdorff_match_itk(head):
    first, second = (
        sitk.GetImageFromArray(each.mask.data.T) for each in (head, mva.brain_phantom(spacing_mm=3, seed=2))
    )
    overlap, distance = sitk.LabelOverlapMeasuresImageFilter(), sitk.HausdorffDistanceImageFilter()
    for each in (first, second):
        each.SetSpacing((1, 2, 3))
    overlap.Execute(first, second)
    distance.Execute(first, second)
    (score,) = mva.compare(
        *(image(sitk.GetArrayFromImage(each).T, (1, 2, 3)) for each in (first, second))
    ).labels
    expected = overlap.GetDiceCoefficient(), overlap.GetJaccardCoefficient(), distance.GetHausdorffDistance()
    assert (score.dice, score.jaccard, score.hausdorff_mm) == pytest.approx(expected)


@pytest.mark.pitfall(row=23)
def test_hd95_is_the_larger_directed_percentile():
    truth, found = np.zeros((2, 120, 5), np.uint8)
    truth[:100, 2] = found[:110, 2] = 1
    (score,) = mva.compare(image(truth, 2), image(found, 2)).labels
    assert score.hd95_mm == pytest.approx(2 * np.percentile([0] * 100 + list(range(1, 11)), 95))
    assert score.mean_surface_mm == pytest.approx(2 * 55 / 210)


@pytest.mark.pitfall(row=24)
def test_an_empty_mask_has_null_distances(head):
    with pytest.warns(mva.MvaWarning, match="Only one"):
        (score,) = mva.compare(head.mask, head.mask.with_data(0 * head.mask.data)).labels
    assert (score.dice, score.hausdorff_mm, score.hd95_mm) == (0, None, None)


def test_image_scores_match_scikit_image(head):
    truth, found = head.t1.data.astype(float), head.other_t1.data.astype(float)
    score = mva.compare(head.t1, head.other_t1)
    assert score.psnr_db == pytest.approx(
        metrics.peak_signal_noise_ratio(truth, found, data_range=np.ptp(truth))
    )
    assert score.ssim == pytest.approx(
        metrics.structural_similarity(truth, found, data_range=np.ptp(truth)), abs=1e-4
    )
    assert score.correlation == pytest.approx(np.corrcoef(truth.ravel(), found.ravel())[0, 1])
    assert mva.compare(head.t1, head.t1).psnr_db is None


def test_missing_voxels_are_announced_and_two_masks_match_whatever_their_values(head):
    with pytest.warns(mva.MvaWarning, match="unscored"):
        mva.compare(head.t1, head.t1.with_data(np.where(head.mask.data, np.nan, head.t1.data)))
    assert mva.compare(head.mask, head.mask.with_data(head.mask.data * 255)).mean_dice == 1


def test_transform_error(head):
    score = mva.compare(mva.Linear(), mva.Linear(pose([0, 0, 0], [3, 0, 4])), mask=head.mask)
    assert (score.mean_error_mm, score.max_error_mm) == pytest.approx((5, 5))


def test_series_are_scored_volume_by_volume_on_a_given_peak(cli):
    values = np.random.default_rng(0).normal(size=(9, 9, 9, 2))
    for name, each in (("a.nii", values), ("b.nii", values + np.array([1, 10]))):
        mva.write(name, mva.Image(each, mva.Grid.centred((9, 9, 9))))
    rows = [line.split("\t") for line in cli("compare a.nii b.nii --peak 100 --qc both.png").out.splitlines()]
    assert [row[:2] for row in rows] == [["volume", "psnr_db"], ["0", "40"], ["1", "20"]]
