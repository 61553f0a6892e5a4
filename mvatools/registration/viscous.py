"""Viscous flow, and the split into shared and one-sided regions.

Structure that both images show drives the flow, and viscosity carries it across the rest.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from mvatools.core.grid import Array
from mvatools.core.intensity import subsample
from mvatools.core.threads import thread_count
from mvatools.kernels.jit import f32
from mvatools.kernels.separable import box_taps, correlate, gaussian, resize
from mvatools.registration.folds import unfold
from mvatools.registration.level import Level, resized_field
from mvatools.registration.models import Model
from mvatools.transforms.flows import carried

_REACH_VOXELS = 15.0  # how far viscosity carries a force
_LONGEST_STEP = 0.6
_MOST_SOLVED_VOXELS = 150_000
_SPLIT_EVERY = 10
_LARGEST_ENCLOSED = 0.05  # of the grid
_FIRST_RADIUS, _LAST_RADIUS, _MARGIN = 6, 3, 3


class Splitter:
    """Finds, at one fixed scale, the edges that only one of the images has."""

    def __init__(self, level: Level) -> None:
        self.level, self._radius = level, _FIRST_RADIUS
        self._fixed_edges = self._edges(level.fixed.values)

    def one_sided(self, shifts: Array, *, aligned: bool) -> Array:
        """An edge is one-sided if the other image has none nearby; once `aligned`, nearby is nearer."""
        level = self.level
        self._radius = _LAST_RADIUS if aligned else self._radius
        level.warp(resized_field(shifts, level.shape))
        (fixed, faint_fixed), (warped, faint_warped) = self._fixed_edges, self._edges(level.warped)
        alone = fixed & ~self._grown(faint_warped, self._radius)
        alone |= warped & ~self._grown(faint_fixed, self._radius)
        alone &= level.inside
        if not alone.any():
            return alone
        regions, _ = ndimage.label(~self._grown(alone, _MARGIN))
        sizes = np.bincount(regions.ravel(), minlength=2)
        enclosed = sizes < _LARGEST_ENCLOSED * regions.size
        enclosed[0] = True
        return np.asarray(enclosed[regions])

    def _edges(self, volume: Array) -> tuple[Array, Array]:
        """The strong edges, and all that stand out of the noise: another modality may show one faintly."""
        scales = self.level.per_voxel
        smooth = gaussian(volume, scales)
        strength = np.sum(
            [
                np.square(np.gradient(smooth, axis=axis) * f32(scales[axis]))
                for axis in np.flatnonzero(scales)
            ],
            axis=0,
        )
        middle, top = np.percentile(subsample(strength), [50, 99])
        return strength > max(16 * middle, top / 16), strength > max(16 * middle, top / 400)

    def _grown(self, mask: Array, radius: int) -> Array:
        return correlate(mask, [box_taps(round(radius * scale)) for scale in self.level.per_voxel]) > 0


@dataclass(eq=False)
class Viscous(Model):
    splitter: Splitter | None

    def __post_init__(self) -> None:
        super().__post_init__()
        level, smoothness = self.level, self.smoothness
        self.force.prepare(self.field)
        shrink = max((level.warped.size / _MOST_SOLVED_VOXELS) ** (1 / np.count_nonzero(level.per_voxel)), 1)
        self._small = [max(round(size / shrink), 1) for size in level.shape]
        self._padded = [fft.next_fast_len(size + min(size - 1, 16), real=True) for size in self._small]
        # Wave numbers, in radians a finest voxel.
        steps = np.divide(level.shape, self._small) / np.maximum(level.per_voxel, 1e-3)
        waves = [fft.fftfreq(size, step) for size, step in zip(self._padded[:2], steps)]
        waves.append(fft.rfftfreq(self._padded[2], steps[2]))
        self._waves = (2 * np.pi * np.array(np.meshgrid(*waves, indexing="ij"))).astype(np.float32)
        squares, drag = np.square(self._waves).sum(axis=0), f32((_REACH_VOXELS * smoothness) ** -2)
        self._along = 1 / (2 * squares + drag)
        self._response = np.exp(-squares * f32(smoothness**2)) / (squares + drag)

    def step(self, number: int, count: int) -> None:
        level = self.level
        if self.splitter and number % _SPLIT_EVERY == 1:
            aligned = level.warped.size >= self.splitter.level.warped.size and number > count // 2
            shared = ~self.splitter.one_sided(self.field, aligned=aligned)
            self.force.weights = resize(gaussian(shared, self.splitter.level.per_voxel), level.shape)
            if self.force.reach:
                self.force.weights = ndimage.minimum_filter(self.force.weights, 2 * self.force.reach + 1)
        self.similarity(self.field)
        if self.force.weights is not None:
            self._first *= self.force.weights
        velocity = self._solve(np.stack([resize(each, self._small) for each in self._first]))
        longest = float(np.sqrt(np.square(velocity).sum(axis=0).max())) + 1e-20
        for axis, scale in enumerate(_LONGEST_STEP * (1 - (number - 1) / count) / longest * level.per_voxel):
            self._first[axis] = resize(velocity[axis] * f32(scale), level.shape)
        np.add(self._first, carried(self.field, self._first, self._second), out=self.field)
        if number % _SPLIT_EVERY == 0:
            unfold(self.field, self._first[0], rounds=1)

    def _solve(self, force: Array) -> Array:
        """The velocity v of laplacian(v) + grad(div v) - drag * v + force = 0."""
        spectrum = fft.rfftn(force, self._padded, workers=thread_count())
        spectrum -= self._waves * ((self._waves * spectrum).sum(axis=0) * self._along)
        velocity = fft.irfftn(spectrum * self._response, self._padded, workers=thread_count())
        return velocity[(slice(None), *map(slice, self._small))]
