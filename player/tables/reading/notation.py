"""The notations in which a column may write its numbers or dates. Each parses a column's cells.

`1,234` and `01/02/2024` have two readings each. Cells that only one convention can read, such as
`12,5` and `31/01/2024`, vote for it: first the column's own, and then those of the whole table.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np

from copac.common.arrays import Floats, Ints, Mask
from copac.common.data.cells import SERIAL_1970, SERIAL_DAYS
from copac.common.data.dictionary import Declared, advice
from copac.common.errors import InputError
from copac.player.tables.reading.marks import Marked, durations, marked, unit_key
from copac.player.tables.reading.values import (
    EMPTY,
    FIRST_YEAR,
    GROUPED,
    NEITHER,
    PLAIN,
    Pair,
    dates,
    either_way,
    numbers,
)

Parser = Callable[[str], Pair]

# The places of the conventions in a pair of readings.
POINT, COMMA = 0, 1
DAY_FIRST, MONTH_FIRST = 0, 1

LARGEST = 1e30  # leaves room for arithmetic in float32
COMPACT = re.compile(r"\s*((?:19|20)\d\d)(\d\d)(\d\d)(?:\.0)?\s*")  # 20240131
DECIMAL = re.compile(r"-?\d+\.(\d\d?|\d{4,})")  # a point that cannot mark thousands


@dataclass(frozen=True)
class Voting:
    """How cells vote on a convention."""

    quorum: int = 3  # cells that are enough to show a convention
    majority: int = 10  # the winner needs more than so many times the other's votes


VOTING = Voting()


class AmbiguousError(InputError):
    """Raised when the cells so far can be parsed in two ways."""


@dataclass
class TableHints:
    """What the first rows of the whole table say about its conventions."""

    head: Sequence[Sequence[str]]

    @cached_property
    def cells(self) -> list[str]:
        return [cell for row in self.head for cell in row]

    @cached_property
    def number_votes(self) -> Ints:
        return count_votes(readings(numbers, self.cells))

    @cached_property
    def date_votes(self) -> Ints:
        return count_votes(readings(dates, self.cells))

    @cached_property
    def has_points(self) -> bool:
        """Whether some of the table's numbers plainly have a decimal point."""
        return sum(bool(DECIMAL.fullmatch(cell)) for cell in self.cells) >= VOTING.quorum


@dataclass
class Assumed:
    """What a notation has taken for granted so far. The counts are of rows."""

    limits: int = 0
    units: int = 0
    flags: int = 0
    percentages: int = 0
    percentages_over_100: int = 0
    short_years: int = 0
    point: bool = False  # nothing showed that the point in 1.234 is a decimal mark
    comma: bool = False  # a comma is the decimal mark here, though a point is in other columns


class Notation:
    """The way in which one column writes its values."""

    is_date = False  # the values are days since 1970

    def __init__(self) -> None:
        self.assumed = Assumed()

    def parse_distinct(self, words: Sequence[str], counts: Sequence[int]) -> Floats:
        """Parses distinct cells, given how many rows have each. One with no value is NaN."""
        raise NotImplementedError

    def parse(self, cells: Sequence[str]) -> Floats:
        counts = Counter(cells)
        values = self.parse_distinct(list(counts), list(counts.values()))
        by_word = dict(zip(counts, values, strict=True))
        return np.fromiter(map(by_word.__getitem__, cells), float, len(cells))

    def try_cell(self, cell: str) -> float:
        """Parses a cell that may not belong to the column, and leaves the notation as it was."""
        trial = copy(self)
        trial.assumed = Assumed()
        return float(trial.parse([cell])[0])


class DurationNotation(Notation):
    """Durations such as `1h 30min`, in hours."""

    def parse_distinct(self, words: Sequence[str], counts: Sequence[int]) -> Floats:
        return readings(durations, words)[:, 0]


class SerialDateNotation(Notation):
    """Dates as a spreadsheet counts them, such as 45322."""

    is_date = True

    def parse_distinct(self, words: Sequence[str], counts: Sequence[int]) -> Floats:
        return readings(serial_dates, words)[:, 0]


