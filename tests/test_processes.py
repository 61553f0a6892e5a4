"""What needs a real process: pipes, signals, a full disk, start-up and the kernel cache."""

import ctypes
import filecmp
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import files_here

import mvatools as mva

MVA = [sys.executable, "-m", "mvatools"]
SMOOTH = ["denoise", "t1.nii.gz", "--method", "gaussian", "-o"]


def run(*words, **settings):
    return subprocess.run([*MVA, *words], capture_output=True, timeout=300, **settings)


def test_help_and_usage_errors_load_no_numpy(tmp_path):
    for words in (["--help"], ["demons", "--help"], ["denoise", "gone.nii", "-o", "x.nii"]):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", *MVA[1:], *words], capture_output=True, cwd=tmp_path
        )
        assert b" typer" in done.stderr and b"numpy" not in done.stderr


def test_a_pipe_carries_the_image_and_its_label_names(cli, scans):
    before = files_here()
    labels = run("em-segment", "t1.nii.gz", "--mask", "brain.nii.gz", "--contrast", "t1", "-o", "-")
    assert files_here() == before
    assert run("tumour", "-", "--point", "25,-25,25", "-o", "piped.nii", input=labels.stdout).returncode == 0
    cli("em-segment t1.nii.gz --mask brain.nii.gz --contrast t1 -o tissue.nii")
    cli("tumour tissue.nii --point 25,-25,25 -o filed.nii")
    assert filecmp.cmp("piped.nii", "filed.nii", shallow=False)
    for piped, cause in ((b"", b"empty"), (labels.stdout[:9000], b"truncated")):
        done = run("convert", "-", "-o", "x.nii", input=piped)
        assert done.returncode == 2 and cause in done.stderr


@pytest.mark.parametrize("name", ["x.nii", "x.nii.gz"])
@pytest.mark.pitfall(row=25)
def test_a_full_disk_keeps_the_old_output(name, cli, scans):
    cli([*SMOOTH, name])
    before = {each: Path(each).read_bytes() for each in files_here()}
    done = run(
        *SMOOTH,
        name,
        "--scale",
        "9",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000,) * 2),
    )
    assert (
        done.returncode == 2
        and f"Cannot write {name}".encode() in done.stderr
        and b"Traceback" not in done.stderr
    )
    assert {each: Path(each).read_bytes() for each in files_here()} == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_full_standard_output_is_an_error(scans):
    with open("/dev/full", "wb") as full:
        for words in ([*SMOOTH, "-"], ["info", "t1.nii.gz"]):
            done = subprocess.run([*MVA, *words], stdout=full, stderr=subprocess.PIPE)
            assert done.returncode == 2 and done.stderr.count(b"No space left") == 1


KILLED_IN_MID_WRITE = """
import os, sys
from mvatools.cli.app import main
from mvatools.io import nifti, staging
def write_image(stream, image, compress):
    stream.write(b"half of an image")
    stream.flush()
    os.kill(os.getpid(), {signal})
nifti.write_image = write_image
if not {nameless}:
    staging._open_nameless = lambda folder: None
main()
"""


