"""Paths, reports, exit status and bad input, through the command line."""

import os
import re
import stat
from pathlib import Path

import nibabel
import numpy as np
import pytest
from foreign import save, slices
from helpers import files_here, image, moved, pose, write_series

import mvatools as mva
from mvatools.cli import app
from mvatools.cli.registry import COMMANDS
from mvatools.core import threads

app.build()
READERS = [
    "denoise {}",
    "em-segment {}",
    "chanvese {}",
    "fbp {} --angles 0:180",
    "rigid t1.nii.gz {}",
    "demons {} t1.nii.gz",
    "tumour {} --point 0,0,0",
    "apply t1.nii.gz -t {}",
    "convert {}",
]


@pytest.mark.parametrize("line", READERS)
@pytest.mark.pitfall(row=26)
def test_missing_and_truncated_inputs_are_named_and_leave_nothing(line, cli, scans):
    cli("convert t1.nii.gz -o whole.nii")
    Path("cut.nii").write_bytes(Path("whole.nii").read_bytes()[:-1])
    Path("cut.nii.gz").write_bytes(Path("t1.nii.gz").read_bytes()[:5000])
    Path("empty.nii").touch()
    before = files_here()
    for name, cause in {
        "gone.nii": "no such",
        "cut.nii": "truncated",
        "cut.nii.gz": "truncated",
        "empty.nii": "empty",
    }.items():
        error = cli(line.format(name) + " -o out/x.nii.gz", status=2).err
        assert name in error and cause in error and error.count("\n") == 1
    assert files_here() == before


@pytest.mark.parametrize(
    "line",
    [
        "denoise t1.nii.gz --mask",
        "em-segment t1.nii.gz --mask",
        "chanvese t1.nii.gz --mask",
        "chanvese t1.nii.gz --init",
        "rigid t1.nii.gz t2.nii.gz --fixed-mask",
        "demons t1.nii.gz t2.nii.gz --moving-mask",
    ],
)
def test_empty_mask_is_refused(line, cli, scans, head):
    mva.write("none.nii", head.t1.with_data(0 * head.t1.data))
    assert "is empty" in cli(f"{line} none.nii -o x.nii", status=2).err
    assert not os.path.exists("x.nii")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("denoise t1.nii.gz -o t1.nii.gz", "also an input"),
        ("denoise t1.nii.gz -o link.nii.gz", "also an input"),
        ("denoise t1.nii.gz -o x.nii --report t1.nii.gz", "also an input"),
        ("rigid t1.nii.gz t2.nii.gz --init x.tfm -o x.nii", "also an input"),
        ("demons t1.nii.gz t2.nii.gz -o x.nii --warp x.nii", "Two outputs"),
        ("denoise t1.nii.gz -o x.mha", "must end in"),
        ("denoise t1.nii.gz -o t2.nii.gz/x.nii", "not a folder"),
        ("denoise t1.nii.gz -o - --report -", "share standard output"),
        ("rigid - - -o x.nii", "Only one input"),
        ("rigid t1.nii.gz t2.nii.gz -o -", "--transform FILE"),
        ("demons t1.nii.gz t2.nii.gz -o -", "--warp FILE"),
        ("em-segment t1.nii.gz -o participants.nii", "more than label names"),
        ("apply head.nii.gz --like t1.nii.gz -o participants.nii", "more than label names"),
        ("rigid t1.nii.gz t2.nii.gz -o y.nii --dof 9", "6, 7, 12"),
        ("demons t1.nii.gz t2.nii.gz -o y.nii --iterations 4y3", "40x30x10"),
        ("tumour head.nii.gz --point 1,2 -o x.nii", "25,-10,30"),
        ("tumour head.nii.gz --point 25,-25,25 --rho nan -o x.nii", "--rho"),
        ("tumour t1.nii.gz --point 1,2,3 -o x.nii", "--tissues"),
        ("apply t1.nii.gz -t x.tfm -o y.nii", "--like"),
        ("apply t1.nii.gz -t t2.nii.gz -o y.nii", "where a transform is needed"),
    ],
)
@pytest.mark.pitfall(row=26)
def test_bad_usage_is_refused_and_loses_nothing(line, cause, cli, scans):
    os.symlink("t1.nii.gz", "link.nii.gz")
    mva.write("x.tfm", mva.Linear())
    Path("participants.tsv").write_text("participant_id\tage\nsub-01\t30\n")
    before = {name: Path(name).read_bytes() for name in files_here()}
    assert cause in cli(line, status=2).err
    assert {name: Path(name).read_bytes() for name in files_here()} == before


def test_outputs_are_overwritten_in_new_folders_and_the_sidecar_is_spared(cli, scans, report):
    for _ in range(2):
        streams = cli("em-segment t1.nii.gz --mask brain.nii.gz --contrast t1 -o a/b/x.nii.gz")
    assert sorted(os.listdir("a/b")) == ["x.mva.json", "x.nii.gz", "x.tsv"]
    assert Path("a/b/x.tsv").read_text() == "index\tname\n1\tCSF\n2\tgrey matter\n3\twhite matter\n"
    assert streams.out == "" and "grey matter" in streams.err
    written = nibabel.load("a/b/x.nii.gz")
    assert written.header.get_intent()[0] == "label" and written.get_data_dtype() == np.uint8
    assert report("a/b/x.mva.json")["inputs"]["image"]["orientation"] == "RAS"


