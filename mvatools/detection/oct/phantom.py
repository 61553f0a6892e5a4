"""A speckled B-scan through the fovea, with its true boundaries."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from mvatools.core import options
from mvatools.core.errors import check_range
from mvatools.core.grid import Array, Grid, scale_and_shift
from mvatools.core.image import Image
from mvatools.detection.oct.segmentation import Finding
from mvatools.detection.oct.tracing import Tracing, layer_labels, layer_names

NAMES = ("ILM", "NFL_GCL", "IPL_INL", "INL_OPL", "OPL_ONL", "IS_OS", "OS_RPE", "BM")
_SPACING_MM = (0.0113, 0.0039, 0.06)
_THICKNESS = np.array([8.0, 18, 9, 8, 22, 8, 9])  # rows
_AT_FOVEA = np.array([-0.9, -0.85, -0.8, -0.6, 0.4, 0.2, 0])  # the change in each, as a share
_BRIGHTNESS = np.array([0.06, 0.8, 0.48, 0.26, 0.5, 0.2, 0.65, 0.92, 0.36])  # vitreous, layers, choroid
_DRUSE_COLUMNS, _OEDEMA_COLUMNS = 48, 128


@dataclass(frozen=True, eq=False)
class OctPhantom:
    image: Image
    labels: Image
    boundaries: Tracing
    lesions: list[Finding]


def oct_phantom(
    *,
    columns: int = options.OCT_COLUMNS,
    rows: int = options.OCT_ROWS,
    slices: int = 1,
    druse: float = 0.0,
    oedema: float = 0.0,
    seed: int = options.SEED,
) -> OctPhantom:
    """Draw a retina with eight boundaries, another for each seed. `druse` and `oedema` are rows of lift."""
    check_range("columns", columns, 128, 4096)
    check_range("rows", rows, 160, 2048)
    check_range("slices", slices, 1, 256)
    check_range("druse", druse, 0, 20)
    check_range("oedema", oedema, 0, (rows - 128) / 2)
    check_range("seed", seed, 0)
    shape = (columns, rows, slices)[: 2 + (slices > 1)]
    grid = Grid(shape, scale_and_shift(np.multiply(_SPACING_MM, [-1, -1, 1])))
    rng = np.random.default_rng(seed)
    x, y = np.linspace(-1, 1, columns), (np.arange(slices)[:, None] - slices // 2) / 50
    pit = np.exp(-((x - rng.normal(0, 0.02)) ** 2 + y**2) / rng.uniform(0.12, 0.17) ** 2)
    waves = np.cos(np.pi / 2 * np.outer(x + 1, np.arange(4))) @ rng.normal(0, 0.04, (4, len(_THICKNESS)))
    thickness = _THICKNESS * (1 + waves) * (1 + pit[..., None] * _AT_FOVEA)
    thickness[..., 0] *= 1 + rng.choice([-0.5, 0.5]) * x  # nerve fibres gather towards the disc

    lesions = []
    sides = rng.permutation([-1, 1]) * rng.uniform(0.3, 0.55, 2)
    for kind, lift, width, side, changes in (
        ("drusen", druse, _DRUSE_COLUMNS, sides[0], {6: 1.0, 4: -0.7}),
        ("oedema", oedema, _OEDEMA_COLUMNS, sides[1], {4: 0.8, 2: 0.2}),
    ):
        reach = np.hypot(x - side, y) * columns / min(width, columns / 3)
        for layer, share in changes.items():
            thickness[..., layer] += share * lift * np.cos(np.pi / 2 * np.minimum(reach, 1))
        for number, inside in enumerate(reach < 1, 1):
            if lift and (held := np.flatnonzero(inside) + 1).size:
                lesions.append(Finding(number, int(held[0]), int(held[-1]), kind))

    floor = (
        rows / 2 + 45 + oedema / 2 + rng.uniform(-6, 6) + rng.uniform(-8, 8) * x - rng.uniform(0, 10) * x**2
    )
    above = np.cumsum(np.maximum(thickness, 0.5)[..., ::-1], axis=2)[..., ::-1]
    truth = floor[:, None] - np.pad(above, [(0, 0), (0, 0), (0, 1)])
    scans = np.stack([speckled(each, rows, rng) for each in truth], axis=2)
    labels = np.moveaxis(layer_labels(truth, rows), 0, 2)
    return OctPhantom(
        Image(scans, grid),
        Image(labels, grid, layer_names(NAMES)),
        Tracing(NAMES, truth if slices > 1 else truth[0]),
        lesions,
    )


def speckled(boundaries: Array, rows: int, rng: np.random.Generator) -> Array:
    """A B-scan, from 0 to 255, of eight boundaries (columns, 8), with two vessels' shadows."""
    columns, depth = np.arange(len(boundaries)), np.arange(rows)
    levels = _BRIGHTNESS * rng.uniform(0.92, 1.08, len(_BRIGHTNESS))
    below = np.clip(depth[:, None] - boundaries[:, None] + 0.5, 0, 1)
    tissue = (below @ np.diff(levels)) * np.exp(-np.maximum(depth - boundaries[:, -1:], 0) / 35)
    for vessel in rng.choice(columns, 2):
        tissue *= 1 - 0.45 * np.exp(-(((columns - vessel) / 3) ** 2))[:, None] * below[..., 1]
    clean = gaussian_filter(levels[0] + tissue, 0.7)
    noisy = clean * rng.gamma(20, 1 / 20, clean.shape) + rng.normal(0, 0.03, clean.shape)
    return np.rint(200 * noisy).clip(0, 255).astype(np.float32)
