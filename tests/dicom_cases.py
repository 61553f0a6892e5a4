"""The voxels and poses that the DICOM tests share."""

import numpy as np
from foreign import AXIAL
from helpers import pose

import mvatools as mva

SERIES = np.random.default_rng(0).integers(0, 4000, (7, 6, 5, 3)).astype(np.uint16)
STACK = SERIES[..., 0]
OBLIQUE = pose([25, -130, 70]) @ AXIAL
TILTED = AXIAL + np.outer([0, 1, 0, 0], [0, 0, 1, 0])


def check(found, data, affine=AXIAL):
    expected = mva.Image(data, mva.Grid(data.shape[:3], affine))
    found = mva.reorient(found, expected.grid.orientation)
    assert found.grid.matches(expected.grid)
    np.testing.assert_allclose(found.data, expected.data, rtol=1e-6, atol=1e-5)
