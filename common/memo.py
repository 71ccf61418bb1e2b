"""A place for each algorithm's own state."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Memo:
    def __init__(self) -> None:
        self._kept: dict[object, Any] = {}

    def state(self, make: Callable[[Self], T]) -> T:
        """The one `make(self)` of this job, built when first asked for."""
        if make not in self._kept:
            self._kept[make] = make(self)
        kept: T = self._kept[make]
        return kept

    def forget(self, make: Callable[[Self], object]) -> None:
        self._kept.pop(make, None)
