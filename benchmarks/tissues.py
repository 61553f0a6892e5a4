"""em-segment beside N4 and Atropos, and denoise beside DIPY."""

import itertools
import json
import warnings
from pathlib import Path

import numpy as np
from harness import Bench, header, rician, row

import mvatools as mva

ABLATIONS = {
    "k-means": {"model": "k-means"},
    "plain EM": {"model": "em"},
    "no bias": {"bias": False},
    "no Potts": {"mrf": 0},
    "no Potts, no denoising": {"mrf": 0, "denoise": False},
}


def _dice(truth: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Of the three tissues, inside the labelled voxels."""
    counts = np.bincount(
        4 * truth[truth > 0].astype(int) + found[truth > 0].astype(int), minlength=16
    ).reshape(4, 4)
    return 2 * counts.diagonal()[1:] / (counts.sum(axis=0) + counts.sum(axis=1))[1:]


def _labels(scan: mva.Image, **settings: object) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        try:
            return mva.em_segment(scan, **settings).labels.data
        except mva.ResultError as error:
            return error.result.labels.data


def _both(
    bench: Bench, scan: mva.Image, mask: mva.Image, options: str
) -> tuple[list[float], list[np.ndarray]]:
    mva.write("t1.nii.gz", scan)
    mva.write("mask.nii.gz", mask)
    seconds = [
        bench.mva(f"em-segment t1.nii.gz --contrast t1 {options} -o ours.nii.gz"),
        bench.peer(f"atropos t1.nii.gz mask.nii.gz theirs.nii.gz {round(4 / scan.grid.finest_mm)}"),
    ]
    return seconds, [mva.read(name).data for name in ("ours.nii.gz", "theirs.nii.gz")]


def simulated(bench: Bench) -> None:
    """Three BrainWeb models in turn. Voxels whose two largest fractions tie are left out."""
    header(
        "Noise", "Bias", "Dice", "Peer's", "Error ratio", "Worst volume %", "s", "Peer s", "MB", *ABLATIONS
    )
    for seed, (noise, bias) in enumerate(itertools.product((1, 3, 5, 7, 9), (0, 20, 40))):
        model = bench.model(4 + (seed + seed // 3) % 3)
        scan = mva.simulate_mri(model, noise_percent=noise, bias_percent=bias, seed=100 + seed).image
        fractions = model.data[..., :3]
        mask, ranked = scan.with_data(fractions.sum(axis=3) == 1), np.sort(fractions, axis=3)
        truth = (fractions.argmax(axis=3) + 1) * mask.data * (ranked[..., 2] > ranked[..., 1])
        seconds, found = _both(bench, scan, mask, "--mask mask.nii.gz")
        ours, theirs = (_dice(truth, each).mean() for each in found)
        report = json.loads(Path("ours.mva.json").read_text())
        volumes = np.array([each["volume_ml"] for each in report["results"]["classes"]])
        misses = 100 * np.abs(1000 * volumes / fractions[mask.data].sum(axis=0, dtype=float) - 1)
        parts = [_dice(truth, _labels(scan, mask=mask, **each)).mean() for each in ABLATIONS.values()]
        row(
            noise,
            bias,
            ours,
            theirs,
            (1 - ours) / (1 - theirs),
            misses.max(),
            *seconds,
            report["peak_memory_mb"],
            *parts,
        )


def labelled(bench: Bench) -> None:
    """Real scans. Each one's atlas is another person of its set, with manual labels."""
    scan, mask, truth = (bench.read(f"brain/brainweb/2mm_{name}") for name in ("t1", "mask", "truth"))
    header("Scan", "Dice", "Peer's", "s", "Peer s", *ABLATIONS, "atlas")
    seconds, found = _both(bench, scan, mask, "--mask mask.nii.gz")
    parts = [_labels(scan, mask=mask, **each) for each in ABLATIONS.values()]
    scores = [_dice(truth.data, each).mean() for each in found + parts]
    row("BrainWeb, all three", *scores[:2], *seconds, *scores[2:], "")
    for folder in ("ibsr", "oasis"):
        stems = [
            f"brain/{folder}/{path.name.split('_')[0]}"
            for path in sorted(bench.data.glob(f"brain/{folder}/*_t1.nii.gz"))
        ]
        rows = []
        for stem, other in zip(stems, stems[1:] + stems[:1]):
            scan, truth, atlas, priors = (
                bench.read(f"{each}_{kind}") for each in (stem, other) for kind in ("t1", "tissue")
            )
            seconds, found = _both(bench, scan, scan.with_data(scan.data != 0), "")
            parts = [
                _labels(scan, contrast="t1", **each)
                for each in (*ABLATIONS.values(), {"atlas": atlas, "priors": priors})
            ]
            scores = [_dice(truth.data, each)[1:].mean() for each in found + parts]
            rows.append([*scores[:2], *seconds, *scores[2:]])
            row(stem, *rows[-1])
        row(f"{folder}, mean", *np.mean(rows, axis=0))
        row(f"{folder}, least", *np.min(rows, axis=0))


def denoising(bench: Bench) -> None:
    """mva is not told the noise; DIPY is, and gets the better of its two methods."""
    header("Scan", "Noise", "Before, dB", "mva", "DIPY", "mva s", "DIPY s")
    rng, brain = np.random.default_rng(0), bench.brain
    t1, thick = (
        mva.simulate_mri(bench.anatomy, noise_percent=0, spacing_mm=each).image for each in (1, (1, 1, 5))
    )
    cases = [("1 mm T1", t1, brain, sd) for sd in (30, 50, 90)]
    for name, clean, mask, sd in [*cases, ("5 mm slices", thick, mva.resample(brain, like=thick).image, 50)]:
        mva.write("noisy.nii.gz", rician(clean, sd, rng))

        def psnr(path: str, clean: mva.Image = clean, mask: mva.Image = mask) -> float:
            return mva.compare(clean, mva.read(path), mask=mask, peak=1000).psnr_db

        seconds = bench.mva("denoise noisy.nii.gz -o ours.nii.gz")
        peers = [
            (bench.peer(f"dipy noisy.nii.gz {sd} {each} {each}.nii.gz"), psnr(f"{each}.nii.gz"))
            for each in ("classic", "blockwise")
        ]
        slow, best = max(peers, key=lambda each: each[1])
        row(name, f"{sd // 10}%", psnr("noisy.nii.gz"), psnr("ours.nii.gz"), best, seconds, slow)
    clean = bench.read("brain/brainweb/t1_icbm_normal_5mm_pn0_rf0", ".rawb.gz")
    with warnings.catch_warnings(action="ignore"):
        row(
            "BrainWeb without noise",
            "0%",
            "",
            mva.compare(clean, mva.denoise(clean).image).psnr_db or "unchanged",
            "",
            "",
            "",
        )
    ct, liver = bench.read("body/liver_ct"), mva.erode(bench.read("body/liver_ct_mask"), radius_mm=6).data > 0
    row(
        "liver CT, SD in HU",
        "its own",
        ct.data[liver].std(),
        mva.denoise(ct).image.data[liver].std(),
        "",
        "",
        "",
    )
