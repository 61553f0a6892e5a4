import csv
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import files_here, image, moved, pose, smooth_warp, world_points, write_series
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import logm

import mvatools as mva
from mvatools.anatomy import visits
from mvatools.anatomy.common_space import centred
from mvatools.anatomy.study import weighted_mean

RADII = np.hypot(*(np.indices((96, 96)) - 47.5))
QUICK = "--init identity --rounds 2 --iterations 20x10x3"


def disc(radius):
    return image(np.clip(radius - RADII + 0.5, 0, 1).astype(np.float32))


def radius(found):
    return np.sqrt(np.count_nonzero(found.data > found.data.max() / 2) / np.pi)


def edge_width(found):
    return np.count_nonzero(np.abs(found.data - 0.5) < 0.4) / (2 * np.pi * radius(found))


DISCS = [disc(each) for each in (16, 18, 22, 24)]


@pytest.fixture
def discs(cli):
    for number, each in enumerate(DISCS):
        mva.write(f"{number}.nii", each)
    return "template 0.nii 1.nii 2.nii 3.nii"


@pytest.mark.parametrize("init", ["identity", "auto"])
def test_discs_give_the_mean_disc_whichever_comes_first(init):
    for order in (DISCS, DISCS[::-1]):
        result = mva.template(order, init=init)
        assert radius(result.image) == pytest.approx(20, abs=0.4)
        assert edge_width(result.image) < 1.5


@pytest.mark.parametrize(
    ("start", "weight", "end"), [(14, 0.1, 20), (26, 0.1, 20), (14, 1, 18.8), (26, 1, 21.2)]
)
def test_a_hypertemplate_ends_at_the_mean_and_stays_sharp(start, weight, end):
    result = mva.template(DISCS, hypertemplate=disc(start), prior_weight=weight, init="identity")
    assert radius(result.image) == pytest.approx(end, abs=0.4)
    assert edge_width(result.image) < edge_width(disc(start)) + 0.5
    assert radius(mva.apply(disc(start), result.hypertemplate_warp).image) == pytest.approx(end, abs=0.4)
    assert radius(mva.apply(DISCS[3], result.warp(3)).image) == pytest.approx(end, abs=0.5)


@given(st.integers(0, 99))
def test_constant_subjects_give_that_constant_under_any_warps(seed):
    grid = mva.Grid.centred((12, 12, 12))
    shifts = [smooth_warp(grid, 0.3, 2, seed + each).shifts() for each in range(3)]
    records = [{"values": np.full(grid.shape, 7, np.float32), "shifts": each} for each in shifts]
    mean, weights, _ = weighted_mean(records, by_volume=True)
    assert np.ptp(weights) > 0.3
    np.testing.assert_allclose(mean, 7, rtol=1e-5)


@given(st.integers(0, 999))
def test_the_common_space_has_the_mean_size_however_heads_are_turned(seed):
    rng = np.random.default_rng(seed)
    matrices = np.array(
        [
            pose(rng.normal(0, 30, 3), rng.normal(0, 50, 3)) @ np.diag([*rng.uniform(0.7, 1.4, 3), 1])
            for _ in range(4)
        ]
    )
    found = centred(matrices, np.ones(4), np.zeros(3), None)
    np.testing.assert_allclose(sum(logm(each[:3, :3].T @ each[:3, :3]) for each in found), 0, atol=1e-6)
    changes = np.linalg.inv(matrices) @ found  # one change of space for all
    np.testing.assert_allclose(changes - changes[0], 0, atol=1e-8)


def test_opposite_deformations_give_back_the_head_and_their_jacobians(head):
    bend = smooth_warp(head.t1.grid, 3)
    bends = [bend, mva.Warp(-bend.displacement, bend.grid)]
    scans = [mva.apply(head.t1, mva.invert(each), interp="cubic").image for each in bends]
    result = mva.template(
        [scans[0], scans[1].with_data(3 * scans[1].data)], init="identity", rounds=2, smoothness=2
    )
    brain = head.mask.data > 0
    assert np.corrcoef(result.image.data[brain], head.t1.data[brain])[0, 1] > 0.9
    assert np.corrcoef(scans[0].data[brain], head.t1.data[brain])[0, 1] < 0.7
    assert np.abs(result.warp(0).displacement + result.warp(1).displacement)[brain].mean() < 0.05
    truth = mva.jacobian(bend, log=True).data[brain]
    assert np.corrcoef(result.log_jacobian(0).data[brain], truth)[0, 1] > 0.75


def test_heads_in_any_pose_and_storage_meet_at_their_mean_size(head):
    turns = [pose([0, 0, 0], scale=0.9), pose([25, -10, 40], [80, 0, -60], 1 / 0.9)]
    result = mva.template([moved(head.t1, turns[0]), mva.reorient(moved(head.t1, turns[1]), "ILP")], rounds=1)
    np.testing.assert_allclose(result.volume_ratios, [0.9**3, 0.9**-3], rtol=0.02)
    inside, points = (
        mva.apply(moved(head.mask, turns[0]), result.warp(0)).image.data > 0,
        world_points(result.image.grid),
    )
    first, second = (
        mva.Linear(turns[each]).inverse().map(points + result.warp(each).displacement) for each in (0, 1)
    )
    assert np.linalg.norm(first - second, axis=3)[inside].mean() < 0.6
    assert inside.sum() == pytest.approx(
        head.mask.data.sum() * head.mask.grid.voxel_ml / result.image.grid.voxel_ml, 0.03
    )


