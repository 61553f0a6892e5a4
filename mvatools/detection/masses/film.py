"""A mammogram at the working resolution, with its breast and its pectoral muscle."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid, describe_shape
from mvatools.core.image import Image
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.detection.checks import check_kind
from mvatools.detection.masses.pectoral import find_muscle
from mvatools.detection.masses.planes import PIXEL_MM, blur, depth_mm
from mvatools.filters.scale_space import require_intensities
from mvatools.kernels.separable import finite_values, resize

_SIDES_MM = (40, 600)
_COARSEST_MM = 1.0
_AIR = 0.08  # of the range of values
_NECK_MM = 4.0  # labels and tape that touch the breast by less than twice this are cut off
_LEAST_BREAST_MM2 = 1000
_OTHER_BREAST_MM = (30, 70)  # the least width and length; a label or tape is smaller
_SKIN_MM, _MUSCLE_EDGE_MM, _WALL_MM = 3.0, 2.0, 8.0
_BESIDE_MM = 8.0
_BORDER = 4  # pixels
_THINNING_MM = 20
_THINNING_SHARE = 0.5  # of the fall towards the skin; the rest is the gland giving way to fat


@dataclass(frozen=True, eq=False)
class Film:
    """Planes of `PIXEL_MM` pixels, in an axis order that does not depend on how the image was stored."""

    layout: Layout
    tissue: Array  # air is 0 and the brightest tissue 1, before the skin's thinning and the muscle are evened
    breast: Array
    muscle: Array
    usable: Array  # the breast, less its skin, the film's border and the muscle's edge

    @property
    def breast_mm2(self) -> int:
        return round(np.count_nonzero(self.breast) * PIXEL_MM**2)

    @property
    def muscle_mm2(self) -> int:
        return round(np.count_nonzero(self.muscle) * PIXEL_MM**2)

    @property
    def grid(self) -> Grid:
        return self.layout.grid.resized((1, *self.tissue.shape))

    def to_image(self, places: Array) -> Array:
        """The image's (column, row) of places in the planes."""
        own = np.stack([np.zeros(places.shape), places.real, places.imag], axis=-1)
        return self.layout.source.to_index(self.grid.to_world(own))[..., self.layout.source.extended]

    def on_image(self, plane: Array) -> Array:
        """A plane of labels on the image's grid."""
        nearest = [
            ((np.arange(size) + 0.5) * own / size).astype(int)
            for size, own in zip(self.layout.grid.shape[1:], plane.shape)
        ]
        return self.layout.unpack(plane[np.ix_(*nearest)][None])


def pixel_mm(grid: Grid) -> float:
    """The unit of radii in tables."""
    return float(np.sqrt(grid.spacing_mm[grid.extended].prod()))


def prepare(image: Image) -> Film:
    _check(image)
    layout = Layout.of(image)
    values, _ = finite_values(layout.pack(image.data), "mammogram")
    sides_mm = (layout.grid.spacing_mm * layout.grid.shape)[1:]
    plane = _levelled(resize(values, (1, *np.rint((sides_mm / PIXEL_MM).round(2)).astype(int)))[0])
    first, *others = _breasts(plane)
    film = _evened(layout, plane, first)
    if others:
        warn(f"The image holds {1 + len(others)} breasts. All were searched, and they share the marks.")
    for breast in others:
        own, nearer = _evened(layout, plane, breast), depth_mm(~breast) < depth_mm(~film.breast)
        tissue = np.where(nearer, own.tissue, film.tissue)
        film = Film(layout, tissue, film.breast | breast, film.muscle | own.muscle, film.usable | own.usable)
    return film


def _evened(layout: Layout, plane: Array, breast: Array) -> Film:
    plane = plane / np.percentile(plane[breast], 99)
    turns, wall = _chest_wall(plane, breast)
    border = np.pad(np.zeros(np.subtract(plane.shape, 2 * _BORDER), bool), _BORDER, constant_values=True)
    np.rot90(border, turns)[:, : wall + _BORDER] = True
    skin_depth = depth_mm(breast | border)
    usable = (skin_depth > _SKIN_MM) & ~border
    if usable.sum() * PIXEL_MM**2 < _LEAST_BREAST_MM2:
        raise _no_breast()
    muscle = np.zeros_like(breast)
    turned = [np.rot90(each, turns)[:, wall:] for each in (plane, breast, usable, muscle)]
    turned[3][:] = find_muscle(*turned[:3])
    plane += _thinning(plane, skin_depth, breast & ~muscle & ~border)
    if muscle.any():
        usable &= np.maximum(depth_mm(muscle), beyond := depth_mm(~muscle)) > _MUSCLE_EDGE_MM
        plane -= _shadow(plane, muscle & usable, usable & ~muscle & (beyond < _BESIDE_MM)) * muscle
    return Film(layout, plane, breast, muscle, usable)


