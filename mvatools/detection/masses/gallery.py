"""Telling masses from false alarms by their nearest examples after 2DPCA (Yang and others 2004)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mvatools.core.grid import Array
from mvatools.detection.masses.candidates import symmetries

AXES = 10


@dataclass(frozen=True, eq=False)
class Gallery:
    axes: Array  # (side, AXES)
    examples: Array  # (n, side, AXES): each training crop times the axes
    is_mass: Array

    @classmethod
    def of(cls, crops: Array, is_mass: Array) -> Self:
        turned = symmetries(crops).astype(float)
        rows = (turned - turned.mean(axis=(0, 1))).reshape(-1, crops.shape[2])
        axes = np.linalg.eigh(rows.T @ rows)[1][:, : -AXES - 1 : -1].astype(np.float32)
        return cls(axes, crops @ axes, is_mass)

    def likeness(self, crops: Array, allowed: Array | bool = True) -> Array:
        """d_normal / (d_normal + d_mass), to the nearest `allowed` examples in any turn or mirror image."""
        features = symmetries(crops) @ self.axes
        distances = np.zeros((*features.shape[:2], len(self.examples)), np.float32)
        for axis in range(AXES):
            own, theirs = (np.ascontiguousarray(each[..., axis]) for each in (features, self.examples))
            squares = np.sum(own**2, axis=2)[..., None] + np.sum(theirs**2, axis=1) - 2 * own @ theirs.T
            distances += np.sqrt(np.maximum(squares, 1e-12))
        normal, mass = (
            distances.min(axis=(0, 2), where=kind & allowed, initial=1e6)
            for kind in (~self.is_mass, self.is_mass)
        )
        return normal / (normal + mass)
