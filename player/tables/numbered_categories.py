"""Points out a column of small whole numbers that may stand for categories.

This is a guess, so the column stays a quantity until the dictionary says otherwise.
"""

import re
from dataclasses import dataclass

import numpy as np

from copac.common.data.cells import Cells, Numbers
from copac.common.data.dictionary import Declared, advice
from copac.player.tables.identifiers import has_id_word
from copac.player.tables.reading.notes import Note

CATEGORY_NAME = re.compile(
    r"(code|type|category|(?<![a-z])(cd|cat))$|(?<![a-z])(race|ethnic|marital|region|disposition|"
    r"ward|department|specialty|payer|insurance|occupation|religion|arm)(?![a-z]{4})",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class CategorySigns:
    """When whole numbers look like the codes of categories."""

    fewest: int = 3  # distinct numbers; with two, a quantity and categories give the same fit
    most: int = 50  # distinct numbers, under a name such as `admission_type_id`
    most_unnamed: int = 6  # under any other name, where they must run 1, 2, 3; a count starts at 0
    largest: int = 999
    first_rows: int = 1000  # that rule most columns out, for speed
    rows_a_code: int = 5  # on average, at least


CATEGORY_SIGNS = CategorySigns()


def notes_on_numbered_categories(name: str, cells: Cells, declared: Declared) -> list[Note]:
    if declared.type or declared.converts or declared.range:
        return []
    if not isinstance(cells, Numbers) or cells.date or not look_like_categories(name, cells):
        return []
    line = advice(name, 'type = "text"')
    text = f"its small whole numbers are taken as a quantity; if they are categories, {line}"
    return [Note(f"column {name!r}: {text}", column=name)]


def look_like_categories(name: str, cells: Numbers) -> bool:
    signs = CATEGORY_SIGNS
    first = np.unique(cells.values[: signs.first_rows])
    if len(first) > signs.most + 1:  # one may be NaN
        return False
    values = cells.values[cells.filled]
    codes = np.unique(values)
    if len(codes) < signs.fewest or len(values) < signs.rows_a_code * len(codes):
        return False
    if (codes % 1).any() or np.abs(codes).max() > signs.largest:
        return False
    if has_id_word(name) or CATEGORY_NAME.search(name):
        return len(codes) <= signs.most
    return len(codes) <= signs.most_unnamed and codes[0] == 1 and codes[-1] == len(codes)
