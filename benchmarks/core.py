"""Two real pipelines, start-up, and growth with size."""

import json
import os
import tempfile
import time
from pathlib import Path

from harness import Bench, header, row

import mvatools as mva


def pipeline(bench: Bench) -> None:
    folder = bench.data / "brain/brainweb"
    bench.mva(f"denoise {folder}/2mm_t1.nii.gz -o clean.nii")
    bench.mva(f"em-segment clean.nii --mask {folder}/2mm_mask.nii.gz --contrast t1 -o tissue.nii")
    header("Case", "Result")
    row(
        "BrainWeb 2 mm, mean Dice",
        mva.compare(mva.read(folder / "2mm_truth.nii.gz"), mva.read("tissue.nii")).mean_dice,
    )
    row("tooth, axis", mva.fbp(mva.read(bench.data / "tomo/tooth.h5")).centre)


def scaling(bench: Bench) -> None:
    """Each core command on heads of three sizes: whole command, Python call and peak memory."""
    header("Command", "Million voxels", "First run s", "Command s", "Python s", "MB")
    row("--help", "", "", min(bench.mva("--help") for _ in range(5)), "", "")
    for spacing in (4, 1.5, 0.7):
        head, other = (mva.brain_phantom(spacing_mm=spacing, seed=seed) for seed in (5, 6))
        t1, second = (mva.simulate_mri(each.fractions).image for each in (head, other))
        sinogram = mva.project(t1)
        for name, image in {
            "t1": t1,
            "other": second,
            "brain": head.mask,
            "head": head.labels,
            "s": sinogram,
        }.items():
            mva.write(f"{name}.nii.gz", image)
        for line, method, images, settings in (
            ("fbp s.nii.gz", mva.fbp, [sinogram], {}),
            ("denoise t1.nii.gz", mva.denoise, [t1], {}),
            ("em-segment t1.nii.gz --mask brain.nii.gz", mva.em_segment, [t1], {"mask": head.mask}),
            ("chanvese t1.nii.gz", mva.chanvese, [t1], {}),
            ("rigid t1.nii.gz other.nii.gz", mva.rigid, [t1, second], {}),
            ("demons t1.nii.gz other.nii.gz", mva.demons, [t1, second], {}),
            ("tumour head.nii.gz --point 25,-25,25", mva.tumour, [head.labels], {"point": (25, -25, 25)}),
        ):
            first: float | str = ""
            if spacing == 4:
                with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
                    first = bench.mva(f"{line} -o x.nii.gz")
                del os.environ["NUMBA_CACHE_DIR"]
            whole, start = bench.mva(f"{line} -o x.nii.gz"), time.perf_counter()
            method(*images, **settings)
            called, memory = (
                time.perf_counter() - start,
                json.loads(Path("x.mva.json").read_text())["peak_memory_mb"],
            )
            row(line.split()[0], t1.grid.size / 1e6, first, whole, called, memory)
