"""Registration beside greedy, ANTs and NiftyReg."""

import json
import shutil
from pathlib import Path

import numpy as np
from harness import Bench, header, rician, row
from scipy import ndimage
from scipy.spatial.transform import Rotation

import mvatools as mva

PAIRS = [
    (1000, 1001), (1002, 1003), (1006, 1007), (1008, 1009), (1010, 1011),
    (1001, 1006), (1007, 1010), (1009, 1002), (1011, 1113), (1113, 1119),
]  # fmt: skip
GREEDY = "-n 100x50x10 -i f.nii.gz m.nii.gz -o greedy.nii.gz -m"
OURS = "f.nii.gz m.nii.gz --init identity -o ours.nii.gz"


def _share_affine(bench: Bench, fixed: int, moving: int) -> tuple[mva.Image, mva.Image]:
    """Write a pair after greedy's affine, and return their labels."""
    first, second = (bench.data / f"brain/oasis/{number}_t1.nii.gz" for number in (fixed, moving))
    bench.greedy(f"-a -dof 12 -ia-image-centers -m NCC 2x2x2 -n 100x50x0 -i {first} {second} -o affine.mat")
    affine, scan = mva.read_transform("affine.mat", format="greedy"), mva.read(first)
    mva.write("f.nii.gz", scan)
    mva.write("m.nii.gz", mva.apply(mva.read(second), affine, like=scan).image)
    labels = mva.apply(bench.read(f"brain/oasis/{moving}_labels"), affine, like=scan, interp="nearest").image
    return bench.read(f"brain/oasis/{fixed}_labels"), labels


def label_dice(truth: mva.Image, found: mva.Image) -> float:
    """The mean over the labels of 100 voxels or more."""
    a, b = (each.data.ravel("F").astype(int) for each in (truth, found))
    in_a, in_b, in_both = (np.bincount(each, minlength=256)[1:] for each in (a, b, a[a == b]))
    return float((2 * in_both[in_a >= 100] / (in_a + in_b)[in_a >= 100]).mean())


def _scores(path: str, truth: mva.Image, labels: mva.Image) -> list[float]:
    """Dice, folded voxels, and the deviation and mean size of the log Jacobian inside the labels."""
    warp = mva.read_transform(path)
    ratios = mva.jacobian(warp).data
    logs = np.log(ratios[truth.data > 0].clip(1e-3))
    return [
        label_dice(truth, mva.apply(labels, warp, interp="nearest").image),
        (ratios <= 0).sum(),
        logs.std(),
        np.abs(logs).mean(),
    ]


def oasis(bench: Bench) -> None:
    _beside_greedy(bench, "demons")


def lddmm(bench: Bench) -> None:
    _beside_greedy(bench, "lddmm")


def _beside_greedy(bench: Bench, command: str) -> None:
    header(
        "Pair",
        "mva s",
        "Dice",
        "folds",
        "SD log J",
        "MB",
        "Energy drift",
        "greedy s",
        "Dice",
        "folds",
        "SD log J",
    )
    rows = []
    for pair in PAIRS:
        labels = _share_affine(bench, *pair)
        ours, theirs = bench.mva(f"{command} {OURS}"), bench.greedy(f"{GREEDY} NCC 2x2x2")
        report = json.loads(Path("ours.mva.json").read_text())
        rows.append(
            [
                ours,
                *_scores("ours_warp.nii.gz", *labels)[:3],
                report["peak_memory_mb"],
                report["results"].get("energy_drift", np.nan),
                theirs,
                *_scores("greedy.nii.gz", *labels)[:3],
            ]
        )
        row(pair, *rows[-1])
    row("mean", *np.mean(rows, axis=0))


def raw_oasis(bench: Bench) -> None:
    """mva alone, from the files as they are: its own affine start, then apply's default for labels."""
    header("Pair", "s", "Dice", "folded")
    rows = []
    for fixed, moving in PAIRS:
        first, second = (bench.data / f"brain/oasis/{number}" for number in (fixed, moving))
        seconds = bench.mva(f"demons {first}_t1.nii.gz {second}_t1.nii.gz -o ours.nii.gz")
        bench.mva(f"apply {second}_labels.nii.gz -t ours_warp.nii.gz -o labels.nii.gz")
        folded = json.loads(Path("ours.mva.json").read_text())["results"]["folded_fraction"]
        rows.append(
            [seconds, label_dice(mva.read(f"{first}_labels.nii.gz"), mva.read("labels.nii.gz")), folded]
        )
        row((fixed, moving), *rows[-1])
    row("mean", *np.mean(rows, axis=0))


