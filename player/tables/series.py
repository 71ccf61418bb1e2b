"""Finds twins that follow each other, as the readings of a time series do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Ints
from copac.common.data.cells import Cells, Numbers
from copac.player.tables.closeness import TWINS, is_closer
from copac.player.tables.subjects import raw_values


@dataclass(frozen=True)
class SeriesSearch:
    periods: int = 20  # the next row is compared with the one that is a period of the table later


SERIES = SeriesSearch()


def is_series(columns: Sequence[Cells], label: Cells, subjects: Ints | None) -> bool:
    """Tells whether each row is a twin of the next, in the table's order or by its first date."""
    date = next((cells for cells in columns if isinstance(cells, Numbers) and cells.date), None)
    orders = [np.arange(len(label))]
    if date is not None:
        orders.append(date.values.argsort(kind="stable"))
    return any(is_series_in(order, columns, label, date, subjects) for order in orders)


def is_series_in(
    order: Ints, columns: Sequence[Cells], label: Cells, date: Cells | None, subjects: Ints | None
) -> bool:
    """Tests one order of the rows.

    A table that is merely sorted is no series: its rows are close in its sort keys alone.
    """
    lag = len(order) // SERIES.periods + 1
    at = np.arange(0, len(order) - lag, 1 + len(order) // TWINS.most_rows)
    if subjects is not None:
        at = at[subjects[order[at]] != subjects[order[at + 1]]]
    rows, nexts, later = order[at], order[at + 1], order[at + lag]
    if not is_closer(label, rows, nexts, later):
        return False
    unsorted = without_sort_keys([*columns, label], rows, nexts)
    alike = [is_closer(cells, rows, nexts, later) for cells in unsorted if cells is not label]
    if 2 * sum(alike) > len(alike):
        return True
    is_in_time_order = date is not None and date not in unsorted
    return label in unsorted and (is_in_time_order or any(alike))


def without_sort_keys(columns: Sequence[Cells], rows: Ints, nexts: Ints) -> list[Cells]:
    """Returns the columns that are no sort key. A key moves one way wherever earlier keys tie."""
    unsorted = list(columns)
    while len(rows):
        one_way = {}
        for cells in unsorted:
            steps = raw_values(cells[nexts]) - raw_values(cells[rows])
            if not ((steps > 0).any() and (steps < 0).any()):
                one_way[cells] = steps
        if not one_way:
            break
        key = min(one_way, key=lambda cells: np.count_nonzero(one_way[cells]))
        unsorted.remove(key)
        ties = one_way[key] == 0
        rows, nexts = rows[ties], nexts[ties]
    return unsorted
