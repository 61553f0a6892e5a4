"""The shared kernels against SciPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mvatools.kernels.separable import correlate, fill_gaps, resize

shapes = st.tuples(*[st.integers(1, 12)] * 3)


@given(shapes, st.tuples(*[st.integers(0, 7)] * 3))
def test_correlate(shape, radii):
    rng = np.random.default_rng(0)
    expected = volume = rng.random(shape, np.float32)
    taps = [rng.random(2 * radius + 1) for radius in radii]
    for axis in range(3):
        expected = ndimage.correlate1d(expected, taps[axis], axis, mode="nearest")
    assert np.allclose(correlate(volume, taps), expected, rtol=1e-5)


@given(shapes, shapes)
def test_enlarging_is_linear_interpolation(shape, extra):
    volume = np.random.default_rng(0).random(shape, np.float32)
    larger = np.add(shape, extra)
    expected = ndimage.zoom(volume, larger / shape, order=1, mode="nearest", grid_mode=True)
    assert np.allclose(resize(volume, larger.tolist()), expected, atol=1e-5)


def test_shrinking_keeps_a_ramp_in_place_and_removes_stripes():
    x = np.arange(90, dtype=np.float32)
    small = resize((x + 5 * (-1) ** x).reshape(1, 1, -1), (1, 1, 30)).ravel()
    assert np.allclose(small[2:-2], x[1::3][2:-2], atol=0.15)


def test_gaps_are_filled_from_their_surroundings():
    ramp = np.indices((20, 20, 20), np.float32)[0]
    known = np.ones(ramp.shape, bool)
    known[8:12, 8:12, 8:12] = False
    filled = fill_gaps(np.where(known, ramp, np.float32(np.nan)), known)
    assert np.array_equal(filled[known], ramp[known]) and np.abs(filled - ramp).max() < 2
