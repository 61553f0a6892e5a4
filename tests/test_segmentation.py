import numpy as np
import pytest
from helpers import dice, image

import mvatools as mva


def shape(size, dimensions):
    """A cube with a hole, a ball and a plate."""
    x = np.indices((size,) * dimensions) / size - 0.5
    cube = (np.abs(x + 0.15).max(axis=0) < 0.16) & (np.linalg.norm(x + 0.15, axis=0) > 0.07)
    plate = (np.abs(x[0] - 0.3) < 0.025) & (np.abs(x[1:] + 0.1).max(axis=0) < 0.3)
    return cube | plate | (np.linalg.norm(x - 0.2, axis=0) < 0.15)


def noisy(truth, sd=0.83):
    return truth + np.random.default_rng(5).normal(0, sd, truth.shape)


@pytest.mark.parametrize(("size", "dimensions"), [(200, 2), (96, 3)])
def test_chanvese_in_heavy_noise(size, dimensions):
    truth = shape(size, dimensions)
    values = 1000 + 50 * noisy(truth)
    values.flat[::997] = np.nan
    result = mva.chanvese(image(values))
    assert dice(result.mask.data, truth) > 0.97
    assert (result.inside_mean, result.outside_mean) == pytest.approx((1050, 1000), abs=2.5)


def test_chanvese_finds_a_small_object():
    truth = np.linalg.norm(np.indices((100, 100, 100)) - 30, axis=0) < 7
    assert dice(mva.chanvese(image(noisy(truth))).mask.data, truth) > 0.9


def test_ct_padding_and_hot_voxels_make_no_phase_and_no_class():
    radius = np.hypot(*(np.indices((200, 200)) - 99.5))
    ct = np.select([radius < 20, radius < 60], [300, 0], -1000) + np.random.default_rng(0).normal(
        0, 15, radius.shape
    )
    ct[radius > 95], ct[100, 100] = -3024, 3e6
    assert dice(mva.chanvese(image(ct)).mask.data, radius < 60) > 0.99
    assert dice(mva.em_segment(image(ct), classes=2, bias=False).labels.data, radius < 60) > 0.99


def test_chanvese_keeps_single_pixel_lines_when_clean():
    truth = shape(100, 2)
    truth[5] = True
    for sd in (0, 0.05):
        assert np.array_equal(mva.chanvese(image(noisy(truth, sd))).mask.data, truth)


@pytest.mark.pitfall(row=18)
def test_chanvese_foreground_start_and_mask():
    truth = shape(200, 2)
    dark = image(-noisy(truth, 0.4))
    assert dice(mva.chanvese(dark).mask.data, ~truth) > 0.98
    assert dice(mva.chanvese(dark, foreground="dark").mask.data, truth) > 0.98
    seed = np.zeros(truth.shape, bool)
    seed[135:145, 135:145] = True
    assert dice(mva.chanvese(dark, init=image(seed)).mask.data, truth) > 0.98
    half = np.indices(truth.shape)[0] < 110
    assert dice(mva.chanvese(dark, foreground="dark", mask=image(half)).mask.data, truth & half) > 0.98


@pytest.mark.parametrize("size", [(200, 200), (50, 50, 50)])
def test_pure_noise_has_no_contour(size):
    with pytest.raises(mva.ResultError, match="one phase"):
        mva.chanvese(image(noisy(np.zeros(size))))
