"""Tests whether rows lie closer to each other than chance allows, and share their label.

A model does well on a held-out row that has such a twin among the training rows, and no better on
a new row. Rows can be twins by equal cells, by near ones, or by their order. The test is the same
for each: is a row's label closer to its twin's than to that of a close row that is no twin?
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from copac.common.arrays import Array, Floats, Ints, random_source
from copac.common.data.table import Cells, Numbers, Texts
from copac.player.tables.subjects import raw_values, renumbered

PROBES = 300  # rows whose twins are looked for
MOST_ROWS, MOST_COLUMNS = 100_000, 40  # that they are compared with
NEAREST = 64  # a row's twins are among so many
SIGNIFICANT = 4.5  # standard errors
CLOSER = 0.75  # the most that twins' labels differ, as a share of what the others' do
EXCESS = 30  # how many times more often than by chance rows must be equal in their traits
# Less will do in columns where few rows agree, since those are seldom recodings of each other.
FINE, FINE_EXCESS = 0.1, 4
APART = np.float32(1 / 6)  # the squared distance of two categories, as of two random ranks
GAP = 2.0  # how many times further than a row's near twins the next row lies
PEAK = 1.3  # how many times faster the mean distance grows where clumps of twins end
STRAIGHT = -0.9999  # the cosine between the steps from a row to two others that it lies between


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
        likest, chances = self._likest(probes)
        best = chances <= np.sort(chances)[len(probes) // 4]
        equal = self._ranks[:, probes[best]] == self._ranks[:, likest[best]]
        traits = [c for c, same in zip(self._columns, equal, strict=True) if same.mean() > 0.7]
        if len(traits) < 2:
            return []
        sampled = [cells[self._rows] for cells in traits]
        groups = equal_rows(sampled)
        fine = [cells for cells in sampled if agreement(raw_values(cells)) < FINE]
        if not (coincide(sampled, EXCESS) or (len(fine) > 1 and coincide(fine, FINE_EXCESS))):
            return []
        probes = self._order[np.bincount(groups)[groups[self._order]] > 1][:PROBES]
        members = groups.argsort(kind="stable")
        start = groups[members].searchsorted(groups[probes])
        twins = members[start + (members[start] == probes)]
        others = self._nearest(self._ranks, probes, groups)[0][:, 0]
        return traits if is_closer(self._label, probes, twins, others) else []

    def neighbours(self, subjects: Ints | None) -> "Neighbours":
        """Finds the nearest rows of other subjects to some rows of each class."""
        groups = self._rows if subjects is None else subjects[self._rows]
        probes, shuffled = self._order[:PROBES], self._random.permuted(self._ranks, axis=1)
        near, distances = self._nearest(self._ranks, probes, groups)
        by_chance = np.sort(self._nearest(shuffled, probes[::5], groups)[1][:, 0])
        return Neighbours(self._rows[probes], self._rows[near], distances, by_chance)

    def _likest(self, probes: Ints) -> tuple[Ints, Floats]:
        """Returns the row that has each probe's rarest values too, and the log chance of that."""
        places, chances, logs = [], [], np.log(self._shares)
        # Where few rows share a value, they are found in sorted order, and not by comparing all.
        fine = self._shares.mean(axis=1) < FINE
        orders = {j: self._ranks[j].argsort() for j in np.flatnonzero(fine).tolist()}
        starts = {
            j: self._ranks[j, order].searchsorted(self._ranks[j, probes])
            for j, order in orders.items()
        }
        sizes = np.rint(self._shares[:, probes] * len(self._rows)).astype(int)
        for at in blocks(np.arange(len(probes)), len(self._rows)):
            sums, part = np.zeros((len(at), len(self._rows)), np.float32), probes[at]
            for j in np.flatnonzero(~fine).tolist():
                sums += (self._ranks[j, part, None] == self._ranks[j]) * logs[j, part, None]
            for (row, i), j in product(zip(sums, at.tolist(), strict=True), orders):
                row[orders[j][starts[j][i] : starts[j][i] + sizes[j, i]]] += logs[j, probes[i]]
            sums[np.arange(len(part)), part] = np.inf
            places.append(sums.argmin(axis=1))
            chances.append(sums.min(axis=1))
        return np.concatenate(places), np.concatenate(chances)

    def _nearest(self, table: Floats, probes: Ints, groups: Ints) -> tuple[Ints, Floats]:
        """Returns each probe's nearest rows outside its group, and their distances in ranks."""
        size, count = len(groups), min(NEAREST, len(groups))
        text = np.array([isinstance(cells, Texts) for cells in self._columns])
        numbers, words = table[~text] - np.float32(0.5), table[text]
        squares, places = np.square(numbers).sum(axis=0), []
        for part in blocks(probes, size):
            sums = -2 * numbers[:, part].T @ numbers  # the squared distance, but for a constant
            sums += squares
            if len(words):
                sums += APART * (words[:, part, None] != words[:, None]).sum(axis=0, dtype=np.uint8)
            sums[groups[part, None] == groups] = np.inf
            places += [smallest(row, count) for row in sums]
        near = np.array(places)
        steps = table[:, probes, None] - table[:, near]
        sums = np.square(steps[~text]).sum(axis=0) + APART * (steps[text] != 0).sum(axis=0)
        sums[groups[probes, None] == groups[near]] = np.inf
        order = sums.argsort(kind="stable")
        return np.take_along_axis(near, order, 1), np.sqrt(np.take_along_axis(sums, order, 1))


