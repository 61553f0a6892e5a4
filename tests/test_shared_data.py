"""Default settings on real scans. These skip where the public data is absent."""

import numpy as np
import pytest
from helpers import dice

import mvatools as mva


def test_brainweb_pipeline(data):
    t1, mask, truth = (
        mva.read(data / f"brain/brainweb/2mm_{name}.nii.gz") for name in ("t1", "mask", "truth")
    )
    tissue = mva.em_segment(mva.denoise(t1).image, mask=mask, contrast="t1").labels
    assert mva.compare(truth, tissue).mean_dice > 0.9
    result = mva.tumour(tissue, point=(25, -10, 30))
    assert result.course[-1].visible_ml > 10 and not result.density.data[tissue.data < 2].any()
    scores = mva.compare(truth, mva.em_segment(t1, contrast="t1").labels).labels
    assert min(scores[1].dice, scores[2].dice) > 0.88


def test_organs_from_one_point(data):
    scan, liver = (mva.read(data / f"body/liver_ct{kind}.nii.gz") for kind in ("", "_mask"))
    point = liver.grid.to_world(np.unravel_index(mva.distance_map(liver).data.argmin(), liver.grid.shape))
    assert mva.compare(liver, mva.chanvese(scan, point=point).mask).mean_dice > 0.92
    scores = []
    for path in sorted(data.glob("body/acdc_*_labels.nii.gz")):
        heart, cavity = mva.read(str(path).replace("_labels", "")), mva.read(path).data == 3
        middle = cavity.shape[2] // 2
        point = heart.grid.to_world([*np.argwhere(cavity[..., middle]).mean(axis=0), middle])
        found = mva.chanvese(mva.crop(heart, box=np.s_[:, :, middle : middle + 1]), point=point).mask
        scores.append(dice(found.data[..., 0], cavity[..., middle]))
    assert np.mean(scores) > 0.9


def test_two_weightings_of_one_head_have_one_brain(data):
    t1, pd = (mva.read(data / f"brain/multimodal/chris_{name}.nii.gz") for name in ("t1", "PD"))
    moved = mva.apply(mva.brain_mask(t1).mask, mva.rigid(pd, t1).transform, like=pd).image
    assert dice(moved.data, mva.brain_mask(pd).mask.data) > 0.95


@pytest.mark.parametrize("name", ["ibsr/01", "ibsr/16", "oasis/1128"])
def test_the_bias_field_does_not_swallow_anatomy(name, data):
    scan, truth = (mva.read(data / f"brain/{name}_{kind}.nii.gz") for kind in ("t1", "tissue"))
    scores = mva.compare(truth, mva.em_segment(scan, contrast="t1").labels, mask=truth).labels
    assert min(scores[1].dice, scores[2].dice) > 0.8


@pytest.mark.filterwarnings("ignore:.*fit no class")
def test_a_glioma_takes_no_class(data):
    t1, flair, mask, tumour = (
        mva.read(data / f"brain/glioma/brats2013_0001_{name}.nii.gz")
        for name in ("t1c", "flair", "mask", "labels")
    )
    for scans, contrast in (([t1], "t1"), ([flair], "flair"), ([t1, flair], "t1")):
        result = mva.em_segment(scans, mask=mask, contrast=contrast)
        assert min(each.volume_ml for each in result.classes[1:]) > 250
        assert np.mean(tumour.data[result.outliers().data > 0.5] > 0) > 0.5


def test_real_pd_and_t1_align_the_same_both_ways(data):
    t1, pd = (mva.read(data / f"brain/multimodal/chris_{name}.nii.gz") for name in ("t1", "PD"))
    forward, backward = mva.rigid(t1, pd), mva.rigid(pd, t1)
    assert forward.similarity_after > 1.5 * forward.similarity_before
    assert mva.compare(forward.transform, backward.transform.inverse(), mask=t1).mean_error_mm < 0.3


@pytest.mark.parametrize("brain", ["oasis/1001_t1", "multimodal/chris_t1"])
def test_a_brain_does_not_pass_for_a_liver(brain, data):
    with pytest.raises(mva.ResultError, match="same anatomy"):
        mva.rigid(mva.read(data / "body/liver_ct.nii.gz"), mva.read(data / f"brain/{brain}.nii.gz"))


def test_one_head_in_two_modalities_is_hardly_deformed(data):
    t1, pd = (mva.read(data / f"brain/multimodal/chris_{name}.nii.gz") for name in ("t1", "PD"))
    start = mva.rigid(pd, t1).transform
    result = mva.demons(pd, t1, init=start, iterations=(40, 30, 0))
    assert result.metric == "mind"
    assert mva.compare(start, result.warp, mask=pd.with_data(pd.data > 60)).mean_error_mm < 1.6


def test_fluid_does_not_take_a_faint_contrast_for_one_sided_structure(data):
    names = ("T1SliceBorder20", "ProtonDensitySliceBSplined10")
    result = mva.fluid(*(mva.read(data / f"brain/brainweb/slices/Brain{name}.png") for name in names))
    assert result.one_sided.data.mean() < 0.08


def test_itk_slices(data):
    fixed, moving = (
        mva.read(data / f"brain/brainweb/slices/Brain{name}.png")
        for name in ("T1SliceBorder20", "ProtonDensitySliceShifted13x17y")
    )
    assert mva.rigid(fixed, moving).translation_mm == pytest.approx([-13, -17, 0], abs=0.1)


@pytest.mark.filterwarnings("ignore:Only one")
def test_oasis_labels_transfer(data):
    fixed, moving, truth, labels = (
        mva.read(data / f"brain/oasis/{number}_{kind}.nii.gz")
        for kind in ("t1", "labels")
        for number in (1008, 1009)
    )
    result = mva.demons(fixed, moving)
    assert mva.compare(truth, mva.apply(labels, result.warp).image).mean_dice > 0.64
    assert result.folded_fraction == 0


def test_tooth_axis_is_found_and_is_the_sharpest(data):
    sinogram = mva.read(data / "tomo/tooth.h5")
    result = mva.fbp(sinogram)
    assert result.centre == pytest.approx(296, abs=1)
    # A wrong axis smears edges into arcs, with negative lobes.
    negative = lambda found: -found.image.data.clip(max=0).sum()  # noqa: E731
    assert negative(result) < min(negative(mva.fbp(sinogram, centre=result.centre + off)) for off in (-3, 3))


def test_raw_counts_with_a_hot_column_are_refused(data):
    import h5py

    counts = h5py.File(data / "tomo/tooth.h5")["exchange/data"][:].transpose(2, 0, 1)
    with pytest.raises(mva.InputError, match="looks like counts"):
        mva.fbp(mva.Image(counts, mva.Grid.centred(counts.shape)), angles=np.linspace(0, 179, 181))


def test_a_proton_density_scan_is_not_taken_for_t1(data):
    with pytest.raises(mva.ResultError, match="does not lie within the grey"):
        mva.em_segment(mva.read(data / "brain/multimodal/chris_PD.nii.gz"), contrast="t1")
