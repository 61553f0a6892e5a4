import json
import os
import shutil
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest
from helpers import pose
from hypothesis import HealthCheck, settings
from mass_examples import mass_examples
from oct_examples import oct_examples
from populations import write_population_examples

import mvatools as mva
from mvatools.cli import app

settings.register_profile(
    "quick", max_examples=15, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
SCHEMA = json.loads(files("mvatools").joinpath("report.schema.json").read_text())


@pytest.fixture(scope="session")
def head():
    """A 3 mm head, its scans, and a second person."""
    first, second = (mva.brain_phantom(spacing_mm=3, seed=seed) for seed in (1, 2))
    return SimpleNamespace(
        labels=first.labels,
        fractions=first.fractions,
        mask=first.mask,
        t1=mva.simulate_mri(first.fractions, seed=1).image,
        t2=mva.simulate_mri(first.fractions, contrast="t2", seed=2).image,
        other_labels=second.labels,
        other_t1=mva.simulate_mri(second.fractions, seed=3).image,
    )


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
    names = {"t1": head.t1, "t2": head.t2, "atlas": head.other_t1, "brain": head.mask, "head": head.labels}
    for name, image in names.items():
        mva.write(f"{name}.nii.gz", image)


@pytest.fixture
def report():
    """Read a report as strict JSON, and check it against the schema."""

    def read(path):
        found = json.loads(Path(path).read_text(), parse_constant=pytest.fail)
        jsonschema.validate(found, SCHEMA)
        return found

    return read


@pytest.fixture(scope="session")
def example_inputs(head):
    section = mva.shepp_logan(size=160)
    rng = np.random.default_rng(0)
    turn, marks = mva.Linear(pose([4, -3, 6], [2, -1, 3])), rng.normal(0, 40, (6, 3))
    scalp = head.t1.grid.to_world(np.argwhere(head.labels.data == 5))
    frames = [
        mva.apply(head.t2, mva.Linear(pose([n, 0, 0], [0, n, 0])), like=head.t2).image.data for n in range(3)
    ]
    grown = mva.tumour(head.labels, point=(25, -25, 25), days=360, every=120, diffusion=0.3, rho=0.04).density
    return {
        **{
            f"{name}{scan}.nii.gz": head.mask.with_data(grown.data[..., scan] >= level)
            for name, level in (("core", 0.8), ("oedema", 0.16))
            for scan in (1, 2)
        },
        **mass_examples(),
        **oct_examples(),
        "fixed.csv": mva.Points(marks),
        "moving.csv": mva.Points(turn.map(marks) + rng.normal(0, 0.5, marks.shape)),
        "scalp.csv": mva.Points(scalp),
        "digitised.csv": mva.Points(turn.map(scalp[::20])),
        "ring.csv": mva.Points(section.grid.to_world([[2, 2, 0], [157, 2, 0], [157, 157, 0], [2, 157, 0]])),
        "t2_in_t1.tfm": turn,
        "bold.nii.gz": mva.Image(np.stack(frames, 3), head.t2.grid),
        "section.nii.gz": section,
        "sinogram.nii.gz": mva.project(section),
        "counts.nii.gz": mva.simulate_pet(section, as_is=True).sinogram,
        "kspace.nii.gz": mva.simulate_mri(mva.crop(head.fractions, box=np.s_[:, :, 28:31])).kspace(4, 2),
        "tissue.nii.gz": mva.em_segment(head.t1, mask=head.mask, contrast="t1").labels,
        "atlas_labels.nii.gz": head.other_labels,
        "model.npz": mva.classify_train([(head.other_t1, head.other_labels)], samples=5000, trees=8),
        "atlas_in_t1_warp.nii.gz": mva.demons(head.t1, head.other_t1).warp,
    }


@pytest.fixture
def example_files(scans, example_inputs):
    """Every file that the examples in the help and the manual start from."""
    for name, content in example_inputs.items():
        mva.write(name, content)
    write_population_examples()
    shutil.copy(Path(__file__).parents[1] / "testdata/pipeline1/pipeline.toml", ".")
    Path("subjects.csv").write_text("id,t1\ns1,t1.nii.gz\n")
    assert app.run("threshold t2.nii.gz -o out/s0/bright.nii -q".split()) == 0
