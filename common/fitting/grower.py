"""Grows a tree's shape from histograms of gradients over the agreed bins.

Its cost is bounded whatever the table's size: it looks at a sample of the rows, drawn by the
size of their gradients, at most of the columns, and at a coarser grid that shifts from
tree to tree. The variety makes the forest more accurate, too.
"""

import math

import numpy as np

from copac.common.arrays import Array, Floats, Ints, Mask, Random
from copac.common.data.rows import Rows, subject_counts
from copac.common.fitting.slots import RIDGE, Slots
from copac.common.models.shape import Shape

SAMPLE = 3500  # rows that a tree sees, at most, on average
COLUMN_SHARE, FEWEST_COLUMNS, MOST_COLUMNS = 0.7, 3, 200  # that a tree sees
COMMON = 0.01  # of the sample, under which a category's rank would be mostly chance
BATCH = 12  # leaves split at a time: numpy's cost is mostly per call

# A row's gradient, Hessian and a count of 1 share one integer, so one pass sums all three.
GRADIENT_BITS, HESSIAN_BITS, COUNT_BITS = 32, 19, 13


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
    gradient, hessian = np.dot(gradient, signs), np.dot(hessian, np.abs(signs))
    size = np.abs(gradient) + hessian
    size += size.sum() / (8 * len(size) or 1)
    if among is not None:
        size *= among
    if not size.any():
        return Shape()
    chance = np.minimum(size * (SAMPLE / size.sum(dtype=float)), 1)
    sample = np.flatnonzero(random.random(len(rows), np.float32) < chance)
    width, common = len(rows.bins), min_leaf
    if not every_column:
        width = max(FEWEST_COLUMNS, math.ceil(width * COLUMN_SHARE))
        common = max(min_leaf, int(len(sample) * COMMON))
    order = random.random(len(rows.bins)) - (np.arange(len(rows.bins)) == favourite)
    columns = np.sort(order.argsort()[: min(width, MOST_COLUMNS)])
    weight = 1 / chance[sample].astype(float)
    derivatives = gradient[sample] * weight, hessian[sample] * weight
    slots = Slots(rows, sample, columns, *derivatives, random, common)
    tree = TreeGrower(slots, *derivatives, leaves, min_leaf)
    while (room := leaves - (tree.size + 1) // 2) and len(best := tree.best(min(BATCH, room))):
        tree.divide(best)
    return tree.shape()


class TreeGrower:
    """A tree that is growing, as arrays with a line for each node."""

    def __init__(
        self, slots: Slots, gradient: Floats, hessian: Floats, leaves: int, min_leaf: int
    ) -> None:
        self._slots, self._min_leaf, nodes = slots, min_leaf, 2 * leaves - 1
        unit = max(float(hessian.sum()), RIDGE) / 2 ** (HESSIAN_BITS - 2)
        self._ridge = np.float32(max(RIDGE / unit, 1) * 2**COUNT_BITS)
        high = gradient * (2 ** (GRADIENT_BITS - 2) / max(float(np.abs(gradient).sum()), 1e-30))
        packed = (high.astype(int) << HESSIAN_BITS) + np.rint(hessian / unit).astype(int)
        self._packed = (packed << COUNT_BITS) + 1
        self._rows, self._node = np.arange(len(gradient)), np.zeros(len(gradient), np.intp)
        # The sums of the rows that would go left, in each column after each slot.
        self._lefts = np.empty((nodes, len(slots.columns), slots.width), np.int64)
        self._lefts[0] = self._histograms(slots.cells, self._packed, 1)
        self._gain, self._cell = np.zeros(nodes, np.float32), np.zeros(nodes, np.intp)
        self._children = np.arange(nodes).repeat(2).reshape(-1, 2)  # a leaf is its own
        self.size, self._weighed = 1, 0

    def best(self, count: int) -> Ints:
        """Up to so many leaves, whose best splits lower the loss the most."""
        fresh, self._weighed = slice(self._weighed, self.size), self.size
        gains = self._gains(self._lefts[fresh].reshape(-1, self._lefts[0].size))
        self._cell[fresh], self._gain[fresh] = gains.argmax(axis=1), gains.max(axis=1).clip(0)
        return (-self._gain).argsort()[: min(count, np.count_nonzero(self._gain))]

    def divide(self, parents: Ints) -> None:
        """Carries out these leaves' best splits, unless one would leave too few subjects."""
        slots, node, self._gain[parents] = self._slots, self._node, 0
        starts = self._cell // slots.width * len(node)
        sides = 2 * node + (slots.cells.take(starts[node] + self._rows) > self._cell[node])
        if slots.subjects is not None:
            found = subject_counts(sides, self._children.size, slots.subjects).reshape(-1, 2)
            parents = parents[found[parents].min(axis=1) >= self._min_leaf]
        # Only the smaller children are summed, and they are numbered last.
        first, middle, self.size = (self.size + n * len(parents) for n in range(3))
        larger, smaller = np.arange(first, middle), np.arange(middle, self.size)
        counts = np.bincount(sides, minlength=self._children.size).reshape(-1, 2)[parents]
        side = counts.argmin(axis=1)
        self._children[parents, side], self._children[parents, 1 - side] = smaller, larger
        self._node = node = self._children.take(sides)
        (rows,) = (node >= middle).nonzero()
        cells = slots.cells.take(rows, axis=1)
        cells += (node[rows] - middle) * self._lefts[0].size
        lefts = self._histograms(cells, self._packed[rows], len(parents))
        self._lefts[middle : self.size] = lefts
        np.subtract(self._lefts[parents], lefts, out=self._lefts[first:middle])

    def shape(self) -> Shape:
        children, preorder, pending = self._children[:, ::-1].tolist(), [], [0]
        while pending:
            preorder.append(node := pending.pop())
            pending += children[node] if children[node][0] != node else ()
        nodes = np.array(preorder)
        nodes = nodes[splits := self._children[nodes, 0] != nodes]
        lines, slots = np.divmod(self._cell[nodes], self._slots.width)
        # Midway through a gap between rows, so that the cut marks neither of them.
        level = self._lefts[nodes, lines] == self._lefts[nodes, lines, slots][:, None]
        return Shape.build(splits, *self._slots.splits(lines, slots + (level.sum(axis=1) - 1) // 2))

    def _histograms(self, cells: Ints, packed: Ints, nodes: int) -> Array:
        sums = np.zeros((nodes, *self._lefts.shape[1:]), np.int64)
        np.add.at(sums.ravel(), cells.ravel(), packed[None].repeat(len(cells), axis=0).ravel())
        return sums.cumsum(axis=2)

    def _gains(self, lefts: Array) -> Floats:
        """How far each split would lower the loss; zero if it would leave too few rows."""
        # The lower bits are next to nothing beside those that are meant.
        high, low = (lefts >> HESSIAN_BITS + COUNT_BITS).astype(np.int32), lefts.astype(np.int32)
        gradient = high.astype(np.float32)
        hessian, counts = low.astype(np.float32) + self._ridge, low & 2**COUNT_BITS - 1
        gains = np.square(gradient[:, -1:] - gradient)
        gains /= hessian[:, -1:] + self._ridge - hessian
        gradient *= gradient
        gradient /= hessian
        gains += gradient
        gains -= gradient[:, -1:]
        gains *= (counts >= self._min_leaf) & (counts <= counts[:, -1:] - self._min_leaf)
        return np.asarray(gains)
