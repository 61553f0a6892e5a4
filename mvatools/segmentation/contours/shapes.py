"""Operations on packed masks that the contour methods share. Lengths are in the unit of `steps`."""

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.intensity import bounding_box
from mvatools.filters.distances import signed_distance
from mvatools.filters.regions import root
from mvatools.kernels.jit import F1, L1, Single, kernel

_NECK = 0.55  # of the smaller body's radius
_THIN = 0.2  # of the larger body's


def closed(mask: Array, steps: Array, radius: float) -> Array:
    """The closing by a ball, as if the mask stood in empty space."""
    margins = np.where(np.array(mask.shape) > 1, radius / steps + 2, 0).astype(int)
    grown = signed_distance(np.pad(mask, np.c_[margins, margins]), steps) <= radius
    shrunk = signed_distance(grown, steps) < -radius
    return mask | shrunk[tuple(slice(margin, margin + size) for margin, size in zip(margins, mask.shape))]


def body_at(mask: Array, voxel: tuple[int, ...], steps: Array) -> tuple[Array, float]:
    """What remains around a voxel when a connected mask is cut at its necks, and that body's radius.

    Bodies are the peaks of the depth inside the mask. Two are one if the pass between them is not narrow.
    """
    box = bounding_box(mask, 1)
    if (part := np.ascontiguousarray(mask[box])).all():
        return mask, float((steps * mask.shape).max())
    depth = -signed_distance(part, steps)
    peaks = _peaks(depth, _NECK, _THIN, 0)
    peak = peaks[tuple(index - side.start for index, side in zip(voxel, box))]
    body = np.zeros(mask.shape, bool)
    body[box] = peaks == peak
    return body, float(depth[body[box]].max())


def basin(heights: Array, inner: Array, outer: Array) -> Array:
    """The watershed from two markers: what lies on the `inner` one's side of the valleys between them."""
    top = 2 * float(heights.max())
    peaks = _peaks(np.where(inner | outer, np.float32(top), heights), 2, 2, top)
    chosen = np.zeros(peaks.max() + 2, bool)
    chosen[peaks[inner]] = True
    return chosen[peaks]


def _peaks(heights: Array, neck: float, thin: float, least: float) -> Array:
    """For each voxel above 0, a number for the peak that it belongs to; -1 for the others."""
    padded = np.pad(heights, 1)
    flat, strides = padded.reshape(-1), np.array(padded.strides) // padded.itemsize
    inside = np.flatnonzero(flat > 0)
    ranks = (flat[inside] * np.float32(-30_000 / flat.max())).astype(np.int16)  # these sort in linear time
    peaks = np.full(flat.size, -1)
    _flood(
        1, flat, inside[np.argsort(ranks, kind="stable")], np.r_[strides, -strides], neck, thin, least, peaks
    )
    return peaks.reshape(padded.shape)[1:-1, 1:-1, 1:-1]


@kernel
def _flood(
    start: int,
    stop: int,
    heights: F1,
    order: L1,
    strides: L1,
    neck: float,
    thin: float,
    least: Single,
    peaks: L1,
) -> None:
    """One unit. From the highest voxel down, each joins its highest neighbour's peak.

    Two peaks join if one is under `least`, or the pass is above `neck` of the lower and `thin` of the higher.
    """
    for voxel in order:
        highest = voxel
        for stride in strides:
            if peaks[voxel + stride] >= 0 and (
                highest == voxel or heights[voxel + stride] > heights[highest]
            ):
                highest = voxel + stride
        peaks[voxel] = voxel if highest == voxel else root(peaks, highest)
        for stride in strides:
            if peaks[voxel + stride] < 0:
                continue
            high, low = root(peaks, voxel), root(peaks, voxel + stride)
            if heights[high] < heights[low]:
                high, low = low, high
            needed = min(max(neck * heights[low], thin * heights[high]), heights[low])
            if heights[low] < least or heights[voxel] >= needed:
                peaks[low] = high
    for voxel in order:
        peaks[voxel] = root(peaks, voxel)
