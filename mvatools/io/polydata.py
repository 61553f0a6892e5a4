"""VTK's legacy POLYDATA files, as Slicer and ParaView save surfaces. meshio and trimesh do not read them."""

import re
from typing import BinaryIO

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array

_TYPES = {b"float": "f4", b"double": "f8", b"int": "i4", b"vtktypeint32": "i4", b"vtktypeint64": "i8"}


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content, self.at = content, 0
        self.binary = self.heading(rb"(ASCII|BINARY)")[0].upper() == b"BINARY"

    def heading(self, pattern: bytes) -> tuple[bytes, ...]:
        found = re.compile(rb"(?:^|\n)" + pattern + rb"[ \t\r]*\n", re.I | re.M).search(self.content, self.at)
        if not found:
            raise InputError("it is not a legacy VTK surface of polygons (POLYDATA), or is truncated.")
        self.at = found.end()
        return found.groups()

    def numbers(self, count: int, kind: bytes) -> Array:
        dtype = np.dtype(">" + _TYPES[kind.lower()])
        if count * (dtype.itemsize if self.binary else 2) > len(self.content) - self.at + 1:
            raise InputError("it is truncated.")
        if self.binary:
            self.at += count * dtype.itemsize
            return np.frombuffer(self.content, dtype, count, self.at - count * dtype.itemsize)
        return np.array(self.content[self.at :].split(None, count)[:count], dtype).reshape(count)


def read(stream: BinaryIO) -> tuple[Array, Array]:
    """Vertices and triangles."""
    file = _Reader(stream.read())
    file.heading(rb"DATASET +POLYDATA")
    count, kind = file.heading(rb"POINTS +(\d+) +(\w+)")
    vertices = file.numbers(3 * int(count), kind).reshape(-1, 3)
    cells, count, size = file.heading(rb"(POLYGONS|TRIANGLE_STRIPS) +(\d+) +(\d+)")
    if file.content.startswith(b"OFFSETS", file.at):  # from version 5
        ends = file.numbers(int(count), *file.heading(rb"OFFSETS +(\w+)"))
        corners = file.numbers(int(size), *file.heading(rb"CONNECTIVITY +(\w+)"))
    else:
        listed = file.numbers(int(size), b"int")
        is_length = np.arange(len(listed)) % 4 == 0
        if (listed[is_length] != 3).any():
            is_length[:], at = False, 0
            while at < len(listed):
                is_length[at], at = True, at + 1 + max(int(listed[at]), 0)
        ends, corners = np.r_[0, listed[is_length].cumsum()], listed[~is_length]
    if ends[0] or ends[-1] != len(corners) or (sides := np.diff(ends)).min() < 3:
        raise InputError("its list of polygons is damaged.")
    # A polygon becomes a fan. A strip's triangles face the same way only if every second one is turned.
    first = ends[:-1].repeat(sides - 2)
    step = np.arange(len(first)) - (np.cumsum(sides - 2) - (sides - 2)).repeat(sides - 2)
    if cells.upper() == b"POLYGONS":
        return vertices, corners[np.c_[first, first + step + 1, first + step + 2]]
    return vertices, corners[(first + step)[:, None] + np.where(step[:, None] % 2, [1, 0, 2], [0, 1, 2])]


def write(stream: BinaryIO, title: str, vertices: Array, triangles: Array) -> None:
    header = f"# vtk DataFile Version 4.2\n{title}\nBINARY\nDATASET POLYDATA\nPOINTS {len(vertices)} float\n"
    stream.write(header.encode() + vertices.astype(">f4").tobytes())
    stream.write(f"\nPOLYGONS {len(triangles)} {4 * len(triangles)}\n".encode())
    stream.write(np.insert(triangles, 0, 3, axis=1).astype(">i4").tobytes() + b"\n")
