"""A label map on voxels as large as the finite elements."""

import numpy as np

from mvatools.biophysics.places import Window, blocks_grid
from mvatools.core.allowance import check_memory
from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.layout import Layout

_USUAL_ELEMENTS, _BYTES_PER_ELEMENT = 600_000, 700


def element_labels(tissue: Image, solids: list[int], element_mm: float | None) -> tuple[Array, Grid]:
    """The labels around the body, with an empty border, on voxels as large as the elements."""
    window = Window.around(tissue.data != 0, Layout.of(tissue))
    labels, grid = window.pack(tissue.data, np.int32), window.grid
    spacing, count = grid.spacing_mm.round(4), int(np.isin(labels, solids).sum())
    if not count:
        raise InputError("Every label is fixed, moved or a cavity, so nothing is left to deform.")

    def factors_for(size_mm: float) -> Array:
        return np.clip(np.rint(size_mm / spacing), 1, np.maximum(np.array(labels.shape) // 2, 1)).astype(int)

    sizes = (grid.finest_mm * each for each in range(1, max(labels.shape) + 1))
    if element_mm is None:
        element_mm = next((each for each in sizes if count / factors_for(each).prod() <= _USUAL_ELEMENTS), 0)
    factors = factors_for(element_mm)
    check_memory(_BYTES_PER_ELEMENT * count / factors.prod(), "This many elements")
    if factors.max() > 1:
        coarse = blocks_grid(grid, factors)
        labels, grid = _votes(labels, factors, coarse.shape), coarse
        if not np.isin(labels, solids).any():
            raise InputError("The body is thinner than an element; give a smaller --element.")
    border = grid.extended.astype(int)
    wide = grid.cropped(tuple(slice(-at, size + at) for at, size in zip(border, grid.shape)))
    return np.pad(labels, border[:, None].repeat(2, 1)), wide


def _votes(labels: Array, factors: Array, shape: tuple[int, ...]) -> Array:
    """The commonest label of each block. Ties go by the block's first voxel, so that no label gains."""
    whole = np.pad(labels, [(0, size * each - old) for size, each, old in zip(shape, factors, labels.shape)])
    blocks = whole.reshape(np.ravel([*zip(shape, factors)])).transpose(1, 3, 5, 0, 2, 4).reshape(-1, *shape)
    blocks = blocks[:: 1 + len(blocks) // 64]
    counts = np.stack([(blocks == each).sum(axis=0, dtype=np.uint8) for each in blocks])
    return np.take_along_axis(blocks, counts.argmax(axis=0)[None], 0)[0]
