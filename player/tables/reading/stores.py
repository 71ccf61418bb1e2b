"""The three ways in which a column's cells are kept while it is read, in 8 bytes a cell at most.

Each grows one buffer, which numpy can view without a copy.
"""

import mmap
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import count

import numpy as np

from copac.common.arrays import Floats, Ints
from copac.common.data.cells import Texts, fold_text
from copac.player.tables.reading.notation import LARGEST, Notation
from copac.player.tables.reading.notes import quoted
from copac.player.tables.reading.sheet import Raw
from copac.player.tables.reading.values import EMPTY, is_no_number

MAPPED = 10_000  # numbers, from which a column has pages of its own


class SpellingStore:
    """Keeps each distinct spelling once, and for each cell the number of its spelling."""

    def __init__(self) -> None:
        self._code_of: defaultdict[str, int] = defaultdict(count().__next__)
        self._codes = array("i")
        self.first_rows: list[int] = []  # where each spelling first occurs

    def __len__(self) -> int:
        return len(self._codes)

    @property
    def distinct(self) -> int:
        return len(self._code_of)

    def words(self) -> list[str]:
        return list(self._code_of)

    def codes(self) -> Ints:
        return np.frombuffer(self._codes, np.int32)

    def counts(self) -> Ints:
        """Counts the cells that have each spelling."""
        return np.bincount(self.codes(), minlength=self.distinct)

    def add(self, rows: Sequence[int], words: Sequence[str]) -> None:
        known = self.distinct
        codes = np.fromiter(map(self._code_of.__getitem__, words), np.int32, len(words))
        self._codes.frombytes(codes.tobytes())
        if self.distinct > known:
            found, firsts = np.unique(codes, return_index=True)
            self.first_rows += [rows[i] for i in firsts[found >= known].tolist()]

    def as_texts(self, fold: Callable[[str], str], empty: Collection[str]) -> Texts:
        """Makes one word of the spellings that fold alike, spelled as most rows have it."""
        words = self.words()
        folded = [fold(word) for word in words]
        commonest: dict[str, str] = {}
        for i in np.argsort(-self.counts(), kind="stable").tolist():
            if folded[i] not in empty:
                commonest.setdefault(folded[i], unicodedata.normalize("NFC", words[i].strip()))
        order = sorted(commonest, key=lambda word: (fold_text(commonest[word]), word))
        place_of = {word: i for i, word in enumerate(order)}
        width = np.int16 if len(order) <= np.iinfo(np.int16).max else np.int32
        places: Ints = np.array([place_of.get(word, -1) for word in folded], width)
        return Texts(places[self.codes()], tuple(commonest[word] for word in order))


class ValueStore:
    """Keeps each cell as a number, and counts the cells that had none."""

    def __init__(self, notation: Notation) -> None:
        self.notation = notation
        self._room: Floats = np.empty(0)
        self._count = 0
        self.empty_words: Counter[str] = Counter()  # cells such as `NA` and `not done`
        self.unreadable = 0  # cells that held any other word
        self.first_unreadable = ""

    def values(self) -> Floats:
        return self._room[: self._count]

    def add(self, rows: Sequence[int], words: Sequence[str]) -> None:
        self._append(self._checked(self.notation.parse(words), rows, words))

    def add_numbers(self, rows: Sequence[int], cells: Floats) -> None:
        """Adds cells that a typed format, or numpy's parser, has made numbers already."""
        self._append(self._checked(cells.astype(float), rows, cells))

    def add_spellings(self, spellings: SpellingStore) -> None:
        """Adds all the cells of another store, and parses each spelling only once."""
        words, counts = spellings.words(), spellings.counts().tolist()
        values = self.notation.parse_distinct(words, counts)
        self._append(self._checked(values, spellings.first_rows, words, counts)[spellings.codes()])

    def _append(self, values: Floats) -> None:
        end = self._count + len(values)
        if end > len(self._room):
            earlier, self._room = self.values(), room_for(max(end, 2 * len(self._room)))
            self._room[: self._count] = earlier
        self._room[self._count : end] = values
        self._count = end

    def _checked(
        self, values: Floats, rows: Sequence[int], cells: Raw, counts: Sequence[int] | None = None
    ) -> Floats:
        """Empties the values that are too large, and counts what stood in the cells with none."""
        gaps = ~(np.abs(values) < LARGEST)
        values[gaps] = np.nan
        if isinstance(cells, np.ndarray):
            gaps &= ~np.isnan(cells)
        for i in np.flatnonzero(gaps).tolist():
            if cell := str(cells[i]):
                self._count_gap(cell, rows[i], 1 if counts is None else counts[i])
        return values + 0.0  # the sum turns -0 into 0

    def _count_gap(self, cell: str, row: int, cells: int) -> None:
        if cell in self.empty_words or is_no_number(cell):
            self.empty_words[cell] += cells
        else:
            self.unreadable += cells
            self.first_unreadable = self.first_unreadable or quoted(cell, row)


def room_for(numbers: int) -> Floats:
    """Returns an array to fill. A large one takes memory only where it is filled.

    It also gives that back when it is outgrown. On the heap, the holes that growing columns leave
    would come to half the table's size.
    """
    if numbers < MAPPED:
        return np.empty(numbers)
    return np.frombuffer(mmap.mmap(-1, 8 * numbers, access=mmap.ACCESS_COPY), np.float64)


class HashStore:
    """Keeps a hash of each cell: enough to tell which cells are equal, as ids need."""

    def __init__(self, spellings: SpellingStore) -> None:
        self._hashes = array("q", hashed(spellings.words())[spellings.codes()].tobytes())

    def add(self, rows: Sequence[int], words: Sequence[str]) -> None:
        self._hashes.frombytes(hashed(words).tobytes())

    def as_texts(self) -> Texts:
        """Numbers the hashes in order of appearance, since they differ between processes."""
        hashes = np.frombuffer(self._hashes, np.int64)
        found, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
        codes = np.empty(len(found), np.int32)
        codes[firsts.argsort()] = np.arange(len(found))
        codes[found == 0] = -1
        return Texts(codes[places], ())


def hashed(words: Sequence[str]) -> Ints:
    """Hashes each cell's folded text, with 0 for empty cells."""
    hashes = (0 if word in EMPTY else hash(word) for word in map(fold_text, words))
    return np.fromiter(hashes, np.int64, len(words))
