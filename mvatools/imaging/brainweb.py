"""The labels of BrainWeb's crisp models, as the tissues that mva can simulate."""

from dataclasses import replace

from mvatools.core.errors import InputError
from mvatools.core.image import Image
from mvatools.core.labels import BRAIN_TISSUES, label_values

CSF, GREY, WHITE = BRAIN_TISSUES
# From label 1. The phantom's 8 is glial matter and 9 connective tissue. The subjects' 8 is vessels, which are
# dark in a spin echo, and 9 to 11 lie around fat, in the dura and in the marrow.
_PHANTOM = (CSF, GREY, WHITE, "fat", "muscle", "scalp", "skull", GREY, "scalp")
_SUBJECT = (CSF, GREY, WHITE, "fat", "muscle", "muscle", "skull", CSF, "fat", "muscle", "fat")


def named(model: Image) -> Image:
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
