"""A closed surface that settles on an object's edges."""

from dataclasses import dataclass

import numpy as np

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_choice, check_range
from mvatools.core.grid import Array, scale_and_shift
from mvatools.core.image import Image
from mvatools.core.mesh import Mesh
from mvatools.filters.distances import signed_distance
from mvatools.filters.scale_space import in_voxels
from mvatools.kernels.separable import gaussian
from mvatools.segmentation.contours.meshing import enclosed
from mvatools.segmentation.contours.scan import Scan
from mvatools.segmentation.contours.shapes import largest
from mvatools.segmentation.contours.simplex import Simplex

# Each stage: its faces' width and its reach, over those asked for, and the pull of the edges.
_STAGES = ((2.0, 1.0, 0.03), (1.4, 0.6, 0.06), (1.0, 0.3, 0.12))
_SEARCHES, _SETTLED = 20, 0.1
_CELLS_A_RADIUS, _LEAST_CELL, _MOST_VERTICES = 16, 1.5, 2_000_000
_STRONG = 3  # walls
_WALL_PERCENTILE, _FULL_RISE, _DRIFT = 15, 0.3, 0.3
_LEAST_FOUND, _MOST_LOST = 0.5, 0.12


@dataclass(frozen=True)
class SurfaceResult:
    mesh: Mesh
    mask: Image
    on_edges: float  # the share of the vertices that found one
    start: Image
    cell_mm: float
    reach_mm: float


@one_blas_thread()
def surface(
    image: Image,
    *,
    init: Image | Mesh,
    foreground: options.Foreground | None = None,
    smoothness: float = options.SMOOTHNESS,
    cell_mm: float | None = None,
    reach_mm: float | None = None,
) -> SurfaceResult:
    """Deform a simplex mesh from a rough mask or a closed mesh, onto the edges along its normals.

    Each vertex looks `reach_mm` both ways for a step away from the object's own intensity: only down if
    the `foreground` is 'bright'. `cell_mm` is the faces' width. Both follow the start's size by default.
    `smoothness` scales the stiffness. Raises ResultError if most of the surface finds no edge.
    """
    if image.grid.is_slice:
        raise InputError("A surface needs a 3D image. For a slice use 'mva snake' or 'mva gac'.")
    if foreground is not None:
        check_choice("foreground", foreground, options.Foreground)
    check_range("--smoothness", smoothness, 0.25, 100)
    scan = Scan([image])
    inside, finest = _start(scan, init), scan.grid.finest_mm
    start = scan.mask(inside)
    radius_mm = (0.75 / np.pi * 1000 * np.count_nonzero(inside) * scan.grid.voxel_ml) ** (1 / 3)
    cell_mm = max(round(radius_mm / _CELLS_A_RADIUS, 2), _LEAST_CELL * finest) if cell_mm is None else cell_mm
    reach_mm = (
        float(np.clip(round(radius_mm / 3, 2), 5 * finest, 12 * finest)) if reach_mm is None else reach_mm
    )
    check_range(
        "--cell",
        cell_mm,
        max(finest / 2, radius_mm * (80 / _MOST_VERTICES) ** 0.5),
        max(radius_mm, 2 * finest),
    )
    check_range("--reach", reach_mm, finest, 100 * finest)
    volume, depth = gaussian(scan.smooth, 0.8 * scan.per_voxel), -signed_distance(inside, scan.steps)
    edges = _Edges(volume, float(np.median(volume[depth >= depth.max() / 2])), foreground, scan.sd)
    to_index = scale_and_shift(1 / scan.steps)
    for cells, reach, pull in _STAGES:
        cell = min(
            cells * in_voxels(cell_mm, scan.grid), max(float(depth.max()) / 2, in_voxels(cell_mm, scan.grid))
        )
        simplex = Simplex.around(inside, scan.steps, cell)
        edges.reach = max(reach * in_voxels(reach_mm, scan.grid), 2)
        simplex.deform(edges.search, pull / smoothness, _SEARCHES, _SETTLED)
        found = simplex.triangulated().mapped(to_index)
        # Each stage starts from a fresh mesh, which mends stretched faces and folds.
        inside = largest(enclosed(found, scan.grid.shape), 0.05)
        if not inside.any() or inside.all():
            raise ResultError("The surface collapsed or left the object. Start it nearer, or lower --reach.")
    result = SurfaceResult(
        found.mapped(scan.grid.affine),
        scan.mask(enclosed(found, scan.grid.shape)),
        edges.found,
        start,
        cell_mm,
        reach_mm,
    )
    if edges.found < _LEAST_FOUND:
        raise ResultError(
            f"Only {edges.found:.0%} of the surface lies on an edge. Start it nearer, or raise --reach.",
            result,
        )
    return result


