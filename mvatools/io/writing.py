"""Writing by path: picks the format, and the files that go with it."""

import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from mvatools import __version__
from mvatools.core.errors import InputError
from mvatools.core.image import Image
from mvatools.core.kspace import KSpace
from mvatools.core.labels import label_values
from mvatools.core.layout import reorient
from mvatools.core.mesh import Mesh
from mvatools.core.messages import warn
from mvatools.core.options import MatrixFormat
from mvatools.core.points import Points
from mvatools.core.stack import Stack
from mvatools.core.tensors import Tensors, check_not_tensors
from mvatools.core.trained import Trained
from mvatools.detection.oct.tracing import Tracing
from mvatools.io import arrays, itk, matrices, meshes, models, nifti, paths, point_files, tables, tracings
from mvatools.io.files import load
from mvatools.io.loaded import Content, Loaded, PathLike, reading
from mvatools.io.matrices import TextMatrix
from mvatools.io.paths import STREAM
from mvatools.io.staging import Staging, Writer, check_writable, is_device
from mvatools.transforms.linear import Linear
from mvatools.transforms.warp import Warp

_SUFFIXES: dict[type, tuple[str, ...]] = {
    Trained: (".npz",),
    Image: paths.NIFTI + paths.RASTER,
    Stack: paths.NIFTI + paths.TIFF,
    KSpace: (*paths.NIFTI, ".npy"),
    Tensors: paths.NIFTI,
    Points: paths.POINTS,
    Mesh: paths.MESHES + paths.POINTS,
    Linear: paths.LINEAR,
    Warp: (*paths.NIFTI, ".h5"),
    TextMatrix: (".mat", ".txt"),
    tables.NumberTable: (".tsv", ".csv"),
    tables.Table: (".tsv", ".csv"),
    Tracing: (".tsv", ".csv"),
}


def check_label_table(path: str) -> None:
    """Refuse to overwrite a STEM.tsv that holds anything but label names."""
    check_writable(path)
    if os.path.isfile(path) and os.path.getsize(path):
        with reading(path):
            found = tables.read_label_table(Path(path))
        if found is None or sorted(found[0]) != ["index", "name"]:
            raise InputError(
                f"{path} holds more than label names, and would be overwritten. Rename the output."
            )


def writers(
    path: str, content: Content | Trained | Tracing | tables.NumberTable | tables.Table
) -> dict[str, Writer]:
    """The files that store `content` at `path`, the one at `path` last."""
    suffix = paths.suffix(path)
    kind = Trained if isinstance(content, Trained) else type(content)
    if kind not in _SUFFIXES:
        raise InputError(f"Cannot write a {type(content).__name__}; pass an image, points or one transform.")
    if path != STREAM and not is_device(path):
        paths.check_suffix(path, _SUFFIXES[kind])
    if isinstance(content, Trained):
        return {path: lambda stream: models.write_model(stream, content)}
    if isinstance(content, Tracing):
        return {path: lambda stream: tracings.write_columns(stream, path, content.names, content.rows + 1)}
    if isinstance(content, Linear):
        return {path: lambda stream: itk.write_linear(stream, content, suffix)}
    if isinstance(content, Warp) and suffix == ".h5":
        return {path: lambda stream: itk.write_warp(stream, content)}
    if isinstance(content, Warp):
        return {path: lambda stream: nifti.write_warp(stream, content, compress=suffix == ".nii.gz")}
    if isinstance(content, Tensors):
        return {path: lambda stream: nifti.write_tensors(stream, content, compress=suffix == ".nii.gz")}
    if isinstance(content, TextMatrix):
        return {path: lambda stream: matrices.write(stream, content)}
    if isinstance(content, Mesh) and suffix not in paths.POINTS:
        return {path: lambda stream: meshes.write(stream, content, suffix or ".gii")}
    if isinstance(content, Points):
        return {path: lambda stream: point_files.write(stream, content, suffix)}
    if isinstance(content, tables.NumberTable | tables.Table):
        return {path: lambda stream: content.write(stream, "\t" if suffix == ".tsv" else ",")}
    if isinstance(content, KSpace) and suffix == ".npy":
        return {path: lambda stream: arrays.write_kspace(stream, content)}
    if isinstance(content, KSpace):
        return {path: lambda stream: nifti.write_kspace(stream, content, compress=suffix == ".nii.gz")}
    if isinstance(content, Stack) and suffix not in paths.TIFF:
        return {path: lambda stream: nifti.write_stack(stream, content, compress=suffix == ".nii.gz")}
    assert isinstance(content, Image | Stack)
    if suffix in paths.RASTER:
        from mvatools.io import raster

        if isinstance(content, Stack):
            return {path: lambda stream: raster.write_stack(stream, content)}
        return {path: lambda stream: raster.write(stream, content, "PNG" if suffix == ".png" else "TIFF")}
    assert isinstance(content, Image)
    files: dict[str, Writer] = {}
    if content.labels is not None and path != STREAM and not is_device(path):
        present = np.unique(label_values(content, "label map")).tolist() if not content.labels else []
        names = content.labels or {number: f"label {number}" for number in present if number}
        check_label_table(table := paths.beside(path, ".tsv"))
        files[table] = lambda stream: tables.write_label_table(stream, names)
    return files | {path: lambda stream: nifti.write_image(stream, content, compress=suffix == ".nii.gz")}


