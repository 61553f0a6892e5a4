"""The brain in a scan of a whole head, of any MR weighting. All lengths are in mm.

Bone is dark in every weighting. So a watershed parts the brain from the scalp along that valley, an opening
removes what still clings to it, and a stiff surface settles on the fall in brightness around it.
"""

from dataclasses import dataclass

import numpy as np

from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_range
from mvatools.core.grid import Array, Box, Grid, scale_and_shift
from mvatools.core.image import Image
from mvatools.core.intensity import bounding_box, padding_value, shows_air_in_hounsfield, subsample
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.filters.distances import signed_distance
from mvatools.filters.regions import connected_to, filled, filled_by_slice, largest
from mvatools.filters.scale_space import require_intensities
from mvatools.kernels.separable import finite_values, gaussian, resize
from mvatools.segmentation.contours.meshing import enclosed
from mvatools.segmentation.contours.scan import shape_at_spacing
from mvatools.segmentation.contours.shapes import basin, closed
from mvatools.segmentation.contours.simplex import Simplex
from mvatools.segmentation.foreground import foreground, is_whole_head
from mvatools.segmentation.tissue_checks import MOST_BRAIN_ML

_VOXEL, _CELL = 1.5, 3.5
_SKIN, _DEEPEST = 4, 32  # under the skin
_CENTRE, _FARTHEST = 35, 125  # from the middle of the brain
_OPENINGS, _REGROWTH, _CLOSING = (3.8, 4.8), 1.5, 10
_MARGIN = 0.25  # for the grey matter in partial voxels
# Brightness, over that of the brain's tissue nearby.
_DARK, _FLUID, _BRIGHT_FLUID = 0.57, 1.3, 1.5
_OFFSETS = np.arange(-6, 4.1, 0.5)
_LEAST_EXTENT, _LEAST_BRAIN_ML = 80, 200
_LEAST_WALLED, _MOST_AT_SKIN = 0.7, 0.1  # shares of the surface


@dataclass(frozen=True)
class BrainResult:
    mask: Image
    volume_ml: float
    bright_fluid: bool  # as in T2, where the mask takes in the CSF out to the skull


@one_blas_thread()
def brain_mask(image: Image, *, margin_mm: float = 0.0) -> BrainResult:
    """The brain, with the CSF in its ventricles and sulci, in an MR scan of a human head.

    `margin_mm` moves the outline outwards. Raises ResultError if what it finds cannot be a brain.
    """
    image.require_single("image")
    require_intensities(image, "brain-mask")
    check_range("--margin", margin_mm, -20, 20)
    layout = Layout.of(image)
    volume, finite = finite_values(layout.pack(image.data), "image")
    if finite is not None:  # a wide gap is padding, where a speck is a missing voxel
        volume = np.where(gaussian(finite, 1) > 0.5, volume, volume[finite].min())
    _check_scan(volume, layout.grid)
    spacing, fault, bright_fluid = layout.grid.spacing_mm.round(4), None, False
    if padding_value(volume) is not None and not is_whole_head(
        volume, inside := foreground(volume), layout.grid
    ):
        warn(
            "The scan shows no skull, so it is taken as already stripped; the mask is all but its background."
        )
        inside = filled(inside)
    else:
        head, inside = _Head(volume[box := _scanned(volume)], spacing), np.zeros(volume.shape, bool)
        inside[box], fault = head.brain(margin_mm)
        bright_fluid, margin_mm = head.bright_fluid, margin_mm * layout.grid.is_slice
    if margin_mm and inside.any() and not inside.all():
        inside = signed_distance(inside, spacing) < margin_mm + np.sign(margin_mm) * spacing.min() / 2
    volume_ml = np.count_nonzero(inside) * image.grid.voxel_ml
    result = BrainResult(
        Image(layout.unpack(inside.view(np.uint8)), image.grid, {1: "brain"}), volume_ml, bright_fluid
    )
    share = min((spacing * volume.shape).min() / _LEAST_EXTENT, 1)  # of a brain that the scan could hold
    if volume_ml > MOST_BRAIN_ML or volume_ml <= _LEAST_BRAIN_ML * share**2:
        fault = f"it measures {volume_ml:.0f} ml"
    if fault:
        raise _no_brain(fault, result)
    return result


def _check_scan(volume: Array, grid: Grid) -> None:
    if not grid.spacing_known:
        raise InputError("The image states no pixel size, which finding a brain needs; give --pixel-size.")
    if volume.min() == volume.max():
        raise InputError("The image is constant, so it shows no head.")
    if shows_air_in_hounsfield(volume):
        raise InputError("The image is a CT, where bone is bright; a brain mask is found in MR scans only.")
    if (width := np.sort(grid.spacing_mm * grid.shape)[1]) < _LEAST_EXTENT:
        raise InputError(
            f"The image is {width:.3g} mm wide, too small for a human head. Check its voxel size."
        )


