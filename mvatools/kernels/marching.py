"""Fast marching, of second order: when a front reaches each voxel, in an isotropic or anisotropic medium."""

import math

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.tensors import components_of, matrices_of
from mvatools.kernels.jit import B3, D1, F1, F2, F3, I1, L1, f32, inline, kernel, unsigned
from mvatools.kernels.stencils import Stencils, in_sight, link_matrix

_PAD = 2
_EXACT_VOXELS, _MOST_EXACT_VOXELS = 6, 24
_EVEN = 1.2  # the ratio of speeds along a ray, up to which it stays nearly straight
_JUMP = 2.0  # a ratio of speeds between neighbours, beyond which second-order differences mislead
_STEEPEST = 1.5  # a squared slope, over the greatest that a front can have, which marks a wall or a shock


class Marcher:
    """Solves grad(T)' C grad(T) = 1 in the voxels where `slowness` is above 0.

    C is `tensors` over the slowness squared. `tensors` is in voxel units, (6,) for the whole volume or
    (N, 6) for those voxels in order: xx, xy, yy, xz, yz, zz.
    """

    def __init__(self, slowness: Array, tensors: Array) -> None:
        self._slowness = np.pad(slowness.astype(np.float32, copy=False), _PAD)
        self._inside = self._slowness > 0
        # The slowness again, but empty if it is the same everywhere.
        even = self._slowness.max() == self._slowness.min(where=self._inside, initial=np.inf)
        self._paces = np.empty((0, 0, 0), np.float32) if even else self._slowness
        self._tensors = np.atleast_2d(tensors).astype(np.float32)
        diagonal = self._tensors[0, [0, 2, 5]]
        self._along_axes = tensors.ndim == 1 and np.abs(tensors[[1, 3, 4]]).max() < 1e-3 * diagonal.min()
        # The row of `_tensors` for each voxel; empty if they share one.
        self._rows = np.empty(0, np.int32)
        if self._along_axes:
            return
        voxels = np.flatnonzero(self._inside)
        self._rows = np.zeros(self._inside.size, np.int32)
        self._rows[voxels] = np.arange(len(voxels))
        self._tensors = np.require(np.broadcast_to(self._tensors, (len(voxels), 6)), None, ["C", "W"])
        stencils = Stencils.of(self._tensors)
        self._weights, self._ends = stencils.weights, stencils.links(self._inside)
        self._users = link_matrix(self._ends != voxels[:, None], self._ends, self._inside).tocsc()

    def times(self, sources: Array) -> Array:
        """From points (N, 3), as indices, or from the voxels of a mask. Infinite where it never arrives."""
        trial, open_slowness = np.full(self._inside.shape, np.inf, np.float32), self._slowness.copy()
        if sources.dtype == bool:
            trial[np.pad(sources, _PAD) & self._inside] = 0
        else:
            for point in sources.astype(np.float64) + _PAD:
                self._start_at(point, trial, open_slowness)
        known = np.full(trial.size, np.inf, np.float32)
        heap = np.empty(np.count_nonzero(self._inside) + 2, np.int64)
        places = np.zeros(trial.size, np.int32)
        shared = self._inside, self._paces, open_slowness.reshape(-1), trial.reshape(-1), known, heap, places
        if self._along_axes:
            _march_axes(1, *shared, self._tensors[0])
        else:
            users = (np.asarray(each, np.int32) for each in (self._users.indptr, self._users.indices))
            _march_links(1, *shared, self._rows, self._tensors, self._weights, self._ends.ravel(), *users)
        return known.reshape(trial.shape)[(slice(_PAD, -_PAD),) * 3]

    def _start_at(self, point: Array, trial: Array, open_slowness: Array) -> None:
        """Near a point the front is too curved for differences, so straight rays give the first times.

        Those through an even medium, with no much faster one nearby, are final: their `open_slowness` is 0.
        """
        voxel = np.ravel_multi_index(tuple(np.rint(point).astype(int)), trial.shape)
        tensor = matrices_of(self._tensors[self._rows[voxel] if self._rows.size else 0]).astype(np.float64)
        extended = np.array(trial.shape) > 2 * _PAD + 1
        longest_step = math.sqrt(np.diag(np.linalg.inv(tensor))[extended].max(initial=0))
        reach = np.minimum(np.ceil(_EXACT_VOXELS * longest_step * np.diag(tensor) ** 0.5), _MOST_EXACT_VOXELS)
        arguments = self._slowness, self._inside, self._rows, self._tensors, _EXACT_VOXELS * longest_step
        near = self._slowness[
            tuple(slice(max(round(at - far), 0), round(at + far) + 1) for at, far in zip(point, reach))
        ]
        least = float(near.min(where=near > 0, initial=np.inf))
        _rays(1, *arguments, _JUMP * least, point, reach.astype(np.int64), trial, open_slowness)


