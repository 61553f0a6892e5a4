"""Combining the labels of atlases that lie on the target's grid.

Volumes are packed and flattened, and padded so that no patch or search leaves them. A place is an index
into them, and a step the difference of two places.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.messages import track
from mvatools.kernels.jit import F1, F2, I1, I2, L1, U2, f32, inline, kernel, unsigned
from mvatools.kernels.separable import box_taps, correlate

ABSENT = np.iinfo(np.uint16).max  # the label where an atlas does not reach
_FLAT = 1e-4  # a patch with this variance, of the scan's, counts as half flat
_RIDGE = 0.3
_LANES = 16


@dataclass(frozen=True)
class Ballot:
    """Each atlas's weight, and the step to its best patch, for each centre of a patch."""

    centres: Array
    steps: Array  # (atlases, centres)
    weights: Array  # (centres, atlases)
    patch: Array  # the steps from a centre to its patch
    target: Array
    images: Array  # empty if intensities do not count

    @classmethod
    def even(cls, places: Array, atlases: int) -> "Ballot":
        steps, weights = (
            np.zeros((atlases, len(places)), np.int32),
            np.ones((len(places), atlases), np.float32),
        )
        return cls(
            places,
            steps,
            weights,
            np.zeros(1, np.int64),
            np.empty(0, np.float32),
            np.empty((0, 0), np.float32),
        )

    def count(self, labels: Array, places: Array, kinds: int) -> tuple[Array, Array]:
        """The winning label at each place, and its share of the vote."""
        numbers = np.full(labels.shape[1], -1, np.int32)
        numbers[self.centres] = np.arange(len(self.centres))
        winners, shares = np.empty(len(places), np.int32), np.empty(len(places), np.float32)
        steps = np.ascontiguousarray(self.steps.T)
        _count(
            len(places),
            labels,
            places,
            numbers,
            self.patch,
            steps,
            self.weights,
            self.target,
            self.images,
            kinds,
            winners,
            shares,
        )
        return winners, shares


def patch_ballot(
    target: Array,
    images: Array,
    labels: Array,
    contested: Array,
    patch: Sequence[int],
    search: Sequence[int],
    *,
    joint: bool,
) -> Ballot:
    """Weigh atlases by how well their patches match. Wide patches stand at every second voxel."""
    strides = np.array(target.strides) // target.itemsize
    near = correlate(contested, [box_taps(min(each, 1)) for each in patch]) > 0
    spaced = tuple(slice(None, None, 2 if each > 1 else 1) for each in patch)
    chosen = np.zeros_like(near)
    chosen[spaced] = near[spaced]
    centres = np.flatnonzero(chosen)
    cube, moves = _cube(patch), _cube(search)
    lengths = np.square(moves / np.maximum(search, 1)).sum(axis=1)
    moves = moves[np.argsort(lengths, kind="stable")][: np.count_nonzero(lengths < 1.3)]
    steps = np.stack(
        [
            _best_steps(target, each, centres, patch, moves @ strides)
            for each in track(list(images), "Matching")
        ]
    )
    weights, flat = np.empty((len(centres), len(images)), np.float32), images.reshape(len(images), -1)
    _weigh(len(centres), target.ravel(), flat, labels, centres, cube @ strides, steps, joint, weights)
    return Ballot(centres, steps, weights, cube @ strides, target.ravel(), flat)


def _cube(radii: Sequence[int]) -> Array:
    return np.array(list(itertools.product(*(range(-each, each + 1) for each in radii))), np.int64)


def _best_steps(target: Array, image: Array, centres: Array, patch: Sequence[int], moves: Array) -> Array:
    """For each centre, the first of the `moves` to the patch that correlates best with the target's."""
    taps = [box_taps(each) for each in patch]
    target_mean, mean = correlate(target, taps).ravel()[centres], correlate(image, taps).ravel()
    scale = 1 / np.sqrt((correlate(image * image, taps).ravel() - mean * mean).clip(0) + f32(_FLAT))
    best, steps = np.full(len(centres), -np.inf, np.float32), np.zeros(len(centres), np.int32)
    products, sums, reach = np.zeros_like(target), np.empty_like(target), int(moves.max())
    inner = slice(reach, target.size - reach)
    for move in moves.tolist():
        np.multiply(
            target.ravel()[inner],
            image.ravel()[reach + move :][: inner.stop - reach],
            out=products.ravel()[inner],
        )
        correlate(products, taps, sums)
        _keep_better(len(centres), sums.ravel(), target_mean, mean, scale, centres, move, best, steps)
    return steps