def write(
    path: PathLike,
    content: Image | Stack | KSpace | Tensors | Points | Linear | Warp | Trained | Tracing | tables.Table,
    *,
    format: MatrixFormat = "itk",
    fixed: Image | None = None,
    moving: Image | None = None,
) -> None:
    """Write an image, points or a transform, whole or not at all. Labels also get STEM.tsv.

    `format` is that of a linear transform; FLIRT's needs the two images.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError("write takes the path first, then what to write.")
    name = os.fspath(path)
    stored: Content | Trained | Tracing | tables.Table = content
    if isinstance(content, Linear | Warp):
        stored = matrices.in_format(
            content, format, *(each.grid if each else None for each in (fixed, moving))
        )
    check_writable(name)
    _publish(writers(name, stored))


def _publish(files: dict[str, Writer]) -> None:
    with Staging() as staging:
        for each, writer in files.items():
            staging.add(each, writer)
        staging.publish()


def conversion(path: str, image: Image, source: Loaded, like: Loaded | None) -> dict[str, Writer]:
    """The files that `convert` writes: with a BIDS sidecar from DICOM, or a SEG on the series `like`."""
    suffix = paths.suffix(path)
    if like is not None:
        from mvatools.io.dicom.seg_export import segmentation

        if like.study is None:
            raise InputError(
                f"--like takes the DICOM series that was segmented, and {like.path} is not DICOM."
            )
        content = segmentation(image, like.study)
        return {path: lambda stream: stream.write(content)}
    files = writers(path, image)
    if suffix not in paths.NIFTI:
        return files
    sidecar, facts = paths.beside(path, ".json"), {}
    if source.study and source.study.one().modality != "SEG":
        from mvatools.io.dicom.sidecar import fields

        if os.path.exists(sidecar) and not _is_our_sidecar(sidecar):
            warn(f"{sidecar} was not written by mva, so it was left as it is, and no sidecar was written.")
            return files
        facts = fields(source.study, image.grid)
    elif not _is_our_sidecar(sidecar) or os.path.realpath(sidecar) == os.path.realpath(
        paths.beside(source.path, ".json")
    ):
        return files
    # An earlier conversion's sidecar must not come to describe another image.
    text = (
        json.dumps(facts | {"ConversionSoftware": "mva", "ConversionSoftwareVersion": __version__}, indent=2)
        + "\n"
    )
    return {sidecar: lambda stream: stream.write(text.encode()), **files}


def _is_our_sidecar(path: str) -> bool:
    with suppress(OSError, ValueError, TypeError, KeyError):
        return bool(json.loads("".join(tables.lines(Path(path))))["ConversionSoftware"] == "mva")
    return False


def oriented(image: Image, orient: str | None) -> Image:
    if orient is None or orient.upper() == image.grid.orientation:
        return image
    check_not_tensors(image, "Use 'mva tensor resample --like'")
    return reorient(image, orient)


def convert(
    source: PathLike,
    target: PathLike,
    *,
    series: str | int | None = None,
    orient: str | None = None,
    like: PathLike | None = None,
) -> None:
    """Store an image in another format or axis order, keeping its values.

    DICOM also gets a BIDS sidecar. Labels become DICOM SEG with a .dcm target and the series `like`.
    """
    paths.check_seg_target(name := os.fspath(target), like is not None)
    check_writable(name)
    chosen = paths.with_series(os.fspath(source if like is None else like), series)
    loaded, scan = (load(chosen), None) if like is None else (load(source), load(chosen, listing="always"))
    image = oriented(loaded.image(), orient)
    files = conversion(name, image, loaded, scan)
    paths.check_distinct([file for each in (loaded, scan) if each for file in each.files], list(files))
    _publish(files)