def voxel_tensor(affine: Array) -> Array:
    """The world's unit tensor, in the voxel units of a grid."""
    inverse = np.linalg.inv(affine[:3, :3])
    return components_of(inverse @ inverse.T)


@inline
def _length(tensor: F1, x: float, y: float, z: float) -> float:
    """The time to cover a vector: its norm under the tensor's inverse."""
    a, b, c, d = np.float64(tensor[0]), np.float64(tensor[1]), np.float64(tensor[2]), np.float64(tensor[3])
    e, f = np.float64(tensor[4]), np.float64(tensor[5])
    xx, xy, xz = c * f - e * e, d * e - b * f, b * e - c * d
    form = xx * x * x + (a * f - d * d) * y * y + (a * c - b * b) * z * z
    form += 2 * (xy * x * y + xz * x * z + (b * d - a * e) * y * z)
    return math.sqrt(max(form / (a * xx + b * xy + d * xz), 0.0))


@kernel
def _rays(
    start: int,
    stop: int,
    slowness: F3,
    inside: B3,
    rows: I1,
    tensors: F2,
    radius: float,
    most_slowness: float,
    point: D1,
    reach: L1,
    trial: F3,
    open_slowness: F3,
) -> None:
    n0, n1, n2 = inside.shape
    i0, j0, k0 = round(point[0]), round(point[1]), round(point[2])
    central = tensors[rows[(i0 * n1 + j0) * n2 + k0] if len(rows) else 0]
    for i in range(max(i0 - reach[0], 0), min(i0 + reach[0] + 1, n0)):
        for j in range(max(j0 - reach[1], 0), min(j0 + reach[1] + 1, n1)):
            for k in range(max(k0 - reach[2], 0), min(k0 + reach[2] + 1, n2)):
                x, y, z = i - point[0], j - point[1], k - point[2]
                if not inside[i, j, k] or _length(central, x, y, z) > radius + 1e-3:
                    continue
                if not in_sight(inside, i0, j0, k0, i - i0, j - j0, k - k0):
                    continue
                least, most = np.inf, 0.0
                samples, total, count = 4 * math.ceil(max(abs(x), abs(y), abs(z), 1.0)), 0.0, 0
                for sample in range(samples):
                    back = (sample + 0.5) / samples
                    a, b, c = round(i - back * x), round(j - back * y), round(k - back * z)
                    if inside[a, b, c]:
                        tensor = tensors[rows[(a * n1 + b) * n2 + c] if len(rows) else 0]
                        time = slowness[a, b, c] * _length(tensor, x, y, z)
                        total, count = total + time, count + 1
                        least, most = min(least, time), max(most, time)
                trial[i, j, k] = min(trial[i, j, k], total / count)
                if most <= _EVEN * least and slowness[i, j, k] <= most_slowness:
                    open_slowness[i, j, k] = 0


@inline
def _lower(heap: L1, places: I1, size: int, bits: I1, voxel: int) -> int:
    """Add a voxel to the heap, or move it up. An entry is its time's bits and its index; 1 is the top."""
    entry, at = (np.int64(bits[unsigned(voxel)]) << 32) | voxel, np.int64(places[unsigned(voxel)])
    if at == 0:
        size += 1
        at = np.int64(size)
    while at > 1 and heap[unsigned(at >> 1)] > entry:
        heap[unsigned(at)] = above = heap[unsigned(at >> 1)]
        places[unsigned(above & 0xFFFFFFFF)] = at
        at >>= 1
    heap[unsigned(at)], places[unsigned(voxel)] = entry, at
    return size


@inline
def _pop(heap: L1, places: I1, size: int) -> int:
    """Remove the earliest voxel from a heap of `size`, and return it."""
    voxel, last, at = heap[1] & 0xFFFFFFFF, heap[unsigned(size)], 1
    while 2 * at < size:
        child = 2 * at + (heap[unsigned(2 * at + 1)] < heap[unsigned(2 * at)])
        below = heap[unsigned(child)]
        if below >= last:
            break
        heap[unsigned(at)], places[unsigned(below & 0xFFFFFFFF)] = below, at
        at = child
    heap[unsigned(at)], places[unsigned(last & 0xFFFFFFFF)] = last, at
    return voxel


