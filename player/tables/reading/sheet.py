"""A table of any format, with its column names read but their types not yet inferred."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from copac.common import limits
from copac.common.arrays import Array
from copac.common.data.cells import Cells, find_name, normalize_text
from copac.common.data.dictionary import Declared, Dictionary
from copac.common.errors import InputError
from copac.common.phrases import listed
from copac.player.tables.reading.notes import Note
from copac.player.tables.reading.value_labels import ValueLabels
from copac.player.tables.reading.values import spell

Raw: TypeAlias = Sequence[str] | Array  # cells as spelled, or numbers with NaN for empty cells
Block: TypeAlias = tuple[Sequence[int], Sequence[Raw]]  # row numbers, and each column's cells


@dataclass
class Sheet:
    """An opened table. Columns are known by their index, and the rows can be read once."""

    names: list[str]  # empty where the header has a gap
    blocks: Iterator[Block]
    headed: bool = True  # without a header, a column's name is its position from 1
    head: Sequence[Sequence[str]] = ()  # the first rows of data, if they are spelled out
    notes: list[Note] = field(default_factory=list)  # what was skipped or could not be read
    may_have_totals: bool = False  # it was laid out for people, or may come from such a file
    # What a typed format declares about its columns.
    strings: Collection[int] = ()
    durations: Collection[int] = ()  # their cells are hours
    value_labels: dict[int, ValueLabels] = field(default_factory=dict)
    declared: dict[int, Declared] = field(default_factory=dict)  # the dictionary's entries
    # `read` fills these in.
    numeric: set[int] = field(default_factory=set)  # plain numbers, which text may parse in bulk
    codes: dict[int, Cells] = field(default_factory=dict)  # labelled columns, without the labels

    def __post_init__(self) -> None:
        check_width(len(self.names))
        self.written = list(self.names)  # the names before the dictionary's

    def declare(self, dictionary: Dictionary) -> None:
        """Gives the columns their entries, and the names that those have."""
        for name, entry in dictionary.items():
            for alias in (name, *entry.names):
                places = self.places(alias)
                for j in places:
                    self.names[j] = name
                    self.declared[j] = entry
                if places:
                    break

    def titles(self) -> list[str]:
        """Returns a distinct name for each column: the second `Complete?` is `Complete? (2)`."""
        seen: Counter[str] = Counter()
        titles = []
        for j, given in enumerate(self.names):
            name = given or f"Unnamed: {j}"
            title = name
            while seen[normalize_text(title)]:
                seen[normalize_text(name)] += 1
                title = f"{name} ({seen[normalize_text(name)]})"
            seen[normalize_text(title)] += 1
            titles.append(title)
        return titles

    def places(self, name: str) -> list[int]:
        """Returns the columns that have this name in the dictionary or the file, or this title."""
        found = {*find_name(name, self.names), *find_name(name, self.written)}
        if not found and name.endswith(")"):
            return find_name(name, self.titles())
        return sorted(found)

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
    if columns > limits.COLUMNS + 1:  # one more may be the label
        raise InputError(f"it has {columns} columns; the limit is {limits.COLUMNS}")


def spelled(cells: Raw) -> Sequence[str]:
    """Returns cells as text, and spells each distinct number only once."""
    if not isinstance(cells, np.ndarray):
        return cells
    values, places = np.unique(cells, return_inverse=True)
    words = np.array([spell(value) for value in values.tolist()], object)
    words[np.isnan(values)] = ""
    return list(words[places])
