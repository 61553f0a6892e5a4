"""Every command's example, on inputs of three sizes: the one table of all commands."""

import contextlib
import json
import os
import re
import resource
import sys
import tempfile
from pathlib import Path

from harness import Bench, header, row

from mvatools.cli import app
from mvatools.cli.registry import COMMANDS, Command

TESTS = Path(__file__).resolve().parents[1] / "tests"
SPACINGS_MM = (3, 1.5, 0.7)  # heads of 0.3, 2.2 and 22 million voxels
SEED = 11  # of heads that no test or default has seen


def _chosen() -> list[Command]:
    """ONLY, a regular expression in the environment, picks some."""
    app.build()
    return [
        each for each in COMMANDS if each.name != "warmup" and re.match(os.environ.get("ONLY", ""), each.name)
    ]


def _line(command: Command, spacing: float) -> str:
    """Commands without an input get their size from an option."""
    growth = (3 / spacing) ** 3
    size = {
        "phantom shepp-logan": f"--size {round(256 * growth**0.5)}",
        "phantom brain": f"--spacing {spacing}",
        "phantom mammogram": f"--spacing {max(0.9 / growth**0.5, 0.1):.3f}",
        "phantom oct": f"--slices {round(growth)}",
        "resample": f"--spacing {spacing * 2 / 3:.3f}",
        "batch": "--force",
    }.get(command.name, "")
    # Some examples write what others read.
    line = re.sub(
        r"(-o|--mask(?= brain.nii.gz$)) (?=\w)",
        r"\1 made/",
        command.example,
        count=1 + (command.name == "phantom brain"),
    )
    return f"{line.removeprefix('mva ')} {size} --report r.json --quiet"


def _report() -> dict:
    return json.loads(Path("r.json").read_text())


def _examples(bench: Bench, spacing: float) -> None:
    """In a process of its own, which gives its memory back."""
    code = f"import sys; sys.path.append({str(TESTS)!r}); import examples"
    code += f"; examples.write_examples({spacing}, {SEED})"
    bench.timed(sys.executable, "-c", code)


def commands(bench: Bench) -> None:
    rows: dict[str, list] = {each.name: [] for each in _chosen()}
    for spacing in SPACINGS_MM:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            _examples(bench, spacing)
            for command in _chosen():
                whole, report = bench.mva(line := _line(command, spacing)), _report()
                files, call = (
                    report["seconds"]["read"] + report["seconds"]["write"],
                    report["seconds"]["compute"],
                )
                if call < 5:  # leave out the imports, which a script pays once
                    for _ in range(1 + (spacing == SPACINGS_MM[0])):
                        with contextlib.redirect_stdout(open(os.devnull, "w")) as null, null:
                            app.run(line.split())
                    call = _report()["seconds"]["compute"]
                rows[command.name].append((whole, call, files, report["peak_memory_mb"]))
                print(command.name, *rows[command.name][-1], file=sys.stderr, flush=True)
    header("Command", "Whole, s", "Python call, s", "Reading and writing, s", "MB", "Growth: time, memory")
    for name, (small, usual, large) in rows.items():
        cells = [
            " / ".join(f"{each[at]:.{digits}f}" for each in (small, usual, large))
            for at, digits in enumerate((1, 2, 1, 0))
        ]
        row(f"`{name}`", *cells, f"{large[0] / usual[0]:.1f}, {large[3] / usual[3]:.1f}")


def first_runs(bench: Bench) -> None:
    """Processor seconds that a command's first run takes more than its second. Compiling uses one core."""
    _examples(bench, SPACINGS_MM[0])
    header("Command", "Compiling, s")
    for command in _chosen():
        with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
            used = [_processor_seconds()]
            for _ in range(2):
                bench.mva(_line(command, SPACINGS_MM[0]))
                used.append(_processor_seconds())
        row(f"`{command.name}`", f"{max(2 * used[1] - used[0] - used[2], 0):.1f}")
    del os.environ["NUMBA_CACHE_DIR"]


def _processor_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
