"""Diffusion tensors from diffusion-weighted images, by weighted least squares on the log signal."""

import itertools
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from mvatools.anatomy.tensor_maps import TensorMaps, tensor_maps
from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_positive
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.messages import warn
from mvatools.core.tensors import Tensors, components_of, stored_frame
from mvatools.core.threads import map_threads
from mvatools.transforms.regrid import mask_on_grid
from mvatools.transforms.symmetric import TIMES_IN_MATRIX

_UNWEIGHTED, _GAUSSIAN_LIMIT, _UNIT = 50, 1500, 1000.0  # b-values, in s/mm2
_VOXELS_AT_ONCE = 1024
_WORST_CONDITION = 200
_FIBRES = 20_000
_CLEARLY_BETTER = 1.08


@dataclass(frozen=True)
class TensorFit:
    tensors: Tensors  # in mm2/s
    maps: TensorMaps
    s0: Image
    residual: Image  # the root mean square misfit of the signal, over s0
    volumes_used: int
    median_residual: float


@one_blas_thread()
def tensor_fit(
    dwi: Image,
    bvals: ArrayLike,
    bvecs: ArrayLike,
    *,
    bvec_frame: options.TensorOrder = options.BVEC_FRAME,
    mask: Image | None = None,
    max_b: float | None = None,
) -> TensorFit:
    """Fit S = s0 exp(-b g'Dg) in each voxel of `mask`, or else in each whose signal is above the noise.

    `bvals` are in s/mm2, and `bvecs` are (N, 3) or (3, N), in the frame of the tool `bvec_frame`.
    """
    if not dwi.is_series:
        raise InputError("The image is one volume; a tensor fit needs a 4D series of seven or more.")
    frame = stored_frame(dwi.grid, bvec_frame)
    b, directions, used = _scheme(bvals, bvecs, dwi.data.shape[3], max_b)
    design = _design(b, directions @ frame.T)
    signals = dwi.data.T.reshape(dwi.data.shape[3], -1)
    baseline = np.nan_to_num(signals[used[b <= b.min() + _UNWEIGHTED]], posinf=0).mean(axis=0, dtype=float)
    if mask is None:
        inside = baseline > _noise_ceiling(baseline, signals, used[b > b.min() + _UNWEIGHTED])
    else:
        inside = (baseline > 0) & mask_on_grid(mask, dwi.grid).T.ravel()
    if not len(voxels := np.flatnonzero(inside)):
        raise InputError("No voxel has a positive signal. Check the series, and the mask.")
    parts = np.split(voxels, range(_VOXELS_AT_ONCE, len(voxels), _VOXELS_AT_ONCE))
    found = np.concatenate(map_threads(lambda part: _fitted(signals.take(part, axis=1)[used], design), parts))
    volumes = np.zeros((8, dwi.grid.size), np.float32)
    volumes[:, voxels] = found.T
    volumes = volumes.reshape(8, *dwi.grid.shape3[::-1]).T
    tensors = Tensors(volumes[..., :6], dwi.grid)
    maps = tensor_maps(tensors, check=False)
    s0, residual = (Image(volumes[..., at], dwi.grid) for at in (6, 7))
    bright = baseline >= 0.5 * baseline[voxels].mean()
    tissue = (inside & bright).reshape(dwi.grid.shape3[::-1]).T
    result = TensorFit(tensors, maps, s0, residual, len(used), float(np.median(found[bright[voxels], 7])))
    if np.mean(maps.eigenvalues.data[tissue, 2] <= 0) > 0.5 or result.median_residual > 0.15:
        raise ResultError(
            "Tensors do not explain the signal. Check that the b-values and directions are this series' "
            "own, in its order, and give a --mask.",
            result,
        )
    _check_frame(maps, tissue, frame)
    return result


def _scheme(
    bvals: ArrayLike, bvecs: ArrayLike, count: int, max_b: float | None
) -> tuple[Array, Array, Array]:
    """The b-values, unit directions and numbers of the volumes to use."""
    check_positive("--max-b", max_b)
    b, vectors = np.ravel(bvals).astype(float), np.atleast_2d(np.asarray(bvecs, float))
    vectors = np.nan_to_num(vectors.T if len(vectors) == 3 else vectors, posinf=0, neginf=0)
    if (len(b), *vectors.shape) != (count, count, 3):
        raise InputError(
            f"The series has {count} volumes, but there are {len(b)} b-values and {len(vectors)} "
            f"directions of {vectors.shape[1]} numbers. Give a b-value and three numbers for each volume."
        )
    if not (b.min() >= 0 and _UNWEIGHTED < b.max() < 1e6):
        raise InputError(f"The b-values run from {b.min():g} to {b.max():g}; give them in s/mm2, as in 1000.")
    lengths = np.linalg.norm(vectors, axis=1)
    derived = (lengths < 1e-6) & (b > _UNWEIGHTED)
    if derived.any():
        warn(f"{derived.sum()} weighted volumes have no direction, as trace images do; they were left out.")
    if lengths.max() > 1.05:
        raise InputError(f"A direction has length {lengths.max():.3g}; give unit vectors.")
    if (np.abs(lengths - 1)[(b > _UNWEIGHTED) & ~derived] > 0.02).any():
        warn("Some directions are shorter than 1, so each b-value was scaled by its squared length.")
        b = b * lengths**2
    used = np.flatnonzero(~derived & (b <= (max_b or np.inf)))
    if len(used) < 7:
        raise InputError(f"Only {len(used)} volumes can be used; a tensor needs seven or more.")
    low = (b > _UNWEIGHTED) & (b <= _GAUSSIAN_LIMIT)
    if max_b is None and b.max() > 1.3 * _GAUSSIAN_LIMIT and low.sum() >= 6:
        warn(f"All shells were fitted, and high ones lower the diffusivity; see --max-b {_GAUSSIAN_LIMIT}.")
    return b[used], (vectors / np.maximum(lengths, 1e-6)[:, None])[used], used


