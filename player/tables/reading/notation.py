"""Infers whether a column holds numbers, dates or words, and in which convention."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from copac.common.arrays import Floats, Ints, Mask
from copac.common.data.table import normalize_text
from copac.common.errors import InputError
from copac.player.tables.reading.values import (
    EMPTY,
    NEITHER,
    NO_NUMBER,
    PLAIN,
    Pair,
    dates,
    numbers,
)

Reader = Callable[[str], Pair]

DATE_NAME = re.compile(
    r"(?<![a-z])(?<!to.)(date|datum|dob)(?![a-z])|(?-i:[a-z]Date)", re.IGNORECASE
)
COMPACT = re.compile(r"\s*((?:19|20)\d\d)(\d\d)(\d\d)(?:\.0)?\s*")
SERIAL_1970 = 25569  # spreadsheets count days from the end of 1899


class AmbiguousError(InputError):
    """Raised when the cells so far can be parsed in two ways."""


class Notation:
    """The convention in which one column writes its numbers or dates."""

    def __init__(self, name: str, read: Reader, context: "Context") -> None:
        self.read = read
        self.side: int | None = None  # which of a cell's two readings holds, once cells have told
        self._name = name
        self._context = context

    def values(self, cells: Sequence[str]) -> Floats:
        if self.read is numbers and (found := self._plain_values(cells)) is not None:
            return found
        distinct = list(dict.fromkeys(cells))
        value = dict(zip(distinct, self.pick(distinct, readings(self.read, distinct)), strict=True))
        return np.fromiter(map(value.__getitem__, cells), float, len(cells))

    def pick(self, words: Sequence[str], pairs: Floats) -> Floats:
        if self.side is None:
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
        if ambiguous and tally.sum() < 3:
            tally = tally + self._context.votes[self.read]
        # 1.234 is what it seems, unless several decimal commas say otherwise.
        plain = self.read is numbers and all(map(PLAIN.fullmatch, ambiguous))
        if tally.max() > 10 * tally.min() and not (plain and tally.max() < 3):
            return int(tally.argmax())
        if not ambiguous:
            return None
        if plain and (tally[0] >= tally[1] or tally[1] < 3):
            return 0
        advice = (
            "the day or the month first; write dates as 2024-01-31"
            if self.read is dates
            else "a decimal mark or a thousands mark; write numbers as 1234.5"
        )
        raise AmbiguousError(f"in column {self._name!r}, {ambiguous[0]!r} may have {advice}")


class Context:
    """Evidence from the table's first rows about its number and date conventions."""

    def __init__(self, head: Sequence[Sequence[str]]) -> None:
        self._head = head

    @cached_property
    def votes(self) -> dict[Reader, Ints]:
        cells = [cell for row in self._head for cell in row]
        return {read: votes(readings(read, cells)) for read in (numbers, dates)}


def infer(
    name: str, words: Sequence[str], counts: Ints, context: Context, date: bool | None = None
) -> tuple[Notation, Floats] | None:
    """Infers a column's notation and values from its distinct cells; None if it holds words.

    `date` is given when the column is known to hold dates, or known to hold numbers.
    """
    for read in (numbers, dates):
        pairs = readings(read, words)
        good = np.isfinite(pairs[:, 0]) | np.isfinite(pairs[:, 1])
        bad = sum(
            counts[i]
            for i in np.flatnonzero(~good).tolist()
            if normalize_text(words[i]) not in NO_NUMBER
        )
        if not (mostly(good, counts, bad) if date is None else counts[good].sum() >= max(bad, 1)):
            continue
        if read is numbers and date is not False:
            # A serial day is a plausible quantity too, so it needs a hint.
            hinted = date or DATE_NAME.search(name)
            for date_reader in (compact_dates, serial_dates) if hinted else (compact_dates,):
                if fits(date_reader, [words[i] for i in np.flatnonzero(good)[:20].tolist()]):
                    return Notation(name, date_reader, context), readings(date_reader, words)[:, 0]
        if date in (None, read is dates):
            notation = Notation(name, read, context)
            return notation, notation.pick(words, pairs)
    return None


def mostly(good: Mask, counts: Ints, bad: int) -> bool:
    """Whether the cells are mostly values: a few stray words pass, a scale like 0, 1, 2, 3+ not."""
    total = int(counts[good].sum())
    return total > bad and (bad < 5 or 20 * bad < total or int(good.sum()) > 20)


def are_codes(name: str, words: Sequence[str]) -> bool:
    """Whether the cells are codes: long digit strings of one length, which float32 would merge."""
    digits = [
        word.strip().removesuffix(".0") for word in words if normalize_text(word) not in EMPTY
    ]
    return (
        len(digits) >= 10
        and all(word.isdecimal() and len(word) == len(digits[0]) > 6 for word in digits)
        and 2 * sum(word.endswith("0") for word in digits) < len(digits)
        and not any(hint in name.lower() for hint in ("time", "stamp", "epoch", "creat"))
        and not fits(compact_dates, digits[:20])
    )


def fits(read: Reader, words: Sequence[str]) -> bool:
    return bool(np.isfinite(readings(read, words)[:, 0]).mean() > 0.9)


def readings(read: Reader, words: Sequence[str]) -> Floats:
    return np.array([read(word) for word in words], float).reshape(-1, 2)


def votes(pairs: Floats) -> Ints:
    """Counts the cells that only the first convention can parse, and only the second."""
    return np.asarray((np.isfinite(pairs) & np.isnan(pairs[:, ::-1])).sum(axis=0))


def serial_dates(word: str) -> Pair:
    serial = float(np.fmax(*numbers(word)))
    return (serial - SERIAL_1970 if 3_000 < serial < 80_000 else math.nan,) * 2


def compact_dates(word: str) -> Pair:
    match = COMPACT.fullmatch(word)
    return dates("-".join(match.groups())) if match else NEITHER
