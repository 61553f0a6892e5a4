"""Warnings and progress. Methods announce them; the listener decides how they are shown."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from mvatools.core.errors import MvaWarning

Item = TypeVar("Item")


class Listener:
    """The library's behaviour: Python warnings, and otherwise silence."""

    def warn(self, text: str) -> None:
        warnings.warn(text, MvaWarning, stacklevel=4)

    def note(self, text: str) -> None:
        pass

    def track(self, items: Sequence[Item], description: str) -> Iterable[Item]:
        return items


class Collector(Listener):
    """Keeps the warnings of a part of a job, for the caller to pass on."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def warn(self, text: str) -> None:
        self.warnings.append(text)


_DEFAULT = Listener()
_listener = ContextVar("listener", default=_DEFAULT)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def warn(text: str) -> None:
    """Warnings reach the report, so they must not hold a patient's identifiers."""
    _listener.get().warn(text)


def note(text: str) -> None:
    _listener.get().note(text)


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    """Iterate over the steps of a long loop, showing progress."""
    return _listener.get().track(items, description)