def _scanned(volume: Array) -> Box:
    """Without the padding on any side where the scan cuts through the head, which would pass for skin."""
    if (padding := padding_value(volume)) is None:
        return tuple(slice(0, size) for size in volume.shape)
    content, sides = volume != padding, []
    for axis, side in enumerate(bounding_box(content)):
        first, last = (
            np.moveaxis(content, axis, 0)[each].mean() > 0.1 for each in (side.start, side.stop - 1)
        )
        sides.append(slice(side.start if first else 0, side.stop if last else volume.shape[axis]))
    return tuple(sides)


def _no_brain(cause: str, result: BrainResult | None = None) -> ResultError:
    return ResultError(f"No brain was found: {cause}. Check that this is an MR scan of a head.", result)


class _Head:
    """A scan on coarse voxels. `even` is its brightness over the local level of brain tissue."""

    def __init__(self, whole: Array, spacing: Array) -> None:
        self.shape = whole.shape
        small, self.steps = _coarse(whole, spacing, _VOXEL)
        small = gaussian(small, 0.7 / self.steps)
        low, high = np.percentile(subsample(small), [5, 98])
        if not 0 <= low < 0.3 * high:  # zero has been moved, as in z-scores
            small -= low
        self.depth = _depth_under_skin(small, self.steps)
        from_centre = _from_centre(small, self.depth, self.steps)
        # Nothing past the farthest brain matters, and a scan may go on to the shoulders.
        self.box = bounding_box((from_centre < _FARTHEST + 5) & (self.depth > 0))
        self.scale, self.whole_shape = self.steps / spacing, small.shape
        small, self.depth, from_centre = (
            np.ascontiguousarray(each[self.box]) for each in (small, self.depth, from_centre)
        )
        central = (from_centre < _CENTRE + 10) & (self.depth > 20)
        if not central.any() or not (level := np.median(small[central])) > 0:
            raise _no_brain("nothing lies deep enough under the surface")
        self.even, self.rough = small / level, central
        outer = ((self.depth < _SKIN) | (from_centre > _FARTHEST)) & (self.depth > 0)
        for _ in range(2):  # the second time, the shading is known over the whole brain
            self.even = small / _shading(
                small, self.rough & (self.even > _DARK) & (self.even < 1.4), self.steps
            )
            self.even /= np.median(self.even[self.rough & (self.even > _DARK)])
            cavity = self._cavity(central & (from_centre < _CENTRE), outer)
            # Where the tissues are all of one shade, as in PD, a stricter opening sheds the marrow.
            darker = np.percentile(self.even[cavity & (self.even > _DARK)], 15)
            darker *= (
                np.percentile(self.even[from_centre < 30], 2) > 0.45
            )  # not if the CSF is dark, as in FLAIR
            dark, radius = (
                float(np.interp(darker, [0.82, 0.875], each)) for each in ([_DARK, 0.78], _OPENINGS)
            )
            self.rough = self._opened(cavity & (self.even > dark), radius)
        tissue, self.rough = self.rough, filled(closed(self.rough, self.steps, _CLOSING))
        self.bright_fluid = bool(np.mean(self.even[self.rough] > _BRIGHT_FLUID) > 0.05)
        if self.bright_fluid:
            self.rough &= self._within_fluid(tissue)

    def _distance(self, mask: Array) -> Array:
        if mask.all() or not mask.any():
            raise _no_brain("no body of tissue lies within a dark layer")
        return signed_distance(mask, self.steps)

    def _cavity(self, inner: Array, outer: Array) -> Array:
        """Narrow bridges count as valleys too, as they may be no darker than the brain."""
        thickness = -self._distance((self.even > _DARK) | (self.depth < _SKIN))
        heights = gaussian(self.even.clip(0.01, _FLUID), 1 / self.steps) + np.float32(0.03) * thickness.clip(
            0, 15
        )
        return basin(heights * (self.depth > 0), inner & (heights > 0.9), outer)

    def _opened(self, tissue: Array, radius: float) -> Array:
        deep = self._distance(filled(tissue, 0.05)) < -radius
        core = largest(deep, 0.1)
        reach = self._distance(core)
        return connected_to(
            tissue & (reach < radius + _REGROWTH + 2 * max(self.steps.min() - _VOXEL, 0)), core
        ) | (reach < radius)

    def _within_fluid(self, tissue: Array) -> Array:
        """The bright CSF and the solid tissue under it, without the dura and marrow beyond."""
        depth, fluid = -self._distance(self.rough), self.rough & (self.even > _FLUID)
        solid = connected_to(self._distance(tissue & ~fluid) < -4.5, depth > min(20, depth.max() / 2))
        kept = fluid | (depth > 12) | (solid.any() and self._distance(solid) < 4.5)
        return filled(closed(largest(kept), self.steps, _CLOSING))

    def brain(self, margin_mm: float) -> tuple[Array, str | None]:
        """The mask on the scan's own voxels, and what is wrong with it. A slice gets no margin."""
        if 1 in self.shape:
            distance = np.full(self.whole_shape, _CLOSING, np.float32)
            distance[self.box] = self._distance(self.rough)
            rim = self.rough & (distance[self.box] > -1.5 * self.steps[1:].max())
            return resize(distance, self.shape) < _MARGIN, _fault(1.0, self.depth[rim])
        surface = Simplex.around(self.rough, self.steps, _CELL)
        surface.deform(self._to_fall, 0.1, 6, 0.1)
        seen = ((surface.points > 3) & (surface.points < self.steps * self.even.shape - 5)).all(axis=1)
        walled = surface.profiles(self.even, np.arange(-1, 6.0))[seen].min(axis=1) < 0.8
        depths = surface.profiles(self.depth, np.zeros(1))[seen]
        surface.points += (margin_mm + _MARGIN * (not self.bright_fluid)) * surface.normals
        corner = np.array([side.start for side in self.box])
        placed = surface.triangulated().mapped(
            scale_and_shift(self.scale / self.steps, self.scale * (corner + 0.5) - 0.5)
        )
        fault = _fault(walled.mean(), depths) if seen.any() else None
        return enclosed(placed, self.shape), fault

    def _to_fall(self, surface: Simplex) -> tuple[Array, Array]:
        """The nearest place where the brightness falls to about half of what it is just inside."""
        share, inward_pull = (0.63, 0.5) if self.bright_fluid else (0.5, 0.2)
        profiles = surface.profiles(self.even, _OFFSETS)
        above = profiles - np.maximum(share * profiles[:, _OFFSETS <= 0].max(axis=1, keepdims=True), 0.5)
        falls = (above[:, :-1] > 0) & (above[:, 1:] <= 0)
        rows, best = (
            np.arange(len(falls)),
            np.where(falls, np.abs(_OFFSETS[:-1] + 0.25), np.inf).argmin(axis=1),
        )
        past = above[rows, best] / np.maximum(above[rows, best] - above[rows, best + 1], 1e-6)
        moves = np.where(falls[rows, best], _OFFSETS[best] + 0.5 * past, 0)
        # Inwards it pulls less, so that the surface bridges the sulci.
        return moves, falls[rows, best] * np.where(moves > 0, 1, inward_pull)