@inline
def _fill(heap: L1, places: I1, trial: F1) -> int:
    size, bits = 0, trial.view(np.int32)
    for voxel in range(len(trial)):
        if trial[voxel] < np.inf:
            size = _lower(heap, places, size, bits, voxel)
    return size


@inline
def _upwind(known: F1, voxel: int, one: int, two: int, weight: float, cost: float) -> tuple[float, float]:
    """The term weight * (T - time)^2 that the earlier of two opposite neighbours adds."""
    near = one if known[unsigned(one)] <= known[unsigned(two)] else two
    time, beyond = np.float64(known[unsigned(near)]), 2 * near - voxel
    if 0 <= beyond < len(known):
        rise = time - known[unsigned(beyond)]
        if rise > 0 and weight * rise * rise < _STEEPEST * cost:
            return time + rise / 3, 2.25 * weight
    return time, weight


@inline
def _passage(paces: F3, tensor: F1, voxel: int, other: int) -> tuple[float, float]:
    """The mean slowness on the straight way between two voxels, and its length."""
    _, rows, columns = paces.shape
    i, j, k = voxel // (rows * columns), voxel // columns % rows, voxel % columns
    x, y, z = other // (rows * columns) - i, other // columns % rows - j, other % columns - k
    samples, total, count = 2 * max(abs(x), abs(y), abs(z), 1), 0.0, 0
    for sample in range(samples):
        part = (sample + 0.5) / samples
        pace = paces[round(i + part * x), round(j + part * y), round(k + part * z)]
        total, count = total + pace, count + (pace > 0)
    return total / count, _length(tensor, x, y, z)


@inline
def _uneven_upwind(
    known: F1, paces: F3, tensor: F1, voxel: int, one: int, two: int, weight: float
) -> tuple[float, float]:
    """As `_upwind`, but where the speed jumps, a step takes the time that it spends in each voxel."""
    flat = paces.reshape(-1)
    own, time, scaled = np.float64(flat[voxel]), np.inf, weight
    for side in range(2):
        near = two if side else one
        if not known[near] < time:
            continue
        pace, length = _passage(paces, tensor, voxel, near)
        beyond = 2 * near - voxel
        far = flat[beyond] if 0 <= beyond < len(flat) else own
        smooth = max(pace, far, flat[near]) <= _JUMP * own and own <= _JUMP * min(pace, far, flat[near])
        start = known[near] + (0.0 if smooth else max(pace - own, 0.0) * length)
        if start < time:
            time, scaled = start, weight * max(own / pace, 1.0) ** 2
            if smooth:
                time, scaled = _upwind(known, voxel, near, near, weight, own * own)
    return time, scaled


@inline
def _root(times: D1, weights: D1, count: int, cost: float) -> float:
    """The T at which the terms whose times are before it add up to `cost`."""
    first, limit, root = times[0], np.inf, np.inf
    for _ in range(count):
        a, b, c, latest = 0.0, 0.0, -cost, -np.inf
        for term in range(count):
            lag = times[term] - first
            if lag < limit:
                a, b, c = a + weights[term], b + weights[term] * lag, c + weights[term] * lag * lag
                latest = max(latest, lag)
        root, limit = (b + math.sqrt(max(b * b - a * c, 0.0))) / a, latest
        if root >= latest:
            break
    return first + root


@inline
def _by_wall(inside: B3, voxel: int) -> bool:
    flat, columns, plane = inside.reshape(-1), inside.shape[2], inside.shape[1] * inside.shape[2]
    clear = flat[voxel - 1] & flat[voxel + 1] & flat[voxel - columns] & flat[voxel + columns]
    return not (clear & flat[voxel - plane] & flat[voxel + plane])


