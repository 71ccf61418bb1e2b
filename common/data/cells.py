"""A table's columns as they were read, and the rules by which words and names are compared."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import compress
from typing import TypeAlias

import numpy as np

from copac.common.arrays import Floats, Ints, Mask

NUMBER = re.compile(r"[+-]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})(e[+-]?\d{1,3})?", re.ASCII)
CODE = re.compile(r"0\d+(\.\d+)?|[1-9]\d+\.(\d{2,}|[1-9])", re.ASCII)  # as 042 and 250.00 are
BETWEEN_DIGITS = re.compile(r"(?<=\d)[\W_]+(?=\d)")  # `dose 1.5` is not `dose 15`
PUNCTUATION = re.compile(r"[^\w%+<>|-]|_|-(?=\w)")  # `CD4+` is not `CD4-`
SERIAL_1970 = 25569  # spreadsheets count days from the end of 1899
SERIAL_DAYS = 3_000, 80_000  # the serial numbers that pass for dates: from 1908 to 2119
# The usual ways to write yes and no. A word means yes or no only beside its partner, or alone.
ANSWERS = (
    ("1", "0"),
    ("yes", "no"),
    ("y", "n"),
    ("true", "false"),
    ("t", "f"),
    ("checked", "unchecked"),
    ("ja", "nein"),
    ("ja", "nee"),
    ("oui", "non"),
    ("si", "no"),
    ("sí", "no"),
    ("sì", "no"),
    ("wahr", "falsch"),
    ("vrai", "faux"),
)
YES = {yes for yes, _ in ANSWERS}
NO = {no for _, no in ANSWERS}
MOST_OTHER_ANSWERS = 2  # words such as `unknown` that may stand beside yes and no
MOST_CATEGORIES = 255
INVISIBLE = dict.fromkeys(map(ord, "\0\x1a\xad\u200b\u200e\u200f\ufeff"))


@dataclass(frozen=True, eq=False)
class Numbers:
    """A column of numbers or dates."""

    values: Floats  # in double precision, NaN where the cell is empty
    date: bool = False  # the values are days since 1970
    unreadable: int = 0  # how many of the empty cells held something else
    written: "Texts | None" = None  # the cells as the file spells them, if it has few spellings

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Ints | Mask | slice) -> "Numbers":
        written = None if self.written is None else self.written[rows]
        return Numbers(self.values[rows], self.date, self.unreadable, written)

    @property
    def filled(self) -> Mask:
        return ~np.isnan(self.values)


class SomeNumbers(Numbers):
    """Some rows of a column of numbers. It looks them up each time, and so holds no copy."""

    _whole: Numbers
    _places: Ints

    def __init__(self, whole: Numbers, places: Ints) -> None:
        vars(self).update(vars(whole), _whole=whole, _places=places)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, rows: Ints | Mask | slice) -> Numbers:
        return self._whole[self._places[rows]]

    @property
    def values(self) -> Floats:
        return self._whole.values[self._places]

    @property
    def written(self) -> "Texts | None":
        written = self._whole.written
        return None if written is None else written[self._places]


@dataclass(frozen=True, eq=False)
class Texts:
    """A column of text, as its distinct words and each cell's place among them."""

    codes: Ints  # places in `words`, -1 where the cell is empty
    words: tuple[str, ...]  # as spelled, no two folding alike; none if they were too many to keep
    # Set if a job's expression made the words. Only the first so many are in the table's outline,
    # and the others must have no say in how those are understood.
    in_outline: int | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Ints | Mask | slice) -> "Texts":
        return Texts(self.codes[rows], self.words, self.in_outline)

    @property
    def filled(self) -> Mask:
        return self.codes >= 0

    def compact(self) -> "Texts":
        """Drops the words that no row has."""
        used = np.isin(np.arange(len(self.words)), self.codes)
        if used.all():
            return self
        new_codes = np.r_[used.cumsum() - 1, -1].astype(np.int32)  # a code of -1 takes the last
        return Texts(new_codes[self.codes], tuple(compress(self.words, used)))


Cells: TypeAlias = Numbers | Texts


def as_categories(cells: Cells) -> Texts | None:
    """Returns a column as categories, or None if it is numbers that are too many for that."""
    if isinstance(cells, Texts):
        return cells
    if cells.written is not None:
        return cells.written
    if isinstance(cells, SomeNumbers):  # so that a job's choice of rows cannot change the answer
        whole = as_categories(cells._whole)
        return None if whole is None else whole[cells._places]
    values = np.unique(cells.values[cells.filled])
    if len(values) > MOST_CATEGORIES or (cells.date and len(values)):
        return None
    words = tuple(np.format_float_positional(value, trim="-") for value in values)
    return Texts(np.where(cells.filled, values.searchsorted(cells.values), -1), words)


