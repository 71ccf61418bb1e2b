"""Skips rows of totals and other summaries, but only those that cannot be a subject's.

A heading such as `Total` or `Mean` proves nothing, as it may be a kind of surgery. A row with one
is skipped in these cases alone:

- Its numbers add up the rows above. This also finds a last row of sums that has no heading.
- It ends the table, under another row that was skipped.
- It shows two of three signs: it ends the table, its heading stands in a column of numbers or
  ids, and it has a number or a gap that no subject has.

The last two need a row with nothing but figures, and a heading that no subject has had.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from copac.common.arrays import Floats
from copac.player.tables.reading.column import ColumnReader
from copac.player.tables.reading.layout import ID_LIKE, Row
from copac.player.tables.reading.marks import marked
from copac.player.tables.reading.notes import Note, note_on_rows
from copac.player.tables.reading.sheet import Block, Sheet, spelled
from copac.player.tables.reading.values import is_no_number, is_value

HEADING = re.compile(
    r"\s*(((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|mean|average|median)|all|overall|count"
    r"|min(imum)?|max(imum)?|avg|sd|st(d|andard)?\.? ?(dev(iation)?)?\.?)( \(n ?= ?\d+\))?:?\s*",
    re.IGNORECASE,
)
SUBTOTAL = " Total"  # as a spreadsheet writes after a group's name
COUNT = re.compile(r"\s*\(?n ?= ?\d+\)?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class SummaryRules:
    """How much evidence it takes to call a row a summary."""

    longest_footer: int = 12  # rows
    telling_digits: int = 3  # a number that agrees with a sum or a mean in so many is no accident
    rows_for_type: int = 3  # rows that show what a column holds
    rows_for_range: int = 10  # rows that show which numbers and gaps subjects have
    rows_of_a_category: int = 5  # a heading that so many kept rows have needs no note


RULES = SummaryRules()


class Heading(NamedTuple):
    """A row's first filled cell, if that is a word such as `Total`."""

    column: int
    word: str


@dataclass(frozen=True)
class RowFigure:
    """A number in a row that may be a summary, and the numbers above it in its column."""

    value: float
    above: Floats  # with NaN for empty cells
    group_start: int  # the first of them that follows the last summary

    @cached_property
    def last_place(self) -> float:
        """The size of its last digit, to which it may have been rounded."""
        exponent = Decimal(repr(self.value)).normalize().as_tuple().exponent
        return min(1.0, 10.0 ** int(exponent))

    def equals(self, statistic: float) -> bool:
        return abs(statistic - self.value) <= max(self.last_place / 2, 1e-6 * abs(self.value))

    @cached_property
    def is_sum(self) -> bool:
        parts = (self.above, self.above[self.group_start :])
        return any(self.equals(float(np.nansum(part))) for part in parts)

    @cached_property
    def is_mean_or_count(self) -> bool:
        filled = self.above[~np.isnan(self.above)]
        return self.value == len(filled) or (len(filled) > 0 and self.equals(float(filled.mean())))

    @cached_property
    def is_foreign(self) -> bool:
        """Whether no subject would have it: it lies far out, or is the column's only fraction."""
        filled = self.above[~np.isnan(self.above)]
        if len(filled) < RULES.rows_for_range or filled.min() == filled.max():
            return False
        low, high = filled.min(), filled.max()
        if max(low - self.value, self.value - high) >= high - low:
            return True
        return self.value % 1 != 0 and not (filled % 1).any()

    @property
    def is_telling(self) -> bool:
        """Whether chance would hardly make it agree with a statistic."""
        is_long = abs(self.value) / self.last_place >= 10 ** (RULES.telling_digits - 1)
        return (is_long and self.value not in self.above) or self.is_foreign


