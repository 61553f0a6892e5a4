"""A folder of arrays that lets a long job go on after it was stopped, and share its work between machines."""

import os
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.io.loaded import PathLike, reading
from mvatools.io.staging import Staging

_SUFFIX = ".mva.npz"


class Checkpoints(MutableMapping[str, dict[str, Array]]):
    """The first write drops what a job with another `fingerprint` left. Other files are left alone."""

    def __init__(self, folder: PathLike, fingerprint: str) -> None:
        self._folder, self._ending = Path(folder).absolute(), f".{fingerprint[:16]}{_SUFFIX}"
        if self._folder.is_file():
            raise InputError(f"--work is {folder}, which is a file. Name a folder.")

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}{self._ending}"

    def __contains__(self, key: object) -> bool:
        return self._path(str(key)).exists()

    def __getitem__(self, key: str) -> dict[str, Array]:
        with reading(self._path(key)), np.load(self._path(key)) as arrays:
            return dict(arrays)

    def __setitem__(self, key: str, arrays: dict[str, Array]) -> None:
        if not any(self):
            _empty(self._folder)
        with Staging() as staging:
            staging.add(str(self._path(key)), lambda stream: np.savez(stream, **arrays), hashed=False)  # type: ignore[arg-type]
            staging.publish()

    def __delitem__(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def __iter__(self) -> Iterator[str]:
        return (path.name.removesuffix(self._ending) for path in self._folder.glob(f"*{self._ending}"))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _empty(folder: Path) -> None:
    for path in [*folder.glob(f"*{_SUFFIX}"), *folder.glob(f".*{_SUFFIX}.*.part")]:
        path.unlink(missing_ok=True)


def remove_work(folder: PathLike) -> None:
    _empty(Path(folder))
    with suppress(OSError):  # it holds something else
        os.rmdir(folder)
