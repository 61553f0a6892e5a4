"""Reading by path: picks the format, and turns its failures into clear errors."""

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
from mvatools.core.labels import looks_like_labels
from mvatools.core.options import Frame, MatrixFormat
from mvatools.core.points import Points
from mvatools.io import dicom, itk, matrices, nifti, paths, point_files, tables
from mvatools.io.description import describe
from mvatools.io.matrices import TextMatrix
from mvatools.io.paths import STREAM
from mvatools.transforms.chain import Chain
from mvatools.transforms.linear import Linear
from mvatools.transforms.warp import Warp

Content = Image | Points | Linear | Warp | Chain | TextMatrix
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
    sized: bool = False  # it took the pixel size that was offered

    def sha256(self) -> str:
        """For DICOM, a hash of the files' sorted hashes, so that their names do not matter."""
        if self.format == "DICOM":
            digests = sorted(file_sha256(file) for file in dicom.files(Path(self.path)))
            return hashlib.sha256("".join(digests).encode()).hexdigest()
        return file_sha256(self.path) if self.piped is None else hashlib.sha256(self.piped).hexdigest()

    @property
    def is_image(self) -> bool:
        return isinstance(self.content, Image)

    def image(self) -> Image:
        if not isinstance(self.content, Image):
            raise InputError(f"{self.path} holds {self._kind}, where an image is needed.")
        return self.content

    def points(self) -> Points:
        if not isinstance(self.content, Points):
            raise InputError(
                f"{self.path} holds {self._kind}, where points are needed: CSV, .fcsv or .mrk.json."
            )
        return self.content

    def transform(
        self, kind: MatrixFormat | None = None, fixed: Grid | None = None, moving: Grid | None = None
    ) -> Linear | Warp | Chain:
        """The arguments say what a plain text matrix means."""
        if isinstance(self.content, Image | Points):
            raise InputError(
                f"{self.path} holds {self._kind}, where a transform is needed: an ITK .tfm, .mat or .h5, "
                "or a displacement field of shape (X, Y, Z, 1, 3) with the vector intent."
            )
        if not isinstance(self.content, TextMatrix):
            return self.content
        with reading(self.path):
            return self.content.meaning(kind, fixed, moving)

    @property
    def _kind(self) -> str:
        return {Image: "an image", Points: "points"}.get(type(self.content), "a transform")


def file_sha256(path: PathLike) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def reading(name: object) -> Iterator[None]:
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


def load(
    path: PathLike,
    *,
    pixel_size_mm: float | None = None,
    slices: slice | None = None,
    frame: Frame | None = None,
) -> Loaded:
    """Read whatever a path holds. '-' is NIfTI on standard input."""
    check_positive("--pixel-size", pixel_size_mm)
    name = os.fspath(path)
    with reading("standard input" if name == STREAM else name):
        loaded = _load(name, slices, frame)
        if not isinstance(image := loaded.content, Image):
            return loaded
        if slices is not None and loaded.format != "DXchange":
            image = _take_slices(image, slices)
        if pixel_size_mm is not None and not image.grid.spacing_known:
            image, loaded = _with_pixel_size(image, pixel_size_mm), replace(loaded, sized=True)
    if name != STREAM and loaded.format != "DICOM" and not image.labels:
        image = _with_names_from_table(image, Path(paths.beside(name, ".tsv")))
    return replace(loaded, content=image)


def _load(name: str, slices: slice | None, frame: Frame | None) -> Loaded:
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
    if suffix in paths.POINTS or suffix == ".json":
        return Loaded(point_files.read(path, frame), name, "points")
    if suffix in paths.RASTER:
        from mvatools.io import raster

        return Loaded(raster.read(path), name, "PNG" if suffix == ".png" else "TIFF")
    if suffix in paths.HDF5:
        from mvatools.io import dxchange

        if not dxchange.holds_transform(path):
            return Loaded(dxchange.read(path, slices or slice(None)), name, "DXchange")
    if suffix in paths.LINEAR + paths.HDF5:
        matrix = matrices.read(path)
        return (
            Loaded(matrix, name, "text matrix") if matrix else Loaded(itk.read(path), name, "ITK transform")
        )
    if dicom.is_dicom_file(path):
        return Loaded(dicom.read(path), name, "DICOM")
    for kind, suffixes in _NOT_READ_YET.items():
        if suffix in suffixes:
            raise InputError(f"mva does not read {kind} files yet; convert it to NIfTI.")
    raise InputError("it is not NIfTI, DICOM, DXchange HDF5, PNG, TIFF, a transform or a point file.")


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
    with reading(table):
        found = tables.read_label_table(table)
    return image if found is None else replace(image, labels=found[1])


def read(path: PathLike, *, pixel_size_mm: float | None = None, slices: slice | None = None) -> Image:
    """Read NIfTI, a DICOM folder or file, DXchange HDF5, PNG or TIFF.

    `pixel_size_mm` is for files that state none. `slices` picks a range along the third axis.
    """
    return load(path, pixel_size_mm=pixel_size_mm, slices=slices).image()


def read_transform(
    path: PathLike,
    *,
    format: MatrixFormat | None = None,
    fixed: Image | None = None,
    moving: Image | None = None,
) -> Linear | Warp | Chain:
    """Read an ITK transform or displacement field. A text matrix needs `format`; FLIRT's, its images."""
    return load(path).transform(format, *(each.grid if each else None for each in (fixed, moving)))


def read_points(path: PathLike, *, frame: Frame | None = None) -> Points:
    """Read CSV, .fcsv or .mrk.json. `frame` is for columns headed plain x, y, z."""
    return load(path, frame=frame).points()


def read_angles(path: PathLike) -> Array:
    with reading(path):
        return tables.read_angles(Path(path))


def info(path: PathLike) -> dict[str, Any]:
    """Describe a file: its format, geometry and range of values."""
    loaded = load(path)
    return describe(loaded.content, loaded.format)
