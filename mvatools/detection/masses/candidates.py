"""The possible masses of one film, and all that can be measured on them without a model."""

from dataclasses import dataclass

import numpy as np

from mvatools.core.grid import Array
from mvatools.detection.masses.film import Film
from mvatools.detection.masses.outlines import RAYS, area_radii, outline
from mvatools.detection.masses.planes import PIXEL_MM, blur, sample, slope, square, unit, within
from mvatools.detection.masses.potential import Potential
from mvatools.detection.masses.proposals import LEAST_SEEN, propose

CROP, CROP_REACH = 32, 1.6  # pixels a side, and radii from the centre to a side
# Where the inside, the margin and the surroundings are sampled, in shares of the way to the outline.
_INSIDE, _MARGIN, _AROUND = np.sqrt(np.linspace(0.03, 0.8, 8)), np.r_[0.9, 1, 1.1], np.linspace(1.15, 1.7, 6)
_SPICULES_MM = np.linspace(0, 10, 12)
_FINE_MM = 0.6


@dataclass(frozen=True, eq=False)
class Candidates:
    centres: Array
    reaches: Array  # (n, rays): from the centre to the outline
    pixels: Array  # (n, 2): the centres as the image's column and row
    measures: dict[str, Array]  # each is higher for a likelier mass
    crops: Array  # (n, CROP, CROP), of mean 0; the median one has deviation 1
    potential: Potential

    @property
    def radii(self) -> Array:
        return area_radii(self.reaches)


def find_candidates(film: Film) -> Candidates:
    centres, rings, convergence = propose(film)
    centres, reaches = outline(film, centres, rings)
    radii = area_radii(reaches)
    smooth = blur(film.tissue, _FINE_MM)
    middles, spokes = centres[:, None, None], (reaches * RAYS)[..., None]
    inside = middles + spokes * _INSIDE
    measures = {
        "convergence": convergence,
        "size": np.log(radii),
        "margin": _margin(film, middles + spokes * _MARGIN),
        **_densities(film, smooth, inside, middles + spokes * _AROUND),
        **_lines(film, inside, middles + spokes + RAYS[:, None] * _SPICULES_MM / PIXEL_MM),
    }
    crops = _crops(film, smooth, middles + radii[:, None, None] * square(CROP, CROP_REACH))
    potential = Potential.of(film.tissue, film.usable)
    return Candidates(centres, reaches, film.to_image(centres), measures, crops, potential)


def _mean(values: Array, seen: Array, least_share: float = 1e-6) -> Array:
    """Over each candidate's samples that lie in the breast."""
    return np.mean(values * seen, axis=(1, 2)) / np.maximum(seen.mean(axis=(1, 2)), least_share)


def _margin(film: Film, places: Array) -> Array:
    """How squarely brightness falls across the outline."""
    inward = -(unit(sample(slope(film.tissue, 0.8), places)) * RAYS[:, None].conj()).real
    return _mean(inward, within(film.usable, places), LEAST_SEEN)


def _densities(film: Film, smooth: Array, inside: Array, around: Array) -> dict[str, Array]:
    parts = []
    for places in (inside, around):
        values, seen = sample(smooth, places), within(film.usable, places)
        mean = _mean(values, seen)
        parts.append((mean, _mean((values - mean[:, None, None]) ** 2, seen)))
    (inner, inner_variance), (outer, outer_variance) = parts
    # A candidate that fills the breast has no surroundings to stand out from.
    step = np.where(within(film.usable, around).mean(axis=(1, 2)) > 0.1, inner - outer, 0)
    return {
        "contrast": np.sqrt(step.clip(0)),
        "separation": step / np.sqrt(inner_variance + outer_variance + 1e-6),
        "brightness": inner - np.median(film.tissue[film.usable]),
    }


def _lines(film: Film, inside: Array, beyond: Array) -> dict[str, Array]:
    """From the Hessian's anisotropic part, whose angle is twice that of a bright line."""
    down, across, mixed = (blur(film.tissue, _FINE_MM, *axes) for axes in ((0, 0), (1, 1), (0, 1)))
    lines = down - across + 2j * mixed
    inner, outer, seen = sample(lines, inside), sample(lines, beyond), within(film.usable, beyond)
    strengths = _mean(np.abs(outer), seen), _mean(np.abs(inner), within(film.usable, inside))
    return {
        "spiculation": _mean((unit(outer) * RAYS[:, None].conj() ** 2).real, seen, 1),
        "smoothness": np.log((strengths[0] + 1e-4) / (strengths[1] + 1e-4)),
    }


def _crops(film: Film, smooth: Array, places: Array) -> Array:
    """What lies outside the breast takes the level of the crop's own surroundings."""
    values, seen = sample(smooth, places), within(film.usable, places)
    around = _mean(values, seen & (np.abs(square(CROP, CROP_REACH)) > 1))
    crops = np.where(seen, values - around[:, None, None], 0)
    crops -= crops.mean(axis=(1, 2), keepdims=True)
    # One scale for the film: scaled each by itself, a faint blob would look just like a mass.
    return (crops / (np.median(crops.std(axis=(1, 2))) + 1e-9)).astype(np.float32)


def symmetries(crops: Array) -> Array:
    """(8, n, side, side): every turn and mirror image, since a mass has no way up."""
    return np.stack([np.rot90(each, turns, (1, 2)) for each in (crops, crops.mT) for turns in range(4)])
