"""chanvese beside scikit-image and a blur; organs from one click; brain masks."""

import itertools
from pathlib import Path

import numpy as np
from harness import Bench, best_of, header, row
from scipy.ndimage import gaussian_filter

import mvatools as mva

NOISE = 0.83


def _dice(first: np.ndarray, second: np.ndarray) -> float:
    first, second = first > 0, second > 0
    return 2 * np.count_nonzero(first & second) / (first.sum() + second.sum())


def _shapes(size: int, dimensions: int, fill: float, seed: int) -> tuple[np.ndarray, mva.Image]:
    """Turned cubes, balls, plates 4 voxels thick and rods 5 wide, until they fill the share."""
    rng, x = np.random.default_rng(seed), np.indices((size,) * dimensions, np.float32) / size
    truth = np.zeros(x.shape[1:], bool)
    for kind in itertools.cycle(range(4)):
        centre, half = rng.uniform(0.15, 0.85, dimensions), fill ** (1 / dimensions) * rng.uniform(0.2, 0.35)
        turn = np.linalg.qr(rng.normal(size=(dimensions, dimensions)))[0].astype(np.float32)
        y = np.abs(np.tensordot(turn, (x.T - centre.astype(np.float32)).T, 1))
        truth |= (
            y.max(axis=0) < half,
            np.linalg.norm(y, axis=0) < half,
            (y[0] < 2 / size) & (y.max(axis=0) < 1.5 * half),
            (np.linalg.norm(y[1:], axis=0) < 2.5 / size) & (y[0] < 2 * half),
        )[kind]
        if truth.mean() >= fill:
            break
    return truth, mva.Image(
        truth + NOISE * rng.standard_normal(truth.shape, np.float32), mva.Grid.centred(truth.shape)
    )


def _best_blur(values: np.ndarray, truth: np.ndarray) -> float:
    """Over widths and thresholds, both chosen with the truth."""
    best, edges = 0.0, np.r_[np.linspace(0, 1, 201), np.inf]
    for sigma in (0.8, 1, 1.2, 1.5, 1.8, 2.2, 2.8):
        blurred = gaussian_filter(values, sigma)
        hits, false = (np.histogram(blurred[each], edges)[0][::-1].cumsum() for each in (truth, ~truth))
        best = max(best, (2 * hits / (hits + false + truth.sum())).max())
    return best


