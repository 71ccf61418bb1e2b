"""Infers from a column's distinct cells whether it holds numbers, dates or text."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import compress

import numpy as np

from copac.common.arrays import Ints, Mask
from copac.common.data.dictionary import Declared, advice
from copac.common.errors import InputError
from copac.common.phrases import listed
from copac.player.tables.reading.marks import Marked, durations, marked
from copac.player.tables.reading.notation import (
    CompactDateNotation,
    DateNotation,
    DurationNotation,
    Notation,
    NumberNotation,
    Parser,
    SerialDateNotation,
    TableHints,
    compact_dates,
    readable,
    serial_dates,
)
from copac.player.tables.reading.values import dates, is_no_number, numbers

DATE_NAME = re.compile(  # `visit_date` and `visitDate`, but not `update` or `up to date`
    r"(?<![a-z])(?<!to.)(date|datum|dob)(?![a-z])|(?-i:[a-z]Date)", re.IGNORECASE
)


class Want(Enum):
    """What a column is to be read as."""

    ANY = auto()  # whatever its cells show
    NUMBER = auto()
    DATE = auto()
    TEXT = auto()
    KEY = auto()  # text whose spelling is not needed, such as an id


@dataclass(frozen=True)
class TypeRules:
    """When a column counts as numbers or dates though some of its cells are words."""

    grades: int = 10  # distinct numbers; a column with more is a measurement, and not a scale
    plain_measurement: int = 20  # distinct numbers, past which words may fill nearly half the rows
    stray_spellings: int = 2  # so many words may fill even most rows of such a column
    stray_rows: int = 4  # so many rows of words pass in any column
    rare: int = 20  # a word or a unit is rare in less than one of so many rows
    most_units: int = 5  # with more, the letters after the numbers are no units
    unit_spellings: int = 3  # distinct numbers that a rare unit must follow, unlike a remark
    date_sample: int = 20  # distinct numbers that are tried as dates
    date_share: float = 0.9  # more than this share of those must be dates


RULES = TypeRules()


class TypeInference:
    """Weighs a column's distinct cells, `words`, of which each is in `counts` rows."""

    def __init__(self, words: Sequence[str], counts: Ints, want: Want) -> None:
        self._words = words
        self._counts = counts
        self._want = want
        self._filled: Mask = np.array([not is_no_number(word) for word in words], bool)
        self._is_number = readable(numbers, words)

    def notation(self, name: str, declared: Declared, hints: TableHints) -> Notation | None:
        """Returns the column's notation, or None if it holds text."""
        if self._want is not Want.NUMBER:
            as_dates = self._date_notation(name, declared, hints)
            if as_dates or self._want is Want.DATE:
                return as_dates
        notation = NumberNotation(name, declared, hints)
        is_number = self._is_number
        if (self._filled & ~is_number).any():
            if not declared.units and self._are_durations():
                return DurationNotation()
            if self._want is Want.NUMBER or self._are_measurements():
                notation.units = notation.units or only_unit(name, self._common_units())
                is_number = readable(numbers, [notation.split(word).number for word in self._words])
        return notation if self._are_enough(is_number) else None

    def _date_notation(self, name: str, declared: Declared, hints: TableHints) -> Notation | None:
        if self._are_enough(self._is_number):
            number_words = list(compress(self._words, self._is_number))
            if are_dates(compact_dates, number_words):
                return CompactDateNotation()
            # A serial day is a plausible quantity too, so it needs a hint.
            hinted = self._want is Want.DATE or DATE_NAME.search(name)
            if hinted and are_dates(serial_dates, number_words):
                return SerialDateNotation()
            if self._want is not Want.DATE:
                return None
        if self._are_enough(readable(dates, self._words)):
            return DateNotation(name, declared, hints)
        return None

    def _are_enough(self, is_value: Mask) -> bool:
        """Tells whether these cells make a column of values.

        A few stray words pass, and a scale such as 0, 1, 2, 3+ does not.
        """
        is_stray = self._filled & ~is_value
        value_rows = int(self._counts[is_value].sum())
        stray_rows = int(self._counts[is_stray].sum())
        few_spellings = bool(is_stray.sum() <= RULES.stray_spellings)
        if self._want is not Want.ANY:
            return value_rows > 0 and (value_rows >= stray_rows or few_spellings)
        if is_value.sum() > RULES.plain_measurement:
            return value_rows > stray_rows or few_spellings
        are_rare = stray_rows <= RULES.stray_rows or RULES.rare * stray_rows < value_rows
        return value_rows > stray_rows and are_rare

    @cached_property
    def _marked(self) -> list[Marked]:
        return [marked(word) for word in self._words]

    def _are_durations(self) -> bool:
        """Tells whether the cells mix units of time. With one unit, `3 days` is simply 3."""
        is_duration = readable(durations, self._words)
        timed = compress(self._marked, is_duration & ~self._is_number)
        suffixes = {cell.unit or cell.flag for cell in timed}  # `3 h` parses as a flag
        are_mixed = len(suffixes) > 1 or "" in suffixes  # `1h 30min` has no one suffix
        return are_mixed and self._are_enough(is_duration)

    def _are_measurements(self) -> bool:
        """Tells marked measurements from bands, such as `<65` and `≥65`, and grades like `2a`."""
        cells = list(compress(self._marked, self._filled))
        exact = {cell.number for cell in cells if not cell.limit}
        distinct = int(readable(numbers, list(exact)).sum())
        if distinct > RULES.grades:
            return len({cell.unit for cell in cells}) <= RULES.most_units
        return distinct > 0 and len({cell.unit or cell.flag for cell in cells}) == 1

    def _common_units(self) -> list[str]:
        """Returns the units that follow several numbers or many rows, unlike a stray remark."""
        rows: Counter[str] = Counter()
        for cell, count in zip(self._marked, self._counts.tolist(), strict=True):
            rows[cell.unit] += count
        spellings = Counter(cell.unit for cell in self._marked)
        total = rows.total()
        return [
            unit
            for unit, count in rows.most_common()
            if unit and (spellings[unit] >= RULES.unit_spellings or RULES.rare * count > total)
        ]


def are_dates(parser: Parser, number_words: Sequence[str]) -> bool:
    """Tells whether nearly all of the first numbers are dates to this parser."""
    return bool(readable(parser, number_words[: RULES.date_sample]).mean() > RULES.date_share)


def only_unit(name: str, units: list[str]) -> dict[str, float]:
    """Returns a factor of 1 for the column's unit. Raises if it has several."""
    if len(units) > 1:
        raise InputError(
            f"column {name!r} has the units {listed(units)}; to give each its factor, "
            f"{advice(name, units_line(dict.fromkeys(units, 1)))}, with the right numbers"
        )
    return {unit: 1 for unit in units if unit != "%"}


def units_line(units: Mapping[str, float]) -> str:
    return "units = { " + ", ".join(f'"{unit}" = {by}' for unit, by in units.items()) + " }"
