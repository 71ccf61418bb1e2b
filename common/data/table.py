"""A table as it was read, before the sites agree on a schema."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeAlias

import numpy as np

from copac.common.arrays import Floats, Ints, Mask

NUMBER = re.compile(r"[+-]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})(e[+-]?\d{1,3})?", re.ASCII)
INVISIBLE = dict.fromkeys(map(ord, "\0\x1a\xad\u200b\u200e\u200f\ufeff"))


@dataclass(frozen=True, eq=False)
class Numbers:
    values: Floats  # float32, NaN where the cell is empty
    date: bool = False  # the values are days since 1970
    unreadable: int = 0  # how many of the empty cells held something else

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Ints | Mask) -> "Numbers":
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

    def __getitem__(self, rows: Ints | Mask) -> "Texts":
        return Texts(self.codes[rows], self.words)

    @property
    def filled(self) -> Mask:
        return self.codes >= 0


Cells: TypeAlias = Numbers | Texts


def normalize_text(word: str) -> str:
    """Returns the canonical form in which names, categories and labels are compared.

    Letter case and spacing make no difference, and neither does `1` against `1.0`.
    """
    word = "".join(unicodedata.normalize("NFKC", word).casefold().split())
    if word.isascii() and word.isdigit():
        return word.lstrip("0") or "0"
    if not word.isprintable():
        word = word.translate(INVISIBLE)
    if NUMBER.fullmatch(word):
        numerator, denominator = Decimal(word).as_integer_ratio()
        return f"{numerator}" if denominator == 1 else f"#{numerator}/{denominator}"
    return word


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
