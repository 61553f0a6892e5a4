"""A synthetic oblique mammogram: masses in 1/f^3 texture, among lines that could be taken for margins."""

from dataclasses import dataclass

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, check_range
from mvatools.core.grid import Array, Grid, scale_and_shift
from mvatools.core.image import Image
from mvatools.detection.masses.planes import blur
from mvatools.detection.masses.truth import MarkedFilm

_SIZE_MM = (128, 180)
_RADII_MM = (4.5, 12)
_LINES = 60
_TEXTURE = 0.06  # its deviation, where fat is 0.45 and white 1
_ENCLOSING = 1.3  # the circle of the truth, in the mass's mean radius


@dataclass(frozen=True, eq=False)
class MammogramPhantom:
    """`film` has the image and the circles; `labels` are 1 breast, 2 pectoral muscle and 3 mass."""

    film: MarkedFilm
    labels: Image


def mammogram_phantom(
    *,
    masses: int = options.PHANTOM_MASSES,
    contrast: float = options.MASS_CONTRAST,
    spacing_mm: float = options.MAMMOGRAM_SPACING_MM,
    seed: int = options.SEED,
) -> MammogramPhantom:
    """Draw a film with values from 0 to 255. `contrast` is a mass's peak, in deviations of the texture."""
    check_range("--masses", masses, 0, 6)
    check_range("--contrast", contrast, 0, 10)
    check_range("--spacing", spacing_mm, 0.1, 1)
    check_range("--seed", seed, 0)
    rng = np.random.default_rng(seed)
    x, y = (np.arange(round(side / spacing_mm), dtype=np.float32) * spacing_mm for side in _SIZE_MM)
    places = x[:, None] + 1j * y
    depth, half = rng.uniform(92, 112), rng.uniform(78, 86)
    dome = 1 - np.hypot(places.real / depth, (places.imag - 90) / half)
    width, length = rng.uniform(32, 45), rng.uniform(75, 105)
    into_muscle = (1 - places.real / width - places.imag / length) * width * length / np.hypot(width, length)
    below_skin = np.maximum(dome * half, (width + 14 - places.real).clip(None, 90 - places.imag))
    muscle = (1 + np.tanh(into_muscle)) / 2
    lines = _lines(x.size, y.size, spacing_mm, rng)
    tissue = (
        0.45
        + 0.25 * muscle
        + _TEXTURE * (_texture(places.shape, spacing_mm, rng) + lines) * (1 - 0.7 * muscle)
    )
    labels = (below_skin > 0) * np.where(into_muscle > 0, 2, 1).astype(np.uint8)

    circles, room = [], np.minimum(np.minimum(below_skin - 8, -into_muscle - 3), places.real - 3)
    for _ in range(masses):
        radius = float(np.exp(rng.uniform(*np.log(_RADII_MM))))
        free = places[room > _ENCLOSING * radius]
        if not free.size:
            raise InputError("The masses do not fit in this breast; ask for fewer, or change --seed.")
        centre = rng.choice(free)
        thickness = mass_thickness(places - centre, radius, rng)
        tissue += contrast * _TEXTURE * blur(thickness, 0.5, pixel_mm=spacing_mm)
        labels[thickness > 0] = 3
        room = np.minimum(room, np.abs(places - centre) - _ENCLOSING * radius - 3)
        circles.append(np.array([centre.real, centre.imag, _ENCLOSING * radius]) / spacing_mm)

    plane = tissue * np.sqrt(1 - (1 - (below_skin / 14).clip(0, 1)) ** 2)
    plane[(places.real > 108) & (places.real < 124) & (np.abs(places.imag - 14) < 8)] = (
        0.95  # the film's label
    )
    plane = np.rint(255 * (plane + rng.normal(0.01, 0.004, plane.shape)).clip(0, 1)).astype(np.float32)
    truth = np.array(circles).reshape(-1, 3)
    if rng.random() < 0.5:  # the other breast
        plane, labels, truth[:, 0] = plane[::-1], labels[::-1], x.size - 1 - truth[:, 0]
    grid = Grid(plane.shape, scale_and_shift([-spacing_mm, -spacing_mm, 1]))
    names = {1: "breast", 2: "pectoral muscle", 3: "mass"}
    return MammogramPhantom(MarkedFilm(Image(plane, grid), truth.round(1)), Image(labels, grid, names))


def mass_thickness(offsets_mm: Array, radius_mm: float, rng: np.random.Generator) -> Array:
    """The projection of a lobed ball, 1 at its centre, at complex offsets."""
    thickness = np.zeros(offsets_mm.shape, np.float32)
    near = np.abs(offsets_mm) < 1.5 * radius_mm
    orders = np.arange(2, 6)
    waves = np.cos(np.angle(offsets_mm[near])[:, None] * orders + rng.uniform(0, 2 * np.pi, len(orders)))
    reach = radius_mm * (1 + np.sum(waves * rng.uniform(0, 0.25, len(orders)) / orders, axis=1))
    thickness[near] = np.sqrt((1 - (np.abs(offsets_mm[near]) / reach) ** 2).clip(0))
    return thickness


def _texture(shape: tuple[int, ...], spacing_mm: float, rng: np.random.Generator) -> Array:
    """Noise of deviation 1 whose power falls as the cube of frequency, above one cycle in 50 mm."""
    frequency = np.hypot(np.fft.fftfreq(shape[0], spacing_mm)[:, None], np.fft.rfftfreq(shape[1], spacing_mm))
    noise = np.fft.irfft2(np.fft.rfft2(rng.standard_normal(shape)) * np.hypot(frequency, 0.02) ** -1.5, shape)
    return (noise - noise.mean()) / noise.std()


def _lines(columns: int, rows: int, spacing_mm: float, rng: np.random.Generator) -> Array:
    """Gently curved ducts and vessels, about as bright as the texture's deviation."""
    sigma_mm, canvas = 0.6, np.zeros((columns, rows), np.float32)
    for _ in range(_LINES):
        along = np.arange(0, rng.uniform(20, 60), spacing_mm / 2)
        steps = np.exp(1j * (rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.015) * along)) / 2
        path = rng.uniform(0, columns) + 1j * rng.uniform(0, rows) + steps.cumsum()
        path = path[(path.real >= 0) & (path.real < columns) & (path.imag >= 0) & (path.imag < rows)]
        np.add.at(canvas, (path.real.astype(int), path.imag.astype(int)), rng.uniform(0.6, 1.5) / 2)
    return blur(canvas, sigma_mm, pixel_mm=spacing_mm) * np.sqrt(2 * np.pi) * sigma_mm / spacing_mm
