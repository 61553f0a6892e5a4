"""Directions in tissue, as tensors on a model's grid."""

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.messages import warn
from mvatools.core.tensors import Tensors, components_of, matrices_of, transformed
from mvatools.transforms.resample import resample

ROUND = components_of(np.eye(3, dtype=np.float32))
MOST_ANISOTROPY = 25.0  # the largest eigenvalue over the smallest
_LEAST_COVER = 0.1


def _eigensystems(tensors: Tensors) -> tuple[Array, Array, Array]:
    """Which voxels hold a tensor, and their rising eigenvalues and eigenvectors."""
    components = tensors.components
    given = np.isfinite(components).all(axis=3) & (components[..., [0, 2, 5]].sum(axis=3) > 0)
    if not given.any():
        raise InputError("No tensor has a positive trace. Check the file, and --tensor-order.")
    values, vectors = np.linalg.eigh(matrices_of(components[given]))
    if (flawed := np.mean(values[:, 0] < -1e-4 * values[:, 2])) > 0.5:
        raise InputError(f"{flawed:.0%} of the tensors are not positive definite. Check --tensor-order.")
    if flawed:
        warn(f"{flawed:.1%} of the tensors are not positive definite; their small eigenvalues were raised.")
    return given, values, vectors


def _field(given: Array, matrices: Array, grid: Grid) -> Tensors:
    components = np.zeros((*given.shape, 6), np.float32, order="F")
    components[given] = components_of(matrices)
    return Tensors(components, grid)


def tensor_shapes(tensors: Tensors, power: float) -> Tensors:
    """Tensors of mean eigenvalue 1, whose eigenvalues were raised to a power. Missing ones are 0."""
    given, values, vectors = _eigensystems(tensors)
    values = np.maximum((values / values[:, 2:]).clip(1e-6) ** power, 1 / MOST_ANISOTROPY)
    values /= values.mean(axis=1, keepdims=True)
    return _field(given, np.einsum("nik,nk,njk->nij", vectors, values, vectors), tensors.grid)


def fibre_axes(fibres: Image | Tensors) -> Tensors:
    """f f' for each unit fibre f: a RAS vector, or a tensor's main axis. So its sign does not matter."""
    if isinstance(fibres, Tensors):
        given, _, vectors = _eigensystems(fibres)
        axes = vectors[..., 2]
    elif fibres.data.shape[3:] == (3,):
        lengths = np.linalg.norm(fibres.data, axis=3)
        given = np.isfinite(lengths) & (lengths > 0)
        axes = fibres.data[given] / lengths[given, None]
    else:
        raise InputError("Fibres are three volumes of a direction's components, or tensors.")
    return _field(given, axes[:, :, None] * axes[:, None], fibres.grid)


def sampled(field: Tensors, grid: Grid, inside: Array, needed: Array, role: str) -> tuple[Array, Array]:
    """The tensors (N, 6) at the voxels `inside` a packed grid, scaled to a trace of 1, and which exist."""
    source = Image(field.components, field.grid)
    turned = Grid(grid.shape[::-1], grid.affine[:, [2, 1, 0, 3]])
    found = np.stack(
        [resample(each, [], turned, "linear", 0.0).image.data.T[inside] for each in source.volumes()], 1
    )
    traces = found[:, [0, 2, 5]].sum(axis=1)
    exist = traces > 0.05
    cover = float(exist[needed[inside]].mean()) if needed[inside].any() else 1.0
    if cover < _LEAST_COVER:
        raise InputError(
            f"The {role} cover {cover:.0%} of the tissue in world space. "
            "Check both with 'mva info', and register them first."
        )
    if cover < 0.99:
        warn(f"The {role} miss {1 - cover:.0%} of the tissue, which was taken as isotropic.")
    return np.where(exist[:, None], found / np.maximum(traces, 0.05)[:, None], ROUND / 3), exist


def in_voxels(tensors: Array, grid: Grid) -> Array:
    """RAS tensors in a grid's voxel units. In a slice, only their part in its plane is kept."""
    turned = transformed(tensors, grid.inverse[:3, :3])
    return turned * components_of(np.outer(grid.extended, grid.extended) | np.eye(3, dtype=bool))