def _start(scan: Scan, init: Image | Mesh) -> Array:
    if isinstance(init, Image):
        return scan.start(init)
    if not isinstance(init, Mesh) or not init.is_closed:
        raise InputError("The start must be a mask or a closed mesh.")
    inside = enclosed(
        init.moved(init.ras, mirrored=init.volume_ml < 0).mapped(scan.grid.inverse), scan.grid.shape
    )
    if not inside.any() or inside.all():
        raise InputError("The starting mesh has no surface within the image. Check both with 'mva info'.")
    return inside


class _Edges:
    """Finds, along each normal, the step at which the intensity leaves the object's `level`."""

    def __init__(self, volume: Array, level: float, foreground: str | None, sd: float) -> None:
        self.volume, self.level, self.sign = volume, level, {"bright": -1, "dark": 1, None: 0}[foreground]
        self.least, self.reach, self.found = max(0.7 * sd, 1e-3), 0.0, 0.0

    def search(self, simplex: Simplex) -> tuple[Array, Array]:
        offsets = np.linspace(-self.reach - 2, self.reach + 2, int(min(4 * self.reach + 9, 61)))
        gap = offsets[1] - offsets[0]
        apart = simplex.profiles(self.volume, offsets) - np.float32(self.level)
        apart = self.sign * apart if self.sign else np.abs(apart)
        # Only the step away from the object counts: what lies beyond a weak wall cannot outbid it.
        wall = max(float(np.percentile(apart.max(axis=1), _WALL_PERCENTILE)), self.least)
        slopes, span = np.diff(apart.clip(max=_STRONG * wall), axis=1), max(round(3 / gap), 1)
        apart = np.tanh(apart.clip(min=0) / np.float32(wall))
        middles, rows = offsets[:-1] + gap / 2, np.arange(len(slopes))
        sums = np.pad(apart, [(0, 0), (span, span)], "edge").cumsum(axis=1)
        rises = (sums[:, 2 * span : -1] - 2 * sums[:, span : -span - 1] + sums[:, : -2 * span - 1]) / span
        scores = rises * (1 - 0.7 * np.abs(middles / offsets[-1]))
        is_peak = (slopes[:, 1:-1] >= slopes[:, :-2]) & (slopes[:, 1:-1] > slopes[:, 2:])
        best = np.where(is_peak, scores[:, 1:-1], -1).argmax(axis=1) + 1
        before, peak, after = (slopes[rows, best + each] for each in (-1, 0, 1))
        moves = middles[best] + gap * (
            (before - after) / np.minimum(2 * (before - 2 * peak + after), -1e-12)
        ).clip(-1, 1)
        weights = is_peak[rows, best - 1] * (rises[rows, best] / _FULL_RISE - 0.5).clip(0, 1)
        self.found = float(np.mean((weights > 0.3) & (np.abs(moves) < 1.5)))
        # With no edge in reach, a vertex drifts outwards if it is in the object, and inwards if not.
        lost = weights < _DRIFT
        drift = np.where(apart[:, len(offsets) // 2] < 0.4, 2, -2)
        # That stops once most have found one, or the rest would leak into neighbours of the same shade.
        drifting = (drift < 0) | (lost.mean() > _MOST_LOST)
        moves, weights = np.where(lost, drift, moves), np.where(lost, drifting * _DRIFT, weights)
        # A vertex that disagrees with its neighbours has found some other edge.
        consensus = simplex.averaged(moves * weights, 4) / (simplex.averaged(weights, 4) + 1e-9)
        return moves, weights / (1 + np.square((moves - consensus) / 2))
