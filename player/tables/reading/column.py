"""Gathers one column, block by block, in about four bytes a cell.

Cells are first held as places in a list of spellings. Once there are enough spellings to
judge by, a column of numbers or dates is converted, and from then on read directly.
"""

import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from itertools import count

import numpy as np

from copac.common.arrays import Floats, Ints
from copac.common.data.table import Cells, Numbers, Texts, normalize_text
from copac.common.errors import InputError
from copac.common.phrases import counted
from copac.player.tables.reading.notation import AmbiguousError, Context, Notation, are_codes, judge
from copac.player.tables.reading.sheet import Raw
from copac.player.tables.reading.values import (
    EMPTY,
    ISO,
    NO_NUMBER,
    dates,
    is_value,
    numbers,
    spell,
)

ENOUGH = 256  # spellings to judge a column by
MOST_WORDS = 100_000  # past this, only which cells are equal is kept
LARGEST = 1e30  # leaves room for arithmetic in float32


class Want(Enum):
    ANY = auto()
    NUMBER = auto()
    DATE = auto()
    TEXT = auto()
    KEY = auto()  # text whose spelling is not needed
    LABEL = auto()  # text, unless it is numbers that are too many to be classes


class Column:
    def __init__(self, name: str, want: Want, context: Context) -> None:
        self._name = name
        self._want = want
        self._context = context
        self._places: defaultdict[str, int] = defaultdict(count().__next__)
        self._first_rows: list[int] = []  # where each spelling first occurs
        self._store: array[int] | array[float] = array("i")
        self._next_look = ENOUGH
        self._notation: Notation | None = None
        self._unreadable = 0
        self._example = ""

    @property
    def is_plain(self) -> bool:
        """Whether the column has proved to be numbers with a decimal point."""
        return bool(self._notation and self._notation.read is numbers and not self._notation.side)

    def add(self, rows: Sequence[int], cells: Raw) -> None:
        if isinstance(cells, np.ndarray) and self.is_plain:
            self._keep_values(cells.astype(float), rows, cells)
        elif len(cells) > 2 * ENOUGH and len(self._store) == 0:
            # A short start spares spelling out a whole block of numbers.
            self.add(rows[: 2 * ENOUGH], cells[: 2 * ENOUGH])
            self.add(rows[2 * ENOUGH :], cells[2 * ENOUGH :])
        elif self._notation:
            self._keep_values(self._notation.values(spelled(cells)), rows, cells)
        elif self._store.typecode == "q":
            self._store.frombytes(keys(spelled(cells)).tobytes())
        else:
            self._keep_words(rows, spelled(cells))

    def finish(self, notes: list[str]) -> Cells:
        if self._store.typecode == "q":
            return numbered(np.frombuffer(self._store, np.int64))
        if not self._notation and self._want is not Want.LABEL:
            self._judge()
        if not self._notation:
            return self._texts(notes)
        date = self._notation.read is not numbers
        if self._unreadable:
            notes.append(
                f"column {self._name!r}: {counted(self._unreadable, 'cell')} with no "
                f"{'date' if date else 'number'} taken as empty, first {self._example}"
            )
        return Numbers(np.frombuffer(self._store, np.float32), date, self._unreadable)

    def _keep_words(self, rows: Sequence[int], words: Sequence[str]) -> None:
        known = len(self._places)
        codes = np.fromiter(map(self._places.__getitem__, words), np.int32, len(words))
        self._store.frombytes(codes.tobytes())
        if len(self._places) > known:
            found, firsts = np.unique(codes, return_index=True)
            self._first_rows += [rows[i] for i in firsts[found >= known].tolist()]
        if len(self._places) >= self._next_look:
            self._next_look = 4 * len(self._places)
            try:
                self._judge(early=True)
            except AmbiguousError:
                return  # later rows may tell
            if self._want in (Want.ANY, Want.KEY) and len(self._places) > MOST_WORDS:
                self._convert(array("q"), keys(list(self._places)))

    def _judge(self, early: bool = False) -> None:
        if self._want in (Want.TEXT, Want.KEY):
            return
        words, counts = list(self._places), self._counts()
        if self._want is Want.ANY and are_codes(self._name, words):
            return
        date = {Want.NUMBER: False, Want.DATE: True}.get(self._want)
        if found := judge(self._name, words, counts, self._context, date):
            notation, values = found
            # Times within 01/01/2024 read alike either way, but those that follow may not.
            if (
                early
                and notation.read is dates
                and notation.side is None
                and not ISO.match(words[-1])
            ):
                raise AmbiguousError
            self._notation = notation
            self._convert(array("f"), self._checked(values, self._first_rows, words, counts))

    def _convert(self, store: "array[int] | array[float]", by_place: Floats | Ints) -> None:
        store.frombytes(by_place[np.frombuffer(self._store, np.int32)].tobytes())
        self._store, self._first_rows = store, []
        self._places.clear()

    def _keep_values(self, values: Floats, rows: Sequence[int], cells: Raw) -> None:
        self._store.frombytes(self._checked(values, rows, cells).tobytes())

    def _checked(
        self, values: Floats, rows: Sequence[int], cells: Raw, counts: Ints | None = None
    ) -> Floats:
        """As float32, with each cell that is neither a value nor empty counted."""
        wrong = ~(np.abs(values) < LARGEST)
        values[wrong] = np.nan
        gaps = np.flatnonzero(wrong & ~np.isnan(cells) if isinstance(cells, np.ndarray) else wrong)
        for i in gaps.tolist():
            cell = str(cells[i])
            if cell not in NO_NUMBER and normalize_text(cell) not in NO_NUMBER:
                self._unreadable += 1 if counts is None else int(counts[i])
                self._example = self._example or f"{cell[:40]!r} at row {rows[i]}"
        return (values + 0.0).astype(np.float32)  # the sum turns -0 into 0

    def _counts(self) -> Ints:
        return np.bincount(np.frombuffer(self._store, np.int32), minlength=len(self._places))

    def _texts(self, notes: list[str]) -> Cells:
        words, counts = list(self._places), self._counts()
        folded = [normalize_text(word) for word in words]
        strays = [i for i, word in enumerate(folded) if word not in NO_NUMBER]
        if self._want in (Want.NUMBER, Want.DATE) and strays:
            raise InputError(
                f"column {self._name!r} should hold {self._want.name.lower()}s, "
                f"but has {self._cite(min(strays, key=lambda i: is_value(words[i])))}"
            )
        if self._want is Want.ANY and len(words) < ENOUGH:
            strays = [i for i in strays if not is_value(words[i])]
            if strays and any(map(is_value, words)) and 2 * counts[strays].sum() < counts.sum():
                notes.append(f"column {self._name!r} is read as text for {self._cite(strays[0])}")
        # Spellings that normalize_text alike are one word, spelled as most rows have it.
        spellings: dict[str, str] = {}
        for i in np.argsort(-counts, kind="stable").tolist():
            if folded[i] not in EMPTY:
                spellings.setdefault(folded[i], unicodedata.normalize("NFC", words[i].strip()))
        place = {word: i for i, word in enumerate(sorted(spellings))}
        codes = np.array([place.get(word, -1) for word in folded], np.int32)
        return Texts(
            codes[np.frombuffer(self._store, np.int32)], tuple(spellings[w] for w in place)
        )

    def _cite(self, place: int) -> str:
        return f"{list(self._places)[place][:40]!r} at row {self._first_rows[place]}"


def spelled(cells: Raw) -> Sequence[str]:
    if not isinstance(cells, np.ndarray):
        return cells
    values, places = np.unique(cells, return_inverse=True)
    return list(np.array([*map(spell, values)], object)[places])


def keys(words: Sequence[str]) -> Ints:
    """Equal for equal cells, and 0 for empty ones."""
    hashes = (0 if word in EMPTY else hash(word) for word in map(normalize_text, words))
    return np.fromiter(hashes, np.int64, len(words))


def numbered(hashes: Ints) -> Texts:
    """Codes in order of appearance, which unlike the hashes are the same in every process."""
    found, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    codes = np.empty(len(found), np.int32)
    codes[firsts.argsort()] = np.arange(len(found))
    codes[found == 0] = -1
    return Texts(codes[places], ())
