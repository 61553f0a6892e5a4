"""A seeded digital head: folded cortex, deep nuclei, ventricles, skull and scalp."""

from dataclasses import dataclass

import numpy as np

from mvatools.core import options
from mvatools.core.errors import check_range
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image, stack_volumes
from mvatools.core.labels import BRAIN_TISSUES
from mvatools.kernels.separable import resize

TISSUES = (*BRAIN_TISSUES, "skull", "scalp")
_FIELD_MM = np.array([180.0, 216.0, 180.0])
_COARSE_MM = 2.0
_BRAIN_RADII_MM = (66.0, 84.0, 64.0)
_CORTEX_MM, _SULCUS_MM = 3.4, 0.7
_FOLD_WAVELENGTH_MM = 30.0
_SPECIES = 2008  # the seed of the folds that all heads share


@dataclass(frozen=True)
class Head:
    labels: Image  # 1 CSF, 2 grey matter, 3 white matter, 4 skull, 5 scalp
    fractions: Image  # a volume for each of them
    mask: Image  # the inside of the skull


def brain_phantom(*, spacing_mm: float = options.PHANTOM_SPACING_MM, seed: int = options.SEED) -> Head:
    """Make a head. Each seed is another person, with the same main folds; the spacing changes no shape."""
    check_range("--spacing", spacing_mm, 0.4, 8)
    check_range("--seed", seed, 0)
    grid = Grid.centred(np.rint(_FIELD_MM / spacing_mm).astype(int).tolist(), spacing_mm)
    field_mm = grid.spacing_mm * grid.shape
    coarse = Grid.centred(
        np.rint(_FIELD_MM / _COARSE_MM).astype(int).tolist(), field_mm * _COARSE_MM / _FIELD_MM
    )
    depth, folds, sulcal_depth, ventricles, nuclei = (
        resize(field, grid.shape) for field in _distances(coarse, np.random.default_rng(seed))
    )

    def share(distance_mm: Array) -> Array:
        """How much of each voxel lies on the positive side of a surface."""
        return np.clip(distance_mm / np.float32(spacing_mm) + np.float32(0.5), 0, 1)

    to_sulcus = np.hypot(folds, np.maximum(depth - sulcal_depth, 0))
    below_pia = np.minimum(depth, to_sulcus - _SULCUS_MM)
    # Each surface lies inside the one before it.
    skin, skull, cavity = share(depth + 14), share(depth + 8.5), share(depth + 2.5)
    brain = np.minimum(share(below_pia), share(ventricles))
    white = np.minimum(brain, share(np.minimum(below_pia - _CORTEX_MM, nuclei)))
    fractions = [cavity - brain, brain - white, white, skull - cavity, skin - skull]
    labels, most = np.zeros(grid.shape, np.uint8), 1 - skin
    for number, fraction in enumerate(fractions, 1):
        labels[fraction > most] = number
        most = np.maximum(most, fraction)
    return Head(
        Image(labels, grid, dict(enumerate(TISSUES, 1))),
        Image(stack_volumes(fractions), grid, volume_names=TISSUES),
        Image(((labels >= 1) & (labels <= 3)).view(np.uint8), grid, {1: "brain"}),
    )


def _distances(grid: Grid, rng: np.random.Generator) -> list[Array]:
    """Smooth fields, in mm: depth in the brain, side of the sulci and their depth, ventricles, nuclei."""
    points = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)).astype(np.float32)
    points = points * rng.uniform(0.99, 1.07, 3) + 1.6 * np.stack(
        [_waves(points, 90, 8, rng) for _ in "xyz"], -1
    )
    points = points.astype(np.float32)
    points[..., 0] *= 1 + points[..., 1] / 900  # narrower at the front
    points[..., 2] *= np.where(points[..., 2] < 0, 1.12 + points[..., 1] / 700, 1)  # flatter below
    depth = -_ellipsoid(points, (0, 0, 0), _BRAIN_RADII_MM)

    # Sulci are the zero set of a wave pattern on the surface, carried inwards along the radii.
    on_surface = points / np.maximum(np.linalg.norm(points / _BRAIN_RADII_MM, axis=-1, keepdims=True), 0.3)
    pattern = _waves(on_surface, _FOLD_WAVELENGTH_MM, 24, np.random.default_rng(_SPECIES))
    pattern += 0.25 * _waves(on_surface, _FOLD_WAVELENGTH_MM, 12, rng)
    pattern *= np.tanh(points[..., 0] / 6)  # which adds the fissure between the hemispheres
    slope = np.linalg.norm(np.gradient(pattern, *grid.spacing_mm), axis=0)
    folds = np.clip(pattern / (slope + 0.03), -8, 8)
    sulcal_depth = 19 + 2.5 * _waves(on_surface, 60, 6, rng) + 9 * np.exp(-((points[..., 0] / 5) ** 2))

    mirrored = points.copy()
    mirrored[..., 0] = np.abs(points[..., 0])
    nuclei = np.minimum(
        _ellipsoid(mirrored, (11, -10, -6), (8, 14, 8)), _ellipsoid(mirrored, (26, 8, -4), (5, 15, 9))
    )
    mirrored[..., 0] -= points[..., 1] ** 2 / 130  # the horns curve outwards and down
    mirrored[..., 2] += points[..., 1] ** 2 / 90
    size = rng.uniform(0.85, 1.25)
    ventricles = _ellipsoid(mirrored, (8, -4, 14), (5.5 * size, 34, 7 * size))
    return [depth, folds, sulcal_depth, ventricles, nuclei]


def _waves(points: Array, wavelength_mm: float, count: int, rng: np.random.Generator) -> Array:
    """A random field of unit variance: plane waves of about one wavelength."""
    directions = rng.normal(size=(count, 3))
    directions *= (rng.uniform(0.85, 1.15, count) / np.linalg.norm(directions, axis=1))[:, None]
    vectors = (2 * np.pi / wavelength_mm * directions).astype(np.float32)
    total, points = np.zeros(points.shape[:-1], np.float32), points.astype(np.float32, copy=False)
    for vector, phase in zip(vectors, rng.uniform(0, 2 * np.pi, count).tolist()):
        total += np.cos((points.reshape(-1, 3) @ vector).reshape(total.shape) + phase)
    return total * (2 / count) ** 0.5


def _ellipsoid(points: Array, centre: tuple[float, ...], radii: tuple[float, ...]) -> Array:
    """Roughly the distance outside an ellipsoid; negative inside."""
    scaled = (points - np.array(centre, np.float32)) / np.array(radii, np.float32)
    level = np.linalg.norm(scaled, axis=-1) + 1e-6
    return (level - 1) * level / (np.linalg.norm(scaled / np.array(radii, np.float32), axis=-1) + 1e-9)
