"""fbp beside algotom, ASTRA and scikit-image, and mlem beside ASTRA's projectors."""

import json
from pathlib import Path

import numpy as np
from harness import Bench, best_of, header, row

import mvatools as mva
from mvatools.imaging.shepp_logan import ELLIPSES


def _exact(columns: int, views: int) -> np.ndarray:
    """The Shepp-Logan section's line integrals, in closed form, averaged over each column."""
    theta, total = np.linspace(0, np.pi, views, endpoint=False), np.zeros((columns, views))
    for within in np.linspace(-0.4, 0.4, 5):
        t = (np.arange(columns)[:, None] + within - (columns - 1) / 2) * 2 / columns
        for value, a, b, x, y, tilt in ELLIPSES:
            reach = (a * np.cos(theta - np.radians(tilt))) ** 2 + (b * np.sin(theta - np.radians(tilt))) ** 2
            total += (
                value
                * a
                * b
                * np.sqrt(np.maximum(reach - (t - x * np.cos(theta) - y * np.sin(theta)) ** 2, 0))
                / reach
            )
    return (total * columns / 5).astype(np.float32)


def _write_stack(path: str, columns: int, views: int, slices: int) -> None:
    """With 0.5% noise, so that the files compress as real ones do."""
    clean, rng = _exact(columns, views).T, np.random.default_rng(0)

    def read(first: int, stop: int) -> np.ndarray:
        return clean + 0.005 * clean.max() * rng.standard_normal((stop - first, *clean.shape), np.float32)

    mva.write(path, mva.Stack(mva.Grid.centred((columns, views, slices)), read))


def _error(found: np.ndarray) -> float:
    size = len(found)
    inside = np.hypot(*np.indices(found.shape) - (size - 1) / 2) < size / 2 - 2
    return float(np.sqrt(np.square(found - mva.shepp_logan(size=size).data)[inside].mean()))


def _peer_seconds(bench: Bench, line: str) -> float:
    """Of the computing alone, which the peer times itself."""
    bench.peer(line)
    return float(Path("seconds.txt").read_text())


def fbp(bench: Bench) -> None:
    from skimage.transform import iradon

    header("Job", "mva s", "Peer", "Its s", "Times faster", "MB")
    for name, size in (
        ("200 slices", (512, 720, 200)),
        ("2000 slices", (512, 720, 2000)),
        ("2048 columns", (2048, 1800, 4)),
    ):
        _write_stack("s.nii", *size)
        ours = bench.mva("fbp s.nii --angles 0:180 -o ours.nii")
        memory = json.loads(Path("ours.mva.json").read_text())["peak_memory_mb"]
        for peer in {
            "200 slices": ["algotom", "algotom_dfi"],
            "2048 columns": ["algotom", "algotom_dfi", "astra"],
        }.get(name, []):
            theirs = bench.peer(f"reconstruct {peer} s.nii theirs.nii")
            row(name, ours, peer, theirs, theirs / ours, memory)
        if size[2] > 1000:
            row(name, ours, "", "", "", memory)
    _write_stack("s.nii", 512, 720, 1)
    one = mva.read("s.nii")
    ours, theirs = best_of(lambda: mva.fbp(one, angles=(0, 180))), _peer_seconds(bench, "time_algotom s.nii")
    row("one slice, Python", ours, "algotom", theirs, theirs / ours, "")
    exact = _exact(511, 720)  # scikit-image's centre is mva's only for odd widths
    found = mva.fbp(mva.Image(exact, mva.Grid.centred(exact.shape)), angles=(0, 180)).image.data
    print(f"\nRMSE, exact sinogram: {_error(found):.5f}; scikit-image {_error(iradon(exact)[::-1].T):.5f}")


def mlem(bench: Bench) -> None:
    header("Columns, views, slices", "mva s an iteration", "ASTRA", "Times faster")
    for size in ((128, 180, 1), (256, 360, 1), (128, 180, 64)):
        counts = np.random.default_rng(0).poisson(np.repeat(_exact(*size[:2])[..., None], size[2], 2))
        mva.write("s.nii", scan := mva.Image(counts.astype(np.float32), mva.Grid.centred(size)))
        short, long = (
            best_of(lambda n=n, scan=scan: mva.mlem(scan, angles=(0, 180), iterations=n)) for n in (2, 22)
        )
        theirs = _peer_seconds(bench, "time_astra_mlem s.nii")
        row(size, (long - short) / 20, theirs, theirs * 20 / (long - short))
