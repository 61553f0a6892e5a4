"""Parallel-beam filtered back-projection."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import fft

from mvatools.core import options
from mvatools.core.errors import InputError, check_choice, check_positive, check_range
from mvatools.core.grid import Array, Grid, check_size
from mvatools.core.image import Acquisition, Image
from mvatools.core.layout import Layout
from mvatools.core.messages import track, warn
from mvatools.core.threads import map_threads
from mvatools.imaging.angles import Angles, as_degrees, refuse_radians, view_weights
from mvatools.imaging.centre import find_centre
from mvatools.imaging.line_sums import LANES, line_sums

_WINDOWS = {
    "ramp": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda frequency: np.cos(np.pi * frequency),
    "hann": lambda frequency: np.cos(np.pi * frequency) ** 2,
}


@dataclass(frozen=True)
class FbpResult:
    image: Image
    centre: float
    angles_degrees: Array
    units: Literal["per mm", "per pixel", "HU"]


def fbp(
    sinogram: Image,
    *,
    angles: Angles | None = None,
    filter: options.RampFilter = options.RAMP_FILTER,
    centre: float | Literal["auto"] | None = None,
    hu: float | None = None,
) -> FbpResult:
    """Reconstruct line integrals with axes (detector column, angle[, slice]).

    `angles` is (start, stop) in degrees, or a list of them all; like `centre`, it defaults to the
    sinogram's own. `hu` is water's attenuation per mm, for Hounsfield units. Pixels that no part of
    the detector swept are 0.
    """
    check_choice("filter", filter, options.RampFilter)
    check_positive("--hu", hu)
    sinogram.require_single("sinogram")
    known, scan = sinogram.grid.spacing_known, sinogram.acquisition or Acquisition()
    if hu is not None and not known:
        raise InputError("Hounsfield units need the detector pitch, which the file lacks; give --pixel-size.")
    views = Layout.stored(sinogram.grid).pack(sinogram.data)
    slices, count, columns = views.shape
    angles = scan.angles_degrees if angles is None else angles
    if angles is None:
        raise InputError("The sinogram does not hold its angles; give --angles START:STOP, such as 0:180.")
    if min(count, columns) < 4:
        raise InputError(f"A sinogram needs 4 columns and 4 views at least; this has {columns} and {count}.")
    degrees = as_degrees(angles, count)
    refuse_radians(degrees)
    weights = view_weights(degrees)
    if weights.sum() < np.radians(170):
        warn(f"The views cover only {np.degrees(weights.sum()):.0f} of 180 degrees; expect streaks.")
    views = _repaired(views)
    _refuse_counts(views, scan)
    centre = scan.centre if centre is None else centre
    if centre is None or centre == "auto":
        centre = find_centre(views[:: 1 + slices // 32].mean(axis=0), degrees)
    check_range("--centre", centre, 0, columns - 1)
    weights = weights[:, None] * _redundancy(degrees, columns, centre)

    pitch = float(sinogram.grid.spacing_mm[0])
    grid = _output_grid(sinogram, scan)
    x, y = (
        (np.arange(size) - (size - 1) / 2) * step / pitch
        for size, step in zip(grid.shape[:2], grid.spacing_mm)
    )
    radius = max(centre, columns - 1 - centre) + 0.5
    half_chords = np.sqrt(np.maximum(radius**2 - y**2, 0))
    spans = np.searchsorted(x, np.stack([-half_chords, half_chords], axis=1))
    margin = math.ceil(radius - min(centre, columns - 1 - centre)) + 1
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    starts = margin + centre + x[0] * cos + y[:, None] * sin
    steps = np.broadcast_to((x[1] - x[0]) * cos, starts.shape)
    image = np.empty((slices, len(y), len(x)), np.float32)
    for first in track(range(0, slices, LANES), "Reconstructing"):
        filtered = _filtered(
            views[first : first + LANES], (weights / pitch).astype(np.float32), filter, margin
        )
        image[first : first + LANES] = line_sums(filtered, starts, steps, spans, len(x))
    if hu is not None:
        image *= 1000 / hu
        image -= 1000
    units: Literal["per mm", "per pixel", "HU"] = "HU" if hu else "per mm" if known else "per pixel"
    return FbpResult(Image(image.T, grid), float(centre), degrees, units)


def _output_grid(sinogram: Image, scan: Acquisition) -> Grid:
    """The projected image's own grid if it is recorded, else a square as wide as the detector."""
    columns, _, *slices = sinogram.grid.shape
    pitch, _, thickness = sinogram.grid.spacing_mm
    source = scan.source
    if (
        source
        and source.shape3[2] == sinogram.grid.shape3[2]
        and np.isclose(source.spacing_mm[:2].min(), pitch)
    ):
        grid = source
    else:
        check_size((columns, columns, *slices), "The reconstruction")
        affine = Grid.centred((columns, columns, 1), [pitch, pitch, thickness]).affine.copy()
        affine[2, 3] = sinogram.grid.affine[2, 3]
        grid = Grid((columns, columns, *slices), affine)
    return replace(grid, spacing_known=sinogram.grid.spacing_known)


