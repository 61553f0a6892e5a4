"""Reading by path: picks the format."""

import io
import os
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mvatools.core.errors import InputError, check_positive
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.kspace import KSpace
from mvatools.core.labels import looks_like_labels
from mvatools.core.mesh import Mesh
from mvatools.core.options import Frame, MatrixFormat, TensorOrder
from mvatools.core.points import Points
from mvatools.core.stack import Stack
from mvatools.core.tensors import Tensors
from mvatools.io import arrays, itk, matrices, nifti, paths, point_files, tables
from mvatools.io.loaded import Loaded, PathLike, reading
from mvatools.io.paths import STREAM
from mvatools.transforms.chain import Chain
from mvatools.transforms.linear import Linear
from mvatools.transforms.warp import Warp

# When a DICOM input is only scanned, leaving its pixels unread: never, if it holds several series, or always.
Listing = Literal["never", "several", "always"]

_FARTHEST_MM = 1e12
_RAW = (".rawb", ".raws")
# By suffix: the format's name, and its module, which is imported when it is needed.
_ONE_FILE = {".mnc": ("MINC", "minc"), ".mgz": ("MGZ", "mgh"), ".mgh": ("MGZ", "mgh")}
_WITH_COMPANIONS = {
    **dict.fromkeys([".nrrd", ".nhdr"], ("NRRD", "nrrd")),
    **dict.fromkeys([".mha", ".mhd"], ("MetaImage", "metaimage")),
    **dict.fromkeys([".hdr", ".img"], ("Analyze", "pairs")),
}
_NOT_READ = {
    ".par": "Philips PAR/REC; convert it with dcm2niix",
    ".rec": "Philips PAR/REC; convert it with dcm2niix",
    ".head": "AFNI's format; convert it with 3dAFNItoNIFTI",
    ".brik": "AFNI's format; convert it with 3dAFNItoNIFTI",
    ".mif": "MRtrix's format; convert it with mrconvert",
    ".raw": "raw data; give its .mhd or .nhdr header, or name it .rawb (bytes) or .raws (shorts)",
    **dict.fromkeys([".vtp", ".obj"], "a mesh in a format that is not read; save it as .vtk, .ply or .stl"),
    **dict.fromkeys([".jpg", ".jpeg"], "a JPEG picture; save it as PNG"),
    **dict.fromkeys([".zip", ".tar", ".tgz", ".7z", ".dcm"], "an archive; unpack it first"),
}


def load(
    path: PathLike,
    *,
    pixel_size_mm: float | None = None,
    slices: slice | None = None,
    frame: Frame | None = None,
    listing: Listing = "never",
    lazy: bool = False,
) -> Loaded:
    """Read whatever a path holds. '-' is NIfTI on standard input. With `lazy`, an image becomes a stack."""
    check_positive("--pixel-size", pixel_size_mm)
    name = os.fspath(path)
    with reading("standard input" if name == STREAM else name), np.errstate(all="ignore"):
        loaded = _load(name, frame, listing, lazy)
        if isinstance(loaded.content, KSpace) and pixel_size_mm and not loaded.content.grid:
            return replace(loaded, content=replace(loaded.content, pixel_size_mm=pixel_size_mm), sized=True)
        if not isinstance(image := loaded.content, Image | Stack):
            return loaded
        if np.abs(image.grid.affine).max() > _FARTHEST_MM:
            raise InputError("its voxel size or position is absurd, so its header is damaged.")
        if slices is not None:
            image = _take_slices(image, slices)
        if pixel_size_mm is not None and not image.grid.spacing_known:
            image, loaded = _with_pixel_size(image, pixel_size_mm), replace(loaded, sized=True)
        if isinstance(image, Stack):
            return replace(loaded, content=_guarded(image, name) if lazy else image.image())
    if name == STREAM or loaded.format == "DICOM" or image.labels:
        return replace(loaded, content=image)
    named = _with_names_from_table(image, table := Path(paths.beside(name, ".tsv")))
    return replace(loaded, content=named, names_table=None if named is image else table)


def _guarded(stack: Stack, name: str) -> Stack:
    def read_slices(first: int, stop: int) -> Array:
        with reading(name), np.errstate(all="ignore"):
            return stack.read(first, stop)

    return replace(stack, read=read_slices)


