"""Infers whether a column holds numbers, dates or words, and in which convention."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, compress

import numpy as np

from copac.common.arrays import Floats, Ints, Mask
from copac.common.data.dictionary import Declared, advice
from copac.common.data.table import SERIAL_1970, SERIAL_DAYS
from copac.common.errors import InputError
from copac.common.phrases import listed
from copac.player.tables.reading.marks import Marked, durations, marked, unit_key
from copac.player.tables.reading.values import (
    EMPTY,
    FIRST_YEAR,
    GROUPED,
    NEITHER,
    PLAIN,
    Pair,
    dates,
    is_no_number,
    numbers,
)

Reader = Callable[[str], Pair]

DATE_NAME = re.compile(
    r"(?<![a-z])(?<!to.)(date|datum|dob)(?![a-z])|(?-i:[a-z]Date)", re.IGNORECASE
)
COMPACT = re.compile(r"\s*((?:19|20)\d\d)(\d\d)(\d\d)(?:\.0)?\s*")
DECIMAL = re.compile(r"-?\d+\.(\d\d?|\d{4,})")
SIDES = {".": 0, ",": 1, "day": 0, "month": 1}
SCALE = 10  # a column with more distinct numbers is a measurement, and not a scale of grades


class AmbiguousError(InputError):
    """Raised when the cells so far can be parsed in two ways."""


@dataclass
class Context:
    """Evidence from the table's first rows about its number and date conventions."""

    head: Sequence[Sequence[str]]

    @cached_property
    def votes(self) -> dict[Reader, Ints]:
        cells = [cell for row in self.head for cell in row]
        return {read: votes(readings(read, cells)) for read in (numbers, dates)}

    @cached_property
    def points(self) -> bool:
        """Whether some of the table's numbers plainly have a decimal point."""
        return sum(bool(DECIMAL.fullmatch(cell)) for row in self.head for cell in row) >= 3