@kernel
def _keep_better(
    start: int,
    stop: int,
    sums: F1,
    target_mean: F1,
    mean: F1,
    scale: F1,
    centres: L1,
    move: int,
    best: F1,
    steps: I1,
) -> None:
    for number in range(start, stop):
        at = centres[number]
        score = (sums[at] - target_mean[number] * mean[at + move]) * scale[at + move]
        if score > best[number] + f32(1e-5):
            best[number], steps[number] = score, move


@inline
def _standard_patch(volume: F1, at: int, patch: L1, out: F1) -> None:
    total = square = f32(0)
    for element in range(len(patch)):
        out[element] = volume[unsigned(at + patch[element])]
        total += out[element]
    mean = total / f32(len(patch))
    for element in range(len(patch)):
        out[element] -= mean
        square += out[element] * out[element]
    scale = f32(1) / np.sqrt(square / f32(len(patch)) + f32(_FLAT))
    for element in range(len(patch)):
        out[element] *= scale


@kernel
def _weigh(
    start: int,
    stop: int,
    target: F1,
    images: F2,
    labels: U2,
    centres: L1,
    patch: L1,
    steps: I2,
    joint: bool,
    weights: F2,
) -> None:
    """Joint weights solve (M + ridge) w = 1, where M says how far each two atlases err together."""
    atlases, size = len(images), len(patch)
    own, other = np.empty(size, np.float32), np.empty(size, np.float32)
    errors = np.zeros((size, -(-atlases // _LANES) * _LANES), np.float32)
    together, system = np.empty(errors.shape[1], np.float32), np.empty((atlases, atlases + 1))
    for number in range(start, stop):
        at = centres[number]
        _standard_patch(target, at, patch, own)
        for a in range(atlases):
            _standard_patch(images[a], at + steps[a, number], patch, other)
            for element in range(size):
                errors[element, a] = abs(other[element] - own[element])
        for a in range(atlases):
            together[:] = 0
            for element in range(size):
                error = errors[element, a]
                for b in range(len(together)):
                    together[b] += error * errors[element, b]
            for b in range(a, atlases):
                system[a, b] = (together[b] / size) ** 2 if joint else 0
            system[a, a] = system[a, a] + _RIDGE if joint else together[a] / size + 0.01
            system[a, a] *= 1e9 if labels[a, at] == ABSENT else 1
            system[a, atlases] = 1
        for a in range(atlases):  # elimination on the upper triangle, which is positive definite
            for b in range(a + 1, atlases):
                factor = system[a, b] / system[a, a]
                for c in range(b, atlases + 1):
                    system[b, c] -= factor * system[a, c]
        total = 0.0
        for a in range(atlases - 1, -1, -1):
            for b in range(a + 1, atlases):
                system[a, atlases] -= system[a, b] * system[b, atlases]
            system[a, atlases] /= system[a, a]
            total += system[a, atlases]
        for a in range(atlases):
            weights[number, a] = system[a, atlases] / total


@kernel
def _count(
    start: int,
    stop: int,
    labels: U2,
    places: L1,
    numbers: I1,
    patch: L1,
    steps: I2,
    weights: F2,
    target: F1,
    images: F2,
    kinds: int,
    winners: I1,
    shares: F1,
) -> None:
    """Every patch that covers a place votes there, and for less if its intensity there is off."""
    votes, seen, is_seen = np.zeros(kinds, np.float32), np.empty(kinds, np.int32), np.zeros(kinds, np.bool_)
    for index in range(start, stop):
        at, count = places[index], 0
        for step in patch:
            number = numbers[at + step]
            for a in range(len(labels) if number >= 0 else 0):
                label = labels[a, at + steps[number, a]]
                if label != ABSENT:
                    if not is_seen[label]:
                        is_seen[label], seen[count] = True, label
                        count += 1
                    gap = images[a, at + steps[number, a]] - target[at] if len(images) else f32(0)
                    votes[label] += weights[number, a] / (f32(1) + gap * gap) ** 2
        most, total, winner = f32(0), f32(1e-20), 0
        for label in seen[:count]:
            total += max(votes[label], f32(0))
            if votes[label] > most or (votes[label] == most and label < winner):
                most, winner = votes[label], label
            votes[label], is_seen[label] = 0, False
        winners[index], shares[index] = winner, most / total