class TotalsFilter:
    """Passes a sheet's rows on to the readers of its columns, less the rows of totals."""

    def __init__(self, sheet: Sheet, readers: Mapping[int, ColumnReader]) -> None:
        self._sheet = sheet
        self._readers = readers
        self._head = [row for row in sheet.head if not any(map(is_heading, row))]
        self._passed = 0  # rows
        self._group_start = 0  # how many had passed at the last summary
        self._last_passed: Block | None = None
        self._kept: Counter[Heading] = Counter()  # the headings of rows that were kept
        self._doubtful: dict[Heading, int] = {}  # where each first stood beside figures alone
        self._totals: list[int] = []
        self._remarks: list[int] = []

    def blocks(self) -> Iterator[Block]:
        """Yields the rows to keep. The readers must be given each block before the next."""
        for block, following in pairwise(chain(self._sheet.blocks, [None])):
            assert block is not None
            yield from self._filter(block, following)

    def notes(self) -> list[Note]:
        rare = [
            row for h, row in self._doubtful.items() if self._kept[h] < RULES.rows_of_a_category
        ]
        rows = {
            "skipped {} of totals": self._totals,
            "skipped {} of plain text": self._remarks,
            "kept {} that may hold totals, but could be a subject's; if not, delete it": rare,
        }
        return [note_on_rows(text, numbers) for text, numbers in rows.items() if numbers]

    def _filter(self, block: Block, following: Block | None) -> Iterator[Block]:
        numbers, _ = block
        end = len(numbers)
        footer_start = end
        if following is None or self._footer_start(following) == 0:
            footer_start = self._footer_start(block)
        headings = find_headings(block)
        suspects = {*headings, *range(footer_start, end)}
        if following is None:
            suspects.add(end - 1)
        start = 0
        for at in sorted(suspects):
            heading = headings.get(at)
            ends_table = at >= footer_start or (following is None and at == end - 1)
            if heading and heading in self._kept and not ends_table:
                self._kept[heading] += 1
                continue
            yield from self._pass_on(block, start, at)
            start = (
                at + 1 if self._skips(numbers[at], row_at(block, at), heading, ends_table) else at
            )
        yield from self._pass_on(block, start, end)

    def _pass_on(self, block: Block, start: int, stop: int) -> Iterator[Block]:
        if start < stop:
            numbers, columns = block
            self._last_passed = numbers[start:stop], [cells[start:stop] for cells in columns]
            self._passed += stop - start
            yield self._last_passed

    def _footer_start(self, block: Block) -> int:
        """Finds where a block's last rows are all remarks, or have headings that differ."""
        start = len(block[0])
        earliest = max(0, start - RULES.longest_footer)
        seen = set()
        while start > earliest:
            row = row_at(block, start - 1)
            first = next((cell for cell in row if cell.strip()), "")
            if first in seen or not (is_heading(first) or self._is_remark(row)):
                break
            seen.add(first)
            start -= 1
        return start

    def _skips(self, number: int, row: Row, heading: Heading | None, ends_table: bool) -> bool:
        """Decides on a row, and records the decision for the notes."""
        if not heading and self._is_remark(row):
            self._remarks.append(number)
            return True
        if self._passed and self._is_summary(row, heading, ends_table):
            self._totals.append(number)
            self._group_start = self._passed
            return True
        if heading:
            self._kept[heading] += 1
            if has_only_figures(row):
                self._doubtful.setdefault(heading, number)
        return False

    def _is_summary(self, row: Row, heading: Heading | None, ends_table: bool) -> bool:
        if heading is None or heading in self._kept:
            return self._passed >= RULES.rows_for_range and self._add_up(row, with_means=False)
        if self._add_up(row, with_means=ends_table):
            return True
        if not has_only_figures(row):
            return False
        if ends_table and self._totals and self._group_start == self._passed:
            return True
        figures = list(self._figures(row))
        names_group = self._names_group(heading)
        if names_group and all(figure.is_sum for figure in figures):
            return True  # however few the group's rows
        is_misplaced = names_group or self._holds_values_or_ids(heading.column)
        is_foreign = any(figure.is_foreign for figure in figures) or self._has_foreign_gap(row)
        return [ends_table, is_misplaced, is_foreign].count(True) >= 2

    def _add_up(self, row: Row, with_means: bool) -> bool:
        """Tells whether most of a row's numbers summarise the rows above, one of them tellingly."""
        agreeing = disagreeing = 0
        is_telling = False
        for figure in self._figures(row):
            if figure.is_sum or (with_means and figure.is_mean_or_count):
                agreeing += 1
                is_telling = is_telling or figure.is_telling
            elif figure.value != 0:
                disagreeing += 1
            if 2 * disagreeing > len(self._readers):
                return False
        return is_telling and agreeing >= disagreeing

    def _figures(self, row: Row) -> Iterator[RowFigure]:
        for j, reader in self._readers.items():
            if is_figure(row[j]) and (found := reader.try_number(row[j])):
                value, above = found
                yield RowFigure(value, above, self._group_start)

    def _names_group(self, heading: Heading) -> bool:
        """Tells whether the heading is `East Total`, and the row above has `East`."""
        if self._last_passed is None:
            return False
        above = row_at(self._last_passed, len(self._last_passed[0]) - 1)
        return heading.word == above[heading.column] + SUBTOTAL

    def _head_cells(self, j: int) -> list[str]:
        return [row[j] for row in self._head if j < len(row) and not is_no_number(row[j])]

    def _holds_values_or_ids(self, j: int) -> bool:
        cells = self._head_cells(j)
        if len(cells) < RULES.rows_for_type:
            return False
        values = sum(map(is_value, cells))
        ids = sum(bool(ID_LIKE.fullmatch(cell)) for cell in set(cells))
        return 2 * max(values, ids) > len(cells)

    def _has_foreign_gap(self, row: Row) -> bool:
        """Tells whether the row is blank in a column that all of the first rows have filled."""
        if len(self._head) < RULES.rows_for_range:
            return False
        gaps = [j for j, cell in enumerate(row) if not cell.strip()]
        return any(len(self._head_cells(j)) == len(self._head) for j in gaps)

    def _is_remark(self, row: Row) -> bool:
        """Tells whether a row is one phrase, such as `Source: registry`, unlike any cell above."""
        filled = [j for j, cell in enumerate(row) if cell.strip()]
        if len(filled) != 1 or len(row) == 1:
            return False
        phrase = row[filled[0]].strip()
        if " " not in phrase or is_no_number(phrase) or is_figure(phrase):
            return False
        others = [cell for cell in self._head_cells(filled[0]) if cell.strip() != phrase]
        phrases = sum(" " in cell.strip() and not is_value(cell) for cell in others)
        recurs = len(self._head_cells(filled[0])) - len(others) > 1
        return len(others) > RULES.rows_for_range * phrases and not recurs


