"""What NRRD and MetaImage share: a header of text, then voxels in the same file or in another.

They are not read through ITK, which returns an image from a MetaImage whose compressed data is damaged.
"""

import bz2
import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from isal import isal_zlib

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, check_size
from mvatools.io import voxels
from mvatools.io.tables import MAX_BYTES

_CHUNK = 2**16


def header_lines(stream: BinaryIO) -> Iterator[str]:
    """Lines, leaving the stream just after the last one taken."""
    while stream.tell() < MAX_BYTES and (line := stream.readline(MAX_BYTES)):
        yield line.decode(errors="replace").strip()


def numbers(text: str) -> Array:
    return np.array(re.findall(r"[^\s,()]+", text), np.float64)


def data_file(header: Path, name: str) -> Path:
    if name.upper().split()[:1] == ["LIST"] or re.search(r"%\d*d", name):
        raise InputError("its voxels are spread over a list of files; save it as one volume.")
    if not (file := header.parent / name).is_file():
        raise InputError("the data file that its header names is missing; copy both files.")
    return file


class _Inflated:
    """A zlib or gzip stream."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._inflater = stream, isal_zlib.decompressobj(32 + isal_zlib.MAX_WBITS)

    def read(self, size: int) -> bytes:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._stream.read(_CHUNK)
            if block := self._inflater.decompress(packed, size):
                return bytes(block)
            if not packed and not self._inflater.eof:
                raise InputError("it is truncated. Copy it again.")
        return b""

    def readinto(self, out: Array) -> int:
        block = self.read(out.size)
        out[: len(block)] = np.frombuffer(block, np.uint8)
        return len(block)


def read_voxels(
    stream: BinaryIO, encoding: str, skip: int, shape: Sequence[int], dtype: np.dtype[Any]
) -> Array:
    """Voxels from where the stream stands. A `skip` of -1 means that they are the file's last bytes."""
    check_size(shape, "it")
    if encoding == "text":
        words = stream.read(MAX_BYTES).replace(b",", b" ").split()
        if len(words) != math.prod(shape) or stream.read(1):
            raise InputError("it does not hold one number for each voxel, or its text is over the limit.")
        return np.array(words).astype(dtype.newbyteorder("=")).reshape(shape, order="F")
    if encoding == "raw":
        start, size = stream.tell(), math.prod(shape) * dtype.itemsize
        held = stream.seek(0, io.SEEK_END) - start - max(skip, 0)
        if skip >= 0 and held > size + 2:  # a line end may follow
            raise InputError(f"it holds {held:,} bytes of voxels, where its header describes {size:,}.")
        stream.seek(start + (skip if skip >= 0 else max(held - size, 0)))
        return voxels.read_from(stream, shape, dtype)
    source: Any = bz2.BZ2File(stream) if encoding == "bzip2" else _Inflated(stream)
    if skip < 0:
        raise InputError("its header does not say where the compressed voxels start.")
    while skip and (skipped := source.read(min(skip, _CHUNK))):
        skip -= len(skipped)
    return voxels.read_from(source, shape, dtype, exact=True)