def _fault(walled: float, depths: Array) -> str | None:
    if np.median(depths) > _DEEPEST:
        return "most of the outline lies too far under the skin"
    if (at_skin := np.mean(depths < _SKIN)) > _MOST_AT_SKIN:
        return f"{at_skin:.0%} of the outline runs along the skin"
    return f"only {walled:.0%} of the outline has a dark layer around it" if walled < _LEAST_WALLED else None


def _coarse(volume: Array, steps: Array, size: float) -> tuple[Array, Array]:
    """The volume on voxels of about `size`, where its own are smaller, and their spacing."""
    shape = shape_at_spacing(np.array(volume.shape), steps, size)
    return resize(volume, shape.tolist(), box=True), steps * volume.shape / shape


def _depth_under_skin(volume: Array, steps: Array) -> Array:
    """Where the scan cuts through the head, there is no skin."""
    small, steps = _coarse(volume, steps, 3)
    scanned = (
        small if (padding := padding_value(small)) is None else small[gaussian(small == padding, 1) < 0.01]
    )
    air, bright = np.percentile(scanned if scanned.size else small, [3, 98])
    # Bone may part the scalp from the brain altogether.
    head = closed(largest(small > air + 0.08 * (bright - air), 0.05), steps, 8)
    for axis in range(3) if min(small.shape) > 1 else [0]:
        head = filled_by_slice(head, axis)
    if head.all() or not head.any():
        raise _no_brain("the image shows no air around a head")
    return resize(-signed_distance(head, steps) - np.float32(steps.min() / 2), volume.shape)


def _from_centre(volume: Array, depth: Array, steps: Array) -> Array:
    """The distance from the middle of the head's largest mass of tissue."""
    level = max(float(np.median(volume[depth >= depth.max() / 3])), 1e-30)
    solid, cell = _coarse((depth > 10) * (volume / np.float32(0.8 * level)).clip(0, 1), steps, 5)
    margins = (np.array(solid.shape) > 1).astype(int)
    mass = gaussian(np.pad(solid, np.c_[margins, margins]), 22 / cell)
    centre = (np.argwhere(largest(mass >= 0.9 * mass.max())).mean(axis=0) - margins + 0.5) * cell
    offsets = [(np.arange(size) + 0.5) * step - at for size, step, at in zip(volume.shape, steps, centre)]
    return np.sqrt(sum(np.ix_(*(np.square(each, dtype=np.float32) for each in offsets))))


def _shading(volume: Array, tissue: Array, steps: Array) -> Array:
    (weighted, cell), (weights, _) = (_coarse(each, steps, 8) for each in (volume * tissue, tissue))
    weighted, weights = gaussian(weighted, 25 / cell), gaussian(weights, 25 / cell)
    prior = 1e-4 * weights.max()
    return resize((weighted + prior * weighted.sum() / weights.sum()) / (weights + prior), volume.shape)
