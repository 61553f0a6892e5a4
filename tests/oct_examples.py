"""The files that the examples of `mva oct` start from."""

from functools import cache
from pathlib import Path

import mvatools as mva


@cache
def sample_model():
    return mva.read_model(Path(__file__).parents[1] / "testdata/oct1/model.npz", mva.OctModel)


def oct_examples():
    eye = mva.oct_phantom(columns=256, rows=160, seed=20)
    return {"eye.nii.gz": eye.image, "eye.csv": eye.boundaries, "retina.npz": sample_model()}
