"""Finds dependent rows in a table that names no subjects, and says whether a bound can hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Ints
from copac.common.data.table import Cells, Texts
from copac.player.tables.closeness import (
    SIGNIFICANT,
    Sample,
    agreement,
    equal_rows,
    is_series,
    raw_values,
    renumbered,
    row_keys,
)

MIN_SUBJECTS = 50  # subjects to learn from; a guess must not leave fewer
UNEVEN = 0.6  # the sizes' deviation over their mean, past which one row a subject misleads
REMEDY = "name the subject's column with --group, or give --independent-rows"
SERIES = (
    "each row is much like the next, as in a time series, so held-out rows would flatter the "
    "model; give --group a column of long periods, or give --independent-rows"
)
NEAR_COPIES = (
    "many rows are near copies of others, as when one subject is measured again, so they may not "
    f"be independent; {REMEDY}"
)
OVERSAMPLED = (
    "a rare class has more copies of its rows than the others, as after oversampling, so no split "
    f"gives a true bound; use the table from before they were copied, {REMEDY}"
)
INTERPOLATED = (
    "the rows of one class lie on lines between others, as after oversampling by SMOTE, so no "
    "split gives a true bound; use the table from before they were made, or give --independent-rows"
)
FEW_SETS = (
    "many rows repeat others, in all columns or most, and the sets of such copies are too few or "
    f"too uneven in size to stand for the table; {REMEDY}"
)


@dataclass(frozen=True)
class Dependence:
    subjects: Ints | None = None  # sets of twins
    copies: bool = False  # the twins are few, and may be coincidences
    doubt: str | None = None  # why no bound can be given


def dependence(columns: Sequence[Cells], label: Cells) -> Dependence:
    sample, copied = Sample(columns, label), copies(columns)
    subjects = equal_rows(traits) if (traits := sample.traits()) else copied
    if is_series(columns, label, subjects):
        doubt = SERIES
    elif (near := sample.neighbours(subjects)).are_interpolated(columns, label):
        doubt = INTERPOLATED
    elif near.are_twins(label) or (
        len(steady := near.steady(columns)) >= 3
        and Sample(steady, label).neighbours(subjects).are_twins(label)
    ):
        doubt = NEAR_COPIES
    elif subjects is None:
        return Dependence()
    elif is_oversampled(subjects, label):
        doubt = OVERSAMPLED
    elif 3 * len(sizes := np.bincount(subjects)) >= 2 * len(subjects):
        return Dependence(subjects, copies=True)
    elif len(sizes) >= MIN_SUBJECTS and sizes.std() <= UNEVEN * sizes.mean():
        return Dependence(subjects)
    else:
        doubt = FEW_SETS
    # With no bound to protect, only exact copies stay together: they must not pass --min-group.
    enough = copied is not None and copied.max() >= MIN_SUBJECTS
    return Dependence(copied if enough else None, doubt=doubt)


def copies(columns: Sequence[Cells]) -> Ints | None:
    """Numbers the sets of equal rows, if they agree in more detail than chance allows."""
    keys = row_keys(columns)
    if np.count_nonzero(np.diff(np.sort(keys))) >= 0.97 * len(keys):
        return None
    groups = renumbered(keys)
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    if (sizes > 1).mean() < 0.03:
        return None
    values = [*map(raw_values, columns)]
    collisions = len(firsts) ** 2 / 2 * math.prod(agreement(each[firsts]) for each in values)
    by_chance = agreement(groups) < 2 * math.prod(map(agreement, values))
    return None if by_chance or collisions > 0.01 else groups


def is_oversampled(subjects: Ints, label: Cells) -> bool:
    """Whether the subjects of some class other than the commonest have clearly more rows."""
    if not isinstance(label, Texts):
        return False
    _, firsts, sizes = np.unique(subjects, return_index=True, return_counts=True)
    counts = np.bincount(label.codes[firsts])
    excess = np.bincount(label.codes[firsts], sizes) - counts * sizes.mean()
    error = sizes.std() * np.sqrt(counts * (1 - counts / len(sizes)))
    clear = (excess > SIGNIFICANT * error) & (excess > 0.2 * counts * sizes.mean())
    return bool(np.delete(clear, counts.argmax()).any())
