"""MIND: each voxel described by how its patch resembles its neighbours', which any modality keeps."""

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.interpolate import NO_OFFSETS, placement, sample_linear
from mvatools.kernels.jit import f32
from mvatools.kernels.separable import gaussian
from mvatools.registration.forces import Force, along_gradient
from mvatools.registration.level import Level

_PATCH_SIGMA = 0.5
_STRENGTH = 0.5


def describe(volume: Array, per_voxel: Array) -> Array:
    """A channel from 0 to 1 for each of the six neighbours (four in a slice)."""
    distances = []
    for axis in np.flatnonzero(per_voxel):
        steps = np.square(np.diff(volume, axis=axis) * f32(per_voxel[axis]))
        for margin in ((1, 0), (0, 1)):
            distances.append(np.pad(steps, [margin if each == axis else (0, 0) for each in range(3)], "edge"))
    patches = gaussian(np.stack(distances), _PATCH_SIGMA * per_voxel)
    patches -= patches.min(axis=0)
    spread = patches.mean(axis=0)
    patches /= -(spread + f32(0.01 * spread.mean() + 1e-9))
    return np.exp(patches, out=patches)


class Mind(Force):
    """Minus the mean squared difference of the descriptors."""

    reach = 1

    def __init__(self, level: Level) -> None:
        super().__init__(level)
        level.warp(NO_OFFSETS)  # describe both along the same axes
        self._fixed, self._moving = (
            describe(each, level.per_voxel) for each in (level.fixed.values, level.warped)
        )
        self._channel, self._within = np.empty_like(level.warped), np.empty_like(level.inside)

    def __call__(self, shifts: Array, out: Array, scratch: Array) -> float:
        level, error = self.level, 0.0
        level.warp(shifts)
        out[:] = 0
        for fixed, moving in zip(self._fixed, self._moving):
            sample_linear(level.rows, moving, placement(np.eye(4)), shifts, self._channel, self._within)
            difference = np.subtract(fixed, self._channel, out=level.warped)
            along_gradient(
                level.rows, self._channel, difference, level.inside, _STRENGTH * level.per_voxel, scratch
            )
            out += scratch
            error += float(np.square(difference, out=difference).mean())
        return -error / len(self._fixed)
