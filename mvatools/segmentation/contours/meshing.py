"""From a mask to a closed surface, and back."""

import math
from collections.abc import Sequence

import numpy as np

from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, check_range
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.intensity import bounding_box
from mvatools.core.labels import label_values, looks_like_labels
from mvatools.core.layout import Layout
from mvatools.core.mesh import Mesh
from mvatools.core.messages import warn
from mvatools.kernels.jit import D2, I3, L1, L2, kernel
from mvatools.transforms.regrid import mask_on_grid

TAUBIN = (0.6, -0.6)
_ROUNDS, _MOST_ROUNDS = 20, 300
_LEEWAY = 0.5  # voxels


@one_blas_thread()
def mesh(mask: Image, *, label: int | Sequence[int] | None = None, smoothing: int | None = None) -> Mesh:
    """The closed surface of a 3D mask, or of the voxels with a `label`, in world millimetres.

    `smoothing` is the number of Taubin rounds; by default, enough to remove the voxels' steps. Smoothing
    moves no vertex out of its voxel, and keeps the mask's volume.
    """
    mask.require_single("mask")
    check_range("--smoothing", smoothing, 0, 10_000)
    if mask.grid.is_slice:
        raise InputError("The mask is a single slice, which encloses no volume; give a 3D mask.")
    if label is not None:
        values = label_values(mask, "label map")
        if absent := [each for each in np.ravel(label) if each not in values]:
            raise InputError(f"The label map has no label {absent[0]}. 'mva stats' lists its labels.")
        mask = mask.with_data(np.isin(values, label))
    inside = mask_on_grid(mask, mask.grid)
    if (
        np.nanmax(mask.data) > 1.01
        and len(np.unique(mask.data[inside][: 10**6])) > 16
        and not looks_like_labels(mask)
    ):
        raise InputError("The mask looks like a scan, or a soft mask. Cut it first with 'mva threshold'.")
    layout = Layout.of(mask.with_data(inside))
    inside = layout.pack(inside, bool)
    box = bounding_box(inside)
    if any(side.start == 0 or side.stop == size for side, size in zip(box, inside.shape)):
        warn("The mask reaches the image's border, where the surface is closed flat.")
    found = isosurface(inside[box], 0.5)
    if smoothing := default_smoothing(mask.grid) if smoothing is None else smoothing:
        found = found.moved(smooth(found.ras, found.edges(), TAUBIN * smoothing, _LEEWAY))
        found = _with_volume(found, np.count_nonzero(inside) / 1000)
    return found.mapped(layout.grid.cropped(box).affine)


def default_smoothing(grid: Grid) -> int:
    """Thick slices make wide terraces, which take more rounds."""
    return min(round(_ROUNDS * float(grid.spacing_mm.max() / grid.finest_mm) ** 2), _MOST_ROUNDS)


def isosurface(volume: Array, level: float, outside: float = 0.0) -> Mesh:
    """In voxel indices, around what is above `level`, and closed at the borders."""
    from skimage.measure import marching_cubes

    # Off the level by a hair, so that no face of a binary mask is an exact tie.
    vertices, triangles, *_ = marching_cubes(
        np.pad(volume.astype(np.float32), 1, constant_values=outside),
        level - 1e-3,
        gradient_direction="ascent",
    )
    return Mesh(vertices - 1, triangles=triangles)


def smooth(points: Array, edges: Array, factors: Sequence[float], leeway: float = math.inf) -> Array:
    """Move each point towards the mean of its neighbours, by each factor in turn.

    Positive factors alone are the umbrella operator, which shrinks; Taubin's alternate, and do not.
    """
    firsts = np.r_[0, np.bincount(edges[:, 0], minlength=len(points)).cumsum()]
    neighbours = edges[np.argsort(edges[:, 0], kind="stable"), 1]
    origins = np.array(points, np.float64, order="C")
    now, then = origins.copy(), np.empty_like(origins)
    for factor in factors:
        _umbrella(
            len(now), now, firsts, neighbours, factor, origins, leeway if factor < 0 else math.inf, then
        )
        now, then = then, now
    return now


@kernel
def _umbrella(
    start: int,
    stop: int,
    points: D2,
    firsts: L1,
    neighbours: L1,
    factor: float,
    origins: D2,
    leeway: float,
    out: D2,
) -> None:
    for point in range(start, stop):
        x = y = z = 0.0
        for other in neighbours[firsts[point] : firsts[point + 1]]:
            x, y, z = x + points[other, 0], y + points[other, 1], z + points[other, 2]
        share = factor / (firsts[point + 1] - firsts[point])
        for axis, total in enumerate((x, y, z)):
            moved = (1 - factor) * points[point, axis] + share * total
            out[point, axis] = min(max(moved, origins[point, axis] - leeway), origins[point, axis] + leeway)


def _with_volume(surface: Mesh, volume_ml: float) -> Mesh:
    """Offset along the normals. Marching cubes cuts corners, which costs small objects much volume."""
    normals = surface.normals()
    for _ in range(20):
        if abs(missing := volume_ml - surface.volume_ml) < 1e-4 * volume_ml:
            break
        offset = np.clip(1000 * missing / max(surface.area_mm2, 1e-9), -0.2, 0.2)
        surface = surface.moved(surface.ras + offset * normals)
    return surface


def enclosed(surface: Mesh, shape: tuple[int, ...]) -> Array:
    """The voxels whose centres lie inside a closed surface, which is given in voxel indices."""
    # The nudge keeps rays off vertices and edges.
    nudged = surface.ras + np.array([1.1e-5 * math.pi, 1.3e-5 * math.e, 0])
    crossings = np.zeros(shape, np.int32)
    _crossings(1, nudged, surface.triangles, crossings)
    return np.cumsum(crossings, axis=2, out=crossings) > 0


@kernel
def _crossings(start: int, stop: int, vertices: D2, triangles: L2, counts: I3) -> None:
    """One unit. Along each row, +1 at the first voxel inside the surface, and -1 at the first beyond it."""
    for a, b, c in triangles:
        (ax, ay, az), (bx, by, bz), (cx, cy, cz) = vertices[a], vertices[b], vertices[c]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        for i in range(
            max(math.ceil(min(ax, bx, cx)), 0), min(math.floor(max(ax, bx, cx)) + 1, counts.shape[0])
        ):
            for j in range(
                max(math.ceil(min(ay, by, cy)), 0), min(math.floor(max(ay, by, cy)) + 1, counts.shape[1])
            ):
                u = ((bx - i) * (cy - j) - (by - j) * (cx - i)) / area
                v = ((cx - i) * (ay - j) - (cy - j) * (ax - i)) / area
                w = ((ax - i) * (by - j) - (ay - j) * (bx - i)) / area
                if area != 0 and u > 0 and v > 0 and w > 0:
                    k = max(math.ceil(u * az + v * bz + w * cz), 0)
                    if k < counts.shape[2]:
                        counts[i, j, k] += 1 if area < 0 else -1
