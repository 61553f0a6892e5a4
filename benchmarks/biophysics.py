"""tumour, tumour-fit, elastic and eikonal, against closed forms, known patients and peers."""

import json
import math
from pathlib import Path

import numpy as np
from harness import Bench, best_of, header, row
from patients import TISSUES, patient
from scipy.spatial.transform import Rotation
from scipy.special import erf

import mvatools as mva

ATLAS = "brain/glioma/atlas_tissue"
OBLIQUE = Rotation.from_euler("xyz", [10, 40, -25], degrees=True).as_matrix()


def _image(data: np.ndarray, spacing: float = 1.0) -> mva.Image:
    return mva.Image(data, mva.Grid.centred(data.shape[:3], spacing))


def _places(grid: mva.Grid) -> np.ndarray:
    return grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))


def _report(stem: str) -> dict:
    return json.loads(Path(f"{stem}.mva.json").read_text())


def growth(bench: Bench) -> None:
    atlas, tissue = bench.data / f"{ATLAS}.nii.gz", bench.read(ATLAS)
    white = np.argwhere(tissue.data == 3)
    point = tissue.grid.to_world(white[np.linalg.norm(white - [145, 120, 95], axis=1).argmin()])
    mva.write("start.nii.gz", mva.tumour(tissue, point=point, tissues=TISSUES, days=0).density)
    line = f"tumour {atlas} --tissues 1,2,3 --start start.nii.gz --days 200 --diffusion 0.23 --rho 0.047"
    ours = min(bench.mva(f"{line} -o ours.nii.gz") for _ in range(3))
    theirs = bench.peer(f"numpy_tumour {atlas} start.nii.gz 200 0.23 0.047 theirs.nii.gz")
    found = [mva.read(name).data for name in ("theirs.nii.gz", "ours.nii.gz")]
    dices = [
        mva.compare(*(tissue.with_data(each >= level) for each in found)).mean_dice for level in (0.16, 0.8)
    ]
    header("mva s", "NumPy s", "Ratio", "Dice at 0.16", "Dice at 0.8")
    row(ours, theirs, theirs / ours, *dices)


def fronts(_: Bench) -> None:
    header("Tissue", "D", "rho", "Voxel mm", "Solver mm", "Speed's error % from rho t = 50 to 100")
    for label, diffusion, rho, spacing in (
        *(
            (3, *each)
            for each in ((0.13, 0.025, 1), (0.1, 0.1, 1), (1, 0.01, 1), (0.23, 0.047, 2), (0.05, 0.1, 3))
        ),
        (2, 0.23, 0.047, 1),
    ):
        speed = 2 * math.sqrt(diffusion * rho * (1 if label == 3 else 0.1))
        tissue = _image(np.full((round(130 * speed / rho / spacing), 1, 1), label), spacing)
        start = tissue.with_data(np.indices(tissue.grid.shape)[0] < 3)
        settings = {"diffusion": diffusion, "rho": rho, "days": 100 / rho, "every": 50 / rho}
        result = mva.tumour(tissue, start=start, tissues=TISSUES, **settings)
        found = np.diff(result.density.data.sum(axis=(0, 1, 2)))[0] * spacing * rho / 50
        name = "white" if label == 3 else "grey"
        row(name, diffusion, rho, spacing, result.solver_spacing_mm[0], 100 * (found / speed - 1))

    print()
    header(
        "Solver mm",
        "Isotropic: largest error % of the peak",
        "Oblique tensor",
        "Its covariance %",
        "Mass error",
    )
    shape = OBLIQUE @ np.diag([2.4, 0.4, 0.2]) @ OBLIQUE.T
    tissue, days = _image(np.full((31, 31, 31), 3), 2), 40
    places = _places(tissue.grid)
    parts = _places(mva.Grid.centred((2, 2, 2), 2 / 3**0.5)).reshape(-1, 3)  # a voxel's Gauss points
    covariance = np.eye(3) + 2 * 0.2 * days * shape
    forms = (
        np.einsum("...i,ij,...j", places + each, np.linalg.inv(covariance), places + each) for each in parts
    )
    oblique = np.mean([np.exp(-form / 2) for form in forms], axis=0) / np.linalg.det(covariance) ** 0.5
    profile = np.diff(erf((np.arange(32) - 15.5) * 2 / math.sqrt(2 + 0.8 * days))) * math.sqrt(math.pi / 8)
    tensors = mva.Tensors(np.broadcast_to(shape[np.tril_indices(3)], (*tissue.grid.shape, 6)), tissue.grid)
    for spacing in (2, 1, 0.5):
        settings = {"days": days, "diffusion": 0.2, "rho": 0, "spacing_mm": spacing, "tissues": TISSUES}
        results = [mva.tumour(tissue, point=(0, 0, 0), tensors=each, **settings) for each in (None, tensors)]
        exacts = np.einsum("i,j,k", profile, profile, profile), oblique
        errors = [
            np.abs(each.density.data - exact).max() / exact.max() for each, exact in zip(results, exacts)
        ]
        spread = (
            np.cov(places.reshape(-1, 3).T, aweights=results[1].density.data.ravel(), ddof=0) - np.eye(3) / 3
        )
        errors.append(np.linalg.norm(spread - covariance) / np.linalg.norm(covariance))
        drift = max(abs(each.course[-1].mass_ml / each.course[0].mass_ml - 1) for each in results)
        row(spacing, *(100 * each for each in errors), drift)