class CompactDateNotation(Notation):
    """Dates such as 20240131."""

    is_date = True

    def parse_distinct(self, words: Sequence[str], counts: Sequence[int]) -> Floats:
        return readings(compact_dates, words)[:, 0]


class DateNotation(Notation):
    """Dates in three parts, with the day or the month first."""

    is_date = True

    def __init__(self, name: str, declared: Declared, hints: TableHints) -> None:
        super().__init__()
        self._name = name
        self._hints = hints
        self.first_year = declared.first_year or FIRST_YEAR
        # This is unset until the dictionary or the cells tell.
        self.order = {"day": DAY_FIRST, "month": MONTH_FIRST}.get(declared.first or "")

    def parse_distinct(self, words: Sequence[str], counts: Sequence[int]) -> Floats:
        pairs = readings(partial(dates, first_year=self.first_year), words)
        # Only a date with a two-digit year moves when the century does.
        earlier = readings(partial(dates, first_year=self.first_year - 400), words)
        self.assumed.short_years += int(np.dot((earlier < pairs).any(axis=1), counts))
        if self.order is None:
            self.order = self._choose_order(words, pairs)
        if self.order is None:
            return with_fallback(pairs, DAY_FIRST)
        return pairs[:, self.order]  # a date in the other order is a fault

    def _choose_order(self, words: Sequence[str], pairs: Floats) -> int | None:
        """Returns the order that the cells vote for, or None while it makes no difference."""
        ambiguous = with_two_readings(words, pairs)
        votes = count_votes(pairs)
        if ambiguous and votes.sum() < VOTING.quorum:
            votes = votes + self._hints.date_votes
        if has_winner(votes):
            return int(votes.argmax())
        if not ambiguous:
            return None
        line = advice(self._name, 'first = "day"')
        raise AmbiguousError(
            f"in column {self._name!r}, {ambiguous[0]!r} may have the day or the month first; "
            f'{line}, or "month"'
        )


class NumberNotation(Notation):
    """Numbers with a decimal point or comma, each perhaps with a limit, a unit or a flag."""

    def __init__(self, name: str, declared: Declared, hints: TableHints) -> None:
        super().__init__()
        self._name = name
        self._hints = hints
        self.units = {unit_key(unit): factor for unit, factor in declared.units.items()}
        # This is unset until the dictionary or the cells tell.
        self.decimal_mark = {".": POINT, ",": COMMA}.get(declared.decimal or "")

    def parse(self, cells: Sequence[str]) -> Floats:
        values = self._parse_floats(cells)
        return super().parse(cells) if values is None else values

    def parse_distinct(self, words: Sequence[str], counts: Sequence[int]) -> Floats:
        if all(map(PLAIN.fullmatch, words)):
            return self._parse_bare(words)
        cells = [self.split(word) for word in words]
        values = self._parse_bare([cell.number for cell in cells])
        for i in np.flatnonzero(np.isfinite(values)).tolist():
            values[i] = self._apply_marks(float(values[i]), cells[i], counts[i])
        return values

    def split(self, word: str) -> Marked:
        """Splits off a cell's marks. A unit that is not the column's stays on the number."""
        cell = marked(word)
        if cell.unit and cell.unit not in self.units:
            return cell._replace(number=cell.number + cell.unit, unit="")
        return cell

    def _apply_marks(self, value: float, cell: Marked, rows: int) -> float:
        if cell.unit:
            value *= self.units[cell.unit]
            self.assumed.units += rows
        if cell.limit:
            self.assumed.limits += rows
        if cell.limit in ("<", ">"):  # the least step in float32 keeps `<5` apart from 5
            step = float(np.spacing(np.float32(min(abs(value), LARGEST))))
            value += step if cell.limit == ">" else -step
        if cell.flag.strip("+"):
            self.assumed.flags += rows
        if "%" in cell.number:
            self.assumed.percentages += rows
            if abs(value) > 1:
                self.assumed.percentages_over_100 += rows
        return value

    def _parse_floats(self, cells: Sequence[str]) -> Floats | None:
        """Parses with Python's own fast parser, or returns None if `numbers` may differ."""
        text = "\n".join(cells)
        if "_" in text:  # Python reads 1_000
            return None
        words = cells
        if self.decimal_mark == COMMA:
            if "." in text:
                return None
            words = text.replace(",", ".").split("\n")
        try:
            values = np.array(["nan" if word in EMPTY else word for word in words], float)
        except ValueError:
            return None
        return values if len(values) == len(cells) else None  # a cell may have several lines

    def _parse_bare(self, words: Sequence[str]) -> Floats:
        pairs = readings(numbers, words)
        if self.decimal_mark is None:
            self.decimal_mark = self._choose_mark(words, pairs)
        # A stray 12,5 among decimal points is still clear.
        return with_fallback(pairs, COMMA if self.decimal_mark == COMMA else POINT)

    def _choose_mark(self, words: Sequence[str], pairs: Floats) -> int | None:
        """Returns the decimal mark that the cells vote for, or None while it makes no difference.

        1.234 is what it seems, unless several decimal commas say otherwise, or 950 is beside it.
        """
        ambiguous = with_two_readings(words, pairs)
        only_points = all(map(PLAIN.fullmatch, ambiguous))  # as in 1.234, and unlike 1,234
        votes = count_votes(pairs)
        like_counts = only_points and not votes.any() and are_counts(words)
        if ambiguous and votes.sum() < VOTING.quorum:
            votes = votes + self._hints.number_votes
        too_few = only_points and votes.max() < VOTING.quorum
        if has_winner(votes) and not too_few:
            mark = int(votes.argmax())
            self.assumed.comma = mark == COMMA and self._hints.has_points
            return mark
        if not ambiguous:
            return None
        commas_lead = votes[COMMA] > votes[POINT] and votes[COMMA] >= VOTING.quorum
        if only_points and not like_counts and not commas_lead:
            self.assumed.point = not votes.any()
            return POINT
        line = advice(self._name, 'decimal = ","')
        raise AmbiguousError(
            f"in column {self._name!r}, {ambiguous[0]!r} may have a decimal mark or a thousands "
            f'mark; {line}, or "."'
        )


