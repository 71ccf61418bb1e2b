"""Numbers a table's rows by their subjects."""

import numpy as np

from copac.common.arrays import Array, Ints, Mask
from copac.common.data.cells import Cells, Texts


def subjects_of(ids: Cells) -> Ints:
    """Returns each row's subject, numbered from 0. A row with no id is its own subject."""
    unused = np.nanmax(raw_values(ids), initial=0) + np.cumsum(~ids.filled)
    return renumbered(np.where(ids.filled, raw_values(ids), unused))


def raw_values(cells: Cells) -> Array:
    """Returns a number for each cell, which is equal where the cells are."""
    return cells.codes if isinstance(cells, Texts) else cells.values


def renumbered(keys: Array) -> Ints:
    """Renumbers the keys from 0, in order of first appearance."""
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return firsts.argsort().argsort().astype(np.int32)[inverse]


def first_rows(subjects: Ints) -> Ints:
    """Returns the place of each subject's first row."""
    return np.unique(subjects, return_index=True)[1]


def in_sets_with(marked: Mask, sets: Ints | None) -> Mask:
    """Returns which rows share a set with a marked row."""
    return marked if sets is None else np.isin(sets, sets[marked])
