"""Tells a label of many numbered classes from a quantity, such as days in hospital."""

from dataclasses import dataclass

import numpy as np

from copac.common.arrays import random_source
from copac.common.data.cells import NUMBER, Cells, Texts
from copac.common.data.dictionary import advice
from copac.common.errors import InputError
from copac.common.expressions.operations import Type
from copac.player.tables.closeness import TWINS, is_closer
from copac.player.tables.cohort import Cohort


@dataclass(frozen=True)
class NumberedClasses:
    """When a label's classes look like a quantity."""

    most_numbers: int = 10  # that pass unasked: as many as there are digits, or grades on a scale
    most_words: int = 2  # beside the numbers; with more, the label is no quantity


CLASSES = NumberedClasses()


def check_unordered(cohort: Cohort) -> None:
    """Refuses a label of many numbers as classes, unless it is declared or shown to be classes.

    It reads the table's own rows and columns, so no filter or expression has a say.
    """
    name, label = cohort.label_name or "", cohort.whole.label
    assert isinstance(label, Texts)
    entry = cohort.declared(name)
    derived = cohort.table.derived.get(name)
    if entry.type == "text" or entry.categories or (derived and derived.term.type is Type.TEXT):
        return
    words = label.words[: label.in_outline]
    numbers = sum(bool(NUMBER.fullmatch(word)) for word in words)
    if numbers <= CLASSES.most_numbers or len(words) - numbers > CLASSES.most_words:
        return
    others = [cells for n, cells in cohort.table.original.columns.items() if n != name]
    columns = [cells[label.filled] for cells in others[: TWINS.most_columns]]
    if derived or not are_unordered(columns, label[label.filled]):
        remedy = "CAST it to TEXT" if derived else advice(name, 'type = "text"')
        raise InputError(
            f"the label {name!r} has more than {CLASSES.most_numbers} different numbers; if it is "
            f"a quantity, use --task regress, and if they are classes, {remedy}"
        )


def are_unordered(columns: list[Cells], label: Texts) -> bool:
    """Tells whether rows of one value are alike, and those of the next no more than any others.

    Each sampled row is compared with three others: one with its own value, one with the next
    higher value, and a random one.
    """
    random = random_source(0, "ordered")
    values = np.array([float(word) if NUMBER.fullmatch(word) else np.inf for word in label.words])
    sample = random.choice(len(label), min(len(label), TWINS.most_rows), replace=False)
    sample = sample[values[label.codes[sample]].argsort(kind="stable")]
    _, starts, levels, sizes = np.unique(
        values[label.codes[sample]], return_index=True, return_inverse=True, return_counts=True
    )
    paired = np.flatnonzero((levels[:-1] == levels[1:]) & (levels[:-1] < levels[-1]))
    rows = sample[paired]
    same = sample[paired + 1]
    next_levels = levels[paired] + 1
    following = sample[starts[next_levels] + random.integers(sizes[next_levels])]
    strangers = random.choice(sample, len(paired))
    show_classes = sum(is_closer(cells, rows, same, following) for cells in columns)
    show_order = sum(is_closer(cells, rows, following, strangers) for cells in columns)
    return show_classes > show_order + 1  # one column may merely recode the label
