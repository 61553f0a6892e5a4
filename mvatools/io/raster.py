"""PNG and TIFF. Axis 0 is the column and axis 1 the row; pages, or a folder's files, are slices."""

import re
import weakref
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import PIL.Image
from PIL import ImageSequence, TiffImagePlugin

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, check_size
from mvatools.core.image import Image
from mvatools.core.messages import warn
from mvatools.core.stack import Stack
from mvatools.io import paths, voxels
from mvatools.io.conventions import unplaced_grid
from mvatools.io.remarks import muted

_STORABLE = {"PNG": (np.uint8, np.uint16), "TIFF": (np.uint8, np.uint16, np.int32, np.float32)}
_MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "nm": 1e-6} | dict.fromkeys(
    ["um", "\N{MICRO SIGN}m", "\\u00B5m", "micron", "microns"], 1e-3
)
_DAMAGE = "(Possibly )?corrupt|Truncated|Tag data"  # Pillow would go on, without the later pages
_CLASSIC_TIFF_BYTES = 4 * 10**9
_DESCRIPTION, _RESOLUTIONS, _SAMPLE_FORMAT = 270, (282, 283), 339


def read(path: Path) -> Image:
    with muted("PIL", fatal=_DAMAGE), PIL.Image.open(path, formats=list(_STORABLE)) as picture:
        count = getattr(picture, "n_frames", 1)
        check_size((*picture.size, count), "it")
        volumes, spacing = _stated_layout(getattr(picture, "tag_v2", {}), count)
        data = _stacked((_grey_levels(page, path) for page in ImageSequence.Iterator(picture)), count)
    if volumes > 1:
        data = data.reshape(*data.shape[:2], -1, volumes, order="F")
    elif count == 1:
        data = data[..., 0]
    return Image(data, unplaced_grid(data.shape[:3], spacing))


def open_stack(files: list[Path]) -> Stack | None:
    """The pages of one file, or one page of each, read when they are wanted. None unless they are slices."""
    picture = PIL.Image.open(files[0], formats=list(_STORABLE))
    with muted("PIL", fatal=_DAMAGE):
        pages = getattr(picture, "n_frames", 1)
    volumes, spacing = _stated_layout(getattr(picture, "tag_v2", {}), pages)

    def page(number: int) -> Array:
        if len(files) > 1:
            return read(files[number]).data.T
        with muted("PIL", fatal=_DAMAGE):
            picture.seek(number)
            return _grey_levels(picture, files[0])

    def read_slices(first: int, stop: int) -> Array:
        slices = _stacked(map(page, range(first, stop)), stop - first).T
        if slices.shape[1:] != size[::-1]:
            raise InputError(f"its slice {first + 1} is not of the first one's size.")
        return slices

    size, count = picture.size, max(pages, len(files))
    weakref.finalize(read_slices, picture.close)
    grid = unplaced_grid((*size, count), spacing if len(files) == 1 else None)
    return Stack(grid, read_slices) if volumes == 1 and count > 1 else None


def numbered_files(folder: Path) -> list[Path]:
    """A folder's pictures in order, if they are named alike apart from a number."""
    found = [
        file for file in folder.iterdir() if paths.suffix(file.name) in paths.RASTER and file.name[0] != "."
    ]
    parts = [re.fullmatch(r"(.*?)(\d+)(\D*)", file.name) for file in found]
    if len({part and (part[1], part[3]) for part in parts}) > 1 or None in parts:
        raise InputError("its pictures are not one numbered stack; keep the slices in a folder of their own.")
    numbered = sorted((int(part[2]), file) for part, file in zip(parts, found) if part)
    for (before, _), (after, _) in pairwise(numbered):
        if after != before + 1:
            raise InputError(f"slices are missing or repeated: number {after} follows {before}.")
    return [file for _, file in numbered]


def read_stack(files: list[Path]) -> Image:
    data = _stacked((read(file).data.T for file in files), len(files))
    return Image(data, unplaced_grid(data.shape))


