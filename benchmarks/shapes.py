"""Shape models on chest outlines, hippocampi and hearts; the tensor fit beside DIPY."""

import json
import warnings
from pathlib import Path

import numpy as np
from harness import Bench, header, rician, row

import mvatools as mva
from mvatools.anatomy.shapes.examples import slices_of
from mvatools.core.tensors import components_of, matrices_of, stored_frame
from mvatools.transforms.symmetric import TIMES_IN_MATRIX

CHEST_PIXEL_MM = 0.35
CAVITY, WALL = 3, 2


def _score(truth: np.ndarray, found: np.ndarray, like: mva.Image) -> tuple[float, float]:
    """Dice, and the Hausdorff distance."""
    pair = (like.with_data((each > 0).astype(np.uint8), labels={}) for each in (truth, found))
    score = mva.compare(*pair).labels[0]
    return score.dice, score.hausdorff_mm or np.nan


def shape_models(bench: Bench) -> None:
    _chest(bench)
    _hippocampi(bench)
    with warnings.catch_warnings(action="ignore", category=mva.MvaWarning):
        _hearts(bench)


def _chest(bench: Bench) -> None:
    shapes = [mva.read_points(each, frame="lps") for each in sorted(bench.data.glob("shapes/chest/*.csv"))]
    header("Method", "Modes for 90%", "First three, %", "Unseen: all modes, mm", "The 90%", "The mean alone")
    for method in ("pca", "pga"):
        found = mva.shape_train(shapes, method=method)
        errors = found.unseen_error_mm, found.unseen_error_90_percent_mm, found.mean_shape_error_mm
        shares = ", ".join(f"{100 * each:.0f}" for each in found.variance_shares[:3])
        row(method, found.modes_for_90_percent, shares, *(CHEST_PIXEL_MM * each for each in errors))


def _hippocampi(bench: Bench) -> None:
    scans = sorted(map(str, bench.data.glob("brain/hippocampus/*_image.nii.gz")))
    labels = [each.replace("_image.nii", "_labels.nii") for each in scans]
    print()
    header("Held out", "Dice", "Least", "Hausdorff, mm", "The mean shape's Dice", "Training, s", "A fit, s")
    for first in range(0, len(scans), 10):
        unseen = range(first, first + 10)
        pairs = [f"{scans[at]},{labels[at]}" for at in range(len(scans)) if at not in unseen]
        training = bench.mva(f"shape train {' '.join(pairs)} -o model.npz")
        fitting = bench.mva(f"shape fit {scans[first]} --model model.npz -o found.nii.gz")
        model, scores, still = mva.read_model("model.npz", mva.ShapeModel), [], []
        for at in unseen:
            scan, truth = mva.read(scans[at]), mva.read(labels[at])
            scores.append(_score(truth.data, mva.shape_fit(scan, model).labels.data, truth))
            mean = (
                model.usual_pose.size * model.mean + scan.grid.centre_ras + model.appearance.offsets.mean(0)
            )
            still.append(_score(truth.data, model.outline.inside(mean, truth.grid, 0), truth)[0])
        dices, distances = np.transpose(scores)
        row(
            f"{first + 1} to {first + 10}",
            dices.mean(),
            dices.min(),
            distances.mean(),
            np.mean(still),
            training,
            fitting,
        )


