"""batch, table and qc."""

import os
import shlex
from typing import Annotated

import typer

import mvatools
from mvatools.cli import clusters
from mvatools.cli.arguments import Reads, Source, Target, Writes
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.messages import warn

FAMILY = "Cohorts"


def _spare_reports(run: Run) -> None:
    from mvatools.cohort.reports import check_not_gathered

    check_not_gathered(run.report_path or "")


@command("batch", FAMILY, "mva batch pipeline.toml --subjects subjects.csv", draws=False, analyses=False)
def batch(
    run: Run,
    pipeline: Annotated[
        Source, Reads("A TOML file of steps, with a {placeholder} for each column.", preload=False)
    ],
    subjects: Annotated[
        Source | None, Reads("A table with a row for each.", ("--subjects",), preload=False)
    ] = None,
    bids: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Take the subjects from a BIDS data set.")
    ] = None,
    cluster: Annotated[str, clusters.KIND] = "local",
    jobs: clusters.Jobs = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the plan, and print its command lines.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Run the steps that are up to date too.")] = False,
    queue: clusters.Queue = None,
    account: clusters.Account = None,
    memory: clusters.Memory = options.JOB_MEMORY_GB,
    walltime: clusters.Walltime = options.JOB_WALLTIME,
    interface: clusters.Interface = None,
    directive: clusters.Directive = None,
) -> None:
    """Run a pipeline for each subject, on this machine or a cluster, skipping what is up to date.

    --threads is for each subject.
    """
    from mvatools.cli.batching import plan_batch

    workers = clusters.chosen(locals())
    if dry_run:
        plan = plan_batch(pipeline.text, subjects.text if subjects else None, bids)
        run.printed = "".join(
            f"{shlex.join(['mva', *step])}\n" for each in plan.subjects for step in plan.steps(each)
        )
        if missing := [(name, path) for name, path in plan.sources if not os.path.exists(path)]:
            warn(f"{len(missing)} inputs do not exist yet, the first for {missing[0][0]}: {missing[0][1]}")
        run.results = {"subjects": len(plan.subjects), "missing_inputs": len(missing)}
        run.summary = f"{len(plan.subjects)} subjects of {len(plan.pipeline.steps)} steps; nothing was run"
    else:
        result = run.checked(
            mvatools.batch,
            pipeline.text,
            subjects=subjects.text if subjects else None,
            bids=bids,
            cluster=workers,
            force=force,
        )
        run.record(result, "subjects", "steps_run", "steps_skipped", "subjects_warned")
        run.results["failures"] = [{"row": each.row, "step": each.step} for each in result.failures]
        run.summary = (
            f"{result.subjects} subjects: {result.steps_run} steps run, {result.steps_skipped} up to date"
        )
        run.summary += f"; {result.subjects_warned} subjects have warnings, see 'mva qc'" * bool(
            result.subjects_warned
        )
    _spare_reports(run)
    run.private_messages = True  # they name subjects, who may be patients


@command("table", FAMILY, "mva table out -o study.csv", draws=False, analyses=False)
def table(
    run: Run,
    report_files: Annotated[
        list[Source],
        Reads("Reports, or folders to search for them.", preload=False, described=False, metavar="REPORT"),
    ],
    output: Annotated[Target, Writes("table", "CSV or TSV.", suffixes=(".csv", ".tsv"))],
    by_subject: Annotated[
        bool, typer.Option("--by-subject", help="A row for each subject, with the columns of all its steps.")
    ] = False,
    parameters: Annotated[
        bool, typer.Option("--parameters", help="Add the parameters that were used.")
    ] = False,
) -> None:
    """Gather the figures of many reports in one table."""
    _spare_reports(run)
    output.content = found = mvatools.table(
        [each.text for each in report_files], by_subject=by_subject, parameters=parameters
    )
    failed = sum(row["status"] != "ok" for row in found.rows)
    if failed:
        warn(f"{failed} of the rows are failed, stale or incomplete; see the status column.")
    run.results = {"rows": len(found.rows), "columns": len(found.columns), "not_ok": failed}
    run.summary = f"{len(found.rows)} rows of {len(found.columns)} columns"


@command("qc", FAMILY, "mva qc out -o index.html", draws=False, analyses=False)
def qc(
    run: Run,
    folder: Annotated[Source, Reads("A folder to search for reports.", preload=False, described=False)],
    output: Annotated[
        Target, Writes("page", "One HTML file that needs no other.", suffixes=(".html", ".htm"))
    ],
) -> None:
    """Make one page of all subjects' pictures, figures and warnings, with failures and outliers first."""
    _spare_reports(run)
    page = mvatools.qc_page(folder.text)
    output.content = {output.path: page.write}
    run.results = {"subjects": len(page.rows), **page.counts}
    run.summary = ", ".join(f"{count} {status}" for status, count in page.counts.items() if count)
