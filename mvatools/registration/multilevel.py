"""The one deformable loop: from a linear start, through the levels, to a checked warp."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mvatools.core.errors import ResultError
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.messages import warn
from mvatools.core.options import DeformableMetric
from mvatools.core.threads import map_threads
from mvatools.kernels.interpolate import NO_OFFSETS, placement, positions
from mvatools.kernels.separable import gaussian
from mvatools.registration.checks import Fit, assess, explained_share
from mvatools.registration.first_steps import first_steps
from mvatools.registration.folds import unfold
from mvatools.registration.level import Level, resized_field
from mvatools.registration.linear import Start, rough_affine, start_transform
from mvatools.registration.models import Model
from mvatools.registration.pyramid import Pair, Scan
from mvatools.transforms.determinant import determinants
from mvatools.transforms.inversion import round_trip_errors
from mvatools.transforms.linear import Linear
from mvatools.transforms.resample import resample
from mvatools.transforms.warp import Warp

# Voxels across the object: for the search for large motion, by dimension, and to tell contrasts apart.
_COARSEST_VOXELS, _CONTRAST_VOXELS = {2: 48, 3: 18}, 48
_CROSS_MODAL_STIFFENING = 2.0
# The roughness of a warp between different people, in voxels. Smoother warps are smoothed more.
_ROUGH, _MOST_STIFFENING = 0.34, 2.3
_WORTH_REPEATING = 1.5

MakeModel = Callable[[Level, Array, float], Model]  # from a level, its field, and a factor on the smoothness


@dataclass(frozen=True)
class DeformableResult:
    image: Image  # the moving image on the fixed grid
    warp: Warp  # the whole map, its linear start included
    metric: str
    similarity_before: float  # after the linear start
    similarity_after: float
    jacobian_min: float
    folded_fraction: float
    inverse_consistency_mm: float  # the mean distance from a point to its image's image under the inverse
    inverse_consistency_max_mm: float
    overlap: float
    smoothness: float  # as used at the last level
    discrete_start: bool
    velocity: Warp | None = None  # of demons, on request; without the linear start
    one_sided: Image | None = None  # of fluid: where only one of the images has structure
    momentum: Image | None = None  # of lddmm, on its lattice: three volumes, along R, A and S
    energy: float | None = None  # of lddmm's geodesic
    energy_drift: float | None = None  # its largest change on the way, as a share


class Deformation:
    """A registration in progress. Making one finds the linear start."""

    def __init__(
        self,
        pair: Pair,
        metric: DeformableMetric,
        init: Start,
        seed: int,
        iterations: Sequence[int],
        *,
        discrete: bool = True,
    ) -> None:
        pair = pair.on_one_scale() if metric == "ssd" else pair
        # ITK reads the field of a single axial slice as 2D, whichever way the slice was stored.
        self.pair, self._init, self._iterations = replace(pair, planar=pair.axial), init, iterations
        self._fixed: Scan = pair.fixed.cropped(pair.box)
        self._matrix = pair.local(start_transform(init))
        if init == "auto":
            self._matrix = rough_affine(pair, self._matrix, seed)
        self._fit: Fit = assess(pair, self._matrix, "mi")
        across = self._fixed.grid.extended.sum()
        self._telling = self.factor_for(_CONTRAST_VOXELS**across)
        coarse = None
        if discrete and len(iterations) > 1 and iterations[0]:
            coarse = self.level(self.factor_for(_COARSEST_VOXELS[across] ** across))
        self.first = first_steps(self.level(self._telling), coarse)
        self.one_contrast = self.first.one_contrast
        self.metric = metric if metric != "auto" else "lncc" if self.one_contrast else "mind"

    def level(self, factor: float) -> Level:
        spacing = self._fixed.grid.finest_mm * factor
        return Level(self._fixed.at(spacing), self.pair.moving.at(spacing), self._matrix)

    def factor_for(self, voxels: float) -> float:
        """How much to shrink the object so that it has about this many voxels."""
        grid = self._fixed.grid
        cubes = float(np.prod((grid.shape / np.maximum(grid.per_voxel, 1e-3))[grid.extended]))
        return max((cubes / voxels) ** (1 / grid.extended.sum()), 1.0)

    def run(self, make_model: MakeModel, *, adapt: bool = True, own_field: Array | None = None) -> Model:
        """Sets `shifts` and `field` on the object's box. With `adapt`, a smooth warp is smoothed more.

        `own_field` is the start for a model whose field is no displacement, and which resizes it itself.
        """
        factors = [2**number for number in range(len(self._iterations))][::-1]
        least = 1.0 if self.one_contrast else _CROSS_MODAL_STIFFENING
        # Across modalities, heavy blur merges different tissues in each scan, and their edges disagree.
        coarsest = math.inf if self.one_contrast else self._telling
        stages = [(min(factor, coarsest), count) for factor, count in zip(factors, self._iterations)]

        def through(stages: list[tuple[float, int]], field: Array, stiffening: float) -> Model:
            for factor, count in stages:
                level = self.level(factor)
                field = resized_field(field, level.shape) if own_field is None else field
                model = make_model(level, field, stiffening).run(count)
                field = model.field
            return model

        field, stiffening = self.first.field if own_field is None else own_field, least
        if coarse := stages[:-1]:
            model = through(coarse, field, least)
            if adapt and coarse[-1][1]:
                wanted = (_ROUGH / _roughness(model.level, model.shifts())) ** 2
                stiffening = float(np.clip(wanted, least, _MOST_STIFFENING))
                if stiffening > _WORTH_REPEATING * least:
                    model = through(coarse, field, stiffening)
            field = model.field
        model = through(stages[-1:], field, stiffening)
        level = model.level
        self.field, self.shifts, self._smoothness = model.field, model.shifts(), model.smoothness
        self._before, self._after = model.similarity(NO_OFFSETS), model.similarity(self.shifts)
        self._explained = explained_share(level.fixed, level.warped, level.inside)
        if self._after < self._before and any(self._iterations):  # the linear start left nothing to find
            self.field[:], self.shifts[:], self._after = 0, 0, self._before
        return model

    def on_whole_grid(self, packed: Array, mode: Any = "edge") -> Array:
        """Values on the object's box, extended to the whole fixed grid."""
        shape = self.pair.fixed.grid.shape
        beyond = [(part.start, size - part.stop) for part, size in zip(self.pair.box, shape)]
        return (
            packed
            if packed.shape[-3:] == shape
            else np.pad(packed, [(0, 0)] * (packed.ndim - 3) + beyond, mode)
        )

    def as_warp(self, shifts: Array, start: Linear) -> Warp:
        """Shifts on the whole grid, followed by `start`. Their memory is reused."""
        layout = self.pair.layout
        to_moving = start.matrix @ layout.grid.affine
        place = placement(to_moving - layout.grid.affine, to_moving[:3, :3])
        positions(place, shifts, shifts.shape[1:], out=shifts)
        displacement = np.empty((*layout.source.shape3, 3), np.float32, order="F")
        map_threads(lambda axis: np.copyto(layout.view(displacement[..., axis]), shifts[axis]), range(3))
        return Warp(displacement, layout.source, start)

    def finish(self, moving: Image, *, may_fold: bool = False, **extras: Any) -> DeformableResult:
        shifts = self.on_whole_grid(self.shifts)
        jacobians = np.empty(shifts.shape[1:], np.float32)
        if may_fold or not unfold(shifts, jacobians):
            determinants(shifts, np.eye(3), out=jacobians)
        errors = round_trip_errors(shifts, self.pair.fixed.grid.spacing_mm)
        warp = self.as_warp(shifts, self.pair.transform(self._matrix))
        if self._init != "auto" and not warp.grid.is_slice:  # record the start as it was given, unrounded
            warp = replace(warp, start=start_transform(self._init))
        result = DeformableResult(
            resample(moving, [warp], warp.grid).image,
            warp,
            self.metric,
            self._before,
            self._after,
            float(jacobians.min()),
            np.count_nonzero(jacobians <= 0) / jacobians.size,
            float(errors.mean()),
            float(errors.max()),
            self._fit.overlap,
            self._smoothness,
            self.first.discrete,
            **extras,
        )
        self._fit.judge(result, self._explained)
        if not result.jacobian_min > 0:
            if not may_fold:
                raise ResultError("The warp folds. Raise --smoothness.", result)
            warn(
                f"The warp folds at {result.folded_fraction:.2%} of the voxels, as the additive variant may."
            )
        return result


def _roughness(level: Level, shifts: Array) -> float:
    """The typical distance of the shifts from their local mean, where the fixed scan has strong edges."""
    detail = (shifts - gaussian(shifts, 1.5 * level.per_voxel))[:, ::2, ::2, ::2]
    values = level.fixed.values
    edges = (
        np.abs(values - gaussian(values, 1.5 * level.per_voxel))[::2, ::2, ::2] * level.inside[::2, ::2, ::2]
    )
    lengths = np.linalg.norm(detail / np.maximum(level.per_voxel, 1e-3)[:, None, None, None], axis=0)
    return float(np.median(lengths[edges >= edges.mean()])) + 1e-9
