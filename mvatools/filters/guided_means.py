"""Non-local means whose weights come from a cleaner guide, so that no patches need comparing."""

import numpy as np

from mvatools.core.grid import Array
from mvatools.filters import dct
from mvatools.kernels.jit import F3, L2, Single, f32, inline, kernel, unsigned
from mvatools.kernels.separable import gaussian

_REACH = 3  # voxels along the row, fixed so that the loop unrolls
_FAR = 1e8  # a guide value that no real voxel resembles


def non_local_means(volume: Array, per_voxel: Array, likeness: float, *, rician: bool = False) -> Array:
    """Guided by DCT shrinkage (Manjon et al. 2012). Values are in units of the noise's deviation."""
    guide = dct.shrink(volume, dct.shrink(volume))
    if not rician:
        return guided_means(volume, guide, per_voxel, likeness)
    # The mean square of a magnitude is the signal's square plus twice the noise's variance.
    squares = guided_means(np.square(volume), guide, per_voxel, likeness)
    squares -= 2
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def guided_means(values: Array, guide: Array, per_voxel: Array, likeness: float) -> Array:
    """Average `values` over the voxels nearby whose guide, and its local mean, differ by about `likeness`.

    `per_voxel` is the finest spacing over each axis's own, or 0 across a slice.
    """
    radius = _REACH if per_voxel.all() else 2 * _REACH
    reach = [round(radius * scale) for scale in per_voxel[:2]]
    rows = [
        (i, j)
        for i in range(-reach[0], reach[0] + 1)
        for j in range(-reach[1], reach[1] + 1)
        if (i / (reach[0] + 0.3)) ** 2 + (j / (reach[1] + 0.3)) ** 2 <= 1
    ]
    # Rows are padded to whole vectors, which spares the loop its scalar tail.
    width = -(-values.shape[2] // 32) * 32
    margins = [(0, 0), (0, 0), (_REACH, _REACH + width - values.shape[2])]
    smooth = gaussian(guide, 0.8 * per_voxel) * f32(np.sqrt(3))
    out = np.empty_like(values)
    _average(
        out.shape[0] * out.shape[1],
        np.pad(values, margins),
        np.pad(guide, margins, constant_values=_FAR),
        np.pad(smooth, margins),
        np.array(rows),
        1 / (16 * likeness**2),
        out,
    )
    return out


@inline
def _weight(difference: float, smooth_difference: float, sharpness: float) -> float:
    """(1 - d / 4) ** 4 in place of exp(-d): as good here, and it vectorises."""
    near = f32(1) - sharpness * (difference * difference + smooth_difference * smooth_difference)
    near = near if near > f32(1e-4) else f32(0)
    return (near * near) * (near * near)


@kernel
def _average(
    start: int, stop: int, values: F3, guide: F3, smooth: F3, rows: L2, sharpness: Single, out: F3
) -> None:
    n0, n1, n2 = out.shape
    width = values.shape[2] - 2 * _REACH
    total, weight = np.empty(width, np.float32), np.empty(width, np.float32)
    for unit in range(start, stop):
        i, j = divmod(unit, n1)
        total[:] = 0
        weight[:] = 0
        for row in range(len(rows)):
            if not (0 <= i + rows[row, 0] < n0 and 0 <= j + rows[row, 1] < n1):
                continue
            a, b = unsigned(i + rows[row, 0]), unsigned(j + rows[row, 1])
            for k in range(width):
                own, own_smooth = guide[i, j, unsigned(k + _REACH)], smooth[i, j, unsigned(k + _REACH)]
                gathered, weights = total[k], weight[k]
                for shift in range(2 * _REACH + 1):
                    c = unsigned(k + shift)
                    w = _weight(guide[a, b, c] - own, smooth[a, b, c] - own_smooth, sharpness)
                    gathered += w * values[a, b, c]
                    weights += w
                total[k], weight[k] = gathered, weights
        for k in range(n2):
            out[i, j, k] = total[k] / weight[k]
