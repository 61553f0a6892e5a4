import contextlib
import json
import os
import shutil
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
from hypothesis import HealthCheck, settings

import mvatools as mva
from examples import head_files, make_head, write_examples
from mvatools.cli import app

settings.register_profile(
    "quick", max_examples=15, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
SCHEMA = json.loads(files("mvatools").joinpath("report.schema.json").read_text())


@pytest.fixture(scope="session")
def head():
    return make_head()


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("MVA_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public test data is absent")
    return folder


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Run a command line in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        words = line.split() if isinstance(line, str) else list(map(str, line))
        capfd.readouterr()
        found = app.run(words)
        mva.set_threads(None)
        streams = capfd.readouterr()
        assert found == status, streams.err
        return streams

    return run


@pytest.fixture
def scans(cli, head):
    """The head's files in the folder that `cli` runs in."""
    for name, image in head_files(head).items():
        mva.write(name, image)


@pytest.fixture
def report():
    """Read a report as strict JSON, and check it against the schema."""

    def read(path):
        found = json.loads(Path(path).read_text(), parse_constant=pytest.fail)
        jsonschema.validate(found, SCHEMA)
        return found

    return read


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("examples")):
        write_examples()
    return folder


@pytest.fixture
def example_files(cli, examples):
    shutil.copytree(examples, ".", dirs_exist_ok=True)
