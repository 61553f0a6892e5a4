"""ITK's linear transform files. The one module that uses SimpleITK."""

import re
import tempfile
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mvatools.core.errors import InputError
from mvatools.io.conventions import LPS
from mvatools.transforms.linear import Linear


def read_linear(path: Path) -> Linear:
    import SimpleITK

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        transform = SimpleITK.ReadTransform(str(path))
    except RuntimeError as error:
        raise InputError(
            "it is not a whole ITK transform. The 4x4 text files of FLIRT and greedy are not read yet."
        ) from error
    if path.suffix.lower() in (".tfm", ".txt"):
        _check_whole(path.read_bytes(), len(transform.GetParameters()), transform.GetDimension())
    if not transform.IsLinear():
        raise InputError("it holds a non-linear transform; give that as a NIfTI displacement field.")
    size = transform.GetDimension()
    origin, *axes = (
        np.array(transform.TransformPoint(point)) for point in np.eye(size + 1, size, -1).tolist()
    )
    matrix = np.eye(4)
    matrix[:size, :size], matrix[:size, 3] = (np.array(axes) - origin).T, origin
    return Linear(LPS @ matrix @ LPS, planar=size == 2)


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
    if suffix != ".mat":  # written here, as importing SimpleITK would add a tenth to a registration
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
    with tempfile.TemporaryDirectory() as folder:
        SimpleITK.WriteTransform(affine, f"{folder}/transform.mat")
        stream.write(Path(folder, "transform.mat").read_bytes())
