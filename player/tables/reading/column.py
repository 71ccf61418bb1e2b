"""Accumulates one column, block by block, in eight bytes a cell at most.

Cells are first dictionary-encoded by spelling. Once there are enough distinct spellings to
infer the type, a column of numbers or dates is converted, and from then on parsed directly.
"""

import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import Enum, auto
from itertools import count

import numpy as np

from copac.common.arrays import Floats, Ints
from copac.common.data.dictionary import Declared, advice
from copac.common.data.table import (
    Cells,
    Numbers,
    Texts,
    fold_text,
    normalize_text,
)
from copac.common.errors import InputError
from copac.player.tables.reading.assumptions import assumptions
from copac.player.tables.reading.codes import (
    are_codes,
    are_long_and_recur,
    respelled_rows,
)
from copac.player.tables.reading.notation import AmbiguousError, Context, Notation, infer
from copac.player.tables.reading.notes import Note
from copac.player.tables.reading.sheet import Raw
from copac.player.tables.reading.values import (
    EMPTY,
    ISO,
    NO_NUMBER,
    NO_VALUE,
    dates,
    is_no_number,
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


class Column:
    def __init__(self, name: str, want: Want, declared: Declared | None, context: Context) -> None:
        self._name = name
        self._declared = declared = declared or Declared()
        self._want = declared_want(want, declared)
        self._spellings = {normalize_text(old): new for old, new in declared.values.items()}
        self._spellings |= dict.fromkeys(map(normalize_text, declared.missing or ()), "")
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
        notation = None if self._declared.values else self._notation
        return bool(notation and notation.read is numbers and not notation.side)

    def add(self, rows: Sequence[int], cells: Raw) -> None:
        typed = isinstance(cells, np.ndarray)
        if typed and self._want is Want.NUMBER and not (self._store or self._declared.values):
            self._notation = Notation(self._name, numbers, self._declared, self._context)
            self._store = array("d")
        if isinstance(cells, np.ndarray) and self.is_plain:
            self._add_values(cells.astype(float), rows, cells)
        elif len(cells) > 2 * INFER_WORDS and len(self._store) == 0:
            # A short start spares spelling out a whole block of numbers.
            self.add(rows[: 2 * INFER_WORDS], cells[: 2 * INFER_WORDS])
            self.add(rows[2 * INFER_WORDS :], cells[2 * INFER_WORDS :])
        elif self._notation:
            words = self._respelled(cells)
            self._add_values(self._notation.values(words), rows, words)
        elif self._store.typecode == "q":
            self._store.frombytes(keys(self._respelled(cells)).tobytes())
        else:
            self._add_words(rows, self._respelled(cells))

    def finish(self, notes: list[Note]) -> Cells:
        if self._store.typecode == "q":
            return numbered(np.frombuffer(self._store, np.int64))
        written = None
        if not self._notation:
            codes, words = np.frombuffer(self._store, np.int32), list(self._codes)
            counts = self._counts()
            self._infer_type()
            if self._notation and len(words) < INFER_WORDS and not self._declared.converts:
                written = as_texts(codes, words, counts, normalize_text, NO_VALUE)
        cells = (
            self._numbers(self._notation, written, notes) if self._notation else self._texts(notes)
        )
        if self._want is not Want.KEY:
            notes += assumptions(self._name, cells, self._notation, self._declared)
        if isinstance(cells, Numbers) and self._declared.scale:
            cells.values[:] *= self._declared.scale
        return cells

    def _respelled(self, cells: Raw) -> Sequence[str]:
        """Spells the cells out, with the dictionary's missing codes and other spellings applied."""
        words = spelled(cells)
        if not self._spellings:
            return words
        new = {word: self._spellings.get(normalize_text(word), word) for word in set(words)}
        return [new[word] for word in words]

    def _numbers(self, notation: Notation, written: Texts | None, notes: list[Note]) -> Numbers:
        values = np.frombuffer(self._store, np.float64)
        if notation.read is numbers and self._declared.missing:
            codes = [numbers(code)[0] for code in self._declared.missing]
            values[np.isin(values, codes)] = np.nan
        if self._unreadable:
            kind = "date" if notation.is_date else "number"
            text = f"column {self._name!r}: {{}} with no {kind} taken as empty"
            notes.append(
                Note(text, self._unreadable, "cell", f", first {self._example}", self._name)
            )
        return Numbers(values, notation.is_date, self._unreadable, written)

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
        if self._want is Want.ANY and are_codes(
            self._name, words, len(self._store), self._context.points
        ):
            return
        date = {Want.NUMBER: False, Want.DATE: True}.get(self._want)
        if notation := infer(self._name, words, counts, self._declared, self._context, date):
            values = notation.parse(words, counts.tolist())
            # Times within 01/01/2024 read alike either way, but those that follow may not.
            if (
                early
                and notation.read is dates
                and notation.side is None
                and not ISO.match(words[-1])
            ):
                raise AmbiguousError
            self._notation = notation
            if notation.read is numbers:
                notation.seen["zeros"] = respelled_rows(words, counts)
                notation.seen["long"] = int(are_long_and_recur(words, len(self._store)))
            self._convert(array("d"), self._checked(values, self._first_rows, words, counts))

    def _convert(self, store: "array[int] | array[float]", by_code: Floats | Ints) -> None:
        store.frombytes(by_code[np.frombuffer(self._store, np.int32)].tobytes())
        self._store, self._first_rows = store, []
        self._codes.clear()

    def _add_values(self, values: Floats, rows: Sequence[int], cells: Raw) -> None:
        self._store.frombytes(self._checked(values, rows, cells).tobytes())

    def _checked(
        self, values: Floats, rows: Sequence[int], cells: Raw, counts: Ints | None = None
    ) -> Floats:
        """Empties the values that are too large, and counts the cells that are unreadable."""
        bad = ~(np.abs(values) < LARGEST)
        values[bad] = np.nan
        gaps = np.flatnonzero(bad & ~np.isnan(cells) if isinstance(cells, np.ndarray) else bad)
        for i in gaps.tolist():
            cell = str(cells[i])
            if cell not in NO_NUMBER and not is_no_number(cell):
                self._unreadable += 1 if counts is None else int(counts[i])
                self._example = self._example or f"{cell[:40]!r} at row {rows[i]}"
        return values + 0.0  # the sum turns -0 into 0

    def _counts(self) -> Ints:
        return np.bincount(np.frombuffer(self._store, np.int32), minlength=len(self._codes))

    def _texts(self, notes: list[Note]) -> Cells:
        words, counts = list(self._codes), self._counts()
        others = [i for i, word in enumerate(words) if normalize_text(word) not in NO_NUMBER]
        if self._want in (Want.NUMBER, Want.DATE) and others:
            raise InputError(
                f"column {self._name!r} should hold {self._want.name.lower()}s, "
                f"but has {self._quote(min(others, key=lambda i: is_value(words[i])))}; "
                f"if that means no value, {advice(self._name, 'missing = [...]')}"
            )
        if self._want is Want.ANY and len(words) < INFER_WORDS:
            strays = [i for i in others if not is_value(words[i])]
            if len(strays) < len(others) and 2 * counts[strays].sum() < counts.sum():
                cause = f" for {self._quote(strays[0])}" if strays else ", as it holds codes"
                line = advice(self._name, 'type = "number"')
                text = f"column {self._name!r} is read as text"
                detail = f"{cause}; if it is a quantity, {line}"
                notes.append(Note(text, detail=detail, column=self._name))
        fold = fold_text if self._want is Want.KEY else normalize_text
        return as_texts(np.frombuffer(self._store, np.int32), words, counts, fold, EMPTY)

    def _quote(self, code: int) -> str:
        return f"{list(self._codes)[code][:40]!r} at row {self._first_rows[code]}"


def as_texts(
    codes: Ints, words: list[str], counts: Ints, fold: Callable[[str], str], empty: set[str]
) -> Texts:
    """Makes one word of the spellings that fold alike, spelled as most rows have it."""
    folded = [fold(word) for word in words]
    spellings: dict[str, str] = {}
    for i in np.argsort(-counts, kind="stable").tolist():
        if folded[i] not in empty:
            spellings.setdefault(folded[i], unicodedata.normalize("NFC", words[i].strip()))
    order = sorted(spellings, key=lambda word: (fold_text(spellings[word]), word))
    place = {word: i for i, word in enumerate(order)}
    width = np.int16 if len(order) <= np.iinfo(np.int16).max else np.int32
    places: Ints = np.array([place.get(word, -1) for word in folded], width)
    return Texts(places[codes], tuple(spellings[word] for word in order))


def declared_want(want: Want, declared: Declared) -> Want:
    """Narrows what a column is read as, where only its dictionary entry says."""
    if want is not Want.ANY:
        return want
    if declared.type:
        return Want[declared.type.upper()]
    if declared.categories:
        return Want.TEXT
    return Want.NUMBER if declared.converts else want


def spelled(cells: Raw) -> Sequence[str]:
    if not isinstance(cells, np.ndarray):
        return cells
    values, inverse = np.unique(cells, return_inverse=True)
    return list(np.array([*map(spell, values)], object)[inverse])


def keys(words: Sequence[str]) -> Ints:
    """Hashes each cell's normalized text, with 0 for empty cells."""
    hashes = (0 if word in EMPTY else hash(word) for word in map(fold_text, words))
    return np.fromiter(hashes, np.int64, len(words))


def numbered(hashes: Ints) -> Texts:
    """Encodes hashes in order of appearance; unlike hashes, the codes are equal in any process."""
    found, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    codes = np.empty(len(found), np.int32)
    codes[firsts.argsort()] = np.arange(len(found))
    codes[found == 0] = -1
    return Texts(codes[inverse], ())
