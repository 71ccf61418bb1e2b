"""Reads a column as a job's label, and refuses one that would give a wrong result unnoticed."""

import numpy as np

from copac.common.data.cells import (
    NUMBER,
    Cells,
    Numbers,
    Texts,
    is_yes_no,
    near_twins,
    normalize_text,
    same_answers,
)
from copac.common.data.dictionary import Declared, advice, values_line
from copac.common.errors import InputError
from copac.common.phrases import listed
from copac.player.tables.reading.codes import MISSING_CODE, missing_codes
from copac.player.tables.reading.notes import CellError, Note
from copac.player.tables.reading.values import NO_VALUE, NULL_CODES, VOCABULARY, is_value


def without_null_codes(classes: Texts, declared: Declared) -> Texts:
    """Empties the cells that say that there is no class, such as `UNK`, or `unknown` beside yes."""
    if declared.missing is not None:
        return classes
    others = [word for word in classes.words if normalize_text(word) not in NO_VALUE]
    codes = NO_VALUE if is_yes_no(others) or all(map(is_value, others)) else NULL_CODES
    nulls = [i for i, word in enumerate(classes.words) if normalize_text(word) in codes]
    if not nulls:
        return classes
    return Texts(
        np.where(np.isin(classes.codes, nulls), -1, classes.codes), classes.words
    ).compact()


def notes_on_null_codes(name: str, column: Cells, label: Cells) -> tuple[Note, ...]:
    """Names the words of a column of text that are no class, or no number, in it as a label."""
    if not isinstance(column, Texts):
        return ()
    emptied = column.codes[column.filled & ~label.filled]
    if not len(emptied):
        return ()
    found = {normalize_text(column.words[code]) for code in np.unique(emptied)}
    words = sorted(VOCABULARY[word] for word in found if word in VOCABULARY)
    text = f"column {name!r}: {{}} with {listed(words) or 'no value'} taken as empty"
    return (Note(text, len(emptied), column=name),)


def check_label(name: str, cells: Cells, declared: Declared) -> None:
    """Raises if a label is empty, has a code for missing, or spells one class in two ways."""
    if not cells.filled.any():
        raise InputError(f"no row has a label in column {name!r}")
    if declared.missing is None and (codes := ", ".join(codes_for_missing(cells))):
        raise CellError(
            f"the label {name!r} has {codes}, far from its other values; if that means missing, "
            f"{advice(name, f'missing = [{codes}]')}, or `missing = []` if not",
            f"the label {name!r} has a value that looks like a code for missing",
        )
    if isinstance(cells, Numbers):
        return
    spelled_twice = f"the label {name!r} may spell one class in two ways"
    if twins := near_twins(cells.words):
        raise CellError(
            f"the labels {listed(twins)} in column {name!r} differ only in punctuation; "
            "spell them alike",
            spelled_twice,
        )
    twins = same_answers(without_null_codes(cells, declared).words)
    if twins and not (declared.type or declared.categories):
        merge = advice(name, values_line({twins[1]: twins[0]}))
        raise CellError(
            f"the labels {listed(twins)} in column {name!r} may mean the same; if so, {merge}, "
            'or `type = "text"` if not',
            spelled_twice,
        )


def codes_for_missing(cells: Cells) -> list[str]:
    """Finds the values, such as 999, that would pass for a class or a quantity."""
    if isinstance(cells, Numbers):
        return missing_codes(cells.values) or missing_codes(np.unique(cells.values))
    numbers = [word for word in cells.words if NUMBER.fullmatch(word)]
    among_words = len(numbers) < len(cells.words)
    if among_words and all(MISSING_CODE.fullmatch(n) and abs(float(n)) >= 9 for n in numbers):
        return numbers
    return missing_codes(np.array(numbers, float))
