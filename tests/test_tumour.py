import numpy as np
import pytest
from helpers import image, world_points
from hypothesis import given
from hypothesis import strategies as st

import mvatools as mva

TISSUES = (1, 2, 3)


@pytest.mark.parametrize(("label", "spacing", "tolerance"), [(3, 1, 0.03), (2, 2, 0.1)])
def test_a_planar_front_has_the_closed_form_speed(label, spacing, tolerance):
    tissue = image(np.full((700, 2, 2), label), spacing)
    start = tissue.with_data(np.indices(tissue.grid.shape)[0] < 5)
    result = mva.tumour(tissue, start=start, tissues=TISSUES, days=2000, diffusion=0.25, rho=0.05, every=500)
    fronts = result.density.data[:, 0, 0].sum(axis=0) * spacing
    expected = 2 * np.sqrt(0.25 * (1 if label == 3 else 0.1) * 0.05)
    assert (fronts[3] - fronts[2]) / 500 == pytest.approx(expected, rel=tolerance)


def test_diffusion_keeps_the_mass_and_spreads_as_2dt():
    tissue = image(np.full((61, 41, 31), 3), (1, 1.5, 2))
    early, late = (
        mva.tumour(tissue, point=(0, 0, 0), tissues=TISSUES, days=days, diffusion=0.2, rho=0)
        for days in (0, 60)
    )
    assert late.course[-1].mass_ml == pytest.approx(early.course[-1].mass_ml, rel=1e-5)
    squares = world_points(tissue.grid) ** 2
    before, after = (np.average(squares, (0, 1, 2), each.density.data) for each in (early, late))
    assert after - before == pytest.approx([2 * 0.2 * 60] * 3, rel=0.005)


def test_growth_without_diffusion_is_logistic():
    tissue = image(np.full((3, 3, 3), 2))
    found = mva.tumour(
        tissue, start=tissue.with_data(np.full((3, 3, 3), 0.01)), tissues=TISSUES, diffusion=0, rho=0.02
    )
    assert np.allclose(found.density.data, 1 / (1 + 99 * np.exp(-0.02 * 300)), rtol=1e-4)


@given(st.floats(0.05, 1), st.floats(0, 0.1))
def test_density_stays_in_range_and_never_crosses_csf(diffusion, rho):
    labels = np.random.default_rng(0).integers(2, 4, (21, 12, 12))
    labels[11] = 1
    density = mva.tumour(
        image(labels), point=(0, 0, 0), tissues=TISSUES, days=100, diffusion=diffusion, rho=rho
    ).density.data
    assert 0 <= density.min() < density.max() <= 1 and not density[11:].any()


def test_a_point_outside_tissue_is_refused_with_one_that_works(head):
    with pytest.raises(mva.InputError, match="nearest") as refusal:
        mva.tumour(head.labels, point=(85, 0, 0))
    point = [float(each) for each in str(refusal.value).split(" is ")[-1].split()[0].split(",")]
    assert mva.tumour(head.labels, point=point, days=10).density.data.any()


def test_fractions_and_other_numberings_give_the_same_growth(head):
    grow = lambda tissue, **more: mva.tumour(tissue, point=(25, -25, 25), **more).density  # noqa: E731
    renumbered = head.labels.with_data(np.array([0, 3, 1, 2, 0, 0])[head.labels.data])
    assert np.array_equal(grow(renumbered, tissues=(3, 1, 2)).data, grow(head.labels).data)
    assert mva.compare(grow(head.labels), grow(head.fractions)).correlation > 0.98


def test_absurd_jobs_are_refused_before_allocating(head):
    for settings in ({"days": 1e9}, {"diffusion": 1e5}, {"every": 1e-6}, {"rho": 1e4}):
        with pytest.raises(mva.InputError):
            mva.tumour(head.labels, point=(25, -25, 25), **settings)