def is_heading(cell: str) -> bool:
    return cell.endswith(SUBTOTAL) or bool(HEADING.fullmatch(cell))


def is_figure(cell: str) -> bool:
    return is_value(marked(cell).number)


def has_only_figures(row: Row) -> bool:
    """Tells whether a row has no word but its heading, as a subject's category or name would be."""
    return all(
        is_no_number(cell) or is_figure(cell) or is_heading(cell) or COUNT.fullmatch(cell)
        for cell in row
    )


def row_at(block: Block, at: int) -> Row:
    _, columns = block
    return [spelled(cells[at : at + 1])[0] for cells in columns]


def find_headings(block: Block) -> dict[int, Heading]:
    """Returns the headings of a block's rows, by the rows' places in it."""
    numbers, columns = block
    found: dict[int, Heading] = {}
    blank: Collection[int] = range(len(numbers))  # the rows that have no filled cell so far
    for j, cells in enumerate(columns):
        if isinstance(cells, np.ndarray):
            blank = {i for i in np.flatnonzero(np.isnan(cells)).tolist() if i in blank}
        else:
            words = set(filter(is_heading, {cells[i] for i in blank}))
            if words:
                found |= {i: Heading(j, cells[i]) for i in blank if cells[i] in words}
            blank = {i for i in blank if not cells[i].strip()}
        if not blank:
            break
    return found
