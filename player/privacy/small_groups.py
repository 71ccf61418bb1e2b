"""Rows with everything rare taken out, so that no sum over them can single out a few.

Zeroing a rare category's coordinate is not enough: the intercept's coordinate less the other
categories' gives it back, and so does the effect of its weight on the rest of a gradient. So
the cells themselves are changed, and all that is sent is computed from the changed rows.
"""

import numpy as np

from copac.common.arrays import Floats, Mask
from copac.common.data.rows import Rows, subject_counts
from copac.common.data.schema import CLIP


def blur(rows: Rows, least: int) -> Rows:
    """Drops the rows of rare classes, and gives rare cells their column's usual value."""
    if rows.schema.classes:
        rows = rows[rows.counts(rows.y, len(rows.schema.classes))[rows.y] >= least]
    if rows.count() < least:
        return rows[:0]
    x = np.array(rows.x, order="F")
    for cells, column, text in zip(x.T, rows.schema.columns, rows.schema.text, strict=True):
        if text:
            blur_words(cells, rows, least)
        else:  # values that the design matrix clips alike are alike, but keep their own bins
            reach = CLIP * column.scale
            clipped = cells.astype(float).clip(column.center - reach, column.center + reach)
            blur_numbers(blurred := clipped.copy(), rows, least)
            cells[:] = np.where(blurred == clipped, cells, blurred)
    return Rows(rows.schema, x, rows.y, rows.subjects)


def varying(rows: Rows) -> Mask:
    """The coordinates that may be sent: the intercept, and features that some rows lack."""
    varies = np.asarray((rows.design != rows.design[:1]).any(axis=0))
    varies[-1] = True
    return varies


def blur_words(cells: Floats, rows: Rows, least: int) -> None:
    words, groups = np.unique(cells, return_inverse=True)  # the empty cells are one group
    counts = rows.counts(groups, len(words))
    cells[counts[groups] < least] = words[counts.argmax()] if counts.max() >= least else np.nan


def blur_numbers(cells: Floats, rows: Rows, least: int) -> None:
    empty = np.isnan(cells)
    if rows.count(~empty) < least:
        cells[:] = np.nan
        return
    values, groups = np.unique(cells[~empty], return_inverse=True)
    subjects = None if rows.subjects is None else rows.subjects[~empty]
    counts = subject_counts(groups, len(values), subjects)
    mode = values[counts.argmax()]
    usual = mode if counts.max() >= least else cells[~empty].mean(dtype=float)
    if rows.count(~empty & (cells != mode)) < least:
        cells[~empty] = usual
    if rows.count(empty) < least:
        cells[empty] = usual
