"""NIfTI images and displacement fields. nibabel handles the header, and `gzipped` the compression."""

import io
import logging
import math
import weakref
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import nibabel
import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.kspace import KSpace
from mvatools.core.labels import label_values, looks_like_labels
from mvatools.core.stack import Stack
from mvatools.core.tensors import Tensors
from mvatools.io import extension, gzipped, voxels
from mvatools.io.nifti_geometry import read_grid, write_grid
from mvatools.io.remarks import muted
from mvatools.transforms.linear import Linear
from mvatools.transforms.warp import Warp

_LABEL_INTENT, _RAS_VECTOR_INTENT, _VECTOR_INTENT = 1002, 1006, 1007
_TENSOR_INTENT = 1005
_TIME_UNITS = {8: "sec", 16: "msec", 24: "usec"}
_HEADER_OF_MAGIC = {(344, b"n+1\0"): nibabel.Nifti1Header, (4, b"n+2\0"): nibabel.Nifti2Header}
MAX_HEADER_BYTES = 2**26

# nibabel logs the header fields that it repairs, such as a qfac of 0, straight to standard error.
logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)


def read(stream: BinaryIO, name: str) -> Image | Warp | Tensors | KSpace:
    """An image; a warp if the file is marked as one; k-space if it is complex. Warnings speak of `name`."""
    header, offset = _read_header(stream)
    if header.get_data_dtype().kind != "c":
        return interpret(header, read_values(stream, header, offset), name)
    samples = voxels.without_singletons(
        voxels.read_at(stream, offset, header.get_data_shape(), header.get_data_dtype())
    )
    return KSpace(samples, _grid(header, samples.shape[:3], name))


def open_stack(path: Path) -> Stack | None:
    """A 3D image's slices, left in the file until they are wanted. None for anything else."""
    with path.open("rb") as stream:
        header, offset = _read_header(stream)
    shape, dtype = header.get_data_shape(), header.get_data_dtype()
    if len(shape) != 3 or dtype.kind not in "iuf":
        return None
    source = voxels.unzipped(file := path.open("rb"))

    def read_slices(first: int, stop: int) -> Array:
        source.seek(offset + first * shape[0] * shape[1] * dtype.itemsize)
        return _scaled(
            header, voxels.read_from(source, (*shape[:2], stop - first), dtype, to_end=stop == shape[2])
        ).T

    weakref.finalize(read_slices, file.close)
    return Stack(_grid(header, shape, str(path)), read_slices, extension.acquisition(extension.find(header)))


def _grid(header: Any, shape: tuple[int, ...], name: str) -> Grid:
    return replace(
        read_grid(header, shape, name), spacing_known=extension.find(header).get("spacing_known", True)
    )


def _read_header(stream: BinaryIO) -> tuple[Any, int]:
    """The header, and where the voxels start."""
    source = voxels.unzipped(stream)
    opening = source.read(544)
    kinds = [kind for (at, magic), kind in _HEADER_OF_MAGIC.items() if opening[at : at + 4] == magic]
    if not kinds:
        raise InputError("it has no NIfTI header. It is cut short, or it is another kind of file.")
    fixed = kinds[0](opening[: kinds[0].sizeof_hdr])
    offset = max(fixed.get_data_offset(), fixed.single_vox_offset)
    if offset > MAX_HEADER_BYTES:
        raise InputError(f"its header claims to be over the limit of {MAX_HEADER_BYTES >> 20} MB.")
    return parse_header(kinds[0], opening + source.read(max(offset - len(opening), 0))), offset


def parse_header(kind: Any, content: bytes) -> Any:
    with muted("nibabel|pydicom"):
        return kind.from_fileobj(io.BytesIO(content))


def read_values(stream: BinaryIO, header: Any, offset: int) -> Array:
    """The scaled voxels that a NIfTI or Analyze header describes."""
    dtype = header.get_data_dtype()
    if dtype.kind not in "iuf":
        raise InputError(f"its voxels are {header.get_value_label('datatype')}; give real, single values.")
    return _scaled(header, voxels.read_at(stream, offset, header.get_data_shape(), dtype))


