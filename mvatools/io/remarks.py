"""Python warnings from the libraries that parse files, which users should never see."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_filters = threading.RLock()  # they are global, and inputs are read side by side


@contextmanager
def muted(modules: str, *, fatal: str | None = None) -> Iterator[None]:
    """Drop the warnings of these modules, but raise those whose text matches `fatal`."""
    with _filters, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=modules)
        if fatal:
            warnings.filterwarnings("error", fatal, module=modules)
        yield
