"""What a path held, and the clear errors for a file of the wrong kind or a damaged one."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mvatools.core.errors import InputError
from mvatools.core.grid import Grid
from mvatools.core.image import Image
from mvatools.core.kspace import KSpace
from mvatools.core.mesh import Mesh
from mvatools.core.options import MatrixFormat, TensorOrder
from mvatools.core.points import Points
from mvatools.core.stack import Stack
from mvatools.core.tensors import Tensors
from mvatools.core.threads import map_threads
from mvatools.io.description import describe
from mvatools.io.matrices import TextMatrix
from mvatools.transforms.chain import Chain
from mvatools.transforms.linear import Linear
from mvatools.transforms.warp import Warp

if TYPE_CHECKING:
    from mvatools.io.dicom.series import Study

Content = Image | Stack | KSpace | Tensors | Points | Linear | Warp | Chain | TextMatrix
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Loaded:
    """What a path held. `piped` keeps the bytes of a stream, which cannot be read twice."""

    content: "Content | Study"
    path: str
    format: str
    piped: bytes | None = None
    sized: bool = False  # it took the pixel size that was offered
    parts: tuple[Path, ...] = ()  # the files that were read, if the path is not the only one
    study: "Study | None" = None
    names_table: Path | None = None  # where its labels' names came from, if not from itself

    def sha256(self) -> str:
        """For several files, a hash of their sorted hashes, so that their names do not matter."""
        if self.study or len(self.parts) > 1:
            return hashlib.sha256("".join(sorted(map_threads(file_sha256, self.parts))).encode()).hexdigest()
        if self.piped is not None:
            return hashlib.sha256(self.piped).hexdigest()
        return file_sha256(self.parts[0] if self.parts else self.path)

    @property
    def files(self) -> list[str]:
        return [self.path, *map(str, self.parts)]

    def facts(self) -> dict[str, Any]:
        if self.study is self.content and self.study:
            return {"format": self.format, "kind": "list of series", "series": self.study.summaries()}
        return describe(self.content, self.format)

    @property
    def is_image(self) -> bool:
        return isinstance(self.content, Image)

    @property
    def is_tensors(self) -> bool:
        return isinstance(self.content, Tensors)

    def grid(self) -> Grid:
        """Of an image, or of tensors."""
        return self.content.grid if isinstance(self.content, Tensors) else self.image().grid

    def image(self) -> Image:
        if not isinstance(self.content, Image):
            raise InputError(f"{self.path} holds {self._kind}, where an image is needed.")
        return self.content

    def stack(self) -> Stack:
        return self.content if isinstance(self.content, Stack) else Stack.of(self.image(), "sinogram")

    def kspace(self) -> KSpace:
        if not isinstance(self.content, KSpace):
            raise InputError(f"{self.path} holds {self._kind}, where complex k-space is needed.")
        return self.content

    def tensors(self, order: TensorOrder | None) -> Tensors:
        with reading(self.path):
            if not isinstance(self.content, Tensors):
                return Tensors.of(self.image(), order)
            if order not in (None, "ants", "dipy"):
                raise InputError("its header says how its tensors are stored; leave out --tensor-order.")
            return self.content

    def points(self) -> Points:
        if not isinstance(self.content, Points):
            raise InputError(
                f"{self.path} holds {self._kind}, where points are needed: CSV, .fcsv, .mrk.json or a mesh."
            )
        return self.content

    def transform(
        self, kind: MatrixFormat | None = None, fixed: Grid | None = None, moving: Grid | None = None
    ) -> Linear | Warp | Chain:
        """The arguments say what a plain text matrix means."""
        if not isinstance(self.content, Linear | Warp | Chain | TextMatrix):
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
        return {
            Image: "an image",
            Points: "points",
            Mesh: "a mesh",
            Tensors: "tensors (see mva tensor)",
            KSpace: "complex values (see mva kspace)",
        }.get(type(self.content), "a transform")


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
