"""Which way an image's B-scans, columns and rows run. Headers of OCT files seldom say."""

from dataclasses import dataclass

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid, describe_shape
from mvatools.core.image import Image
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.detection.checks import check_kind
from mvatools.detection.oct.appearance import levelled
from mvatools.detection.oct.shape import resampled

LEAST_SIDE, MAX_PIXELS = 32, 2**23
ROW_SIZES_MM = (0.0002, 0.05)  # anything else is a header's stand-in, or in another unit
_SAME_SIZE, _MOST_ZOOM = 1.05, 8


@dataclass(frozen=True, eq=False)
class Frame:
    """An image as (B-scans, columns, rows), with the vitreous in the first rows."""

    image: Image
    layout: Layout
    negative: bool = False  # the image is dark on bright

    @property
    def scans(self) -> Array:
        return self.layout.view(self.image.data)

    @property
    def _stated_mm(self) -> float | None:
        grid = self.image.grid
        return round(float(grid.spacing_mm[self.layout.order[2]]), 7) if grid.spacing_known else None

    @property
    def row_mm(self) -> float | None:
        size = self._stated_mm
        return size if size and ROW_SIZES_MM[0] <= size <= ROW_SIZES_MM[1] else None

    def announce(self) -> None:
        """Warn of what was not taken as the file has it."""
        if self.negative:
            warn("The scan is dark on bright, so it was taken as a negative and inverted.")
        if self._stated_mm not in (self.row_mm, 1):
            warn(
                f"The scan states rows of {self._stated_mm:g} mm, which no OCT has, so sizes are in pixels. "
                "Correct it with 'mva edit header'."
            )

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
        scan = levelled(-self.scans[index].astype(np.float32) if self.negative else self.scans[index])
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


def as_volume(image: Image) -> Image:
    """A series of single slices, as in a DICOM file without positions, is a volume of B-scans."""
    check_kind("scan", image, Image)
    grid = image.grid
    if image.is_series and grid.extended.sum() == 2:
        data = image.data.swapaxes(int(grid.extended.argmin()), 3)[..., 0]
        return Image(data, Grid(data.shape, grid.affine, None, grid.spacing_known))
    image.require_single("scan")
    return image


def background_level(image: Image) -> float:
    """Where the median lies in the range of values: near 0 on a dark background, near 1 on a bright one."""
    values = image.data[(np.s_[:: 1 + image.data.size // 2**22],) * 2]
    values = values[np.isfinite(values)].astype(np.float32)
    low, middle, high = np.percentile(values, [1, 50, 99]) if values.size else (0, 0, 0)
    return float((middle - low) / (high - low or 1))


def possible_frames(image: Image, *, negative: bool = False) -> list[Frame]:
    """Each axis as the depth, either way up. Of the other two, the longer runs along a B-scan."""
    layout, shape = Layout.of(image), image.grid.shape3
    frames = []
    for depth in layout.order:
        order = (*(axis for axis in layout.order if axis != depth), depth)
        columns, rows = shape[order[1]], shape[depth]
        if min(columns, rows) >= LEAST_SIDE and columns * rows <= MAX_PIXELS:
            for flipped in (set(layout.flipped), set(layout.flipped) ^ {depth}):
                frames.append(Frame(image, Layout(image.grid, order, tuple(flipped)), negative))
    if not frames:
        raise InputError(
            f"The scan is {describe_shape(image.grid.shape)}; a B-scan needs {LEAST_SIDE} pixels a side, "
            f"and at most {MAX_PIXELS:,} in all."
        )
    return frames
