"""Reads one column, block by block.

A spelling is a cell's text as the file has it. A column starts in a `SpellingStore`, which keeps
each distinct spelling once, and leaves it at most once:

- for a `ValueStore`, as soon as its spellings show that it holds numbers or dates;
- for a `HashStore`, if it is text with too many spellings to keep.

A column with few spellings gets its type only at the end, from all its cells.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats
from copac.common.data.cells import Cells, Numbers, Texts, fold_text, normalize_text
from copac.common.data.dictionary import Declared, advice
from copac.common.errors import InputError
from copac.player.tables.reading.assumptions import ColumnNotes
from copac.player.tables.reading.codes import CODE_NAME, are_codes
from copac.player.tables.reading.inference import DATE_NAME, TypeInference, Want
from copac.player.tables.reading.notation import (
    COMMA,
    LARGEST,
    AmbiguousError,
    DateNotation,
    Notation,
    NumberNotation,
    TableHints,
)
from copac.player.tables.reading.notes import quoted
from copac.player.tables.reading.sheet import Raw, spelled
from copac.player.tables.reading.stores import HashStore, SpellingStore, ValueStore
from copac.player.tables.reading.values import (
    EMPTY,
    ISO,
    NO_VALUE,
    is_empty,
    is_no_number,
    is_value,
    numbers,
)


@dataclass(frozen=True)
class SpellingLimits:
    """When a column leaves its `SpellingStore`."""

    to_infer: int = 256  # distinct spellings from which a type is first inferred
    retry_factor: int = 4  # text is tried again when it has so many times as many
    first_rows: int = 512  # of a large first block, which are spelled out to infer the type
    to_keep: int = 100_000  # past this, only which cells are equal is kept


SPELLINGS = SpellingLimits()


class ColumnReader:
    """Takes a column's cells through `add`, and returns them typed from `finish`."""

    def __init__(self, name: str, want: Want, declared: Declared, hints: TableHints) -> None:
        self._name = name
        self._want = declared_want(want, declared)
        self._declared = declared
        self._hints = hints
        self._respellings = {normalize_text(old): new for old, new in declared.values.items()}
        self._respellings |= {normalize_text(code): "" for code in declared.missing or ()}
        self._store: SpellingStore | ValueStore | HashStore = SpellingStore()
        self._next_inference = SPELLINGS.to_infer
        self.notes = ColumnNotes(name, declared)
        self.empty_words: Counter[str] = Counter()  # such as `NA`, once the column is finished

    @property
    def is_plain(self) -> bool:
        """Whether the column has proved to be numbers with a decimal point, as `float` reads."""
        if not isinstance(self._store, ValueStore) or self._declared.values:
            return False
        notation = self._store.notation
        return isinstance(notation, NumberNotation) and notation.decimal_mark != COMMA

    def add(self, rows: Sequence[int], cells: Raw) -> None:
        """Adds a block's cells. `rows` has their numbers in the file, for messages."""
        is_first = isinstance(self._store, SpellingStore) and len(self._store) == 0
        if isinstance(cells, np.ndarray):
            if is_first and self._are_plain_numbers(cells):
                self._store = ValueStore(NumberNotation(self._name, self._declared, self._hints))
            if isinstance(self._store, ValueStore) and self.is_plain:
                self._store.add_numbers(rows, cells)
                return
        start = SPELLINGS.first_rows
        if is_first and len(cells) > start:  # which spares spelling out a whole block of numbers
            self.add(rows[:start], cells[:start])
            self.add(rows[start:], cells[start:])
            return
        self._store.add(rows, self._respelled(cells))
        if isinstance(self._store, SpellingStore) and self._store.distinct >= self._next_inference:
            self._next_inference = SPELLINGS.retry_factor * self._store.distinct
            self._store = self._better_store(self._store)

    def finish(self) -> Cells:
        """Returns the column, and completes `notes` and `empty_words`."""
        store = self._store
        if isinstance(store, HashStore):
            return store.as_texts()
        if isinstance(store, ValueStore):
            return self._finish_numbers(store, written=None)
        notation = self._infer(store)
        if notation is None:
            return self._finish_texts(store)
        written = None
        if store.distinct < SPELLINGS.to_infer and not self._declared.converts:
            written = store.as_texts(normalize_text, NO_VALUE)  # a job may take it for categories
        return self._finish_numbers(self._parsed(store, notation), written)

    def try_number(self, cell: str) -> tuple[float, Floats] | None:
        """Returns a cell as this column would read it, and the numbers so far. It adds nothing.

        Returns None unless both are numbers.
        """
        store = self._store
        try:
            if isinstance(store, SpellingStore) and (notation := self._infer(store)):
                store = self._parsed(store, notation)
            if not isinstance(store, ValueStore) or store.notation.is_date:
                return None
            value = store.notation.try_cell(cell)
        except InputError:  # `finish` raises it again, unless later rows settle it
            return None
        return (value, store.values()) if abs(value) < LARGEST else None

    def _are_plain_numbers(self, cells: Floats) -> bool:
        """Tells whether a typed column's first cells show its type with no need to spell them."""
        if self._want is Want.NUMBER:
            return not self._declared.values
        may_be_other = CODE_NAME.search(self._name) or DATE_NAME.search(self._name)
        if self._want is not Want.ANY or self._respellings or may_be_other:
            return False
        first = cells[: SPELLINGS.first_rows]
        fractions = first[np.isfinite(first) & (first != np.rint(first))]
        return len(np.unique(fractions)) >= SPELLINGS.to_infer

    def _respelled(self, cells: Raw) -> Sequence[str]:
        """Spells the cells out, with the dictionary's missing codes and other spellings applied."""
        words = spelled(cells)
        if not self._respellings:
            return words
        new = {word: self._respellings.get(normalize_text(word), word) for word in set(words)}
        return [new[word] for word in words]

    def _better_store(self, spellings: SpellingStore) -> SpellingStore | ValueStore | HashStore:
        """Returns the store for the rest of the column, which may be the one that it has."""
        notation = self._infer(spellings)
        if notation is None:
            may_hash = self._want in (Want.ANY, Want.KEY)
            if may_hash and spellings.distinct > SPELLINGS.to_keep:
                return HashStore(spellings)
            return spellings
        try:
            parsed = self._parsed(spellings, notation)
        except AmbiguousError:
            return spellings  # later rows may tell
        # Dates such as 01/01/2024 read alike with the day or the month first. If all so far do,
        # the column stays as spellings until a later row shows the order.
        has_no_order = isinstance(notation, DateNotation) and notation.order is None
        if has_no_order and not ISO.match(spellings.words()[-1]):
            return spellings
        return parsed

    def _infer(self, spellings: SpellingStore) -> Notation | None:
        """Returns the notation of the cells so far, or None if they are text."""
        if self._want in (Want.TEXT, Want.KEY):
            return None
        words = spellings.words()
        if self._want is Want.ANY and are_codes(self._name, words, len(spellings), self._hints):
            return None
        inference = TypeInference(words, spellings.counts(), self._want)
        return inference.notation(self._name, self._declared, self._hints)

    def _parsed(self, spellings: SpellingStore, notation: Notation) -> ValueStore:
        store = ValueStore(notation)
        store.add_spellings(spellings)
        if isinstance(notation, NumberNotation):
            self.notes.look_for_codes(spellings)
        return store

    def _finish_numbers(self, store: ValueStore, written: Texts | None) -> Numbers:
        values = store.values()
        if isinstance(store.notation, NumberNotation) and self._declared.missing:
            # Cells that came as numbers were never respelled.
            codes = [numbers(code)[0] for code in self._declared.missing]
            values[np.isin(values, codes)] = np.nan
        self.empty_words = store.empty_words
        self.notes.on_values(store)
        if self._declared.scale:
            self._scale(values, self._declared.scale)
        return Numbers(values, store.notation.is_date, store.unreadable, written)

    def _scale(self, values: Floats, scale: float) -> None:
        values *= scale
        if (np.abs(values) >= LARGEST).any():
            raise InputError(
                f"the dictionary's scale takes column {self._name!r} past {LARGEST:g}, the largest "
                "number that copac holds"
            )

    def _finish_texts(self, spellings: SpellingStore) -> Texts:
        if self._want is Want.KEY:
            return spellings.as_texts(fold_text, EMPTY)
        words, counts = spellings.words(), spellings.counts()
        filled = [i for i, word in enumerate(words) if not is_no_number(word)]
        if self._want in (Want.NUMBER, Want.DATE) and filled:
            # The message quotes the first word that is neither a number nor a date, if any is.
            worst = min(filled, key=lambda i: is_value(words[i]))
            raise InputError(
                f"column {self._name!r} should hold {self._want.name.lower()}s, "
                f"but has {quoted(words[worst], spellings.first_rows[worst])}; "
                f"if that means no value, {advice(self._name, 'missing = [...]')}"
            )
        if self._want is Want.ANY and len(words) < SPELLINGS.to_infer:
            self.notes.on_numbers_read_as_text(spellings)
        self.empty_words.update({w: int(counts[i]) for i, w in enumerate(words) if is_empty(w)})
        texts = spellings.as_texts(normalize_text, EMPTY)
        self.notes.on_texts(texts)
        return texts


def declared_want(want: Want, declared: Declared) -> Want:
    """Narrows what a column is read as, where only its dictionary entry says."""
    if want is not Want.ANY:
        return want
    if declared.type:
        return Want[declared.type.upper()]
    if declared.categories:
        return Want.TEXT
    return Want.NUMBER if declared.converts else want
