"""Clear errors for Python arguments of the wrong kind."""

from mvatools.core.errors import InputError
from mvatools.core.trained import Trained


def check_kind(role: str, value: object, kind: type, reader: str = "read") -> None:
    """`reader` is the function of mvatools that gives a `kind` from a file."""
    if not isinstance(value, kind):
        call = (
            f"read_model(path, mvatools.{kind.__name__})" if issubclass(kind, Trained) else f"{reader}(path)"
        )
        raise InputError(
            f"The {role} is of type {type(value).__name__}, where {kind.__name__} is needed; "
            f"mvatools.{call} gives that."
        )
