"""Failures that users of other tools have reported. `pytest -m "pitfall(row=4)"` runs the tests of one."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import image

import mvatools as mva


def test_each_of_the_27_has_a_test():
    source = "".join(file.read_text() for file in Path(__file__).parent.glob("test_*.py"))
    assert {int(row) for row in re.findall(r"@pytest.mark.pitfall\(row=(\d+)\)", source)} == set(range(1, 28))


@pytest.mark.pitfall(row=13)
def test_rigid_reports_how_much_a_slab_overlaps(cli, scans, head, report):
    box = np.s_[0:60, 0:72, 34:45]
    mva.write("slab.nii", mva.Image(head.t2.data[box], head.t2.grid.cropped(box)))
    cli("rigid t1.nii.gz slab.nii -o x.nii")
    results = report("x.mva.json")["results"]
    assert np.abs(results["translation_mm"]).max() < 1 and 0.1 < results["overlap"] <= 1


@pytest.mark.pitfall(row=15)
def test_bias_correction_without_a_mask_keeps_the_overall_intensity(head):
    scan = mva.simulate_mri(head.fractions, bias_percent=50).image
    result = mva.em_segment(scan.with_data(scan.data * head.mask.data))
    inside = result.labels.data > 0
    assert result.bias_field().data[inside].mean() == pytest.approx(1, abs=0.005)
    assert result.corrected().data[inside].mean() == pytest.approx(scan.data[inside].mean(), rel=0.02)


@pytest.mark.pitfall(row=18)
def test_chanvese_reports_the_mean_of_both_phases(cli, report):
    mva.write("a.nii", image(np.pad(np.full((40, 40), 9.0), 5, constant_values=2)))
    for option, means in (("", [9, 2]), ("--foreground dark", [2, 9])):
        cli(f"chanvese a.nii {option} -o x.nii")
        results = report("x.mva.json")["results"]
        assert [results["inside_mean"], results["outside_mean"]] == pytest.approx(means, abs=0.1)


@pytest.mark.pitfall(row=19)
@pytest.mark.parametrize("columns", [64, 65])
def test_a_fractional_centre_puts_a_blob_where_it_was(columns):
    centre, theta = 30.3, np.radians(np.arange(0, 180, 2))
    offsets = np.arange(columns)[:, None] - (centre + 7 * np.cos(theta) - 4 * np.sin(theta))
    found = mva.fbp(image(np.exp(-(offsets**2) / 18)), angles=(0, 180), centre=centre).image.data
    weights = found.clip(0.2 * found.max()) - 0.2 * found.max()
    places = np.indices(found.shape) - (columns - 1) / 2
    assert (places * weights).sum(axis=(1, 2)) / weights.sum() == pytest.approx([7, -4], abs=0.03)
