import numpy as np
import pytest
from helpers import dice, image, world_points
from scipy.ndimage import distance_transform_edt, gaussian_filter

import mvatools as mva
from mvatools.biophysics.fit_outlines import field_of_view
from mvatools.core.intensity import bounding_box

pytestmark = pytest.mark.filterwarnings("ignore:One scan tells no speed")
TISSUES, POINT, DIFFUSION, RHO = (1, 2, 3), (4, -3, 2), 0.2, 0.04


@pytest.fixture(scope="module")
def case():
    """White matter with patches of grey, and a tumour grown on a finer grid than the fit's."""
    patches = gaussian_filter(np.random.default_rng(1).normal(size=(48, 50, 46)), 2.5)
    tissue = image(np.where(patches > patches.std(), 2, 3), 2)
    settings = {"tissues": TISSUES, "diffusion": DIFFUSION, "rho": RHO, "spacing_mm": 1}
    series = mva.tumour(tissue, point=POINT, days=420, every=70, **settings).density.volumes()
    scans = [
        (day, *(tissue.with_data(series[at].data >= level) for level in (0.8, 0.16)))
        for day, at in ((0, 3), (70, 4))
    ]
    return tissue, scans, series[5]


def test_two_dates_give_the_origin_diffusion_rho_and_the_future(case):
    tissue, scans, future = case
    fit = mva.tumour_fit(tissue, scans, tissues=TISSUES, forecast_days=70)
    found = fit.estimates
    assert [found.diffusion, found.rho, found.age_days] == pytest.approx([DIFFUSION, RHO, 350], rel=0.1)
    for name, truth in (("diffusion", DIFFUSION), ("rho", RHO)):
        assert found.intervals[name][0] < truth < found.intervals[name][1]
    assert fit.point == pytest.approx(POINT, abs=1) and (fit.fill, fit.variation) == ("none", None)
    assert dice(fit.forecast.data >= 0.16, future.data >= 0.16) > 0.95
    margin = distance_transform_edt(~scans[1][1].data, 2) <= 15
    assert fit.target.data.sum() == margin.sum() and fit.target.data[scans[1][1].data].all()
    assert future.data[fit.target.data > 0].sum() > future.data[margin].sum()
    valley = fit.landscape().misfit
    assert valley.min(axis=0).argmin() == valley.shape[1] // 2


def test_one_threshold_gives_only_the_product(case):
    found = mva.tumour_fit(*case[:2], tissues=TISSUES, thresholds=[0.16]).estimates
    assert (found.diffusion, found.rho, found.width_mm) == (None, None, None)
    assert found.diffusion_times_rho == pytest.approx(DIFFUSION * RHO, rel=0.15)


def test_one_date_gives_only_the_width_and_the_age_in_growth_times(case, cli, report):
    tissue, scans, _ = case
    mva.write("tissue.nii", tissue)
    mva.write("labels.nii", tissue.with_data(2 * scans[1][1].data + scans[1][2].data))
    error = cli("tumour-fit tissue.nii --tissues 1,2,3 --scan 0,labels.nii --core-labels 3 -o u.nii").err
    found = report("u.mva.json")["results"]
    assert "assumes" in error and found["diffusion"] is found["rho"] is found["diffusion_times_rho"] is None
    assert [found["width_mm"], found["rho_times_age"]] == pytest.approx([5**0.5, 14], rel=0.1)
    assert mva.read("u_forecast.nii.gz").data.sum() > mva.read("u.nii").data.sum()


def test_hidden_tissue_is_taken_from_the_other_side():
    half = gaussian_filter(np.random.default_rng(2).normal(size=(26, 60, 44)), 3)
    anatomy = image(np.where(np.concatenate([half, half[::-1]]) > 0, 2, 3), 2)
    places = world_points(anatomy.grid)
    anatomy.data[np.linalg.norm(places / [48, 58, 40], axis=3) > 1] = 0
    core, whole = (np.linalg.norm(places - [22, 5, 0], axis=3) < radius for radius in (10, 16))
    scanned, scan = (
        anatomy.with_data(np.where(whole, 1, anatomy.data)),
        (0, *map(anatomy.with_data, (core, whole))),
    )
    fit = mva.tumour_fit(scanned, [scan], tissues=TISSUES, uniform=True)
    assert fit.fill == "mirror" and np.mean((fit.tissue.data == anatomy.data)[whole]) > 0.85


def test_an_elongated_tumour_gets_uneven_diffusion_and_says_so():
    tissue = image(np.full((36, 24, 24), 3), 3)
    whole = tissue.with_data(np.linalg.norm(world_points(tissue.grid) / [32, 16, 16], axis=3) < 1)
    with pytest.warns(mva.MvaWarning, match="--uniform"):
        fit = mva.tumour_fit(tissue, [(0, None, whole)], tissues=TISSUES)
    assert fit.uniform_dice < 0.8 and fit.agreement[0].dice > fit.uniform_dice + 0.08


def test_impossible_scans_are_named(case):
    tissue, (first, second), _ = case
    empty = tissue.with_data(0 * tissue.data)
    for scans, cause in (
        ([first, first], "day of its own"),
        ([(0, first[2], first[1])], "The order is"),
        ([(0, tissue.with_data(second[2].data & ~second[1].data), second[1])], "surrounds the oedema"),
        ([(0, first[1], None), (70, None, second[2])], "both masks for one"),
        ([(20200101, *first[1:]), (20200311, *second[1:])], "like a date"),
        ([(0, empty, empty)], "no tumour"),
        ([(0, None, tissue)], "no brain beside"),
    ):
        with pytest.raises(mva.InputError, match=cause):
            mva.tumour_fit(tissue, scans, tissues=TISSUES)
    with pytest.raises(mva.ResultError, match="do not grow"):
        mva.tumour_fit(tissue, [(99, *first[1:]), second], tissues=TISSUES)


def cropped(scans, box):
    return [
        (day, *(mva.Image(each.data[box], each.grid.cropped(box)) for each in masks)) for day, *masks in scans
    ]


@pytest.mark.filterwarnings("ignore:.*another grid")
def test_what_lies_beyond_a_slab_is_unknown_and_not_healthy(case):
    tissue, scans, _ = case
    with pytest.warns(mva.MvaWarning, match="cuts the tumour"):
        found = mva.tumour_fit(tissue, cropped(scans, np.s_[0:48, 0:50, 19:29]), tissues=TISSUES).estimates
    assert [found.diffusion, found.rho] == pytest.approx([DIFFUSION, RHO], rel=0.1)


def test_a_mask_that_is_cropped_to_its_outline_is_whole(case):
    tissue, scans, _ = case
    assert field_of_view(cropped(scans[:1], bounding_box(scans[0][2].data, 0)), tissue.grid) is None


def test_a_second_focus_and_an_absurd_speed_get_warnings(case):
    tissue, (first, second), _ = case
    focus = np.linalg.norm(world_points(tissue.grid) - [-36, 38, -34], axis=3) < 8.5
    with pytest.warns(mva.MvaWarning) as caught:
        mva.tumour_fit(
            tissue, [first, (2, second[1], tissue.with_data(second[2].data | focus))], tissues=TISSUES
        )
    assert all(any(text in str(each.message) for each in caught) for text in ("lies apart", "in days?"))
