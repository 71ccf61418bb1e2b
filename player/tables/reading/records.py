"""Reads the result of a database's query, whose cells are Python objects of their own types."""

from collections.abc import Iterator, Sequence
from datetime import time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any

import numpy as np

from copac.player.tables.database import Records
from copac.player.tables.reading.sheet import Block, Raw, Sheet
from copac.player.tables.reading.values import spell

WHOLE_IN_DOUBLE = 2**53  # from here up, double precision would merge whole numbers, such as ids
HOUR = timedelta(hours=1)


def records_sheet(names: Sequence[str], results: Iterator[Records]) -> Sheet:
    """Makes a sheet whose `strings` and `durations` are complete once its rows have been read.

    Drivers have no common way to give a column's type, and in SQLite each cell has its own.
    """
    strings: set[int] = set()
    durations: set[int] = set()

    def blocks() -> Iterator[Block]:
        first = 1
        for records in results:
            columns = []
            for j, cells in enumerate(zip(*records, strict=True)):
                types = set(map(type, cells)) - {NoneType}
                if str in types:
                    strings.add(j)
                if types & {time, timedelta}:
                    durations.add(j)
                columns.append(raw_cells(cells, types))
            yield range(first, first + len(records)), columns
            first += len(records)

    return Sheet([name.strip() for name in names], blocks(), strings=strings, durations=durations)


def raw_cells(cells: Sequence[Any], types: set[type]) -> Raw:
    """Returns numbers as an array, times and intervals as hours, and anything else as text."""
    if types <= {int, float, Decimal}:
        numbers = np.array(cells, float)  # NULL becomes NaN
        if types == {float} or not (np.abs(numbers) >= WHOLE_IN_DOUBLE).any():
            return numbers
    elif types <= {time, timedelta}:
        return np.array([np.nan if cell is None else hours(cell) for cell in cells])
    elif types == {str}:
        return [cell or "" for cell in cells]
    return [as_text(cell) for cell in cells]


def hours(cell: time | timedelta) -> float:
    """Returns an interval's length, or the time since midnight on the cell's own clock."""
    if isinstance(cell, timedelta):
        return cell / HOUR
    seconds = 3600 * cell.hour + 60 * cell.minute + cell.second
    return timedelta(seconds=seconds, microseconds=cell.microsecond) / HOUR


def as_text(cell: Any) -> str:
    if cell is None:
        return ""
    if isinstance(cell, bytes | memoryview):
        return f"0x{cell.hex()}"
    return spell(cell)
