"""Tells a label of many numbered classes from a quantity, such as days in hospital."""

import numpy as np

from copac.common.arrays import random_source
from copac.common.data.dictionary import advice
from copac.common.data.table import NUMBER, Texts
from copac.common.errors import InputError
from copac.player.tables.closeness import MOST_COLUMNS, MOST_ROWS, is_closer
from copac.player.tables.cohort import Cohort

MANY = 10  # values; as many as there are digits, or grades on a usual scale


def check_unordered(cohort: Cohort, label: Texts) -> None:
    """Refuses a label of many numbers as classes, unless it is declared or shown to be classes."""
    name = cohort.label_name or ""
    entry = cohort.declared(name)
    numbers = sum(bool(NUMBER.fullmatch(word)) for word in label.words)
    if numbers <= max(MANY, len(label.words) - 3) or entry.type == "text" or entry.categories:
        return
    if not are_unordered(cohort, label):
        line = advice(name, 'type = "text"')
        raise InputError(
            f"the label {name!r} has more than {MANY} different numbers; if it is a quantity, use "
            f"--task regress, and if they are classes, {line}"
        )


def are_unordered(cohort: Cohort, label: Texts) -> bool:
    """Whether rows of one value are alike, and those of the next value no more than any others."""
    random = random_source(0, "ordered")
    values = np.array([float(word) if NUMBER.fullmatch(word) else np.inf for word in label.words])
    rows = random.choice(len(label), min(len(label), MOST_ROWS), replace=False)
    rows = rows[values[label.codes[rows]].argsort(kind="stable")]
    _, starts, level, sizes = np.unique(values[label.codes[rows]], True, True, True)
    paired = np.flatnonzero((np.diff(level) == 0) & (level[:-1] < level[-1]))
    above = level[paired] + 1
    same, following = rows[paired + 1], rows[starts[above] + random.integers(sizes[above])]
    rows, strangers = rows[paired], random.choice(rows, len(paired))
    columns = list(cohort.features.values())[:MOST_COLUMNS]
    parted = sum(is_closer(cells, rows, same, following) for cells in columns)
    # One column may merely recode the label.
    return parted > 1 + sum(is_closer(cells, rows, following, strangers) for cells in columns)
