"""What a trained model gives, so that one piece of code stores them all."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from mvatools.core.grid import Array


class Trained(ABC):
    """A model that is plain data: facts that JSON can hold, and arrays of numbers."""

    KIND: ClassVar[str]  # names it in the file
    VERSION: ClassVar[int]  # of its format
    MADE_BY: ClassVar[str]  # the command that trains it

    @abstractmethod
    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]: ...

    @classmethod
    @abstractmethod
    def restored(cls, facts: dict[str, Any], arrays: Mapping[str, Array]) -> Self:
        """The model from what `stored` gave. It must refuse arrays that do not fit each other."""
