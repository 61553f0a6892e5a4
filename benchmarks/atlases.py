"""Label fusion and templates, beside greedy and ANTs."""

import itertools
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from harness import Bench, header, row
from registration import label_dice

import mvatools as mva
from mvatools.anatomy.fusion import register_atlas

BRAINS = [1000, 1001, 1002, 1003, 1006, 1007, 1008, 1009, 1010, 1011, 1113, 1119, 1128]
RESCANS = {1023: 1003}
TEN = [*BRAINS[:8], 1113, 1119]
Atlas = tuple[mva.Image, mva.Image]


def _brain(bench: Bench, number: int) -> Atlas:
    return bench.read(f"brain/oasis/{number}_t1"), bench.read(f"brain/oasis/{number}_labels")


def _others(target: int) -> list[int]:
    """The next ten people."""
    return np.roll(BRAINS, -BRAINS.index(RESCANS.get(target, target)) - 1)[:10].tolist()


def _crops(bench: Bench) -> list[Atlas]:
    scans = sorted(bench.data.glob("brain/hippocampus/*_image.nii.gz"))
    return [(mva.read(each), mva.read(str(each).replace("_image", "_labels"))) for each in scans]


def _registered(target: mva.Image, atlas: Atlas, register: Callable = register_atlas) -> Atlas:
    found = register(target, atlas[0])
    return found.image, mva.apply(atlas[1], found.warp, interp="labels").image


def _other_crops(target: Atlas, crops: list[Atlas]) -> list[Atlas]:
    """Registered, less those that fail, as `fuse` leaves them out."""
    found = []
    for each in crops:
        with suppress(mva.ResultError):
            found += [] if each is target else [_registered(target[0], each)]
    return found


def _fusions(target: Atlas, atlases: list[Atlas], methods: tuple[str, ...]) -> list[float]:
    fused = [mva.fuse(target[0], atlases, method=each, registered=True).labels for each in methods]
    return [
        *(label_dice(target[1], each) for each in fused),
        max(label_dice(target[1], each) for _, each in atlases),
    ]


def fuse_brains(bench: Bench) -> None:
    header("Target", "joint", "majority", "best atlas")
    rows = []
    for number in [*BRAINS, *RESCANS]:
        target = _brain(bench, number)
        atlases = [_registered(target[0], _brain(bench, each)) for each in _others(number)]
        rows.append(_fusions(target, atlases, ("joint", "majority")))
        row(number, *rows[-1])
    row("mean", *np.mean(rows, axis=0))


def fuse_hippocampi(bench: Bench) -> None:
    crops, rows = _crops(bench), []
    for target in crops:
        atlases = _other_crops(target, crops)
        rows.append([*_fusions(target, atlases, ("joint", "weighted", "majority")), len(atlases)])
    header("40 crops", "joint", "weighted", "majority", "best atlas", "atlases")
    row("mean", *np.mean(rows, axis=0))
    row("least", *np.min(rows, axis=0))


def _greedy_seconds(bench: Bench, pairs: list[tuple[int, int]]) -> list[float]:
    """Its deformable step alone, after an affine start that is not timed."""
    seconds = []
    for fixed, moving in pairs:
        scans = " ".join(str(bench.data / f"brain/oasis/{each}_t1.nii.gz") for each in (fixed, moving))
        bench.greedy(f"-a -dof 12 -ia-image-centers -m NCC 2x2x2 -n 100x50x0 -i {scans} -o affine.mat")
        seconds.append(bench.greedy(f"-m NCC 2x2x2 -n 100x50x10 -it affine.mat -i {scans} -o greedy.nii.gz"))
    return seconds