def _smooth_warp(grid: mva.Grid, rng: np.random.Generator) -> mva.Warp:
    """White noise smoothed by 16 mm, with a deviation of 2.5 mm along each axis."""
    coarse = np.rint(grid.spacing_mm * grid.shape / 4).astype(int)
    fields = [ndimage.gaussian_filter(rng.standard_normal(coarse), 4, mode="wrap") for _ in "xyz"]
    vectors = np.stack(
        [ndimage.zoom(each, np.divide(grid.shape, coarse), mode="nearest") for each in fields], 3
    )
    return mva.Warp(vectors * 2.5 / vectors.std(), grid)


def elsewhere(bench: Bench) -> None:
    header("Case", "Measure", "mva", "greedy", "mva s", "greedy s")
    rng = np.random.default_rng(1)

    def both(metric: str = "NCC 2x2x2") -> tuple[float, float]:
        return bench.mva(f"demons {OURS}"), bench.greedy(f"{GREEDY} {metric}")

    outputs = ("ours_warp.nii.gz", "greedy.nii.gz")
    brain, liver = bench.read("brain/oasis/1010_t1"), bench.read("body/liver_ct")
    t1, t2 = (
        mva.simulate_mri(bench.anatomy, contrast=each, noise_percent=0, seed=seed).image
        for seed, each in enumerate(["t1", "t2"])
    )
    for name, first, second, inside, add_noise, metric in (
        ("brain", brain, brain, brain.data > 0, lambda each: rician(each, 30, rng), "NCC 2x2x2"),
        (
            "liver CT",
            liver,
            liver,
            liver.data > -300,
            lambda each: each.with_data(each.data + rng.normal(0, 10, each.data.shape)),
            "NCC 2x2x2",
        ),
        ("T1 against T2", t1, t2, bench.brain.data, lambda each: rician(each, 30, rng), "NMI"),
    ):
        truth = _smooth_warp(first.grid, rng)
        mva.write("f.nii.gz", add_noise(mva.apply(first, truth, interp="cubic").image))
        mva.write("m.nii.gz", add_noise(second))
        mask, seconds = mva.apply(first.with_data(inside.astype(np.uint8)), truth).image, both(metric)
        errors = [mva.compare(truth, mva.read_transform(each), mask=mask).mean_error_mm for each in outputs]
        row(f"known warp, {name}", "error, mm", *errors, *seconds)

    labels = _share_affine(bench, 1003, 1023)
    seconds, scores = both(), [_scores(each, *labels) for each in outputs]
    row("rescan", "Dice", scores[0][0], scores[1][0], *seconds)
    row("rescan", "mean abs log J", scores[0][3], scores[1][3], "", "")

    stems = [bench.data / f"brain/glioma/bratsreg_002_{when}" for when in ("preop", "followup")]
    for stem, name in zip(stems, ("f.nii.gz", "m.nii.gz")):
        shutil.copyfile(f"{stem}_t1c.nii.gz", name)
    before, after = (mva.read_points(f"{stem}_landmarks.csv", frame="lps") for stem in stems)
    seconds = both()
    moved = [mva.apply_to_points(before, mva.read_transform(each)).ras for each in outputs]
    row(
        "BraTS-Reg",
        "landmark error, mm",
        *(np.linalg.norm(each - after.ras, axis=1).mean() for each in moved),
        *seconds,
    )


