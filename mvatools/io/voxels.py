"""Blocks of voxels, as most formats store them: plain or compressed, with the first axis fastest."""

import math
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from isal import igzip
from numpy.typing import DTypeLike

from mvatools.core.allowance import check_memory
from mvatools.core.errors import InputError
from mvatools.core.grid import Array, check_size, describe_shape
from mvatools.io import gzipped

_BLOCK = 1 << 22


def allocate(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """An empty array in NIfTI's memory order, for a shape that a file's header claims."""
    check_size(shape, "it")
    check_memory(math.prod(map(int, shape)) * np.dtype(dtype).itemsize, "it")
    return np.empty(shape, dtype, order="F")


def unzipped(stream: BinaryIO) -> Any:
    """The stream from its start, inflated if it is gzip."""
    is_gzip = stream.read(2) == gzipped.MAGIC
    stream.seek(0)
    return igzip.IGzipFile(fileobj=stream, mode="rb") if is_gzip else stream


def read_from(
    source: Any, shape: Sequence[int], dtype: DTypeLike, *, exact: bool = False, to_end: bool = True
) -> Array:
    """The voxels that come next in a stream.

    If `exact`, nothing may follow. Unless `to_end`, more will be read.
    """
    data = allocate(shape, dtype)
    if _fill(source, as_bytes(data), to_end) and exact:
        raise InputError("it holds more voxels than its header describes.")
    return _native(data)


def read_at(stream: BinaryIO, offset: int, shape: Sequence[int], dtype: DTypeLike) -> Array:
    """The voxels that start `offset` bytes into a plain or gzipped file."""
    data = allocate(shape, dtype)
    if not gzipped.read_indexed(stream, offset, as_bytes(data)):
        stream.seek(0)
        source = unzipped(stream)
        source.seek(offset)
        _fill(source, as_bytes(data))
    return _native(data)


def as_bytes(data: Array) -> Array:
    return data.ravel(order="F").view(np.uint8)


def _fill(source: Any, raw: Array, to_end: bool = True) -> bool:
    """Return whether more follows."""
    filled = 0
    while filled < raw.size and (count := source.readinto(raw[filled : filled + _BLOCK])):
        filled += count
    if filled < raw.size:
        raise InputError(f"it is truncated: {filled:,} of {raw.size:,} bytes of voxels. Copy it again.")
    # Reaching the end is what checks a compressed stream's checksum.
    return to_end and bool(source.read(2**16))


def _native(data: Array) -> Array:
    return data if data.dtype.isnative else data.byteswap(inplace=True).view(data.dtype.newbyteorder("="))


def read_all(stream: BinaryIO, most_bytes: int) -> tuple[bytes, bool]:
    """A plain or gzipped file's bytes, and whether a gzip stream reached its end."""
    source, blocks, total, is_whole = unzipped(stream), [], 0, True
    try:
        while block := source.read1(_BLOCK):
            blocks.append(block)
            if (total := total + len(block)) > most_bytes:
                raise InputError(f"it holds over {most_bytes:,} bytes, which is more than its format can.")
            check_memory(total, "it")
    except EOFError:
        is_whole = False
    return b"".join(blocks), is_whole


def without_singletons(data: Array) -> Array:
    """Drop axes of length 1 after the third."""
    volumes = [size for size in data.shape[3:] if size > 1]
    if data.ndim < 2 or len(volumes) > 1:
        raise InputError(f"it has shape {describe_shape(data.shape)}; mva reads 2D, 3D and 4D images.")
    return data.reshape(*data.shape[:3], *volumes, order="F")
