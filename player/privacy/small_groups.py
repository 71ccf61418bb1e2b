"""`--min-group`: no figure that leaves a site describes fewer subjects, even by subtraction."""

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints, Mask
from copac.common.data.blocks import Deferred, places_up_to, values_of
from copac.common.data.rows import Rows, subject_counts
from copac.common.data.schema import CLIP
from copac.common.stats import suppression
from copac.player.tables.source import RowPart


def enough(rows: Rows, min_group: int, which: Mask | None = None) -> bool:
    """Returns whether the rows, or those of them marked, have enough subjects to be described."""
    if which is None:
        return rows.count >= min_group
    return _marked_subjects(which, rows.subjects) >= min_group


def _marked_subjects(marked: Mask, subjects: Ints | None) -> int:
    """Counts the subjects that have a marked row."""
    return int(subject_counts(marked.astype(np.intp), 2, subjects)[1])


def at_least(split: RowPart, count: int, min_group: int) -> Rows:
    """Returns the first `count` rows; more if those are too few to describe; or else none."""
    rows = split.take(count)
    while count > 0 and not enough(rows, min_group):
        if len(rows) < count:  # the split has no more
            return rows[:0]
        count += max(min_group - rows.count, count // 4)
        rows = split.take(count)
    return rows


def reportable(rows: Rows, groups: Ints, size: int, min_group: int) -> Mask:
    """Returns which groups may be described. A row whose group is -1 is in none of them.

    A total less the groups shown gives away the rest. So if the rest is too small, the smallest
    group that would be shown is hidden with it: complementary suppression.
    """
    cell_of_row = groups.astype(np.intp) + 1  # cell 0, never shown, holds the rows of no group
    counts = rows.counts(cell_of_row, size + 1).astype(float)
    hidden = ~suppression.is_large(counts, min_group)
    hidden[0] = True
    # A subject may be in several groups, so the rest is counted from the rows.
    if counts[hidden].any() and not enough(rows, min_group, hidden[cell_of_row]):
        suppression.hide_smallest(counts, hidden)
    return ~hidden[1:]


def suppress_rare_cells(rows: Rows, min_group: int) -> Rows:
    """Gives rare cells their column's usual value, and does without rare or extreme labels.

    Zeroing a rare category's coordinate would not do: the intercept's, less the other
    categories', gives it back.
    """
    if min_group == 1:
        return rows
    if rows.schema.classes:
        is_common = rows.counts(rows.y, len(rows.schema.classes)) >= min_group
        y = np.where(is_common[rows.y], rows.y, -1)
        y = fold_rare_classes(y, rows.subjects, min_group)
        kept = y >= 0
        rows = rows if kept.all() else rows[kept]
        y = y[kept]
    elif rows.schema.survival:
        y = rows.y
    else:
        label = rows.schema.wire.label
        y = _clipped(rows.y, label.center, label.scale)
    if not enough(rows, min_group):
        return rows[:0]

    changes: list[tuple[Ints, Floats]] = []  # each column's few changed rows, and their values
    for old, column in zip(rows.each_column(), rows.schema.columns, strict=True):
        cells = old.copy()
        if column.kind == pb.KIND_TEXT:
            suppress_words(cells, rows, min_group)
        else:
            # Values that the design matrix clips alike count as alike, but keep their own bins.
            clipped = _clipped(cells.astype(float), column.center, column.scale)
            suppressed = clipped.copy()
            suppress_numbers(suppressed, rows, min_group)
            np.copyto(cells, suppressed, where=suppressed != clipped)
        changed = np.flatnonzero((cells != old) & ~(np.isnan(cells) & np.isnan(old)))
        changes.append((changed, cells[changed]))
    return Rows(rows.schema, _with_changes(rows.cells, changes), y, rows.subjects)


def _with_changes(cells: Floats | Deferred, changes: list[tuple[Ints, Floats]]) -> Deferred:
    """Returns the cells with new values in some rows of each column, and copies none."""

    def compute(places: Ints) -> Floats:
        x = np.array(values_of(cells[places]), order="F")
        for column, (changed, values) in zip(x.T, changes, strict=True):
            if len(changed):
                here = np.isin(places, changed)
                column[here] = values[changed.searchsorted(places[here])]
        return x

    return Deferred.of(compute, places_up_to(cells.shape[0]))


def _clipped(values: Floats, center: float, scale: float) -> Floats:
    """Clips values to the range that the design matrix keeps."""
    return values.clip(center - CLIP * scale, center + CLIP * scale)


def fold_rare_classes(y: Ints, subjects: Ints | None, min_group: int) -> Ints:
    """Gives the rows of class -1 the commonest class, if they are too few to leave out unseen."""
    rare = y < 0
    if rare.all() or _marked_subjects(rare, subjects) >= min_group:
        return y
    commonest = np.bincount(y[~rare]).argmax()
    return np.where(rare, commonest, y)


def suppress_words(cells: Floats, rows: Rows, min_group: int) -> None:
    """Replaces the rare categories of a column with its commonest, in place."""
    words, groups = np.unique(cells, return_inverse=True)  # the empty cells are one group
    counts = rows.counts(groups, len(words))
    usual = words[counts.argmax()] if counts.max() >= min_group else np.nan
    cells[counts[groups] < min_group] = usual


def suppress_numbers(cells: Floats, rows: Rows, min_group: int) -> None:
    """Hides, in place, the few cells of a column that are filled, or empty, or off its mode."""
    empty = np.isnan(cells)
    filled = ~empty
    if not enough(rows, min_group, filled):
        cells[:] = np.nan
        return
    counts: Ints
    values, counts = np.unique(cells[filled], return_counts=True)
    if rows.subjects is not None:
        groups = values.searchsorted(cells[filled])
        counts = subject_counts(groups, len(values), rows.subjects[filled])
    mode = values[counts.argmax()]
    usual = mode if counts.max() >= min_group else cells[filled].mean(dtype=float)
    if not enough(rows, min_group, filled & (cells != mode)):
        cells[filled] = usual
    if not enough(rows, min_group, empty):
        cells[empty] = usual