def rigid(bench: Bench) -> None:
    """T1 against T2, each resampled and given its own noise. The peers get three small turns."""
    rng = np.random.default_rng(0)
    mva.write("f.nii.gz", mva.simulate_mri(bench.anatomy, seed=1).image)
    t2 = mva.simulate_mri(bench.anatomy, contrast="t2", noise_percent=0, seed=2).image

    def place(rotation: Rotation, distance: float) -> mva.Linear:
        truth, direction = np.eye(4), rng.normal(size=3)
        truth[:3, :3], truth[:3, 3] = rotation.as_matrix(), direction * distance / np.linalg.norm(direction)
        affine = mva.Grid.centred((217,) * 3).affine + truth * [0, 0, 0, 1] - np.diag([0, 0, 0, 1])
        scan = mva.apply(t2, mva.Linear(truth).inverse(), like=mva.Grid((217,) * 3, affine)).image
        mva.write("m.nii.gz", rician(scan, 30, rng))
        return mva.Linear(truth)

    def error(truth: mva.Linear, path: str, **more: str) -> float:
        return mva.compare(truth, mva.read_transform(path, **more), mask=brain).mean_error_mm

    brain = bench.brain
    header("Turn", "mva s", "mm", "greedy s", "mm", "ANTs s", "mm")
    for degrees in (10, 25, 45):
        truth = place(Rotation.from_rotvec(np.radians(degrees) * np.array([0.6, 0.64, 0.48])), 10)
        ours = bench.mva("rigid f.nii.gz m.nii.gz -o ours.nii.gz")
        greedy = bench.greedy(
            "-a -dof 6 -ia-image-centers -m NMI -n 100x50x0 -i f.nii.gz m.nii.gz -o greedy.mat"
        )
        ants = bench.peer("ants_rigid f.nii.gz m.nii.gz ants.nii.gz ants.mat")
        row(
            degrees,
            ours,
            error(truth, "ours.tfm"),
            greedy,
            error(truth, "greedy.mat", format="greedy"),
            ants,
            error(truth, "ants.mat"),
        )
    seconds, errors = [], []
    for rotation in Rotation.random(50, random_state=rng):
        truth = place(rotation, rng.uniform(0, 300))
        seconds.append(bench.mva("rigid f.nii.gz m.nii.gz -o ours.nii.gz"))
        errors.append(error(truth, "ours.tfm"))
    print(
        f"\n50 poses: median {np.median(seconds):.2f} s; error {np.mean(errors):.3f} mm, "
        f"at most {max(errors):.3f}"
    )


def slabs(bench: Bench) -> None:
    """30 mm of a T2 scan at seven heights against the whole T1, at any rotation."""
    rng, rows = np.random.default_rng(3), []
    mva.write("f.nii.gz", mva.simulate_mri(bench.anatomy, seed=1).image)
    t2, brain = mva.simulate_mri(bench.anatomy, contrast="t2", seed=2).image, bench.brain
    for height in [30, 45, 60, 75, 95, 110, 125] * 2:
        box, truth = np.s_[0:181, 0:217, height : height + 30], np.eye(4)
        truth[:3] = np.c_[Rotation.random(random_state=rng).as_matrix(), rng.uniform(-170, 170, 3)]
        grid = t2.grid.cropped(box)
        mva.write("m.nii.gz", mva.Image(t2.data[box], mva.Grid(grid.shape, truth @ grid.affine)))
        seconds = bench.mva("rigid f.nii.gz m.nii.gz -o ours.nii.gz")
        found = mva.read_transform("ours.tfm")
        rows.append(
            [
                seconds,
                mva.compare(mva.Linear(truth), found, mask=mva.Image(brain.data[box], grid)).mean_error_mm,
            ]
        )
    header("Slabs", "Mean s", "Mean error, mm", "Largest")
    row(len(rows), *np.mean(rows, axis=0), np.max(rows, axis=0)[1])


def ffd(bench: Bench) -> None:
    if not shutil.which("reg_f3d"):
        print("Skipped: NiftyReg's reg_f3d is not on the PATH.")
        return
    header("Pair", "mva s", "Dice", "folds", "NiftyReg s", "Dice")
    for pair in PAIRS[:3]:
        truth, labels = _share_affine(bench, *pair)
        mva.write("labels.nii", labels)
        ours = bench.mva(f"ffd {OURS}")
        theirs = bench.timed(*"reg_f3d -ref f.nii.gz -flo m.nii.gz -cpp knots.nii -res theirs.nii.gz".split())
        bench.timed(
            *"reg_resample -ref f.nii.gz -flo labels.nii -trans knots.nii -inter 0 -res moved.nii".split()
        )
        row(
            pair,
            ours,
            *_scores("ours_warp.nii.gz", truth, labels)[:2],
            theirs,
            label_dice(truth, mva.read("moved.nii")),
        )
