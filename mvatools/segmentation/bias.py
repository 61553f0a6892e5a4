"""A smooth multiplicative field: the exponential of a penalised polynomial."""

import itertools

import numpy as np
from numpy.polynomial import legendre

from mvatools.core.grid import Array, Box

_DEGREE = 5
# What a term costs, against the misfit in noise deviations. Unpenalised, the field
# follows the anatomy: dark deep nuclei, bright central white matter.
_STIFFNESS = 1.2
_HEAD_MM = 150.0


class BiasModel:
    """Legendre polynomials over a box of a grid. `design` holds each term at each of some `voxels`."""

    most_roughness = (
        np.inf
    )  # the penalty grows with the classes' variance over their squared mean, up to this

    def __init__(
        self, shape: tuple[int, ...], box: Box, spacing_mm: Array, voxels: tuple[Array, ...]
    ) -> None:
        sizes = np.array([part.stop - part.start for part in box])
        self._axes = [
            legendre.legvander(((np.arange(length) - part.start + 0.5) * 2 / size - 1).clip(-1, 1), _DEGREE)
            for length, part, size in zip(shape, box, sizes)
        ]
        highest = np.minimum(sizes - 1, _DEGREE)
        self._terms = np.array(
            [term for term in itertools.product(*map(range, highest + 1)) if sum(term) <= _DEGREE]
        )
        # Coils vary over a head's width, so a small crop gets a stiff field. A whole small specimen
        # had a small coil: its size is judged in voxels.
        extent = np.maximum(sizes * np.maximum(spacing_mm, 1), 1)
        wiggle = (self._terms**2 * np.maximum(_HEAD_MM / extent, 1) ** 2).sum(axis=1)
        self.penalty = np.diag(_STIFFNESS * wiggle**2 / np.prod(2 * self._terms + 1, axis=1) + 1e-9)
        first, second, third = (
            axis.astype(np.float32).T[:, index][term]
            for axis, index, term in zip(self._axes, voxels, self._terms.T)
        )
        self.design = np.ascontiguousarray(first * second * third)

    def log_field(self, coefficients: Array, box: Box = (slice(None),) * 3) -> Array:
        cube = np.zeros((_DEGREE + 1,) * 3)
        cube[tuple(self._terms.T)] = coefficients
        first, second, third = (axis[part] for axis, part in zip(self._axes, box))
        return np.einsum("ia,jb,abc->ijc", first, second, cube).astype(np.float32) @ third.T.astype(
            np.float32
        )
