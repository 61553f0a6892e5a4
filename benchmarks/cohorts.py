"""batch beside make over the same commands."""

import json
import shutil
import sys
import time
from pathlib import Path

import psutil
from harness import Bench, header, row

import mvatools as mva
from mvatools.core.threads import thread_count

SUBJECTS = 200
STEPS = [
    "denoise {t1} -o out/{id}/clean.nii.gz",
    "em-segment out/{id}/clean.nii.gz --mask brain.nii.gz --contrast t1 -o out/{id}/tissue.nii.gz",
    "stats {t1} --labels out/{id}/tissue.nii.gz --report out/{id}/stats.mva.json",
]
PROGRAM = Path(sys.executable).with_name("mva")


def _table(count: int) -> None:
    Path("subjects.csv").write_text(
        "id,t1\n" + "".join(f"s{each},in/s{each}.nii.gz\n" for each in range(count))
    )


def _contents() -> dict[Path, object]:
    return {
        path: json.loads(path.read_text())["results"] if path.suffix == ".json" else path.read_bytes()
        for path in Path("out").glob("*/*")
    }


def _watched_batch() -> tuple[float, list[float]]:
    """Its seconds, and the MB of all its processes once a second."""
    start, sizes = time.perf_counter(), []
    run = psutil.Popen([PROGRAM, "batch", "pipeline.toml", "--subjects", "subjects.csv", "--quiet"])
    while True:
        try:
            assert run.wait(1) == 0
            return time.perf_counter() - start, sizes
        except psutil.TimeoutExpired:
            sizes.append(sum(each.memory_info().rss for each in [run, *run.children(recursive=True)]) / 2**20)


def cohort(bench: Bench) -> None:
    """Make gives each command one thread, as batch does."""
    head = mva.brain_phantom(spacing_mm=2)
    mva.write("brain.nii.gz", head.mask)
    for each in range(SUBJECTS):
        mva.write(f"in/s{each}.nii.gz", mva.simulate_mri(head.fractions, seed=each).image)
    Path("pipeline.toml").write_text(f"version = 1\nsteps = {json.dumps(STEPS)}\n")
    recipe = "".join(f"\t{PROGRAM} {step.format(t1='in/$@.nii.gz', id='$@')} --threads 1\n" for step in STEPS)
    Path("Makefile").write_text(f"all: {' '.join(f's{each}' for each in range(SUBJECTS))}\ns%:\n{recipe}")
    _table(SUBJECTS)
    header("Run", "Seconds", "Result")
    row(f"make -j{thread_count()}", bench.timed("make", f"-j{thread_count()}"), "")
    expected = _contents()
    shutil.rmtree("out")
    seconds, sizes = _watched_batch()
    quarters = [round(max(sizes[len(sizes) * each // 4 : len(sizes) * (each + 1) // 4])) for each in range(4)]
    row("batch", seconds, f"same bytes: {_contents() == expected}; peak MB in each quarter: {quarters}")
    seconds = bench.mva("batch pipeline.toml --subjects subjects.csv --report again.json")
    row(
        "batch again",
        seconds,
        f"steps run: {json.loads(Path('again.json').read_text())['results']['steps_run']}",
    )
    row("table", bench.mva("table out -o study.csv"), "")
    row("qc", bench.mva("qc out -o index.html"), f"{Path('index.html').stat().st_size / 2**20:.1f} MB")
    for count in (10_000, 100_000):
        _table(count)
        row(f"planning {count:,}", bench.mva("batch pipeline.toml --subjects subjects.csv --dry-run"), "")
