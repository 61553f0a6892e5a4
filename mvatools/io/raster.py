"""PNG and TIFF. Axis 0 is the column and axis 1 the row; the pages of a TIFF are slices."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import PIL.Image
from PIL import ImageSequence

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, check_size
from mvatools.core.image import Image
from mvatools.core.messages import warn
from mvatools.io.conventions import unplaced_grid

_STORABLE = {"PNG": (np.uint8, np.uint16), "TIFF": (np.uint8, np.uint16, np.int32, np.float32)}


def read(path: Path) -> Image:
    with PIL.Image.open(path, formats=list(_STORABLE)) as picture:
        check_size((*picture.size, getattr(picture, "n_frames", 1)), "it")
        pages = [_grey_levels(page, path) for page in ImageSequence.Iterator(picture)]
    data = (pages[0] if len(pages) == 1 else np.stack(pages)).T
    return Image(data, unplaced_grid(data.shape))


def _grey_levels(page: Any, path: Path) -> Array:
    if page.mode == "1":
        return np.array(page.convert("L")) // 255
    if page.mode != "P" and len(page.getbands()) == 1:
        levels = np.array(page)
        return levels.astype(levels.dtype.newbyteorder("="), copy=False)
    colours = np.array(page.convert("RGBA"))[..., :3]
    if (colours == colours[..., :1]).all():
        return colours[..., 0].copy()
    if page.mode == "P":
        warn(f"{path} has a colour palette; its palette indices were read.")
        return np.array(page)
    warn(f"{path} is in colour; its luminance was read.")
    return np.array(page.convert("L"))


def write(stream: BinaryIO, image: Image, kind: str) -> None:
    """Write the values exactly, or refuse."""
    data = np.atleast_3d(image.data)
    if image.is_series or (kind == "PNG" and data.shape[2] > 1):
        raise InputError(f"{kind} cannot hold a {data.ndim}D image; write NIfTI.")
    for dtype in sorted(_STORABLE[kind], key=lambda each: each != data.dtype):
        with np.errstate(invalid="ignore"):
            stored = data.T.astype(dtype, order="C")
        if np.array_equal(stored, data.T, equal_nan=True):
            first, *rest = (PIL.Image.fromarray(page) for page in stored)
            first.save(stream, kind, save_all=bool(rest), append_images=rest)
            if image.grid.spacing_known:
                warn(f"{kind} keeps the values only; the pixel size and position are lost.")
            return
    raise InputError(f"{kind} cannot hold these {data.dtype} values exactly; write NIfTI.")
