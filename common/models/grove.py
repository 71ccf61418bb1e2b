"""Finds a row's leaves in many trees at once, by QuickScorer (Lucchese et al., 2015).

A row that goes right at a split cannot reach the leaves on its left. Its leaf is the first one
that no split rules out, and what a column rules out in every tree is one line of a table.
"""

from collections.abc import Sequence

import numpy as np

from copac.common.arrays import Array, Floats, Ints
from copac.common.data.schema import MISSING
from copac.common.models.shape import Shape, Split

MOST_LEAVES = 64  # a tree's leaves are one word's bits
EVERY_LEAF = 2**MOST_LEAVES - 1
BINS = np.arange(MISSING + 1, dtype=np.uint8)
GROVE = 32  # trees, whose table stays in the processor's cache
BLOCK = 40_000  # words of the table at a time, likewise


class Grove:
    """Some of a forest's trees. Large ones, and those on many columns, go one at a time."""

    def __init__(self, shapes: Sequence[Shape], values: Sequence[Floats]) -> None:
        self._shapes, self._values = shapes, np.vstack(values, dtype=float)
        self._firsts = np.cumsum([0, *(shape.size for shape in shapes[:-1])])
        columns = {split.column for shape in shapes for split in shape.nodes if split}
        small = all(shape.size <= MOST_LEAVES for shape in shapes)
        self._table = LeafTable(shapes) if small and 0 < len(columns) <= 2 * len(shapes) else None

    def add_to(self, scores: Floats, bins: Array) -> None:
        step = max(1, 4 * BLOCK // (len(self._shapes) * scores.shape[1]))
        for at in range(0, len(scores), step):
            some = bins[:, at : at + step]
            if self._table:
                leaves = self._table.leaves(some)
            else:
                leaves = np.column_stack([shape.leaves(some) for shape in self._shapes])
            values = self._values.take(leaves + self._firsts, axis=0)
            scores[at : at + step] += np.einsum("ijk->ik", values)


class LeafTable:
    def __init__(self, shapes: Sequence[Shape]) -> None:
        found = [(tree, *pair) for tree, shape in enumerate(shapes) for pair in ruled_out(shape)]
        self._columns, places = np.unique([s.column for _, s, _ in found], return_inverse=True)
        trees, splits, masks = zip(*found, strict=True)
        keys, words = np.array([places, trees]), np.array(masks, np.uint64)
        table = np.full((len(self._columns), len(BINS), len(shapes)), EVERY_LEAF, np.uint64)
        # On a number, a split rules its leaves out from one bin upwards.
        firsts = np.array([MISSING if s.members else s.cut + 1 for s in splits])
        np.bitwise_and.at(table, (keys[0], firsts, keys[1]), words)
        np.bitwise_and.accumulate(table, axis=1, out=table)
        table[:, MISSING] = EVERY_LEAF
        right = np.array([not split.missing_left for split in splits])
        np.bitwise_and.at(table[:, MISSING], tuple(keys[:, right]), words[right])
        for i in (i for i, split in enumerate(splits) if split.members):
            table[keys[0, i], ~splits[i].goes_left(BINS), keys[1, i]] &= words[i]
        self._table = table.reshape(-1, len(shapes))
        self._starts = np.arange(len(self._columns)) * len(BINS)

    def leaves(self, bins: Array) -> Ints:
        """An array of shape (rows, trees)."""
        lines = bins[self._columns].T + self._starts
        reachable = np.empty((len(lines), self._table.shape[1]), np.uint64)
        step = max(1, BLOCK // (len(self._columns) * reachable.shape[1]))
        for start in range(0, len(lines), step):
            words = self._table.take(lines[start : start + step].T, axis=0)
            np.bitwise_and.reduce(words, axis=0, out=reachable[start : start + step])
        return np.asarray(np.bitwise_count(reachable ^ (reachable - np.uint64(1))) - np.uint8(1))


def ruled_out(shape: Shape) -> list[tuple[Split, int]]:
    """Each split, with a word whose zero bits are the leaves on its left."""
    found, first, subtrees = [], shape.size, list[int]()  # the bits of each one's leaves
    for split in reversed(shape.nodes):
        if split:
            found.append((split, EVERY_LEAF ^ (left := subtrees.pop())))
            subtrees[-1] |= left
        else:
            first -= 1
            subtrees.append(1 << first)
    return found
