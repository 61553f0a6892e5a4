"""How a tumour pushes the brain aside: tissue swells with its cells, inside a rigid skull."""

import numpy as np

from mvatools.biophysics.body import Body, Deformation, shown_by_apply
from mvatools.biophysics.brain import Brain
from mvatools.biophysics.elements import moduli
from mvatools.biophysics.materials import FLUID, Material
from mvatools.biophysics.multigrid import Equilibrium
from mvatools.biophysics.places import block_factors, block_means, blocks_grid
from mvatools.core.errors import ResultError
from mvatools.core.grid import Array
from mvatools.transforms.warp import Warp

_ELEMENT_MM, _TOLERANCE = 2.0, 1e-4


def mass_effect(brain: Brain, swelling: Array) -> Warp:
    """`swelling` is the share of its volume that each voxel would gain if nothing held it."""
    grid, tissue = brain.grid, brain.grey + brain.white
    factors = block_factors(grid, _ELEMENT_MM)
    share, filled = (block_means(each, factors) for each in (tissue, tissue + brain.csf))
    body = Body(filled >= 0.5, blocks_grid(grid, factors))
    solid = np.minimum(share / np.maximum(filled, 0.5), 1)[body.solid].astype(np.float64)
    firm, soft = (moduli(np.array(each.modulus_kpa), np.array(each.poisson)) for each in (Material(), FLUID))
    # Fluid in a voxel yields before its tissue does, so the two act in series.
    shear, bulk = (1 / (solid / one + (1 - solid) / two) for one, two in zip(firm, soft))
    load = body.spread(bulk * block_means(swelling, factors)[body.solid], body.brick.swelling)
    skull = body.outer_nodes(body.solid)
    solver = Equilibrium(body, shear, bulk, body.freedoms() & ~skull[:, None])
    deformation = Deformation.of(body, solver.solve(load, np.zeros_like(load), _TOLERANCE))
    if fault := deformation.fault("Lower --swelling."):
        raise ResultError(fault)
    if not solver.converged:
        raise ResultError("The elastic solver did not converge.")
    deformation.known[:] = True  # beyond the skull, nothing moves
    forward = deformation.forward(brain.window.layout.source)
    forward.displacement[~np.atleast_3d(brain.window.unpack(np.ones(tissue.shape, bool)))] = 0
    return shown_by_apply(forward)
