"""BrainWeb's raw downloads, which have no header: bytes (.rawb) or little-endian shorts (.raws)."""

import math
import re
from pathlib import Path

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid, check_size, describe_shape, scale_and_shift
from mvatools.core.image import Image
from mvatools.core.intensity import subsample
from mvatools.core.messages import note
from mvatools.io import paths, voxels

_START = (-90, -126, -72)
# Shape: the voxel size and the first voxel's position, in RAS millimetres.
_GRIDS: dict[tuple[int, ...], tuple[tuple[float, ...], tuple[float, ...]]] = {
    **{(181, 217, 181 // mm): ((1, 1, mm), _START) for mm in (1, 3, 5, 9)},
    (181, 217, 26): ((1, 1, 7), _START),
    (91, 109, 91): ((2, 2, 2), _START),
    (362, 434, 362): ((0.5, 0.5, 0.5), (-90.25, -126.25, -72.25)),
    (256, 256, 181): ((1, 1, 1), (-127.75, -145.75, -72.25)),
}
_EXAMPLE = "FILE::181x217x60@1x1x3"
_TISSUES = "bck|csf|gry|wht|gm|wm|fat2?|m[-+_]s|skn|skl|gli|mit|muscles(_skin)?|skull|vessels|dura|marrow"
_FUZZY_NAME = re.compile(rf"(phantom_1\.0mm_[a-z0-9]+|subject\d\d)_({_TISSUES})(_v)?\.raw")
_FULL_SCALE = {1: 255, 2: 4095}
_LAST_LABEL = 11


def read(path: Path, geometry: str | None) -> Image:
    """`geometry` is SHAPE[@SPACING], for a size that BrainWeb does not offer."""
    dtype = np.dtype("u1" if paths.suffix(str(path)).startswith(".rawb") else "<i2")
    known = _GRIDS if geometry is None else _given(geometry)
    with path.open("rb") as stream:
        content, is_whole = voxels.read_all(stream, max(map(math.prod, known)) * dtype.itemsize)
    shape = next((each for each in known if math.prod(each) * dtype.itemsize == len(content)), None)
    if not is_whole:
        raise InputError("it is truncated. Download it again.")
    if shape is None:
        fault = "no size of BrainWeb's" if geometry is None else f"not {describe_shape(next(iter(known)))}"
        raise InputError(
            f"its {len(content) // dtype.itemsize:,} voxels are {fault}. If it is whole, "
            f"give its shape and voxel size, as in {_EXAMPLE}."
        )
    data = np.frombuffer(content, dtype).astype(dtype.newbyteorder("=")).reshape(shape, order="F")
    spacing, start = known[shape]
    if spacing:
        grid = Grid(shape, scale_and_shift(spacing, start))
    else:
        grid = Grid(shape, np.eye(4), spacing_known=False)
    if _FUZZY_NAME.match(path.name.lower()):
        note("The name is that of a BrainWeb fuzzy model, so its values were scaled to fractions.")
        return Image(data / np.float32(_FULL_SCALE[dtype.itemsize]), grid)
    return Image(_crisp_labels(data) if dtype.itemsize == 2 else data, grid)


def _given(geometry: str) -> dict[tuple[int, ...], tuple[tuple[float, ...], tuple[float, ...]]]:
    size = r"\d*\.?\d+"
    found = re.fullmatch(rf"(\d+x\d+x\d+)(?:@({size}|{size}x{size}x{size}))?", geometry.lower())
    if not found:
        raise InputError(f"write its shape and voxel size as in {_EXAMPLE}.")
    shape = tuple(map(int, found[1].split("x")))
    check_size(shape, "it")
    spacing, start = _GRIDS.get(shape, ((), _START))
    return {shape: (tuple(map(float, found[2].split("x"))) if found[2] else spacing, start)}


def _crisp_labels(data: Array) -> Array:
    """A crisp model that is downloaded as shorts has its range stretched to 12 bits. Undo that."""
    if not 4 <= len(np.unique(subsample(data))) <= _LAST_LABEL + 1 or data.min() < 0:
        return data
    levels = np.unique(data)
    for top in (255, 9, 10, 11):
        step = _FULL_SCALE[2] / top
        labels = np.rint(levels / step)
        if np.abs(levels - labels * step).max() < 1 and labels[-1] <= _LAST_LABEL:
            note("The values are a BrainWeb crisp model's labels stretched to 12 bits; they were restored.")
            return np.rint(np.arange(levels[-1] + 1) / step).astype(np.uint8)[data.T].T
    return data