@lru_cache(4096)
def normalize_text(word: str) -> str:
    """Returns the canonical form in which names, categories and labels are compared.

    Letter case and spacing make no difference, and neither does `1` against `1.0`. The zeros of a
    code do: `042` is not `42`, and `250.00` is not `250`.
    """
    stripped = word.strip()
    return stripped if CODE.fullmatch(stripped) else fold_text(word)


@lru_cache(4096)
def normalize_name(name: str) -> str:
    """Returns a column's name without its punctuation, but for signs and what parts two numbers."""
    parted = BETWEEN_DIGITS.sub("|", name)
    return normalize_text(PUNCTUATION.sub("", parted) or name)


def find_name(name: str, names: Sequence[str]) -> list[int]:
    """Returns a column's places among the names; failing that, those that differ in punctuation."""
    for form in (normalize_text, normalize_name):
        key = form(name)
        if places := [j for j, other in enumerate(names) if other and form(other) == key]:
            return places
    return []


def fold_text(word: str) -> str:
    """Folds letter case and spacing, and writes a number as its value, whatever its zeros."""
    word = "".join(unicodedata.normalize("NFKC", word).casefold().split())
    if word.isascii() and word.isdigit():
        return word.lstrip("0") or "0"
    if not word.isprintable():
        word = word.translate(INVISIBLE)
    if NUMBER.fullmatch(word):
        numerator, denominator = Decimal(word).as_integer_ratio()
        return f"{numerator}" if denominator == 1 else f"#{numerator}/{denominator}"
    return word


def truth(word: str) -> bool | None:
    """Returns what a usual spelling of yes or no means, and None for any other word."""
    word = normalize_text(word)
    return word in YES if word in YES or word in NO else None


def yes_and_no(words: Sequence[str]) -> dict[bool, int]:
    """Returns the places of yes and of no, if the words answer a yes-or-no question.

    Two other words, such as `unknown`, may be among them, but no other number. So in Y, N and T
    the T is one of those, and is not taken for true.
    """
    if len(words) > 2 + MOST_OTHER_ANSWERS:
        return {}
    place = {normalize_text(word): i for i, word in enumerate(words)}
    pairs = [(yes, no) for yes, no in ANSWERS if yes in place and no in place]
    answers = place.keys() & (YES | NO)
    if len(pairs) == 1:
        yes, no = pairs[0]
        found = {True: place[yes], False: place[no]}
    elif len(answers) == 1 and not answers & {"t", "f"}:  # F alone is more likely a sex
        (answer,) = answers
        found = {answer in YES: place[answer]}
    else:
        return {}
    others = [word for i, word in enumerate(words) if i not in found.values()]
    if len(others) > MOST_OTHER_ANSWERS or any(map(NUMBER.fullmatch, others)):
        return {}
    return found


def is_yes_no(words: Sequence[str]) -> bool:
    """Tells whether the words are yes, or no, or both, and nothing else."""
    return len(yes_and_no(words)) == len(words) > 0


def same_answers(words: Sequence[str]) -> tuple[str, str] | None:
    """Finds two spellings of yes, or of no, in a column that has only such words.

    T or F without the other stands for something else, such as transferred.
    """
    meanings = [truth(word) for word in words]
    t_and_f = {"t", "f"}.intersection(map(normalize_text, words))
    if None in meanings or len(t_and_f) == 1:
        return None
    for meaning in (True, False):
        alike = [word for word, its in zip(words, meanings, strict=True) if its is meaning]
        if len(alike) > 1:
            return alike[0], alike[1]
    return None


def looks_typed(words: Sequence[str]) -> bool:
    """Tells whether the words are all numbers, or all booleans."""
    lower = {word.lower() for word in words}
    return all(map(NUMBER.fullmatch, lower)) or lower <= {"true", "false"}


def near_twins(words: Sequence[str]) -> tuple[str, str] | None:
    """Finds two words that differ only in surrounding punctuation, such as `>50K` and `>50K.`."""
    seen: dict[str, str] = {}
    for word in words:
        stripped = word.strip("'\"`").rstrip(".,;:!").strip()
        other = seen.setdefault("".join(stripped.casefold().split()), word)
        if stripped and other != word and normalize_text(other) != normalize_text(word):
            return other, word
    return None
