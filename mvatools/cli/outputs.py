"""What a run puts out: the files that its targets' contents become, and its table as text."""

import sys
from typing import Any

from mvatools.cli.arguments import Target


def planned_files(targets: dict[str, Target], *, pictures_only: bool) -> list[tuple[str, str, Any]]:
    """The report key, path and writer of each output."""
    from mvatools.io.writing import writers

    planned: list[tuple[str, str, Any]] = []
    for key, target in targets.items():
        path, content = target.path, target.content
        if content is None:
            continue
        if key in ("qc", "picture"):
            planned.append((key, path, lambda stream, it=content: it.save(stream, "PNG", compress_level=3)))
        elif pictures_only:
            continue
        elif callable(content):  # made when its turn comes, so that few are in memory
            planned.append((key, path, lambda stream, at=path, make=content: writers(at, make())[at](stream)))
        else:
            for each, writer in (content if isinstance(content, dict) else writers(path, content)).items():
                role = "" if each == path else "_sidecar" if each.endswith(".json") else "_names"
                planned.append((key + role, each, writer))
    return planned


def aligned(rows: list[list[str]]) -> str:
    """Columns padded for a terminal, and separated by tabs for a program."""
    rows = [["".join(each if each.isprintable() else " " for each in cell) for cell in row] for row in rows]
    if not sys.stdout.isatty():
        return "".join(
            "\t".join(f"'{cell}" if cell[:1] in ("=", "@") else cell for cell in row) + "\n" for row in rows
        )
    widths = [
        max(len(row[column]) for row in rows if len(row) > column) for column in range(max(map(len, rows)))
    ]
    return "".join(
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() + "\n" for row in rows
    )
