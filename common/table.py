"""A table as it was read, before the sites agree on a schema."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeAlias

from copac.common.arrays import Floats, Ints

NUMBER = re.compile(r"[+-]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})(e[+-]?\d{1,3})?", re.ASCII)


@dataclass(frozen=True, eq=False)
class Numbers:
    values: Floats  # float32, NaN where the cell is empty
    date: bool = False  # the values are days since 1970

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True, eq=False)
class Texts:
    codes: Ints  # places in `words`, -1 where the cell is empty
    words: tuple[str, ...]  # as the file spells them; no two fold alike

    def __len__(self) -> int:
        return len(self.codes)


Cells: TypeAlias = Numbers | Texts


def fold(word: str) -> str:
    """The form in which names, categories and labels are compared.

    Letter case and spacing make no difference, and neither does `1` against `1.0`.
    """
    word = "".join(unicodedata.normalize("NFKC", word).casefold().split())
    if NUMBER.fullmatch(word):
        numerator, denominator = Decimal(word).as_integer_ratio()
        return f"{numerator}" if denominator == 1 else f"#{numerator}/{denominator}"
    return word
