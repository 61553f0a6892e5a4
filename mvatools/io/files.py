"""Reading and writing by path: picks the format, and turns its failures into clear errors."""

import hashlib
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mvatools.core.errors import InputError, check_positive
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.labels import label_values, looks_like_labels
from mvatools.core.layout import reorient
from mvatools.io import dicom, itk, nifti, paths, tables
from mvatools.io.description import describe
from mvatools.io.paths import STREAM
from mvatools.io.staging import Staging, Writer, check_writable, is_device
from mvatools.transforms.linear import Linear
from mvatools.transforms.warp import Warp

Content = Image | Warp | Linear
PathLike = str | os.PathLike[str]

_NOT_READ_YET = {
    "MINC": (".mnc", ".mnc.gz"),
    "BrainWeb raw": (".rawb", ".raws", ".rawb.gz", ".raws.gz"),
    "NRRD": (".nrrd", ".nhdr"),
    "MetaImage": (".mha", ".mhd"),
    "MGZ": (".mgz", ".mgh"),
    "Analyze": (".hdr", ".img", ".img.gz"),
}


@dataclass(frozen=True)
class Loaded:
    """What a file held. `piped` keeps the bytes of a stream, which cannot be read twice."""

    content: Content
    path: str
    format: str
    piped: bytes | None = None

    def sha256(self) -> str:
        """For DICOM, a hash of the files' sorted hashes, so that their names do not matter."""
        if self.format == "DICOM":
            digests = sorted(file_sha256(file) for file in dicom.files(Path(self.path)))
            return hashlib.sha256("".join(digests).encode()).hexdigest()
        return file_sha256(self.path) if self.piped is None else hashlib.sha256(self.piped).hexdigest()

    def image(self) -> Image:
        if not isinstance(self.content, Image):
            raise InputError(f"{self.path} is a transform, where an image is needed.")
        return self.content

    def transform(self) -> Warp | Linear:
        if isinstance(self.content, Image):
            raise InputError(
                f"{self.path} is an image, where a transform is needed: an ITK .tfm or .mat, "
                "or a displacement field of shape (X, Y, Z, 1, 3) with the vector intent."
            )
        return self.content


def file_sha256(path: PathLike) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except InputError as error:
        raise InputError(f"Cannot read {name}: {error}") from error
    except Exception as error:  # parsers raise almost anything on damaged input
        if isinstance(error, OSError) and error.errno and error.filename:
            raise InputError(f"Cannot read {name}: {error.strerror}.") from error
        detail = str(error).partition("\n")[0][:120]
        raise InputError(f"Cannot read {name}: it is truncated or damaged ({detail}).") from error


def load(path: PathLike, *, pixel_size_mm: float | None = None, slices: slice | None = None) -> Loaded:
    """Read whatever a path holds. '-' is NIfTI on standard input."""
    check_positive("--pixel-size", pixel_size_mm)
    name = os.fspath(path)
    with _reading("standard input" if name == STREAM else name):
        loaded = _load(name, slices)
        if not isinstance(image := loaded.content, Image):
            return loaded
        if slices is not None and loaded.format != "DXchange":
            image = _take_slices(image, slices)
        if pixel_size_mm is not None and not image.grid.spacing_known:
            image = _with_pixel_size(image, pixel_size_mm)
    if name != STREAM and loaded.format != "DICOM" and not image.labels:
        image = _with_names_from_table(image, Path(paths.beside(name, ".tsv")))
    return replace(loaded, content=image)


def _load(name: str, slices: slice | None) -> Loaded:
    path, suffix = Path(name), paths.suffix(name)
    if name == STREAM or path.is_fifo():
        if name == STREAM and sys.stdin.isatty():
            raise InputError("it is a terminal; pipe a NIfTI image in, or name a file.")
        piped = sys.stdin.buffer.read() if name == STREAM else path.read_bytes()
        if not piped:
            raise InputError("it is empty. Did the command before this one fail?")
        return Loaded(nifti.read(io.BytesIO(piped), "The piped image"), name, "NIfTI", piped)
    if path.is_dir():
        return Loaded(dicom.read(path), name, "DICOM")
    if path.stat().st_size == 0:
        raise InputError("the file is empty.")
    if suffix in paths.NIFTI:
        with path.open("rb") as stream:
            return Loaded(nifti.read(stream, name), name, "NIfTI")
    if suffix in paths.LINEAR:
        return Loaded(itk.read_linear(path), name, "ITK transform")
    if suffix in paths.RASTER:
        from mvatools.io import raster

        return Loaded(raster.read(path), name, "PNG" if suffix == ".png" else "TIFF")
    if suffix in paths.HDF5:
        from mvatools.io import dxchange

        return Loaded(dxchange.read(path, slices or slice(None)), name, "DXchange")
    if dicom.is_dicom_file(path):
        return Loaded(dicom.read(path), name, "DICOM")
    for kind, suffixes in _NOT_READ_YET.items():
        if suffix in suffixes:
            raise InputError(f"mva does not read {kind} files yet; convert it to NIfTI.")
    raise InputError("it is not NIfTI, DICOM, DXchange HDF5, PNG, TIFF or an ITK transform.")


