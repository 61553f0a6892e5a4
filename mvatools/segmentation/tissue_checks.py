"""Whether the classes that em-segment found are believable."""

from dataclasses import dataclass

import numpy as np

from mvatools.core.image import Image
from mvatools.core.labels import BRAIN_TISSUES
from mvatools.core.messages import warn
from mvatools.core.options import Contrast
from mvatools.kernels.separable import gaussian

# Where CSF, grey and white matter come in order of rising brightness.
RANKS = {"t1": [0, 1, 2], "t2": [2, 1, 0], "pd": [2, 1, 0], "flair": [0, 2, 1]}
LEAST_BRAIN_ML, MOST_BRAIN_ML = 600, 2500
_LEAST_SHARE = 1e-4
_LEAST_MATTER = {False: 0.03, True: 0.13}  # of part of a brain, and of a whole one
_LEAST_GAP = 0.4  # deviations
_DEPTH_MM, _DEEPER = 6.0, 0.015


@dataclass(frozen=True)
class TissueClass:
    label: int
    name: str
    mean: float  # of the pure tissue, in the first image after bias correction
    sd: float
    volume_ml: float  # the sum of its fractions
    label_volume_ml: float  # of the voxels that carry its label


def fault_in(classes: list[TissueClass], labels: Image, contrast: Contrast | None, gap: float) -> str | None:
    """What is plainly wrong, if anything. `gap` parts the two closest classes, in deviations."""
    names, volumes = (
        tuple(each.name for each in classes),
        np.array([each.label_volume_ml for each in classes]),
    )
    shares = volumes / volumes.sum()
    if names != BRAIN_TISSUES:
        if shares.min() > _LEAST_SHARE:
            return None
        return (
            f"Hardly any voxel belongs to {names[shares.argmin()]}. "
            "Check the image and the mask, or use fewer --classes."
        )
    whole = labels.grid.spacing_known and not labels.grid.is_slice and volumes.sum() > LEAST_BRAIN_ML
    if whole and volumes.sum() > MOST_BRAIN_ML:
        return f"The tissues add up to {volumes.sum() / 1000:.1f} litres. Give a mask of the brain alone."
    least = np.array([_LEAST_SHARE, *[_LEAST_MATTER[bool(whole)]] * 2])
    if (shares <= least).any():
        return (
            f"Hardly any voxel belongs to {names[np.argmin(shares / least)]}. "
            "Check --contrast and the mask, or give an --atlas."
        )
    if gap < _LEAST_GAP:
        return "Two of the tissues have one shade. Add a channel of another contrast, or give an --atlas."
    if contrast and np.argsort(np.argsort([each.mean for each in classes])).tolist() != RANKS[contrast]:
        return f"The tissues lack the shades of --contrast {contrast}. Check it, any priors, and the mask."
    if whole:
        csf, grey, white = _depths(labels)
        if white < grey + _DEEPER or (csf > grey + _DEEPER and shares[0] > shares[2]):
            return "The white matter found does not lie within the grey. Check --contrast, or --tissues."
    if shares[1:].min() < 0.2 or shares[0] > 0.35:
        listed = ", ".join(f"{name} {share:.0%}" for name, share in zip(names, shares))
        warn(f"These shares are unusual for a brain: {listed}. Check --contrast and the mask.")
    return None


def _depths(labels: Image) -> list[float]:
    """For each tissue, how much of its surroundings is in the mask."""
    steps = np.maximum(np.rint(_DEPTH_MM / 2 / labels.grid.spacing_mm), 1).astype(int)
    few = labels.data[:: steps[0], :: steps[1], :: steps[2]]
    inside = gaussian(few > 0, _DEPTH_MM / (steps * labels.grid.spacing_mm))
    counts = np.bincount(few.ravel(), minlength=4)
    return list(np.bincount(few.ravel(), inside.ravel(), 4)[1:] / np.maximum(counts[1:], 1))
