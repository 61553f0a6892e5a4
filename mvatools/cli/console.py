"""Standard error: warnings, notes and progress."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mvatools.core.messages import Item, Listener


def say(text: str) -> None:
    """One line, with control characters (from a file's name, perhaps) made visible."""
    print("".join(each if each.isprintable() else repr(each)[1:-1] for each in text), file=sys.stderr)


class Console(Listener):
    def __init__(self, command: str, *, quiet: bool) -> None:
        self.warnings: list[str] = []
        self._prefix, self._quiet = f"mva {command}:", quiet
        self._bars: Any = None
        self.last_error = ""

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            say(f"{self._prefix} warning: {text}")

    def error(self, text: str) -> None:
        self.close()
        self.last_error = text
        say(f"{self._prefix} error: {text}")

    def note(self, text: str) -> None:
        if not self._quiet:
            say(f"{self._prefix} {text}")

    def track(self, items: Sequence[Item], description: str) -> Iterable[Item]:
        if self._quiet or len(items) < 2 or not sys.stderr.isatty():
            return items
        return self._tracked(items, description)

    def _tracked(self, items: Sequence[Item], description: str) -> Iterator[Item]:
        if self._bars is None:
            import rich.console
            import rich.progress

            terminal = rich.console.Console(stderr=True)
            self._bars = rich.progress.Progress(console=terminal, transient=True, redirect_stdout=False)
            self._bars.start()
        bars = self._bars
        task = bars.add_task(description, total=len(items))
        try:
            for item in items:
                yield item
                bars.advance(task)
        finally:
            bars.remove_task(task)

    def close(self) -> None:
        if self._bars is not None:
            self._bars.stop()
            self._bars = None
