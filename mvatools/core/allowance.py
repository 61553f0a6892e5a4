"""What the system allows this process: its cgroup's settings, and the memory that it may use."""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from mvatools.core.errors import InputError

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_TRIFLE = 2**24


def cgroup_folders(root: Path, membership: Path) -> Iterator[Path]:
    """The folders of this process's cgroups, of either version, and of each one above them."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        yield from (root / controllers / folder for folder in (group, *group.parents))


def _kilobyte_field(file: str, name: str) -> int:
    with suppress(OSError, IndexError):
        return 1024 * int(Path(file).read_text().partition(f"{name}:")[2].split()[0])
    return 0


@cache
def machine_limits(root: Path = CGROUPS, membership: Path = MEMBERSHIP) -> dict[str, float]:
    """Bytes of memory and swap, by what sets the limit."""

    def least(*files: str) -> float:
        found = [math.inf]
        for folder in cgroup_folders(root, membership):
            for file in files:
                with suppress(OSError, ValueError):  # no such controller, or no limit
                    found.append(int((folder / file).read_text()))
        return min(found)

    swap = _kilobyte_field("/proc/meminfo", "SwapTotal")
    physical = _kilobyte_field("/proc/meminfo", "MemTotal") or math.inf  # macOS adds swap as it is needed
    group = least("memory.max", "memory.limit_in_bytes") + min(swap, least("memory.swap.max"))
    return {"this machine": physical + swap, "the cgroup": min(group, least("memory.memsw.limit_in_bytes"))}


def _slurm_grant() -> float:
    """Other schedulers set a cgroup or an rlimit. To Slurm, 0 means the whole node."""
    node, per_cpu, cpus = (
        int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return (node or per_cpu * cpus) * 2**20 or math.inf


def memory_allowance() -> float:
    """The bytes that this process and its children may use together."""
    return min(*machine_limits().values(), _slurm_grant(), 2**60)


def shortfall(more_bytes: float, *, beside_held: bool = True) -> str | None:
    """In words, the limit that `more_bytes` would pass, on top of what this process holds."""
    if more_bytes < _TRIFLE:
        return None
    limits = [(name, limit, "RssAnon") for name, limit in machine_limits().items()]
    limits.append(("Slurm", _slurm_grant(), "RssAnon"))
    for name, kind, counted in (("-v", resource.RLIMIT_AS, "VmSize"), ("-d", resource.RLIMIT_DATA, "VmData")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append((f"ulimit {name}", limit, counted))
    for name, allowed, counted in sorted(limits, key=lambda each: each[1]):
        needed = more_bytes + beside_held * _kilobyte_field("/proc/self/status", counted)
        if needed > allowed:
            return f"{needed / 2**20:,.0f} MB of memory, and {name} allows {allowed / 2**20:,.0f} MB"
    return None


def check_memory(more_bytes: float, what: str, *, beside_held: bool = True) -> None:
    """Refuse what cannot fit. `more_bytes` is a lower bound, so that nothing that would fit is refused."""
    if problem := shortfall(more_bytes, beside_held=beside_held):
        raise InputError(f"{what} needs at least {problem}. Allow it more, or use a smaller image.")
