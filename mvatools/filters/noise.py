"""The level and kind of the noise in a scan."""

import math
from dataclasses import dataclass

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.intensity import subsample
from mvatools.kernels.separable import fill_gaps, gaussian, resize

_MOST_BLOCKS = 150_000
_MAD_TO_SD = 1.4826
_TRIM = 3.0
_TRIMMED_SD = 0.98658  # of a standard normal cut at 3
_CLIPPED = 0.2  # of the blocks hold both zeros and more, where Gaussian noise was cut at 0
_NEGATIVE = 1e-4
_CORRELATED = 1.25  # how much more noise must show between voxels two apart
_FEW_BLOCKS, _DARK_MARGIN = 3000, 1.2
_MAP_BLOCKS = 1500  # under each value of the map
_UNEVEN = 1.25  # from its 5th to its 95th percentile
_MOST_VARIATION = 5.0


@dataclass(frozen=True)
class Noise:
    rician: bool
    sd: float  # its median in the object
    span: tuple[float, float]  # its 5th and 95th percentiles there
    local: Array | None = None  # its map, on a coarse grid over the volume


class _Blocks:
    """Evenly spread blocks of two voxels a side, `lag` apart, in Haar bands. Arrays have the blocks' grid.

    Every band's noise is independent of the others', so choosing blocks by their `structure` biases nothing.
    """

    def __init__(self, volume: Array, usable: Array | None, lag: int = 1) -> None:
        sides = [2 if size > lag else 1 for size in volume.shape]
        stride = max(2, math.ceil((volume.size / _MOST_BLOCKS) ** (1 / max(sides.count(2), 1))))

        def corners(array: Array) -> Array:
            windows = np.lib.stride_tricks.sliding_window_view(
                array, [1 + lag * (side - 1) for side in sides]
            )
            windows = windows[::stride, ::stride, ::stride, ::lag, ::lag, ::lag]
            return np.moveaxis(windows, (3, 4, 5), (0, 1, 2)).reshape(-1, *windows.shape[:3])

        values = corners(volume)
        self.valid = np.ones(values.shape[1:], bool) if usable is None else corners(usable).all(axis=0)
        tops = values.max(axis=0)
        self.clipped = np.mean((values.min(axis=0) == 0) & (tops > 0))
        self.valid &= tops < tops.max(where=self.valid, initial=-np.inf)  # saturation hides noise
        self.valid &= len(values) > 1
        haar = np.ones((1, 1))
        while len(haar) < len(values):
            haar = np.kron(haar, [[1, 1], [1, -1]]) / math.sqrt(2)
        bands = np.tensordot(haar, values, 1)
        self.means, self.detail = bands[0] / math.sqrt(len(haar)), np.abs(bands[-1])
        self.structure = np.square(bands[1:-1]).sum(axis=0) / max(len(haar) - 2, 1)

    def deviation(self, rician: bool) -> float:
        """In the flat parts of the brighter blocks. If those are few, the darker ones cap it."""
        if np.count_nonzero(self.valid) < 8:
            return 0.0
        sd = self._deviation_in(bright := self._bright(), rician)
        if np.count_nonzero(bright) < _FEW_BLOCKS and np.count_nonzero(dark := self.valid & ~bright) > 50:
            return min(sd, _DARK_MARGIN * self._deviation_in(dark, rician) or sd)
        return sd

    def _deviation_in(self, chosen: Array, rician: bool) -> float:
        means, details, structure = self.means[chosen], self.detail[chosen], self.structure[chosen]
        flattest, limit = np.percentile(structure, [10, 50])
        flat = np.ones(len(means), bool)
        for _ in range(3):  # narrow down to blocks that vary no more than noise would
            flat &= structure <= limit
            detail = details[flat]
            sd = _MAD_TO_SD * float(np.median(detail))
            limit = max(flattest, 1.2 * sd**2)
        if sd <= 1e-6 * float(np.abs(means).max()):
            return 0.0
        for _ in range(3):  # unlike the median, this is not coarse on whole-number data
            sd = math.sqrt(np.square(detail[detail <= _TRIM * sd]).mean()) / _TRIMMED_SD
        measured, means = sd, subsample(means[flat], 5000)
        for _ in range(5 if rician else 0):
            sd = measured / math.sqrt(_rician_variance(means / sd).mean())
        return sd

    def mapped(self, sd: float, rician: bool) -> Noise:
        """Noise of about `sd`, with its map unless it hardly varies."""
        valid = self.valid & (self.structure > 0)
        if np.count_nonzero(valid) < 4 * _MAP_BLOCKS:
            return Noise(rician, sd, (sd, sd))
        width = _MAP_BLOCKS ** (1 / np.count_nonzero(np.array(valid.shape) > 1)) / 3
        coarse = [max(round(size / width), 1) for size in valid.shape]
        local = np.full(valid.shape, sd, np.float32)
        for _ in range(4):
            expected = np.square(local) * (_rician_variance(self.means / local) if rician else 1)
            weights = valid / (1 + np.square(np.square(self.structure / expected / 1.5)))
            squares = np.minimum(np.square(self.detail) / expected, _TRIM**2) * np.square(local) * weights
            total, weight = (gaussian(resize(each, coarse), 0.8) for each in (squares, weights))
            trusted = weight > 0.1 * weight.max()
            ratios = np.sqrt(fill_gaps(total / np.maximum(weight, 1e-20), trusted)) / np.float32(sd)
            ratios = ratios.clip(1 / _MOST_VARIATION, _MOST_VARIATION)
            local = resize(ratios, valid.shape) * np.float32(sd)
        low, high = np.percentile(local[valid], [5, 95])
        if not high > _UNEVEN * low:
            return Noise(rician, sd, (sd, sd))
        low, middle, high = np.percentile(local[self._bright()], [5, 50, 95]).tolist()
        return Noise(rician, middle, (low, high), ratios * np.float32(sd))

    def _bright(self) -> Array:
        means = self.means[self.valid]
        return self.valid & (self.means >= min(means.mean(), means.max()))


