"""What a path's name says. Imports no NumPy, so that usage errors are instant."""

import os

from mvatools.core.errors import InputError

STREAM = "-"
NIFTI = (".nii.gz", ".nii")
RASTER = (".png", ".tif", ".tiff")
HDF5 = (".h5", ".hdf5", ".hdf")
LINEAR = (".tfm", ".txt", ".mat", ".h5")
POINTS = (".csv", ".tsv", ".fcsv", ".mrk.json")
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


def same_file(first: str, second: str) -> bool:
    """Whether two paths name one file, through links too. Neither need exist."""
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)


def check_distinct(inputs: list[str], outputs: list[str]) -> None:
    for number, path in enumerate(outputs):
        if os.path.exists(path) and any(same_file(path, other) for other in inputs if other != STREAM):
            raise InputError(f"{path} is also an input, and would be overwritten. Name another output.")
        if any(same_file(path, other) for other in outputs[:number]):
            raise InputError(f"Two outputs would both be written to {path}. Give each its own name.")


def check_seg_target(path: str, has_like: bool) -> None:
    if suffix(path) in SEG and not has_like:
        raise InputError(
            "A .dcm output is a DICOM SEG; give the series that was segmented with --like FOLDER."
        )
    if has_like and suffix(path) not in SEG:
        raise InputError("--like writes a DICOM SEG, so the output's name must end in .dcm.")
