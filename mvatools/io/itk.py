"""ITK's transform files. The one module that uses SimpleITK."""

import re
import tempfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.messages import warn
from mvatools.io.conventions import LPS
from mvatools.transforms.chain import Chain
from mvatools.transforms.linear import Linear
from mvatools.transforms.warp import Warp


def read(path: Path) -> Linear | Warp | Chain:
    import SimpleITK

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        transform = SimpleITK.ReadTransform(str(path))
    except RuntimeError as error:
        raise InputError("it is not a whole ITK transform, nor a 4x4 matrix.") from error
    if path.suffix.lower() in (".tfm", ".txt"):
        _check_whole(path.read_bytes(), len(transform.GetParameters()), transform.GetDimension())
    steps = _steps(transform)
    return steps[0] if len(steps) == 1 else Chain(tuple(steps))


def _steps(transform: Any) -> list[Linear | Warp]:
    """In the order in which a fixed point meets them, which is the reverse of ITK's."""
    transform, size = transform.Downcast(), transform.GetDimension()
    if transform.IsLinear():
        origin, *axes = (
            np.array(transform.TransformPoint(point)) for point in np.eye(size + 1, size, -1).tolist()
        )
        return [Linear(LPS @ _homogeneous((np.array(axes) - origin).T, origin) @ LPS, planar=size == 2)]
    if transform.GetName() == "CompositeTransform":
        parts = [transform.GetNthTransform(number) for number in range(transform.GetNumberOfTransforms())]
        return [step for part in reversed(parts) for step in _steps(part)]
    if transform.GetName() != "DisplacementFieldTransform":
        raise InputError(f"it holds a {transform.GetName()}; convert that to a displacement field.")
    import SimpleITK

    field = transform.GetDisplacementField()
    axes = np.reshape(field.GetDirection(), (size, size)) * field.GetSpacing()
    grid = Grid(field.GetSize(), LPS @ _homogeneous(axes, field.GetOrigin()))
    vectors = np.zeros((*grid.shape3, 3), np.float32, order="F")
    vectors[..., :size] = (
        SimpleITK.GetArrayViewFromImage(field).reshape(*grid.shape3[::-1], size).transpose(2, 1, 0, 3)
    )
    vectors[..., :2] *= -1
    return [Warp(vectors, grid, Linear(planar=size == 2))]


def _homogeneous(axes: Any, origin: Any) -> Array:
    matrix = np.eye(4)
    matrix[: len(origin), : len(origin)], matrix[: len(origin), 3] = axes, origin
    return matrix


def _check_whole(text: bytes, parameters: int, dimension: int) -> None:
    """ITK reads a text file that is cut short as the identity, or about the wrong centre."""
    lines = re.findall(rb"^\s*(Fixed)?Parameters:(.*)$", text, re.MULTILINE)
    counts = [len(numbers.split()) for _, numbers in lines]
    is_cut = len(counts) < 2 or len(counts) % 2 or 0 < counts[-1] < dimension
    if is_cut or (counts[-1] == 0 and b"Translation" not in text and parameters):
        raise InputError("it is truncated: its Parameters or FixedParameters are incomplete.")


def write_linear(stream: BinaryIO, transform: Linear, suffix: str) -> None:
    size = 2 if transform.planar else 3
    matrix = LPS @ transform.matrix @ LPS
    parameters = [*matrix[:size, :size].ravel().tolist(), *matrix[:size, 3].tolist()]
    if suffix not in (
        ".mat",
        ".h5",
    ):  # written here, as importing SimpleITK would add a tenth to a registration
        stream.write(
            "#Insight Transform File V1.0\n#Transform 0\n"
            f"Transform: AffineTransform_double_{size}_{size}\n"
            f"Parameters: {' '.join(map(repr, parameters))}\n"
            f"FixedParameters:{' 0' * size}\n".encode()
        )
        return
    import SimpleITK

    affine = SimpleITK.AffineTransform(size)
    affine.SetParameters(parameters)
    _write(stream, affine, suffix)


def write_warp(stream: BinaryIO, warp: Warp) -> None:
    """As HDF5, which has no place for the note of the warp's linear start."""
    import SimpleITK

    if not np.allclose(warp.start.matrix, np.eye(4)):
        warn("An .h5 file forgets the warp's linear start: beyond its grid, points will not move.")
    size = 2 if warp.start.planar else 3
    vectors = (warp.displacement * np.diag(LPS)[:3])[..., :size].transpose(2, 1, 0, 3)
    field = SimpleITK.GetImageFromArray(vectors[0] if size == 2 else vectors, isVector=True)
    affine, spacing = LPS @ warp.grid.affine, warp.grid.spacing_mm[:size]
    field.SetSpacing(spacing.tolist())
    field.SetOrigin(affine[:size, 3].tolist())
    field.SetDirection((affine[:size, :size] / spacing).ravel().tolist())
    _write(stream, SimpleITK.DisplacementFieldTransform(field), ".h5")


def _write(stream: BinaryIO, transform: Any, suffix: str) -> None:
    import SimpleITK

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"transform{suffix}")
        try:
            SimpleITK.WriteTransform(transform, str(path))
        except RuntimeError as error:
            raise OSError("ITK could not write to the temporary folder") from error
        stream.write(path.read_bytes())
