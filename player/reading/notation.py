"""Decides whether a column holds numbers, dates or words, and in which convention."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from copac.common.arrays import Floats, Ints, Mask
from copac.common.errors import InputError
from copac.common.table import fold
from copac.player.reading.values import NO_NUMBER, PLAIN, Pair, dates, numbers

Reader = Callable[[str], Pair]

DATE_NAME = re.compile(r"(?<![a-z])(date|datum|dob)(?![a-z])|(?-i:[a-z]Date)", re.IGNORECASE)
SERIAL_1970 = 25569  # spreadsheets count days from the end of 1899


class AmbiguousError(InputError):
    """The cells so far can be read in two ways."""


@dataclass(frozen=True)
class Notation:
    read: Reader
    side: int = 0  # which of a cell's two readings holds

    def values(self, cells: Sequence[str]) -> Floats:
        if self.read is numbers and self.side == 0:
            try:
                return np.array([cell or "nan" for cell in cells] if "" in cells else cells, float)
            except ValueError:
                pass
        return np.fromiter(map(self.value, cells), float, len(cells))

    def value(self, cell: str) -> float:
        if self.read is numbers and not (self.side and "." in cell):
            try:
                return float(cell.replace(",", ".") if self.side else cell)
            except ValueError:
                pass
        pair = self.read(cell)
        return pair[1 - self.side] if math.isnan(pair[self.side]) else pair[self.side]


class Context:
    """What the table's other cells say about its conventions."""

    def __init__(self, head: Sequence[Sequence[str]]) -> None:
        self._head = head

    @cached_property
    def votes(self) -> dict[Reader, Ints]:
        cells = [cell for row in self._head for cell in row]
        return {read: votes(readings(read, cells)) for read in (numbers, dates)}


def judge(
    name: str, words: Sequence[str], counts: Ints, context: Context, date: bool | None = None
) -> Notation | None:
    """How to read a column with these distinct cells; None if it holds words.

    `date` is given when the column is known to hold dates, or known to hold numbers.
    """
    for read in (numbers, dates):
        pairs = readings(read, words)
        good = np.isfinite(pairs).any(axis=1)
        bad = sum(counts[i] for i in np.flatnonzero(~good) if fold(words[i]) not in NO_NUMBER)
        if not (mostly(good, counts, bad) if date is None else counts[good].sum() >= max(bad, 1)):
            continue
        if read is numbers and (DATE_NAME.search(name) if date is None else date):
            for coded in (serial_dates, compact_dates):
                if np.isfinite(readings(coded, [words[i] for i in np.flatnonzero(good)])).all():
                    return Notation(coded)
        return Notation(read, choose(name, read, words, pairs, context))
    return None


def mostly(good: Mask, counts: Ints, bad: int) -> bool:
    """A few stray words do not make categories, but a scale such as 0, 1, 2, 3+ is one."""
    total = int(counts[good].sum())
    return total > bad and (bad < 5 or 20 * bad < total or int(good.sum()) > 20)


def choose(name: str, read: Reader, words: Sequence[str], pairs: Floats, context: Context) -> int:
    torn = [words[i] for i in np.flatnonzero(np.abs(pairs[:, 0] - pairs[:, 1]) > 0)]
    tally = votes(pairs)
    if not torn:
        return int(tally.argmax())
    if tally.sum() < 3:
        tally = tally + context.votes[read]
    # 1.234 is what it seems, unless several decimal commas say otherwise.
    plain = all(map(PLAIN.fullmatch, torn))
    if tally.max() > 10 * tally.min() and not (plain and tally.max() < 3):
        return int(tally.argmax())
    if plain and tally[0] >= tally[1]:
        return 0
    if read is dates:
        raise AmbiguousError(
            f"in column {name!r}, {torn[0]!r} may have the day or the month first; "
            "write dates as 2024-01-31"
        )
    raise AmbiguousError(
        f"in column {name!r}, {torn[0]!r} may have a decimal mark or a thousands mark; "
        "write numbers as 1234.5"
    )


def readings(read: Reader, words: Sequence[str]) -> Floats:
    return np.array([read(word) for word in words], float).reshape(-1, 2)


def votes(pairs: Floats) -> Ints:
    """How many cells can be read by the first convention only, and by the second only."""
    return np.asarray((np.isfinite(pairs) & np.isnan(pairs[:, ::-1])).sum(axis=0))


def serial_dates(word: str) -> Pair:
    serial = float(np.fmax(*numbers(word)))
    return (serial - SERIAL_1970 if 3_000 < serial < 80_000 else math.nan,) * 2


def compact_dates(word: str) -> Pair:
    return dates(re.sub(r"^\s*(\d{4})(\d\d)(\d\d)(\.0)?\s*$", r"\1-\2-\3", word))
