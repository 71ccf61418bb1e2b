"""Makes tree shapes without seeing a row, and learns from their noised sums which to make next.

The shapes are oblivious trees, as in Maddock et al. (2022): all nodes of a level split alike. The
sums in such a tree's leaves also give those of the tree without any one level, and so show what
that level gained. A new shape inherits the best splits of two recent shapes that paid. That
learns which columns act together, and where to cut them. Its other levels are new splits, on
columns that are drawn by the gain that they have shown.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from copac.common.arrays import Floats, Random
from copac.common.data.schema import Schema
from copac.common.models.shape import Shape, Split

MEMORY = 100  # the recent shapes that it learns from


class TriedShape(NamedTuple):
    splits: list[Split]  # from the one that gained the most
    gains: list[float]


class ShapeSearch:
    def __init__(self, schema: Schema, random: Random) -> None:
        self._schema = schema
        self._random = random
        values = schema.bin_counts + [column.gappy for column in schema.columns]
        self._cuts = values - 1  # that each column has, with the one that parts its empty cells
        self._tried: deque[TriedShape] = deque(maxlen=MEMORY)
        self._levels: list[list[Split]] = []  # of the shapes that were last made

    def next_shapes(self, count: int, leaves: int) -> list[Shape]:
        """Returns so many shapes of one size, which is at most so many leaves."""
        if not (self._cuts > 0).any():
            return [Shape()] * count
        depth = leaves.bit_length() - 1
        column_odds = self._column_odds()
        parent_odds = np.sqrt([max(sum(tried.gains), 1e-9) for tried in self._tried])
        self._levels = []
        for _ in range(count):
            splits = self._inherit(depth, parent_odds)
            columns = self._draw(column_odds, depth - len(splits))
            self._levels.append(splits + [self._draw_split(column) for column in columns])
        return [oblivious(levels) for levels in self._levels]

    def learn(self, totals: Sequence[Floats], noise: float) -> None:
        """Takes the sums of the gradient and the Hessian in the last shapes' leaves."""
        for levels, sums in zip(self._levels, totals, strict=False):
            gains = [level_gain(sums, level, noise) for level in range(len(levels))]
            order = np.argsort(gains)[::-1]
            self._tried.append(TriedShape([levels[i] for i in order], [gains[i] for i in order]))

    def _column_odds(self) -> Floats:
        """Returns each column's mean gain of late, as if one more try had matched the best."""
        columns = np.array([split.column for tried in self._tried for split in tried.splits], int)
        gains = [gain for tried in self._tried for gain in tried.gains]
        tries = np.bincount(columns, minlength=len(self._cuts))
        totals = np.bincount(columns, gains, len(self._cuts)).clip(0)
        best = (totals / tries.clip(1)).max()
        odds = (totals + best + 1e-9) / (tries + 1)
        return np.where(self._cuts > 0, odds, 0)

    def _inherit(self, depth: int, parent_odds: Floats) -> list[Split]:
        """Returns the best few splits of two parents: about half of the levels, and never all."""
        if not self._tried:
            return []
        splits = []
        places = self._draw(parent_odds, 2)
        for place in places:
            parent = self._tried[place]
            paid = [split for split, gain in zip(*parent, strict=True) if gain > 0]
            count = self._random.binomial(depth, 1 / 2 / len(places))
            splits += paid[:count]
        return list(dict.fromkeys(splits))[: depth - 1]

    def _draw(self, odds: Floats, count: int) -> list[int]:
        """Draws so many places, with replacement."""
        return list(self._random.choice(len(odds), count, p=odds / odds.sum()).tolist())

    def _draw_split(self, column: int) -> Split:
        schema = self._schema
        random = self._random
        missing_left = bool(random.integers(2))
        if not schema.text[column]:
            cut = int(random.triangular(0, 1 / 2, 1) * self._cuts[column])  # seldom at an edge
            return Split(column, missing_left, cut)
        goes_left = random.permutation(schema.bin_counts[column]) % 2 == missing_left
        members = np.packbits(goes_left, bitorder="little").tobytes()
        return Split(column, missing_left, members=members.ljust(schema.set_bytes[column], b"\0"))


def oblivious(levels: Sequence[Split]) -> Shape:
    """Returns the tree that makes these splits, from its root down."""
    nodes: tuple[Split | None, ...] = (None,)
    for split in reversed(levels):
        nodes = (split, *nodes, *nodes)
    return Shape.of(nodes)


def level_gain(totals: Floats, level: int, noise: float) -> float:
    """Returns how far the two sides of a level differ beyond chance, as a χ² less its mean."""
    gradient, hessian = totals.reshape(2, 2**level, 2, -1)
    hessian = hessian.clip(0) + noise + 1
    difference = gradient[:, 0] / hessian[:, 0] - gradient[:, 1] / hessian[:, 1]
    variance = ((hessian + noise**2) / hessian**2).sum(axis=1)
    return float((difference**2 / variance - 1).sum())