def shapes(bench: Bench) -> None:
    header("Size", "Fill", "Dice", "Best blur", "Five starts", "s", "Peer's Dice", "Peer s")
    for seed, (size, fill) in enumerate(
        [(128, 0.02), (128, 0.1), (128, 0.5), (192, 0.02), (256, 0.02), (256, 0.5)]
    ):
        truth, scan = _shapes(size, 3, fill, 10 + seed)
        mva.write("shapes.nii.gz", scan)
        seconds = bench.mva("chanvese shapes.nii.gz -o ours.nii.gz")
        peer: list[object] = ["", ""]
        if size == 128 or fill == 0.5:
            peer[1] = bench.peer("morphological_chan_vese shapes.nii.gz theirs.nii.gz")
            peer[0] = _dice(truth, mva.read("theirs.nii.gz").data)
        x, y, z = np.indices(truth.shape, sparse=True)
        starts = [
            truth,
            x < size // 2,
            (x // 8 + y // 8 + z // 8) % 2,
            x + y + z < 20,
            np.hypot(x - 60, y - 60) < 30,
        ]
        masks = [
            mva.chanvese(
                scan, init=scan.with_data(np.broadcast_to(each, truth.shape)), foreground="bright"
            ).mask.data
            for each in starts
        ]
        agreement = min(itertools.starmap(_dice, itertools.combinations(masks, 2)))
        found = _dice(truth, mva.read("ours.nii.gz").data)
        row(f"{size}³", truth.mean(), found, _best_blur(scan.data, truth), agreement, seconds, *peer)
    for seed, (size, fill) in enumerate([(256, 0.1), (512, 0.02), (512, 0.3)]):
        truth, scan = _shapes(size, 2, fill, 20 + seed)
        mva.write("shapes.nii", scan)
        mva.write("truth.nii", scan.with_data(truth))
        bench.peer("time_chan_vese shapes.nii truth.nii")
        found, seconds = (
            _dice(truth, mva.chanvese(scan).mask.data),
            best_of(lambda scan=scan: mva.chanvese(scan)),
        )
        peer = list(map(float, Path("seconds.txt").read_text().split()))
        row(f"{size}², Python", truth.mean(), found, _best_blur(scan.data, truth), "", seconds, *peer)


def _deepest(mask: mva.Image) -> np.ndarray:
    return mask.grid.to_world(np.unravel_index(mva.distance_map(mask).data.argmin(), mask.grid.shape3))


def organs(bench: Bench) -> None:
    """Each from the deepest point of the manual label."""
    header("Organ", "Command", "Dice", "s")
    scan, truth = bench.data / "body/liver_ct.nii.gz", bench.read("body/liver_ct_mask")
    point = ",".join(map(str, _deepest(truth)))
    for line in (
        f"chanvese {scan} --point {point}",
        f"gac {scan} --point {point}",
        f"surface {scan} --init chanvese.nii.gz",
    ):
        name = line.split()[0]
        seconds = bench.mva(f"{line} -o {name}.nii.gz")
        row("liver", name, _dice(truth.data, mva.read(f"{name}.nii.gz").data), seconds)
    row("liver", "mesh", "", bench.mva("mesh surface.nii.gz -o liver.stl"))
    scores = []
    for path in sorted(bench.data.glob("body/acdc_*_labels.nii.gz")):
        labels, heart = mva.read(path), mva.read(str(path).replace("_labels", ""))
        cavity, middle = labels.with_data(labels.data == 3), labels.grid.shape[2] // 2
        whole = mva.chanvese(
            heart, point=_deepest(mva.crop(cavity, box=np.s_[:, :, middle : middle + 1]))
        ).mask
        for index in range(middle - 1, middle + 2):
            plane, wanted = (mva.crop(each, box=np.s_[:, :, index : index + 1]) for each in (heart, cavity))
            found = mva.chanvese(plane, point=_deepest(wanted)).mask.data, whole.data[:, :, index : index + 1]
            scores.append([_dice(wanted.data, each) for each in found])
    for name, each in zip(("slice by slice", "from one point in 3D"), np.transpose(scores)):
        row(
            f"left ventricle, three middle slices, {name}",
            "chanvese",
            f"{each.mean():.3f} (least {each.min():.3f})",
            "",
        )


def brain_masks(bench: Bench) -> None:
    """Three BrainWeb models, each at three levels of noise and bias."""
    header("Contrast", "Least brain kept %", "Most outside %", "Mean outside %", "s", "em-segment s")
    for contrast in ("t1", "t2"):
        rows = []
        for seed, (number, (noise, bias)) in enumerate(
            itertools.product((4, 5, 6), ((1, 0), (5, 20), (9, 40)))
        ):
            model = bench.model(number)
            scan = mva.simulate_mri(
                model, contrast=contrast, noise_percent=noise, bias_percent=bias, seed=500 + seed
            )
            mva.write("head.nii.gz", scan.image)
            seconds = [
                bench.mva("brain-mask head.nii.gz -o mask.nii.gz"),
                bench.mva("em-segment head.nii.gz --mask mask.nii.gz -o tissue.nii.gz"),
            ]
            inside = model.data[mva.read("mask.nii.gz").data > 0].astype(float)
            kept = inside[:, 1:3].sum() / model.data[..., 1:3].sum(dtype=float)
            rows.append([100 * kept, 100 - 100 * inside[:, :3].sum(axis=1).mean(), *seconds])
        kept, outside, *seconds = np.transpose(rows)
        row(contrast, kept.min(), outside.max(), outside.mean(), *np.mean(seconds, axis=1))
