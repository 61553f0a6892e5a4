"""Registration of paired landmarks in closed form, and the error to expect from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mvatools.core import options
from mvatools.core.errors import InputError, check_choice, check_range
from mvatools.core.grid import Array, Grid, map_points, scale_and_shift
from mvatools.core.image import Image
from mvatools.core.messages import warn
from mvatools.core.points import Points
from mvatools.registration.poses import motions
from mvatools.transforms.linear import Linear


@dataclass(frozen=True)
class LandmarkResult:
    """Errors are root mean squares in millimetres, measured in the moving space."""

    transform: Linear
    fre_mm: float
    residuals_mm: list[float]
    fle_mm: float | None  # as given, else estimated from the FRE; None if the fit is exact by construction
    expected_fre_mm: float | None
    _form: Array | None = field(repr=False)  # the squared TRE at p is (p, 1) @ form @ (p, 1)

    def tre_mm(self, targets_ras: ArrayLike) -> Array:
        """The expected target registration error at fixed points of shape (..., 3)."""
        if self._form is None:
            raise InputError("These landmarks fit exactly, so their error is unknown; give it with --fle.")
        points = np.asarray(targets_ras, np.float64)
        squares = ((points @ self._form[:3, :3] + 2 * self._form[3, :3]) * points).sum(axis=-1) + self._form[
            3, 3
        ]
        return np.sqrt(np.maximum(squares, 0))

    def tre_map(self, grid: Grid) -> Image:
        plane = np.moveaxis(np.indices((*grid.shape3[:2], 1)), 0, -1)
        slices = [self.tre_mm(grid.to_world(plane + np.array([0, 0, k]))) for k in range(grid.shape3[2])]
        return Image(np.concatenate(slices, axis=2, dtype=np.float32), grid)


def landmarks(
    fixed: Points, moving: Points, *, dof: int = options.DOF, fle_mm: float | Sequence[float] | None = None
) -> LandmarkResult:
    """The least-squares transform from `fixed` points to their `moving` partners; never a reflection.

    Points pair by name if both sets have the same names, else by order. `fle_mm` is the localisation
    error of a pair: one root mean square, or three deviations along the moving space's R, A and S.
    """
    check_choice("dof", dof, Literal[6, 7, 12])
    source, target, planar = fixed.ras, paired(fixed, moving), fixed.planar and moving.planar
    matrix = fit(source, target, dof, planar)
    residuals = np.linalg.norm(map_points(matrix, source) - target, axis=1)
    mirrored = fit(source * [-1, 1, 1], target, min(dof, 7), planar)
    if (
        np.linalg.norm(map_points(mirrored, source * [-1, 1, 1]) - target)
        < 0.3 * np.linalg.norm(residuals) - 1e-6
    ):
        warn("A mirror image would fit much better. Check for swapped left and right, or a wrong frame.")
    elif np.linalg.norm(residuals) > 0.3 * np.linalg.norm(target - target.mean(axis=0)):
        warn("The residuals are large beside the landmarks' spread. Check their order and their units.")

    # First-order propagation of the localisation error through the fit.
    centred = scale_and_shift(shift=-target.mean(axis=0)) @ matrix
    basis = (motions(dof, (0, 1) if planar else (0, 1, 2)) @ centred)[:, :3]
    slopes = np.einsum("kab,nb->nak", basis, np.c_[source, np.ones(len(source))])
    inverse = np.linalg.inv(np.einsum("nak,nal->kl", slopes, slopes))
    axes = np.array([1, 1, 0 if planar else 1])
    if fle_mm is None:
        spare = len(source) * axes.sum() - len(basis)
        variances = axes * np.square(residuals).sum() / spare if spare else None
    else:
        deviations = np.atleast_1d(np.asarray(fle_mm, np.float64))
        if len(deviations) not in (1, 3):
            raise InputError("--fle takes one number, or three: along R, A and S.")
        check_range("--fle", float(deviations.min()), 0)
        variances = axes * deviations**2 / (axes.sum() if len(deviations) == 1 else 1)
    form = fle = expected = None
    if variances is not None:
        scatter = np.einsum("nak,a,nal->kl", slopes, variances, slopes)
        form = np.einsum("kab,kl,lac->bc", basis, inverse @ scatter @ inverse, basis)
        fle = float(variances.sum()) ** 0.5
        expected = max(fle**2 - float(np.trace(inverse @ scatter)) / len(source), 0) ** 0.5
    fre = float(np.sqrt(np.square(residuals).mean()))
    return LandmarkResult(Linear(matrix, planar), fre, residuals.tolist(), fle, expected, form)


def paired(fixed: Points, moving: Points) -> Array:
    if len(fixed.ras) != len(moving.ras):
        raise InputError(
            f"There are {len(fixed.ras)} fixed and {len(moving.ras)} moving landmarks. "
            "For unpaired points, use icp."
        )
    if fixed.names and moving.names:
        rows = {name.casefold(): row for row, name in enumerate(moving.names)}
        if sorted(rows) == sorted(name.casefold() for name in fixed.names):
            return moving.ras[[rows[name.casefold()] for name in fixed.names]]
        if any(rows.get(name.casefold(), row) != row for row, name in enumerate(fixed.names)):
            warn("The landmarks' names match only in part, so they were paired by order.")
    return moving.ras


def fit(source: Array, target: Array, dof: int, planar: bool) -> Array:
    """The 4x4 matrix that best takes `source` to `target` (Umeyama's, or plain least squares for 12)."""
    size = 2 if planar else 3
    a, b = ((each - each.mean(axis=0))[:, :size] for each in (source, target))
    for spread in (a, b):
        if np.linalg.matrix_rank(spread, rtol=1e-5) < size - (dof != 12):
            flat = ["at one place", "on one line", "in one plane"][size - 1 - (dof != 12)]
            raise InputError(
                f"The points lie {flat}, which does not fix {dof} parameters. Add one that does not."
            )
    matrix = np.eye(4)
    if dof == 12:
        matrix[:size, :size] = np.linalg.lstsq(a, b, rcond=None)[0].T
        if np.linalg.det(matrix) <= 0:
            raise InputError("Only a mirror image fits these points. Check for swapped left and right.")
    else:
        left, strengths, right = np.linalg.svd(b.T @ a)
        signs = np.r_[np.ones(size - 1), np.sign(np.linalg.det(left @ right))]
        matrix[:size, :size] = (
            (left * signs) @ right * (strengths @ signs / np.square(a).sum() if dof == 7 else 1)
        )
    matrix[:3, 3] = target.mean(axis=0) - matrix[:3, :3] @ source.mean(axis=0)
    return matrix
