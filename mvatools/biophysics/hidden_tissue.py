"""What tissue lay where the tumour is now. A segmentation of the patient's scan cannot show it."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.optimize import minimize

from mvatools.biophysics.brain import Brain
from mvatools.biophysics.places import block_factors, block_means, blocks_grid
from mvatools.core.grid import Array, Grid, map_points
from mvatools.core.intensity import bounding_box
from mvatools.core.options import TissueFill
from mvatools.filters.distances import signed_distance
from mvatools.kernels.separable import gaussian

_DEEP_MM, _MOST_HOLES = 2.5, 0.03
_FOLD_MM = 3.0
_PLANE_MM, _PLANE_POINTS = 3.0, 4000
_MOST_ASYMMETRY = 0.12  # of the brain, whose mirror image may fall outside it


def has_holes(brain: Brain, tumour: Array) -> bool:
    """Whether the map shows more than a little that is not tissue, deep in the tumour."""
    box = bounding_box(tumour, 1)
    depths = -signed_distance(np.ascontiguousarray(tumour[box]), brain.grid.spacing_mm.round(4))
    deep = depths >= min(_DEEP_MM + brain.grid.finest_mm / 2, depths.max())
    return bool(1 - brain.living[box][deep].mean() > _MOST_HOLES)


def filled(brain: Brain, tumour: Array, fill: TissueFill) -> tuple[Brain, TissueFill]:
    """The brain with tissue all through `tumour`, and its source: 'mirror' if possible, else 'white'."""
    white = np.ones(np.count_nonzero(tumour), np.float32)
    if fill != "white" and (mirror := _mirror(brain, tumour)) is not None:
        # The two sides' folds do not match in detail, so only the local mix of grey and white is copied.
        opposite, sigmas = (
            map_points(mirror, np.argwhere(tumour)).T,
            _FOLD_MM / brain.grid.spacing_mm.round(4),
        )
        grey_there, white_there = (
            map_coordinates(gaussian((each * ~tumour).astype(np.float32), sigmas), opposite, order=1)
            for each in (brain.grey, brain.white)
        )
        white, fill = (white_there + 0.01) / (grey_there + white_there + 0.01), "mirror"
    else:
        fill = "white"
    shares = {name: getattr(brain, name).astype(np.float32) for name in ("csf", "grey", "white")}
    shares["csf"][tumour], shares["grey"][tumour], shares["white"][tumour] = 0, 1 - white, white
    return replace(brain, living=brain.living | tumour, **shares), fill


def _mirror(brain: Brain, tumour: Array) -> Array | None:
    """The reflection, from indices to indices, under which the brain is most like itself, if it is."""
    grid = brain.grid
    factors = block_factors(grid, _PLANE_MM)
    # A frame of the voxels' own, so that the header's pose cannot matter.
    own = Grid.centred(grid.shape, grid.spacing_mm.round(4))
    coarse, head = blocks_grid(own, factors), brain.living | tumour | (brain.csf > 0.5)
    shades = gaussian(block_means(np.float32(1) * head + brain.living + brain.white, factors), 0.7)
    hidden = np.minimum(10 * gaussian(block_means(tumour, factors), 0.7), 1)
    voxels = np.argwhere((block_means(head, factors) > 0.5) & (hidden < 0.5))
    voxels = voxels[:: 1 + len(voxels) // _PLANE_POINTS]
    if len(voxels) < 100:
        return None
    values, centre = shades[tuple(voxels.T)], coarse.to_world(voxels).mean(axis=0)
    axes = np.linalg.eigh(np.cov(coarse.to_world(voxels).T))[1].T[3 - grid.extended.sum() :]

    def reflection(terms: Array, axis: int) -> Array:
        normal = axes[axis] + terms[1:] @ np.delete(axes, axis, 0) / 50
        normal, matrix = normal / np.linalg.norm(normal), np.eye(4)
        matrix[:3] -= 2 * np.outer(normal, [*normal, -normal @ centre - terms[0]])
        return matrix

    def opposite(volume: Array, terms: Array, axis: int) -> Array:
        places = map_points(coarse.inverse @ reflection(terms, axis) @ coarse.affine, voxels)
        return map_coordinates(volume, (places * grid.extended).T, order=1)

    def difference(terms: Array, axis: int) -> float:
        shown = 1 - opposite(hidden, terms, axis)
        return float(shown @ np.square(opposite(shades, terms, axis) - values) / max(shown.sum(), 1))

    settings = {"initial_simplex": 5 * np.eye(len(axes) + 1, len(axes), -1), "xatol": 0.1, "fatol": 1.0}
    found = [
        (minimize(difference, np.zeros(len(axes)), (axis,), "Nelder-Mead", options=settings), axis)
        for axis in range(len(axes))
    ]
    best, axis = min(found, key=lambda each: each[0].fun)
    if np.mean(opposite(shades, best.x, axis) < 0.5) > _MOST_ASYMMETRY:
        return None
    return (own.inverse @ reflection(best.x, axis) @ own.affine) * np.append(grid.extended, 1)[:, None]
