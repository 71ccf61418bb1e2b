"""Reads a pandas data frame through its methods alone, as pandas is not a dependency."""

from collections.abc import Iterator
from typing import Any

from copac.player.tables.reading.sheet import Block, Sheet
from copac.player.tables.reading.typed import as_raw, spans

TYPED_ROWS = 100  # the first rows, in which a column's strings are looked for


def frame_sheet(frame: Any) -> Sheet:
    columns = [series.to_numpy() for _, series in frame.items()]
    empty = frame.isna().to_numpy()

    def blocks() -> Iterator[Block]:
        for numbers in spans(len(frame), len(columns)):
            rows = slice(numbers.start - 1, numbers.stop - 1)
            yield numbers, [as_raw(cells[rows], empty[rows, j]) for j, cells in enumerate(columns)]

    return Sheet(
        [str(name).strip() for name in frame.columns],
        blocks(),
        may_have_totals=True,
        strings=[j for j, cells in enumerate(columns) if has_strings(cells)],
        durations=[j for j, cells in enumerate(columns) if cells.dtype.kind == "m"],
    )


def has_strings(cells: Any) -> bool:
    return any(isinstance(cell, str) for cell in cells[:TYPED_ROWS])
