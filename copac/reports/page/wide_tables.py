"""Splits a table of many columns into blocks, each of which fits across a sheet of paper.

A browser cuts off what is wider than the sheet, and CSS cannot carry columns over to the next one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from copac.reports.baseline import Cell


@dataclass(frozen=True)
class Widths:
    """Widths in digits, which go with the sizes in `study.css`."""

    sheet: int = 72  # A4, less its margins and the lines' headings
    phone: int = 38  # 360 pixels, less the same
    narrowest: int = 9  # of a column whose cells wrap
    letter: float = 0.85  # of a heading, whose type is smaller
    widest_heading: int = 24  # a longer one wraps
    gap: int = 2  # between columns


WIDTHS = Widths()


@dataclass(frozen=True)
class Block:
    columns: list[int]
    fits_phone: bool


def group_headings(by: str | None, groups: Iterable[str]) -> list[list[str]]:
    """Returns the headings of all rows and of each group, in the parts that must not wrap."""
    return [["All"], *([f"{by} =", group] for group in groups)]


def column_blocks(headings: Sequence[Sequence[str]], rows: Sequence[Sequence[Cell]]) -> list[Block]:
    """Deals the columns into blocks, in order.

    A cell may wrap between its words, and a heading between the parts that it is given in.
    """
    widths = [_width(heading, [row[i] for row in rows]) for i, heading in enumerate(headings)]

    def total(columns: list[int]) -> int:
        return sum(widths[column] for column in columns)

    blocks: list[list[int]] = []
    for column in range(len(headings)):
        if blocks and total([*blocks[-1], column]) <= WIDTHS.sheet:
            blocks[-1].append(column)
        else:
            blocks.append([column])
    if len(blocks) > 1 and len(blocks[-1]) == 1 and len(blocks[-2]) > 2:
        blocks[-1].insert(0, blocks[-2].pop())  # a column alone, such as the SMD, has no meaning
    return [Block(columns, fits_phone=total(columns) <= WIDTHS.phone) for columns in blocks]


def _width(heading: Sequence[str], cells: Sequence[Cell]) -> int:
    parts = [min(round(WIDTHS.letter * cell_len(part)), WIDTHS.widest_heading) for part in heading]
    texts = [f"{cell.text} {cell.margin}".strip() for cell in cells]
    words = [len(word) for text in texts for word in text.split()]
    narrowest = min(WIDTHS.narrowest, max(map(len, texts), default=0))
    return max(narrowest, *parts, *words) + WIDTHS.gap
