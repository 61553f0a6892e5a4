"""Where compiled kernels are kept.

The folder's name holds the CPU, the versions and a hash of all kernel sources, and each kernel has
one signature. So any two processes that share a folder write the same files, and need no lock.
"""

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
import numba

from mvatools import __version__

PACKAGE = Path(__file__).parent.parent


@cache
def kernel_sources() -> dict[Path, bytes]:
    """The modules that define kernels or their helpers."""
    sources = {path: path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))}
    return {path: text for path, text in sources.items() if b"@kernel" in text or b"@inline" in text}


@cache
def cache_folder() -> Path | None:
    """The first usable of NUMBA_CACHE_DIR, the user's cache and a private temporary folder."""
    target = (numba.config.CPU_NAME, numba.config.CPU_FEATURES, llvm.get_host_cpu_features().flatten())
    digest = hashlib.sha256(repr((target, numba.config.BOUNDSCHECK, sys.version)).encode())
    for text in kernel_sources().values():
        digest.update(text)
    name = f"{__version__}-numba{numba.__version__}-{llvm.get_host_cpu_name()}-{digest.hexdigest()[:16]}"
    for root in _roots():
        with suppress(OSError):
            (root / name).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root / name).close()
            return root / name
    return None


def _roots() -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "mva")
    with suppress(RuntimeError):  # no home
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mva")
    with suppress(OSError):
        private = Path(tempfile.gettempdir(), f"mva-{os.getuid()}")
        private.mkdir(mode=0o700, exist_ok=True)
        # Entries are pickles: never load from a folder that someone else can write to.
        status = private.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield private