@pytest.mark.pitfall(row=25)
def test_main_output_is_published_last(cli, scans, monkeypatch):
    order, replace = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda path, to: order.append(to.name) or replace(path, to))
    cli("rigid t1.nii.gz t2.nii.gz -o x.nii --qc x.png")
    assert order[-1] == "x.nii" and len(order) == 4


def test_a_device_is_written_to_and_never_replaced(cli, scans):
    cli("denoise t1.nii.gz -o x.nii --report /dev/null")
    assert stat.S_ISCHR(os.stat("/dev/null").st_mode)


def test_failed_check_writes_report_and_picture_only(cli, scans, head, report):
    mva.write("far.nii", moved(head.t2, pose([0, 0, 0], [900, 0, 0])))
    before = set(files_here())
    line = "rigid t1.nii.gz far.nii --init identity -o x.nii --qc x.png"
    assert "overlap" in cli(line, status=3).err
    assert set(files_here()) - before == {"x.mva.json", "x.png"}
    assert report("x.mva.json")["status"] == "failed"
    cli(f"{line} --keep-failed", status=3)
    assert {"x.nii", "x.tfm"} <= set(files_here())


@pytest.mark.pitfall(row=4)
def test_quiet_leaves_warnings_and_the_report_records_them(cli, scans, head, report):
    mva.write("fine.nii", mva.brain_phantom(spacing_mm=2.5, seed=1).mask)
    streams = cli("em-segment t1.nii.gz --mask fine.nii -o x.nii --quiet")
    assert streams.err.count("\n") == 1 and "another grid" in streams.err
    assert "another grid" in report("x.mva.json")["warnings"][0]


@pytest.mark.pitfall(row=4)
def test_mask_off_by_rounding_needs_no_warning_and_a_distant_one_is_refused(cli, scans, head):
    mva.write("near.nii", moved(head.mask, pose([0, 0, 0], [1e-4, 0, 0])))
    mva.write("far.nii", moved(head.mask, pose([0, 0, 0], [175, 0, 0])))
    assert cli("em-segment t1.nii.gz --mask near.nii -o x.nii --quiet").err == ""
    assert "barely overlaps" in cli("em-segment t1.nii.gz --mask far.nii -o x.nii", status=2).err


@pytest.mark.parametrize("folder", ["Doe_Jane/t1", "./Doe_Jane/t1/", "{cwd}/Doe_Jane/t1"])
def test_patient_identifiers_reach_no_output(folder, cli, head):
    planted = {"PatientName": "Doe_Jane", "PatientID": "Doe_Jane", "SeriesDescription": "Doe_Jane"}
    write_series("Doe_Jane/t1", head.t1.data.T[::2], tags=lambda _: planted)
    folder = folder.format(cwd=os.getcwd())
    cli(["rigid", folder, folder, "-o", "x.nii", f"--fixed-mask={folder}", "--transform", "Doe_Jane/x.tfm"])
    cli(["info", folder, "--report", "info.json"])
    for name in ("x.nii", "x.mva.json", "info.json"):
        assert b"Doe_Jane" not in Path(name).read_bytes()


@pytest.mark.parametrize(
    "line", ["em-segment s.nii", "chanvese s.nii", "rigid t1.nii.gz s.nii", "project s.nii"]
)
def test_series_is_refused_by_name_where_it_has_no_meaning(line, cli, scans):
    mva.write("s.nii", image(np.random.default_rng(0).random((8, 8, 8, 2))))
    assert "4D series" in cli(f"{line} -o x.nii", status=2).err


@pytest.mark.pitfall(row=11)
def test_threads_follow_the_scheduler_and_the_cgroup(monkeypatch, tmp_path, cli):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/cpu.max").write_text("250000 100000\n")
    (tmp_path / "job/step/cpu.max").write_text("max 100000\n")
    (tmp_path / "member").write_text("0::/job/step\n")
    assert list(threads.cgroup_quotas(tmp_path, tmp_path / "member")) == [3]
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert threads.allowed_threads() == 1
    monkeypatch.setenv("MVA_THREADS", "5")
    assert threads.thread_count() == 5
    monkeypatch.setenv("MVA_THREADS", "many")
    assert "MVA_THREADS" in cli("phantom shepp-logan -o x.nii", status=2).err


def test_every_command_takes_a_chosen_dicom_series_and_hides_its_path(cli, example_files, head):
    for number in (1, 2):
        save(
            "Surnamex/disc",
            slices(head.t1.data.astype(np.int16), head.t1.grid.affine, SeriesNumber=number),
            f"{number}_{{}}",
        )
    for command in COMMANDS:
        line, count = re.subn(
            r"(?<!-o)([ =])t1.nii.gz", r"\1Surnamex/disc::2", command.example.removeprefix("mva ")
        )
        if count and command.name not in ("ffd", "fluid"):  # they share the arguments of demons
            cli(f"{line} --report r.json")
            assert "Surnamex" not in Path("r.json").read_text(), line
