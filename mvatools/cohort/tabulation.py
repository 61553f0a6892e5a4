"""Reports as one table."""

import os
from collections.abc import Sequence

from mvatools.cohort.reports import Cell, Entry, gather
from mvatools.io.files import PathLike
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
    steps = {each.step for each in entries}
    subjects: dict[str, list[Entry]] = {}
    for each in entries:
        subjects.setdefault(each.subject, []).append(each)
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


def subject_status(own: Sequence[Entry], steps: set[str]) -> str:
    if any(each.report.status != "ok" for each in own):
        return "failed"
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
