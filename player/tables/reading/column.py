"""Accumulates one column, block by block, in about four bytes a cell.

Cells are first dictionary-encoded by spelling. Once there are enough distinct spellings to
infer the type, a column of numbers or dates is converted, and from then on parsed directly.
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
from copac.player.tables.reading.notation import AmbiguousError, Context, Notation, are_codes, infer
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

INFER_WORDS = 256  # distinct spellings to infer a column's type from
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
        self._codes: defaultdict[str, int] = defaultdict(count().__next__)
        self._first_rows: list[int] = []  # where each spelling first occurs
        self._store: array[int] | array[float] = array("i")
        self._next_inference = INFER_WORDS
        self._notation: Notation | None = None
        self._unreadable = 0
        self._example = ""

    @property
    def is_plain(self) -> bool:
        """Whether the column has proved to be numbers with a decimal point."""
        return bool(self._notation and self._notation.read is numbers and not self._notation.side)

    def add(self, rows: Sequence[int], cells: Raw) -> None:
        if isinstance(cells, np.ndarray) and self.is_plain:
            self._add_values(cells.astype(float), rows, cells)
        elif len(cells) > 2 * INFER_WORDS and len(self._store) == 0:
            # A short start spares spelling out a whole block of numbers.
            self.add(rows[: 2 * INFER_WORDS], cells[: 2 * INFER_WORDS])
            self.add(rows[2 * INFER_WORDS :], cells[2 * INFER_WORDS :])
        elif self._notation:
            self._add_values(self._notation.values(spelled(cells)), rows, cells)
        elif self._store.typecode == "q":
            self._store.frombytes(keys(spelled(cells)).tobytes())
        else:
            self._add_words(rows, spelled(cells))

    def finish(self, notes: list[str]) -> Cells:
        if self._store.typecode == "q":
            return numbered(np.frombuffer(self._store, np.int64))
        if not self._notation and self._want is not Want.LABEL:
            self._infer_type()
        if not self._notation:
            return self._texts(notes)
        date = self._notation.read is not numbers
        if self._unreadable:
            notes.append(
                f"column {self._name!r}: {counted(self._unreadable, 'cell')} with no "
                f"{'date' if date else 'number'} taken as empty, first {self._example}"
            )
        return Numbers(np.frombuffer(self._store, np.float32), date, self._unreadable)

    def _add_words(self, rows: Sequence[int], words: Sequence[str]) -> None:
        known = len(self._codes)
        codes = np.fromiter(map(self._codes.__getitem__, words), np.int32, len(words))
        self._store.frombytes(codes.tobytes())
        if len(self._codes) > known:
            found, firsts = np.unique(codes, return_index=True)
            self._first_rows += [rows[i] for i in firsts[found >= known].tolist()]
        if len(self._codes) >= self._next_inference:
            self._next_inference = 4 * len(self._codes)
            try:
                self._infer_type(early=True)
            except AmbiguousError:
                return  # later rows may tell
            if self._want in (Want.ANY, Want.KEY) and len(self._codes) > MOST_WORDS:
                self._convert(array("q"), keys(list(self._codes)))

    def _infer_type(self, early: bool = False) -> None:
        if self._want in (Want.TEXT, Want.KEY):
            return
        words, counts = list(self._codes), self._counts()
        if self._want is Want.ANY and are_codes(self._name, words):
            return
        date = {Want.NUMBER: False, Want.DATE: True}.get(self._want)
        if found := infer(self._name, words, counts, self._context, date):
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
            self._convert(array("f"), self._float32(values, self._first_rows, words, counts))

    def _convert(self, store: "array[int] | array[float]", by_code: Floats | Ints) -> None:
        store.frombytes(by_code[np.frombuffer(self._store, np.int32)].tobytes())
        self._store, self._first_rows = store, []
        self._codes.clear()

    def _add_values(self, values: Floats, rows: Sequence[int], cells: Raw) -> None:
        self._store.frombytes(self._float32(values, rows, cells).tobytes())

    def _float32(
        self, values: Floats, rows: Sequence[int], cells: Raw, counts: Ints | None = None
    ) -> Floats:
        """Converts values to float32, and counts the cells that are neither a value nor empty."""
        bad = ~(np.abs(values) < LARGEST)
        values[bad] = np.nan
        gaps = np.flatnonzero(bad & ~np.isnan(cells) if isinstance(cells, np.ndarray) else bad)
        for i in gaps.tolist():
            cell = str(cells[i])
            if cell not in NO_NUMBER and normalize_text(cell) not in NO_NUMBER:
                self._unreadable += 1 if counts is None else int(counts[i])
                self._example = self._example or f"{cell[:40]!r} at row {rows[i]}"
        return (values + 0.0).astype(np.float32)  # the sum turns -0 into 0

    def _counts(self) -> Ints:
        return np.bincount(np.frombuffer(self._store, np.int32), minlength=len(self._codes))

    def _texts(self, notes: list[str]) -> Cells:
        words, counts = list(self._codes), self._counts()
        folded = [normalize_text(word) for word in words]
        others = [i for i, word in enumerate(folded) if word not in NO_NUMBER]
        if self._want in (Want.NUMBER, Want.DATE) and others:
            raise InputError(
                f"column {self._name!r} should hold {self._want.name.lower()}s, "
                f"but has {self._quote(min(others, key=lambda i: is_value(words[i])))}"
            )
        if self._want is Want.ANY and len(words) < INFER_WORDS:
            others = [i for i in others if not is_value(words[i])]
            if others and any(map(is_value, words)) and 2 * counts[others].sum() < counts.sum():
                notes.append(f"column {self._name!r} is read as text for {self._quote(others[0])}")
        # Spellings that normalize alike are one word, spelled as most rows have it.
        spellings: dict[str, str] = {}
        for i in np.argsort(-counts, kind="stable").tolist():
            if folded[i] not in EMPTY:
                spellings.setdefault(folded[i], unicodedata.normalize("NFC", words[i].strip()))
        place = {word: i for i, word in enumerate(sorted(spellings))}
        codes = np.array([place.get(word, -1) for word in folded], np.int32)
        return Texts(
            codes[np.frombuffer(self._store, np.int32)], tuple(spellings[w] for w in place)
        )

    def _quote(self, code: int) -> str:
        return f"{list(self._codes)[code][:40]!r} at row {self._first_rows[code]}"


def spelled(cells: Raw) -> Sequence[str]:
    if not isinstance(cells, np.ndarray):
        return cells
    values, inverse = np.unique(cells, return_inverse=True)
    return list(np.array([*map(spell, values)], object)[inverse])


def keys(words: Sequence[str]) -> Ints:
    """Hashes each cell's normalized text, with 0 for empty cells."""
    hashes = (0 if word in EMPTY else hash(word) for word in map(normalize_text, words))
    return np.fromiter(hashes, np.int64, len(words))


def numbered(hashes: Ints) -> Texts:
    """Encodes hashes in order of appearance; unlike hashes, the codes are equal in any process."""
    found, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    codes = np.empty(len(found), np.int32)
    codes[firsts.argsort()] = np.arange(len(found))
    codes[found == 0] = -1
    return Texts(codes[inverse], ())
