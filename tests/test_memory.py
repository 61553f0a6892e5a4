"""A job that cannot fit says so at the start, and one that can is never refused."""

import os
import resource
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import files_here, image

import mvatools as mva
from mvatools.cli import memory, run
from mvatools.core import allowance

CHEAPEST = {
    "bias-correct": "t1.nii --mask mask.nii",
    "chanvese": "t1.nii --mask mask.nii",
    "denoise": "t1.nii --mask mask.nii",
    "em-segment": "t1.nii --mask mask.nii --no-bias",
    "rigid": "t1.nii small.nii --init identity",
    "simulate mri": "labels.nii --noise-percent 0 --bias-percent 0",
    "tumour": "labels.nii --point 25,-25,25 --days 1",
    **dict.fromkeys(["demons", "ffd", "fluid"], "t1.nii small.nii --init identity --iterations 1x0x0"),
}


@pytest.mark.parametrize("command", [name for name, (least, _) in memory.BYTES_PER_VOXEL.items() if least])
def test_the_least_figure_is_below_what_the_cheapest_job_takes(command, cli, head, monkeypatch):
    mva.write("small.nii", brain := head.t1.with_data(head.t1.data * head.mask.data))
    for name, source in {"t1": brain, "mask": head.mask, "labels": head.labels}.items():
        wide = np.pad(source.data, [(0, 90)] * 3)
        mva.write(f"{name}.nii", replace(source, data=wide, grid=mva.Grid(wide.shape, source.grid.affine)))
    monkeypatch.setattr(run, "check_fit", lambda *_: tracemalloc.start())
    try:
        cli(f"{command} {CHEAPEST[command]} -o x.nii")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak > memory.BYTES_PER_VOXEL[command][0] * wide.size


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_slurm_grant_refuses_or_warns_before_any_work(cli, monkeypatch):
    mva.write("a.nii", image(np.zeros((250, 200, 200), np.uint8)))
    held_mb = int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) // 1024
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(held_mb + 120))
    assert "needs at least" in cli("demons a.nii a.nii -o x.nii", status=2).err and files_here() == ["a.nii"]
    assert "usually needs" in cli("denoise a.nii --mask a.nii -o x.nii", status=2).err
    assert "memory" not in cli("convert a.nii -o x.nii").err


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_header_beyond_the_rlimit_is_refused_before_allocating(cli):
    mva.write("a.nii", image(np.zeros((4, 4, 4), np.float32)))
    content = Path("a.nii").read_bytes()
    Path("a.nii").write_bytes(content[:42] + np.array([1000] * 3, "<i2").tobytes() + content[48:])
    done = subprocess.run(
        [sys.executable, "-m", "mvatools", "info", "a.nii"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)),
    )
    assert done.returncode == 2 and b"ulimit -v allows 2,048 MB" in done.stderr


@pytest.mark.parametrize(
    ("member", "files"),
    [
        ("0::/job/step", {"job/memory.max": 5000, "job/step/memory.max": "max", "job/memory.swap.max": 0}),
        ("4:memory:/job", {f"memory/job/memory.{kind}limit_in_bytes": 5000 for kind in ("", "memsw.")}),
    ],
)
def test_the_limit_of_either_kind_of_cgroup_is_found(member, files, tmp_path):
    for name, value in (files | {"member": member}).items():
        os.makedirs((tmp_path / name).parent, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert allowance.machine_limits(tmp_path, tmp_path / "member")["the cgroup"] == 5000
