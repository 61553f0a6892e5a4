"""Every file that the examples in the help and the manual start from. The benchmarks make them larger."""

import shutil
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from helpers import pose
from mass_examples import SEEDS, drawn, small_model
from populations import GRADIENTS, fibres, organ, signals

import mvatools as mva
from mvatools.cli import app
from mvatools.io.mass_tables import truth_table
from mvatools.io.tables import Table

TESTDATA = Path(__file__).parents[1] / "testdata"
SPACING_MM = 3


@cache
def make_head(spacing_mm=SPACING_MM, seed=1):
    """A head, its scans, and a second person."""
    first, second = (mva.brain_phantom(spacing_mm=spacing_mm, seed=seed + each) for each in (0, 1))
    return SimpleNamespace(
        labels=first.labels,
        fractions=first.fractions,
        mask=first.mask,
        t1=mva.simulate_mri(first.fractions, seed=1).image,
        t2=mva.simulate_mri(first.fractions, contrast="t2", seed=2).image,
        other_labels=second.labels,
        other_t1=mva.simulate_mri(second.fractions, seed=3).image,
    )


@cache
def retina_model():
    return mva.read_model(TESTDATA / "oct1/model.npz", mva.OctModel)


def head_files(head):
    names = {"t1": head.t1, "t2": head.t2, "atlas": head.other_t1, "brain": head.mask, "head": head.labels}
    return {f"{name}.nii.gz": image for name, image in names.items()}


def write_examples(spacing_mm=SPACING_MM, seed=1):
    """Into the current folder. All inputs grow with the number of the head's voxels."""
    head, growth = make_head(spacing_mm, seed), (SPACING_MM / spacing_mm) ** 3
    for files in (
        head_files(head),
        _from_head(head),
        _section(growth),
        _populations(growth),
        _detection(growth),
    ):
        for name, content in files.items():
            mva.write(name, content)
    np.savetxt("dwi.bval", GRADIENTS[None, :, 3], "%g")
    np.savetxt("dwi.bvec", (GRADIENTS[:, :3] * [-1, 1, 1]).T, "%.8f")  # FSL reverses x on this grid
    shutil.copy(TESTDATA / "pipeline1/pipeline.toml", ".")
    Path("subjects.csv").write_text("id,t1\ns1,t1.nii.gz\n")
    assert app.run("threshold t2.nii.gz -o out/s0/bright.nii -q".split()) == 0


def _from_head(head):
    rng = np.random.default_rng(0)
    turn, marks = mva.Linear(pose([4, -3, 6], [2, -1, 3])), rng.normal(0, 40, (6, 3))
    scalp = head.t1.grid.to_world(np.argwhere(head.labels.data == 5))
    frames = [
        mva.apply(head.t2, mva.Linear(pose([n, 0, 0], [0, n, 0])), like=head.t2).image.data for n in range(3)
    ]
    grown = mva.tumour(head.labels, point=(25, -25, 25), days=360, every=120, diffusion=0.3, rho=0.04).density
    depth = head.t1.grid.shape[2] / 64
    slab = mva.crop(head.fractions, box=np.s_[:, :, round(28 * depth) : round(31 * depth)])
    return {
        **{
            f"{name}{scan}.nii.gz": head.mask.with_data(grown.data[..., scan] >= level)
            for name, level in (("core", 0.8), ("oedema", 0.16))
            for scan in (1, 2)
        },
        "fixed.csv": mva.Points(marks),
        "moving.csv": mva.Points(turn.map(marks) + rng.normal(0, 0.5, marks.shape)),
        "scalp.csv": mva.Points(scalp),
        "digitised.csv": mva.Points(turn.map(scalp[::20])),
        "t2_in_t1.tfm": turn,
        "bold.nii.gz": mva.Image(np.stack(frames, 3), head.t2.grid),
        "kspace.nii.gz": mva.simulate_mri(slab).kspace(4, 2),
        "tissue.nii.gz": mva.em_segment(head.t1, mask=head.mask, contrast="t1").labels,
        "atlas_labels.nii.gz": head.other_labels,
        "model.npz": mva.classify_train([(head.other_t1, head.other_labels)], samples=5000, trees=8),
        "atlas_in_t1_warp.nii.gz": mva.demons(head.t1, head.other_t1).warp,
    }


def _section(growth):
    """Tomography's work is the cube of the width."""
    size = round(160 * growth ** (1 / 3))
    section, last = mva.shepp_logan(size=size), size - 3
    return {
        "section.nii.gz": section,
        "ring.csv": mva.Points(
            section.grid.to_world([[2, 2, 0], [last, 2, 0], [last, last, 0], [2, last, 0]])
        ),
        "sinogram.nii.gz": mva.project(section),
        "counts.nii.gz": mva.simulate_pet(section, as_is=True).sinogram,
    }


def _populations(growth):
    first, second = (
        mva.tensor_resample(fibres(each), spacing_mm=3 / growth ** (1 / 3)) if growth > 1 else fibres(each)
        for each in (0.3, 0.6)
    )
    files = {"dti.nii.gz": first, "dti2.nii.gz": second, "dwi.nii.gz": signals(first)}
    organs = {seed: [_finer(each, growth) for each in organ(seed)] for seed in (1, 2, 3, 4, 9)}
    for seed, pair in organs.items():
        files[f"organ{seed}.nii"], files[f"mask{seed}.nii"] = pair
    return files | {"organ.npz": mva.shape_train([tuple(organs[seed]) for seed in range(1, 5)]).model}


def _detection(growth):
    eye = mva.oct_phantom(columns=256, rows=160, slices=round(growth), seed=20)
    spacing = max(0.5 / growth**0.37, 0.1)  # no film is scanned finer
    films = {
        f"film{seed}": (
            drawn(seed)
            if growth == 1
            else mva.mammogram_phantom(masses=2, contrast=4, spacing_mm=spacing, seed=seed)
        ).film
        for seed in SEEDS
    }
    rows = [row for name, film in films.items() for row in truth_table(name, film.masses).rows]
    return {
        **{f"{name}.nii.gz": film.image for name, film in films.items()},
        "films.csv": Table.of(rows),
        "masses.npz": small_model(),
        "eye.nii.gz": eye.image,
        "eye.csv": eye.boundaries,
        "retina.npz": retina_model(),
    }


def _finer(plane, growth):
    return mva.resample(plane, spacing_mm=plane.grid.finest_mm / growth**0.5).image if growth > 1 else plane
