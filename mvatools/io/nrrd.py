"""NRRD, with its header attached (.nrrd) or apart (.nhdr), and Slicer's segmentations (.seg.nrrd)."""

import re
from contextlib import ExitStack
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.io import voxels
from mvatools.io.conventions import placed_grid, unplaced_grid, warn_unplaced
from mvatools.io.text_headers import data_file, header_lines, numbers, read_voxels

_TYPES = {
    "i1": "signed char|int8",
    "u1": "uchar|unsigned char|uint8",
    "i2": "(signed )?short( int)?|int16",
    "u2": "ushort|unsigned short( int)?|uint16",
    "i4": "(signed )?int|int32",
    "u4": "uint|unsigned int|uint32",
    "i8": "longlong|(signed )?long long( int)?|int64",
    "u8": "ulonglong|unsigned long long( int)?|uint64",
    "f4": "float",
    "f8": "double",
}
_ENCODINGS = {"raw": "raw", "gzip": "gzip", "gz": "gzip", "bzip2": "bzip2", "bz2": "bzip2"}
_ENCODINGS |= dict.fromkeys(["ascii", "text", "txt"], "text")
_SIGNS_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1), "lps": (-1, -1, 1)}
_MM_PER_UNIT = {"m": 1000.0, "cm": 10.0, "um": 1e-3, "\N{MICRO SIGN}m": 1e-3, "micron": 1e-3, "microns": 1e-3}
_SPATIAL, _VOLUMES = ("domain", "space"), ("list", "time", "???", "none")


def read(path: Path) -> tuple[Image, list[Path]]:
    """The image, and the files that held it."""
    files = [path]
    with ExitStack() as stack:
        stream = stack.enter_context(path.open("rb"))
        if not stream.readline(20).startswith(b"NRRD"):
            raise InputError("it has no NRRD header. It is another kind of file.")
        fields, pairs = {}, {}
        for line in takewhile(bool, header_lines(stream)):
            key, _, value = line.partition(":")
            if value.startswith("="):
                pairs[key] = value[1:]
            else:
                fields[key.replace(" ", "").lower()] = value.strip()
        if lacking := [key for key in ("type", "sizes", "encoding") if key not in fields]:
            raise InputError(f"its header lacks '{lacking[0]}'. It is cut short or damaged.")
        code = next(
            (key for key, names in _TYPES.items() if re.fullmatch(f"({names})(_t)?", fields["type"])), 0
        )
        if not code or fields["encoding"].lower() not in _ENCODINGS:
            raise InputError("its type or encoding is not one that mva reads; save it as raw or gzip.")
        if "datafile" in fields:
            files.append(data_file(path, fields["datafile"]))
            stream = stack.enter_context(files[1].open("rb"))
        list(islice(header_lines(stream), int(fields.get("lineskip", 0))))
        data = read_voxels(
            stream,
            _ENCODINGS[fields["encoding"].lower()],
            int(fields.get("byteskip", 0)),
            [int(size) for size in fields["sizes"].split()],
            np.dtype(f"{'>' if fields.get('endian') == 'big' else '<'}{code}"),
        )
    spatial = _spatial_axes(fields, data)
    grid = _grid(fields, spatial, tuple(data.shape[axis] for axis in spatial), path)
    data = np.asfortranarray(np.moveaxis(data, spatial, range(len(spatial))))
    if data.ndim > len(spatial):
        data = voxels.without_singletons(data.reshape(*grid.shape3, *data.shape[len(spatial) :], order="F"))
    fourth = [abs(each[3]) for each in _directions(fields)[3:4] if each is not None and len(each) > 3]
    labels = _segment_names(pairs) if data.ndim < 4 else None
    return Image(data, grid, labels, volume_step=float(next(filter(None, fourth), 1))), files


def _directions(fields: dict[str, str]) -> list[Array | None]:
    listed = re.findall(r"\([^)]*\)|none", fields.get("spacedirections", ""))
    return [None if each == "none" else numbers(each) for each in listed]


def _spatial_axes(fields: dict[str, str], data: Array) -> list[int]:
    kinds = fields.get("kinds", "").lower().split() or ["???"] * data.ndim
    if directions := _directions(fields):
        spatial = [axis for axis, each in enumerate(directions) if each is not None][:3]
    else:
        spatial = ([axis for axis, kind in enumerate(kinds) if kind in _SPATIAL] or [*range(data.ndim)])[:3]
    if {len(kinds), len(directions) or data.ndim} != {data.ndim}:
        raise InputError("its header does not describe each of its axes. It is damaged.")
    for axis, kind in enumerate(kinds):
        if axis not in spatial and data.shape[axis] > 1 and kind not in _SPATIAL + _VOLUMES:
            raise InputError(
                "it holds vectors, tensors or colours. Save it, or a displacement field, as NIfTI."
            )
    return spatial


def _grid(fields: dict[str, str], spatial: list[int], shape: tuple[int, ...], path: Path) -> Grid:
    unit = re.findall(r'"([^"]*)"', fields.get("spaceunits") or fields.get("units", ""))
    to_mm = _MM_PER_UNIT.get(next(filter(None, unit), "mm"), 1.0)
    space = "".join(word[0] for word in fields.get("space", "").lower().split("-") if word)
    named = _SIGNS_TO_RAS.get(space[:3]) or _SIGNS_TO_RAS.get(fields.get("space", "").lower()[:3])
    directions = _directions(fields)
    if len(shape) > 2 and not (named and directions):
        warn_unplaced(path, "no anatomical space")
    if not directions:
        spacing = numbers(fields["spacings"])[spatial] * to_mm if "spacings" in fields else np.array(np.nan)
        return unplaced_grid(shape, [*spacing, 1.0][:3] if np.isfinite(spacing).all() else None)
    axes = np.array([directions[axis] for axis in spatial])[:, :3] * to_mm
    origin = numbers(fields.get("spaceorigin", "0 0 0"))[: axes.shape[1]] * to_mm
    return placed_grid(shape, axes, origin, named or _SIGNS_TO_RAS["lps"])


def _segment_names(pairs: dict[str, str]) -> dict[int, str] | None:
    segments = [key.removesuffix("_LabelValue") for key in pairs if key.endswith("_LabelValue")]
    return {int(pairs[f"{each}_LabelValue"]): pairs.get(f"{each}_Name", each) for each in segments} or None
