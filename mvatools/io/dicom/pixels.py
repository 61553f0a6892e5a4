"""Decoding frames, and rescaling their values."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder, pixel_array

from mvatools.core.allowance import check_memory
from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.threads import map_threads
from mvatools.io import voxels
from mvatools.io.dicom.frames import File, Frame
from mvatools.io.dicom.isolated import Decoders
from mvatools.io.dicom.tags import DAMAGED, blaming, read_dataset

_DECODERS = ("pyjpegls", "pylibjpeg", "pillow", "pydicom", "gdcm")
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)


def each_plane(frames: list[Frame], use: Callable[[int, Array], None]) -> None:
    """Call `use` with each frame's number in the list and its stored values, as (row, column)."""
    wanted: dict[File, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, frame in enumerate(frames):
        wanted[frame.file][frame.index].append(number)

    def read(file: File) -> None:
        indices = sorted(wanted[file])
        with blaming(file.path):
            planes = _plain(file, indices) if file.plain else _decoded(file, indices, decoders)
            for index, plane in zip(indices, planes):
                if plane.shape != file.shape[1:]:
                    raise InputError(DAMAGED)
                for number in wanted[file][index]:
                    (top, left), (columns, rows) = frames[number].corner, frames[number].size
                    use(number, plane[top : top + rows, left : left + columns])

    with Decoders() as decoders:
        map_threads(read, list(wanted))


def _plain(file: File, indices: list[int]) -> Iterator[Array]:
    plane = np.empty(file.shape[1:], file.dtype.newbyteorder("<"))
    with file.path.open("rb") as stream:
        for index in indices:
            stream.seek(file.offset + index * plane.nbytes)
            if stream.readinto(plane.data) != plane.nbytes:
                raise InputError(DAMAGED)
            if file.unused_bits:  # they may hold an overlay; shifting back extends the sign
                plane <<= file.unused_bits
                plane >>= file.unused_bits
            yield plane


def _decoded(file: File, indices: list[int], decoders: Decoders) -> Iterator[Array]:
    dataset = read_dataset(file.path, pixels=True)
    if dataset.BitsAllocated == 1 and not dataset.file_meta.TransferSyntaxUID.is_compressed:
        planes = _unpacked_bits(dataset.PixelData, file, indices)
    else:
        check_memory(math.prod(file.shape) * dataset.BitsAllocated // 8, "is so large that it")
        name = _decoder_name(dataset)
        whole = decoders.pixels(file.path) if name == "gdcm" else pixel_array(dataset, decoding_plugin=name)
        planes = (whole[index] if file.shape[0] > 1 else whole for index in indices)
    for plane in planes:
        if dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
            plane = apply_color_lut(plane, dataset)
        if plane.ndim == 3:
            plane = (plane[..., :3] @ _LUMINANCE).round(2)
        yield apply_modality_lut(plane, dataset) if file.has_lookup else plane


def _unpacked_bits(packed: bytes, file: File, indices: list[int]) -> Iterator[Array]:
    """One-bit frames follow each other without padding, so they may start inside a byte."""
    size, content = file.shape[1] * file.shape[2], np.frombuffer(packed, np.uint8)
    for index in indices:
        byte, bit = divmod(index * size, 8)
        bits = np.unpackbits(content[byte : byte + size // 8 + 2], bitorder="little")
        yield bits[bit : bit + size].reshape(file.shape[1:])


def _decoder_name(dataset: Any) -> str:
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise InputError("is stored as video, or in a private encoding. Export it uncompressed.") from None
    if not decoder.is_encapsulated:
        return ""
    usable = set(decoder.available_plugins)
    if "JPEG Extended" in syntax.name and dataset.BitsStored > 8:
        usable -= {"pillow", "gdcm"}
    if not usable:
        hint = "pip install 'mvatools[jpeg]'"
        if "JPEG Extended" in syntax.name:
            hint = "pip install pylibjpeg pylibjpeg-libjpeg (under the GPL)"
        raise InputError(f"is compressed as {syntax.name}, which needs a decoder: {hint}")
    return next((name for name in _DECODERS if name in usable), "")


def values(frames: list[Frame]) -> Array:
    """Rescaled values as (column, row, frame). Whole numbers stay integers."""
    stored = np.result_type(*{frame.file.dtype for frame in frames})
    scales = np.array([(1, 0) if frame.file.has_lookup else frame.scale for frame in frames], np.float64)
    slopes, intercepts = scales.T
    is_shifted = stored.kind != "f" and (slopes == 1).all() and (intercepts == np.rint(intercepts)).all()
    if (scales == (1, 0)).all():
        return _filled(frames, stored, lambda number, plane, out: np.copyto(out, plane, "unsafe"))

    def shift(number: int, plane: Array, out: Array) -> None:
        low, high = int(plane.min()) + intercepts[number], int(plane.max()) + intercepts[number]
        fits[number] = low >= -(2**15) and high < 2**15
        np.add(
            plane, np.int64(intercepts[number]).astype(np.int16), out=out, dtype=np.int16, casting="unsafe"
        )

    def scale(number: int, plane: Array, out: Array) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            out[...] = plane * slopes[number] + intercepts[number]

    fits = np.zeros(len(frames), bool)
    if is_shifted and np.abs(intercepts).max() < 2**31:
        data = _filled(frames, np.dtype(np.int16), shift)
        if fits.all():
            return data
        del data
    return _filled(frames, np.dtype(np.float64 if stored == np.float64 else np.float32), scale)


def _filled(frames: list[Frame], dtype: np.dtype[Any], put: Callable[[int, Array, Array], None]) -> Array:
    data = voxels.allocate((*frames[0].size, len(frames)), dtype)
    each_plane(frames, lambda number, plane: put(number, plane, data.T[number]))
    return data
