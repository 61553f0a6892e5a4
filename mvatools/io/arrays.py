"""Plain arrays: k-space in NumPy's files, and sinograms in MATLAB's."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mvatools.core.allowance import check_memory
from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid, scale_and_shift
from mvatools.core.image import Acquisition, Image
from mvatools.core.kspace import KSpace
from mvatools.io import voxels

_MATLAB_5, _MATLAB_7_3 = b"MATLAB 5", b"MATLAB 7.3"
_DEEPEST = 4


def read_kspace(path: Path) -> KSpace:
    """The one complex array of an .npy or .npz file. Nothing is unpickled."""
    if not zipfile.is_zipfile(path):
        with path.open("rb") as stream:
            found = {path.name: _complex_array(stream)}
    else:
        with zipfile.ZipFile(path) as archive:
            found = {name: _complex_array(archive.open(name)) for name in archive.namelist()}
    arrays = {name.removesuffix(".npy"): each for name, each in found.items() if each is not None}
    if len(arrays) != 1 and "kspace" not in arrays:
        raise InputError(
            f"it holds {len(arrays)} complex arrays; k-space must be the only one, or be named kspace."
        )
    return KSpace(arrays.get("kspace", next(iter(arrays.values()))))


def _complex_array(stream: Any) -> Array | None:
    first = np.lib.format.read_magic(stream) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    if dtype.kind != "c" or len(shape) < 2:
        return None
    return (
        voxels.read_from(stream, shape, dtype) if fortran else voxels.read_from(stream, shape[::-1], dtype).T
    )


def write_kspace(stream: BinaryIO, kspace: KSpace) -> None:
    np.save(stream, kspace.samples, allow_pickle=False)


def is_matlab(path: Path) -> bool:
    """ITK's and greedy's transforms share the suffix."""
    with path.open("rb") as stream:
        opening = stream.read(len(_MATLAB_7_3))
    if opening == _MATLAB_7_3:
        raise InputError("it is a MATLAB 7.3 file; save it again with save(..., '-v7').")
    return opening.startswith(_MATLAB_5)


def read_matlab(path: Path) -> Image:
    """The array named sinogram, else the only 2D or 3D one, with any geometry that is stored beside it."""
    from scipy.io import loadmat, whosmat

    check_memory(sum(8 * int(np.prod(shape, dtype=float)) for _, shape, _ in whosmat(path)), "it")
    fields = dict(_numbers(loadmat(path, simplify_cells=True), _DEEPEST))
    images = [each for each in fields.values() if each.ndim in (2, 3)]
    if "sinogram" not in fields and len(images) != 1:
        raise InputError(f"it holds {len(images)} 2D or 3D arrays; name the one to read 'sinogram'.")
    data, degrees = (
        fields["sinogram"] if "sinogram" in fields else images[0],
        fields.get("angles", fields.get("theta")),
    )
    # MATLAB's radon gives (column, angle). The Helsinki data sets, which name their detector, give the
    # reverse.
    named = "pixelsizepost" in fields
    if named or (degrees is not None and data.shape[1] != degrees.size == data.shape[0]):
        data = data.swapaxes(0, 1)
    fan = [fields.get(f"distancesource{end}") for end in ("origin", "detector")]
    spacing = [float(fields["pixelsizepost"]) if named else 1, 1, 1]
    return Image(
        np.asfortranarray(data),
        Grid(data.shape, scale_and_shift(spacing), spacing_known=named),
        acquisition=Acquisition(
            None if degrees is None else degrees.astype(np.float64).ravel(),
            fan_mm=None if fan[0] is None or fan[1] is None else (float(fan[0]), float(fan[1])),
        ),
    )


def _numbers(struct: dict[str, Any], depth: int) -> Iterator[tuple[str, Any]]:
    for name, value in struct.items():
        if isinstance(value, dict) and depth:
            yield from _numbers(value, depth - 1)
        elif isinstance(value, np.ndarray | int | float) and np.asarray(value).dtype.kind in "iuf":
            yield name.lower(), np.asarray(value)
