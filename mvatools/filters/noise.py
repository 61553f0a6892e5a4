"""The level and kind of the noise in a scan."""

import math
from typing import Literal

import numpy as np

from mvatools.core.grid import Array

_MOST_BLOCKS = 150_000
_MAD_TO_SD = 1.4826
_TRIM = 3.0
_TRIMMED_SD = 0.98658  # of a standard normal cut at 3


def noise_model(volume: Array) -> Literal["rician", "gaussian"]:
    """A scan with no negative value is taken to be a magnitude image."""
    return "gaussian" if volume.min() < 0 else "rician"


def noise_sd(volume: Array, usable: Array | None = None, *, rician: bool = False) -> float:
    """Estimate the noise from the finest diagonal Haar detail, in the flat parts of the object.

    Only 2x2x2 blocks whose voxels are all `usable` count. A clean image gives 0.
    """
    blocks = _blocks(volume)
    if usable is not None:
        blocks = blocks[_blocks(usable).all(axis=1)]
    if blocks.size:  # saturation hides noise
        blocks = blocks[blocks.max(axis=1) < blocks.max()]
    if len(blocks) < 8 or blocks.shape[1] == 1:
        return 0.0
    haar = np.ones((1, 1))
    while len(haar) < blocks.shape[1]:
        haar = np.kron(haar, [[1, 1], [1, -1]]) / math.sqrt(2)
    bands = blocks @ haar
    means = bands[:, 0] / math.sqrt(len(haar))
    # Every band's noise is independent of the others', so choosing blocks by these biases nothing.
    chosen = means >= min(means.mean(), means.max())
    structure = np.square(bands[:, 1:-1]).sum(axis=1)
    flattest, limit = np.percentile(structure[chosen], [10, 50])
    for _ in range(3):  # narrow down to blocks that vary no more than noise would
        chosen &= structure <= limit
        detail = np.abs(bands[chosen, -1])
        sd = _MAD_TO_SD * float(np.median(detail))
        limit = max(flattest, 1.2 * (len(haar) - 2) * sd**2)
    if sd <= 1e-6 * float(np.abs(means).max()):
        return 0.0
    for _ in range(3):  # unlike the median, this is not coarse on whole-number data
        sd = math.sqrt(np.square(detail[detail <= _TRIM * sd]).mean()) / _TRIMMED_SD
    return _underlying_sd(sd, means[chosen]) if rician else sd


def _blocks(volume: Array) -> Array:
    """Evenly spread blocks of two voxels a side, one a row."""
    sides = [min(size, 2) for size in volume.shape]
    stride = max(2, math.ceil((volume.size / _MOST_BLOCKS) ** (1 / max(sides.count(2), 1))))
    windows = np.lib.stride_tricks.sliding_window_view(volume, sides)[::stride, ::stride, ::stride]
    return windows.reshape(-1, math.prod(sides))


def _underlying_sd(measured: float, means: Array) -> float:
    """Magnitudes vary less than their noise where the signal is weak."""
    sd = measured
    for _ in range(5):
        # The Rician variance over sd^2, against the mean over sd.
        shrink = np.interp(
            means[:: 1 + len(means) // 5000] / sd,
            [1.2533, 1.5486, 2.2724, 3.1726, 4.1272, 6.0839, 10.05, 50.0],
            [0.4292, 0.6019, 0.8363, 0.9348, 0.9663, 0.9857, 0.9949, 1.0],
        )
        sd = measured / math.sqrt(shrink.mean())
    return sd
