"""Maps of a tensor field, and its smoothing and resampling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvatools.core import options
from mvatools.core.errors import check_positive
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.tensors import Tensors
from mvatools.filters.resampling import new_grid, smoothing_for
from mvatools.filters.scale_space import check_scale, in_voxels, warn_of_shear
from mvatools.transforms.symmetric import spectra
from mvatools.transforms.tensor_fields import (
    apply_to_tensors,
    check_positive_definite,
    not_positive,
    smoothed,
)


@dataclass(frozen=True)
class TensorMaps:
    """All are 0 where there is no tensor. Diffusivities are in the tensors' unit."""

    fa: Image  # above 1 only where a tensor is not positive definite
    md: Image
    eigenvalues: Image  # three volumes, the largest first
    direction: Image  # three volumes: the main axis, as a unit RAS vector
    voxels: int
    not_positive_definite: int
    median_fa: float
    median_md: float


def tensor_maps(tensors: Tensors, *, check: bool = True) -> TensorMaps:
    """Fractional anisotropy, mean diffusivity, eigenvalues and main direction.

    With `check`, a field that is mostly not positive definite is refused, as its order is likely wrong.
    """
    given, rows = tensors.present()
    values, _, axes = spectra(rows)
    if check:
        check_positive_definite(values)
    relative = values / np.abs(values).max(axis=1, keepdims=True)
    fa, md = np.sqrt(1.5 * relative.var(axis=1) / np.square(relative).mean(axis=1)), values.mean(axis=1)

    def image(found: Array, *names: str) -> Image:
        volumes = np.zeros((*found.shape[1:], *given.shape), np.float32)
        volumes[..., given] = found.T
        return Image(volumes.T, tensors.grid, volume_names=names or None)

    return TensorMaps(
        image(fa),
        image(md),
        image(values[:, ::-1], "largest", "middle", "least"),
        image(axes, "R", "A", "S"),
        len(rows),
        int(not_positive(values).sum()),
        float(np.median(fa)),
        float(np.median(md)),
    )


def tensor_smooth(
    tensors: Tensors, *, scale_mm: float | None = None, metric: options.TensorMetric = options.TENSOR_METRIC
) -> Tensors:
    """Replace each tensor by the Frechet mean of its neighbours, under a Gaussian of sigma `scale_mm`."""
    grid = tensors.grid
    scale_mm = default_scale_mm(grid) if scale_mm is None else scale_mm
    check_positive("--scale", scale_mm)
    check_scale("--scale", scale_mm, grid)
    warn_of_shear(grid)
    return smoothed(tensors, in_voxels(scale_mm, grid) * grid.per_voxel, metric)


def default_scale_mm(grid: Grid) -> float:
    return round(options.TENSOR_SCALE_VOXELS * grid.finest_mm, 4)


def tensor_resample(
    tensors: Tensors,
    *,
    spacing_mm: float | Sequence[float] | None = None,
    like: Image | Tensors | Grid | None = None,
    metric: options.TensorMetric = options.TENSOR_METRIC,
) -> Tensors:
    """Resample to `spacing_mm`, or onto `like`. An axis that becomes coarser is smoothed first."""
    grid = new_grid(tensors.grid, spacing_mm, like.grid if isinstance(like, Tensors) else like)
    if (sigmas := smoothing_for(tensors.grid, grid)[1]).any():
        tensors = smoothed(tensors, sigmas, metric)
    return apply_to_tensors(tensors, like=grid, metric=metric).tensors
