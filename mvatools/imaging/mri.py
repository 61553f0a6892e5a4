"""MR images of a tissue map: spin-echo contrast, a bias field and Rician noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, check_choice, check_positive, check_range
from mvatools.core.grid import Array, Grid, check_size
from mvatools.core.image import Image, stack_volumes
from mvatools.core.kspace import KSpace
from mvatools.core.labels import BRAIN_TISSUES
from mvatools.core.layout import Layout
from mvatools.imaging import encoding
from mvatools.imaging.tissue_maps import Tissues, fractions_of, weighted_sum
from mvatools.kernels.separable import resize

# Proton density, T1 and T2 (ms), typical at 1.5 T.
_PROPERTIES = {
    "CSF": (1.0, 2569.0, 329.0),
    "grey matter": (0.86, 833.0, 83.0),
    "white matter": (0.77, 500.0, 70.0),
    "skull": (0.08, 400.0, 40.0),
    "scalp": (0.9, 450.0, 60.0),
    "fat": (1.0, 350.0, 70.0),
    "muscle": (1.0, 900.0, 47.0),
}
_TR_TE_MS = {"t1": (300.0, 8.0), "t2": (3300.0, 110.0), "pd": (6000.0, 15.0), "flair": (9000.0, 110.0)}
_BRIGHTEST = 1000.0


@dataclass(frozen=True)
class MriResult:
    image: Image
    bias_field: Image
    tissue_means: dict[str, float]
    noise_sd: float
    tr_ms: float
    te_ms: float
    fractions: Callable[[], Image] = field(repr=False)  # the truth; made on request
    kspace: Callable[..., KSpace] = field(repr=False)  # takes the numbers of `coils` and of `acceleration`


def simulate_mri(
    tissue: Image,
    *,
    contrast: options.Contrast = options.MRI_CONTRAST,
    tr_ms: float | None = None,
    te_ms: float | None = None,
    noise_percent: float = options.NOISE_PERCENT,
    bias_percent: float = options.BIAS_PERCENT,
    tissues: Tissues = None,
    spacing_mm: float | Sequence[float] | None = None,
    fov_percent: float = 100.0,
    kspace_percent: float = 100.0,
    seed: int = options.SEED,
) -> MriResult:
    """Simulate a scan from tissue labels or fractions. `tr_ms` and `te_ms` override the contrast's own.

    The brightest brain tissue reads 1000. As in BrainWeb, the noise is a percentage of that, and a
    bias of 20% spans 0.9 to 1.1 over the brain. `spacing_mm` merges the map's voxels, which gives partial
    volumes. `tissues` 'brainweb' names the labels of BrainWeb's crisp models. Under 100, `fov_percent` wraps
    the second axis around, and `kspace_percent` truncates k-space, which blurs and rings.
    """
    check_choice("contrast", contrast, options.Contrast)
    check_positive("--tr", tr_ms)
    tr_ms = _TR_TE_MS[contrast][0] if tr_ms is None else tr_ms
    te_ms = _TR_TE_MS[contrast][1] if te_ms is None else te_ms
    check_range("--te", te_ms, 0, min(tr_ms, 2000))
    check_range("--noise-percent", noise_percent, 0, 1000)
    check_range("--bias-percent", bias_percent, 0, 150)
    check_range("--fov-percent", fov_percent, 10, 100)
    check_range("--kspace-percent", kspace_percent, 5, 100)
    check_range("--seed", seed, 0)
    fractions, grid = fractions_of(tissue, tissues), tissue.grid
    if spacing_mm is not None:
        fractions, grid = _averaged(fractions, grid, spacing_mm)
    signals = {name: _signal(name, tr_ms, te_ms, contrast == "flair") for name in _PROPERTIES}
    gain = _BRIGHTEST / max(signals[name] for name in BRAIN_TISSUES)
    clean, means = weighted_sum(fractions, {name: gain * each for name, each in signals.items()}, grid)
    brain = np.logical_or.reduce([fractions[name] > 0 for name in BRAIN_TISSUES if name in fractions])
    layout = Layout.of(Image(clean, grid))
    rng = np.random.default_rng(seed)
    bias = _bias_field(layout.pack(brain, bool), bias_percent / 100, rng)
    scan, sd = layout.pack(clean) * bias, noise_percent / 100 * _BRIGHTEST
    bias_field, signal, scan_grid = Image(layout.unpack(bias), grid), layout.unpack(scan), grid
    if fov_percent < 100:
        signal, scan_grid = encoding.wrapped(signal, grid, fov_percent / 100)
        layout = Layout.stored(scan_grid)

    def noisy(clean: Array) -> Array:
        real, imaginary = np.float32(sd) * rng.standard_normal((2, *layout.grid.shape), np.float32)
        return clean + layout.unpack(real + np.complex64(1j) * imaginary).reshape(clean.shape)

    received = noisy(signal) if sd else signal
    shown = encoding.truncated(received, kspace_percent / 100) if kspace_percent < 100 else received

    def kspace(coils: int = 1, acceleration: int = 1) -> KSpace:
        check_range("--coils", coils, 1, 64)
        check_range("--acceleration", acceleration, 1, 16)
        check_size((*scan_grid.shape, coils), "The k-space")
        images = np.atleast_3d(received)[..., None]
        if coils > 1:
            maps = encoding.coil_maps(signal.shape, coils)
            images = np.stack(
                [noisy(np.atleast_3d(signal) * maps[..., each]) for each in range(coils)], axis=3
            )
        samples = encoding.sampled(images, kspace_percent / 100, acceleration)
        return KSpace(samples if coils > 1 else samples.reshape(scan_grid.shape), scan_grid)

    image = Image(np.abs(shown), scan_grid)

    def truth() -> Image:
        names = sorted(means, key=list(_PROPERTIES).index)
        return Image(
            stack_volumes([fractions[name].astype(np.float32) for name in names]),
            grid,
            volume_names=tuple(names),
        )

    return MriResult(image, bias_field, means, sd, tr_ms, te_ms, truth, kspace)


def _averaged(
    fractions: dict[str, Array], grid: Grid, spacing_mm: float | Sequence[float]
) -> tuple[dict[str, Array], Grid]:
    """Each tissue's share of larger voxels over the same field of view."""
    factors = grid.spacing_for(spacing_mm) / grid.spacing_mm
    if factors.min() < 0.999:
        raise InputError("--spacing is finer than the tissue map's own voxels; it can only merge them.")
    shape = np.maximum(np.rint(grid.shape3 / factors), 1).astype(int).tolist()
    coarse = grid.resized(shape)
    coarse = Grid(coarse.shape[: len(grid.shape)], coarse.affine, spacing_known=grid.spacing_known)
    return {
        name: resize(np.atleast_3d(share).T, shape[::-1], box=True).T.reshape(coarse.shape)
        for name, share in fractions.items()
    }, coarse