def test_another_contrast_is_refused(head):
    with pytest.raises(mva.ResultError, match="Image 3"):
        mva.template([head.t1, head.other_t1, head.t2], init="identity", rounds=1, iterations=(10, 5, 0))


def test_the_files_of_each_subject(cli, discs, report):
    cli(f"{discs} {QUICK} -o out/t.nii.gz")
    rows = list(csv.DictReader(Path("out/t_subjects.tsv").read_text().splitlines(), delimiter="\t"))
    assert [row["image"] for row in rows] == discs.split()[1:]
    for row, size in zip(rows, (16, 18, 22, 24)):
        assert radius(
            mva.apply(mva.read(row["image"]), mva.read_transform(row["warp"])).image
        ) == pytest.approx(20, abs=0.4)
        assert np.exp(mva.read(row["log_jacobian"]).data[RADII < 20]).mean() == pytest.approx(
            (size / 20) ** 2, 0.05
        )
    assert report("out/t.mva.json")["results"]["mean_displacement_voxels"] < 0.2
    assert not os.path.exists("out/t.work")
    assert "another template's" in cli(f"template 0.nii 1.nii {QUICK} -o out/t.nii.gz").err


@pytest.mark.parametrize("stop", [2, 9, 14, 18])
def test_a_stopped_run_goes_on_and_gives_the_same_bytes(cli, discs, monkeypatch, stop):
    cli(f"{discs} {QUICK} -o whole.nii")
    record, calls = visits._record, []

    def counted(*arguments):
        calls.append(None)
        if len(calls) == stop:
            raise SystemExit(143)
        return record(*arguments)

    monkeypatch.setattr(visits, "_record", counted)
    cli(f"{discs} {QUICK} -o t.nii", 143)
    assert [each for each in files_here() if each.startswith("t")] == ["t.work"]
    assert "Going on" in cli(f"{discs} {QUICK} -o t.nii").err
    assert len(calls) == 4 * 5 + 1
    for name in (".nii", "_004_warp.nii.gz"):
        assert Path(f"t{name}").read_bytes() == Path(f"whole{name}").read_bytes()


def test_progress_is_dropped_when_an_input_changes_and_other_files_stay(tmp_path):
    (tmp_path / "notes.npz").write_text("mine")
    settings = {"init": "identity", "rounds": 1, "work": tmp_path}
    assert radius(mva.template(DISCS[:2], **settings).image) == pytest.approx(17, abs=0.4)
    assert radius(mva.template(DISCS[1:3], **settings).image) == pytest.approx(20, abs=0.4)
    assert (tmp_path / "notes.npz").read_text() == "mine"


def test_a_cluster_gives_the_same_bytes(cli, discs):
    pytest.importorskip("distributed")
    cli(f"{discs} {QUICK} -o here.nii")
    cli(f"{discs} {QUICK} --cluster local --jobs 2 -o there.nii")
    assert Path("here.nii").read_bytes() == Path("there.nii").read_bytes()


def test_memory_does_not_grow_with_the_subjects(cli, head):
    mva.write("a.nii", head.t1)
    peaks = []
    for count in (2, 2, 20):
        tracemalloc.start()
        cli(f"template {'a.nii ' * count} --init identity --rounds 1 --iterations 0 --threads 1 -o t.nii")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


def test_bad_input_is_refused_before_any_work(cli, discs):
    Path("cut.nii").write_bytes(Path("0.nii").read_bytes()[:999])
    for line, cause in {
        "template 0.nii -o t.nii": "number of images",
        f"{discs} cut.nii -o t.nii": "cut.nii",
        f"{discs} -o -": "-o -",
        f"{discs} --rounds 0 -o t.nii": "--rounds",
    }.items():
        assert cause in cli(line, 2).err
    assert not [each for each in files_here() if each.startswith("t")]


def test_a_patients_folder_is_not_recorded(cli):
    for name, size in (("Doe_Jane", 18), ("Roe_Jon", 22)):
        write_series(name, 100 * disc(size).data[None] + 1, tags=lambda _: {"PixelSpacing": [1, 1]})
    cli(f"template Doe_Jane Roe_Jon {QUICK} -o t.nii")
    assert "oe_J" not in Path("t.mva.json").read_text() + Path("t_subjects.tsv").read_text()


def test_what_was_not_scanned_has_no_jacobian(head):
    scans = [head.t1, head.other_t1, mva.crop(head.t1, box=np.s_[:, :, 30:])]
    with pytest.warns(mva.MvaWarning, match="Image 3 covers only"):
        result = mva.template(scans, init="identity", rounds=1, iterations=(5, 5, 0))
    heights = world_points(result.image.grid)[..., 2]
    missing = np.isnan(result.log_jacobian(2).data)
    assert missing.sum() > 1000
    assert heights[missing].max() < scans[2].grid.affine[2, 3] + 9
    assert np.isfinite(result.log_jacobian(0).data).all()


def test_a_whole_head_among_stripped_brains_is_refused(head):
    brain = head.t1.with_data(head.t1.data * head.mask.data)
    with pytest.raises(mva.InputError, match="Image 3 shows much more than image 1"):
        mva.template([brain, brain, head.t1], init="identity")
