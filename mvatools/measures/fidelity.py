"""Agreement between two images of intensities."""

import math
from dataclasses import dataclass

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.jit import f32
from mvatools.kernels.separable import box_taps, correlate, fill_gaps

_WINDOW_RADIUS = 3


@dataclass(frozen=True)
class ImageScore:
    """None stands for what is undefined, such as the PSNR of equal images."""

    psnr_db: float | None
    ssim: float | None
    correlation: float | None
    rmse: float
    peak: float  # on which PSNR and SSIM rest; by default the truth's range


def image_score(truth: Array, found: Array, counted: Array, peak: float | None = None) -> ImageScore:
    """Score the `counted` voxels of two packed arrays."""
    a, b = truth[counted].astype(np.float64), found[counted].astype(np.float64)
    peak, rmse = peak or float(np.ptp(a)), math.sqrt(np.square(a - b).mean())
    a -= (middle := float(a.mean()))
    b -= b.mean()
    spread = math.sqrt(np.square(a).sum() * np.square(b).sum())
    return ImageScore(
        20 * math.log10(peak / rmse) if peak and rmse else None,
        _ssim(truth, found, counted, middle, peak) if peak else None,
        float(np.clip((a * b).sum() / spread, -1, 1)) if spread else None,
        rmse,
        peak,
    )


def _ssim(truth: Array, found: Array, counted: Array, middle: float, peak: float) -> float | None:
    """Wang et al. (2004), over the windows of 7 voxels a side that fit inside the image."""
    radii = [_WINDOW_RADIUS if size > 2 * _WINDOW_RADIUS else 0 for size in truth.shape]
    inner = tuple(slice(radius, size - radius) for radius, size in zip(radii, truth.shape))
    if not any(radii) or not counted[inner].any():
        return None
    finite = np.isfinite(truth) & np.isfinite(found)
    a, b = (
        ((each if finite.all() else fill_gaps(each, finite)) - f32(middle)) / f32(peak)
        for each in (truth, found)
    )
    taps = [box_taps(radius) for radius in radii]
    mean_a, mean_b, squares, product = (
        correlate(each, taps)[inner][counted[inner]] for each in (a, b, a * a + b * b, a * b)
    )
    window = math.prod(2 * radius + 1 for radius in radii)
    unbias = window / (window - 1)
    structure = 2 * unbias * (product - mean_a * mean_b) + 0.03**2
    structure /= unbias * (squares - mean_a**2 - mean_b**2) + 0.03**2
    mean_a, mean_b = mean_a + middle / peak, mean_b + middle / peak
    brightness = (2 * mean_a * mean_b + 0.01**2) / (mean_a**2 + mean_b**2 + 0.01**2)
    return float((structure * brightness).mean(dtype=np.float64))
