"""The loops of fast marching, which settle the earliest voxel and update those that depend on it."""

import numpy as np

from mvatools.kernels.heap import pop, push, push_finite
from mvatools.kernels.jit import B3, D1, F1, F2, F3, I1, L1, f32, inline, kernel, unsigned
from mvatools.kernels.stencils import in_sight
from mvatools.kernels.upwind import JUMP, arrival, passage, travel_time, uneven_upwind, upwind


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
            if beside > JUMP * max(ahead, flat[done]):
                continue
        if in_sight(inside, done // (rows * columns), done // columns % rows, done % columns, di, dj, dk):
            trial[unsigned(voxel)] = time
            size = push(heap, places, size, bits, voxel)
    return size


@inline
def _measure_steps(tensor: F1, lengths: D1) -> None:
    for step in range(14):
        lengths[step] = lengths[26 - step] = travel_time(
            tensor, step // 9 - 1, step // 3 % 3 - 1, step % 3 - 1
        )


@kernel
def march_axes(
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
    size = push_finite(heap, places, trial)
    while size:
        done = pop(heap, places, size)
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
                    times[count], weights[count] = uneven_upwind(
                        known, paces, tensor, voxel, one, two, weight
                    )
                else:
                    times[count], weights[count] = upwind(known, voxel, one, two, weight, cost)
                count += times[count] < np.inf
            time = max(f32(arrival(times, weights, count, cost)), now)
            if time < trial[unsigned(voxel)]:
                trial[unsigned(voxel)] = time
                size = push(heap, places, size, bits, voxel)


@kernel
def march_links(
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
    size = push_finite(heap, places, trial)
    while size:
        done = pop(heap, places, size)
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
                    times[count], weights[count] = uneven_upwind(
                        known, paces, tensors[row], voxel, one, two, weight
                    )
                else:
                    times[count], weights[count] = upwind(known, voxel, one, two, weight, cost)
                count += times[count] < np.inf
            time = max(f32(arrival(times, weights, count, cost)), now)
            if paces.size:  # a jump leaves few terms in play, and then the straight way is faster
                pace, length = passage(paces, tensors[row], voxel, done)
                time = min(time, f32(now + pace * length))
            if time < trial[voxel]:
                trial[voxel] = time
                size = push(heap, places, size, bits, np.int64(voxel))
