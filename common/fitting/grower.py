"""Grows a tree's shape from histograms of gradients over the agreed bins.

Its cost is bounded whatever the table's size: it looks at a sample of the rows, drawn by the
size of their gradients, at nearly half of the columns, and at a coarser grid that shifts from
tree to tree. The variety makes the forest more accurate, too.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Array, Floats, Ints, Mask, Random
from copac.common.data.rows import Rows, subject_counts
from copac.common.data.schema import MISSING
from copac.common.models.shape import Shape, Split

SAMPLE = 3000  # rows that a tree sees, at most, on average
COLUMN_SHARE, FEWEST_COLUMNS, MOST_COLUMNS = 0.45, 3, 200  # that a tree sees
RIDGE = 1.0
CELLS = 400  # the bins of all columns together, beyond which neighbours are merged
BATCH = 12  # leaves split at a time: numpy's cost is mostly per call

# A row's gradient, hessian and a count of 1 share one integer, so one pass sums all three.
COUNT_BITS, SUM_BITS = 14, 24


@dataclass(eq=False)
class Node:
    rows: Ints  # places in the sample
    histogram: Array  # of shape (columns, slots); slot 0 is for empty cells
    gain: float = 0.0
    split: Split | None = None
    children: "tuple[Node, Node] | None" = None

    def preorder(self) -> Iterator[Split | None]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node.split if node.children else None
            pending += reversed(node.children or ())


def grow(
    rows: Rows,
    gradient: Floats,
    hessian: Floats,
    random: Random,
    leaves: int,
    min_leaf: int,
    every_column: bool = False,
    favourite: int | None = None,
    among: Mask | None = None,
) -> Shape:
    """Grows a shape leaf-wise on derivatives of shape (rows, outputs), `min_leaf` subjects a leaf.

    Many classes share the tree, which is grown on a random contrast between them. The sample of
    columns always holds the `favourite`, or other columns would take the credit for its rows.
    """
    signs = np.ones(gradient.shape[1], np.float32)
    signs[random.permutation(len(signs))[1::2]] = -1
    gradient, hessian = gradient @ signs, hessian @ np.abs(signs)
    size = np.abs(gradient) + hessian
    if not (size if among is None else size[among]).any():
        return Shape((None,))
    size += size.mean() / 8
    if among is not None:
        size *= among
    chance = np.minimum(size * (SAMPLE / size.sum(dtype=float)), 1)
    sample = np.flatnonzero(random.random(len(rows), np.float32) < chance)
    width = len(rows.bins)
    if not every_column:
        width = max(FEWEST_COLUMNS, math.ceil(width * COLUMN_SHARE))
    order = random.random(len(rows.bins)) - (np.arange(len(rows.bins)) == favourite)
    columns = np.sort(order.argsort()[: min(width, MOST_COLUMNS)])
    weight = 1 / chance[sample].astype(float)
    derivatives = gradient[sample] * weight, hessian[sample] * weight
    splitter = Splitter(rows, sample, *derivatives, columns, random, min_leaf)
    root = Node(np.arange(len(sample)), splitter.histograms([np.arange(len(sample))])[0])
    waiting: list[Node] = []
    fresh, room = [root], leaves - 1
    while room:
        splitter.propose(fresh)
        waiting = sorted([*waiting, *(n for n in fresh if n.split)], key=lambda n: -n.gain)
        if not waiting:
            break
        batch = min(BATCH, room)
        fresh, waiting = splitter.divide(waiting[:batch]), waiting[batch:]
        room -= len(fresh) // 2
    return Shape(tuple(root.preorder()))


class Splitter:
    """Finds one tree's splits, on its sample of the rows and columns."""

    def __init__(
        self,
        rows: Rows,
        sample: Ints,
        gradient: Floats,
        hessian: Floats,
        columns: Ints,
        random: Random,
        min_leaf: int,
    ) -> None:
        schema = self.schema = rows.schema
        self.min_leaf = min_leaf
        self.bins = rows.bins.take(sample, axis=1)
        self.subjects = None if rows.subjects is None else rows.subjects[sample]
        self.columns = columns
        counts, text = np.array(schema.bin_counts)[self.columns], np.array(schema.text)
        self.text = np.flatnonzero(text[self.columns])
        self.stride = -(-counts // max(16, CELLS // len(counts))).clip(max=-1).astype(np.int16)
        self.stride[self.text] = 1
        self.shift = random.integers(self.stride, dtype=np.int16)
        self.slots = int(((counts - 1 + self.shift) // self.stride).max()) + 2
        self.unordered = text[self.columns, None] | (np.arange(self.slots) == 0)
        cells = np.empty((len(counts), len(sample)), np.int16)
        for j, column in enumerate(self.columns):
            # numpy divides by one number far faster than by an array of them.
            np.floor_divide(self.bins[column] + self.shift[j], self.stride[j], out=cells[j])
        cells += 1
        cells *= self.bins[self.columns] != MISSING
        self.cells = np.add(cells.T, np.arange(len(counts)) * self.slots, order="C")
        room = 2.0 ** (SUM_BITS - 1)
        unit = max(float(hessian.sum()), RIDGE) / room
        self.ridge = np.float32(max(RIDGE / unit, 1))
        high = np.rint(gradient * (room / max(float(np.abs(gradient).sum()), 1e-30)))
        low = np.rint(hessian / unit)
        self.packed = (((high.astype(int) << SUM_BITS) + low.astype(int)) << COUNT_BITS) + 1

    def histograms(self, parts: list[Ints]) -> Array:
        rows = np.concatenate(parts)
        width = len(self.columns)
        cells = self.cells.take(rows, axis=0)
        starts = np.arange(len(parts)) * width * self.slots
        cells += starts.repeat([len(part) for part in parts])[:, None]
        sums = np.zeros((len(parts), width, self.slots), np.int64)
        np.add.at(sums.ravel(), cells.ravel(), self.packed[rows].repeat(width))
        return sums

    def unpack(self, sums: Array) -> tuple[Floats, Floats]:
        """Gradients, and Hessians with the ridge added."""
        gradient = (sums >> COUNT_BITS + SUM_BITS).astype(np.int32).astype(np.float32)
        hessian = ((sums >> COUNT_BITS).astype(np.int32) & 2**SUM_BITS - 1).astype(np.float32)
        return gradient, hessian + self.ridge

    def split_gain(self, sums: Array) -> Floats:
        """How far a leaf with these sums would lower the loss; far below zero if too small."""
        gradient, hessian = self.unpack(sums)
        gradient *= gradient
        gradient /= hessian
        gradient[count(sums) < self.min_leaf] = -np.inf
        return gradient

    def propose(self, nodes: list[Node]) -> None:
        """Finds each node's best split."""
        if not nodes:
            return
        sums = np.stack([node.histogram for node in nodes])
        sums[self.rare(nodes, sums)] = 0
        order, empty = self.sort_categories(sums), sums[:, :, :1]
        left = sums.cumsum(axis=2)
        total = left[:, :, -1:]
        sides = np.stack([left, left - empty], 1) if empty.any() else left[:, None]
        gains = self.split_gain(sides) + self.split_gain(total[:, None] - sides)
        gains -= self.split_gain(total[:, None]).clip(min=0)
        best = gains.reshape(len(nodes), -1).argmax(axis=1)
        places = np.transpose(np.unravel_index(best, gains.shape[1:])).tolist()
        for i, (node, (side, j, slot)) in enumerate(zip(nodes, places, strict=True)):
            node.gain = float(gains[i, side, j, slot])
            if node.gain <= 0:
                continue
            column, taken = int(self.columns[j]), left[i, j, slot]
            larger_left = bool(2 * count(taken) > len(node.rows))
            missing_left = side == 0 if empty[i, j, 0] else larger_left
            if self.schema.text[column]:
                ranked = order[i, self.text.searchsorted(j)]
                goes = np.empty(len(ranked), bool)
                goes[ranked] = np.where(sums[i, j, 1:], np.arange(len(goes)) < slot, missing_left)
                members = np.packbits(goes[: self.schema.bin_counts[column]], bitorder="little")
                node.split = Split(column, missing_left, members=members.tobytes())
            elif slot:
                # Midway through a gap between rows, so that the cut marks neither of them.
                slot += (int(np.count_nonzero(left[i, j] == taken)) - 1) // 2
                cut = slot * int(self.stride[j]) - int(self.shift[j]) - 1
                node.split = Split(column, missing_left, min(cut, len(self.schema.cuts[column])))
            else:  # empty cells against all others
                node.split = Split(column, False, len(self.schema.cuts[column]))

    def rare(self, nodes: list[Node], sums: Array) -> Mask:
        """The categories and empty cells of too few subjects in each node.

        They have no say in a split, since the side that they took would describe them.
        """
        counts = count(sums)
        if self.subjects is not None:
            for node, found in zip(nodes, counts.reshape(len(nodes), -1), strict=True):
                subjects = self.subjects[node.rows].repeat(len(self.columns))
                found[:] = subject_counts(self.cells[node.rows].ravel(), len(found), subjects)
        return np.asarray((counts < self.min_leaf) & self.unordered)

    def sort_categories(self, sums: Array) -> Ints:
        """Orders text columns' slots by their leaf values."""
        words = sums[:, self.text, 1:]
        order = np.divide(*self.unpack(words)).argsort(axis=2, kind="stable")
        sums[:, self.text, 1:] = np.take_along_axis(words, order, axis=2)
        return order

    def divide(self, nodes: list[Node]) -> list[Node]:
        """Carries out the nodes' splits, and returns their children."""
        halves = {}
        for node in nodes:
            assert node.split
            left = node.split.goes_left(self.bins[node.split.column].take(node.rows))
            pair = node.rows[left], node.rows[~left]
            if self.subjects is None or self.min_leaf <= min(
                len(np.unique(self.subjects[half])) for half in pair
            ):
                halves[node] = pair
        if not halves:
            return []
        smaller = self.histograms([min(pair, key=len) for pair in halves.values()])
        for (node, (first, second)), small in zip(halves.items(), smaller, strict=True):
            large = node.histogram - small
            sums = (small, large) if len(first) <= len(second) else (large, small)
            node.children = Node(first, sums[0]), Node(second, sums[1])
        return [child for node in halves for child in node.children or ()]


def count(sums: Array) -> Array:
    return np.asarray(sums & 2**COUNT_BITS - 1)