@inline
def _step_around(
    done: int, inside: B3, paces: F3, slowness: F1, lengths: D1, trial: F1, heap: L1, places: I1, size: int
) -> int:
    """Walls cut stencils short. Straight steps to the 26 neighbours spare a front their staircase."""
    _, rows, columns = inside.shape
    now, bits = trial[done], trial.view(np.int32)
    for step in range(27):
        di, dj, dk = step // 9 - 1, step // 3 % 3 - 1, step % 3 - 1
        voxel = done + (di * rows + dj) * columns + dk
        ahead = slowness[unsigned(voxel)]
        time = f32(now + (ahead + (slowness[done] or ahead)) / 2 * lengths[step])
        if ahead == 0 or not now < time < trial[unsigned(voxel)]:
            continue
        if paces.size:  # no step squeezes past slower voxels
            flat = paces.reshape(-1)
            beside = max(flat[done + di * rows * columns], flat[done + dj * columns], flat[done + dk])
            if beside > _JUMP * max(ahead, flat[done]):
                continue
        if in_sight(inside, done // (rows * columns), done // columns % rows, done % columns, di, dj, dk):
            trial[unsigned(voxel)] = time
            size = _lower(heap, places, size, bits, voxel)
    return size


@inline
def _measure_steps(tensor: F1, lengths: D1) -> None:
    for step in range(14):
        lengths[step] = lengths[26 - step] = _length(tensor, step // 9 - 1, step // 3 % 3 - 1, step % 3 - 1)


@kernel
def _march_axes(
    start: int,
    stop: int,
    inside: B3,
    paces: F3,
    slowness: F1,
    trial: F1,
    known: F1,
    heap: L1,
    places: I1,
    tensor: F1,
) -> None:
    bits, lengths = trial.view(np.int32), np.empty(27)
    strides, per_axis = (
        (inside.shape[1] * inside.shape[2], inside.shape[2], 1),
        (tensor[0], tensor[2], tensor[5]),
    )
    _measure_steps(tensor, lengths)
    times, weights = np.empty(3), np.empty(3)
    size = _fill(heap, places, trial)
    while size:
        done = _pop(heap, places, size)
        size -= 1
        known[unsigned(done)] = now = trial[unsigned(done)]
        if _by_wall(inside, done):
            size = _step_around(done, inside, paces, slowness, lengths, trial, heap, places, size)
        for side in range(6):
            voxel = done + (1 - 2 * (side & 1)) * strides[side >> 1]
            cost = np.float64(slowness[unsigned(voxel)]) ** 2
            if cost == 0 or known[unsigned(voxel)] < np.inf:
                continue
            count = 0
            for axis in range(3):
                one, two, weight = voxel - strides[axis], voxel + strides[axis], np.float64(per_axis[axis])
                if paces.size:
                    times[count], weights[count] = _uneven_upwind(
                        known, paces, tensor, voxel, one, two, weight
                    )
                else:
                    times[count], weights[count] = _upwind(known, voxel, one, two, weight, cost)
                count += times[count] < np.inf
            time = max(f32(_root(times, weights, count, cost)), now)
            if time < trial[unsigned(voxel)]:
                trial[unsigned(voxel)] = time
                size = _lower(heap, places, size, bits, voxel)


@kernel
def _march_links(
    start: int,
    stop: int,
    inside: B3,
    paces: F3,
    slowness: F1,
    trial: F1,
    known: F1,
    heap: L1,
    places: I1,
    rows: I1,
    tensors: F2,
    per_link: F2,
    ends: I1,
    first_user: I1,
    users: I1,
) -> None:
    bits, lengths = trial.view(np.int32), np.empty(27)
    times, weights = np.empty(6), np.empty(6)
    size = _fill(heap, places, trial)
    while size:
        done = _pop(heap, places, size)
        size -= 1
        known[done] = now = trial[done]
        if _by_wall(inside, done):
            _measure_steps(tensors[rows[done]], lengths)
            size = _step_around(done, inside, paces, slowness, lengths, trial, heap, places, size)
        for voxel in users[first_user[done] : first_user[done + 1]]:
            cost, row, count = np.float64(slowness[voxel]) ** 2, rows[voxel], 0
            if cost == 0 or known[voxel] < np.inf:
                continue
            for term in range(6):
                one, two = ends[12 * row + 2 * term], ends[12 * row + 2 * term + 1]
                weight = np.float64(per_link[row, term])
                if paces.size:
                    times[count], weights[count] = _uneven_upwind(
                        known, paces, tensors[row], voxel, one, two, weight
                    )
                else:
                    times[count], weights[count] = _upwind(known, voxel, one, two, weight, cost)
                count += times[count] < np.inf
            time = max(f32(_root(times, weights, count, cost)), now)
            if paces.size:  # a jump leaves few terms in play, and then the straight way is faster
                pace, length = _passage(paces, tensors[row], voxel, done)
                time = min(time, f32(now + pace * length))
            if time < trial[voxel]:
                trial[voxel] = time
                size = _lower(heap, places, size, bits, np.int64(voxel))
