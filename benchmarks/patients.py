"""Synthetic glioma patients, whose growth is known."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

import mvatools as mva
from mvatools.core.intensity import bounding_box

TISSUES, THRESHOLDS = (1, 2, 3), (0.8, 0.16)
DISTURBANCE_MM, DISTURBANCE_SCALE_MM = 1.0, 3.0


@dataclass(frozen=True)
class Patient:
    diffusion: float
    rho: float
    point: np.ndarray
    spacing_mm: float
    radii_mm: list[float]
    scans: list[tuple[float, mva.Image, mva.Image]]


def disturbed(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A mask of 1 mm voxels under a smooth random displacement, of 1 mm SD along each axis."""
    box, moved = bounding_box(mask, 5), np.zeros(mask.shape, np.uint8)
    if mask.any():
        noise = rng.standard_normal((3, *mask[box].shape), np.float32)
        shifts = gaussian_filter(noise, DISTURBANCE_SCALE_MM, axes=(1, 2, 3), mode="wrap")
        places = np.indices(mask[box].shape) + DISTURBANCE_MM * shifts / shifts.std()
        moved[box] = map_coordinates(mask[box].astype(np.float32), places, order=1) > 0.5
    return moved


def patient(atlas: mva.Image, seed: int) -> Patient:
    """D and rho are log-uniform. The visible radius is 15 to 25 mm at first, and 25 to 35 mm later."""
    rng = np.random.default_rng(seed)
    diffusion, rho = 10 ** rng.uniform([-1, -2], [0, -1])
    first = rng.uniform(15, 25)
    radii = np.array([first, rng.uniform(max(25, first + 5), 35)])
    deep = np.argwhere(gaussian_filter((atlas.data == 3).astype(np.float32), 2) > 0.9)
    point = atlas.grid.to_world(rng.choice(deep[deep[:, 2] > 60]))
    settings = {"point": point, "tissues": TISSUES, "diffusion": diffusion, "rho": rho}

    # A rough run finds the days on which the tumour has those sizes.
    width = np.sqrt(diffusion / rho)
    rough = atlas if width < 3 else mva.resample(atlas, spacing_mm=2, interp="nearest").image
    longest = (7.5 + 1.15 * radii[1] / width) / rho
    course = mva.tumour(rough, days=longest, every=longest / (12 if width < 3 else 60), **settings).course
    sizes = [(0.75e3 * each.visible_ml / np.pi) ** (1 / 3) for each in course]
    days = np.interp(radii**2, np.square(sizes), [each.day for each in course]).round()

    spacing = 0.5 if width < 3 else 1.0
    grown = mva.tumour(atlas, days=days[1], every=days[0], spacing_mm=spacing, **settings)
    scans = []
    for day, volume in zip(days, (grown.density.data[..., 0], grown.density.data[..., -1])):
        scans.append((day, *(atlas.with_data(disturbed(volume >= level, rng)) for level in THRESHOLDS)))
    found = [(0.75e3 * grown.course[at].visible_ml / np.pi) ** (1 / 3) for at in (1, -1)]
    return Patient(diffusion, rho, point, grown.solver_spacing_mm[0], found, scans)