def _repaired(views: Array) -> Array:
    """Interpolate NaN and infinity along the detector or, for a lost view, between its neighbours."""
    if np.isfinite(views).all():
        return views
    views = views.copy()
    for lines in (views, views.transpose(0, 2, 1)):
        good = np.isfinite(lines)
        for index in zip(*np.nonzero(good.any(axis=2) & ~good.all(axis=2))):
            lines[index] = np.interp(
                np.arange(lines.shape[2]), np.flatnonzero(good[index]), lines[index][good[index]]
            )
    if not np.isfinite(views).all():
        raise InputError("A slice of the sinogram holds no finite value, only NaN or infinity.")
    warn("The sinogram holds NaN or infinity; those readings were interpolated from their neighbours.")
    return views


def _refuse_counts(views: Array, scan: Acquisition) -> None:
    """Where the beam misses the object, counts are far above any line integral, and transmission is 1."""
    profile = views[:: 1 + len(views) // 8].mean(axis=(0, 1))
    ends = min(profile[0], profile[-1])
    is_open_beam = ends > 50 or (abs(ends - 1) < 0.1 and views.max() < 1.5)
    if scan.source is None and is_open_beam and ends > max(1.05 * profile.mean(), 0.9 * profile.max()):
        raise InputError(
            "The sinogram looks like counts or transmission: it is brightest at both ends of the detector. "
            "Give line integrals, -log(counts / flat), or a DXchange file."
        )


def _redundancy(degrees: Array, columns: int, centre: float) -> Array:
    """Over a full turn, rays that an off-centre detector sees once count double, with a soft change."""
    near = min(centre, columns - 1 - centre)
    spare = columns - 1 - 2 * near
    if np.ptp(degrees) * len(degrees) / (len(degrees) - 1) < 359 or spare < 0.05 * columns:
        return np.ones(columns)
    outwards = (np.arange(columns) - centre) * (1 if centre < columns / 2 else -1)
    blend = max(min(near, spare), 1e-6)
    return (
        1 + np.sign(outwards) * np.sin(np.pi / 2 * np.clip((np.abs(outwards) - near) / blend + 1, 0, 1)) ** 2
    )


def _filtered(views: Array, weights: Array, name: str, margin: int) -> Array:
    """Weighted and filtered views, each with `margin` more columns at both ends."""
    columns = views.shape[2]
    if name == "none":
        return np.pad(views * weights, [(0, 0), (0, 0), (margin, margin)])
    size = fft.next_fast_len(2 * (columns + margin), real=True)
    # Built in real space, since a sampled |frequency| loses the mean.
    lags = np.minimum(np.arange(size), size - np.arange(size))
    ramp = np.where(lags % 2 == 1, -1 / (np.pi * np.maximum(lags, 1)) ** 2, 0.25 * (lags == 0))
    response = (fft.rfft(ramp).real * _WINDOWS[name](fft.rfftfreq(size))).astype(np.float32)  # type: ignore[operator]
    # An object wider than the detector fades out past its ends, where a sudden 0 would ring.
    fade = (np.cos(np.linspace(0, np.pi / 2, columns // 4 + 2)[1:-1]) ** 2).astype(np.float32)
    out = np.empty((*views.shape[:2], columns + 2 * margin), np.float32)

    def filter_slice(index: int) -> None:
        padded = np.zeros((views.shape[1], size), np.float32)
        np.multiply(views[index], weights, out=padded[:, :columns])
        padded[:, columns : columns + len(fade)] = padded[:, columns - 1, None] * fade
        padded[:, size - len(fade) :] = padded[:, :1] * fade[::-1]
        spectrum = fft.rfft(padded)
        spectrum *= response
        padded = fft.irfft(spectrum, size, overwrite_x=True)
        out[index, :, :margin], out[index, :, margin:] = padded[:, -margin:], padded[:, : columns + margin]

    map_threads(filter_slice, range(len(views)))
    return out