class Notation:
    """The convention in which one column writes its numbers or dates."""

    def __init__(self, name: str, read: Reader, declared: Declared, context: Context) -> None:
        self.read = read
        # Which of a cell's two readings holds, once the dictionary or the cells have told.
        self.side = SIDES.get((declared.first if read is dates else declared.decimal) or "")
        self.units = {unit_key(unit): factor for unit, factor in declared.units.items()}
        self.first_year = declared.first_year or FIRST_YEAR
        self.seen: Counter[str] = Counter()  # the cells behind each assumption
        self._name = name
        self._context = context

    @property
    def is_date(self) -> bool:
        return self.read not in (numbers, durations)

    def values(self, cells: Sequence[str]) -> Floats:
        if self.read is numbers and (found := self._plain_values(cells)) is not None:
            return found
        counts = Counter(cells)
        value = dict(zip(counts, self.parse(list(counts), list(counts.values())), strict=True))
        return np.fromiter(map(value.__getitem__, cells), float, len(cells))

    def parse(self, words: Sequence[str], counts: Sequence[int]) -> Floats:
        """Parses distinct cells, given how many rows have each."""
        if self.read is dates:
            pairs = readings(partial(dates, first_year=self.first_year), words)
            short = (np.nan_to_num(readings(partial(dates, first_year=1000), words)) < -3e5).any(1)
            self.seen["year"] += int(np.dot(short, counts))
            return self._pick(words, pairs)
        if self.read is not numbers or all(map(PLAIN.fullmatch, words)):
            return self._pick(words, readings(self.read, words))
        cells = [*map(self.split, words)]
        bare = [cell.number for cell in cells]
        values = self._pick(bare, readings(numbers, bare))
        for i in np.flatnonzero(np.isfinite(values)).tolist():
            number, limit, unit, flag = cells[i]
            if not (limit or unit or flag or "%" in number):
                continue
            values[i] *= self.units.get(unit, 1)
            if limit in ("<", ">"):  # the least step keeps `<5` apart from 5
                step = float(np.spacing(np.float32(min(abs(values[i]), 1e30))))
                values[i] += step if limit == ">" else -step
            marks = {
                "limit": limit,
                "unit": unit,
                "flag": flag.strip("+"),
                "percent": "%" in number,
            }
            marks["over 100%"] = "%" in number and abs(values[i]) > 1
            self.seen.update({mark: counts[i] for mark, found in marks.items() if found})
        return values

    def split(self, word: str) -> Marked:
        """Splits off a cell's marks. A unit that is not the column's stays on the number."""
        cell = marked(word)
        if cell.unit and cell.unit not in self.units:
            return cell._replace(number=cell.number + cell.unit, unit="")
        return cell

    def _pick(self, words: Sequence[str], pairs: Floats) -> Floats:
        if self.side is None and self.read in (numbers, dates):
            self.side = self._choose(words, pairs)
        values, other = pairs[:, self.side or 0], pairs[:, 1 - (self.side or 0)]
        # A stray 12,5 among decimal points is clear; a date in the other order is a fault.
        lenient = self.read is numbers or self.side is None
        return np.where(np.isnan(values) & lenient, other, values)

    def _plain_values(self, cells: Sequence[str]) -> Floats | None:
        """Parses with Python's own float parser, or returns None if `numbers` may differ."""
        text = "\n".join(cells)
        if "_" in text or (self.side and "." in text):
            return None
        spelled = text.replace(",", ".").split("\n") if self.side else cells
        try:
            values = np.array(["nan" if cell in EMPTY else cell for cell in spelled], float)
        except ValueError:
            return None
        return values if len(values) == len(cells) else None

    def _choose(self, words: Sequence[str], pairs: Floats) -> int | None:
        first, second = pairs.T
        ambiguous = [words[i] for i in np.flatnonzero((first < second) | (first > second)).tolist()]
        tally = votes(pairs)
        # 1.234 is what it seems, unless several decimal commas say otherwise, or 950 is beside it.
        plain = self.read is numbers and all(map(PLAIN.fullmatch, ambiguous))
        counts = plain and not tally.any() and are_counts(words)
        if ambiguous and tally.sum() < 3:
            tally = tally + self._context.votes[self.read]
        if tally.max() > 10 * tally.min() and not (plain and tally.max() < 3):
            side = int(tally.argmax())
            self.seen["comma"] += side and self.read is numbers and self._context.points
            return side
        if not ambiguous:
            return None
        if plain and not counts and (tally[0] >= tally[1] or tally[1] < 3):
            self.seen["point"] += not tally.any()
            return 0
        doubt, line, other = (
            ("the day or the month first", 'first = "day"', "month")
            if self.read is dates
            else ("a decimal mark or a thousands mark", 'decimal = ","', ".")
        )
        raise AmbiguousError(
            f"in column {self._name!r}, {ambiguous[0]!r} may have {doubt}; "
            f'{advice(self._name, line)}, or "{other}"'
        )


def infer(
    name: str,
    words: Sequence[str],
    counts: Ints,
    declared: Declared,
    context: Context,
    date: bool | None = None,
) -> Notation | None:
    """Infers a column's notation from its distinct cells; None if it holds words.

    `date` is given when the column is known to hold dates, or known to hold numbers.
    """
    filled = np.array([not is_no_number(word) for word in words])

    def passes(good: Mask) -> bool:
        bad = filled & ~good
        if date is None:
            return mostly(good, bad, counts)
        return bool(good.any() and (counts[good].sum() >= counts[bad].sum() or bad.sum() < 3))

    good = readable(numbers, words)
    # A serial day is a plausible quantity too, so it needs a hint.
    hinted = date or DATE_NAME.search(name)
    if date is not False and passes(good):
        for read in (compact_dates, serial_dates) if hinted else (compact_dates,):
            if fits(read, [words[i] for i in np.flatnonzero(good)[:20].tolist()]):
                return Notation(name, read, declared, context)
    if (date or (date is None and not passes(good))) and passes(readable(dates, words)):
        return Notation(name, dates, declared, context)
    if date:
        return None
    notation = Notation(name, numbers, declared, context)
    if (filled & ~good).any():
        cells, timed = [*map(marked, words)], readable(durations, words)
        # With one unit, `3 days` is 3. Only a mixture needs a unit of its own.
        suffixes = {cell.unit or cell.flag for cell in compress(cells, timed & ~good)}
        if not declared.units and passes(timed) and (len(suffixes) > 1 or "" in suffixes):
            return Notation(name, durations, declared, context)
        if date is False or are_measurements([*compress(cells, filled)]):
            notation.units = notation.units or one_unit(name, common_units(cells, counts))
            good = readable(numbers, [notation.split(word).number for word in words])
    return notation if passes(good) else None


