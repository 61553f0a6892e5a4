"""gzip on all threads, in both directions.

mva writes one ordinary gzip member whose blocks do not refer to each other, and lists their sizes in
the header's extra field. Other readers skip that field; mva uses it to inflate the blocks side by side.
"""

import struct
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, islice
from typing import BinaryIO

import numpy as np
from isal import isal_zlib

from mvatools.core.grid import Array
from mvatools.core.threads import map_threads, thread_count, together

MAGIC = b"\x1f\x8b"
_OPENING = MAGIC + b"\x08\x04\0\0\0\0\0\xff"  # deflate, with an extra field and no time
_INDEX = struct.Struct("<H2sH")  # the field's length, then our subfield's name and length
_NAME = b"MV"
_RAW, _FIRST_BYTES = -15, 8
_LAST_BLOCK = b"\x03\x00"
_LEAST_BLOCK, _MOST_BLOCKS = 2**19, 8000
_BLOCKS_PER_THREAD = 16


def _deflate(block: Array) -> tuple[bytes, int]:
    packer = isal_zlib.compressobj(1, isal_zlib.DEFLATED, _RAW)
    # ISA-L's fast loop hashes the start of a stream by a memory address, so about one block in 8,000 would
    # come out in other bytes. A few bytes flushed first take its plain loop instead.
    parts = (block[:_FIRST_BYTES], block[_FIRST_BYTES:]) if block.size > _FIRST_BYTES else (block,)
    packed = [
        piece
        for part in parts
        for piece in (packer.compress(part.data), packer.flush(isal_zlib.Z_SYNC_FLUSH))
    ]
    return b"".join(packed), isal_zlib.crc32(block.data)


def _blocks(parts: Iterable[Array], size: int) -> Iterator[Array]:
    """The same bytes, in blocks of `size` but for the last."""
    rest = np.empty(0, np.uint8)
    for part in parts:
        if rest.size:
            rest, part = np.concatenate([rest, part[: size - rest.size]]), part[size - rest.size :]
            if rest.size < size:
                continue
            yield rest
        whole = part.size - part.size % size
        yield from part[:whole].reshape(-1, size)
        rest = part[whole:]
    if rest.size:
        yield rest


def write(stream: BinaryIO, head: bytes, parts: Iterable[Array], total: int) -> None:
    """Compress `head`, then flat byte arrays of `total` bytes in all, into a stream that can seek."""
    size = max(_LEAST_BLOCK, -(-total // _MOST_BLOCKS))
    listed = 8 * (1 + -(-total // size))
    stream.write(_OPENING + _INDEX.pack(listed + 4, _NAME, listed))
    index_at = stream.tell()
    stream.write(bytes(listed))
    sizes: list[tuple[int, int]] = []
    checksum = 0

    def store(blocks: list[Array], results: list[tuple[bytes, int]]) -> None:
        nonlocal checksum
        for block, (packed, crc) in zip(blocks, results):
            stream.write(packed)
            sizes.append((len(packed), block.size))
            checksum = isal_zlib.crc32_combine(checksum, crc, block.size)

    opening = np.frombuffer(head, np.uint8)
    pending = partial(store, [opening], [_deflate(opening)])
    waiting = _blocks(parts, size)
    while blocks := list(islice(waiting, _BLOCKS_PER_THREAD * thread_count())):
        # Each batch is stored while the next is compressed.
        done = together(pending, *(partial(_deflate, each) for each in blocks))
        pending = partial(store, blocks, done[1:])
    pending()
    stream.write(_LAST_BLOCK + struct.pack("<II", checksum, (len(head) + total) % 2**32))
    stream.seek(index_at)
    stream.write(np.array(sizes, "<u4").tobytes())
    stream.seek(0, 2)


def read_indexed(stream: BinaryIO, skip: int, out: Array) -> bool:
    """Fill `out` with what follows the first `skip` bytes. False unless the file is as `write` left it."""
    length = stream.seek(0, 2)
    stream.seek(0)
    if stream.read(len(_OPENING)) != _OPENING:
        return False
    _, name, listed = _INDEX.unpack(stream.read(_INDEX.size))
    if name != _NAME or listed % 8 or not listed:
        return False
    packed, plain = np.frombuffer(stream.read(listed), "<u4").reshape(-1, 2).T.tolist()
    if (plain[0], sum(plain[1:]), stream.tell() + sum(packed) + 10) != (skip, out.size, length):
        return False
    ends = list(accumulate([0, *plain[1:]]))

    def inflate(task: tuple[int, bytes]) -> int:
        number, data = task
        block = isal_zlib.decompressobj(_RAW).decompress(data, plain[number] + 1)
        if len(block) != plain[number]:
            raise ValueError("a compressed block has the wrong length")
        if number:
            out[ends[number - 1] : ends[number]] = np.frombuffer(block, np.uint8)
        return int(isal_zlib.crc32(block))

    checksum, batch = 0, _BLOCKS_PER_THREAD * thread_count()
    for first in range(0, len(packed), batch):
        numbers = range(first, min(first + batch, len(packed)))
        for number, crc in zip(numbers, map_threads(inflate, [(n, stream.read(packed[n])) for n in numbers])):
            checksum = isal_zlib.crc32_combine(checksum, crc, plain[number])
    if stream.read() != _LAST_BLOCK + struct.pack("<II", checksum, sum(plain) % 2**32):
        raise ValueError("its checksum is wrong")
    return True
