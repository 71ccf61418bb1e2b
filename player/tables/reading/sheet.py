"""A table of any format, with its column names read but their types not yet inferred."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from copac.common import limits
from copac.common.arrays import Array
from copac.common.data.dictionary import Declared, Dictionary
from copac.common.data.table import find_name, normalize_text
from copac.common.errors import InputError
from copac.common.phrases import listed
from copac.player.tables.reading.notes import Note

Raw: TypeAlias = Sequence[str] | Array  # cells as spelled, or an array of numbers
Block: TypeAlias = tuple[Sequence[int], Sequence[Raw]]  # row numbers, and each column's cells


@dataclass
class Sheet:
    names: list[str]  # empty where the header has a gap
    blocks: Iterator[Block]
    headed: bool = True  # without a header, a column's name is its position from 1
    head: Sequence[Sequence[str]] = ()  # the first rows of data, if they are spelled out
    notes: list[Note] = field(default_factory=list)  # what was skipped or could not be read
    strings: Collection[int] = ()  # the columns that a typed format declares to be text
    numeric: set[int] = field(default_factory=set)  # columns that have proved to be plain numbers
    declared: dict[int, Declared] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_width(len(self.names))
        self.written = list(self.names)

    def declare(self, dictionary: Dictionary) -> None:
        """Gives the columns their entries, and the names that those have."""
        for name, entry in dictionary.items():
            found = (self.places(alias) for alias in (name, *entry.names))
            for j in next(filter(None, found), []):
                self.names[j], self.declared[j] = name, entry

    def titles(self) -> list[str]:
        """Returns a distinct name for each column: the second `Complete?` is `Complete? (2)`."""
        seen: Counter[str] = Counter()
        titles = []
        for j, name in enumerate(self.names):
            title = name = name or f"Unnamed: {j}"
            while seen[normalize_text(title)]:
                seen[normalize_text(name)] += 1
                title = f"{name} ({seen[normalize_text(name)]})"
            seen[normalize_text(title)] += 1
            titles.append(title)
        return titles

    def places(self, name: str) -> list[int]:
        """Returns the columns that have this name in the dictionary or the file, or this title."""
        found = {*find_name(name, self.names), *find_name(name, self.written)}
        return sorted(found) or (find_name(name, self.titles()) if name.endswith(")") else [])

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


def check_width(columns: int) -> None:
    if columns > limits.COLUMNS + 1:
        raise InputError(f"it has {columns} columns; the limit is {limits.COLUMNS}")
