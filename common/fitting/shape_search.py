"""Makes tree shapes without seeing a row, and learns from their noised sums which to make next.

The shapes are oblivious trees, as in Maddock et al. (2022): all nodes of a level split alike. The
sums in such a tree's leaves also give those of the tree without any one level, and so show what
that level gained. Columns are drawn by the gain that they have shown.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats, Random
from copac.common.data.schema import Schema
from copac.common.models.shape import Shape, Split


@dataclass(frozen=True)
class SearchParameters:
    memory: float = 0.8  # the weight of a column's earlier gains, each time that it shows another
    exploration: float = 0.2  # every column's odds rise by this share of the mean


PARAMS = SearchParameters()


class ShapeSearch:
    def __init__(self, schema: Schema, random: Random) -> None:
        self._schema = schema
        self._random = random
        self._values = schema.bin_counts + [column.gappy for column in schema.columns]
        self._gains = np.zeros(len(schema.columns))
        self._tries = np.zeros(len(schema.columns))
        self._levels: list[list[Split]] = []  # of the shapes that were last made

    def next_shapes(self, count: int, leaves: int) -> list[Shape]:
        """Returns so many shapes, each of at most so many leaves."""
        depth = leaves.bit_length() - 1
        self._levels = [self._draw_levels(depth) for _ in range(count)]
        return [oblivious(levels) for levels in self._levels]

    def learn(self, totals: Sequence[Floats], noise: float) -> None:
        """Takes the sums of the gradient and the Hessian in the last shapes' leaves."""
        for levels, sums in zip(self._levels, totals, strict=True):
            for level, split in enumerate(levels):
                column = split.column
                gain = level_gain(sums, level, noise)
                self._gains[column] = PARAMS.memory * self._gains[column] + gain
                self._tries[column] = PARAMS.memory * self._tries[column] + 1

    def _draw_levels(self, depth: int) -> list[Split]:
        usable = np.flatnonzero(self._values > 1)
        if not len(usable):
            return []
        tries = self._tries[usable]
        odds = self._gains[usable].clip(0) / tries.clip(1)
        odds[tries == 0] = odds.max()
        odds += PARAMS.exploration * odds.mean() + 1e-9
        count = min(depth, len(usable))
        columns = self._random.choice(usable, count, replace=False, p=odds / odds.sum())
        return [self._draw_split(column) for column in columns.tolist()]

    def _draw_split(self, column: int) -> Split:
        schema = self._schema
        random = self._random
        missing_left = bool(random.integers(2))
        if not schema.text[column]:
            cut = int(random.beta(1.5, 1.5) * (self._values[column] - 1))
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
