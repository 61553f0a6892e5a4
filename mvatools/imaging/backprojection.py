"""Filtered back-projection of parallel views, directly or through the Fourier plane."""

import math
from collections.abc import Callable

import numpy as np

from mvatools.core.grid import Array, Grid
from mvatools.core.threads import map_threads
from mvatools.imaging.angles import view_weights
from mvatools.imaging.gridding import Gridder
from mvatools.imaging.line_sums import line_sums, pixel_places
from mvatools.imaging.ramp import Ramp

_LEAST_FOR_FOURIER = 128


class BackProjector:
    """Pixels of `grid` that no part of the detector swept are 0."""

    def __init__(
        self, grid: Grid, columns: int, degrees: Array, centre: float, pitch: float, name: str
    ) -> None:
        self._weights = view_weights(degrees)[:, None] * _redundancy(degrees, columns, centre) / pitch
        steps = grid.spacing_mm[:2] / pitch
        x, y = pixel_places(grid, pitch)
        radius = max(centre, columns - 1 - centre) + 0.5
        self._unseen = np.hypot(x, y[:, None]) > radius
        self._margin = math.ceil(radius - min(centre, columns - 1 - centre)) + 1
        self._ramp = None if name == "none" else Ramp(name, columns, self._margin, self._weights)
        self._gridder, radians = None, np.radians(degrees)
        if self._ramp and columns >= _LEAST_FOR_FOURIER and np.allclose(steps, 1, atol=1e-5):
            self._gridder = Gridder((len(y), len(x)), radians, centre, self._ramp.response)
            return
        half_chords = np.sqrt(np.maximum(radius**2 - y**2, 0))
        self._spans = np.searchsorted(x, np.stack([-half_chords, half_chords], axis=1))
        self._starts = self._margin + centre + x[0] * np.cos(radians) + y[:, None] * np.sin(radians)
        self._steps = np.broadcast_to(steps[0] * np.cos(radians), self._starts.shape)

    @property
    def method(self) -> str:
        return "fourier" if self._gridder else "direct"

    def __call__(self, slab: Array, prepare: Callable[[Array], Array]) -> Array:
        """`prepare` turns each of the slab's slices into its parallel views (view, column)."""
        ramp, gridder, margin = self._ramp, self._gridder, self._margin
        if ramp and gridder:
            out = np.empty((len(slab), *self._unseen.shape), np.float32)

            def reconstruct(index: int) -> None:
                out[index] = gridder(ramp.spectra(prepare(slab[index])))
                out[index][self._unseen] = 0

            map_threads(reconstruct, range(len(slab)))
            return out

        def filtered(views: Array) -> Array:
            views = prepare(views)
            return (
                ramp.filtered(views, margin)
                if ramp
                else np.pad(views * self._weights, [(0, 0), (margin, margin)])
            )

        lines = np.array(map_threads(filtered, list(slab)), np.float32)
        return line_sums(lines, self._starts, self._steps, self._spans, self._unseen.shape[1])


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
