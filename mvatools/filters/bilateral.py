"""The bilateral filter (Tomasi and Manduchi, 1998)."""

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.kernels.jit import F1, F3, L2, Single, f32, kernel, unsigned

MAX_NEIGHBOURS = 10_000
_REACH = 2.5  # sigmas


def bilateral(volume: Array, sigmas: Array, likeness: float) -> Array:
    """A mean under Gaussians of distance (`sigmas`, in voxels) and of difference (`likeness`)."""
    radii = np.rint(_REACH * sigmas).astype(int)
    if np.prod(2 * radii + 1) > 2 * MAX_NEIGHBOURS:
        raise InputError(
            f"The bilateral filter would weigh over {MAX_NEIGHBOURS:,} neighbours; lower --scale."
        )
    window = np.argwhere(np.ones(2 * radii + 1))
    squares = np.square((window - radii) / np.maximum(sigmas, 1e-9)).sum(axis=1)
    near = squares <= (_REACH + 0.5) ** 2
    out = np.empty_like(volume)
    _average(
        out.shape[0] * out.shape[1],
        np.pad(volume, np.stack([radii, radii], axis=1), "edge"),
        volume,
        np.ascontiguousarray(window[near]),
        np.exp(-squares[near] / 2).astype(np.float32),
        1 / (32 * likeness**2),
        out,
    )
    return out


@kernel
def _average(
    start: int, stop: int, padded: F3, volume: F3, window: L2, nearness: F1, sharpness: Single, out: F3
) -> None:
    """(1 - d / 16) ** 16 stands for exp(-d), and vectorises."""
    n2 = out.shape[2]
    total, weight = np.empty(n2, np.float32), np.empty(n2, np.float32)
    for row in range(start, stop):
        i, j = divmod(row, out.shape[1])
        total[:] = 0
        weight[:] = 0
        for each in range(len(window)):
            a, b, c, near = (
                unsigned(i + window[each, 0]),
                unsigned(j + window[each, 1]),
                window[each, 2],
                nearness[each],
            )
            for k in range(n2):
                difference = padded[a, b, unsigned(c + k)] - volume[i, j, k]
                w = f32(1) - sharpness * difference * difference
                w = w * w if w > f32(0.1) else f32(0)
                w = (w * w) * (w * w)
                total[k] += near * w * w * difference
                weight[k] += near * w * w
        for k in range(n2):
            out[i, j, k] = volume[i, j, k] + total[k] / weight[k]
