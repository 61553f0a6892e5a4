"""The deformable template: soft contours from the principal components of masses (Oliver and others 2008)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mvatools.core.grid import Array
from mvatools.detection.masses.candidates import CROP, CROP_REACH, symmetries
from mvatools.detection.masses.planes import square
from mvatools.detection.masses.potential import Potential

_VARIANCE = 0.95
_MOST = 16
_PRIOR = 0.1  # the weight of sum((xi - 1)^2) beside the energy
_CONTOUR_SHARE = 0.1  # of the crop's pixels: those where the mean template is strongest
_STEPS = (0.12, 0.06, 0.03)  # of the search over place and size, in radii
_SHIFTS, _GROWTHS = np.array([0, 1, -1, 1j, -1j, 0, 0]), np.array([0, 0, 0, 0, 0, 1, -1])


@dataclass(frozen=True, eq=False)
class Eigenmasses:
    """The template is the sum over k of xi[k] * shares[k] * |gradient of images[k]|, with xi about 1."""

    images: Array  # (k, CROP, CROP)
    shares: Array

    @classmethod
    def of(cls, crops: Array) -> Self:
        """No mean is taken off, so that the first eigenmass is the typical mass."""
        crops = crops / (crops.std(axis=(1, 2), keepdims=True) + 1e-9)
        _, sizes, axes = np.linalg.svd(symmetries(crops).reshape(-1, CROP**2).astype(float), False)
        shares = sizes**2 / np.sum(sizes**2)
        count = min(int(np.searchsorted(shares.cumsum(), _VARIANCE)) + 1, _MOST)
        images = axes[:count].reshape(-1, CROP, CROP).astype(np.float32)
        return cls(-images if images[0, CROP // 2, CROP // 2] < 0 else images, shares[:count])

    @cached_property
    def _contour(self) -> tuple[Array, Array, Array]:
        """The points in radii, their normals by the structure tensor, and each eigenmass's weight on them."""
        down, across = np.gradient(self.images, axis=(1, 2))
        gradients = (down + 1j * across).reshape(len(self.images), -1)
        weights = self.shares[:, None] * np.abs(gradients)
        kept = weights.sum(axis=0) >= np.quantile(weights.sum(axis=0), 1 - _CONTOUR_SHARE)
        normals = np.exp(0.5j * np.angle(self.shares @ gradients**2))
        points = square(CROP, CROP_REACH).ravel()
        return points[kept].astype(np.complex64), normals[kept].astype(np.complex64), weights[:, kept]

    def match(
        self,
        potential: Potential,
        centres: Array,
        radii: Array,
        *,
        directed: bool = True,
        deform: bool = True,
    ) -> Array:
        """For each start, the least of energy plus prior over place, size and xi."""
        points, normals, weights = self._contour

        def mismatch(centres: Array, radii: Array) -> Array:
            places = centres[..., None].astype(np.complex64) + radii[..., None].astype(np.float32) * points
            return potential.mismatch(places, normals if directed else None)

        xi, each = np.ones((len(centres), len(weights))), np.arange(len(centres))
        fit = mismatch(centres, radii)
        for step in _STEPS if deform else ():
            moved = centres[:, None] + step * radii[:, None] * _SHIFTS
            grown = radii[:, None] * np.exp(step * _GROWTHS)
            fits = mismatch(moved, grown)
            best = np.einsum("nmp,np->nm", fits, xi @ weights).argmin(axis=1)
            centres, radii, fit = moved[each, best], grown[each, best], fits[each, best]
            xi = _deformation(fit @ weights.T, weights.sum(axis=1), xi)
        template = xi @ weights
        return np.sum(fit * template, axis=1) / template.sum(axis=1) + _PRIOR * np.sum((xi - 1) ** 2, axis=1)


def _deformation(costs: Array, masses: Array, xi: Array) -> Array:
    """The energy is (xi . costs) / (xi . masses). Iterate to where its slope and the prior's cancel."""
    for _ in range(12):
        total = (xi @ masses)[:, None]
        energy = np.sum(xi * costs, axis=1, keepdims=True) / total
        xi = np.maximum(1 - (costs - energy * masses) / (2 * _PRIOR * total), 0.05)
    return xi
