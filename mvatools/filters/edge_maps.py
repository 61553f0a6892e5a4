"""Edge strength, and Canny's edges."""

from dataclasses import dataclass, replace

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, check_choice, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import padding_value, without_ct_padding
from mvatools.core.layout import Layout
from mvatools.core.messages import track, warn
from mvatools.filters import scale_space
from mvatools.filters.distances import grow_or_shrink
from mvatools.filters.noise import noise_sd
from mvatools.filters.regions import Regions
from mvatools.kernels.interpolate import linear_with_slope
from mvatools.kernels.jit import B3, F1, F3, F4, f32, kernel
from mvatools.kernels.separable import finite_values

_HIGH_SHARE = 0.25  # of the strongest edges
_LOW_SHARE = 0.5  # of the high threshold
_LOW_NOISE, _HIGH_NOISE = 3.5, 5.5  # in deviations of the gradient's noise
_TIE = 1e-4


@dataclass(frozen=True)
class EdgeResult:
    image: Image
    scale_mm: float
    low: float | None = None  # Canny's thresholds; for a series, the medians of its volumes'
    high: float | None = None


def edges(
    image: Image,
    *,
    method: options.EdgeMethod = options.EDGE_METHOD,
    scale_mm: float | None = None,
    low: float | None = None,
    high: float | None = None,
) -> EdgeResult:
    """Canny's edges as a mask, or the gradient's length in intensity per millimetre.

    `scale_mm` is the sigma of the Gaussian: one voxel by default, and 0 for central differences.
    An edge is a ridge of the gradient above `low` that somewhere passes `high`. By default these
    follow the noise and the strongest edges.
    """
    check_choice("method", method, options.EdgeMethod)
    scale_mm = image.grid.finest_mm if scale_mm is None else scale_mm
    scale_space.check_scale("--scale", scale_mm, image.grid)
    check_range("--low", low, 0)
    check_range("--high", high, low or 0)
    if method == "gradient" and (low, high) != (None, None):
        raise InputError("--low and --high are for the canny method; leave them out.")
    scale_space.require_intensities(image, "edge detection")
    layout = Layout.of(image) if method == "canny" else Layout.stored(image.grid)
    steps, unit = scale_space.voxel_steps(layout.grid), image.grid.finest_mm
    sigma = scale_space.in_voxels(scale_mm, image.grid)
    volumes, limits = [], []
    for each in track(image.volumes(), "Finding edges"):
        volume, finite = finite_values(layout.pack(each.data), "image")
        if method == "gradient":
            found = scale_space.gradient(volume, steps * unit, sigma * unit)[1]
        else:
            found, *used = _canny(without_ct_padding(volume), finite, steps, sigma, unit, low, high)
            limits.append(used)
        if finite is not None:
            found[~finite] = np.nan if method == "gradient" else 0
        volumes.append(layout.unpack(found))
    result = replace(image, data=stack_volumes(volumes), labels=None)
    if method == "gradient":
        return EdgeResult(result, scale_mm)
    if not result.data.any():
        warn("No edge was found. Lower --high, or raise --scale if the image is noisy.")
    return EdgeResult(replace(result, labels={1: "edge"}), scale_mm, *np.median(limits, axis=0).tolist())


def _canny(
    volume: Array,
    finite: Array | None,
    steps: Array,
    sigma: float,
    unit: float,
    low: float | None,
    high: float | None,
) -> tuple[Array, float, float]:
    """The edges and the thresholds. Lengths are in units of `unit` mm, and thresholds per mm."""
    vectors, strength = scale_space.gradient(volume, steps, sigma)
    ridges = np.empty(volume.shape, bool)
    floor = scale_space.rounding_level(volume)
    _ridges(volume.shape[0] * volume.shape[1], vectors, strength, steps.astype(np.float32), floor, ridges)
    del vectors
    if finite is not None:
        ridges &= finite
    places = np.flatnonzero(ridges)
    heights = strength.ravel()[places] / f32(unit)
    if high is None:
        padding = padding_value(volume)
        usable = finite if padding is None else (volume != padding) & (True if finite is None else finite)
        noise = _gradient_noise(volume, usable, steps, sigma) / unit
        natural = heights  # the step down to padding is no measure of the anatomy's edges
        if usable is not None:
            natural = heights[grow_or_shrink(usable, steps, steps.max() + sigma, grow=False).ravel()[places]]
        strongest = float(np.percentile(natural if natural.size else heights, 99)) if heights.size else 0.0
        high = max(_HIGH_SHARE * strongest, _HIGH_NOISE * noise, low or 0)
        low = max(_LOW_SHARE * high, _LOW_NOISE * noise) if low is None else low
    low = _LOW_SHARE * high if low is None else low
    ridges.ravel()[places[heights < low]] = False
    regions = Regions.of(ridges, corners=True)
    kept = np.zeros(len(regions.values), np.uint8)
    kept[regions.run_regions[np.searchsorted(regions.run_starts, places[heights >= high], "right") - 1]] = 1
    return regions.paint(kept), low, high


def _gradient_noise(volume: Array, usable: Array | None, steps: Array, sigma: float) -> float:
    """The deviation that the image's noise gives the gradient along its finest axis."""
    extended = np.sort(steps[np.array(volume.shape) > 1])
    taps = [scale_space.derivative_taps(sigma / step, int(axis == 0)) for axis, step in enumerate(extended)]
    return noise_sd(volume, usable) * float(np.prod([np.linalg.norm(each) for each in taps]))


@kernel
def _ridges(start: int, stop: int, vectors: F4, strength: F3, steps: F1, floor: float, out: B3) -> None:
    """Where the strength peaks along the gradient. Of two equal voxels, the brighter is the edge."""
    flat, shape = strength.reshape(-1), strength.shape
    for row in range(start, stop):
        i, j = divmod(row, shape[1])
        for k in range(shape[2]):
            here = strength[i, j, k]
            out[i, j, k] = False
            if here <= floor:
                continue
            a, b, c = (
                vectors[0, i, j, k] / steps[0],
                vectors[1, i, j, k] / steps[1],
                vectors[2, i, j, k] / steps[2],
            )
            longest = max(abs(a), abs(b), abs(c))
            a, b, c = a / longest, b / longest, c / longest
            if here > f32(1 + _TIE) * linear_with_slope(flat, shape, f32(i) + a, f32(j) + b, f32(k) + c)[0]:
                behind = linear_with_slope(flat, shape, f32(i) - a, f32(j) - b, f32(k) - c)[0]
                out[i, j, k] = f32(1 + _TIE) * here >= behind
