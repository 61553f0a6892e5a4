"""The Shepp-Logan head section, with Toft's raised contrast."""

import numpy as np

from mvatools.core import options
from mvatools.core.errors import check_positive, check_range
from mvatools.core.grid import Grid
from mvatools.core.image import Image

# Added value, the two half-axes, the centre and the tilt in degrees, in a square from -1 to 1.
ELLIPSES = (
    (1.0, 0.69, 0.92, 0.0, 0.0, 0),
    (-0.8, 0.6624, 0.874, 0.0, -0.0184, 0),
    (-0.2, 0.11, 0.31, 0.22, 0.0, -18),
    (-0.2, 0.16, 0.41, -0.22, 0.0, 18),
    (0.1, 0.21, 0.25, 0.0, 0.35, 0),
    (0.1, 0.046, 0.046, 0.0, 0.1, 0),
    (0.1, 0.046, 0.046, 0.0, -0.1, 0),
    (0.1, 0.046, 0.023, -0.08, -0.605, 0),
    (0.1, 0.023, 0.023, 0.0, -0.606, 0),
    (0.1, 0.023, 0.046, 0.06, -0.605, 0),
)


def shepp_logan(
    *, size: int = options.SHEPP_LOGAN_SIZE, spacing_mm: float = options.PHANTOM_SPACING_MM
) -> Image:
    """A square image with values from 0 to 1. A pixel on an edge holds its share of each side."""
    check_range("--size", size, 8, 8192)
    check_positive("--spacing", spacing_mm)
    centres = (np.arange(size) - (size - 1) / 2) * 2 / size
    values = np.zeros((size, size))
    for value, a, b, x0, y0, tilt in ELLIPSES:
        cos, sin = np.cos(np.radians(tilt)), np.sin(np.radians(tilt))
        x, y = centres[:, None] - x0, centres - y0
        u, v = (x * cos + y * sin) / a, (y * cos - x * sin) / b
        level = np.hypot(u, v) + 1e-12
        inside_pixels = (1 - level) * level / (np.hypot(u / a, v / b) + 1e-24) * size / 2
        values += value * np.clip(inside_pixels + 0.5, 0, 1)
    return Image(values.round(12).astype(np.float32), Grid.centred((size, size), spacing_mm))
