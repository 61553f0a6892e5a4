"""ITK's MetaImage, with its header attached (.mha) or apart (.mhd)."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.image import Image
from mvatools.io import voxels
from mvatools.io.conventions import placed_grid, warn_unplaced
from mvatools.io.text_headers import data_file, header_lines, numbers, read_voxels

_SIZES = {"CHAR": 1, "SHORT": 2, "INT": 4, "LONG": 4, "LONG_LONG": 8}
_TYPES = {"MET_FLOAT": "f4", "MET_DOUBLE": "f8"} | {
    f"MET_{sign}{name}": f"{kind}{size}"
    for name, size in _SIZES.items()
    for sign, kind in (("", "i"), ("U", "u"))
}


def read(path: Path) -> tuple[Image, list[Path]]:
    """The image, and the files that held it."""
    files = [path]
    fields: dict[str, str] = {}

    def field(*names: str) -> str:
        return next((fields[name] for name in names if name in fields), "")

    def is_true(*names: str) -> bool:
        return field(*names)[:1] in ("T", "t", "1")

    with ExitStack() as stack:
        stream = stack.enter_context(path.open("rb"))
        for line in header_lines(stream):
            key, _, value = line.partition("=")
            fields[key.strip()] = value.strip()
            if "ElementDataFile" in fields:
                break
        if not field("ElementDataFile") or not field("DimSize") or field("ElementType") not in _TYPES:
            raise InputError("it has no whole MetaImage header. It is cut short, or another kind of file.")
        if int(field("ElementNumberOfChannels") or 1) != 1:
            raise InputError("it holds vectors or colours. Save it, or a displacement field, as NIfTI.")
        if field("ElementDataFile").upper() != "LOCAL":
            files.append(data_file(path, field("ElementDataFile")))
            stream = stack.enter_context(files[1].open("rb"))
        shape, skip = [int(size) for size in field("DimSize").split()], int(field("HeaderSize") or 0)
        if skip > 0:
            stream.seek(skip)
        encoding = "gzip" if is_true("CompressedData") else "raw"
        order = ">" if is_true("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
        data = read_voxels(
            stream,
            encoding if is_true("BinaryData") or not field("BinaryData") else "text",
            min(skip, 0),
            shape,
            np.dtype(order + _TYPES[field("ElementType")]),
        )
    count, data = len(shape), voxels.without_singletons(data)
    matrix, spacing = (
        field("TransformMatrix", "Rotation", "Orientation"),
        field("ElementSpacing", "ElementSize"),
    )
    if not matrix and count > 2:
        warn_unplaced(path, "no TransformMatrix")
    axes = numbers(matrix).reshape(count, count) if matrix else np.eye(count)
    steps = numbers(spacing).reshape(count) if spacing else np.ones(count)
    origin = numbers(field("Offset", "Position", "Origin") or "0 " * count).reshape(count)
    grid = placed_grid(data.shape[:3], (axes * steps[:, None])[:3, :3], origin[:3], known=bool(spacing))
    return Image(data, grid, volume_step=float(steps[3]) if count > 3 else 1.0), files