def blocks(probes: Ints, rows: int) -> list[Ints]:
    """Splits the probes into parts whose distances to all rows fit the processor's cache."""
    return np.array_split(probes, min(len(probes), 1 + len(probes) * rows // 200_000))


def smallest(values: Floats, count: int) -> Ints:
    """Returns the places of the least values, sought among those that a sample lets through."""
    sample = values[: max(count, len(values) // 10)]
    few = np.flatnonzero(values <= np.partition(sample, count - 1)[count - 1])
    return few[values[few].argpartition(count - 1)[:count]]


@dataclass(frozen=True)
class Neighbours:
    probes: Ints
    near: Ints  # each probe's nearest rows, in order
    distances: Floats
    by_chance: Floats  # sorted distances to the nearest row, were the columns independent

    def are_twins(self, label: Cells) -> bool:
        """Whether rows are twins in all but small changes.

        Twins are nearer than chance, and a gap parts them from the rest, as none does where
        columns are merely correlated. It may be wide around some rows, or show on average.
        """
        inner, outer = self.distances[:, :-1], self.distances[:, 1:]
        if len(self.probes) < SIGNIFICANT**2:
            return False
        close = inner < self.by_chance[len(self.by_chance) // 10]
        gaps = close & (outer > GAP * inner) & np.isfinite(outer)
        found, last = gaps.any(axis=1), gaps.shape[1] - gaps[:, ::-1].argmax(axis=1)
        others = self.near[np.arange(len(last)), last]
        return is_closer(label, self.probes[found], self.near[found, 0], others[found]) or any(
            is_closer(label, self.probes, self.near[:, 0], self.near[:, rank - 1])
            for rank in self._clump_ends(label)
        )

    def _clump_ends(self, label: Cells) -> list[int]:
        """Returns the ranks at which the distance has just grown faster than before and after.

        Among independent rows in d dimensions, the log distance grows by 1 / (d k) from the k-th
        neighbour to the next. A whole class is no clump, and neither is a shell of a lattice.
        """
        size = len(label) / (len(label.words) if isinstance(label, Texts) else 1)
        ranks = 2 ** np.arange(int(math.log2(max(1, min(NEAREST, size / 4)))) + 1)
        distances = self.distances[:, : ranks[-1]]
        if len(ranks) < 3 or not np.isfinite(distances).all():
            return []
        ties = np.isclose(distances[:, 1:], distances[:, :-1]).mean()
        if ties > 0.1 or np.median(distances[:, 0]) > CLOSER * np.median(self.by_chance):
            return []
        growth = np.diff(np.log(distances[distances[:, 0] > 0][:, ranks - 1])).mean(axis=0)
        growth /= [np.sum(1 / np.arange(rank, 2 * rank)) for rank in ranks[:-1]]
        return [
            int(ranks[i + 1])
            for i in range(len(growth) - 1)
            if growth[i] > PEAK * max(min(growth[:i], default=0), growth[i + 1 : 2 * i + 2].min())
        ]

    def steady(self, columns: Sequence[Cells]) -> list[Cells]:
        """Returns the measurements in which the nearest rows differ far less than in others."""
        steps = {}
        for cells in columns[:MOST_COLUMNS]:
            if isinstance(cells, Numbers):
                ranked = ranks(cells[np.r_[self.probes, self.near[:, 0]]])[0].reshape(2, -1)
                steps[cells] = np.quantile(np.abs(ranked[0] - ranked[1]), 0.25)
        return [cells for cells, step in steps.items() if 0 < GAP * step < max(steps.values())]

    def are_interpolated(self, columns: Sequence[Cells], label: Cells) -> bool:
        """Whether one class's rows lie on lines between others, as SMOTE places them."""
        numbers = [c.values for c in columns[:MOST_COLUMNS] if isinstance(c, Numbers)]
        numbers = [values for values in numbers if (values[self.probes] % 1 > 0).any()]
        if len(numbers) < 3 or isinstance(label, Numbers):
            return False
        steps = np.stack([v[self.near[:, :10]] - v[self.probes, None] for v in numbers], axis=2)
        steps = np.nan_to_num(steps.astype(float))
        steps *= np.count_nonzero(steps, axis=2, keepdims=True) >= 3  # fewer line up by chance
        for axes in (0, 1), 2:  # each column's spread, and then each step's length
            steps /= np.sqrt(np.square(steps).sum(axis=axes, keepdims=True)).clip(1e-30)
        between = (steps @ steps.transpose(0, 2, 1) < STRAIGHT).any(axis=(1, 2))
        classes = label.codes[self.probes]
        counts, rows = np.bincount(classes, between), np.bincount(classes)
        shares = counts[rows > 0] / rows[rows > 0]
        return bool(counts.sum() > SIGNIFICANT**2 and shares.max() > 10 * shares.min())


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
            timed = any(cells not in rest for cells in dates)
            if (label in rest and (timed or any(alike))) or 2 * sum(alike) > len(alike):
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


def coincide(columns: Sequence[Cells], excess: float) -> bool:
    """Whether rows are equal so many times more often than if the columns were independent."""
    by_chance = math.prod(agreement(raw_values(cells)) for cells in columns)
    return agreement(equal_rows(columns)) > excess * by_chance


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
    return renumbered(row_keys(columns))


def row_keys(columns: Sequence[Cells]) -> Array:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for cells in columns:
        hashes ^= raw_values(cells).astype(np.float32).view(np.uint32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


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
