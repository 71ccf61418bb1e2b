"""Checks a column once it is read: notes what was assumed, and refuses what cannot be."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from copac.common.arrays import Floats
from copac.common.data.cells import Texts, normalize_text, same_answers
from copac.common.data.dictionary import Declared, advice, values_line
from copac.common.errors import InputError
from copac.common.phrases import listed
from copac.player.tables.reading.codes import (
    are_long_and_recur,
    count_last_zeros,
    count_too_precise,
    missing_codes,
)
from copac.player.tables.reading.inference import units_line
from copac.player.tables.reading.notation import (
    Assumed,
    DateNotation,
    DurationNotation,
    SerialDateNotation,
)
from copac.player.tables.reading.notes import Note, quoted
from copac.player.tables.reading.stores import SpellingStore, ValueStore
from copac.player.tables.reading.values import (
    EMPTY,
    NONE,
    VOCABULARY,
    is_no_number,
    is_value,
)

CENTURY = 95 * 365  # days; two-digit years that span more have wrapped around
IN_HOURS = "durations are taken in hours"
UNDECLARED = "{} outside what the dictionary declares"
AS_TEXT = 'type = "text"'
AS_NUMBER = 'type = "number"'


class ColumnNotes:
    """Collects the notes on one column in `found`."""

    def __init__(self, name: str, declared: Declared) -> None:
        self._name = name
        self._declared = declared
        self.found: list[Note] = []
        self._last_zeros = 0  # rows such as 250.10, beside 250.1
        self._long_and_recurring = False

    def look_for_codes(self, spellings: SpellingStore) -> None:
        """Records the signs of codes that only the spellings of a column of numbers show."""
        words = spellings.words()
        self._last_zeros = count_last_zeros(words, spellings.counts())
        self._long_and_recurring = are_long_and_recur(words, len(spellings))

    def on_numbers_read_as_text(self, spellings: SpellingStore) -> None:
        """Says why a column is text, if most of its rows are numbers."""
        words, counts = spellings.words(), spellings.counts()
        filled = [i for i, word in enumerate(words) if not is_no_number(word)]
        strays = [i for i in filled if not is_value(words[i])]
        if len(strays) == len(filled) or 2 * counts[strays].sum() >= counts.sum():
            return
        cause = ", as it holds codes"
        if strays:
            cause = f" for {quoted(words[strays[0]], spellings.first_rows[strays[0]])}"
        detail = cause + self._remedy("if it is a quantity", AS_NUMBER)
        text = f"column {self._name!r} is read as text"
        self.found.append(Note(text, detail=detail, column=self._name))

    def on_texts(self, cells: Texts) -> None:
        if self._declared.categories:
            known = set(map(normalize_text, self._declared.categories))
            others = [i for i, word in enumerate(cells.words) if normalize_text(word) not in known]
            self._count(UNDECLARED, int(np.isin(cells.codes, others).sum()))
        elif not self._declared.type and (twins := same_answers(cells.words)):
            remedy = self._remedy("if they do", values_line({twins[1]: twins[0]}))
            self._say("two words that may both mean yes, or no, are kept apart", remedy)

    def on_values(self, store: ValueStore) -> None:
        """Notes what was assumed of a column of numbers or dates, before its `scale`."""
        notation, values = store.notation, store.values()
        kind = "date" if notation.is_date else "number"
        first = f", first {store.first_unreadable}"
        self._count(f"{{}} with no {kind} taken as empty", store.unreadable, first)
        self._on_empty_words(store.empty_words)
        if self._declared.range:
            low, high = self._declared.range
            scaled = values * (self._declared.scale or 1)
            self._count(UNDECLARED, int(np.count_nonzero((scaled < low) | (scaled > high))))
        self._on_marks(notation.assumed, values)
        if isinstance(notation, DurationNotation):
            self._say(IN_HOURS)
        if isinstance(notation, SerialDateNotation) and not self._declared.type:
            self._say(
                "numbers are taken as a spreadsheet's dates", self._remedy("if not", AS_NUMBER)
            )
        if isinstance(notation, DateNotation) and not self._declared.first_year:
            self._on_short_years(notation, values)
        if not notation.is_date and not self._declared.type:
            self._on_likeness_to_codes(values)
        if not notation.is_date and self._declared.missing is None:
            self._on_codes_for_missing(values)

    def _on_empty_words(self, empty_words: Mapping[str, int]) -> None:
        """Names the words that people wrote for no value. The table's own note has `NA`."""
        counts = by_vocabulary(empty_words)
        remedy = self._remedy("if it means zero", f"values = {{ {NONE} = 0 }}")
        if counts[NONE]:
            text = f"column {self._name!r}: {{}} with the word {NONE!r} taken as empty"
            self.found.append(
                Note(text, counts[NONE], detail=remedy, column=self._name, only_as_numbers=True)
            )
        words = sorted(counts.keys() - EMPTY - {NONE})
        self._count(f"{{}} with {listed(words)} taken as empty", sum(counts[w] for w in words))

    def _on_marks(self, assumed: Assumed, values: Floats) -> None:
        if assumed.percentages:
            over_one = np.count_nonzero(np.abs(values) > 1)
            if over_one > assumed.percentages_over_100:
                raise InputError(
                    f"column {self._name!r} has numbers with a percent sign and without; if 55% "
                    f"means 55 there, {advice(self._name, units_line({'%': 1}))}, or 0.01 if it "
                    "means 0.55"
                )
        self._count("{} with a limit taken at the limit", assumed.limits)
        self._count("{} with a unit taken as numbers", assumed.units)
        self._count("{} with a flag taken as numbers", assumed.flags)
        if assumed.point:
            self._say("a point is taken as a decimal mark", self._remedy("if not", 'decimal = ","'))
        if assumed.comma:
            self._say("a comma is taken as a decimal mark", self._remedy("if not", AS_TEXT))

    def _on_short_years(self, notation: DateNotation, values: Floats) -> None:
        rows, line = notation.assumed.short_years, "first_year = 1920"
        if rows and np.nanmax(values) - np.nanmin(values) > CENTURY:
            raise InputError(
                f"column {self._name!r} has two-digit years whose century is unclear; to give the "
                f"earliest year, {advice(self._name, line)}"
            )
        years = f"{notation.first_year} to {notation.first_year + 99}"
        text = f"{{}} with a two-digit year taken as {years}"
        self._count(text, rows, self._remedy("if not", line))

    def _on_likeness_to_codes(self, values: Floats) -> None:
        remedy = self._remedy("if they are codes", AS_TEXT)
        self._count("{} taken as equal to others that lack a last zero", self._last_zeros, remedy)
        if self._long_and_recurring:
            self._say("long numbers that recur are taken as quantities", remedy)
        text = "{} with more than the 7 digits that training compares, so near values may merge"
        self._count(text, count_too_precise(values), remedy)

    def _on_codes_for_missing(self, values: Floats) -> None:
        codes = missing_codes(values)
        if not codes:
            return
        rows = int(np.isin(values, np.array(codes, float)).sum())
        if rows > 1:
            text = "{} with a far-off value, like a code for missing, taken as measured"
            self._count(text, rows, self._remedy("if it is one", f"missing = [{', '.join(codes)}]"))

    def _remedy(self, condition: str, line: str) -> str:
        return f"; {condition}, {advice(self._name, line)}"

    def _say(self, text: str, detail: str = "", cells: int = 0) -> None:
        name = self._name
        self.found.append(Note(f"column {name!r}: {text}", cells, detail=detail, column=name))

    def _count(self, text: str, cells: int, detail: str = "") -> None:
        """Adds a note on so many cells, if there are any."""
        if cells:
            self._say(text, detail, cells)


def by_vocabulary(empty_words: Mapping[str, int]) -> Counter[str]:
    """Counts cells by the reader's own spelling of their word. Blank cells are left out."""
    counts: Counter[str] = Counter()
    for cell, count in empty_words.items():
        if word := VOCABULARY[normalize_text(cell)]:
            counts[word] += count
    return counts


def notes_on_empty_words(columns: Iterable[tuple[str, Mapping[str, int]]]) -> list[Note]:
    """Returns one note for the whole table on `NA` and its like, which many columns may have."""
    words: set[str] = set()
    names = []
    for name, empty_words in columns:
        if found := EMPTY.intersection(by_vocabulary(empty_words)):
            words |= found
            names.append(name)
    if not words:
        return []
    text = f"cells with {listed(sorted(word.upper() for word in words))} are taken as empty"
    return [Note(text, detail=f", in {listed(names)}")]