def _load(name: str, frame: Frame | None, listing: Listing, lazy: bool) -> Loaded:
    plain, selector = paths.split_selector(name)
    path, suffix = Path(plain), paths.suffix(plain)
    bare = suffix.removesuffix(".gz")
    if name == STREAM or path.is_fifo():
        if name == STREAM and sys.stdin.isatty():
            raise InputError("it is a terminal; pipe a NIfTI image in, or name a file.")
        piped = sys.stdin.buffer.read() if name == STREAM else path.read_bytes()
        if not piped:
            raise InputError("it is empty. Did the command before this one fail?")
        return Loaded(nifti.read(io.BytesIO(piped), "The piped image"), name, "NIfTI", piped)
    if path.is_dir():
        return _load_dicom(name, listing) or _load_stack(name, lazy)
    if path.stat().st_size == 0:
        raise InputError("the file is empty.")
    if bare in _RAW:
        from mvatools.io import brainweb

        return Loaded(brainweb.read(path, selector), name, "BrainWeb raw", parts=(path,))
    with path.open("rb") as stream:
        is_dicom = stream.read(132)[128:] == b"DICM" and suffix not in paths.NIFTI + paths.RASTER
    if is_dicom or suffix in paths.DICOM or selector is not None:  # scanners name files .img, .1 or anything
        if loaded := _load_dicom(name, listing):
            return loaded
        raise InputError(
            "it holds no DICOM image, or is truncated."
            + " Only DICOM and raw files take '::'." * bool(selector)
        )
    if bare in _ONE_FILE:
        kind, module = _ONE_FILE[bare]
        return Loaded(import_module(f"mvatools.io.{module}").read(path), name, kind)
    if bare in _WITH_COMPANIONS:
        kind, module = _WITH_COMPANIONS[bare]
        content, parts = import_module(f"mvatools.io.{module}").read(path)
        return Loaded(content, name, "NIfTI" if content.grid.stored else kind, parts=tuple(parts))
    if suffix in paths.NIFTI and lazy and (stack := nifti.open_stack(path)):
        return Loaded(stack, name, "NIfTI")
    if suffix in paths.NIFTI:
        with path.open("rb") as stream:
            return Loaded(nifti.read(stream, name), name, "NIfTI")
    if suffix in paths.POINTS or suffix == ".json":
        return Loaded(point_files.read(path, frame), name, "points")
    if suffix in paths.MESHES:
        from mvatools.io import meshes

        return Loaded(meshes.read(path, suffix, frame), name, "mesh")
    if suffix in paths.RASTER:
        from mvatools.io import raster

        return Loaded(
            (raster.open_stack([path]) if lazy else None) or raster.read(path),
            name,
            "PNG" if suffix == ".png" else "TIFF",
        )
    if suffix in paths.HDF5:
        from mvatools.io import dxchange

        if not dxchange.holds_transform(path):
            return Loaded(dxchange.open_stack(path), name, "DXchange")
    if suffix in paths.NUMPY:
        return Loaded(arrays.read_kspace(path), name, "NumPy")
    if suffix == ".mat" and arrays.is_matlab(path):
        return Loaded(arrays.read_matlab(path), name, "MATLAB")
    if suffix in paths.LINEAR + paths.HDF5:
        matrix = matrices.read(path)
        return (
            Loaded(matrix, name, "text matrix") if matrix else Loaded(itk.read(path), name, "ITK transform")
        )
    if bare in _NOT_READ:
        raise InputError(f"it is {_NOT_READ[bare]}.")
    if loaded := _load_dicom(name, listing):
        return loaded
    raise InputError(
        "it is not NIfTI, DICOM, MINC, BrainWeb raw, NRRD, MetaImage, MGZ, Analyze, DXchange HDF5, PNG, "
        "TIFF, a transform, a mesh or a point file."
    )


def _load_dicom(name: str, listing: Listing) -> Loaded | None:
    from mvatools.io.dicom import series, volumes

    path, selector = paths.split_selector(name)
    if (study := series.scan(Path(path))) is None:
        return None
    study = study.only(selector).scans() if listing == "always" else study.only(selector)
    is_listed = listing == "always" or (listing == "several" and len(study.series) > 1)
    parts = tuple(dict.fromkeys(file for each in study.series for file in each.files))
    return Loaded(study if is_listed else volumes.read(study), name, "DICOM", parts=parts, study=study)


def _load_stack(name: str, lazy: bool) -> Loaded:
    from mvatools.io import raster

    if not os.path.isdir(name) or not (files := raster.numbered_files(Path(name))):
        raise InputError("it holds no DICOM image, nor a stack of TIFF or PNG slices.")
    return Loaded(
        (raster.open_stack(files) if lazy else None) or raster.read_stack(files),
        name,
        "stack of pictures",
        parts=tuple(files),
    )


def _take_slices(image: Image | Stack, slices: slice) -> Image | Stack:
    if isinstance(image, Stack):
        return image.part(slices)
    part = Stack.of(image.volumes()[0]).part(slices)
    return replace(
        image, data=np.atleast_3d(image.data)[:, :, slices], grid=part.grid, acquisition=part.acquisition
    )


def _with_pixel_size(image: Image | Stack, size_mm: float) -> Image | Stack:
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


def read(
    path: PathLike,
    *,
    series: str | int | None = None,
    pixel_size_mm: float | None = None,
    slices: slice | None = None,
) -> Image:
    """Read an image in any format that docs/formats.md lists.

    `series`, or FOLDER::ID, picks one DICOM series of several. `pixel_size_mm` is for files that state
    none. `slices` picks a range along the third axis.
    """
    return load(
        paths.with_series(os.fspath(path), series), pixel_size_mm=pixel_size_mm, slices=slices
    ).image()


def open_stack(path: PathLike, *, pixel_size_mm: float | None = None, slices: slice | None = None) -> Stack:
    """As `read`, but the slices of NIfTI, TIFF and DXchange files stay on disk until they are wanted."""
    return load(path, pixel_size_mm=pixel_size_mm, slices=slices, lazy=True).stack()


def read_kspace(path: PathLike, *, pixel_size_mm: float | None = None) -> KSpace:
    """Read complex NIfTI, .npy or .npz."""
    return load(path, pixel_size_mm=pixel_size_mm).kspace()


def read_tensors(path: PathLike, *, order: TensorOrder | None = None) -> Tensors:
    """Read a NIfTI tensor image, or six volumes in the `order` of the tool that wrote them."""
    return load(path).tensors(order)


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


def read_mesh(path: PathLike, *, frame: Frame | None = None) -> Mesh:
    """Read GIFTI, STL, PLY or legacy VTK. `frame` is for a file that does not state its own."""
    if not isinstance(found := load(path, frame=frame).content, Mesh):
        raise InputError(f"{path} is not a mesh: {', '.join(paths.MESHES)}.")
    return found


def read_angles(path: PathLike) -> Array:
    with reading(path):
        return tables.read_angles(Path(path))


def info(path: PathLike) -> dict[str, Any]:
    """Describe a file: its format, geometry and range of values. Several DICOM series are listed."""
    return load(path, listing="several").facts()
