"""Decoding with GDCM in processes of its own.

On a damaged stream GDCM may end its process, or return wrong pixels and only print a complaint.
"""

import os
import pickle
import re
import subprocess
import sys
import tempfile
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

# A few spare bytes before a marker are common in sound files.
_COMPLAINT = re.compile(rb"Corrupt JPEG data: (?!\d extraneous)|Premature end|Unsupported marker")


class Decoders(ExitStack):
    """Starts a process for each thread that needs one, and ends them on leaving the block."""

    def __init__(self) -> None:
        super().__init__()
        self._idle: list[Any] = []

    def pixels(self, path: Path) -> Any:
        """All of a file's frames. Raises if they are damaged."""
        try:
            worker = self._idle.pop()
        except IndexError:
            pipes: dict[str, Any] = {
                "stdin": subprocess.PIPE,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.DEVNULL,
            }
            worker = self.enter_context(subprocess.Popen([sys.executable, "-P", __file__], **pipes))
            self.callback(worker.kill)
        pickle.dump(os.fspath(path), worker.stdin)
        worker.stdin.flush()
        found = pickle.load(worker.stdout)
        self._idle.append(worker)
        return found


def _serve() -> None:
    """Answer each path with its pixels, and stop at the first sign of damage."""
    import pydicom

    warnings.simplefilter("ignore")
    with open(os.dup(1), "wb") as answers, tempfile.TemporaryFile(buffering=0) as said, suppress(EOFError):
        for stream in (1, 2):
            os.dup2(said.fileno(), stream)
        while True:
            dataset, start = pydicom.dcmread(pickle.load(sys.stdin.buffer), force=True), said.tell()
            pixels = pydicom.pixels.pixel_array(dataset, decoding_plugin="gdcm")
            said.seek(start)
            if _COMPLAINT.search(said.read()):
                return
            pickle.dump(pixels, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()


if __name__ == "__main__":
    _serve()