@pytest.mark.parametrize("nameless", [True, False])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
@pytest.mark.pitfall(row=25)
def test_a_kill_in_mid_write_leaves_no_output(number, nameless, cli, scans):
    before = set(files_here())
    script = KILLED_IN_MID_WRITE.format(signal=int(number), nameless=nameless)
    done = subprocess.run(
        [sys.executable, "-c", script, *SMOOTH, "x.nii"],
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert done.returncode in (-number, 128 + number) and b"Traceback" not in done.stderr
    left = set(files_here()) - before
    assert all(name.endswith(".part") for name in left) and (number == signal.SIGKILL or not left)
    cli([*SMOOTH, "x.nii"])
    assert set(files_here()) - before == {"x.nii", "x.mva.json"}


def test_first_runs_share_an_empty_cache_and_survive_its_damage(scans, tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    jobs = [subprocess.Popen([*MVA, *SMOOTH, f"{n}.nii"], env=env, stderr=subprocess.PIPE) for n in range(8)]
    assert b"Compiling" in b"".join(job.communicate()[1] for job in jobs)
    assert [job.returncode for job in jobs] == [0] * 8
    assert b"Compiling" not in run(*SMOOTH, "warm.nii", env=env).stderr
    for entry in (tmp_path / "cache").rglob("*.nbc"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert b"Compiling" in run(*SMOOTH, "healed.nii", env=env).stderr
    assert b"Compiling" not in run(*SMOOTH, "warm.nii", env=env).stderr
    assert len({Path(f"{name}.nii").read_bytes() for name in (*range(8), "healed", "warm")}) == 1


def test_runs_with_nowhere_safe_to_cache(scans, tmp_path):
    shared = tmp_path / f"mva-{os.getuid()}"
    shared.mkdir()
    shared.chmod(0o777)
    blocked = str(tmp_path / "t1.nii.gz")
    env = os.environ | {"NUMBA_CACHE_DIR": blocked, "XDG_CACHE_HOME": blocked, "TMPDIR": str(tmp_path)}
    assert run(*SMOOTH, "x.nii", env=env).returncode == 0
    assert not list(shared.iterdir())
    assert b"NUMBA_CACHE_DIR" in run("warmup", env=env).stderr


def obey_permissions():
    """Root writes anywhere, unless it gives up CAP_DAC_OVERRIDE."""
    if os.getuid() == 0:
        ctypes.CDLL(None).prctl(24, 1)  # PR_CAPBSET_DROP


def test_runs_from_a_read_only_install_and_home(scans, tmp_path):
    home = tmp_path / "home"
    shutil.copytree(
        Path(mva.__file__).parent, home / "mvatools", ignore=shutil.ignore_patterns("__pycache__")
    )
    env = {key: value for key, value in os.environ.items() if "CACHE" not in key}
    settings = {
        "env": env | {"HOME": str(home), "PYTHONPATH": str(home), "TMPDIR": str(tmp_path)},
        "preexec_fn": obey_permissions,
    }
    subprocess.run(["chmod", "-R", "a-w", home], check=True)
    try:
        if subprocess.run(["touch", home / "probe"], capture_output=True, **settings).returncode == 0:
            pytest.skip("permissions are not enforced here")
        first, second = (run(*SMOOTH, "x.nii", **settings) for _ in range(2))
    finally:
        subprocess.run(["chmod", "-R", "u+w", home], check=True)
    assert (first.returncode, second.returncode) == (0, 0)
    assert b"Compiling" in first.stderr and b"Compiling" not in second.stderr


@pytest.mark.pitfall(row=11)
@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs /proc")
def test_a_job_with_one_core_starts_no_library_threads(scans):
    script = (
        "import atexit, os; from mvatools.cli.app import main\n"
        "atexit.register(lambda: print(len(os.listdir('/proc/self/task')))); main()"
    )
    env = {key: value for key, value in os.environ.items() if key != "MVA_THREADS"}
    env |= {"SLURM_CPUS_PER_TASK": "1", "OPENBLAS_NUM_THREADS": "64", "OMP_NUM_THREADS": "64"}
    assert (
        subprocess.run(
            [sys.executable, "-c", script, *SMOOTH, "x.nii.gz"], env=env, capture_output=True
        ).stdout
        == b"1\n"
    )


@pytest.mark.filterwarnings("ignore:.*fork")
def test_kernels_run_in_a_forked_child(head):
    mva.set_threads(2)
    expected = mva.denoise(head.t1).image.data
    child = os.fork()
    if child == 0:
        signal.alarm(60)
        os._exit(0 if np.array_equal(mva.denoise(head.t1).image.data, expected) else 1)
    mva.set_threads(None)
    assert os.waitpid(child, 0)[1] == 0
