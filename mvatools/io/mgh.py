"""FreeSurfer's .mgz and .mgh."""

from pathlib import Path

import numpy as np
from nibabel.freesurfer.mghformat import DATA_OFFSET, MGHHeader

from mvatools.core.errors import InputError
from mvatools.core.grid import Grid
from mvatools.core.image import Image
from mvatools.io import voxels
from mvatools.io.conventions import warn_unplaced


def read(path: Path) -> Image:
    with path.open("rb") as stream:
        source = voxels.unzipped(stream)
        opening = source.read(DATA_OFFSET)
        if len(opening) < DATA_OFFSET or opening[:2] != b"\0\0" or opening[3] != 1:
            raise InputError("it has no MGH header. It is cut short, or it is another kind of file.")
        header = MGHHeader(opening[:90], check=False)
        data = voxels.read_from(source, header.get_data_shape(), header.get_data_dtype())
        data = voxels.without_singletons(data)
        repetition_ms = 0.0
        if data.ndim == 4:
            source.seek(DATA_OFFSET + data.nbytes)
            repetition_ms = float(np.frombuffer(source.read(4).ljust(4, b"\0"), ">f4")[0])
    if opening[28:30] == b"\0\0":  # goodRASFlag
        warn_unplaced(path, "no direction cosines")
    grid = Grid(data.shape[:3], header.get_affine())
    if repetition_ms > 0:
        return Image(data, grid, volume_step=repetition_ms, volume_unit="msec")
    return Image(data, grid)