def readings(parser: Parser, words: Sequence[str]) -> Floats:
    """Returns each cell's pair of readings, as the rows of an array."""
    return np.fromiter(chain.from_iterable(map(parser, words)), float).reshape(-1, 2)


def readable(parser: Parser, words: Sequence[str]) -> Mask:
    return np.asarray(np.isfinite(readings(parser, words)).any(axis=1))


def with_fallback(pairs: Floats, convention: int) -> Floats:
    """Returns each cell's reading in one convention, or in the other if it has only that."""
    preferred, other = pairs[:, convention], pairs[:, 1 - convention]
    return np.where(np.isnan(preferred), other, preferred)


def with_two_readings(words: Sequence[str], pairs: Floats) -> list[str]:
    first, second = pairs.T
    differ = (first < second) | (first > second)  # unlike !=, this is false for NaN
    return [words[i] for i in np.flatnonzero(differ).tolist()]


def count_votes(pairs: Floats) -> Ints:
    """Counts the cells that only the first convention can parse, and only the second."""
    return np.asarray((np.isfinite(pairs) & np.isnan(pairs[:, ::-1])).sum(axis=0))


def has_winner(votes: Ints) -> bool:
    return bool(votes.max() > VOTING.majority * votes.min())


def are_counts(words: Sequence[str]) -> bool:
    """Tells whether cells such as 4.250 stand beside whole numbers in the hundreds, like counts."""
    hundreds = any(len(word.strip()) == 3 and word.strip().isdecimal() for word in words)
    return hundreds and sum(bool(GROUPED.fullmatch(word)) for word in words) >= VOTING.quorum


def serial_dates(word: str) -> Pair:
    point, comma = numbers(word)
    serial = float(np.fmax(point, comma))
    earliest, latest = SERIAL_DAYS
    return either_way(serial - SERIAL_1970 if earliest < serial < latest else math.nan)


def compact_dates(word: str) -> Pair:
    match = COMPACT.fullmatch(word)
    return dates("-".join(match.groups())) if match else NEITHER
