"""Decides which exact counts to withhold, so that none describes a small group of subjects.

A group is small if it has some subjects, but fewer than `least` (`--min-group`). Withholding its
count is not enough, as a total less the counts shown gives it back. So more counts are withheld
with it, which is called complementary suppression.

Sizes are in subjects, and may be fractions: where each of a subject's n rows counts 1/n, sizes
add up over groups, and a group has at least as many subjects as its size.
"""

import numpy as np

from copac.common.arrays import Array, Floats, Mask

ROUNDING = 1e-4  # of a size that is a sum of fractions


def is_small(sizes: Array | float, least: int) -> Mask:
    """Returns which groups have some subjects, but fewer than `least`."""
    return np.asarray((sizes > ROUNDING) & (sizes < least - ROUNDING))


def is_large(sizes: Array | float, least: int) -> Mask:
    """Returns which groups have at least `least` subjects."""
    return np.asarray(sizes >= least - ROUNDING)


def hidden_parts(sizes: Floats, least: int, withheld: Mask | None = None) -> Mask:
    """Returns which parts of a known total to withhold, besides any that are `withheld` anyway.

    Those are the small parts, and the smallest other one if together they are still small.
    """
    hidden = is_small(sizes, least)
    if withheld is not None:
        hidden = hidden | withheld
    if is_small(sizes[hidden].sum(), least):
        hide_smallest(sizes, hidden)
    return hidden


def describable(rows: float, events: float, least: int) -> bool:
    """Returns whether the events, and the other rows, are each none or no small group."""
    return rows >= least and not is_small(np.rint([events, rows - events]), least).any()


def shown_parts(whole: tuple[int, int], parts: list[tuple[int, int]], least: int) -> list[bool]:
    """Returns which parts of a whole may be described, each given as its rows and events.

    The whole less the parts shown gives away the rest, so the rest must be no small group either.
    """
    shown = [describable(*part, least) for part in parts]
    for _, place in sorted((part, i) for i, part in enumerate(parts) if shown[i]):
        rows, events = np.array(whole) - np.array(parts)[shown].sum(axis=0)
        if not rows or describable(rows, events, least):
            break
        shown[place] = False
    return shown


def hidden_cells(
    sizes: Floats, row_totals: Floats, column_totals: Floats, least: int, hidden_columns: Mask
) -> Mask:
    """Returns which cells of a table to withhold. One that is NaN has been withheld already.

    The totals are known, but for those of the `hidden_columns`, which are withheld throughout.
    The other withheld cells are one block: some rows, in some columns. It takes in every small
    cell, and grows until none of its own totals is small. A cell of a block can be as large as the
    lesser of its two totals (Fréchet's bound), so no arithmetic shows that any is small.
    """
    # Only the sum of the hidden columns can be worked out, so they count as one, the last.
    sizes = np.column_stack([sizes[:, ~hidden_columns], sizes[:, hidden_columns].sum(axis=1)])
    column_totals = np.append(column_totals[~hidden_columns], column_totals[hidden_columns].sum())
    exposed = np.isnan(sizes) | is_small(sizes, least)
    rows = np.asarray(exposed.any(axis=1))
    columns = np.asarray(exposed.any(axis=0))
    while True:
        widened = cover_small_total(sizes, row_totals, least, rows, columns)
        lengthened = cover_small_total(sizes.T, column_totals, least, columns, rows)
        if not (widened or lengthened):
            break
    hidden: Mask = np.ones((len(rows), len(hidden_columns)), np.bool_)
    hidden[:, ~hidden_columns] = np.outer(rows, columns[:-1])
    return hidden


def cover_small_total(sizes: Floats, totals: Floats, least: int, rows: Mask, columns: Mask) -> bool:
    """Adds a column to a block, if a row's total in it is small. Returns whether it did."""
    in_block = totals - sizes[:, ~columns].sum(axis=1)
    exposed = np.flatnonzero(rows & is_small(in_block, least))
    return any(hide_smallest(sizes[row], columns) for row in exposed)


def hide_smallest(sizes: Array, hidden: Mask) -> bool:
    """Marks the smallest group that is shown and has subjects. Returns whether there was one."""
    shown = np.flatnonzero(~hidden & (sizes > ROUNDING))
    if len(shown):
        hidden[shown[sizes[shown].argmin()]] = True
    return len(shown) > 0


def shown_times(sizes: Floats, wanted: Mask, least: int, first: Mask | None = None) -> Mask:
    """Returns at which times a running total may be shown, for a whole and for each of its parts.

    `sizes` has a row for each part: what it gains up to each time, and then after the last.
    `wanted` and the result have a row for the whole and then for each part, and a column for each
    time. The final totals count as known. No two totals that are shown differ by a small group,
    nor do those of the whole less the parts shown. The times marked as `first` are decided first,
    and the others give way to them.
    """
    parts, steps = sizes.shape
    totals = np.column_stack([np.zeros(parts), sizes.cumsum(axis=1)])
    known = np.ones((1 + parts, 1), bool)
    shown = np.hstack([known, wanted & wanted[0], known])
    order = sorted(range(1, steps), key=lambda time: first is None or not first[time - 1])
    for turn, time in enumerate(order):
        others = [other for other in (0, *order[:turn], steps) if shown[0, other]]
        gains = [np.abs(totals[:, time] - totals[:, other]) for other in others]
        if any(is_small(gain.sum(), least) for gain in gains):
            shown[:, time] = False
        # To withhold one part may expose another, so this goes on until nothing changes.
        before = None
        while before != shown[:, time].sum():
            before = shown[:, time].sum()
            for other, gain in zip(others, gains, strict=True):
                at_both = shown[1:, time] & shown[1:, other]
                shown[1:, time] &= ~(at_both & hidden_parts(gain, least, ~at_both))
    return shown[:, 1:-1]
