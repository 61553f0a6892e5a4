"""Reports as one table."""

import os
from collections import Counter
from collections.abc import Sequence

from mvatools.cohort.reports import Cell, Entry, gather, grouped
from mvatools.io.loaded import PathLike
from mvatools.io.tables import Table


def table(
    reports: PathLike | Sequence[PathLike], *, by_subject: bool = False, parameters: bool = False
) -> Table:
    """A row for each report among these files and folders or, `by_subject`, for each subject.

    The columns are the reports' results and, on request, their `parameters`.
    """
    entries = gather([reports] if isinstance(reports, str | os.PathLike) else reports)

    def figures(entry: Entry) -> dict[str, Cell]:
        settings = entry.report.parameters.items() if parameters else ()
        return entry.report.figures | {f"parameters.{key}": value for key, value in settings}

    if not by_subject:
        return Table.of(
            [
                (facts := _facts(each))
                | {f"results.{key}" if key in facts else key: value for key, value in figures(each).items()}
                for each in entries
            ]
        )
    subjects, steps = grouped(entries), usual_steps(entries)
    return Table.of(
        [
            {
                "subject": subject,
                "status": subject_status(own, steps),
                "error": " ".join(each.report.error for each in own if each.report.error),
                "warnings": " ".join(text for each in own for text in each.report.warnings),
            }
            | {
                f"{each.step}.{key}": value
                for each in own
                if each.report.status == "ok"
                for key, value in figures(each).items()
            }
            for subject, own in subjects.items()
        ]
    )


def usual_steps(entries: Sequence[Entry]) -> set[str]:
    """Those that at least half of the subjects have."""
    subjects = len({each.subject for each in entries})
    return {step for step, count in Counter(each.step for each in entries).items() if 2 * count >= subjects}


def subject_status(own: Sequence[Entry], steps: set[str]) -> str:
    if statuses := {each.report.status for each in own} - {"ok"}:
        return "stale" if statuses == {"stale"} else "failed"
    return "incomplete" if steps - {each.step for each in own} else "ok"


def _facts(entry: Entry) -> dict[str, Cell]:
    report = entry.report
    return {
        "subject": entry.subject,
        "step": entry.step,
        "report": str(report.path),
        "command": report.command,
        "status": report.status,
        "error": report.error,
        "warnings": " ".join(report.warnings),
        "seconds": report.seconds,
    }
