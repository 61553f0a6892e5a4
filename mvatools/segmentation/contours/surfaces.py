"""A closed surface that settles on an object's edges."""

from dataclasses import dataclass

import numpy as np

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_choice, check_range
from mvatools.core.grid import Array, scale_and_shift
from mvatools.core.image import Image
from mvatools.core.mesh import Mesh
from mvatools.core.messages import warn
from mvatools.filters.distances import signed_distance
from mvatools.filters.regions import Regions, connected_to
from mvatools.filters.scale_space import in_voxels
from mvatools.kernels.separable import finite_values, gaussian
from mvatools.segmentation.contours.meshing import enclosed
from mvatools.segmentation.contours.scan import Scan
from mvatools.segmentation.contours.simplex import Simplex

# Each stage: its faces' width and its reach, over those asked for, and the pull of the edges.
_STAGES = ((2.0, 1.0, 0.03), (1.4, 0.6, 0.06), (1.0, 0.3, 0.12))
_SEARCHES, _SETTLED, _MENDINGS = 20, 0.1, 3
_CELLS_A_RADIUS, _LEAST_CELL, _MOST_VERTICES = 16, 1.5, 2_000_000
_MOST_PARTS = 20
_STRONG = 3  # walls
_WALL_PERCENTILE, _FULL_RISE, _DRIFT = 15, 0.3, 0.3
_LEAST_FOUND, _MOST_LOST = 0.4, 0.15
_LEASH, _NEAR = 1.8, 5.0  # of the usual distance from the start to its edges; voxels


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
    `smoothness` scales the stiffness. Raises ResultError if little of the surface finds an edge.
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
    edges = _Edges(volume, depth, foreground, scan.sd)
    first, finest_cell = inside, in_voxels(cell_mm, scan.grid)
    for cells, reach, pull in _STAGES:
        cell = min(cells * finest_cell, max(float(depth.max()) / 2, finest_cell))
        edges.reach = max(reach * in_voxels(reach_mm, scan.grid), 2)
        for _ in range(_MENDINGS):  # a fresh mesh has no stretched faces and no folds
            simplex = Simplex.around(inside, scan.steps, cell)
            sound = simplex.deform(edges.search, pull / smoothness, _SEARCHES, _SETTLED)
            found = simplex.triangulated().mapped(scale_and_shift(1 / scan.steps))
            inside = connected_to(whole := enclosed(found, scan.grid.shape), first)
            if not inside.any() or inside.all():
                raise ResultError(
                    "The surface collapsed or left the object. Start it nearer, or lower --reach."
                )
            if sound:
                break
    if np.count_nonzero(connected_to(first, inside)) < 0.99 * np.count_nonzero(first):
        warn("A part of the start was lost. Lower --cell, or fit that part on its own.")
    result = SurfaceResult(
        found.mapped(scan.grid.affine),
        scan.mask(whole),
        edges.found,
        start,
        cell_mm,
        reach_mm,
    )
    voxels = np.count_nonzero(whole)
    if abs(1000 * found.volume_ml - voxels) > 0.05 * voxels + 2 * voxels ** (1 / 3):
        raise ResultError(
            "The surface passes through itself. Start it nearer, or raise --smoothness.", result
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


def _levels(volume: Array, depth: Array) -> Array:
    """Around each part of the start, the intensity of its core."""
    regions = Regions.of(depth > 0)
    parts, sizes = regions.paint(np.arange(len(regions.values))), regions.sizes() * regions.values
    chosen = [
        each for each in np.argsort(-sizes, kind="stable")[:_MOST_PARTS] if sizes[each] > sizes.max() / 1000
    ]
    levels = np.full(len(sizes), np.nan, np.float32)
    for each in chosen:
        depths = depth[own := parts == each]
        levels[each] = np.median(volume[own][depths >= depths.max() / 2])
    if len(chosen) == 1:
        return levels[chosen].reshape(1, 1, 1)
    return finite_values(levels[parts], "start")[0]


class _Edges:
    """Finds, along each normal, the step at which the intensity leaves the object's level."""

    def __init__(self, volume: Array, start_depth: Array, foreground: str | None, sd: float) -> None:
        self.volume, self.start_depth, self.levels = volume, start_depth, _levels(volume, start_depth)
        self.sign = {"bright": -1, "dark": 1, None: 0}[foreground]
        self.leash: float | None = None  # how far from the start an edge is trusted; 0 for anywhere
        self.least, self.reach, self.found = max(0.7 * sd, 1e-3), 0.0, 0.0

    def search(self, simplex: Simplex) -> tuple[Array, Array]:
        offsets = np.linspace(-self.reach - 2, self.reach + 2, int(min(4 * self.reach + 9, 61)))
        gap = offsets[1] - offsets[0]
        apart = simplex.profiles(self.volume, offsets) - simplex.profiles(self.levels, np.array([-1.0]))
        apart = self.sign * apart if self.sign else np.abs(apart)
        # Only the step away from the object counts: what lies beyond a weak wall cannot outbid it.
        beyond = simplex.beyond(self.volume.shape, offsets)
        seen = apart.max(axis=1)[beyond[:, -1] <= np.percentile(beyond[:, -1], 10).clip(min=0)]
        weak, usual = np.percentile(seen, [_WALL_PERCENTILE, 60])
        wall = max(float(weak), float(usual) / 4, self.least)
        apart = np.maximum(apart, (beyond + 1).clip(0, 2) * np.float32(wall))  # the border is a wall too
        slopes, span = np.diff(apart.clip(max=_STRONG * wall), axis=1), max(round(3 / gap), 1)
        apart = np.tanh(apart.clip(min=0) / np.float32(wall))
        middles, rows = offsets[:-1] + gap / 2, np.arange(len(slopes))
        sums = np.pad(apart, [(0, 0), (span, span)], "edge").cumsum(axis=1)
        rises = (sums[:, 2 * span : -1] - 2 * sums[:, span : -span - 1] + sums[:, : -2 * span - 1]) / span
        scores = rises * (1 - 0.7 * np.abs(middles / offsets[-1]))
        if self.leash:
            trust = np.exp(
                -0.5 * np.square(simplex.profiles(self.start_depth, middles) / np.float32(self.leash))
            )
            scores, rises = scores * trust, rises * trust
        is_peak = (slopes[:, 1:-1] >= slopes[:, :-2]) & (slopes[:, 1:-1] > slopes[:, 2:])
        best = np.where(is_peak, scores[:, 1:-1], -1).argmax(axis=1) + 1
        before, peak, after = (slopes[rows, best + each] for each in (-1, 0, 1))
        moves = middles[best] + gap * (
            (before - after) / np.minimum(2 * (before - 2 * peak + after), -1e-12)
        ).clip(-1, 1)
        weights = is_peak[rows, best - 1] * (rises[rows, best] / _FULL_RISE - 0.5).clip(0, 1)
        within = beyond[:, len(offsets) // 2] < -1.5
        self.found = np.count_nonzero(within & (weights > 0.3) & (np.abs(moves) < 1.5)) / max(within.sum(), 1)
        lost = weights < _DRIFT
        if self.leash is None:
            # A start that is near its edges is only refined, or it would creep into neighbours of its shade.
            distance = float(np.percentile(np.where(lost, self.reach + 2, np.abs(moves)), 60))
            self.leash = max(_LEASH * distance, 2.5) if distance < _NEAR else 0.0
            return self.search(simplex)
        if not self.leash:  # with no edge in reach, a vertex drifts out if it is in the object, else in
            drift = np.where(apart[:, len(offsets) // 2] < 0.4, 2, -2)
            drifting = (drift < 0) | (lost.mean() > _MOST_LOST)
            moves, weights = np.where(lost, drift, moves), np.where(lost, drifting * _DRIFT, weights)
        # A vertex that disagrees with its neighbours has found some other edge.
        consensus = simplex.averaged(moves * weights, 4) / (simplex.averaged(weights, 4) + 1e-9)
        return moves, weights / (1 + np.square((moves - consensus) / 2))
