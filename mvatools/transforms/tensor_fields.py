"""Averaging neighbouring tensors, and carrying a field of them through transforms."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, ResultError, check_choice
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.core.tensors import Tensors, components_of
from mvatools.kernels.separable import correlate, gaussian_taps
from mvatools.transforms import symmetric
from mvatools.transforms.chain import Chain, Transform
from mvatools.transforms.positions import Positions

_PAIRS_AT_ONCE = 2**20
_REACH = 3.0  # sigmas
_MOST_NEIGHBOURS = 10_000
_COVERED = 0.499


@dataclass(frozen=True, eq=False)
class PositiveField:
    """The tensors that a field holds, made positive definite. `given` is packed in stored order."""

    given: Array
    rows: Array

    @classmethod
    def of(cls, tensors: Tensors, role: str = "tensors") -> "PositiveField":
        given, rows = tensors.present()
        values = symmetric.spectra(rows)[0]
        if count := check_positive_definite(values, role):
            warn(f"{count:,} of the {role} are not positive definite; their small eigenvalues were raised.")
            flawed = not_positive(values) & (values[:, 2] > 0)
            rows[flawed] = symmetric.mapped(rows[flawed], symmetric.MEND)
            given[given] = values[:, 2] > 0
            rows = rows[values[:, 2] > 0]
        return cls(given, rows)

    def logarithms(self) -> Array:
        """Seven packed volumes: the components of the logarithm, and 1; all 0 where there is no tensor."""
        volumes = np.zeros((7, *self.given.shape), np.float32)
        volumes[:6, self.given], volumes[6] = symmetric.mapped(self.rows, symmetric.LOG).T, self.given
        return volumes

    def refined(self, means: Array, around: Callable[[slice], tuple[Array, Array]], count: int) -> Array:
        """Affine-invariant means from log-Euclidean ones. `around` gives `count` voxels and weights each."""
        numbers, out = self.given.cumsum() - 1, np.empty_like(means)
        for first in range(0, len(means), step := max(_PAIRS_AT_ONCE // count, 1)):
            voxels, weights = around(part := slice(first, first + step))
            flat = np.ravel_multi_index(tuple(voxels), self.given.shape, mode="clip")
            out[part] = symmetric.affine_invariant_means(
                self.rows, numbers[flat], weights * self.given.ravel()[flat], means[part]
            )[0]
        return out


def not_positive(values: Array) -> Array:
    return values[:, 0] <= symmetric.NOT_POSITIVE * values[:, 2]


def check_positive_definite(values: Array, role: str = "tensors") -> int:
    """How many are not. If most are not, among those with a positive trace, the order is wrong."""
    flawed, likely = not_positive(values), values.sum(axis=1) > values[:, 2] / 2
    if not likely.any() or flawed[likely].mean() > 0.6:
        raise InputError(f"Most of the {role} are not positive definite. Check --tensor-order, and the mask.")
    return int(flawed.sum())


def _exponentials(sums: Array, where: Array) -> Array:
    return symmetric.mapped((sums[:6, where] / sums[6, where]).T, symmetric.EXP)


def smoothed(tensors: Tensors, sigma_voxels: Array, metric: options.TensorMetric) -> Tensors:
    """Gaussian means among the voxels that hold a tensor."""
    check_choice("--metric", metric, options.TensorMetric)
    field = PositiveField.of(tensors)
    taps = [gaussian_taps(sigma, _REACH) for sigma in sigma_voxels[::-1].tolist()]
    means = _exponentials(correlate(field.logarithms(), taps), field.given)
    if metric == "affine-invariant":
        shape = np.array([len(each) for each in taps])
        if shape.prod() > _MOST_NEIGHBOURS:
            raise InputError(
                f"Each mean would be of {shape.prod():,} tensors, over this metric's limit of "
                f"{_MOST_NEIGHBOURS:,}. Use --metric log-euclidean."
            )
        weights = np.einsum("i,j,k->ijk", *taps)
        near = weights > weights.max() * np.exp(-0.5 * (_REACH + 0.5) ** 2)
        offsets, voxels = (np.argwhere(near) - shape // 2).T, np.argwhere(field.given).T
        means = field.refined(
            means, lambda part: (voxels[:, part, None] + offsets[:, None], weights[near]), offsets.shape[1]
        )
    return tensors.holding(field.given, means)


@dataclass(frozen=True)
class MovedTensors:
    tensors: Tensors
    overlap: float  # the share of output voxels that lie inside the source


def apply_to_tensors(
    tensors: Tensors,
    transforms: Transform | Sequence[Transform] = (),
    *,
    like: Image | Tensors | Grid | None = None,
    metric: options.TensorMetric = options.TENSOR_METRIC,
    nearest: bool = False,
) -> MovedTensors:
    """As `apply`, for tensors: they are interpolated in `metric`, and turn with the anatomy."""
    check_choice("--metric", metric, options.TensorMetric)
    chain, source = Chain.of(transforms), Layout.stored(tensors.grid).grid
    grid = chain.output_grid(like.grid if isinstance(like, Tensors) else like)
    target = Layout.stored(grid).grid
    points = chain.move(Positions.of(target))
    if nearest:
        given, rows = tensors.present()
        check_positive_definite(symmetric.spectra(rows)[0])
        flat = np.ravel_multi_index(
            tuple(np.rint(points.indices_in(source)).astype(int)), given.shape, "clip"
        )
        inside = points.sample(given.astype(np.float32), source)[1]
        covered = inside & given.ravel()[flat]
        rows = rows[(given.cumsum() - 1)[flat[covered]]]
    else:
        rows, covered, inside = _interpolated(PositiveField.of(tensors), points, source, metric)
    if chain.steps:
        rows = _reoriented(rows, _jacobians(points, target, covered, chain.start.matrix[:3, :3]))
    result = MovedTensors(
        replace(Tensors.empty(grid), order=tensors.order).holding(covered, rows), inside.mean()
    )
    if not covered.any():
        raise ResultError(
            "The new grid holds none of the tensors. Check the order and direction of the transforms.", result
        )
    return result


def _interpolated(
    field: PositiveField, points: Positions, source: Grid, metric: options.TensorMetric
) -> tuple[Array, Array, Array]:
    """The tensors, the points that have one, and the points inside the source."""
    sums = np.empty((7, *points.shape), np.float32)
    for volume, out in zip(field.logarithms(), sums):
        out[:], inside = points.sample(volume, source)
    covered = inside & (sums[6] > _COVERED)
    rows = _exponentials(sums, covered)
    if metric == "affine-invariant":
        places = points.indices_in(source)[:, covered, None]
        corners = np.array(list(itertools.product((0, 1), repeat=3))).T[:, None]

        def around(part: slice) -> tuple[Array, Array]:
            voxels = np.floor(places[:, part]).astype(int) + corners
            return voxels, (1 - np.abs(voxels - places[:, part])).prod(axis=0)

        rows = field.refined(rows, around, 8)
    return rows, covered, inside


def _jacobians(points: Positions, grid: Grid, where: Array, linear: Array) -> Array:
    """d moving / d fixed, in RAS: (N, 3, 3), or (1, 3, 3) for a linear map."""
    if not points.offsets.size:
        return linear[None]
    rest = points.minus(np.r_[linear @ grid.affine[:3], [[0, 0, 0, 1]]])
    slopes = np.zeros((np.count_nonzero(where), 3, 3), np.float32)
    for axis in np.flatnonzero(grid.extended):
        slopes[:, :, axis] = np.gradient(rest, axis=axis + 1)[:, where].T
    return (slopes.reshape(-1, 3) @ grid.inverse[:3, :3]).reshape(-1, 3, 3) + linear


def _reoriented(rows: Array, jacobians: Array) -> Array:
    """The main axis is carried as a line, and the least as a plane's normal. The eigenvalues stay."""
    values, least, most = symmetric.spectra(rows)
    x, y, z = jacobians.transpose(1, 0, 2)
    lines = most[:, :1] * np.cross(y, z) + most[:, 1:2] * np.cross(z, x) + most[:, 2:] * np.cross(x, y)
    normals = least[:, :1] * x + least[:, 1:2] * y + least[:, 2:] * z
    out = values[:, 1:2] * components_of(np.eye(3, dtype=np.float32))
    for axes, value in ((lines, values[:, 2]), (normals, values[:, 0])):
        scale = (value - values[:, 1]) / (np.square(axes).sum(axis=1) + 1e-30)
        out += scale[:, None] * components_of(axes[:, :, None] * axes[:, None])
    return out