def _stacked(pages: Any, count: int) -> Array:
    for number, page in enumerate(pages):
        if number == 0:
            data = voxels.allocate((*page.shape[::-1], count), page.dtype)
        if page.ndim != 2 or (page.shape[::-1], page.dtype) != (data.shape[:2], data.dtype):
            raise InputError(f"its slice {number + 1} is not one plane of the first one's size and type.")
        data[..., number] = page.T
    return data


def _stated_layout(tags: Any, pages: int) -> tuple[int, list[float] | None]:
    """The number of time points, and the voxel size, where ImageJ or OME-XML describes the pages."""
    text = str(tags.get(_DESCRIPTION, ""))
    sizes, unit = [], ""
    if text.startswith("ImageJ"):
        said = dict(re.findall(r"(\w+)=(.*)", text))
        channels, times, slices = (int(said.get(key, 1)) for key in ("channels", "frames", "slices"))
        if int(said.get("images", pages)) != pages:
            raise InputError("it lists fewer pages than ImageJ stored; save it as an image sequence or NRRD.")
        if all(tags.get(each) for each in _RESOLUTIONS) and (slices == 1 or "unit" in said):
            sizes = [*(1 / float(tags[each]) for each in _RESOLUTIONS), float(said.get("spacing", 1))]
            unit = said.get("unit", "")
    elif pixels := re.search(r"<(?:\w+:)?Pixels\s[^>]*", text):
        said = dict(re.findall(r'(\w+)="([^"]*)"', pixels[0]))
        times, slices = int(said.get("SizeT", 1)), int(said.get("SizeZ", 1))
        channels = -(-pages // (times * slices))
        order = said.get("DimensionOrder", "ZT")
        if min(times, slices) > 1 and order.find("T") < order.find("Z"):
            raise InputError("its pages run through time before depth; save it in the order XYZCT.")
        if all(f"PhysicalSize{axis}" in said for axis in "XYZ"[: 2 + (slices > 1)]):
            sizes = [float(said.get(f"PhysicalSize{axis}", said["PhysicalSizeX"])) for axis in "XYZ"]
            unit = said.get("PhysicalSizeXUnit", "um")
    else:
        return 1, None
    if channels > 1:
        raise InputError(f"its pages are {channels} channels; save one channel on its own.")
    spacing = [size * _MM_PER_UNIT[unit] for size in sizes] if unit in _MM_PER_UNIT else None
    return times if slices > 1 else 1, spacing


def _grey_levels(page: Any, path: Path) -> Array:
    if page.mode == "1":
        return np.array(page.convert("L")) // 255
    if page.mode != "P" and len(page.getbands()) == 1:
        levels = np.array(page)
        if page.mode == "L" and getattr(page, "tag_v2", {}).get(_SAMPLE_FORMAT) == (2,):
            return levels.view(np.int8)
        return levels.astype(levels.dtype.newbyteorder("="), copy=False)
    if any(";16" in str(tile.args) for tile in page.tile):  # Pillow would keep the high byte alone
        raise InputError("it has several 16-bit channels; save it as 16-bit grey.")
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


def write_stack(stream: BinaryIO, stack: Stack) -> None:
    """Float pages, a slab at a time, with the voxel size as ImageJ states it."""
    tags: dict[str, Any] = {"big_tiff": 4 * stack.grid.size > _CLASSIC_TIFF_BYTES}
    if stack.grid.spacing_known:
        width, height, depth = stack.grid.spacing_mm.tolist()
        said = f"ImageJ=1.11a\nimages={len(stack)}\nslices={len(stack)}\nunit=mm\nspacing={depth}\n"
        tags |= {
            "description": said,
            "x_resolution": 1 / width,
            "y_resolution": 1 / height,
            "resolution_unit": 1,
        }
    with TiffImagePlugin.AppendingTiffWriter(stream) as pages:
        for slab in stack.slabs():
            for page in slab:
                PIL.Image.fromarray(page).save(pages, "TIFF", **tags)
                pages.newFrame()