def mostly(good: Mask, bad: Mask, counts: Ints) -> bool:
    """Whether the cells are values: a few stray words pass, a scale like 0, 1, 2, 3+ not."""
    values, words = int(counts[good].sum()), int(counts[bad].sum())
    if good.sum() > 2 * SCALE and (values > words or bad.sum() < 3):
        return True
    return values > words and (words < 5 or 20 * words < values)


def are_measurements(cells: Sequence[Marked]) -> bool:
    """Whether marked cells are measurements, and not bands (`<65`, `≥65`) or grades (`2a`)."""
    exact = [cell.number for cell in cells if not cell.limit]
    distinct = int(readable(numbers, list(set(exact))).sum())
    suffixes = {cell.unit or cell.flag for cell in cells}
    if distinct > SCALE:
        return len({cell.unit for cell in cells}) <= SCALE // 2
    return distinct > 0 and len(suffixes) == 1


def common_units(cells: Sequence[Marked], counts: Ints) -> list[str]:
    """Returns the units that follow several numbers or many rows, unlike a stray remark."""
    rows: Counter[str] = Counter()
    for cell, count in zip(cells, counts.tolist(), strict=True):
        rows[cell.unit] += count
    spellings = Counter(cell.unit for cell in cells)
    return [u for u, n in rows.most_common() if u and (spellings[u] > 2 or 20 * n > rows.total())]


def one_unit(name: str, units: list[str]) -> dict[str, float]:
    if len(units) > 1:
        raise InputError(
            f"column {name!r} has the units {listed(units)}; to give each its factor, "
            f"{advice(name, units_line(dict.fromkeys(units, 1)))}, with the right numbers"
        )
    return {unit: 1 for unit in units if unit != "%"}


def units_line(units: Mapping[str, float]) -> str:
    return "units = { " + ", ".join(f'"{unit}" = {by}' for unit, by in units.items()) + " }"


def are_counts(words: Sequence[str]) -> bool:
    """Whether cells such as 4.250 stand beside whole numbers in the hundreds, as counts do."""
    hundreds = any(len(word.strip()) == 3 and word.strip().isdecimal() for word in words)
    return hundreds and sum(bool(GROUPED.fullmatch(word)) for word in words) > 2


def fits(read: Reader, words: Sequence[str]) -> bool:
    return bool(readable(read, words).mean() > 0.9)


def readable(read: Reader, words: Sequence[str]) -> Mask:
    return np.asarray(np.isfinite(readings(read, words)).any(axis=1))


def readings(read: Reader, words: Sequence[str]) -> Floats:
    return np.fromiter(chain.from_iterable(map(read, words)), float).reshape(-1, 2)


def votes(pairs: Floats) -> Ints:
    """Counts the cells that only the first convention can parse, and only the second."""
    return np.asarray((np.isfinite(pairs) & np.isnan(pairs[:, ::-1])).sum(axis=0))


def serial_dates(word: str) -> Pair:
    serial = float(np.fmax(*numbers(word)))
    return (serial - SERIAL_1970 if SERIAL_DAYS[0] < serial < SERIAL_DAYS[1] else math.nan,) * 2


def compact_dates(word: str) -> Pair:
    match = COMPACT.fullmatch(word)
    return dates("-".join(match.groups())) if match else NEITHER
