"""Means and spreads of transforms, tensors, warps and images, each in its own geometry."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_choice
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.labels import looks_like_labels
from mvatools.core.layout import reorient
from mvatools.core.tensors import Tensors
from mvatools.kernels.interpolate import placement, positions
from mvatools.transforms import symmetric
from mvatools.transforms.determinant import determinants
from mvatools.transforms.flows import exponential, logarithm
from mvatools.transforms.linear import Linear
from mvatools.transforms.regrid import onto_grid
from mvatools.transforms.tensor_fields import PositiveField, apply_to_tensors
from mvatools.transforms.warp import Warp

Member = Linear | Warp | Tensors | Image
_OTHER_UNITS = 200
_KINDS = {Linear: "linear transform", Warp: "warp", Tensors: "tensor image", Image: "image"}


@dataclass(frozen=True)
class Mean:
    """Spreads are root mean square distances from the mean."""

    mean: Any  # of the members' own type
    kind: str
    count: int
    spread: float  # in degrees; for a field, over its voxels, in the unit of `spread_map`
    spread_map: Image | None = None  # mm for warps, the metric's distance for tensors
    velocity: Warp | None = None
    # For linear transforms: how far each turns from the mean, and moves the point from where the mean does.
    turns_degrees: list[float] = field(default_factory=list)
    shifts_mm: list[float] = field(default_factory=list)
    spread_mm: float | None = None


@one_blas_thread()
def mean(
    members: Iterable[Member],
    *,
    weights: Sequence[float] | None = None,
    metric: options.TensorMetric = options.TENSOR_METRIC,
    total: bool = False,
    point: ArrayLike = (0, 0, 0),
) -> Mean:
    """The mean of linear transforms, warps, tensor images or images. Fields are taken one at a time.

    Warps are averaged through their velocities, without their linear starts unless `total`. `metric` is
    for tensors. `point` is where, in the fixed space, the spread of linear transforms is measured.
    """
    check_choice("--metric", metric, options.TensorMetric)
    if weights is not None and not (
        np.isfinite(weights).all() and min(weights, default=0) >= 0 < sum(weights)
    ):
        raise InputError("--weights must be 0 or more, and not all 0.")
    rest = _weighted(members, weights)
    pairs = chain([first := next(rest)], rest)
    if isinstance(first[0], Linear):
        return _of_linear(list(pairs), point)
    if isinstance(first[0], Warp):
        return _of_warps(pairs, first[0].grid, total)
    if isinstance(first[0], Tensors):
        return _of_tensors(pairs, first[0], metric)
    return _of_images(pairs, first[0].grid)


def _weighted(members: Iterable[Member], weights: Sequence[float] | None) -> Iterator[tuple[Any, float]]:
    count, kinds = 0, []
    for count, member in enumerate(members, 1):
        if type(member) not in _KINDS:
            raise InputError(
                f"Input {count} is no single transform, tensor image or image. "
                "Join a chain with 'mva transform compose'; for shapes, use 'mva shape train'."
            )
        kinds.append(_KINDS[type(member)])
        if kinds[-1] != kinds[0]:
            raise InputError(f"Inputs 1 and {count} are of different kinds: {kinds[0]} and {kinds[-1]}.")
        if weights is not None and count > len(weights):
            break
        yield member, 1.0 if weights is None else weights[count - 1] / max(weights)
    if not count or (weights is not None and count != len(weights)):
        raise InputError("Give one input or more, and if there are --weights, one for each.")


def _of_linear(pairs: list[tuple[Linear, float]], point: ArrayLike) -> Mean:
    from mvatools.anatomy.means_of_linear import linear_mean, turns_from

    transforms, weights = [each for each, _ in pairs], np.array([each for _, each in pairs])
    found = linear_mean(transforms, weights := weights / weights.sum())
    turns = turns_from(found, transforms)
    shifts = np.linalg.norm([each.map(point) - found.map(point) for each in transforms], axis=1)
    degrees, mm = (float(np.sqrt(weights @ each**2)) for each in (turns, shifts))
    return Mean(found, _KINDS[Linear], len(pairs), degrees, None, None, turns.tolist(), shifts.tolist(), mm)


class _Running:
    """The weighted mean and variance of packed vectors (components, ...), by West's update."""

    def __init__(self, grid: Grid, scales: Array) -> None:
        shape, self._grid, self._scales, self.count = grid.shape3[::-1], grid, scales, 0
        self.mean = np.zeros((len(scales), *shape), np.float32)
        self.weight, self.squares = np.zeros(shape, np.float32), np.zeros(shape, np.float32)

    def add(self, vectors: Array, weight: Array | float) -> None:
        self.count += 1
        self.weight += weight
        share = weight / np.maximum(self.weight, np.float32(1e-30))
        for mean, values, scale in zip(self.mean, vectors, self._scales.tolist()):
            gap = values - mean
            mean += share * gap
            self.squares += scale * weight * (1 - share) * gap * gap

    def result(self, found: Member, where: Array) -> Mean:
        variances = np.where(where, self.squares / np.maximum(self.weight, np.float32(1e-30)), np.float32(0))
        spread = float(np.sqrt(variances.sum(dtype=np.float64) / max(np.count_nonzero(where), 1)))
        return Mean(found, _KINDS[type(found)], self.count, spread, Image(np.sqrt(variances).T, self._grid))


