"""NIfTI images and displacement fields. nibabel handles the header, and isal the gzip."""

import io
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import nibabel
import numpy as np
from isal import igzip, igzip_threaded

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid, check_size, describe_shape
from mvatools.core.image import Image
from mvatools.core.labels import label_values, looks_like_labels
from mvatools.core.threads import thread_count
from mvatools.io import extension
from mvatools.io.nifti_geometry import read_grid, write_grid
from mvatools.transforms.linear import Linear
from mvatools.transforms.warp import Warp

_LABEL_INTENT, _RAS_VECTOR_INTENT, _VECTOR_INTENT = 1002, 1006, 1007
_TENSOR_INTENT = 1005
_TIME_UNITS = {8: "sec", 16: "msec", 24: "usec"}
_HEADER_OF_MAGIC = {(344, b"n+1\0"): nibabel.Nifti1Header, (4, b"n+2\0"): nibabel.Nifti2Header}
_BLOCK = 1 << 22

# nibabel logs the header fields that it repairs, such as a qfac of 0, straight to standard error.
logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)


def _load(stream: BinaryIO) -> tuple[Any, Array]:
    is_gzip = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    source: Any = igzip.IGzipFile(fileobj=stream, mode="rb") if is_gzip else stream
    opening = source.read(352)
    kinds = [kind for (at, magic), kind in _HEADER_OF_MAGIC.items() if opening[at : at + 4] == magic]
    if not kinds:
        raise InputError("it has no NIfTI header. It is cut short, or it is another kind of file.")
    source.seek(0)
    header = kinds[0].from_fileobj(source)
    shape, dtype = header.get_data_shape(), header.get_data_dtype()
    check_size(shape, "it")
    if dtype.kind not in "iuf":
        raise InputError(f"its voxels are {header.get_value_label('datatype')}; give real, single values.")
    source.seek(max(header.get_data_offset(), header.single_vox_offset))
    raw = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    filled = 0
    while filled < raw.size and (count := source.readinto(raw[filled : filled + _BLOCK])):
        filled += count
    if filled < raw.size:
        raise InputError(f"it is truncated: {filled:,} of {raw.size:,} bytes of voxels. Copy it again.")
    source.read(1)  # reaching the end is what checks a gzip stream's checksum
    data = raw.view(dtype).astype(dtype.newbyteorder("="), copy=False).reshape(shape, order="F")
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept or 0) != (1, 0):
        data = (data * np.float64(slope) + (intercept or 0)).astype(
            np.float64 if dtype == "f8" else np.float32
        )
    return header, data


def read(stream: BinaryIO, name: str) -> Image | Warp:
    """An image, or a warp if the file is marked as one. `name` is how warnings speak of it."""
    header, data = _load(stream)
    facts, intent = extension.find(header), int(header["intent_code"])
    if data.ndim == 5 and data.shape[3] == 1 and intent in (_VECTOR_INTENT, _RAS_VECTOR_INTENT):
        return _as_warp(header, data[:, :, :, 0], facts, name)
    if intent == _TENSOR_INTENT:
        raise InputError("it holds tensors, which mva cannot reorient yet.")
    volumes = [size for size in data.shape[3:] if size > 1]
    if data.ndim < 2 or len(volumes) > 1:
        raise InputError(f"it has shape {describe_shape(data.shape)}; mva reads 2D, 3D and 4D images.")
    data = data.reshape(*data.shape[:3], *volumes, order="F")
    grid = replace(read_grid(header, data.shape[:3], name), spacing_known=facts.get("spacing_known", True))
    names = tuple(map(str, facts.get("volume_names", ())))
    image = Image(
        data,
        grid,
        volume_names=names if [len(names)] == volumes else None,
        volume_step=float(header["pixdim"][4]) if volumes else 1.0,
        volume_unit=facts.get("volume_unit") or _TIME_UNITS.get(int(header["xyzt_units"]) & 56, "unknown"),
        acquisition=extension.acquisition(facts),
    )
    # Other tools copy a header onto new values, so the mark alone does not make floats labels.
    if intent == _LABEL_INTENT and (data.dtype.kind != "f" or looks_like_labels(image)):
        return replace(image, labels=extension.label_names(facts))
    return image


def _as_warp(header: Any, vectors: Array, facts: dict[str, Any], name: str) -> Warp:
    planar = vectors.shape[2:] == (1, 2)
    if not planar and vectors.shape[3] != 3:
        raise InputError(
            f"it holds vectors of {vectors.shape[3]} components, so it is no displacement field."
        )
    if not np.isfinite(vectors).all():
        raise InputError("its displacements include NaN or infinity.")
    if planar:
        vectors = np.concatenate([vectors, np.zeros_like(vectors[..., :1])], axis=3)
    vectors = np.asfortranarray(vectors, np.float32)
    if header["intent_code"] == _VECTOR_INTENT:
        vectors[..., :2] *= -1
    grid = read_grid(header, vectors.shape[: 2 if planar else 3], name)
    return Warp(vectors, grid, Linear(facts.get("linear_start", np.eye(4)), planar), "velocity" in facts)


def write_image(stream: BinaryIO, image: Image, *, compress: bool) -> None:
    data = image.data
    if image.labels is not None and data.dtype.kind == "f":
        data = label_values(image, "label map")
    data = data.astype({"b1": "u1", "f2": "f4"}.get(data.dtype.str[1:], data.dtype.str[1:]), copy=False)
    header = _header(data.shape, data.dtype, image.grid)
    facts = extension.describe_image(image)
    if image.labels is not None:
        header["intent_code"] = _LABEL_INTENT
    if image.is_series:
        header["pixdim"][4] = image.volume_step
        codes = {unit: code for code, unit in _TIME_UNITS.items()} | {"unknown": 0}
        header["xyzt_units"] |= codes.get(image.volume_unit, 0)
        facts["volume_unit"] = None if image.volume_unit in codes else image.volume_unit
    extension.attach(header, facts)
    with _opened(stream, header, compress) as sink:
        sink.write(data.ravel(order="F").view(np.uint8).data)


def write_warp(stream: BinaryIO, warp: Warp, *, compress: bool) -> None:
    """As ITK stores a displacement field: (X, Y, Z, 1, 3), in LPS millimetres."""
    signs = (-1, -1) if warp.start.planar else (-1, -1, 1)
    header = _header((*warp.grid.shape3, 1, len(signs)), np.dtype(np.float32), warp.grid)
    header["intent_code"] = _VECTOR_INTENT
    extension.attach(
        header, {"linear_start": warp.start.matrix.tolist(), "velocity": warp.is_velocity or None}
    )
    with _opened(stream, header, compress) as sink:
        for component, sign in zip(warp.displacement.T, signs):
            sink.write((component * np.float32(sign)).ravel().view(np.uint8).data)


def _header(shape: tuple[int, ...], dtype: np.dtype[Any], grid: Grid) -> Any:
    header = nibabel.Nifti1Header() if max(shape) < 2**15 else nibabel.Nifti2Header()
    header.set_data_dtype(dtype)
    header.set_data_shape(shape)
    header.set_slope_inter(1, 0)
    write_grid(header, grid)
    return header


@contextmanager
def _opened(stream: BinaryIO, header: Any, compress: bool) -> Iterator[Any]:
    """A stream that is ready for the voxels."""
    opening = io.BytesIO()
    header.write_to(opening)
    padded = opening.getvalue().ljust(header.get_data_offset(), b"\0")
    if not compress:
        stream.write(padded)
        yield stream
        return
    with igzip_threaded.open(stream, "wb", compresslevel=1, threads=thread_count()) as sink:
        sink.write(padded)
        yield sink
