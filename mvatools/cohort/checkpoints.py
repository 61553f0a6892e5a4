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

_MARK, _SUFFIX = "mva-work.txt", ".mva.npz"


class Checkpoints(MutableMapping[str, dict[str, Array]]):
    """What a job with another `fingerprint` left in the folder is dropped. Other files are left alone."""

    def __init__(self, folder: PathLike, fingerprint: str) -> None:
        self._folder = Path(folder).absolute()
        mark = self._folder / _MARK
        if self._folder.is_file():
            raise InputError(f"--work is {folder}, which is a file. Name a folder.")
        if not (mark.is_file() and mark.read_bytes() == fingerprint.encode()):
            for key in list(self):
                del self[key]
            with Staging() as staging:
                staging.add(str(mark), lambda stream: stream.write(fingerprint.encode()))
                staging.publish()

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}{_SUFFIX}"

    def __contains__(self, key: object) -> bool:
        return self._path(str(key)).exists()

    def __getitem__(self, key: str) -> dict[str, Array]:
        with reading(self._path(key)), np.load(self._path(key)) as arrays:
            return dict(arrays)

    def __setitem__(self, key: str, arrays: dict[str, Array]) -> None:
        with Staging() as staging:
            staging.add(str(self._path(key)), lambda stream: np.savez(stream, **arrays), hashed=False)  # type: ignore[arg-type]
            staging.publish()

    def __delitem__(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def __iter__(self) -> Iterator[str]:
        return (path.name.removesuffix(_SUFFIX) for path in self._folder.glob(f"*{_SUFFIX}"))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def remove_work(folder: PathLike) -> None:
    for path in [
        *Path(folder).glob(f"*{_SUFFIX}"),
        *Path(folder).glob(f".*{_SUFFIX}.*.part"),
        Path(folder, _MARK),
    ]:
        path.unlink(missing_ok=True)
    with suppress(OSError):  # it holds something else
        os.rmdir(folder)
