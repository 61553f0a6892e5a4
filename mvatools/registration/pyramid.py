"""Scans made ready for registration, at each resolution."""

from dataclasses import dataclass, field, replace

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Box, Grid
from mvatools.core.image import Image
from mvatools.core.intensity import bounding_box, padding_value, subsample
from mvatools.core.layout import Layout
from mvatools.core.threads import map_threads
from mvatools.kernels.jit import f32
from mvatools.kernels.separable import finite_values, resize
from mvatools.registration.frames import own_frame, settled
from mvatools.transforms.linear import Linear
from mvatools.transforms.regrid import mask_on_grid

_LEAST_VOXELS = 4
_FEWEST_AT_ANY_LEVEL = 8
_MARGIN_SHARE = 0.04
_CLIPPED_PERCENT = 0.1
_SAME_SCALE = 0.08


@dataclass(frozen=True, eq=False)
class Scan:
    """Packed intensities from 0 to 1, which stand for `span`, on a grid in the scan's own frame.

    Only `valid` voxels count, if given.
    """

    values: Array
    grid: Grid
    valid: Array | None
    span: tuple[float, float]
    _levels: dict[tuple[int, ...], "Scan"] = field(default_factory=dict)

    @property
    def extent_mm(self) -> Array:
        return self.grid.spacing_mm * self.grid.shape

    @property
    def valid_or_empty(self) -> Array:
        """For kernels, which cannot take None."""
        return np.empty((0, 0, 0), np.bool_) if self.valid is None else self.valid

    def at(self, spacing_mm: float) -> "Scan":
        """This scan with voxels of about `spacing_mm`, along the axes where its own are finer."""
        wanted = np.maximum(np.rint(self.extent_mm / spacing_mm), _FEWEST_AT_ANY_LEVEL)
        # Shrinking by less than a sixth would blur more than it saves.
        shape = tuple(
            np.where(wanted < np.multiply(self.grid.shape, 5 / 6), wanted, self.grid.shape).astype(int)
        )
        if shape == self.grid.shape:
            return self
        if shape not in self._levels:
            valid = None if self.valid is None else resize(self.valid, shape) > 0.5
            self._levels[shape] = Scan(resize(self.values, shape), self.grid.resized(shape), valid, self.span)
        return self._levels[shape]

    def cropped(self, box: Box) -> "Scan":
        if self.values[box].shape == self.values.shape:
            return self
        valid = None if self.valid is None else np.ascontiguousarray(self.valid[box])
        return Scan(np.ascontiguousarray(self.values[box]), self.grid.cropped(box), valid, self.span)

    def rescaled(self, span: tuple[float, float]) -> "Scan":
        (low, high), (new_low, new_high) = self.span, span
        values = (self.values * f32(high - low) + f32(low - new_low)) / f32(new_high - new_low)
        return Scan(values, self.grid, self.valid, span)


@dataclass(frozen=True, eq=False)
class Pair:
    """Two scans, with the layout of the fixed one and the box in it that holds the object."""

    fixed: Scan
    moving: Scan
    layout: Layout
    box: Box
    fixed_to_world: Array  # from each scan's own frame
    moving_to_world: Array
    axial: bool  # both are single slices in ITK's x-y plane
    planar: bool  # and are stored as 2D images

    @property
    def finest_mm(self) -> float:
        """The finest spacing that both scans have."""
        return max(self.fixed.grid.finest_mm, self.moving.grid.finest_mm)

    def local(self, transform: Linear) -> Array:
        """A transform as a matrix between the scans' own frames."""
        matrix = np.linalg.inv(self.moving_to_world) @ transform.matrix @ self.fixed_to_world
        return settled(matrix, self.fixed.grid)

    def transform(self, matrix: Array) -> Linear:
        """The reverse of `local`. Between 2D images it holds nothing across the plane, like its file."""
        matrix = self.moving_to_world @ matrix @ np.linalg.inv(self.fixed_to_world)
        if self.planar:
            matrix[2] = matrix[:, 2] = 0, 0, 1, 0
        return Linear(matrix, self.planar)

    def on_one_scale(self) -> "Pair":
        """For measures that compare intensities. Plainly different scales each stay their own."""
        (low, high), (other_low, other_high) = self.fixed.span, self.moving.span
        if max(abs(low - other_low), abs(high - other_high)) > _SAME_SCALE * (high - low):
            return self
        ends = [*self.fixed.span, *self.moving.span]
        span = (min(ends), max(ends))
        return replace(self, fixed=self.fixed.rescaled(span), moving=self.moving.rescaled(span))


def prepare(fixed: Image, moving: Image, fixed_mask: Image | None, moving_mask: Image | None) -> Pair:
    sides = [(fixed, fixed_mask, "fixed"), (moving, moving_mask, "moving")]
    for image, _, role in sides:
        image.require_single(f"{role} image")
        sizes = sorted(image.grid.shape3)
        if sizes[1] < _LEAST_VOXELS:
            raise InputError(
                f"The {role} image is too small to register: {_LEAST_VOXELS} voxels a side at least."
            )
    if fixed.grid.is_slice != moving.grid.is_slice:
        raise InputError(
            "One image is a single slice and the other a volume; register 2D to 2D, or 3D to 3D."
        )
    (fixed_scan, layout, box), (moving_scan, moving_layout, _) = map_threads(lambda side: _scan(*side), sides)
    axial = all(
        each.grid.shape3[2] == 1 and np.abs(each.grid.affine[2, :2]).max() < 1e-6 for each in (fixed, moving)
    )
    planar = axial and len(fixed.grid.shape) == len(moving.grid.shape) == 2
    frames = own_frame(layout.grid)[1], own_frame(moving_layout.grid)[1]
    return Pair(fixed_scan, moving_scan, layout, box, *frames, axial, planar)


def _scan(image: Image, mask: Image | None, role: str) -> tuple[Scan, Layout, Box]:
    layout = Layout.of(image)
    values, valid = finite_values(layout.pack(image.data), f"{role} image")
    if mask is not None:
        chosen = layout.pack(mask_on_grid(mask, image.grid, f"{role} mask"), bool)
        valid = chosen if valid is None else chosen & valid
    padding = padding_value(values)
    content = np.ones(values.shape, bool) if padding is None else values != padding
    if valid is not None:
        content &= valid
    sample = subsample(values[content])
    low, high = np.percentile(sample, [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT]) if sample.size else (0, 0)
    if padding is not None and sample.size:
        # Padding stays distinct from the object, but an extreme value must not use up the range.
        reach = 0.1 * (high - low) or abs(high - padding)
        low, high = np.clip(padding, low - reach, low), np.clip(padding, high, high + reach)
    if not high > low:
        raise InputError(
            f"The {role} image is constant{'' if mask is None else ' in its mask'}: nothing to align."
        )
    scaled = values - f32(low)
    scaled *= f32(1 / (high - low))
    margin = np.ceil(_MARGIN_SHARE * np.array(values.shape)).astype(int) + 2
    scan = Scan(scaled.clip(0, 1, out=scaled), own_frame(layout.grid)[0], valid, (float(low), float(high)))
    return scan, layout, bounding_box(content, margin)
