"""How fine a grid a travelling front needs. On a coarse one it runs too fast."""

import math

import numpy as np

from mvatools.biophysics.brain import Brain
from mvatools.biophysics.fisher_kpp import longest_step
from mvatools.core.allowance import check_memory
from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.kernels.stencils import Stencils

MAX_VOXELS, MAX_UPDATES, MAX_STEPS = 3e8, 2e12, 1e7
# Spacing over the front's width sqrt(D / rho), up to which the front is under 10% and 3% too fast.
_COARSEST_ANYWHERE, _COARSEST_IN_FASTEST = 1.65, 0.95
_BYTES_PER_VOXEL, _BYTES_PER_TENSOR, _TENSOR_COST = 32, 400, 8
_SAMPLED_TENSORS, _DIRECTIONS = 2000, 150


def refinement(
    brain: Brain,
    diffusion: float,
    grey_ratio: float,
    shapes: Array | None,
    rho: float,
    days: float,
    asked_mm: float | None,
) -> Array:
    """Into how many parts each voxel is split along each axis, so that the front keeps its speed."""
    spacing, extended = brain.grid.spacing_mm.round(5), brain.grid.extended
    white = brain.living & (brain.white >= brain.grey)
    present = [ratio for ratio, found in ((1, white), (grey_ratio, brain.living ^ white)) if found.any()]
    ratios = [ratio for ratio in present if ratio] or [1]
    coarsest = asked_mm or math.inf
    if diffusion and rho:
        limits = _COARSEST_ANYWHERE * min(ratios) ** 0.5, _COARSEST_IN_FASTEST * max(ratios) ** 0.5
        coarsest = min(coarsest, math.sqrt(diffusion / rho) * min(limits))
    factors = np.where(extended, np.maximum(np.ceil(spacing / coarsest - 1e-6), 1), 1)
    if shapes is not None and rho and diffusion and white.any():
        steps_mm = _step_across_fibres(shapes[white[brain.living]], factors, extended)
        factors[extended] *= math.ceil(steps_mm / (_COARSEST_ANYWHERE * math.sqrt(diffusion / rho)))

    voxels = math.prod((factors * np.array(brain.living.shape)).tolist())
    steps = days / longest_step(2 * diffusion * float(((factors / spacing)[extended] ** 2).sum()), rho)
    cost = 1 if shapes is None else _TENSOR_COST
    if cost * voxels > MAX_VOXELS or steps > MAX_STEPS or cost * voxels * steps > MAX_UPDATES:
        raise InputError(
            f"This would take {steps:.2g} steps on {voxels:.2g} voxels of "
            f"{(spacing / factors).min():.2g} mm, over the solver's limit. "
            "Check the units of --diffusion (mm^2/day), --rho (1/day) and --days."
        )
    tensor_bytes = 0 if shapes is None else _BYTES_PER_TENSOR * len(shapes) * factors.prod()
    check_memory(_BYTES_PER_VOXEL * voxels + tensor_bytes, "The grid that this front needs")
    return factors.astype(int)


def _step_across_fibres(shapes: Array, factors: Array, extended: Array) -> float:
    """The spacing in mm at which an isotropic front would be as far off as these are, in their worst
    direction. One tensor in twenty may be worse, so that a few noisy ones do not set the grid."""
    scale = np.outer(factors, factors)[np.tril_indices(3)]
    stencils = Stencils.of(shapes[:: 1 + len(shapes) // _SAMPLED_TENSORS] * scale)
    heights, turns = np.linspace(0, 1, _DIRECTIONS), math.pi * (3 - 5**0.5) * np.arange(_DIRECTIONS)
    rings = np.sqrt(1 - heights**2)
    directions = np.c_[np.eye(3), [rings * np.cos(turns), rings * np.sin(turns), heights]] * extended[:, None]
    squares = (stencils.offsets @ directions) ** 2
    second, fourth = (np.einsum("nt,ntd->nd", stencils.weights, each) for each in (squares, squares**2))
    return float(np.percentile((np.sqrt(fourth) / np.maximum(second, 1e-30)).max(axis=1), 95))
