"""A start for large motion: each coarse voxel tries every shift, and neighbours are made to agree."""

import itertools

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.jit import F1, F2, f32, kernel
from mvatools.kernels.separable import box_taps, correlate, gaussian
from mvatools.registration.folds import unfold
from mvatools.registration.level import Level, resized_field

_REACH, _PLANAR_REACH = 4, 8  # in the level's voxels
_COUPLINGS = (0.001, 0.003, 0.01, 0.03)
_CHUNK = 512


def discrete_shifts(level: Level) -> Array:
    """The smooth field of whole-voxel shifts with the best local correlation."""
    scales, fixed = level.per_voxel, level.fixed.values
    reach = [
        min(round((_REACH if scales.all() else _PLANAR_REACH) * scale), size // 3)
        for scale, size in zip(scales, level.shape)
    ]
    shifts = np.array(list(itertools.product(*[range(-each, each + 1) for each in reach])), np.float32)
    taps = [box_taps(2 if scale else 0) for scale in scales]
    kept = np.s_[..., ::2, ::2, ::2]  # the windows overlap, so every second one will do

    moving, present = level.surroundings(reach)

    def shifted(volume: Array) -> Array:
        return np.lib.stride_tricks.sliding_window_view(volume, level.shape)

    def mean_and_scale(volume: Array) -> tuple[Array, Array]:
        mean = correlate(volume, taps)
        return mean, 1 / np.sqrt(correlate(volume * volume, taps) - mean * mean + f32(1e-4))

    (fixed_mean, fixed_scale), (moving_mean, moving_scale) = map(mean_and_scale, (fixed, moving))
    correlation = correlate(np.multiply(shifted(moving), fixed, order="C"), taps)[kept]
    correlation -= shifted(moving_mean)[kept] * fixed_mean[kept]
    correlation *= shifted(moving_scale * present)[kept]
    correlation *= (fixed_scale if level.fixed.valid is None else fixed_scale * level.fixed.valid)[kept]
    small = correlation.shape[3:]
    scores = gaussian(correlation.reshape(-1, *small), 0.8 * scales).reshape(len(shifts), -1)
    field, chosen = np.zeros((3, *small), np.float32), np.empty((4, *small), np.float32)
    for coupling in _COUPLINGS:
        weights = (coupling / np.maximum(scales, 0.1) ** 2).astype(np.float32)
        _choose(
            -(-scores.shape[1] // _CHUNK),
            scores,
            shifts,
            field.reshape(3, -1),
            weights,
            chosen.reshape(4, -1),
        )
        chosen[3] = chosen[3].clip(min=0) ** 2 + 1e-6  # a poor match follows its neighbours
        chosen[:3] *= chosen[3]
        smooth = gaussian(chosen, 0.9 * scales)
        field = smooth[:3] / smooth[3]
    field = resized_field(
        field * np.divide(small, level.shape, dtype=np.float32)[:, None, None, None], level.shape
    )
    unfold(field)
    return field


@kernel
def _choose(start: int, stop: int, scores: F2, shifts: F2, field: F2, weights: F1, out: F2) -> None:
    """The shift of highest score less its weighted squared distance from `field`; and its score."""
    for voxel in range(start * _CHUNK, min(stop * _CHUNK, scores.shape[1])):
        best, winner = f32(-np.inf), 0
        for shift in range(len(shifts)):
            score = scores[shift, voxel]
            for axis in range(3):
                score -= weights[axis] * (shifts[shift, axis] - field[axis, voxel]) ** 2
            if score > best:
                best, winner = score, shift
        for axis in range(3):
            out[axis, voxel] = shifts[winner, axis]
        out[3, voxel] = scores[winner, voxel]
