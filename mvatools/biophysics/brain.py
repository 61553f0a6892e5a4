"""The brain as tumour cells meet it: where they can live, how freely they move, and how they start."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvatools.biophysics.places import Window
from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Box, Grid
from mvatools.core.image import Image
from mvatools.core.labels import BRAIN_TISSUES, looks_like_labels, tissue_fractions
from mvatools.core.layout import Layout
from mvatools.filters.regions import Regions

SEED_SD_MM = 1.0
_THINNEST_SULCUS = 0.3  # of a voxel


@dataclass(frozen=True, eq=False)
class Brain:
    """Each tissue's share of each voxel of a window, and the voxels in which cells can live."""

    window: Window
    csf: Array
    grey: Array
    white: Array
    living: Array

    @classmethod
    def of(
        cls, tissue: Image, tissues: Sequence[int] | None, layout: Layout, including: Array | bool = False
    ) -> "Brain":
        fractions = tissue_fractions(tissue, None if tissues is None else list(tissues))
        shares = [fractions.get(name, np.zeros_like(fractions["white matter"])) for name in BRAIN_TISSUES]
        total = shares[0] + shares[1] + shares[2]
        if not tissue.is_series and _is_scan(tissue, total):
            raise InputError("The tissue image looks like a scan, not labels. Run em-segment on it first.")
        window = Window.around((total >= 0.5 if tissue.is_series else total) | including, layout)
        csf, grey, white = (window.pack(each, np.float32 if tissue.is_series else bool) for each in shares)
        living = (grey + white >= 0.5) & ~_sulci(csf) if tissue.is_series else grey | white
        if not living.any():
            raise InputError("No voxel of the tissue image is mostly grey or white matter.")
        return cls(window, csf, grey, white, living)

    @property
    def grid(self) -> Grid:
        return self.window.grid

    def cropped(self, box: Box) -> "Brain":
        volumes = (each[box] for each in (self.csf, self.grey, self.white, self.living))
        return Brain(self.window.narrowed(box), *volumes)

    def mobility(self, grey_ratio: float) -> Array:
        """Diffusion, over white matter's."""
        return self.living * (np.float32(grey_ratio) * self.grey + self.white)


def _is_scan(image: Image, named: Array) -> bool:
    """Few of a scan's voxels have the tissues' numbers, so most label maps are spared the slower check."""
    few, filled = (np.count_nonzero(each[::3, ::3]) for each in (named, image.data))
    return bool(few < 0.3 * filled) and not looks_like_labels(image)


def _sulci(csf: Array) -> Array:
    """The crests of sheets of CSF that are too thin to fill a voxel."""
    found, wide = np.zeros(csf.shape, bool), np.pad(csf, 2, "edge")
    for axis in range(3):
        far, near, beside, beyond = (np.roll(wide, shift, axis)[2:-2, 2:-2, 2:-2] for shift in (-2, -1, 1, 2))
        higher = np.maximum(near, beside)
        found |= (csf >= higher) & (csf + higher >= _THINNEST_SULCUS) & (np.maximum(far, beyond) < csf / 2)
    return found


def seed(origin: Array, living: Array, spacing_mm: Array) -> Array:
    """A Gaussian of peak 1, averaged over each voxel, in the tissue that joins the origin nearby."""
    erf, density = np.vectorize(math.erf, otypes=[float]), np.zeros(living.shape, np.float32)
    box, profiles = [], []
    for centre, width, size in zip(origin, SEED_SD_MM / spacing_mm, living.shape):
        reach = 3.9 * width + 0.5
        box.append(
            slice(max(math.ceil(centre - reach), 0), min(max(math.floor(centre + reach) + 1, 0), size))
        )
        edges = (np.arange(box[-1].start, box[-1].stop + 1) - 0.5 - centre) / (width * math.sqrt(2))
        profiles.append(np.diff(erf(edges)) * width * math.sqrt(math.pi / 2) if size > 1 else np.ones(1))
    tissue = np.ascontiguousarray(living[tuple(box)])
    if tissue.any():
        bump, regions = np.einsum("i,j,k->ijk", *profiles) * tissue, Regions.of(tissue)
        numbers = regions.paint(np.arange(len(regions.values)))
        density[tuple(box)] = bump * np.isin(numbers, numbers[bump >= 0.999 * bump.max()])
    return density
