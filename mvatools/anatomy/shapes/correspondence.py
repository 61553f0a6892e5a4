"""Corresponding points from masks: one outline is bent smoothly onto the boundary of each."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from mvatools.anatomy.shapes.outlines import Outline, Space
from mvatools.anatomy.shapes.statistics import procrustes_mean
from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid, scale_and_shift
from mvatools.core.image import Image
from mvatools.core.intensity import bounding_box
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.core.rotations import nearest_rotation
from mvatools.core.threads import map_threads
from mvatools.filters.regions import Regions, filled, largest
from mvatools.kernels.separable import gaussian, resize
from mvatools.segmentation.contours.meshing import TAUBIN, isosurface, smooth

_MOST_BOUNDARY_POINTS = 4000
_FACING = 0.25  # radii: the length at which normals count beside positions
_WIDTHS = (1.5, 0.7, 0.35, 0.18)  # radii: of the Gaussians that make up a deformation
_STIFFNESSES = np.geomspace(1, 2e-4, 14)
_MOST_FUNCTIONS = 120
_SLIDING = 0.15
_CLEARLY_BETTER = 0.65


@dataclass(frozen=True, eq=False)
class Body:
    """One structure of one example: its voxels, packed and cropped with a margin."""

    voxels: Array
    grid: Grid
    space: Space

    @classmethod
    def of(cls, inside: Array, grid: Grid, space: Space, role: str) -> "Body":
        """The largest part of a mask, without its holes."""
        layout = Layout.of(Image(inside, grid))
        packed = layout.pack(inside, bool)
        box, margins = bounding_box(packed), 2 * layout.grid.extended
        whole = np.pad(packed[box], np.c_[margins, margins])
        regions = Regions.of(whole)
        body = regions.paint(np.arange(len(regions.values)) == (regions.sizes() * regions.values).argmax())
        voxels = filled(body)
        if np.count_nonzero(voxels) < 3 ** len(space.axes):
            raise InputError(f"The {role} has under {3 ** len(space.axes)} voxels, too few for a shape.")
        if (lost := 1 - np.count_nonzero(body) / np.count_nonzero(whole)) > 0.2:
            raise InputError(
                f"The {role} is in several parts, and a structure must be one. Give each part its own "
                "number, as 'mva morph components' does, and name each with --label."
            )
        if lost > 0.02 or np.count_nonzero(voxels) > 1.02 * np.count_nonzero(body):
            warn(f"The {role} has holes or stray parts; its outer boundary was used.")
        affine = layout.grid.cropped(box).affine @ scale_and_shift(shift=-margins)
        return cls(voxels, Grid(voxels.shape, affine), space)

    def _traced(self, values: Array, grid: Grid) -> tuple[Array, Outline]:
        if grid.is_slice:
            from skimage.measure import find_contours

            pixels = max(find_contours(values[0], 0.5), key=len)[:-1]
            points = self.space.of_ras(grid.to_world(np.pad(pixels, [(0, 0), (1, 0)])))
            return points, Outline.loop(points)
        found = isosurface(values, 0.5)
        found = found.moved(smooth(found.ras, found.edges(), TAUBIN * 4, 0.5)).mapped(grid.affine)
        return found.ras, Outline(found.triangles, np.zeros(len(found.ras), np.int64))

    @cached_property
    def boundary(self) -> tuple[Array, Array]:
        """Points on it, and their normals."""
        points, outline = self._traced(self.voxels, self.grid)
        normals = outline.blurred(outline.normals(points), 3)
        some = np.random.default_rng(0).permutation(len(points))[:_MOST_BOUNDARY_POINTS]
        return points[some], normals[some] / (np.linalg.norm(normals[some], axis=1, keepdims=True) + 1e-9)

    def outlined(self, count: int) -> tuple[Array, Outline]:
        """About `count` points, evenly spread."""
        points, outline = self._traced(self.voxels, self.grid)
        if self.grid.is_slice:
            closed = np.r_[points, points[:1]]
            along = np.r_[0, np.linalg.norm(np.diff(closed, axis=0), axis=1).cumsum()]
            places = np.linspace(0, along[-1], count, endpoint=False)
            points = np.stack([np.interp(places, along, each) for each in closed.T], axis=1)
            return points, Outline.loop(points)
        corners = points[outline.cells]
        area = np.linalg.norm(np.cross(*(corners[:, 1:] - corners[:, :1]).swapaxes(0, 1)), axis=1).sum() / 2
        extent = self.grid.spacing_mm * self.grid.shape
        shape = np.ceil((extent / np.sqrt(1.4 * area / count)).round(2)).astype(int).clip(3).tolist()
        coarse = gaussian(resize(self.voxels, shape, box=True), 0.5)
        level = min(0.4, 0.6 * float(coarse.max()))
        coarse = np.where(filled(largest(coarse > level)) == (coarse > level), coarse, 2 * level - coarse)
        return self._traced(coarse * 0.5 / level, self.grid.resized(shape))

    def dice(self, points: Array, outline: Outline) -> float:
        found = outline.inside(self.space.to_ras(points), self.grid, 0)
        return 2 * float((found & self.voxels).sum() / (found.sum() + self.voxels.sum()))


def corresponding(examples: Sequence[Sequence[Body]], count: int) -> tuple[Array, Outline, list[float]]:
    """The points (examples, N, axes), their outline, and each example's least Dice with its masks."""
    spreads = np.array([np.log(_moments(np.concatenate(_clouds(each)))[1]) for each in examples])
    typical = examples[np.square(spreads - np.median(spreads, axis=0)).sum(axis=1).round(5).argmin()]
    firsts, pieces = zip(*(body.outlined(count) for body in typical))
    outline, template = Outline.joined(list(pieces)), np.concatenate(firsts)
    for _ in range(2):  # the second time from the mean, so that the first outline leaves little trace
        shapes = np.array(map_threads(Template(template, outline).bent_onto, examples))
        template = procrustes_mean(shapes, "pca")
        if template.shape[1] == 3:  # smooth out creases, without shrinking
            template = 2 * outline.blurred(template, 2) - outline.blurred(template, 4)
    dices = [
        min(body.dice(shape[outline.parts == part], pieces[part]) for part, body in enumerate(bodies))
        for shape, bodies in zip(shapes, examples)
    ]
    return shapes, outline, dices


