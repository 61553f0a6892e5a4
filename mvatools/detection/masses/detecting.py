"""Ranked marks and outlines of the masses in one mammogram."""

from dataclasses import dataclass, field

import numpy as np

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.detection.checks import check_kind
from mvatools.detection.masses.candidates import Candidates, find_candidates
from mvatools.detection.masses.film import Film, pixel_mm, prepare
from mvatools.detection.masses.model import MassModel
from mvatools.detection.masses.outlines import RAYS
from mvatools.detection.masses.planes import PIXEL_MM
from mvatools.detection.masses.proposals import PROPOSALS

MARK_COLUMNS = ("column", "row", "radius", "score")


@dataclass(frozen=True, eq=False)
class MassResult:
    """`marks` has a row of column, row, radius (all in pixels) and score for each mark, the best first."""

    marks: Array
    film: Film = field(repr=False)
    centres: Array = field(repr=False)
    reaches: Array = field(repr=False)

    @property
    def outlines(self) -> Array:
        """(marks, points, 2): closed polygons, as column and row."""
        return self.film.to_image(self.centres[:, None] + self.reaches * RAYS)

    def labels(self) -> Image:
        """The inside of each outline, numbered by rank. Where two overlap, the better one shows."""
        layout = self.film.layout
        data = np.zeros(layout.grid.shape, np.uint8)
        rows, columns = (
            (np.arange(size) + 0.5) * own / size - 0.5
            for size, own in zip(data.shape[1:], self.film.tissue.shape)
        )
        for rank, (centre, reach) in reversed(list(enumerate(zip(self.centres, self.reaches), 1))):
            near = np.ix_(abs(rows - centre.real) <= reach.max(), abs(columns - centre.imag) <= reach.max())
            offsets = rows[near[0]] + 1j * columns[near[1]] - centre
            inside = np.abs(offsets) <= np.interp(np.angle(offsets), np.angle(RAYS), reach, period=2 * np.pi)
            data[0][near] = np.where(inside, rank, data[0][near])
        names = {rank: f"mark {rank}" for rank in range(1, len(self.marks) + 1)}
        return Image(layout.unpack(data), layout.source, names)

    def regions(self) -> Image:
        """Labels: 1 the breast, 2 the pectoral muscle."""
        data = self.film.on_image(self.film.breast.astype(np.uint8) + self.film.muscle)
        return Image(data, self.film.layout.source, {1: "breast", 2: "pectoral muscle"})


@one_blas_thread()
def masses_detect(image: Image, model: MassModel, *, most: int = options.MASS_MARKS) -> MassResult:
    """Mark the `most` places likeliest to be masses. A normal film gets marks too, with low scores."""
    check_kind("model", model, MassModel)
    check_range("--most", most, 1, PROPOSALS)
    film = prepare(image)
    found = find_candidates(film)
    kept, marks = best_marks(found, model.scores(found), pixel_mm(image.grid), most)
    return MassResult(marks, film, found.centres[kept], found.reaches[kept])


def best_marks(found: Candidates, scores: Array, size_mm: float, most: int) -> tuple[list[int], Array]:
    """The best candidates, none centred within another, and their rows of `MARK_COLUMNS`."""
    kept: list[int] = []
    radii = found.radii
    for each in np.argsort(-scores, kind="stable").tolist():
        apart = np.abs(found.centres[kept] - found.centres[each]) > np.maximum(radii[kept], radii[each])
        if apart.all() and len(kept) < most:
            kept.append(each)
    return kept, np.c_[found.pixels.round(2), (radii * PIXEL_MM / size_mm).round(2), scores][kept]
