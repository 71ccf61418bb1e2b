"""Tests whether rows lie closer to each other than chance allows, and share their label.

A model does well on a held-out row that has such a twin among the training rows, and no better on
a new row. Rows can be twins by equal cells, by near ones, or by their order. The test is the same
for each: is a row's label closer to its twin's than to that of a close row that is no twin?
"""

import math
from collections.abc import Sequence

import numpy as np

from copac.common.arrays import Array, Floats, Ints, random_source
from copac.common.data.table import Cells, Numbers, Texts

PROBES = 300  # rows whose twins are looked for
MOST_ROWS, MOST_COLUMNS = 100_000, 40  # that they are compared with
NEAREST = 64  # a row's twins are among so many
SIGNIFICANT = 4.5  # standard errors
CLOSER = 0.75  # the most that twins' labels differ, as a share of what the others' do
EXCESS = 30  # how many times more often than by chance rows must be equal in their traits
GAP = 2.0  # how many times further than a row's near twins the next row lies


class Sample:
    """Rows drawn from a table, with each cell as the share of rows below it, and equal to it."""

    def __init__(self, columns: Sequence[Cells], label: Cells) -> None:
        self._random = random_source(0, "closeness")
        self._rows = self._random.choice(len(label), min(len(label), MOST_ROWS), replace=False)
        self._columns, self._label = columns[:MOST_COLUMNS], label[self._rows]
        self._ranks, self._shares = np.stack([ranks(c[self._rows]) for c in self._columns], axis=1)
        self._order = class_by_class(self._label)

    def traits(self) -> list[Cells]:
        """Returns the columns in which twins are equal, as visits are in sex and height."""
        probes = self._order[:PROBES]
        near, distances = self._nearest(self._ranks, probes, self._rows, exact=True)
        best = distances[:, 0] <= np.sort(distances[:, 0])[len(probes) // 4]
        equal = self._ranks[:, probes[best]] == self._ranks[:, near[best, 0]]
        traits = [c for c, same in zip(self._columns, equal, strict=True) if same.mean() > 0.7]
        if len(traits) < 2:
            return []
        sampled = [cells[self._rows] for cells in traits]
        groups = equal_rows(sampled)
        if agreement(groups) <= EXCESS * math.prod(agreement(raw_values(c)) for c in sampled):
            return []
        probes = self._order[np.bincount(groups)[groups[self._order]] > 1][:PROBES]
        members = groups.argsort(kind="stable")
        start = groups[members].searchsorted(groups[probes])
        twins = members[start + (members[start] == probes)]
        others = self._nearest(self._ranks, probes, groups)[0][:, 0]
        return traits if is_closer(self._label, probes, twins, others) else []

    def has_near_twins(self, subjects: Ints | None) -> bool:
        """Whether rows of different subjects are twins in all but small changes.

        Twins are nearer than rows would be if the columns were independent, and a gap parts them
        from the rest, as none does where columns are merely correlated.
        """
        groups, probes = (
            self._rows if subjects is None else subjects[self._rows],
            self._order[:PROBES],
        )
        if len(probes) < SIGNIFICANT**2:
            return False
        shuffled = self._random.permuted(self._ranks, axis=1)
        by_chance = np.sort(self._nearest(shuffled, probes[::5], groups)[1][:, 0])
        chance = by_chance[len(by_chance) // 10]
        near, distances = self._nearest(self._ranks, probes, groups)
        inner, outer = distances[:, :-1], distances[:, 1:]
        gaps = (inner < chance) & (outer > GAP * inner) & np.isfinite(outer)
        found = gaps.any(axis=1)
        last = gaps.shape[1] - 1 - gaps[:, ::-1].argmax(axis=1)
        others = near[np.arange(len(probes)), last + 1]
        return is_closer(self._label, probes[found], near[found, 0], others[found])

    def _nearest(
        self, table: Floats, probes: Ints, groups: Ints, exact: bool = False
    ) -> tuple[Ints, Floats]:
        """Returns each probe's nearest rows outside its group, and their distances.

        The distance is Euclidean in ranks. If `exact`, it is the log of the chance that a row has
        as many of the probe's very values.
        """
        size, count = len(groups), min(NEAREST, len(groups))
        places, distances = [], []
        for part in np.array_split(probes, min(len(probes), 1 + len(probes) * size // 50_000)):
            sums = np.zeros((len(part), size), np.float32)
            for cells, column, shares in zip(self._columns, table, self._shares, strict=True):
                steps = column[part, None] - column
                if exact:
                    sums += (steps == 0) * np.log(shares[part, None])
                else:  # two categories are as far apart as two random ranks
                    sums += (
                        (steps != 0) * np.float32(1 / 6) if isinstance(cells, Texts) else steps**2
                    )
            sums[groups[part, None] == groups] = np.inf
            top = sums.argpartition(count - 1)[:, :count]
            top = np.take_along_axis(
                top, np.take_along_axis(sums, top, 1).argsort(kind="stable"), 1
            )
            places.append(top)
            distances.append(np.take_along_axis(sums, top, 1))
        return np.vstack(places), np.vstack(distances) if exact else np.sqrt(np.vstack(distances))


def is_series(columns: Sequence[Cells], label: Cells, subjects: Ints | None) -> bool:
    """Whether each row is a twin of the next, in the table's order or in that of its first date.

    A table that is merely sorted is no series: its rows are close in its sort keys alone.
    """
    dates = [c for c in columns if isinstance(c, Numbers) and c.date][:1]
    for order in (np.arange(len(label)), *(c.values.argsort(kind="stable") for c in dates)):
        lag = len(order) // 20 + 1
        at = np.arange(0, len(order) - lag, 1 + len(order) // MOST_ROWS)
        if subjects is not None:
            at = at[subjects[order[at]] != subjects[order[at + 1]]]
        rows = order[at], order[at + 1], order[at + lag]
        if is_closer(label, *rows):
            rest = unsorted([*columns, label], *rows[:2])
            alike = [is_closer(cells, *rows) for cells in rest if cells is not label]
            timed = label in rest and any(cells not in rest for cells in dates)
            if timed or 2 * sum(alike) > len(alike):
                return True
    return False


def unsorted(columns: Sequence[Cells], rows: Ints, nexts: Ints) -> list[Cells]:
    """Returns the columns that are no sort key. A key moves one way wherever earlier keys tie."""
    rest = list(columns)
    while len(rows):
        steps = (np.sign(raw_values(c)[nexts] - raw_values(c)[rows]) for c in rest)
        signs = {c: step for c, step in zip(rest, steps, strict=True) if not {-1, 1} <= set(step)}
        if not signs:
            break
        key = min(signs, key=lambda cells: np.count_nonzero(signs[cells]))
        rest.remove(key)
        rows, nexts = rows[signs[key] == 0], nexts[signs[key] == 0]
    return rest


def is_closer(cells: Cells, rows: Ints, twins: Ints, others: Ints) -> bool:
    """Whether rows differ clearly less from their twins than from the others: a paired test."""
    near, far = difference(cells, rows, twins), difference(cells, rows, others)
    gain = far - near
    significant = gain.sum() > SIGNIFICANT * np.sqrt(np.square(gain).sum())
    return bool(significant and near.sum() < CLOSER * far.sum())


def difference(cells: Cells, rows: Ints, others: Ints) -> Floats:
    steps = np.nan_to_num(np.abs(raw_values(cells)[rows].astype(float) - raw_values(cells)[others]))
    return np.asarray(np.sign(steps) if isinstance(cells, Texts) else steps)


def equal_rows(columns: Sequence[Cells]) -> Ints:
    """Numbers the rows, so that those that are equal in all the columns have one number."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for cells in columns:
        hashes ^= raw_values(cells).view(np.uint32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return renumbered(hashes)


def ranks(cells: Cells) -> Floats:
    """Returns each cell's middle rank from 0 to 1, and the share of rows that have its value."""
    _, inverse, counts = np.unique(raw_values(cells), return_inverse=True, return_counts=True)
    return (np.array([counts.cumsum() - counts / 2, counts]) / len(cells)).astype(np.float32)[
        :, inverse
    ]


def class_by_class(label: Cells) -> Ints:
    """Orders the rows so that the classes take turns, and a rare one is not overlooked."""
    if isinstance(label, Numbers):
        return np.arange(len(label))
    order = label.codes.argsort(kind="stable")
    turns = np.arange(len(order)) - label.codes[order].searchsorted(label.codes[order])
    return order[np.lexsort((order, turns))]


def agreement(values: Array) -> float:
    """Returns the probability that two different rows have the same value."""
    counts = np.unique(values, return_counts=True)[1].astype(float)
    return float((counts * (counts - 1)).sum() / max(1, len(values) * (len(values) - 1)))


def raw_values(cells: Cells) -> Array:
    return cells.codes if isinstance(cells, Texts) else cells.values


def renumbered(keys: Array) -> Ints:
    """Renumbers the keys from 0, in order of first appearance."""
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return firsts.argsort().argsort().astype(np.int32)[inverse]