def _hearts(bench: Bench) -> None:
    files = sorted(map(str, bench.data.glob("body/acdc_*_labels.nii.gz")))
    patients = [(mva.read(each.replace("_labels.nii", ".nii")), mva.read(each)) for each in files]
    scores: dict[str, list[tuple[float, ...]]] = {}

    def attempt(name: str, truth: mva.Image, method, *inputs, **settings) -> None:
        try:
            result, failed = method(*inputs, **settings), False
        except mva.ResultError as error:
            result, failed = error.result, True
        found = result.labels.data == CAVITY if method is mva.shape_fit else result and result.mask.data
        scored = (0, np.nan) if found is None else _score(truth.data == CAVITY, found, truth)
        scores.setdefault(name, []).append((*scored, failed))

    for patient in patients:
        others = [each for each in patients if each is not patient]
        cavity, both = (
            mva.shape_train(others, labels=labels, slices=True).model
            for labels in ([CAVITY], [CAVITY, (WALL, CAVITY)])
        )
        for scan, truth in slices_of(*patient, [CAVITY], "labels"):
            point = truth.grid.to_world(np.argwhere(truth.data == CAVITY).mean(axis=0))
            attempt("`chanvese --point`", truth, mva.chanvese, scan, point=point)
            attempt("cavity model, `--point`", truth, mva.shape_fit, scan, cavity, point=point)
            attempt("cavity model", truth, mva.shape_fit, scan, cavity)
            attempt("cavity and wall model", truth, mva.shape_fit, scan, both)
            attempt("cavity and wall model, `--point`", truth, mva.shape_fit, scan, both, point=point)
            crop = [mva.crop(each, box=np.s_[45:, :180, :]) for each in (scan, truth)]
            attempt("cavity model, off centre", crop[1], mva.shape_fit, crop[0], cavity)
            attempt("cavity and wall model, off centre", crop[1], mva.shape_fit, crop[0], both)
    print()
    header(
        "Method",
        "Slices",
        "Mean Dice",
        "Median",
        "Median Hausdorff, pixels",
        "Dice under 0.5",
        "Of those, with status 3",
    )
    for name, each in scores.items():
        dices, distances, failed = np.transpose(each)
        pixels, poor = np.nanmedian(distances) / patients[0][0].grid.finest_mm, dices < 0.5
        row(name, len(each), dices.mean(), np.median(dices), pixels, poor.sum(), int(failed[poor].sum()))


def tensors(bench: Bench) -> None:
    native = mva.read_tensors(bench.data / "brain/glioma/dti_tensor.nii.gz")
    reference, rng = bench.read("brain/glioma/dti_fa").data, np.random.default_rng(0)
    print(f"FA is within {np.abs(mva.tensor_maps(native).fa.data - reference).max():.1g} of FSL's.\n")
    with warnings.catch_warnings(action="ignore", category=mva.MvaWarning):
        fine = mva.tensor_resample(native, spacing_mm=1.5)
    header("Tensors", "Volumes", "SNR", "FA's RMS error", "DIPY's", "s", "DIPY's s", "MB")
    for truth, count, snr in ((native, 31, np.inf), (native, 31, 20), (fine, 65, 20)):
        directions, b = rng.normal(size=(count, 3)), np.r_[0, [1000] * (count - 1)]
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        squares = components_of(directions[:, :, None] * directions[:, None]) * TIMES_IN_MATRIX
        inside = truth.components.any(axis=3)
        signals = 1000 * inside[..., None] * np.exp(-truth.components @ (b * squares.T).astype(np.float32))
        dwi = rician(mva.Image(signals.astype(np.float32), truth.grid), 1000 / snr, rng)
        mva.write("dwi.nii.gz", dwi if snr == np.inf else dwi.with_data(dwi.data.round().astype(np.int16)))
        mva.write("mask.nii.gz", mva.Image(inside, truth.grid))
        np.savetxt("dwi.bval", b[None])
        np.savetxt("dwi.bvec", (directions @ stored_frame(truth.grid, "fsl")).T)
        ours = bench.mva(
            "tensor fit dwi.nii.gz --bvals dwi.bval --bvecs dwi.bvec --mask mask.nii.gz "
            "-o t.nii.gz --fa fa.nii.gz"
        )
        theirs = bench.peer("dipy_tensor dwi.nii.gz dwi.bval dwi.bvec mask.nii.gz t2.nii.gz fa2.nii.gz")
        positive, fa = (
            np.linalg.eigvalsh(matrices_of(truth.components))[..., 0] > 0,
            mva.tensor_maps(truth).fa.data,
        )
        errors = (
            np.sqrt(np.square(mva.read(f"{each}.nii.gz").data - fa)[positive].mean())
            for each in ("fa", "fa2")
        )
        row(
            f"{inside.sum():,}",
            count,
            snr,
            *errors,
            ours,
            theirs,
            json.loads(Path("t.mva.json").read_text())["peak_memory_mb"],
        )
