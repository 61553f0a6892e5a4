"""How many threads a job may use, and the pool that runs them."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from mvatools.core.allowance import CGROUPS, MEMBERSHIP, cgroup_folders
from mvatools.core.errors import InputError, check_range

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 1024
# Slurm, SGE, PBS (two spellings) and LSF.
_SCHEDULER_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",
    "NCPUS",
    "PBS_NUM_PPN",
    "LSB_DJOB_NUMPROC",
)
# mva runs its own threads; the libraries' pools would only compete with them.
LIBRARY_THREADS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)
_chosen: int | None = None


def set_threads(count: int | None) -> None:
    """Use `count` threads from now on. None restores the default: MVA_THREADS, else what is allowed."""
    global _chosen
    check_range("threads", count, 1, MAX_THREADS)
    _chosen = count


def thread_count() -> int:
    if _chosen is not None:
        return _chosen
    setting = os.environ.get("MVA_THREADS", "").strip()
    if not setting:
        return _allowed_once()
    if not setting.isdecimal() or not 1 <= int(setting) <= MAX_THREADS:
        raise InputError(f"MVA_THREADS is {setting!r}; set it to a whole number from 1 to {MAX_THREADS}.")
    return int(setting)


def chosen_threads() -> int | None:
    """The count, if the user set one."""
    return thread_count() if _chosen or os.environ.get("MVA_THREADS", "").strip() else None


def allowed_threads() -> int:
    """The least of the CPU affinity, the cgroup quota and the scheduler's grant."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    grants = [int(value) for name in _SCHEDULER_VARIABLES if (value := os.environ.get(name, "")).isdecimal()]
    return max(1, min([cores, *grants, *cgroup_quotas()]))


_allowed_once = cache(allowed_threads)


def cgroup_quotas(root: Path = CGROUPS, membership: Path = MEMBERSHIP) -> Iterator[int]:
    """Yield the CPU quota of this process's cgroup and of each one above it."""
    for folder in cgroup_folders(root, membership):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such controller, or no limit
                quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process, because threads do not survive a fork."""
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="mva")


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Call `function` on each item, on the allowed threads, and return the results in order."""
    results: list[Any] = [None] * len(items)
    queue = iter(range(len(items)))

    def work() -> None:
        try:
            for index in queue:
                results[index] = function(items[index])
        finally:
            for _ in queue:  # after an error, leave the other threads nothing to start
                pass

    extra = min(thread_count(), len(items)) - 1
    helpers = [_pool(os.getpid()).submit(copy_context().run, work) for _ in range(extra)]
    try:
        work()
    finally:
        wait(helpers)
    for helper in helpers:
        helper.result()
    return results


def together(*tasks: Callable[[], Any]) -> list[Any]:
    """Run unlike tasks on the allowed threads, and return their results in order."""
    return map_threads(lambda task: task(), tasks)
