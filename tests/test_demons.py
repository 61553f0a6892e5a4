import numpy as np
import pytest
from helpers import image, moved, pose, smooth_warp
from scipy import ndimage

import mvatools as mva
from mvatools.registration.flow import unfold
from mvatools.transforms.determinant import determinants


@pytest.mark.parametrize("metric", ["lncc", "ssd"])
def test_a_known_warp_is_recovered(metric, head):
    truth = smooth_warp(head.t1.grid, 3, 8)
    result = mva.demons(
        mva.apply(head.t1, truth, interp="cubic").image, head.t1, init="identity", metric=metric
    )
    assert mva.compare(truth, result.warp, mask=head.mask).mean_error_mm < 1.0
    assert result.folded_fraction == 0 and result.similarity_after > result.similarity_before


def test_labels_transfer_between_distant_heads_with_nan(head):
    far, values = pose([10, 40, -70], [250, 0, -90]), head.other_t1.data.copy()
    values[28:31, 30:33, 30:33] = np.nan
    result = mva.demons(head.t1, moved(head.t1.with_data(values), far))
    before, after = (
        mva.compare(head.labels, mva.apply(moved(head.other_labels, far), each, like=head.t1).image).mean_dice
        for each in (result.warp.start, result.warp)
    )
    assert after > max(before + 0.04, 0.78) and result.jacobian_min > 0


def test_an_image_against_itself_stays_still(head):
    assert np.abs(mva.demons(head.t1, head.t1).warp.displacement[head.mask.data > 0]).mean() < 0.15


def test_a_disc_pushed_into_a_c_does_not_fold():
    x, y = np.indices((96, 96)) - 47.5
    disc = np.hypot(x, y) < 30
    letter = disc & ~((np.abs(y) < 8) & (x > -5))
    result = mva.demons(
        *(image(ndimage.gaussian_filter(each * 1.0, 1)) for each in (letter, disc)),
        init="identity",
        smoothness=0.5,
        iterations=[100] * 3,
    )
    assert result.jacobian_min > 0


def test_unfolding_repairs_a_fold_and_leaves_the_rest():
    shifts = np.zeros((3, 40, 40, 40), np.float32)
    shifts[0, 18:21, 18:21, 18:21], shifts[1, 3] = 5, 0.3
    assert determinants(shifts, np.eye(3)).min() < 0
    unfold(shifts)
    assert determinants(shifts, np.eye(3)).min() > 0 and np.allclose(shifts[1, 3], 0.3)
