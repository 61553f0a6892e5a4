"""Workers to run tasks on: this machine's, a batch queue's, or a running Dask scheduler's."""

import asyncio
import ipaddress
import itertools
import logging
import os
import shlex
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mvatools.core import options
from mvatools.core.allowance import memory_allowance
from mvatools.core.errors import InputError, check_range
from mvatools.core.messages import note
from mvatools.core.threads import LIBRARY_THREADS, allowed_threads

MAX_JOBS = 10_000
_QUEUES = {
    "slurm": ("SLURMCluster", "sbatch"),
    "pbs": ("PBSCluster", "qsub"),
    "sge": ("SGECluster", "qsub"),
    "lsf": ("LSFCluster", "bsub"),
}
_BYTES_A_WORKER = 1.5 * 2**30
_POLL_SECONDS, _PATIENCE_SECONDS = 2, 60
_SETTINGS = {
    "distributed.comm.timeouts.connect": "20s",
    "distributed.scheduler.allowed-failures": 2,
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.worker-ttl": None,
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    # Dask's own value hands every freed array back to the system, to be faulted in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
}


@dataclass(frozen=True)
class Cluster:
    """`kind` is 'local', a queueing system, or a scheduler's address. The last six are for queues."""

    kind: str = "local"
    jobs: int | None = None
    threads: int | None = None  # of each job
    queue: str | None = None
    account: str | None = None
    memory_gb: float = options.JOB_MEMORY_GB
    walltime: str = options.JOB_WALLTIME
    interface: str | None = None
    directives: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_range("--jobs", self.jobs, 1, MAX_JOBS)
        check_range("--memory", self.memory_gb, 0.5, 1e5)
        if self.kind not in _QUEUES and (self.queue or self.account or self.interface or self.directives):
            raise InputError(
                "--queue, --account, --interface and --directive are for --cluster slurm, pbs, sge or lsf."
            )
        if self.kind in ("local", *_QUEUES):
            return
        address = urlsplit(self.kind if "://" in self.kind else f"tcp://{self.kind}")
        if ":" not in address.netloc or address.scheme not in ("tcp", "tls"):
            raise InputError(
                f"--cluster is {self.kind!r}; use local, {', '.join(_QUEUES)} or tls://HOST:PORT."
            )
        if address.scheme != "tls" and not _is_loopback(address.hostname or ""):
            raise InputError(
                "A scheduler on another machine must use TLS: give its address as tls://HOST:PORT."
            )


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Workers:
    """Open workers. Each should give its task `threads`, or what it is allowed if that is None."""

    def __init__(
        self, client: Any, jobs: int | None, threads: int | None, revive: Callable[[int], None]
    ) -> None:
        self._client, self._jobs, self.threads, self._revive = client, jobs, threads, revive

    def run(
        self, function: Callable[..., Any], tasks: Iterable[tuple[Any, ...]]
    ) -> Iterator[tuple[int, Any]]:
        """Yield each task's number and result as it ends; None if it killed three workers.

        No more tasks are handed over than can run, so memory stays flat, and none dies behind another.
        """
        from distributed import KilledWorker, wait

        queue, done = enumerate(tasks), 0
        running: dict[Any, int] = {}
        while True:
            workers = len(self._client.nthreads())
            for number, task in itertools.islice(
                queue, max(min(workers or 1, self._jobs or MAX_JOBS) - len(running), 0)
            ):
                running[self._client.submit(function, *task, pure=False)] = number
            if not running:
                return
            try:
                finished = wait(list(running), _POLL_SECONDS, "FIRST_COMPLETED").done
            except TimeoutError:
                if not workers:
                    self._revive(done)
                continue
            for future in finished:
                result, done = None, done + 1
                with suppress(KilledWorker):
                    result = future.result()
                yield running.pop(future), result


