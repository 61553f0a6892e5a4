"""The one decorator through which loops are compiled.

A kernel's annotations are its only signature. Kernels release the GIL and run on mva's own threads,
so they are safe after a fork and from several threads at once.
"""

import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import numba
import numpy as np
from numba.core import event

from mvatools.core.grid import Array
from mvatools.core.messages import note, track
from mvatools.core.threads import map_threads, thread_count
from mvatools.kernels.cache import PACKAGE, cache_folder, kernel_sources

# C-contiguous arrays, by element type (float32, float64, int32, int64, uint16, bool) and dimension.
F1 = Annotated[Array, numba.float32[::1]]
F2 = Annotated[Array, numba.float32[:, ::1]]
F3 = Annotated[Array, numba.float32[:, :, ::1]]
F4 = Annotated[Array, numba.float32[:, :, :, ::1]]
D1 = Annotated[Array, numba.float64[::1]]
D2 = Annotated[Array, numba.float64[:, ::1]]
D3 = Annotated[Array, numba.float64[:, :, ::1]]
I1 = Annotated[Array, numba.int32[::1]]
I2 = Annotated[Array, numba.int32[:, ::1]]
I3 = Annotated[Array, numba.int32[:, :, ::1]]
L1 = Annotated[Array, numba.int64[::1]]
L2 = Annotated[Array, numba.int64[:, ::1]]
U2 = Annotated[Array, numba.uint16[:, ::1]]
B3 = Annotated[Array, numba.boolean[:, :, ::1]]
Single = Annotated[float, numba.float32]

# Casts for use in kernels. A bare literal would widen float32 sums, and a signed index is tested
# for wrap-around; either stops LLVM from vectorising the loop.
f32: Any = np.float32
unsigned: Any = np.uint64

_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}
# Fused multiply-add only: NaN tests must work, and sums must keep their order.
_FLAGS = {"nogil": True, "fastmath": {"contract", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_SMALL_ARRAY = 20_000
_PARTS_PER_THREAD = 4
_compiling = threading.RLock()
_kernels: list["Kernel"] = []


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a helper that kernels call."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_FLAGS)


class _Announcer(event.Listener):
    announced = False

    def on_start(self, _: Any) -> None:
        if not _Announcer.announced:
            _Announcer.announced = True
            note("Compiling for this machine, once. 'mva warmup' does it for all commands.")

    def on_end(self, _: Any) -> None:
        pass


class Kernel:
    """A loop over units of work `start` to `stop`, its first two parameters, compiled on first use.

    Calling it with a count of units spreads them over the threads. Units must write to separate
    elements, and a sum is kept per unit, so that the result is the same at any thread count.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self._compiled: Callable[..., None] | None = None
        _kernels.append(self)

    def __call__(self, units: int, *arguments: Any) -> None:
        compiled = self._compiled or self.compile()
        threads = thread_count()
        if threads == 1 or max(getattr(argument, "size", 0) for argument in arguments) < _SMALL_ARRAY:
            compiled(0, units, *arguments)
            return
        parts = min(units, threads * _PARTS_PER_THREAD)
        map_threads(
            lambda part: compiled(units * part // parts, units * (part + 1) // parts, *arguments),
            range(parts),
        )

    def compile(self) -> Callable[..., None]:
        with _compiling, event.install_listener("numba:compile", _Announcer()):
            if self._compiled is None:
                self._compiled = self._cached() or self._jit(cache=False)
            return self._compiled

    def _cached(self) -> Callable[..., None] | None:
        folder = cache_folder()
        if folder is None:
            return None
        for _ in range(2):
            previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
            try:
                return self._jit(cache=True)
            except OSError:  # full, or taken away
                return None
            except Exception:  # a damaged entry can raise anything: drop it and compile again
                module = self.function.__module__.rpartition(".")[2]
                for entry in folder.glob(f"*/{module}.{self.function.__name__}-*"):
                    with suppress(OSError):
                        entry.unlink()
            finally:
                numba.config.CACHE_DIR = previous
        return None

    def _jit(self, *, cache: bool) -> Callable[..., None]:
        hints = [parameter.annotation for parameter in inspect.signature(self.function).parameters.values()]
        signature = numba.void(*[_SCALARS.get(hint) or hint.__metadata__[0] for hint in hints])
        return numba.njit(signature, cache=cache, **_FLAGS)(self.function)


def kernel(function: Callable[..., None]) -> Kernel:
    """Use as `@kernel` on a function `(start: int, stop: int, ...) -> None`."""
    return Kernel(function)


def warmup() -> Path | None:
    """Compile every kernel. Return the folder that keeps them, or None if nowhere is writable."""
    for source in kernel_sources():
        import_module(".".join(source.relative_to(PACKAGE.parent).with_suffix("").parts))
    for each in track(_kernels, "Compiling"):
        each.compile()
    return cache_folder()
