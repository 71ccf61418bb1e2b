"""`--min-group`: no figure that leaves a site describes fewer subjects, even by subtraction."""

import numpy as np

from copac.common.arrays import Floats, Ints, Mask
from copac.common.data.rows import Rows, subject_counts
from copac.common.data.schema import CLIP
from copac.player.tables.source import Split


def enough(rows: Rows, min_group: int, which: Mask | None = None) -> bool:
    """Whether the rows, or those of them marked, have enough subjects to be described."""
    if which is None:
        return rows.count >= min_group
    return bool(rows.counts(which.astype(np.intp), 2)[1] >= min_group)


def at_least(split: Split, count: int, min_group: int) -> Rows:
    """The first `count` rows or so: more if they are too few to describe, or else none."""
    rows = split.take(count)
    while count and not enough(rows, min_group):
        if len(rows) < count:
            return rows[:0]
        rows = split.take(count := count + max(min_group - rows.count, count // 4))
    return rows


def reportable(rows: Rows, groups: Ints, size: int, min_group: int) -> Mask:
    """Which groups may be described. A row whose group is -1 is in none of them.

    A total less the groups shown gives away the rest, so the rest must be as large.
    """
    counts = rows.counts(groups + 1, size + 1)
    shown = np.append(False, counts[1:] >= min_group)
    if counts[~shown].any() and shown.any() and not enough(rows, min_group, ~shown[groups + 1]):
        shown[np.flatnonzero(shown)[counts[shown].argmin()]] = False
    return shown[1:]


def suppress_rare_cells(rows: Rows, min_group: int) -> Rows:
    """Gives rare cells their column's usual value, and does without rare or extreme labels.

    Zeroing a rare category's coordinate would not do: the intercept's, less the other
    categories', gives it back.
    """
    if min_group == 1:
        return rows
    if rows.schema.classes:
        common = rows.counts(rows.y, len(rows.schema.classes)) >= min_group
        y = np.where(common[rows.y], rows.y, -1)
        y = fold_rare_classes(y, rows.subjects, min_group)
        rows, y = rows[y >= 0], y[y >= 0]
    else:
        label = rows.schema.wire.label
        y = rows.y.clip(label.center - CLIP * label.scale, label.center + CLIP * label.scale)
    if not enough(rows, min_group):
        return rows[:0]
    x = np.array(rows.x, order="F")
    for cells, column, text in zip(x.T, rows.schema.columns, rows.schema.text, strict=True):
        if text:
            suppress_words(cells, rows, min_group)
        else:  # values that the design matrix clips alike are alike, but keep their own bins
            reach = CLIP * column.scale
            clipped = cells.astype(float).clip(column.center - reach, column.center + reach)
            suppress_numbers(changed := clipped.copy(), rows, min_group)
            cells[:] = np.where(changed == clipped, cells, changed)
    return Rows(rows.schema, x, y, rows.subjects)


def fold_rare_classes(y: Ints, subjects: Ints | None, min_group: int) -> Ints:
    """Gives rows of class -1 the commonest class, where too few to leave out unnoticed."""
    rare = y < 0
    if rare.all() or subject_counts(rare.astype(np.intp), 2, subjects)[1] >= min_group:
        return y
    return np.where(rare, np.bincount(y[~rare]).argmax(), y)


def suppress_words(cells: Floats, rows: Rows, min_group: int) -> None:
    words, groups = np.unique(cells, return_inverse=True)  # the empty cells are one group
    counts = rows.counts(groups, len(words))
    usual = words[counts.argmax()] if counts.max() >= min_group else np.nan
    cells[counts[groups] < min_group] = usual


def suppress_numbers(cells: Floats, rows: Rows, min_group: int) -> None:
    empty = np.isnan(cells)
    if not enough(rows, min_group, ~empty):
        cells[:] = np.nan
        return
    values, groups = np.unique(cells[~empty], return_inverse=True)
    subjects = None if rows.subjects is None else rows.subjects[~empty]
    counts = subject_counts(groups, len(values), subjects)
    mode = values[counts.argmax()]
    usual = mode if counts.max() >= min_group else cells[~empty].mean(dtype=float)
    if not enough(rows, min_group, ~empty & (cells != mode)):
        cells[~empty] = usual
    if not enough(rows, min_group, empty):
        cells[empty] = usual
