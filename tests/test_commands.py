"""What every command promises, checked by walking the list of commands."""

import hashlib
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import mvatools as mva
from mvatools.cli import app
from mvatools.cli.registry import COMMANDS
from mvatools.io.files import load

app.build()
ROOT = Path(__file__).parents[1]
each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)


# These are defined on voxel axes, so another axis order is another job.
ON_VOXEL_AXES = {
    "fbp": "a sinogram's axes are detector and angle",
    "mlem": "likewise",
    "project": "it makes a sinogram",
    "kspace": "its axes are frequencies",
    "simulate ct": "it scans the slices as they are stored",
    "simulate pet": "likewise",
    "simulate ultrasound": "likewise",
    "info": "it reports the axis order",
    "edit header": "it replaces the geometry",
    "masses train": "its table counts columns and rows",
    "masses froc": "likewise",
    "oct train": "likewise",
    "tensor fit": "its gradients are given along the voxel axes",
    "tensor convert": "it writes components along the voxel axes",
}
# These agree only on average: a template's rounds amplify rounding, and the other two examples are symmetric.
ON_AVERAGE = {"template", "snake", "elastic"}


def stored_otherwise(path):
    content = load(path).content
    if isinstance(content, mva.Image):
        return mva.write(path, mva.reorient(content, "PLS" if content.grid.is_slice else "ILP"))
    turned = mva.reorient(values_of(path), "SLA")
    other = {"displacement" if isinstance(content, mva.Warp) else "components": turned.data}
    return mva.write(path, replace(content, grid=turned.grid, **other))


def values_of(path):
    """Vectors and tensors are along RAS, so they compare as plain volumes."""
    content = load(path).content
    if not isinstance(content, mva.Image):
        content = mva.Image(
            getattr(content, "displacement", getattr(content, "components", None)), content.grid
        )
    return mva.reorient(replace(content, acquisition=None), "RAS")


def numbers_in(results):
    if isinstance(results, dict):
        results = [
            value for key, value in results.items() if key not in ("shape", "spacing_mm", "affine", "box")
        ]
    if isinstance(results, list):
        return [number for each in results for number in numbers_in(each)]
    return [results] if isinstance(results, int | float) else []


@pytest.mark.pitfall(row=10)
@each_command
def test_example_gives_one_result_on_any_threads_and_in_any_axis_order(command, cli, example_files, report):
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

    inputs, outputs = (
        {each["path"] for each in first[side].values() if ".nii" in each["path"]}
        for side in ("inputs", "outputs")
    )
    if command.name in ON_VOXEL_AXES or not inputs:
        return
    if command.name == "template":  # the rounding reaches its warps, which no edge holds in flat regions
        outputs = {first["outputs"]["image"]["path"]}
    expected = {path: values_of(path) for path in outputs}
    for path in inputs:
        stored_otherwise(path)
    cli(line)
    for path, image in expected.items():
        found = values_of(path)
        assert found.grid.matches(image.grid)
        values = np.nan_to_num([np.ravel(each.data).astype(float) for each in (image, found)])
        errors = np.abs(values[0] - values[1]) / (np.ptp(values[0]) or 1)
        assert errors.mean() < 0.01 if command.name in ON_AVERAGE else np.percentile(errors, 99.9) < 1e-3, (
            path
        )
    if not outputs:
        assert numbers_in(report("r.json")["results"]) == pytest.approx(
            numbers_in(first["results"]), 1e-3, 1e-3
        )


@each_command
def test_help_shows_an_example(command, cli):
    assert "Example: mva" in cli(f"{command.name} --help").out


def test_reference_page_is_current():
    expected = runpy.run_path(str(ROOT / "tools/reference.py"))["reference"]()
    assert (ROOT / "docs/reference.md").read_text() == expected, "run: make docs"


def test_every_exported_name_exists_and_is_documented():
    assert len(mva.__all__) > 70
    assert all(getattr(mva, name).__doc__ for name in mva.__all__)
