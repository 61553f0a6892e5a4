"""What a path's name says. Imports no NumPy, so that usage errors are instant."""

import os

from mvatools.core.errors import InputError

STREAM = "-"
NIFTI = (".nii.gz", ".nii")
RASTER = (".png", ".tif", ".tiff")
HDF5 = (".h5", ".hdf5", ".hdf")
LINEAR = (".tfm", ".txt", ".mat", ".h5")
POINTS = (".csv", ".tsv", ".fcsv", ".mrk.json")
MESHES = (".gii", ".stl", ".ply", ".vtk")
NUMPY = (".npy", ".npz")
TIFF = RASTER[1:]
SEG = (".dcm",)
DICOM = (*SEG, ".ima")
_SELECTOR = "::"


def split_selector(text: str) -> tuple[str, str | None]:
    """PATH::WHAT as its two parts: a DICOM series' ID, or a raw file's shape. A real name wins."""
    path, _, selector = text.rpartition(_SELECTOR)
    return (path, selector) if path and os.sep not in selector and not os.path.exists(text) else (text, None)


def with_series(text: str, series: str | int | None) -> str:
    if series is not None and split_selector(text)[1] is not None:
        raise InputError("The series is named twice; give FOLDER::ID or --series, not both.")
    return text if series is None else f"{text}{_SELECTOR}{series}"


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


def _identity(path: str) -> object:
    """What two names of one file share, through links too. It need not exist."""
    return (
        (status.st_dev, status.st_ino)
        if os.path.exists(path) and (status := os.stat(path))
        else os.path.realpath(path)
    )


def check_distinct(inputs: list[str], outputs: list[str]) -> None:
    read = (
        {_identity(path) for path in inputs if path != STREAM} if any(map(os.path.exists, outputs)) else set()
    )
    written = set()
    for path in outputs:
        if (file := _identity(path)) in read:
            raise InputError(f"{path} is also an input, and would be overwritten. Name another output.")
        if file in written:
            raise InputError(f"Two outputs would both be written to {path}. Give each its own name.")
        written.add(file)


def check_seg_target(path: str, has_like: bool) -> None:
    if suffix(path) in SEG and not has_like:
        raise InputError(
            "A .dcm output is a DICOM SEG; give the series that was segmented with --like FOLDER."
        )
    if has_like and suffix(path) not in SEG:
        raise InputError("--like writes a DICOM SEG, so the output's name must end in .dcm.")
