"""A table of any format, with its column names read but their types not yet inferred."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from copac.common import limits
from copac.common.arrays import Array
from copac.common.data.table import normalize_text
from copac.common.errors import InputError
from copac.common.phrases import listed

Raw: TypeAlias = Sequence[str] | Array  # cells as spelled, or an array of numbers
Block: TypeAlias = tuple[Sequence[int], Sequence[Raw]]  # row numbers, and each column's cells


@dataclass
class Sheet:
    names: list[str]  # empty where the header has a gap
    blocks: Iterator[Block]
    headed: bool = True  # without a header, a column's name is its position from 1
    head: Sequence[Sequence[str]] = ()  # the first rows of data, if they are spelled out
    notes: list[str] = field(default_factory=list)  # what was skipped or could not be read
    strings: Collection[int] = ()  # the columns that a typed format declares to be text
    numeric: set[int] = field(default_factory=set)  # columns that have proved to be plain numbers

    def __post_init__(self) -> None:
        if len(self.names) > limits.COLUMNS + 1:
            raise InputError(f"it has {len(self.names)} columns; the limit is {limits.COLUMNS}")

    def places(self, name: str) -> list[int]:
        return [
            j
            for j, found in enumerate(self.names)
            if found and normalize_text(found) == normalize_text(name)
        ]

    def find(self, name: str, option: str) -> list[int]:
        """Returns the indices of the columns that an option gives, by name or else by position."""
        if places := self.places(name):
            return places
        if name.isdecimal() and len(name) < 9 and 1 <= int(name) <= len(self.names):
            return [int(name) - 1]
        if not self.headed:
            raise InputError(
                f"there is no column {name!r} for {option}: the table has no header, "
                f"so give a position from 1 to {len(self.names)}"
            )
        raise InputError(
            f"there is no column {name!r} for {option}; the columns are {listed(self.names, 30)}"
        )