def fuse_speed(bench: Bench) -> None:
    folder = bench.data / "brain/oasis"
    pairs = " ".join(f"{folder}/{each}_t1.nii.gz,{folder}/{each}_labels.nii.gz" for each in _others(1002))
    header("OASIS, ten atlases", "Dice", "mva s", "MB", "four greedy registrations, s")
    seconds = bench.mva(f"fuse {folder}/1002_t1.nii.gz --atlas {pairs} -o fused.nii.gz")
    score = label_dice(_brain(bench, 1002)[1], mva.read("fused.nii.gz"))
    memory = json.loads(Path("fused.mva.json").read_text())["peak_memory_mb"]
    row(
        1002,
        score,
        seconds,
        memory,
        sum(_greedy_seconds(bench, [(1002, each) for each in _others(1002)[:4]])),
    )
    header("Hippocampus, the same 39 warps", "mva Dice", "ANTs Dice", "mva s", "ANTs s")
    crops = _crops(bench)
    for number in range(4, 40, 10):
        mva.write("target.nii", (target := crops[number])[0])
        names = []
        for index, each in enumerate(_other_crops(target, crops)):
            names.append(f"i{index}.nii,l{index}.nii")
            for name, content in zip(names[-1].split(","), each):
                mva.write(name, content)
        ours = bench.mva(f"fuse target.nii --registered --atlas {' '.join(names)} -o ours.nii")
        theirs = bench.peer(f"joint_fusion target.nii ants.nii {' '.join(names)}")
        row(
            number + 1,
            *(label_dice(target[1], mva.read(each)) for each in ("ours.nii", "ants.nii")),
            ours,
            theirs,
        )


def _agreement(labels: list[mva.Image]) -> float:
    return float(np.mean([label_dice(*pair) for pair in itertools.combinations(labels, 2)]))


def template(bench: Bench) -> None:
    scans = " ".join(str(bench.data / f"brain/oasis/{each}_t1.nii.gz") for each in TEN)
    seconds = bench.mva(f"template {scans} -o t.nii.gz")
    report, brain = json.loads(Path("t.mva.json").read_text()), mva.read("t.nii.gz").data
    whole, labels, least = 0, [], []
    for index, number in enumerate(TEN, 1):
        warp = mva.read_transform(f"t_{index:03}_warp.nii.gz")
        whole += warp.displacement[brain > brain.max() / 4] / len(TEN)
        labels.append(mva.apply(_brain(bench, number)[1], warp).image)
        least.append(mva.jacobian(warp).data.min())
    header(
        "s",
        "MB",
        "Mean deformation, voxels",
        "With the linear parts",
        "Least Jacobian",
        "Labels agree",
        "Ten times greedy's mean of three, s",
    )
    drifts = report["results"]["mean_displacement_voxels"], np.linalg.norm(whole, axis=1).mean()
    peer = 10 * np.mean(_greedy_seconds(bench, list(itertools.pairwise(TEN[:4]))))
    row(seconds, report["peak_memory_mb"], *drifts, min(least), _agreement(labels), peer)


def template_labels(bench: Bench) -> None:
    """How well the same labels agree after `demons` to each one subject."""
    header("Space", "Labels agree")
    brains = [_brain(bench, each) for each in TEN]
    for number, target in zip(TEN, brains):
        row(
            number,
            _agreement(
                [
                    each[1] if each is target else _registered(target[0], each, mva.demons)[1]
                    for each in brains
                ]
            ),
        )


def hypertemplates(bench: Bench) -> None:
    """Four hypertemplates, from the smallest hippocampus to the largest, for the other 36 crops."""
    crops = sorted(_crops(bench), key=lambda each: np.count_nonzero(each[1].data))
    chosen = [crops.pop(index) for index in (39, 29, 10, 0)]
    header(
        "Its own ml", "Its labels in the template", "The subjects' labels there", "Mean deformation, voxels"
    )
    for scan, labels in chosen:
        found = mva.template([each for each, _ in crops], hypertemplate=scan)
        inside = [mva.apply(each, found.warp(index)).image.data > 0 for index, (_, each) in enumerate(crops)]
        masks = (
            labels.data,
            mva.apply(labels, found.hypertemplate_warp).image.data,
            np.mean(inside, axis=0) > 0.5,
        )
        row(*(np.count_nonzero(each) * scan.grid.voxel_ml for each in masks), found.mean_displacement_voxels)
