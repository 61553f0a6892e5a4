"""The two ways in which a job ends badly, and the checks on plain values."""

import math
from typing import Any, get_args


class InputError(ValueError):
    """Bad usage or input. The message names the cause and the remedy."""


class ResultError(RuntimeError):
    """A result failed its own check. `result` holds it, if there is one to look at."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class MvaWarning(UserWarning):
    """The job went on, but the user should know this."""


def check_choice(name: str, value: object, choices: Any) -> None:
    """Refuse a value that the Literal type `choices` does not list."""
    if value not in get_args(choices):
        raise InputError(f"{name} is {value!r}; use one of {', '.join(map(str, get_args(choices)))}.")


def check_range(name: str, value: float | None, low: float, high: float = math.inf) -> None:
    """Refuse NaN, infinity and a value outside [low, high]. None passes."""
    if value is not None and not (math.isfinite(value) and low <= value <= high):
        span = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise InputError(f"{name} is {value:g}; it must be a number {span}.")


def check_positive(name: str, value: float | None) -> None:
    if value is not None and not (math.isfinite(value) and value > 0):
        raise InputError(f"{name} is {value:g}; it must be a number above 0.")
