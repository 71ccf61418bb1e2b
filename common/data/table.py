"""A table as it was read, before the sites agree on a schema."""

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
SERIAL_1970 = 25569  # spreadsheets count days from the end of 1899
SERIAL_DAYS = 3_000, 80_000  # the serial numbers that pass for dates: from 1908 to 2119
YES = {"1", "yes", "y", "true", "t", "checked", "ja", "oui", "si", "sí", "sì", "wahr", "vrai"}
NO = {"0", "no", "n", "false", "f", "unchecked", "nein", "nee", "non", "falsch", "faux"}
INVISIBLE = dict.fromkeys(map(ord, "\0\x1a\xad\u200b\u200e\u200f\ufeff"))


@dataclass(frozen=True, eq=False)
class Numbers:
    values: Floats  # float32, NaN where the cell is empty
    date: bool = False  # the values are days since 1970
    unreadable: int = 0  # how many of the empty cells held something else

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Ints | Mask | slice) -> "Numbers":
        return Numbers(self.values[rows], self.date, self.unreadable)

    @property
    def filled(self) -> Mask:
        return ~np.isnan(self.values)


@dataclass(frozen=True, eq=False)
class Texts:
    codes: Ints  # places in `words`, -1 where the cell is empty
    words: tuple[str, ...]  # as spelled, no two folding alike; none if they were too many to keep

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Ints | Mask | slice) -> "Texts":
        return Texts(self.codes[rows], self.words)

    @property
    def filled(self) -> Mask:
        return self.codes >= 0

    def compact(self) -> "Texts":
        """Drops the words that no row has."""
        used = np.isin(np.arange(len(self.words)), self.codes)
        if used.all():
            return self
        codes = np.r_[used.cumsum() - 1, -1].astype(np.int32)[self.codes]
        return Texts(codes, tuple(compress(self.words, used)))


Cells: TypeAlias = Numbers | Texts


def as_words(cells: Numbers) -> Texts:
    """Returns 0 and 1 as words, to be matched with no and yes. Any other number is empty."""
    codes = np.where((cells.values == 0) | (cells.values == 1), cells.values, -1)
    return Texts(codes.astype(np.int32), ("0", "1"))


@lru_cache(4096)
def normalize_text(word: str) -> str:
    """Returns the canonical form in which names, categories and labels are compared.

    Letter case and spacing make no difference, and neither does `1` against `1.0`. The zeros of a
    code do: `042` is not `42`, and `250.00` is not `250`.
    """
    return code if CODE.fullmatch(code := word.strip()) else fold_text(word)


@lru_cache(4096)
def normalize_name(name: str) -> str:
    """Returns a column's name without its punctuation, but for signs and what parts two numbers."""
    parted = re.sub(r"(?<=\d)[\W_]+(?=\d)", "|", name)
    return normalize_text(re.sub(r"[^\w%+<>|-]|_|-(?=\w)", "", parted) or name)


def find_name(name: str, names: Sequence[str]) -> list[int]:
    """Returns a column's places among the names; failing that, those that differ in punctuation."""
    for form in (normalize_text, normalize_name):
        key = form(name)
        if places := [j for j, other in enumerate(names) if other and form(other) == key]:
            break
    return places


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


def is_yes_no(words: Sequence[str]) -> bool:
    """Whether all the words spell yes or no. F alone is more likely a sex."""
    keys = set(map(normalize_text, words))
    return bool(keys) and keys <= YES | NO and ("f" not in keys or "t" in keys)


def looks_typed(words: Sequence[str]) -> bool:
    """Whether the words are all numbers, or all booleans."""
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
