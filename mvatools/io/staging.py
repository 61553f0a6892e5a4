"""Safe writes: each file appears whole or not at all, in a chosen order."""

import glob
import hashlib
import io
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from mvatools.core.errors import InputError
from mvatools.core.threads import together
from mvatools.io.paths import STREAM

Writer = Callable[[BinaryIO], object]
_MOST_OPEN = 32  # a nameless file must stay open, and a process may have few open


def check_writable(path: str) -> None:
    """Refuse, without touching anything, a path that could not be written."""
    if path == STREAM:
        if sys.stdout.isatty():
            raise InputError("Standard output is a terminal; pipe it on, or name a file.")
        return
    with _explained(path):
        if Path(path).is_dir() or path.endswith(os.sep):
            raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
        if is_device(path):
            return
        folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
        if not folder.is_dir():
            raise InputError(f"Cannot write {path}: {folder.name} is a file, not a folder.")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"Cannot write {path}: its folder is read-only.")


def is_device(path: str) -> bool:
    """Whether a path is something like /dev/null or a pipe, which is written to but never replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = "to standard output" if path == STREAM else path
        raise InputError(f"Cannot write {where}: {error.strerror or error}.") from error


class Staging(ExitStack):
    """Writes files out of sight. `publish` moves them into place; leaving the block drops the rest."""

    def __init__(self) -> None:
        super().__init__()
        self._publishers: dict[str, Callable[[], None]] = {}

    def add(self, path: str, writer: Writer, *, hashed: bool = True) -> str:
        """Stage one file, and return its SHA-256 if it is to be `hashed`."""
        with _explained(path):
            if path == STREAM or is_device(path):
                held = io.BytesIO()
                writer(held)
                self._publishers[path] = lambda: _pour(held, path)
                return hashlib.sha256(held.getbuffer()).hexdigest()
            target = Path(os.path.realpath(path))
            target.parent.mkdir(parents=True, exist_ok=True)
            for orphan in target.parent.glob(f".{glob.escape(target.name[:200])}.????????.part"):
                orphan.unlink(missing_ok=True)  # left by a run that was killed
            hidden = target.with_name(f".{target.name[:200]}.{secrets.token_hex(4)}.part")
            self.callback(hidden.unlink, missing_ok=True)
            nameless = len(self._publishers) < _MOST_OPEN and _open_nameless(target.parent)
            stream = nameless or hidden.open("xb+")
            self.callback(_close, stream)
            writer(stream)
            stream.flush()
            self._publishers[path] = lambda: _rename(stream, hidden, target)
            stream.seek(0)
            _, digest = together(
                lambda: os.fsync(stream.fileno()),
                lambda: hashlib.file_digest(stream, "sha256").hexdigest() if hashed else "",
            )
            if not nameless:
                stream.close()
            return str(digest)

    def publish(self, last: str | None = None) -> None:
        for path in sorted(self._publishers, key=lambda each: each == last):
            with _explained(path):
                self._publishers[path]()


def _open_nameless(folder: Path) -> Any:
    """A file that vanishes even under SIGKILL, where the file system has them."""
    with suppress(OSError, AttributeError):
        if os.path.isdir("/proc/self/fd"):
            return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "rb+")
    return None


def _close(stream: BinaryIO) -> None:
    with suppress(OSError):  # a failed write fails again here, and has been reported
        stream.close()


def _rename(stream: BinaryIO, hidden: Path, target: Path) -> None:
    if isinstance(stream.name, int):
        # Passing a dir_fd, unused with an absolute path, makes Python call linkat, which follows the link.
        os.link(f"/proc/self/fd/{stream.name}", hidden, src_dir_fd=stream.name, follow_symlinks=True)
    with suppress(OSError):  # a private file stays private
        hidden.chmod(target.stat().st_mode & 0o777)
    hidden.replace(target)


def _pour(held: io.BytesIO, path: str) -> None:
    if path == STREAM:
        sys.stdout.buffer.write(held.getbuffer())
        sys.stdout.buffer.flush()
    else:
        Path(path).write_bytes(held.getbuffer())