def _clouds(bodies: Sequence[Body]) -> list[Array]:
    return [body.boundary[0] for body in bodies]


def _moments(points: Array) -> tuple[Array, Array, Array]:
    """The centre, and the rising deviations along the principal axes, which are the columns."""
    variances, axes = np.linalg.eigh(np.cov(points.T, bias=True))
    return points.mean(axis=0), np.sqrt(variances.clip(1e-12)), axes


class Template:
    """An outline of unit radius, with the smooth functions by which each of its structures may bend."""

    def __init__(self, points: Array, outline: Outline) -> None:
        centre, spreads, _ = _moments(points)
        self._points, self._outline = (points - centre) / np.linalg.norm(spreads), outline
        self._members = [np.flatnonzero(outline.parts == part) for part in range(outline.parts.max() + 1)]
        self._functions = [_smooth_functions(self._points[each]) for each in self._members]

    def bent_onto(self, bodies: Sequence[Body]) -> Array:
        centre, spreads, axes = _moments(np.concatenate(_clouds(bodies)))
        radius = float(np.linalg.norm(spreads))
        targets = [
            np.c_[(each - centre) / radius, _FACING * normals]
            for each, normals in (b.boundary for b in bodies)
        ]
        trees = [cKDTree(each) for each in targets]
        start = self._posed(trees, axes)
        points, size = start.copy(), len(centre)
        for stiffness in _STIFFNESSES:
            normals = self._outline.normals(points)
            for members, functions, tree in zip(self._members, self._functions, trees):
                pulls, weights = _pulls(points[members], normals[members], tree)
                wanted = points[members] + pulls - start[members]
                weighted = functions.T * (weights / weights.sum())
                amounts = np.linalg.solve(
                    weighted @ functions + 0.03 * stiffness * np.eye(len(weighted)), weighted @ wanted
                )
                points[members] = start[members] + functions @ amounts
        normals = self._outline.normals(points)
        for members, tree in zip(self._members, trees):
            near = tree.data[
                tree.query(np.c_[points[members], _FACING * normals[members]], 3)[1], :size
            ].mean(axis=1)
            points[members] += normals[members] * ((near - points[members]) * normals[members]).sum(
                axis=1, keepdims=True
            )
        return points * radius + centre

    def _posed(self, trees: list[cKDTree], axes: Array) -> Array:
        """It keeps its direction in the world, unless one along the principal axes fits far better."""
        size, own = len(axes), _moments(self._points)[2]
        turns = [own * signs @ axes.T for signs in itertools.product((1, -1), repeat=size)]
        normals, found = self._outline.normals(self._points), []
        few = [each[:: 1 + len(each) // 100] for each in self._members]
        some = np.concatenate(few)
        for turn in [np.eye(size), *(each for each in turns if np.linalg.det(each) > 0)]:
            points = self._points @ turn
            for _ in range(8):
                pulls = [
                    _pulls(points[each], normals[each] @ turn, tree, 300) for each, tree in zip(few, trees)
                ]
                wanted = points[some] + np.concatenate([each[0] for each in pulls])
                turn = nearest_rotation(self._points[some].T @ (wanted - wanted.mean(axis=0)))
                points = (self._points - self._points[some].mean(axis=0)) @ turn + wanted.mean(axis=0)
            oriented = np.c_[points, _FACING * normals @ turn]
            gaps = [tree.query(oriented[each])[0].mean() for each, tree in zip(self._members, trees)]
            found.append((np.mean(gaps), points))
        errors = np.array([error for error, _ in found])
        errors[0] *= _CLEARLY_BETTER
        return found[errors.argmin()][1]


def _smooth_functions(points: Array) -> Array:
    """The leading terms (points, K) of a Gaussian process with several widths."""
    knots = points[:: 1 + len(points) // 800]
    squares = np.square(points[:, None] - knots).sum(axis=2)
    kernel = np.sum([width**2 * np.exp(-0.5 * squares / width**2) for width in _WIDTHS], axis=0)
    values, vectors = np.linalg.eigh(kernel[:: 1 + len(points) // 800])
    kept = np.flatnonzero(values > 1e-7 * values[-1])[-_MOST_FUNCTIONS:]
    return kernel @ vectors[:, kept] / np.sqrt(values[kept])


def _pulls(points: Array, normals: Array, target: cKDTree, most: int = 1200) -> tuple[Array, Array]:
    """Each point is drawn to its nearest on the target, and by those to which it is the nearest.

    Returns the mean pull on each, and its weight.
    """
    own, size, others = np.c_[points, _FACING * normals], points.shape[1], target.data[:most]
    partners, chosen = target.query(own)[1], cKDTree(own).query(others)[1]
    owners = np.r_[np.arange(len(points)), chosen]
    partners = np.r_[target.data[partners], others]
    gaps, facing = partners[:, :size] - points[owners], partners[:, size:] / _FACING
    across = facing * (gaps * facing).sum(axis=1, keepdims=True)
    gaps = across + (gaps - across) * np.r_[np.full(len(points), _SLIDING), np.ones(len(others))][:, None]
    shares = np.r_[np.ones(len(points)), np.full(len(others), len(points) / len(others))]
    weights = np.bincount(owners, shares)
    pulls = np.stack([np.bincount(owners, shares * each) for each in gaps.T], axis=1) / weights[:, None]
    return pulls, weights