def _take_slices(image: Image, slices: slice) -> Image:
    columns, rows, count = image.grid.shape3
    kept = range(count)[slices]
    if not kept or (slices.stop or 0) > count:
        raise InputError(f"--slices must lie within its {count} slices.")
    part = slice(kept.start, kept.stop)
    grid = image.grid.cropped((slice(0, columns), slice(0, rows), part))
    scan = image.acquisition
    if scan and scan.source:
        width, height, _ = scan.source.shape3
        scan = replace(scan, source=scan.source.cropped((slice(0, width), slice(0, height), part)))
    grid = replace(grid, spacing_known=image.grid.spacing_known)
    return replace(image, data=np.atleast_3d(image.data)[:, :, part], grid=grid, acquisition=scan)


def _with_pixel_size(image: Image, size_mm: float) -> Image:
    def sized(grid: Grid) -> Grid:
        return Grid(grid.shape, np.diag([size_mm] * 3 + [1]) @ grid.affine)

    scan = image.acquisition
    if scan and scan.source:
        scan = replace(scan, source=sized(scan.source))
    return replace(image, grid=sized(image.grid), acquisition=scan)


def _with_names_from_table(image: Image, table: Path) -> Image:
    if not table.is_file() or not looks_like_labels(image):
        return image
    with _reading(table):
        found = tables.read_label_table(table)
    return image if found is None else replace(image, labels=found[1])


def read(path: PathLike, *, pixel_size_mm: float | None = None, slices: slice | None = None) -> Image:
    """Read NIfTI, a DICOM folder or file, DXchange HDF5, PNG or TIFF.

    `pixel_size_mm` is for files that state none. `slices` picks a range along the third axis.
    """
    return load(path, pixel_size_mm=pixel_size_mm, slices=slices).image()


def read_transform(path: PathLike) -> Warp | Linear:
    """Read an ITK linear transform or displacement field."""
    return load(path).transform()


def read_angles(path: PathLike) -> Array:
    with _reading(path):
        return tables.read_angles(Path(path))


def check_label_table(path: str) -> None:
    """Refuse to overwrite a STEM.tsv that holds anything but label names."""
    check_writable(path)
    if os.path.isfile(path) and os.path.getsize(path):
        with _reading(path):
            found = tables.read_label_table(Path(path))
        if found is None or sorted(found[0]) != ["index", "name"]:
            raise InputError(
                f"{path} holds more than label names, and would be overwritten. Rename the output."
            )


def writers(path: str, content: Content) -> dict[str, Writer]:
    """The files that store `content` at `path`, the one at `path` last."""
    suffix = paths.suffix(path)
    if isinstance(content, Linear):
        return {path: lambda stream: itk.write_linear(stream, content, suffix)}
    if isinstance(content, Warp):
        return {path: lambda stream: nifti.write_warp(stream, content, compress=suffix == ".nii.gz")}
    if suffix in paths.RASTER:
        from mvatools.io import raster

        return {path: lambda stream: raster.write(stream, content, "PNG" if suffix == ".png" else "TIFF")}
    files: dict[str, Writer] = {}
    if content.labels is not None and path != STREAM and not is_device(path):
        present = np.unique(label_values(content, "label map")).tolist() if not content.labels else []
        names = content.labels or {number: f"label {number}" for number in present if number}
        check_label_table(table := paths.beside(path, ".tsv"))
        files[table] = lambda stream: tables.write_label_table(stream, names)
    return files | {path: lambda stream: nifti.write_image(stream, content, compress=suffix == ".nii.gz")}


def write(path: PathLike, content: Content) -> None:
    """Write an image, a warp or a linear transform, whole or not at all. Labels also get STEM.tsv."""
    if isinstance(path, Content):
        raise InputError("write takes the path first, then what to write.")
    name = os.fspath(path)
    allowed = {Linear: paths.LINEAR, Warp: paths.NIFTI, Image: paths.NIFTI + paths.RASTER}.get(type(content))
    if allowed is None:
        raise InputError(f"Cannot write a {type(content).__name__}; pass its image, transform or warp.")
    if name != STREAM:
        paths.check_suffix(name, allowed)
    check_writable(name)
    with Staging() as staging:
        for each, writer in writers(name, content).items():
            staging.add(each, writer)
        staging.publish()


def convert(source: PathLike, target: PathLike, *, orient: str | None = None) -> None:
    """Store an image in another format or axis order, keeping its values."""
    if paths.same_file(os.fspath(source), os.fspath(target)):
        raise InputError(f"{target} is also the input; name another output.")
    image = read(source)
    write(target, image if orient is None else reorient(image, orient))


def info(path: PathLike) -> dict[str, Any]:
    """Describe a file: its format, geometry and range of values."""
    loaded = load(path)
    return describe(loaded.content, loaded.format)