def _noise_ceiling(baseline: Array, signals: Array, weighted: Array) -> float:
    """Tissue darkens under the gradients. Half of the air does not, and that shows the level of its noise."""
    if not (some := baseline > 0).any() or not len(weighted):
        return 0.0
    later = reduce(np.add, (signals[at] for at in weighted), np.zeros(len(baseline)))[some] / len(weighted)
    air = later >= baseline[some]
    ceiling = 3 * float(np.median(later[air])) if air.mean() > 0.05 else 0.0
    return ceiling if ceiling < np.percentile(baseline[some], 99) / 2 else 0.0


def _design(b: Array, directions: Array) -> Array:
    squares = components_of(directions[:, :, None] * directions[:, None]) * TIMES_IN_MATRIX
    if np.linalg.cond(np.c_[-b[:, None] / max(b.max(), 1) * squares, np.ones(len(b))]) > _WORST_CONDITION:
        raise InputError(
            "These gradients do not fix a tensor. It needs six well-spread directions, and a second "
            "b-value, such as 0."
        )
    return np.c_[-b[:, None] / _UNIT * squares, np.ones(len(b))]


def _fitted(signals: Array, design: Array) -> Array:
    """For (volumes, voxels) signals: six components, s0 and the misfit. All 0 if too few are finite.

    The weighted fit is a correction to the plain one, which keeps float32 accurate.
    """
    signals, design = signals.astype(np.float32), design.astype(np.float32)
    known = np.isfinite(signals)
    signals[~known] = 0
    peaks = signals.max(axis=0)
    signals /= peaks
    # A signal of 0 or less says only that it is under the least that was measured.
    logs = np.log(np.maximum(signals, np.where(signals > 0, signals, 1).min(axis=0) / 2))
    products = (design.T[:, None] * design.T).reshape(-1, len(design))
    solved = np.linalg.pinv(design) @ logs
    gaps = np.flatnonzero(~known.all(axis=0))
    solved[:, gaps] = _solved(products @ known[:, gaps], design.T @ (known * logs)[:, gaps])
    expected = design @ solved
    weights = np.exp(2 * expected.clip(-12, 2))
    weights[:, gaps] *= known[:, gaps]
    solved += _solved(products @ weights, design.T @ (weights * (logs - expected)))
    signals -= np.exp((design @ solved).clip(-12, 2))
    signals[:, gaps] *= known[:, gaps]
    counts, s0 = np.count_nonzero(known, axis=0), np.exp(solved[6].clip(-12, 12))
    solved[:6, (counts < 7) | (np.abs(solved[:6]).max(axis=0) < 1e-6)] = 0
    misfit = np.sqrt(np.einsum("ij,ij->j", signals, signals) / counts) / s0
    return np.c_[solved[:6].T / _UNIT, s0 * peaks, misfit]


def _solved(matrices: Array, sides: Array) -> Array:
    """Eliminate in all voxels at once, for (49, voxels) positive definite matrices and (7, voxels) sides."""
    matrices, sides = matrices.astype(float).reshape(7, 7, sides.shape[1]), sides.astype(float)
    matrices[range(7), range(7)] = matrices[range(7), range(7)] * (1 + 1e-6) + 1e-20
    for at in range(7):
        factors = matrices[at + 1 :, at] / matrices[at, at]
        matrices[at + 1 :, at + 1 :] -= factors[:, None] * matrices[at, at + 1 :]
        sides[at + 1 :] -= factors * sides[at]
    for at in reversed(range(7)):
        sides[at] = (sides[at] - (matrices[at, at + 1 :] * sides[at + 1 :]).sum(axis=0)) / matrices[at, at]
    return sides


def _check_frame(maps: TensorMaps, tissue: Array, frame: Array) -> None:
    """Fibres run on into their neighbours. Warn if they would do so far better with the axes changed."""
    grid, fa = maps.fa.grid, maps.fa.data.reshape(tissue.shape)
    fibres = tissue & (fa > 0.3) & (fa < 1)
    if len(voxels := np.argwhere(fibres)) < _FIBRES / 10 or grid.is_slice:
        return
    voxels = voxels[:: 1 + len(voxels) // _FIBRES]
    signs, orders = 1 - 2 * np.eye(4, 3, -1), [[1, 0, 2], [2, 1, 0], [0, 2, 1]]
    changes = [np.diag(each) for each in signs] + [
        np.eye(3)[order] * each for order in orders for each in signs
    ]
    own, scores = maps.direction.data[tuple(voxels.T)], np.zeros(len(changes))
    for (at, change), way in itertools.product(enumerate(changes), (-2, 2)):
        steps = own @ frame @ change @ frame.T @ grid.inverse[:3, :3].T * way * grid.spacing_mm.mean()
        ahead = tuple(np.rint(voxels + steps).astype(int).clip(0, np.subtract(tissue.shape, 1)).T)
        scores[at] += (fibres[ahead] * (own * maps.direction.data[ahead]).sum(axis=1) ** 8).sum()
    if scores.max() > _CLEARLY_BETTER * scores[0]:
        faults = [
            "x reversed",
            "y reversed",
            "z reversed",
            *(f"{pair} swapped" for pair in ("x and y", "x and z", "y and z") for _ in signs),
        ]
        warn(
            f"Fibres would line up better with the gradients' {faults[scores.argmax() - 1]}, so the "
            "directions are probably wrong; FA and diffusivity are not. Check --bvec-frame."
        )