def _fit_patients(bench: Bench, seeds: range) -> None:
    atlas, tissue = bench.data / f"{ATLAS}.nii.gz", bench.read(ATLAS)
    columns = "Seed, D, rho, Radii mm, Grids mm, D error %, rho error %, In intervals, Origin mm, s"
    header(*columns.split(", "), "One threshold: D rho error %")
    for seed in seeds:
        case, line = patient(tissue, seed), f"tumour-fit {atlas} --tissues 1,2,3 -o fit.nii.gz"
        for day, *masks in case.scans:
            for name, mask in zip(("core", "whole"), masks):
                mva.write(f"{name}{day:g}.nii.gz", mask)
            line += f" --scan {day:g},core{day:g}.nii.gz,whole{day:g}.nii.gz"
        seconds, report = bench.mva(line), _report("fit")
        found, truths = report["results"], {"diffusion": case.diffusion, "rho": case.rho}
        alone = mva.tumour_fit(tissue, case.scans, tissues=TISSUES, thresholds=[0.16]).estimates
        assert alone.diffusion is alone.rho is None
        row(
            seed,
            *truths.values(),
            "{:.0f}, {:.0f}".format(*case.radii_mm),
            f"{case.spacing_mm:g}, {report['parameters']['solver_spacing_mm']:g}",
            *(100 * ((found[name] or math.nan) / truth - 1) for name, truth in truths.items()),
            all(
                found["intervals"][name][0] < truth < found["intervals"][name][1]
                for name, truth in truths.items()
            ),
            float(np.linalg.norm(found["point"] - case.point)) if found["point"] else "null",
            seconds,
            100 * ((alone.diffusion_times_rho or math.nan) / (case.diffusion * case.rho) - 1),
        )


def patients_a(bench: Bench) -> None:
    _fit_patients(bench, range(10))


def patients_b(bench: Bench) -> None:
    _fit_patients(bench, range(10, 20))


def brats(bench: Bench) -> None:
    case = bench.data / "brain/glioma/brats2013_0001"
    bench.mva(
        f"em-segment {case}_t1c.nii.gz {case}_flair.nii.gz --mask {case}_mask.nii.gz --contrast t1 -o own.nii"
    )
    header("Tissue", "Options", "Whole Dice", "A ball's", "Core Dice", "A ball's", "s", "MB")
    for name, tissue in (("atlas", bench.data / f"{ATLAS}.nii.gz"), ("the patient's", "own.nii")):
        for more in ("", "--uniform"):
            scan = f"--scan 0,{case}_labels.nii.gz --core-labels 1,3,4"
            seconds = bench.mva(f"tumour-fit {tissue} --tissues 1,2,3 {scan} {more} -o fit.nii.gz")
            report = _report("fit")
            scores = [
                each[key] for each in report["results"]["agreement"][::-1] for key in ("dice", "sphere_dice")
            ]
            row(name, more, *scores, seconds, report["peak_memory_mb"])