def _of_images(pairs: Iterable[tuple[Image, float]], grid: Grid) -> Mean:
    running = _Running(grid, np.ones(1))
    for number, (image, weight) in enumerate(pairs, 1):
        if image.is_series:
            raise InputError(f"Input {number} is a 4D series. If it holds tensors, give --tensor-order.")
        if looks_like_labels(image) and len(np.setdiff1d(image.data, [0])) > 1:
            raise InputError(f"Input {number} is a label map, whose numbers have no mean; use 'mva fuse'.")
        plain = Image(image.data.astype(np.float32), image.grid)
        values = np.atleast_3d(onto_grid(plain, grid, f"input {number}", np.nan).data).T
        known = np.isfinite(values)
        running.add(np.where(known, values, 0)[None], known * np.float32(weight))
    return running.result(
        Image(np.where(running.weight > 0, running.mean[0], np.nan).T, grid), running.weight > 0
    )


def _of_tensors(pairs: Iterable[tuple[Tensors, float]], first: Tensors, metric: options.TensorMetric) -> Mean:
    running, kept, whole = _Running(first.grid, symmetric.TIMES_IN_MATRIX), [], 0.0
    sizes: list[float] = []
    for number, (tensors, weight) in enumerate(pairs, 1):
        if not tensors.grid.matches(first.grid):
            onto_grid(Image(tensors.components[..., 0], tensors.grid), first.grid, f"input {number}")
            tensors = apply_to_tensors(tensors, like=first, metric=metric).tensors
        positive = PositiveField.of(tensors, f"tensors of input {number}")
        sizes.append(float(np.median(np.abs(positive.rows).max(axis=1))))
        if not 1 / _OTHER_UNITS < sizes[-1] / sizes[0] < _OTHER_UNITS:
            raise InputError(
                f"The tensors of input {number} are {sizes[-1] / sizes[0]:.3g} times the first's. "
                "Give all in one unit."
            )
        running.add(positive.logarithms()[:6], positive.given * np.float32(weight))
        kept += [(positive, weight)] * (metric == "affine-invariant")
        whole += weight
    where = running.weight > 0.499 * whole
    if not where.any():
        raise ResultError("No voxel has a tensor in half of the inputs. Register them, and use 'mva apply'.")
    rows = symmetric.mapped(running.mean[:, where].T, symmetric.EXP)
    if kept:
        firsts = np.cumsum([0] + [len(each.rows) for each, _ in kept])
        members = [(each.given.cumsum() - 1)[where.ravel()] + at for (each, _), at in zip(kept, firsts)]
        shares = [each.given[where] * weight for each, weight in kept]
        table = np.concatenate([each.rows for each, _ in kept])
        rows, variances = symmetric.affine_invariant_means(
            table, np.stack(members, 1), np.stack(shares, 1), rows
        )
        running.squares[where] = variances * running.weight[where]
    return running.result(first.holding(where, rows), where)


def _turned(matrix: Array, vectors: Array) -> Array:
    return positions(placement(np.zeros((4, 4)), matrix), np.ascontiguousarray(vectors), vectors.shape[1:])


def _of_warps(pairs: Iterable[tuple[Warp, float]], grid: Grid, total: bool) -> Mean:
    running, starts = _Running(grid, np.ones(3)), []
    to_world = grid.affine[:3, 2::-1]
    to_voxels = np.linalg.inv(to_world)
    for number, (warp, weight) in enumerate(pairs, 1):
        stored = reorient(Image(warp.displacement, warp.grid), grid.orientation)
        if not stored.grid.matches(grid):
            raise InputError(
                f"Warps 1 and {number} lie on different grids. A mean needs one fixed image for all; "
                "'mva transform convert --like' changes a warp's grid."
            )
        warp = replace(warp, displacement=stored.data, grid=grid)
        velocity = warp.displacement.T
        if warp.is_velocity and total:
            raise InputError(f"Input {number} is a velocity, which holds no linear start; leave out --total.")
        if not warp.is_velocity:
            velocity = _turned(to_world, logarithm(warp.shifts()))
        running.add(velocity, weight)
        starts.append((warp.start, weight))
    still = Linear(planar=all(start.planar for start, _ in starts))
    start = _of_linear(starts, grid.centre_ras).mean if total else still
    shifts = exponential(_turned(to_voxels, running.mean))
    result = running.result(Warp.of_shifts(shifts, grid, start), running.weight > 0)
    result = replace(result, velocity=Warp(running.mean.T, grid, still, is_velocity=True))
    if (folded := np.mean(determinants(shifts, np.eye(3)) <= 0)) > 1e-3:
        raise ResultError(
            f"The mean folds in {folded:.1%} of the voxels. Check each with 'mva jacobian'.", result
        )
    return result