def _signal(tissue: str, tr_ms: float, te_ms: float, null_csf: bool) -> float:
    density, t1, t2 = _PROPERTIES[tissue]
    recovered = 1 - math.exp(-tr_ms / t1)
    if null_csf:  # an inversion, timed so that CSF passes through zero
        csf_t1 = _PROPERTIES["CSF"][1]
        inversion_ms = csf_t1 * math.log(2 / (1 + math.exp(-tr_ms / csf_t1)))
        recovered = abs(1 - 2 * math.exp(-inversion_ms / t1) + math.exp(-tr_ms / t1))
    return density * recovered * math.exp(-te_ms / t2)


def _bias_field(brain: Array, span: float, rng: np.random.Generator) -> Array:
    """A few random waves, about as long as the field of view, that span `span` over the brain."""
    axes = np.meshgrid(
        *[np.linspace(-1, 1, size, dtype=np.float32) for size in brain.shape], indexing="ij", sparse=True
    )
    waves = np.zeros(brain.shape, np.float32)
    for a, b, c, phase in np.c_[rng.normal(0, 1.2, (4, 3)), rng.uniform(0, 2 * np.pi, 4)].tolist():
        waves += np.cos(a * axes[0] + b * axes[1] + phase + c * axes[2])
    low, high = float(waves[brain].min()), float(waves[brain].max())
    ratio = (1 + span / 2) / (1 - span / 2)
    return (1 - span / 2) * np.exp((waves - low) * (math.log(ratio) / max(high - low, 1e-3)))
