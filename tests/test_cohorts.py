"""batch: its plan, its skipping, and its workers. Steps run in this process unless workers are the point."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import image, write_series
from hypothesis import given
from hypothesis import strategies as st

import mvatools as mva
from mvatools.cli.batching import plan_batch
from mvatools.cli.steps import run_steps
from mvatools.cohort.running import Assignment

ROOT, BIN = Path(__file__).parents[1], Path(sys.executable).parent
ENV = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
STEPS = (
    "denoise {t1} --method gaussian -o out/{id}/clean.nii.gz",
    "threshold out/{id}/clean.nii.gz -o out/{id}/mask.nii.gz",
    "stats {t1} --labels out/{id}/mask.nii.gz --report out/{id}/stats.mva.json",
)
BATCH = "batch p.toml --subjects s.csv"


def pipeline(*steps):
    Path("p.toml").write_text(f"version = 1\nsteps = {json.dumps(steps)}\n")


def study(count, steps=STEPS, size=12):
    pipeline(*steps)
    for number in range(count):
        mva.write(f"in/s{number}.nii", image(np.random.default_rng(number).random((size,) * 3)))
    Path("s.csv").write_text("id,t1\n" + "".join(f"s{number},in/s{number}.nii\n" for number in range(count)))


def files(folder="out"):
    """Reports hold times, so only their names count."""
    found = (each for each in Path(folder).rglob("*") if each.is_file())
    return {str(each): b"" if each.suffix == ".json" else each.read_bytes() for each in found}


def planned(**source):
    plan = plan_batch("p.toml", source.get("subjects", None if source else "s.csv"), source.get("bids"))
    return [plan.steps(each) for each in plan.subjects]


def by_hand(cli):
    """What the commands give one by one, after which the folder is empty again."""
    for line in cli(f"{BATCH} --dry-run").out.splitlines():
        cli(shlex.split(line)[1:])
    expected = files()
    shutil.rmtree("out")
    return expected


def test_a_failed_subject_stops_no_other_and_a_second_run_redoes_nothing(cli, report):
    study(4)
    environment = dict(os.environ)
    expected, whole = by_hand(cli), Path("in/s2.nii").read_bytes()
    Path("in/s2.nii").write_bytes(whole[:500])
    assert "1 of 4 subjects failed: s2" in cli(f"{BATCH} --report r.json", 3).err
    assert (
        report("r.json")["results"]["failures"] == [{"row": 3, "step": 1}]
        and "s2" not in Path("r.json").read_text()
    )
    assert "truncated" in report("out/s2/clean.mva.json")["error"]
    Path("in/s2.nii").write_bytes(whole)
    times = {each: os.stat(each).st_mtime_ns for each in files("out/s0")}
    result = mva.batch("p.toml", subjects="s.csv", cluster=mva.Cluster(jobs=1))
    assert (result.steps_run, result.steps_skipped) == (3, 9)
    assert dict(os.environ) == environment
    assert files() == expected and times == {each: os.stat(each).st_mtime_ns for each in times}


def state(line, force=False):
    return run_steps(Assignment("s", {"step": tuple(line.split())}, force))[0].state


def test_a_step_is_redone_when_anything_in_its_report_has_changed(cli):
    study(2)
    line = "threshold in/s0.nii -o out/a.nii"

    def other_version():
        path = Path("out/a.mva.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"version": "0.0.1"}))

    for change in (
        lambda: None,
        lambda: shutil.copy("in/s1.nii", "in/s0.nii"),
        lambda: os.remove("out/a.tsv"),
        lambda: Path("out/a.nii").write_bytes(b"x"),
        lambda: Path("out/a.mva.json").write_text("{"),
        lambda: cli(f"{line} --at 0.3"),
        other_version,
    ):
        change()
        assert (state(line), state(line)) == ("ran", "skipped")
    os.utime("in/s0.nii")
    assert (state(f"{line} --threads 1 -q"), state(line, force=True)) == ("skipped", "ran")


def test_a_changed_table_of_label_names_redoes_a_step(cli):
    mva.write("labels.nii", image(np.repeat([[1], [2]], 20, axis=0).repeat(20, axis=1).astype(np.uint8)))
    for names in ("1\tleft\n2\tright", "1\tright\n2\tleft"):
        Path("labels.tsv").write_text(f"index\tname\n{names}\n")
        assert [state("stats labels.nii --report a.mva.json") for _ in "ab"] == ["ran", "skipped"]


def test_figures_that_rest_on_a_replaced_or_failed_step_are_stale(cli):
    study(3, [step.replace("/{id}/", "/{id}_") for step in STEPS])
    Path("s.csv").write_text("id,t1\nctl_01,in/s0.nii\nctl_02,in/s1.nii\npat_01,in/s2.nii\n")
    cli(BATCH)
    cli("denoise in/s1.nii --method gaussian -o out/ctl_01_clean.nii.gz")
    failing = ("denoise", "gone.nii", "-o", "out/ctl_02_clean.nii.gz")
    run_steps(Assignment("ctl_02", {"clean": failing}))
    rows = mva.table("out", by_subject=True).rows
    assert {row["subject"]: row["status"] for row in rows} == {
        "ctl_01": "stale",
        "ctl_02": "failed",
        "pat_01": "ok",
    }
    assert [any(key.startswith("stats.") for key in row) for row in rows] == [False, False, True]
    assert [row.status for row in mva.qc_page("out").rows] == ["failed", "stale", "ok"]


def test_dicom_steps_are_skipped_and_keep_patients_out_of_reports(cli):
    stored = np.random.default_rng(0).integers(0, 99, (4, 8, 8))
    write_series("Quill/scan", stored, tags=lambda _: {"PatientName": "Quill^Test"})
    line = "convert Quill/scan -o out/Quill.nii"
    assert (state(line), state(line)) == ("ran", "skipped")
    shutil.rmtree("Quill")
    write_series("Quill/scan", stored + 1, tags=lambda _: {"PatientName": "Quill^Test"})
    assert state(line) == "ran"
    assert state("convert Quill/gone -o out/b.nii") == "failed"
    steps = {"a": tuple(line.split()), "b": ("threshold", "out/Quill.nii", "-o", "out/Quill_b.nii")}
    assert [each.state for each in run_steps(Assignment("Quill", steps))] == ["skipped", "ran"]
    assert not any("Quill" in each.read_text() for each in Path("out").glob("*.json"))


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (["denoise {t1} -o out/clean.nii"], "written by both step 1 of s0 .* step 1 of s1"),
        (["denoise {t1} -o out/{id}/../x.nii"], "written by both"),
        (
            ["denoise {t1} -o {id}.nii", "edges {t1} -o {id}.nii.gz"],
            r"s0\.mva\.json would be written by both",
        ),
        (["denoise {t1} -o {id}.nii", "edges {id}.nii -o {t1}"], "would be overwritten"),
        (["denoise {t1} -o {id}.nii", "edges s0.nii -o e{id}.nii"], "any order"),
        (["denoise {t1} -o - | edges - -o {id}.nii"], "no shell"),
        (["denoise {t1} -o -"], "no pipes"),
        (["stats {t1}"], "--report"),
        (["denoyse {t1} -o {id}.nii"], "no command"),
        (["denoise {t1} -o {id}.nii --methud nlm"], "--methud"),
        (["denoise {t1} -o {id}.nii --scale {id}"], "--scale"),
        (["denoise {t1} -o {id}.foo"], "must end in"),
        (["denoise {t1}"], "--output"),
        (["denoise {t2} -o {id}.nii"], "no column 't2'"),
        (["denoise {t1.__class__} -o {id}.nii"], "no column"),
        (["denoise {t1 -o {id}.nii"], "placeholder"),
        (["batch p.toml --subjects s.csv"], "no command"),
    ],
)
def test_a_bad_plan_is_refused_before_any_work(steps, cause, cli):
    study(2, steps)
    with pytest.raises(mva.InputError, match=cause):
        mva.batch("p.toml", subjects="s.csv")


@given(st.text("ab {}$;'\"*`é,", min_size=1).map(lambda text: f"x{text}y"))
def test_a_value_stays_one_word_whatever_it_holds(cli, value):
    pipeline("mva denoise {Scan file} -o 'my out/{id}.nii'")
    Path("s.csv").write_text('id,scan file\na,"{}"\n'.format(value.replace('"', '""')))
    assert planned() == [[("denoise", value, "-o", "my out/a.nii")]]
    assert shlex.split(cli(f"{BATCH} --dry-run").out) == ["mva", *planned()[0][0]]


def test_a_value_cannot_become_an_option(cli):
    pipeline("denoise {t1} -o {id}.nii")
    Path("s.csv").write_text("id,t1\na,a.nii.gz\nb,--report=x\n")
    assert "taken for an option" in cli(BATCH, 2).err


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffID;T1;age\r\n007;a.nii;3,5\r\n;;\r\n8;b c.nii;4\r\n",
        "My study\n\nid\tt1\n007\ta.nii\n\n8\tb c.nii\n",
        'sep=,\n"id", "t1",\n 007 , "a.nii",\n# left out,x\n8,b c.nii,\n',
    ],
)
def test_tables_as_people_save_them(text, cli):
    pipeline("denoise {t1} -o {id}.nii")
    Path("s.csv").write_text(text)
    assert planned() == [[("denoise", "a.nii", "-o", "007.nii")], [("denoise", "b c.nii", "-o", "8.nii")]]
    Path("s.csv").write_text(text + "9\n")
    with pytest.raises(mva.InputError, match="no value for 't1'"):
        planned()


def test_bids(cli):
    names = [
        "sub-1/anat/sub-1_T1w.nii.gz",
        *(f"sub-2/ses-{each}/anat/sub-2_ses-{each}_T1w.nii" for each in "ab"),
    ]
    for name in [*names, "sub-3/anat/sub-3_T2w.nii", "derivatives/sub-1/anat/sub-1_T1w.nii"]:
        mva.write(f"bids/{name}", image(np.eye(3)))
    Path("bids/participants.tsv").write_text("participant_id\tgroup\nsub-1\tx\nsub-2\ty\nsub-3\tz\n")
    pipeline("denoise {t1} -o {group}/{id}.nii")
    found = [steps[0][1::2] for steps in planned(bids="bids")]
    assert found[:3] == [
        (f"bids/{a}", b) for a, b in zip(names, ["x/sub-1.nii", "y/sub-2_ses-a.nii", "y/sub-2_ses-b.nii"])
    ]
    assert "the first for sub-3" in cli("batch p.toml --bids bids --dry-run").err
    mva.write("bids/sub-1/anat/sub-1_run-2_T1w.nii", image(np.eye(3)))
    assert "sub-1 has 2 scans" in cli("batch p.toml --bids bids", 2).err


def test_a_stored_pipeline_still_plans(cli):
    shutil.copy(ROOT / "testdata/pipeline1/pipeline.toml", "p.toml")
    Path("s.csv").write_text("id,t1\na,a.nii\n")
    assert planned()[0][1] == ("em-segment", "out/a/clean.nii.gz", "-o", "out/a/tissue.nii.gz")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


def family(process):
    return [process, *process.children(recursive=True)]


def is_alive(process):
    with suppress(psutil.Error):
        return process.status() != "zombie"
    return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_killed_worker_and_then_a_killed_run_lose_nothing(cli):
    study(6)
    expected, scan = by_hand(cli), Path("in/s3.nii").absolute()
    content = scan.read_bytes()
    scan.unlink()
    os.mkfifo(scan)  # holds its worker in mid-step
    held = os.open(scan, os.O_RDWR)
    run = psutil.Popen([BIN / "mva", *BATCH.split(), "--jobs", "2"])

    def reader(other_than=None):
        for each in run.children(recursive=True):
            with suppress(psutil.Error, OSError):
                if each != other_than and str(scan) in map(
                    os.readlink, Path(f"/proc/{each.pid}/fd").iterdir()
                ):
                    return each
        return None

    try:
        first = wait_until(reader)
        sockets = [each for process in family(run) for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        first.kill()
        wait_until(lambda: reader(other_than=first))
        everyone = family(run)
    finally:
        run.kill()
    run.wait()
    wait_until(lambda: not any(map(is_alive, everyone)), 60)
    os.close(held)
    scan.unlink()
    scan.write_bytes(content)
    assert files() != expected
    cli(BATCH)
    assert files() == expected and sorted(os.listdir()) == ["in", "out", "p.toml", "s.csv"]


def test_a_running_scheduler_with_two_workers(cli, tmp_path_factory):
    study(4)
    expected, elsewhere = by_hand(cli), tmp_path_factory.mktemp("scheduler")
    loopback = (
        "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file s.json".split()
    )
    lines = [["scheduler", "--port", "0"], ["worker", "--nworkers", "2", "--nthreads", "1"]]
    daemons = [
        subprocess.Popen([BIN / "dask", *each, *loopback], cwd=elsewhere, start_new_session=True)
        for each in lines
    ]
    try:
        text = wait_until(lambda: (elsewhere / "s.json").exists() and (elsewhere / "s.json").read_text())
        cli(f"{BATCH} --cluster {json.loads(text)['address']}")
    finally:
        for each in daemons:
            os.killpg(each.pid, signal.SIGKILL)
            each.wait()
    assert files() == expected


def test_another_machine_needs_tls():
    for address in ("tcp://node.invalid:8786", "node.invalid:8786"):
        with pytest.raises(mva.InputError, match="must use TLS"):
            mva.Cluster(address)
    with pytest.raises(mva.InputError, match="use local, slurm"):
        mva.Cluster("slrum")


def test_a_real_slurm_runs_batch_and_the_array_script(cli, head, report):
    study(3)
    expected = by_hand(cli)
    for name, scan in (("a", head.t1), ("b", head.other_t1)):
        mva.write(f"array/{name}.nii.gz", scan)
    Path("array/scans.txt").write_text("a.nii.gz\nb.nii.gz\n")
    slurm = f"mva {BATCH} --cluster slurm --interface lo"
    script = f"""
        {slurm} --queue none 2> refusal.txt && exit 1
        {slurm} --jobs 2
        cd array && sbatch --wait --array=1-2 {shlex.quote(str(ROOT / "examples/slurm/array.sh"))} scans.txt
    """
    words = ["bash", ROOT / "tools/with-slurm.sh", "timeout", "300", "bash", "-ec", script]
    done = subprocess.run(words, env=ENV, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip(done.stderr.strip())
    assert done.returncode == 0, done.stderr
    assert files() == expected and "invalid partition" in Path("refusal.txt").read_text()
    reports = [*Path("out").glob("*/*.json"), *Path("array/out").glob("*/*.json")]
    assert [report(each)["threads"] for each in reports] == [1] * 13
