"""The tissues that a simulated scan is made of, and their labels in BrainWeb's crisp models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from mvatools.core.errors import InputError, check_choice
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.labels import BRAIN_TISSUES, label_values, tissue_fractions
from mvatools.core.messages import warn

Tissues = Sequence[int] | Literal["brainweb"] | None
CSF, GREY, WHITE = BRAIN_TISSUES
# From label 1. The phantom's 8 is glial matter and 9 connective tissue. The subjects' 8 is vessels, which are
# dark in a spin echo, and 9 to 11 lie around fat, in the dura and in the marrow.
_PHANTOM = (CSF, GREY, WHITE, "fat", "muscle", "scalp", "skull", GREY, "scalp")
_SUBJECT = (CSF, GREY, WHITE, "fat", "muscle", "muscle", "skull", CSF, "fat", "muscle", "fat")


def _named(model: Image) -> Image:
    """The 1 mm phantom, or one of the 0.5 mm subjects, told apart by their highest label."""
    model.require_single("BrainWeb model")
    labels = label_values(model, "BrainWeb model")
    for names in (_PHANTOM, _SUBJECT):
        if labels.max() == len(names):
            return replace(model, data=labels, labels=dict(enumerate(names, 1)))
    raise InputError(
        f"BrainWeb's normal crisp models have labels up to {len(_PHANTOM)} or {len(_SUBJECT)}, "
        "and this one up to "
        f"{labels.max()}. Give its numbers, as in --tissues 1,2,3."
    )


def fractions_of(tissue: Image, tissues: Tissues) -> dict[str, Array]:
    if not isinstance(tissues, str):
        return tissue_fractions(tissue, tissues)
    check_choice("tissues", tissues, Literal["brainweb"])
    return tissue_fractions(_named(tissue))


def weighted_sum(
    fractions: dict[str, Array], values: Mapping[str, float], grid: Grid
) -> tuple[Array, dict[str, float]]:
    """Each voxel's mix of the tissues' `values`, and those that were used."""
    used = {name: values[name] for name in fractions if name in values}
    if unknown := [name for name in fractions if name not in (*used, "background") and fractions[name].any()]:
        warn(f"No properties are known for {', '.join(unknown[:5])}; they give no signal.")
    total = np.zeros(grid.shape, np.float32, "F")
    for name, value in used.items():
        total += np.float32(value) * fractions[name].reshape(grid.shape)
    return total, used