def elastic(bench: Bench) -> None:
    header("Case", "Poisson's ratio", "Error %")
    bar = _image(np.repeat([2, 1], [1, 8])[:, None, None] * np.ones((1, 2, 2), int), 1 / 8)
    tip = mva.elastic(
        bar, material=mva.Material(2, 0, 1e6), fixed=[2], gravity=(1, 0, 0)
    ).largest_displacement_mm
    row("bar, tip", 0, 100 * abs(tip / 0.25 - 1))
    for inner in (6, 10, 16):
        places = _places(mva.Grid.centred((4 * inner + 4,) * 3))
        radii = np.linalg.norm(places, axis=3, keepdims=True)
        shell = _image(((radii < 2 * inner).astype(np.uint8) + (radii < inner))[..., 0])
        for ratio in (0.3, 0.49):
            found = mva.elastic(shell, material=mva.Material(3, ratio), fixed=[], pressure={2: 0.1}).forward
            exact = 0.1 / 21 * (1 - 2 * ratio + (1 + ratio) * (2 * inner / radii) ** 3 / 2) * places
            error, size = (
                np.linalg.norm(each[shell.data == 1]) for each in (found.displacement - exact, exact)
            )
            row(f"sphere, radii {inner} and {2 * inner} voxels", ratio, 100 * error / size)
    print()
    header("Brain", "Poisson's ratio", "Elements", "Iterations", "s", "MB")
    brainweb, atlas = (bench.data / f"{name}.nii.gz" for name in ("brain/brainweb/2mm_truth", ATLAS))
    for name, source, ratio in (
        ("2 mm", brainweb, 0.45),
        ("2 mm", brainweb, 0.49),
        ("1 mm", f"{atlas} --element 1", 0.45),
    ):
        loads = "--material 1,0.3,0.1,0 --gravity 0,-9.81,0 --drained 30"
        seconds = bench.mva(f"elastic {source} --poisson {ratio} {loads} -o sag.nii.gz")
        report = _report("sag")
        row(
            name,
            ratio,
            report["results"]["elements"],
            report["results"]["iterations"],
            seconds,
            report["peak_memory_mb"],
        )


def eikonal(bench: Bench) -> None:
    header("Closed form, 101^3 voxels", "Largest error %", "Mean error %")
    box, source = _image(np.ones((101,) * 3, np.uint8)), np.array([3.3, -8, 0.4])
    offsets = _places(box.grid) - source
    squares, lengthwise, speeds = (
        (offsets**2).sum(axis=3),
        offsets @ OBLIQUE[:, 0],
        1 + 0.01 * offsets[..., 0],
    )
    fibres = mva.Image(np.broadcast_to(OBLIQUE[:, 0], offsets.shape), box.grid)
    for name, settings, exact in (
        ("uniform", {}, np.sqrt(squares)),
        (
            "speed rising linearly",
            {"speed": box.with_data(speeds)},
            100 * np.arccosh(1 + squares / 2e4 / speeds),
        ),
        ("oblique fibres", {"fibres": fibres}, np.sqrt(lengthwise**2 + (squares - lengthwise**2) / 0.4**2)),
    ):
        errors = 100 * np.abs(mva.eikonal(box, point=source, **settings).times.data / exact - 1)
        row(name, errors.max(), errors.mean())
    print()
    header(
        "Mask", "Million voxels", "Command s", "scikit-fmm's", "Call s", "scikit-fmm's", "Mean difference %"
    )
    atlas = bench.read(ATLAS)
    for name, mask, voxel in (
        ("cube", box, (50, 50, 50)),
        ("brain", atlas.with_data((atlas.data > 1).view(np.uint8)), (145, 120, 95)),
        ("cube", _image(np.ones((220,) * 3, np.uint8)), (110, 110, 110)),
    ):
        mva.write("mask.nii.gz", mask)
        point = mask.grid.to_world(voxel)
        ours = bench.mva(f"eikonal mask.nii.gz --point={','.join(map(str, point))} -o ours.nii.gz")
        theirs = bench.peer(f"scikit_fmm mask.nii.gz {' '.join(map(str, voxel))} theirs.nii.gz")
        called = best_of(lambda mask=mask, point=point: mva.eikonal(mask, point=point))
        one, two = (mva.read(each).data for each in ("ours.nii.gz", "theirs.nii.gz"))
        difference = 100 * np.nanmean(np.abs(one - two)) / np.nanmean(one)
        row(
            name,
            mask.data.sum() / 1e6,
            ours,
            theirs,
            called,
            float(Path("seconds.txt").read_text()),
            difference,
        )
