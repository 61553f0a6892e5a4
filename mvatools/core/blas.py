"""Keeping BLAS on one thread while a method iterates: its threads change the order of its sums."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_lock, _limits, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Also a decorator. The limit is the whole process's, so the last caller to leave lifts it."""
    global _users
    with _lock:
        # The command line sets these before NumPy loads.
        if (
            not _users
            and not os.environ.get("OPENBLAS_NUM_THREADS") == os.environ.get("MKL_NUM_THREADS") == "1"
        ):
            from threadpoolctl import threadpool_limits

            _limits.enter_context(threadpool_limits(1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limits.close()
