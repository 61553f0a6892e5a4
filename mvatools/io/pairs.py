"""A header in .hdr and voxels in .img: NIfTI pairs, and Analyze 7.5 as SPM writes it."""

from pathlib import Path

import nibabel

from mvatools.core.errors import InputError
from mvatools.core.grid import Grid
from mvatools.core.image import Image
from mvatools.core.tensors import Tensors
from mvatools.io import nifti, paths, voxels
from mvatools.io.conventions import warn_unplaced
from mvatools.transforms.warp import Warp

_HEADER_OF_MAGIC = {
    (344, b"ni1\0"): nibabel.nifti1.Nifti1PairHeader,
    (4, b"ni2\0"): nibabel.nifti2.Nifti2PairHeader,
}


def partner(path: Path, suffix: str) -> Path | None:
    """The file beside this one with another suffix, in either case, gzipped or not."""
    endings = (suffix, f"{suffix}.gz", suffix.upper())
    return next((file for each in endings if (file := Path(paths.beside(str(path), each))).is_file()), None)


def read(path: Path) -> tuple[Image | Warp | Tensors, list[Path]]:
    """The content, and the files that held it."""
    is_header = paths.suffix(str(path)).startswith(".hdr")
    head, body = (path, partner(path, ".img")) if is_header else (partner(path, ".hdr"), path)
    if head is None or body is None:
        raise InputError(f"the {'.img' if is_header else '.hdr'} file of the pair is missing; copy both.")
    with head.open("rb") as stream:
        opening = voxels.unzipped(stream).read(nifti.MAX_HEADER_BYTES)
    kinds = [kind for (at, magic), kind in _HEADER_OF_MAGIC.items() if opening[at : at + 4] == magic]
    if not kinds and opening[:4] not in (b"\x5c\x01\0\0", b"\0\0\x01\x5c"):  # the size, 348
        raise InputError("its .hdr is neither NIfTI's nor Analyze's.")
    header = nifti.parse_header(kinds[0] if kinds else nibabel.Spm2AnalyzeHeader, opening)
    with body.open("rb") as stream:
        data = nifti.read_values(stream, header, header.get_data_offset())
    if kinds:
        return nifti.interpret(header, data, str(path)), [head, body]
    data = voxels.without_singletons(data)
    if (matrix := partner(path, ".mat")) is not None:
        files = {"header": head, "image": body, "mat": matrix}
        holders = nibabel.Spm2AnalyzeImage.make_file_map({key: str(file) for key, file in files.items()})
        affine = nibabel.Spm2AnalyzeImage.from_file_map(holders).affine
        return Image(data, Grid(data.shape[:3], affine)), [head, body, matrix]
    warn_unplaced(path, "Analyze states none; it was taken as LAS")
    return Image(data, Grid(data.shape[:3], header.get_best_affine())), [head, body]
