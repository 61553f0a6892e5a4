"""Jacobian determinants of warps."""

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.layout import Layout
from mvatools.core.messages import warn
from mvatools.kernels.jit import D2, F3, F4, f32, kernel, unsigned
from mvatools.transforms.warp import Warp


def jacobian(warp: Warp, *, log: bool = False, total: bool = False) -> Image:
    """Map the local change of volume. Above 1 means larger in the moving image; 0 or less is a fold.

    The warp's linear start is left out unless `total`. With `log`, folds are NaN.
    """
    if not isinstance(warp, Warp):
        raise InputError("A Jacobian map needs a displacement field, not a linear transform.")
    axes = warp.packed_grid.affine[:3, :3].copy()
    scale = np.linalg.det(axes) * (1 if total else np.linalg.det(warp.start.matrix))
    # A single slice has no derivative across it; there the linear start alone acts.
    across = ~warp.packed_grid.extended
    axes[:, across] = warp.start.matrix[:3, :3] @ axes[:, across]
    values = determinants(warp.displacement.T, axes, 1 / scale)
    if log:
        folded = values <= 0
        if folded.any():
            warn(f"The warp folds at {np.count_nonzero(folded):,} voxels, where the logarithm is NaN.")
        values = np.log(np.where(folded, f32(np.nan), values))
    return Image(Layout.stored(warp.grid).unpack(values), warp.grid)


def determinants(vectors: Array, axes: Array, scale: float = 1.0, out: Array | None = None) -> Array:
    """scale * det(axes + d vectors / d index), by central differences, one-sided at the border."""
    out = np.empty(vectors.shape[1:], np.float32) if out is None else out
    _determinants(out.shape[0] * out.shape[1], vectors, np.ascontiguousarray(axes), scale, out)
    return out


@kernel
def _determinants(start: int, stop: int, vectors: F4, axes: D2, scale: float, out: F3) -> None:
    n0, n1, n2 = out.shape
    d = np.empty((9, n2), np.float32)
    for row in range(start, stop):
        i, j = divmod(row, n1)
        i0, i1, j0, j1 = max(i - 1, 0), min(i + 1, n0 - 1), max(j - 1, 0), min(j + 1, n1 - 1)
        per_i, per_j = f32(1 / max(i1 - i0, 1)), f32(1 / max(j1 - j0, 1))
        for c in range(3):
            base0, base1, base2 = f32(axes[c, 0]), f32(axes[c, 1]), f32(axes[c, 2])
            for k in range(n2):
                d[3 * c, k] = base0 + per_i * (vectors[c, i1, j, k] - vectors[c, i0, j, k])
            for k in range(n2):
                d[3 * c + 1, k] = base1 + per_j * (vectors[c, i, j1, k] - vectors[c, i, j0, k])
            for k in range(unsigned(max(n2 - 2, 0))):
                rise = vectors[c, i, j, k + unsigned(2)] - vectors[c, i, j, k]
                d[3 * c + 2, k + unsigned(1)] = base2 + f32(0.5) * rise
            d[3 * c + 2, 0] = base2 + vectors[c, i, j, min(1, n2 - 1)] - vectors[c, i, j, 0]
            d[3 * c + 2, n2 - 1] = base2 + vectors[c, i, j, n2 - 1] - vectors[c, i, j, max(n2 - 2, 0)]
        for k in range(n2):
            value = d[0, k] * (d[4, k] * d[8, k] - d[5, k] * d[7, k])
            value -= d[1, k] * (d[3, k] * d[8, k] - d[5, k] * d[6, k])
            value += d[2, k] * (d[3, k] * d[7, k] - d[4, k] * d[6, k])
            out[i, j, k] = f32(scale) * value
