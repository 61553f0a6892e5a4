"""Connected regions, found by joining the runs of equal values along rows."""

from dataclasses import dataclass

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.jit import L1, inline, kernel


@dataclass(frozen=True, eq=False)
class Regions:
    """The connected regions of each value of a packed volume, those of 0 too. They count from 0."""

    shape: tuple[int, ...]
    values: Array  # of each region
    run_starts: Array  # flat indices
    run_lengths: Array
    run_regions: Array

    @classmethod
    def of(cls, volume: Array, *, corners: bool = False) -> "Regions":
        """Voxels join across faces or, with `corners`, across edges and corners as well."""
        flat, columns = volume.reshape(-1), volume.shape[2]
        begins = np.empty(flat.size + 1, bool)
        np.not_equal(flat[1:], flat[:-1], out=begins[1:-1])
        begins[::columns] = True
        bounds = np.flatnonzero(begins)
        values = flat[bounds[:-1]]
        regions = np.arange(len(values))
        _join(1, bounds, values.astype(np.int64), *volume.shape, corners, regions)
        region_values = np.empty(regions.max() + 1, volume.dtype)
        region_values[regions] = values
        return cls(volume.shape, region_values, bounds[:-1], np.diff(bounds), regions)

    def total(self, per_run: Array) -> Array:
        return np.bincount(self.run_regions, per_run)

    def sizes(self) -> Array:
        return self.total(self.run_lengths).astype(np.int64)

    def centres(self) -> Array:
        """Each region's mean index, of shape (regions, 3)."""
        plane, row, column = np.unravel_index(self.run_starts, self.shape)
        middles = (plane, row, column + (self.run_lengths - 1) / 2)
        return np.stack([self.total(each * self.run_lengths) for each in middles], 1) / self.sizes()[:, None]

    def on_border(self) -> Array:
        """Which regions reach the border. The two faces of a single slice are no border."""
        firsts = np.unravel_index(self.run_starts, self.shape)
        lasts = (*firsts[:2], firsts[2] + self.run_lengths - 1)
        touches = np.zeros(len(self.run_starts), bool)
        for first, last, size in zip(firsts, lasts, self.shape):
            touches |= ((first == 0) | (last == size - 1)) & (size > 1)
        return self.total(touches) > 0

    def holes(self) -> Array:
        """Which regions are background with no path to the border."""
        return (self.values == 0) & ~self.on_border()

    def paint(self, per_region: Array) -> Array:
        """A volume in which each region has its entry of `per_region`."""
        return np.repeat(per_region[self.run_regions], self.run_lengths).reshape(self.shape)


def connected_to(mask: Array, seeds: Array | tuple[int, ...]) -> Array:
    """The parts of a mask that hold a voxel, or any voxel of another mask."""
    regions = Regions.of(mask)
    chosen = np.zeros(len(regions.values), bool)
    flat = np.ravel_multi_index(seeds, mask.shape) if isinstance(seeds, tuple) else np.flatnonzero(seeds)
    chosen[regions.run_regions[np.searchsorted(regions.run_starts, flat, "right") - 1]] = True
    return regions.paint(chosen & regions.values)


def largest(mask: Array, share: float = 1.0) -> Array:
    """The largest part of a mask, and any that has at least `share` of its size."""
    regions = Regions.of(mask)
    sizes = regions.sizes() * regions.values
    return regions.paint(sizes >= max(share * sizes.max(), 1))


def filled(mask: Array, largest_share: float = np.inf) -> Array:
    """A mask without its holes, or without those under a share of its own size."""
    regions = Regions.of(mask)
    sizes = regions.sizes()
    return regions.paint(
        regions.values | (regions.holes() & (sizes / largest_share < sizes @ regions.values))
    )


def filled_by_slice(mask: Array, axis: int, largest_share: float = np.inf) -> Array:
    slices = [
        filled(np.ascontiguousarray(each)[None], largest_share)[0] for each in np.moveaxis(mask, axis, 0)
    ]
    return np.stack(slices, axis)


@inline
def root(parent: L1, run: int) -> int:
    """The head of an element's set, in a union-find forest."""
    while parent[run] != run:
        parent[run] = parent[parent[run]]
        run = parent[run]
    return run


@kernel
def _join(
    start: int,
    stop: int,
    bounds: L1,
    values: L1,
    planes: int,
    rows: int,
    columns: int,
    corners: bool,
    parent: L1,
) -> None:
    """Union-find, as one unit. `parent` starts as 0, 1, 2... and ends as each run's region."""
    first = np.empty(planes * rows + 1, np.int64)
    row = 0
    for run in range(len(bounds)):
        if bounds[run] == row * columns:
            first[row] = run
            row += 1
    slack = 1 if corners else 0
    for row in range(planes * rows):
        i, j = divmod(row, rows)
        for di, dj in ((0, -1), (-1, 0), (-1, -1), (-1, 1)):
            if i + di < 0 or not 0 <= j + dj < rows or (di * dj != 0 and not corners):
                continue
            other = row + di * rows + dj
            shift, earliest = (row - other) * columns, first[other]
            for run in range(first[row], first[row + 1]):
                while bounds[earliest + 1] + shift + slack <= bounds[run]:
                    earliest += 1
                for near in range(earliest, first[other + 1]):
                    if bounds[near] + shift - slack >= bounds[run + 1]:
                        break
                    if values[near] == values[run]:
                        one, two = root(parent, run), root(parent, near)
                        parent[max(one, two)] = min(one, two)
    count = 0
    for run in range(len(parent)):  # a parent precedes its child, so it already holds their region
        if parent[run] == run:
            parent[run] = count
            count += 1
        else:
            parent[run] = parent[parent[run]]
