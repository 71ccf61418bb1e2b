"""Measures how close rows are to each other. The tests for dependent rows are built on this.

A model does well on a held-out row that has a twin among the training rows, and no better on a
new row. Rows can be twins by equal cells (`traits.py`), by near ones (`neighbours.py`), or by their
order (`series.py`). The test, `is_closer`, is the same for each: is a row's label closer to its
twin's than to that of a close row that is no twin?
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Array, Floats, Ints, random_source
from copac.common.data.cells import Cells, Numbers, Texts
from copac.player.tables.subjects import raw_values, renumbered

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # the multiplier of Fibonacci hashing
CACHED_CELLS = 200_000  # distances that fit the processor's cache
CATEGORY_DISTANCE = np.float32(1 / 6)  # squared, of two categories: as of two random ranks


@dataclass(frozen=True)
class TwinSearch:
    """The size of the search for twins, and the evidence that it asks for."""

    probes: int = 300  # rows whose twins are looked for
    most_rows: int = 100_000  # that they are compared with
    most_columns: int = 40  # in which they are compared
    nearest: int = 64  # a row's twins are among so many
    significant: float = 4.5  # standard errors
    closer: float = 0.75  # the most that twins' labels differ, as a share of what the others' do


TWINS = TwinSearch()


class RankedRows:
    """A random sample of a table's rows, with each cell as its rank in its column."""

    def __init__(self, columns: Sequence[Cells], label: Cells) -> None:
        self.random = random_source(0, "closeness")
        size = min(len(label), TWINS.most_rows)
        self.rows = self.random.choice(len(label), size, replace=False)  # places in the table
        self.columns = columns[: TWINS.most_columns]
        self.label = label[self.rows]
        ranked = [ranks_and_shares(cells[self.rows]) for cells in self.columns]
        # Both have a line for each column.
        self.ranks = np.stack([ranks for ranks, _ in ranked])
        self.shares = np.stack([shares for _, shares in ranked])
        self.probe_order = class_by_class(self.label)  # places in the sample

    def nearest(self, ranks: Floats, probes: Ints, groups: Ints) -> tuple[Ints, Floats]:
        """Returns each probe's nearest rows outside its group, in order, and their distances."""
        is_text = np.array([isinstance(cells, Texts) for cells in self.columns])
        near = nearest_unordered(ranks[~is_text], ranks[is_text], probes, groups)
        steps = ranks[:, probes, None] - ranks[:, near]
        squares = np.square(steps[~is_text]).sum(axis=0)
        squares = squares + CATEGORY_DISTANCE * (steps[is_text] != 0).sum(axis=0)
        squares[groups[probes, None] == groups[near]] = np.inf
        order = squares.argsort(kind="stable")
        return np.take_along_axis(near, order, 1), np.sqrt(np.take_along_axis(squares, order, 1))


def nearest_unordered(numbers: Floats, words: Floats, probes: Ints, groups: Ints) -> Ints:
    """Returns each probe's nearest rows, given the ranks in the columns of numbers and of text."""
    count = min(TWINS.nearest, len(groups))
    centred = numbers - np.float32(0.5)
    lengths = np.square(centred).sum(axis=0)
    places = []
    for part in in_parts(probes, len(groups)):
        # |a − b|² = |a|² − 2ab + |b|², and the probe's own |a|² does not change the order.
        squares = -2 * centred[:, part].T @ centred
        squares += lengths
        if len(words):
            unequal = (words[:, part, None] != words[:, None]).sum(axis=0, dtype=np.uint8)
            squares += CATEGORY_DISTANCE * unequal
        squares[groups[part, None] == groups] = np.inf
        places += [smallest(line, count) for line in squares]
    return np.array(places)


def in_parts(probes: Ints, rows: int) -> list[Ints]:
    """Splits the probes into parts whose distances to all rows fit the processor's cache."""
    return np.array_split(probes, min(len(probes), 1 + len(probes) * rows // CACHED_CELLS))


def smallest(values: Floats, count: int) -> Ints:
    """Returns the places of the least values. The first tenth gives a ceiling, for speed."""
    first_tenth = values[: max(count, len(values) // 10)]
    ceiling = np.partition(first_tenth, count - 1)[count - 1]
    few = np.flatnonzero(values <= ceiling)
    return few[values[few].argpartition(count - 1)[:count]]


def is_closer(cells: Cells, rows: Ints, twins: Ints, others: Ints) -> bool:
    """Tells whether rows differ clearly less from their twins than from others: a paired test."""
    near = difference(cells, rows, twins)
    far = difference(cells, rows, others)
    gain = far - near
    significant = gain.sum() > TWINS.significant * np.sqrt(np.square(gain).sum())
    return bool(significant and near.sum() < TWINS.closer * far.sum())


def difference(cells: Cells, rows: Ints, others: Ints) -> Floats:
    """Returns how far pairs of cells differ: by 1 or 0 for text, and by 0 if a number is empty."""
    steps = raw_values(cells[rows]).astype(float) - raw_values(cells[others])
    steps = np.nan_to_num(np.abs(steps))
    return np.asarray(np.sign(steps) if isinstance(cells, Texts) else steps)


def equal_rows(columns: Sequence[Cells]) -> Ints:
    """Numbers the rows, so that those that are equal in all the columns have one number."""
    return renumbered(row_keys(columns))


def row_keys(columns: Sequence[Cells]) -> Array:
    """Hashes each row's cells, in single precision."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for cells in columns:
        hashes ^= raw_values(cells).astype(np.float32).view(np.uint32)
        stir(hashes)
    return hashes


def stir(hashes: Array) -> None:
    """Spreads the bits of 64-bit hashes, in place."""
    hashes *= GOLDEN_RATIO
    hashes ^= hashes >> np.uint64(29)


def ranks_and_shares(cells: Cells) -> tuple[Floats, Floats]:
    """Returns each cell's middle rank from 0 to 1, and the share of rows that have its value."""
    _, places, counts = np.unique(raw_values(cells), return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - counts / 2) / len(cells)
    shares = counts / len(cells)
    return ranks.astype(np.float32)[places], shares.astype(np.float32)[places]


def class_by_class(label: Cells) -> Ints:
    """Orders the rows so that the classes take turns, and a rare one is not overlooked."""
    if isinstance(label, Numbers):
        return np.arange(len(label))
    by_class = label.codes.argsort(kind="stable")
    classes = label.codes[by_class]
    place_in_class = np.arange(len(classes)) - classes.searchsorted(classes)
    return by_class[np.lexsort((by_class, place_in_class))]


def agreement(values: Array) -> float:
    """Returns the probability that two different rows have the same value."""
    counts = np.unique(values, return_counts=True)[1].astype(float)
    return float((counts * (counts - 1)).sum() / max(1, len(values) * (len(values) - 1)))