@contextmanager
def open_workers(cluster: Cluster, tasks: int) -> Iterator[Workers]:
    try:
        import cryptography  # noqa: F401
        import dask
        from distributed import Client, LocalCluster
    except ImportError as error:
        raise InputError(f"This needs {error.name}: pip install '.[cluster]' in mva's folder.") from error
    with ExitStack() as stack:
        stack.callback(_restore_environment, dict(os.environ))
        stack.enter_context(dask.config.set(_SETTINGS))
        stack.enter_context(_quiet_logs())
        jobs, threads, revive = cluster.jobs, cluster.threads, _wait_a_while()
        try:
            if cluster.kind == "local":
                cores = allowed_threads()
                jobs = min(
                    jobs or max(min(cores // (threads or 1), int(memory_allowance() / _BYTES_A_WORKER)), 1),
                    tasks,
                )
                threads = threads or max(cores // jobs, 1)
                # TLS even on loopback, where other users of the machine could otherwise run code as this one.
                settings = {
                    "host": "127.0.0.1",
                    "dashboard_address": "127.0.0.1:0",
                    "security": True,
                    "protocol": "tls",
                }
                scheduler = stack.enter_context(
                    LocalCluster(
                        n_workers=jobs,
                        threads_per_worker=1,
                        memory_limit=None,
                        scheduler_port=0,
                        scheduler_kwargs={"dashboard": False},
                        silence_logs=logging.CRITICAL,
                        env=dict.fromkeys(LIBRARY_THREADS, "1"),
                        **settings,
                    )
                )
            elif cluster.kind in _QUEUES:
                jobs = min(jobs or options.QUEUE_JOBS, tasks)
                scheduler, revive = stack.enter_context(_queue(cluster, jobs))
            else:
                scheduler = cluster.kind
            client = stack.enter_context(Client(scheduler))
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            detail = " ".join(str(error.__cause__ or error).split())[-400:]
            detail += " A script that calls batch needs `if __name__ == '__main__'`." * ("Nanny" in detail)
            raise InputError(f"Cannot use the cluster {cluster.kind}: {detail}") from error
        yield Workers(client, jobs, threads, revive)


def _restore_environment(saved: dict[str, str]) -> None:
    """Dask sets its workers' thread limits in this process too, where they would seem to be in force."""
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update(saved)


@contextmanager
def _quiet_logs() -> Iterator[None]:
    """Dask's account of workers coming and going would bury the subjects' own messages."""
    loggers = [logging.getLogger(name) for name in ("distributed", "tornado.application", "asyncio")]
    levels = [each.level for each in loggers]
    try:
        for each in loggers:
            each.setLevel(logging.CRITICAL)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="distributed|dask_jobqueue")
            yield
    finally:
        for each, level in zip(loggers, levels):
            each.setLevel(level)


def _wait_a_while() -> Callable[[int], None]:
    since: dict[int, float] = {}

    def revive(done: int) -> None:
        if time.monotonic() - since.setdefault(done, time.monotonic()) > _PATIENCE_SECONDS:
            raise InputError(
                f"The cluster has had no worker for {_PATIENCE_SECONDS} s. Start some, and run this again."
            )

    return revive


@contextmanager
def _queue(cluster: Cluster, jobs: int) -> Iterator[tuple[Any, Callable[[int], None]]]:
    """Keys, logs and a mark from each job that has ended go in a private folder, which the nodes must see."""
    name, program = _QUEUES[cluster.kind]
    if not shutil.which(program):
        raise InputError(f"--cluster {cluster.kind} submits jobs with {program}, which is not on the PATH.")
    try:
        import dask_jobqueue
    except ImportError as error:
        raise InputError("This needs dask-jobqueue: pip install '.[cluster]' in mva's folder.") from error
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mva", "jobs")
    root.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=root))
    given = {"queue": cluster.queue, "interface": cluster.interface}
    given["project" if cluster.kind in ("sge", "lsf") else "account"] = cluster.account
    hours, minutes, *_ = [*cluster.walltime.split(":"), "00"]
    scheduler = getattr(dask_jobqueue, name)(
        job_name="mva",
        cores=cluster.threads or 1,
        processes=1,
        memory=f"{cluster.memory_gb}GiB",
        walltime=f"{hours}:{minutes}" + ":00" * (cluster.kind != "lsf"),
        security=True,
        protocol="tls://",
        shared_temp_directory=str(folder),
        log_directory=str(folder),
        job_extra_directives=list(cluster.directives),
        job_script_prologue=[
            f"trap {shlex.quote(f'mktemp {shlex.quote(str(folder))}/ended.XXXXXX')} EXIT",
            "trap exit TERM",
            *(f"export {each}=1" for each in LIBRARY_THREADS),
            "export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'",
        ],
        worker_extra_args=[
            "--nthreads",
            "1",
            "--memory-limit",
            "0",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ],
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **{key: value for key, value in given.items() if value},
    )
    submitted, done_then = 0, -1

    async def submit() -> None:
        """Awaited on the cluster's own loop, where a refused job raises an error."""
        for count in (0, jobs):
            scheduler.scale(count)
            await scheduler
        await asyncio.gather(*scheduler.workers.values())

    def revive(done: int) -> None:
        """Submit jobs at the start, and again when all have ended, unless they got nothing done."""
        nonlocal submitted, done_then
        if len(list(folder.glob("ended.*"))) < submitted:
            return
        if done == done_then:
            logs = "".join(each.read_text(errors="replace") for each in sorted(folder.glob("*.e*")))
            raise InputError(
                f"The {cluster.kind} jobs ended without finishing a subject; check --walltime, --memory and "
                f"--interface. Their logs end: {' '.join(logs.split())[-600:]}"
            )
        try:
            scheduler.sync(submit)
        except RuntimeError as error:
            raise InputError(
                f"{program} refused the job: {' '.join(str(error).rpartition('stderr:')[2].split())}"
            ) from error
        note(f"Waiting for {jobs} {cluster.kind} jobs to start.")
        submitted, done_then = submitted + jobs, done

    try:
        revive(0)
        yield scheduler, revive
    finally:
        with suppress(Exception):  # a job that was never accepted cannot be cancelled
            scheduler.close()
        shutil.rmtree(folder, ignore_errors=True)
