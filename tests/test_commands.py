"""What every command promises, checked by walking the list of commands."""

import hashlib
import runpy
from pathlib import Path

import PIL.Image
import pytest

import mvatools as mva
from mvatools.cli import app
from mvatools.cli.registry import COMMANDS

app.build()
ROOT = Path(__file__).parents[1]
each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)


@pytest.mark.pitfall(row=10)
@each_command
def test_example_runs_and_gives_the_same_bytes_on_any_threads(command, cli, example_files, report):
    line = command.example.removeprefix("mva ") + " --report r.json --quiet" + " --qc qc.png" * command.draws
    line += " --force" * (command.name == "batch")
    reports = []
    for threads in (1, 3):
        assert "error" not in cli(f"{line} --threads {threads}").err
        reports.append(report("r.json"))
        assert reports[-1]["threads"] == threads
    first, second = reports
    assert (first["command"], first["status"]) == (command.name, "ok")
    assert (first["outputs"], first["results"]) == (second["outputs"], second["results"])
    for file in second["outputs"].values():
        assert hashlib.sha256(Path(file["path"]).read_bytes()).hexdigest() == file["sha256"]
    if command.draws:
        assert len(PIL.Image.open("qc.png").getcolors(2**24)) > 10


@each_command
def test_help_shows_an_example(command, cli):
    assert "Example: mva" in cli(f"{command.name} --help").out


def test_reference_page_is_current():
    expected = runpy.run_path(str(ROOT / "tools/reference.py"))["reference"]()
    assert (ROOT / "docs/reference.md").read_text() == expected, "run: make docs"


def test_every_exported_name_exists_and_is_documented():
    assert len(mva.__all__) > 70
    assert all(getattr(mva, name).__doc__ for name in mva.__all__)
