"""The local-means model: two phases whose intensities drift slowly across the image."""

import numpy as np
from scipy.fft import dctn, idctn

from mvatools.core.grid import Array
from mvatools.kernels.separable import gaussian, resize
from mvatools.segmentation.contours.scan import coarse_shape

_COARSE_VOXELS = 250_000
_ROUNDS = 8
_PRIOR = 1e-3  # the weight of a phase's overall mean, which stands in where it has no voxels


class LocalMeans:
    """Averages over a Gaussian window of `sigma` finest voxels, taken on a coarse grid."""

    def __init__(self, shape: tuple[int, ...], steps: Array, sigma: float) -> None:
        coarse = coarse_shape(np.array(shape), steps, _COARSE_VOXELS)
        self.shape, self.coarse = shape, coarse.tolist()
        self.sigmas = (coarse > 1) * sigma * coarse / (steps * shape)

    def _mean(self, weighted: Array, weights: Array, prior: float = 0.0) -> Array:
        return (gaussian(weighted, self.sigmas) + _PRIOR * prior) / (gaussian(weights, self.sigmas) + _PRIOR)

    def shading(self, volume: Array) -> Array:
        """The field whose gradient is the image's, edges apart. It needs no first contour."""
        small = gaussian(resize(volume, self.coarse, box=True), 0.8 * (self.sigmas > 0))
        slopes = np.stack([np.diff(small, axis=axis, append=small.take([-1], axis)) for axis in range(3)])
        trend = np.zeros_like(slopes)
        for _ in range(_ROUNDS):
            misfit = np.square(slopes - trend).sum(axis=0)
            usual = 6 * float(np.median(misfit)) + 1e-6 * float(misfit.max()) + 1e-20
            weights = 1 / np.square(1 + np.square(misfit / usual))
            trend = self._mean(slopes * weights, weights)
        sources, curvatures = np.zeros(small.shape), np.zeros(small.shape)
        for axis, size in enumerate(small.shape):
            np.moveaxis(trend[axis], axis, 0)[-1] = 0
            sources += np.diff(trend[axis], axis=axis, prepend=0)
            np.moveaxis(curvatures, axis, -1)[:] += 2 * np.cos(np.pi * np.arange(size) / size) - 2
        curvatures[0, 0, 0] = np.inf
        return resize(idctn(dctn(sources) / curvatures), self.shape)

    def midway(self, volume: Array, smooth: Array, counted: Array, level: float) -> Array:
        """The level halfway between the two phases' local means, found from a uniform one."""
        field: Array = np.array(level, np.float32)
        for _ in range(_ROUNDS):
            means = []
            for phase in (counted & (smooth > field), counted & (smooth <= field)):
                weights, weighted = (resize(each, self.coarse, box=True) for each in (phase, volume * phase))
                means.append(self._mean(weighted, weights, float(weighted.sum() / max(weights.sum(), 1e-9))))
            field = resize((means[0] + means[1]) / 2, self.shape)
        return field
