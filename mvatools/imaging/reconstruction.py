"""Filtered back-projection of parallel and fan beams, a slab at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar, cast

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, check_choice, check_positive, check_range
from mvatools.core.grid import Array, Grid, check_size, scale_and_shift
from mvatools.core.image import Acquisition, Image
from mvatools.core.messages import warn
from mvatools.core.stack import Stack
from mvatools.imaging import readings
from mvatools.imaging.angles import Angles, sinogram_degrees, view_weights
from mvatools.imaging.backprojection import BackProjector
from mvatools.imaging.centre import find_centre, question_geometry
from mvatools.imaging.fan import Fan, Rebinner, calibrated
from mvatools.imaging.line_sums import LANES

Slices = TypeVar("Slices", Image, Stack)
_SAMPLE_VOXELS = 2**22
_MOST_WATER = 0.12


@dataclass(frozen=True)
class FbpResult(Generic[Slices]):
    image: Slices
    centre: float
    angles_degrees: Array
    units: Literal["per mm", "per pixel", "HU"]
    method: str  # 'direct' or 'fourier'
    fan_mm: tuple[float, float] | None


def fbp(
    sinogram: Slices,
    *,
    angles: Angles | None = None,
    filter: options.RampFilter = options.RAMP_FILTER,
    centre: float | Literal["auto"] | None = None,
    hu: float | None = None,
    fan_mm: tuple[float, float] | None = None,
    rings: bool = False,
    flats: Image | float | Literal["auto"] | None = None,
    darks: Image | float | None = None,
) -> FbpResult[Slices]:
    """Reconstruct line integrals with axes (detector column, angle[, slice]). A stack gives a stack.

    `angles` is (start, stop) in degrees, or a list of them all. `fan_mm` is the source's distance from the
    axis and from the detector. Like `centre`, they default to the sinogram's own. `hu` is water's attenuation
    per mm, for Hounsfield units. With `flats`, the sinogram holds counts. Pixels that were never swept are 0.
    """
    check_choice("filter", filter, options.RampFilter)
    check_positive("--hu", hu)
    stack = Stack.of(sinogram, "sinogram")
    known, scan, columns = stack.grid.spacing_known, stack.acquisition or Acquisition(), stack.grid.shape[0]
    fan_mm, pitch = fan_mm or scan.fan_mm, float(stack.grid.spacing_mm[0])
    if not known and (hu or fan_mm):
        need = "Hounsfield units need" if hu else "A fan beam needs"
        raise InputError(f"{need} the detector pitch, which the file lacks; give --pixel-size.")
    degrees = sinogram_degrees(stack, angles)
    if (covered := np.degrees(view_weights(degrees).sum())) < 170:
        warn(f"The views cover only {covered:.0f} of 180 degrees; expect streaks.")
    read = _reader(stack, flats, darks)
    sample = _sample(read, stack.grid)
    if flats is None and scan.source is None and readings.look_like_counts(sample):
        raise InputError(
            "The sinogram looks like counts or transmission: it is brightest at both ends of the detector. "
            "Give its flat fields with --flats FILE, or --flats auto."
        )
    if flats is not None:
        readings.check_open_beam(sample, guessed=isinstance(flats, str))
    if hu and hu > _MOST_WATER:
        warn(f"--hu is per mm, where water has about 0.02 in a clinical scanner; {hu:g} looks like per cm.")
    given = None if centre == "auto" else scan.centre if centre is None else centre
    check_range("--centre", given, 0, columns - 1)
    typical = readings.without_rings(sample.mean(axis=0)) if rings and given is None else sample.mean(axis=0)
    rebinner = None
    if fan_mm:
        fan, axis = calibrated(Fan.of(fan_mm, pitch, columns), typical, degrees, given)
        rebinner, pitch = Rebinner(fan, degrees, columns, axis), pitch * fan.shrink
        geometry = rebinner.columns, rebinner.degrees, (rebinner.columns - 1) / 2
    else:
        if scan.source is None:
            question_geometry(typical, degrees, given)
        axis = find_centre(typical, degrees) if given is None else given
        geometry = columns, degrees, axis
    grid = output_grid(stack, pitch)
    back_project = BackProjector(grid, *geometry, pitch, filter)

    def prepare(views: Array) -> Array:
        views = readings.without_rings(views, axis) if rings else views
        return rebinner(views) if rebinner else views

    def reconstruct(first: int, stop: int) -> Array:
        slices = back_project(
            sample if stop - first == len(stack) == len(sample) else read(first, stop), prepare
        )
        return slices * np.float32(1000 / hu) - np.float32(1000) if hu else slices

    slab = LANES if back_project.method == "direct" else stack.slab or stack.usual_slab
    slices = Stack(grid, reconstruct, slab=slab)
    image = cast(Slices, slices if isinstance(sinogram, Stack) else slices.image())
    units: Literal["per mm", "per pixel", "HU"] = "HU" if hu else "per mm" if known else "per pixel"
    return FbpResult(image, float(axis), degrees, units, back_project.method, fan_mm)


def _reader(
    stack: Stack, flats: Image | float | Literal["auto"] | None, darks: Image | float | None
) -> Callable[[int, int], Array]:
    """Reads a slab as finite line integrals."""
    if flats is None and darks is not None:
        raise InputError("--darks needs --flats.")
    bright, dark = _level(flats, stack, "--flats"), _level(darks, stack, "--darks")

    if bright is not None and dark is not None and not np.nanmean(bright) > np.nanmean(dark):
        raise InputError("The flats are no brighter than the darks. Are --flats and --darks swapped?")

    def read(first: int, stop: int) -> Array:
        views = np.require(stack.read(first, stop), np.float32, ["C", "W", "A"])
        if flats is not None:
            rim = max(views.shape[2] // 100, 2)
            ends = [
                np.nanmean(views[..., part], axis=(1, 2), keepdims=True)
                for part in (slice(rim), slice(-rim, None))
            ]
            open_beam = np.maximum(*ends) if bright is None else bright[first:stop]
            views = readings.line_integrals(views, open_beam, 0 if dark is None else dark[first:stop])
        return readings.repaired(views)

    return read


def per_pixel(frames: Any, sinogram: Stack, part: slice | None = None) -> Any:
    """The mean of an image of flats or darks, with axes (column, 1, slice), for `part` of the slices."""
    if not isinstance(frames, Image):
        return frames
    frames.require_single("image of flats or darks")
    columns, rows, values = sinogram.grid.shape[0], len(sinogram), np.atleast_3d(frames.data)
    if values.shape[0] != columns or rows not in values.shape[1:]:
        raise InputError(
            f"Flats and darks need the detector's {columns} columns, and its {rows} rows along another axis. "
            "If the input has a picture for each view, add --radiographs."
        )
    mean = values.mean(axis=1 if values.shape[2] == rows else 2, dtype=np.float32)[
        :, None, part or slice(None)
    ]
    return Image(mean, Grid.centred(mean.shape))


def as_sinogram(radiographs: Image) -> Stack:
    """From axes (column, slice, angle)."""
    radiographs.require_single("sinogram")
    grid, data = radiographs.grid, np.atleast_3d(radiographs.data).transpose(0, 2, 1)
    affine = scale_and_shift([grid.spacing_mm[0], 1, grid.spacing_mm[1]])
    return Stack.of(Image(data, Grid(data.shape, affine, spacing_known=grid.spacing_known)))


def _level(given: Any, stack: Stack, name: str) -> Array | None:
    """As (slice, 1, column)."""
    if isinstance(given, Image):
        return per_pixel(given, stack).data.T
    if given is None or (given, name) == ("auto", "--flats"):
        return None
    if isinstance(given, str):
        raise InputError(f"{name} is {given!r}; give an image or a number.")
    check_range(name, given, 0)
    return np.broadcast_to(np.float32(given), (len(stack), 1, 1))


def _sample(read: Callable[[int, int], Array], grid: Grid) -> Array:
    """Some slices. A compressed file is read from its start, so the later ones are a last resort."""
    count = grid.shape3[2]
    wanted = max(_SAMPLE_VOXELS * count // grid.size, 3)
    if count <= wanted:
        return read(0, count)
    for low, high in ((0.1, 0.55), (0.55, 1.0)):
        places = np.unique(np.linspace(low * count, high * count - 1, min(wanted, 16)).astype(int))
        if np.ptp(sample := np.concatenate([read(at, at + 1) for at in places.tolist()]).astype(np.float32)):
            profiles = sample.mean(axis=0)
            if profiles.std() > 2 * np.diff(profiles, axis=0).std():
                break
    return sample


def output_grid(sinogram: Stack, pixel_mm: float) -> Grid:
    """The projected image's own grid if it is recorded, else a square as wide as the detector."""
    columns, _, *slices = sinogram.grid.shape
    source = sinogram.acquisition and sinogram.acquisition.source
    if source and source.shape3[2] == len(sinogram) and np.isclose(source.spacing_mm[:2].min(), pixel_mm):
        grid = source
    else:
        check_size((columns, columns), "A slice of the reconstruction")
        affine = Grid.centred(
            (columns, columns, 1), [pixel_mm, pixel_mm, sinogram.grid.spacing_mm[2]]
        ).affine.copy()
        affine[2, 3] = sinogram.grid.affine[2, 3]
        grid = Grid((columns, columns, *slices), affine)
    return replace(grid, spacing_known=sinogram.grid.spacing_known)
