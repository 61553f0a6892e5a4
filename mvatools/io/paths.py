"""What a path's name says. Imports no NumPy, so that usage errors are instant."""

import os

from mvatools.core.errors import InputError

STREAM = "-"
NIFTI = (".nii.gz", ".nii")
RASTER = (".png", ".tif", ".tiff")
HDF5 = (".h5", ".hdf5", ".hdf")
LINEAR = (".tfm", ".txt", ".mat", ".h5")
POINTS = (".csv", ".tsv", ".fcsv", ".mrk.json")


def suffix(path: str) -> str:
    """The suffix in lower case, counting .gz and .mrk.json as one with what they follow."""
    root, last = os.path.splitext(path.lower())
    return os.path.splitext(root)[1] + last if last == ".gz" or path.lower().endswith(".mrk.json") else last


def beside(path: str, ending: str) -> str:
    """STEM + ending."""
    return path[: len(path) - len(suffix(path))] + ending


def check_suffix(path: str, allowed: tuple[str, ...]) -> None:
    if suffix(path) not in allowed:
        raise InputError(f"Cannot write {path}: its name must end in {' or '.join(allowed)}.")


def same_file(first: str, second: str) -> bool:
    """Whether two paths name one file, through links too. Neither need exist."""
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)
