"""Which way an image's B-scans, columns and rows run. Headers of OCT files seldom say."""

from dataclasses import dataclass

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, describe_shape
from mvatools.core.image import Image
from mvatools.core.layout import Layout
from mvatools.detection.oct.appearance import levelled
from mvatools.detection.oct.shape import resampled

LEAST_SIDE, MAX_PIXELS = 32, 2**23
_COARSEST_ROW_MM = 0.05  # anything coarser is a header's stand-in
_SAME_SIZE, _MOST_ZOOM = 1.05, 8


@dataclass(frozen=True, eq=False)
class Frame:
    """An image as (B-scans, columns, rows), with the vitreous in the first rows."""

    image: Image
    layout: Layout

    @property
    def scans(self) -> Array:
        return self.layout.view(self.image.data)

    @property
    def row_mm(self) -> float | None:
        grid = self.image.grid
        size = round(float(grid.spacing_mm[self.layout.order[2]]), 7)
        return size if grid.spacing_known and size <= _COARSEST_ROW_MM else None

    @property
    def upside_down(self) -> bool:
        return self.layout.order[2] in self.layout.flipped

    def zoom(self, row_mm: float | None) -> float:
        """The rows of that size to one of the image's."""
        ratio = self.row_mm / row_mm if self.row_mm and row_mm else 1.0
        return 1.0 if 1 / _SAME_SIZE < ratio < _SAME_SIZE else ratio

    def is_usable(self, zoom: float) -> bool:
        columns, rows = self.scans.shape[1:]
        return 1 / _MOST_ZOOM <= zoom <= _MOST_ZOOM and columns * rows * zoom <= MAX_PIXELS

    def scan(self, index: int, zoom: float = 1.0) -> Array:
        """One B-scan, levelled. Its row r lies at the image's row r / zoom."""
        scan = levelled(self.scans[index])
        if zoom == 1:
            return scan
        taps = round(1 / zoom) or 1
        places = np.arange(int((scan.shape[1] - 1) * zoom) + 1) / zoom
        parts = [resampled(scan.T, places + tap - (taps - 1) / 2) for tap in range(taps)]
        return np.mean(parts, axis=0).T.astype(np.float32, order="C")

    def turned(self, values: Array) -> Array:
        """Values for (B-scans, columns, ...), from the file's directions to the frame's, or back."""
        flipped = tuple(axis for axis in (0, 1) if self.layout.order[axis] in self.layout.flipped)
        return np.flip(values, flipped)

    def turned_rows(self, rows: Array) -> Array:
        return self.turned(self.scans.shape[2] - 1 - rows if self.upside_down else rows)


def possible_frames(image: Image) -> list[Frame]:
    """Each axis as the depth, either way up. Of the other two, the longer runs along a B-scan."""
    image.require_single("scan")
    layout, shape = Layout.of(image), image.grid.shape3
    frames = []
    for depth in layout.order:
        order = (*(axis for axis in layout.order if axis != depth), depth)
        columns, rows = shape[order[1]], shape[depth]
        if min(columns, rows) >= LEAST_SIDE and columns * rows <= MAX_PIXELS:
            for flipped in (set(layout.flipped), set(layout.flipped) ^ {depth}):
                frames.append(Frame(image, Layout(image.grid, order, tuple(flipped))))
    if not frames:
        raise InputError(
            f"The scan is {describe_shape(image.grid.shape)}; a B-scan needs {LEAST_SIDE} pixels a side, "
            f"and at most {MAX_PIXELS:,} in all."
        )
    return frames
