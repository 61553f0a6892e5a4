"""The options that say where work runs."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import mvatools
from mvatools.core import options
from mvatools.core.threads import chosen_threads

if TYPE_CHECKING:
    from mvatools.cohort.clusters import Cluster


def _for_queues(text: str, metavar: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="For slurm, pbs, sge and lsf")


KIND = typer.Option(metavar="KIND", help="local, slurm, pbs, sge, lsf, or a Dask scheduler's address.")
Jobs = Annotated[
    int | None,
    typer.Option(
        metavar="N", help=f"Subjects at a time. Default: the cores here, or {options.QUEUE_JOBS} in a queue."
    ),
]
Queue = Annotated[str | None, _for_queues("The queue or partition.", "NAME")]
Account = Annotated[str | None, _for_queues("The account or project to charge.", "NAME")]
Memory = Annotated[float, _for_queues("Each job's memory.", "GB")]
Walltime = Annotated[str, _for_queues("Each job's time limit.", "HH:MM")]
Interface = Annotated[str | None, _for_queues("The network interface that the nodes share.", "NAME")]
Directive = Annotated[list[str] | None, _for_queues("A further line for the job script's header.", "TEXT")]


def chosen(given: dict[str, Any]) -> "Cluster":
    """From a command's arguments."""
    kind = given["cluster"] if ":" in given["cluster"] else given["cluster"].lower()
    for_queues = [given[name] for name in ("queue", "account", "memory", "walltime", "interface")]
    return mvatools.Cluster(kind, given["jobs"], chosen_threads(), *for_queues, given["directive"] or ())  # type: ignore[call-arg]