def _rician_variance(mean: Array) -> Array:
    """Magnitudes vary less than their noise where the signal is weak. Both are in the noise's units."""
    return np.interp(
        mean,
        [1.2533, 1.5486, 2.2724, 3.1726, 4.1272, 6.0839, 10.05, 50.0],
        [0.4292, 0.6019, 0.8363, 0.9348, 0.9663, 0.9857, 0.9949, 1.0],
    )


def noise_sd(volume: Array, usable: Array | None = None, *, rician: bool = False) -> float:
    """The white noise, from the finest diagonal detail of the `usable` voxels. A clean image gives 0."""
    return _Blocks(volume, usable).deviation(rician)


def measure(
    volume: Array, usable: Array | None, rician: bool | None, sd: float | None, *, quick: bool
) -> Noise:
    """Estimate what is not given. If `sd` is, or if `quick`, the noise is taken as white and even."""
    blocks = _Blocks(volume, usable)
    if rician is None:
        # Magnitudes are above 0, but for a stray voxel or a zeroed background.
        rician = bool(
            blocks.clipped < _CLIPPED
            and np.count_nonzero(volume < 0) <= _NEGATIVE * volume.size
            and volume.min() >= -2 * blocks.deviation(False)
        )
    quick, sd = quick or sd is not None, blocks.deviation(rician) if sd is None else sd
    if quick or not sd:
        return Noise(rician, sd, (sd, sd))
    # Reconstruction and interpolation make neighbours share their noise, and so hide it from the finest
    # detail. Such noise levels off with distance; anatomy goes on growing.
    apart = _Blocks(volume, usable, 2)
    wider = apart.deviation(rician)
    if (
        wider > _CORRELATED * sd
        and _Blocks(volume, usable, 3).deviation(rician) < wider * (wider / sd) ** 0.5
    ):
        blocks, sd = apart, wider
    return blocks.mapped(sd, rician)
