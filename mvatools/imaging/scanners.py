"""CT, PET and ultrasound scans of a tissue map, or of an image of what they measure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.intensity import AIR_HU
from mvatools.core.layout import Layout
from mvatools.imaging import readings
from mvatools.imaging.emission import mlem, most_subsets
from mvatools.imaging.projection import project
from mvatools.imaging.reconstruction import fbp
from mvatools.imaging.tissue_maps import Tissues, fractions_of, weighted_sum
from mvatools.kernels.separable import correlate, gaussian, gaussian_taps

WATER_CT, WATER_PET = 0.0193, 0.0096  # attenuation per mm, at 70 and 511 keV
# Hounsfield units, uptake of FDG, and the strength of the echo, all typical.
_PROPERTIES = {
    "CSF": (8.0, 0.0, 0.05),
    "grey matter": (40.0, 4.0, 0.6),
    "white matter": (28.0, 1.0, 0.4),
    "skull": (1000.0, 0.1, 1.0),
    "scalp": (20.0, 0.4, 0.7),
    "fat": (-100.0, 0.2, 0.8),
    "muscle": (45.0, 0.5, 0.5),
}
_FWHM = 2.3548  # in sigmas
_MOST_COUNTS = 1e15


@dataclass(frozen=True)
class ScanResult:
    image: Image
    truth: Image  # what an ideal scanner would show, in the same units
    sinogram: Image | None = None
    attenuation: Image | None = None  # of PET, per mm


def _property(tissue: Image, tissues: Tissues, column: int, offset: float = 0.0) -> Array:
    """The tissues' property less `offset`, which is that of air."""
    values = {name: each[column] - offset for name, each in _PROPERTIES.items()}
    return weighted_sum(fractions_of(tissue, tissues), values, tissue.grid)[0]


def _measured(image: Image, tissues: Tissues, as_is: bool, column: int, offset: float = 0.0) -> Array:
    if not as_is:
        return _property(image, tissues, column, offset)
    image.require_single("image")
    if tissues is not None or not np.isfinite(image.data).all():
        raise InputError("--as-is takes an image of finite values, and no --tissues.")
    return (image.data.astype(np.float32) - np.float32(offset)).clip(min=0)


def _generator(seed: int) -> np.random.Generator:
    check_range("--seed", seed, 0)
    return np.random.default_rng(seed)


def simulate_ct(
    tissue: Image,
    *,
    photons: float = options.PHOTONS,
    views: int | None = None,
    fan_mm: tuple[float, float] | None = None,
    tissues: Tissues = None,
    as_is: bool = False,
    seed: int = options.SEED,
) -> ScanResult:
    """A scan in Hounsfield units, with `photons` sent along each ray.

    With `as_is` the input is in them too.
    """
    check_range("--photons", photons, 10, _MOST_COUNTS)
    rng, above_air = _generator(seed), _measured(tissue, tissues, as_is, 0, AIR_HU)
    clean = project(Image(above_air * np.float32(WATER_CT / 1000), tissue.grid), views=views, fan_mm=fan_mm)
    slices = np.atleast_3d(clean.data).T
    for each in slices:  # a ray that lost every photon counts half of one
        each[:] = readings.line_integrals(
            np.maximum(rng.poisson(photons * np.exp(-each.astype(float))), 0.5), photons
        )
    sinogram = replace(clean, data=slices.T)
    return ScanResult(
        fbp(sinogram, hu=WATER_CT).image, Image(above_air + np.float32(AIR_HU), tissue.grid), sinogram
    )


def simulate_pet(
    tissue: Image,
    *,
    counts: float | None = None,
    resolution_mm: float = options.PET_RESOLUTION_MM,
    attenuate: bool = False,
    views: int | None = None,
    tissues: Tissues = None,
    as_is: bool = False,
    seed: int = options.SEED,
) -> ScanResult:
    """A scan of `counts` in all, by default 300,000 a slice, in which white matter reads about 1.

    `resolution_mm` is the scanner's full width at half maximum. With `as_is` the input is the activity.
    """
    check_range("--counts", counts, 1, _MOST_COUNTS)
    check_range("--resolution", resolution_mm, 0, 50 * tissue.grid.finest_mm)
    if attenuate and as_is:
        raise InputError("An image of activity does not say what attenuates; give a tissue map.")
    rng, grid, layout = _generator(seed), tissue.grid, Layout.stored(tissue.grid)
    truth = _measured(tissue, tissues, as_is, 1)
    if not truth.any():
        raise InputError("The image holds no activity.")
    blurred = layout.unpack(
        gaussian(layout.pack(truth), resolution_mm / _FWHM / layout.grid.spacing_mm * layout.grid.extended)
    )
    attenuation = None
    if attenuate:
        attenuation = Image(
            _property(tissue, tissues, 0, AIR_HU).clip(max=1600) * np.float32(WATER_PET / 1000), grid
        )
    # Projected together, the two share one detector.
    both = [blurred] if attenuation is None else [blurred, attenuation.data]
    outline = np.float32(1e-30) * np.any(both, axis=0)
    clean, *losses = (project(Image(each + outline, grid), views=views) for each in both)
    expected = clean.data.astype(np.float64) * (np.exp(-losses[0].data) if losses else 1)
    gain = (
        counts or options.PET_COUNTS_A_SLICE * np.count_nonzero(np.atleast_3d(truth).any(axis=(0, 1)))
    ) / expected.sum()
    sinogram = replace(clean, data=rng.poisson(gain * expected.T).T.astype(np.float32))
    if not sinogram.data.any():
        raise InputError("No count was drawn; raise --counts.")
    subsets = min(4, sinogram.grid.shape[1] // 2, most_subsets(np.atleast_3d(sinogram.data).T))
    found = mlem(sinogram, attenuation=attenuation, subsets=subsets, seed=seed).image
    return ScanResult(
        found.with_data(found.data / np.float32(gain)), Image(truth, grid), sinogram, attenuation
    )


def simulate_ultrasound(
    tissue: Image,
    *,
    resolution_mm: Sequence[float] | None = None,
    tissues: Tissues = None,
    as_is: bool = False,
    seed: int = options.SEED,
) -> ScanResult:
    """The envelope of echoes from many scatterers, whose root mean square is the tissue's echo.

    The beam runs along the second axis. `resolution_mm` is the pulse's full width at half maximum along it
    and across it: by default 2 and 4 voxels. With `as_is` the input is the echo's strength.
    """
    layout, finest = Layout.stored(tissue.grid), tissue.grid.finest_mm
    along, across = (2 * finest, 4 * finest) if resolution_mm is None else resolution_mm
    for width in (along, across):
        check_range("--resolution", width, 0, 100 * finest)
    rng, truth = _generator(seed), _measured(tissue, tissues, as_is, 2)
    sigmas = np.array([across, along, across]) / _FWHM / layout.grid.spacing_mm * layout.grid.extended
    taps = [each / np.linalg.norm(each) for each in map(gaussian_taps, sigmas.tolist())]
    margins = [(len(each) // 2,) * 2 for each in taps]  # scatterers go on beyond the image
    strengths = np.pad(layout.pack(truth), margins, "edge") * np.float32(0.5**0.5)
    echoes = correlate(strengths * rng.standard_normal((2, *strengths.shape), np.float32), taps)
    envelope = np.hypot(*echoes)[
        tuple(slice(low, low + size) for (low, _), size in zip(margins, layout.grid.shape))
    ]
    return ScanResult(Image(layout.unpack(envelope), tissue.grid), Image(truth, tissue.grid))