def _scaled(header: Any, data: Array) -> Array:
    slope, intercept = header.get_slope_inter()
    if slope is None or (slope, intercept or 0) == (1, 0):
        return data
    return (data * np.float64(slope) + (intercept or 0)).astype(
        np.float64 if data.dtype == "f8" else np.float32
    )


def interpret(header: Any, data: Array, name: str) -> Image | Warp | Tensors:
    facts, intent = extension.find(header), int(header["intent_code"])
    if data.ndim == 5 and data.shape[3] == 1 and intent in (_VECTOR_INTENT, _RAS_VECTOR_INTENT):
        return _as_warp(header, data[:, :, :, 0], facts, name)
    if intent == _TENSOR_INTENT:
        return _as_tensors(header, data, name)
    data = voxels.without_singletons(data)
    volumes = list(data.shape[3:])
    grid = _grid(header, data.shape[:3], name)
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


def _as_tensors(header: Any, data: Array, name: str) -> Tensors:
    if data.shape[3:] != (1, 6):
        raise InputError("it is marked as tensors, but its shape is not (X, Y, Z, 1, 6).")
    return Tensors.of(Image(data[:, :, :, 0], read_grid(header, data.shape[:3], name)), "ants")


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


@np.errstate(over="ignore")  # fields that are unused may hold anything in a NIfTI-2 source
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
    _store(stream, header, [voxels.as_bytes(data)], compress)


def write_stack(stream: BinaryIO, stack: Stack, *, compress: bool) -> None:
    header = _header(stack.grid.shape, np.dtype(np.float32), stack.grid)
    extension.attach(header, extension.describe_image(stack))
    _store(stream, header, (voxels.as_bytes(slab.T) for slab in stack.slabs()), compress)


def write_kspace(stream: BinaryIO, kspace: KSpace, *, compress: bool) -> None:
    if kspace.grid is None:
        raise InputError("This k-space has no grid, so it cannot be NIfTI; write .npy.")
    header = _header(kspace.samples.shape, kspace.samples.dtype, kspace.grid)
    extension.attach(header, {"spacing_known": None if kspace.grid.spacing_known else False})
    _store(stream, header, [voxels.as_bytes(kspace.samples)], compress)


def write_warp(stream: BinaryIO, warp: Warp, *, compress: bool) -> None:
    """As ITK stores a displacement field: (X, Y, Z, 1, 3), in LPS millimetres."""
    signs = (-1, -1) if warp.start.planar else (-1, -1, 1)
    header = _header((*warp.grid.shape3, 1, len(signs)), np.dtype(np.float32), warp.grid)
    header["intent_code"] = _VECTOR_INTENT
    extension.attach(
        header, {"linear_start": warp.start.matrix.tolist(), "velocity": warp.is_velocity or None}
    )
    parts = (
        voxels.as_bytes(warp.displacement[..., axis] * np.float32(sign)) for axis, sign in enumerate(signs)
    )
    _store(stream, header, parts, compress)


def write_tensors(stream: BinaryIO, tensors: Tensors, *, compress: bool) -> None:
    """For ANTs, (X, Y, Z, 1, 6) with the symmetric matrix intent; for the other tools, six volumes."""
    image = tensors.volumes()
    if tensors.order != "ants":
        write_image(stream, image, compress=compress)
        return
    header = _header((*tensors.grid.shape3, 1, 6), image.data.dtype, tensors.grid)
    header["intent_code"], header["intent_p1"] = _TENSOR_INTENT, 3
    _store(stream, header, [voxels.as_bytes(image.data)], compress)


def _header(shape: tuple[int, ...], dtype: np.dtype[Any], grid: Grid) -> Any:
    header = nibabel.Nifti1Header() if max(shape) < 2**15 else nibabel.Nifti2Header()
    header.set_data_dtype(dtype)
    header.set_data_shape(shape)
    header.set_slope_inter(1, 0)
    write_grid(header, grid)
    return header


def _store(stream: BinaryIO, header: Any, parts: Iterable[Array], compress: bool) -> None:
    opening = io.BytesIO()
    header.write_to(opening)
    padded = opening.getvalue().ljust(header.get_data_offset(), b"\0")
    if compress:
        gzipped.write(
            stream, padded, parts, math.prod(header.get_data_shape()) * header.get_data_dtype().itemsize
        )
    else:
        stream.write(padded)
        stream.writelines(part.data for part in parts)