def _shadow(plane: Array, muscle: Array, beside: Array) -> Array:
    """The muscle's own brightness: a plane through it, over the level of the tissue beside it."""
    if not (muscle.any() and beside.any()):
        return np.zeros_like(plane)
    terms = np.stack([np.ones(plane.shape), *np.indices(plane.shape)], axis=-1)
    return terms @ np.linalg.lstsq(terms[muscle], plane[muscle])[0] - np.median(plane[beside])


def _check(image: Image) -> None:
    check_kind("mammogram", image, Image)
    image.require_single("mammogram")
    require_intensities(image, "the search for masses")
    grid = image.grid
    if grid.extended.sum() != 2:
        raise InputError(f"A mammogram is one 2D image, and this has {describe_shape(grid.shape)} voxels.")
    if not grid.spacing_known:
        raise InputError("The mammogram states no pixel size; give --pixel-size MM (0.2 for mini-MIAS).")
    spacing, sides = grid.spacing_mm[grid.extended], (grid.spacing_mm * grid.shape3)[grid.extended]
    if sides.min() < _SIDES_MM[0] or sides.max() > _SIDES_MM[1] or spacing.max().round(4) > _COARSEST_MM:
        raise InputError(
            f"The mammogram is {sides[0]:.4g} by {sides[1]:.4g} mm, in pixels of {spacing.max():.3g} mm. Its "
            f"sides must be {_SIDES_MM[0]} to {_SIDES_MM[1]} mm and its pixels at most {_COARSEST_MM:g} mm; "
            "check the pixel size."
        )


def _no_breast() -> InputError:
    return InputError("No breast was found in the mammogram; check the image and its pixel size.")


def _levelled(plane: Array) -> Array:
    """From 0 to about 1, with air dark. Air is the end of the range at which most pixels lie."""
    low, high = np.percentile(plane, [1, 99]).tolist()
    if not high - low > 1e-5 * abs(high):
        raise _no_breast()
    plane = (plane - low) / (high - low)
    dark, bright = np.mean(plane < _AIR), np.mean(plane > 1 - _AIR)
    if bright > max(0.15, 1.5 * dark):
        warn("The air around the breast is bright, so the mammogram was taken as a negative and inverted.")
        return 1 - plane
    return plane


def _breasts(plane: Array) -> list[Array]:
    """The largest bright region, and any other of a breast's size."""
    bright = blur(plane, 0.8) > _AIR
    depth = depth_mm(bright)
    parts, count = ndimage.label(depth > _NECK_MM)
    if not count:
        raise _no_breast()
    chosen = [1 + int(np.argmax(np.bincount(parts.ravel())[1:]))]
    for label, box in enumerate(ndimage.find_objects(parts), 1):
        inside = parts[box] == label
        sides = 2 * depth[box][inside].max(), max(inside.shape) * PIXEL_MM + 2 * _NECK_MM
        if label != chosen[0] and np.greater(sides, _OTHER_BREAST_MM).all():
            chosen.append(label)
    return [
        ndimage.binary_fill_holes(bright & (depth_mm(parts != each) <= 1.5 * _NECK_MM)) for each in chosen
    ]


def _chest_wall(plane: Array, breast: Array) -> tuple[int, int]:
    """The quarter turns that bring the chest wall to the left, and its column there.

    It is the side from which the breast's brightness rises most at once; the skin rises slowly.
    """
    sums = [np.rot90(plane * breast, turns).sum(axis=0) for turns in range(4)]
    firsts = [int(np.argmax(each > 0)) for each in sums]
    near = [each[first : first + round(_WALL_MM / PIXEL_MM)] for each, first in zip(sums, firsts)]
    turns = int(np.argmax([each.sum() for each in near]))
    return turns, firsts[turns] + int(np.argmax(near[turns] > 0.8 * near[turns].max()))


def _thinning(plane: Array, skin_depth: Array, gland: Array) -> Array:
    """What the breast loses in brightness as it thins towards the skin, by the median at each depth."""
    rings = np.where(gland, np.minimum(skin_depth, _THINNING_MM + 1).astype(int) + 1, 0)
    present = np.unique(rings[gland & (skin_depth <= _THINNING_MM)])
    if not present.size:
        return np.zeros_like(plane)
    levels = np.maximum.accumulate([np.median(plane[rings == ring]) for ring in present])
    return blur(np.interp(skin_depth, present - 0.5, _THINNING_SHARE * (levels[-1] - levels)), 1.0)
