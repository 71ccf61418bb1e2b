"""Grows a tree's shape from histograms of gradients over the agreed bins.

Its cost is bounded whatever the table's size: it looks at a sample of the rows, drawn by the
size of their gradients, at most of the columns, and at a coarser grid that shifts from
tree to tree (`slots.py`). The variety makes the forest more accurate, too.
"""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Array, Floats, Ints, Random
from copac.common.data.rows import Rows, subject_counts
from copac.common.fitting.leaf_values import LEAF
from copac.common.fitting.slots import Slots
from copac.common.models.shape import Shape


@dataclass(frozen=True)
class GrowerParameters:
    sample_rows: int = 3500  # that a tree sees on average, at most; `COUNT_BITS` must hold them
    floor_divisor: int = 8  # every row's odds of being drawn rise by the mean odds over this
    column_share: float = 0.7  # of the columns, that a tree sees
    most_columns: int = 200


GROWER = GrowerParameters()

# A row's gradient, Hessian and a count of 1 share one 64-bit integer, in that order from the top,
# so that one pass sums all three.
GRADIENT_BITS = 32
COUNT_BITS = 13
HESSIAN_BITS = GRADIENT_BITS - COUNT_BITS


def grow(
    rows: Rows,
    gradient: Floats,
    hessian: Floats,
    random: Random,
    leaves: int,
    min_leaf: int,
    every_column: bool = False,
    required_column: int | None = None,
) -> Shape:
    """Grows a shape of at most so many leaves, level by level. In the last, the best splits win.

    The derivatives have the shape (rows, outputs). A leaf has at least `min_leaf` subjects. The
    sample of columns always holds `required_column`: the last tree's first, or other columns would
    take the credit for its effect.
    """
    gradient, hessian = random_contrast(gradient, hessian, random)
    odds = np.abs(gradient) + hessian
    odds += odds.sum() / (GROWER.floor_divisor * len(odds) or 1)
    if not odds.any():
        return Shape()

    # A drawn row is weighted by the inverse of its probability, which keeps the sums unbiased.
    probability = np.minimum(odds * (GROWER.sample_rows / odds.sum(dtype=float)), 1)
    sample = np.flatnonzero(random.random(len(rows), np.float32) < probability)
    weight = 1 / probability[sample].astype(float)
    gradient = gradient[sample] * weight
    hessian = hessian[sample] * weight

    columns = sample_columns(len(rows.bins), every_column, required_column, random)
    slots = Slots(rows, sample, columns, gradient, hessian, random, min_leaf)

    tree = TreeGrower(slots, gradient, hessian, leaves, min_leaf)
    while tree.leaves < leaves:
        best = tree.best_leaves(leaves - tree.leaves)
        if not len(best):
            break
        tree.split(best)
    return tree.shape()


def random_contrast(gradient: Floats, hessian: Floats, random: Random) -> tuple[Floats, Floats]:
    """Reduces the derivatives to one output: a random half of the classes against the others."""
    signs = np.ones(gradient.shape[1], np.float32)
    signs[random.permutation(len(signs))[1::2]] = -1
    return np.dot(gradient, signs), np.dot(hessian, np.abs(signs))


def sample_columns(count: int, every_column: bool, required: int | None, random: Random) -> Ints:
    """Returns the columns that one tree sees, in order."""
    wanted = count
    if not every_column:
        wanted = math.ceil(count * GROWER.column_share)
    keys = random.random(count)
    if required is not None and required >= 0:  # a tree of a single leaf has no first column
        keys[required] = -1
    return np.sort(keys.argsort()[: min(wanted, GROWER.most_columns)])


class TreeGrower:
    """A tree that is growing, as arrays with an entry for each node.

    A cell is one slot of one column. The split at a cell sends left the rows in that slot and in
    the slots before it.
    """

    def __init__(
        self, slots: Slots, gradient: Floats, hessian: Floats, leaves: int, min_leaf: int
    ) -> None:
        self._slots = slots
        self._min_leaf = min_leaf

        # The units are such that no sum can overflow its bits.
        hessian_unit = max(float(hessian.sum()), LEAF.least_ridge) / 2 ** (HESSIAN_BITS - 2)
        gradient_scale = 2 ** (GRADIENT_BITS - 2) / max(float(np.abs(gradient).sum()), 1e-30)
        packed = (gradient * gradient_scale).astype(int)
        packed = (packed << HESSIAN_BITS) + np.rint(hessian / hessian_unit).astype(int)
        self._packed = (packed << COUNT_BITS) + 1
        self._ridge = np.float32(max(LEAF.least_ridge / hessian_unit, 1) * 2**COUNT_BITS)

        self._rows = np.arange(len(gradient))
        self._node_of_row = np.zeros(len(gradient), np.intp)
        most_nodes = 2 * leaves - 1
        # For each node and cell, the packed sums of the rows that would go left.
        self._left_sums = np.empty((most_nodes, len(slots.columns), slots.width), np.int64)
        self._left_sums[0] = self._cumulative_histograms(slots.cells, self._packed, nodes=1)
        self._best_cell = np.zeros(most_nodes, np.intp)
        self._best_gain = np.zeros(most_nodes, np.float32)
        # Each node's left and right child. A leaf has itself for both.
        self._children = np.arange(most_nodes).repeat(2).reshape(-1, 2)
        self._nodes = 1
        self._searched = 0  # how many nodes have their best cell

    @property
    def leaves(self) -> int:
        return (self._nodes + 1) // 2

    def best_leaves(self, count: int) -> Ints:
        """Returns up to so many leaves, whose best splits lower the loss the most."""
        new = slice(self._searched, self._nodes)
        self._searched = self._nodes
        gains = self._gains(self._left_sums[new].reshape(-1, self._left_sums[0].size))
        self._best_cell[new] = gains.argmax(axis=1)
        self._best_gain[new] = gains.max(axis=1).clip(0)
        return (-self._best_gain).argsort()[: min(count, np.count_nonzero(self._best_gain))]

    def split(self, parents: Ints) -> None:
        """Carries out these leaves' best splits, unless one would leave too few subjects."""
        slots = self._slots
        nodes = self._node_of_row
        self._best_gain[parents] = 0
        # Each row's branch is 2 × its node, plus 1 if that node's best split would send it right.
        column_starts = self._best_cell // slots.width * len(nodes)
        goes_right = slots.cells.take(column_starts[nodes] + self._rows) > self._best_cell[nodes]
        branches = 2 * nodes + goes_right
        if slots.subjects is not None:
            subjects = subject_counts(branches, self._children.size, slots.subjects).reshape(-1, 2)
            parents = parents[subjects[parents].min(axis=1) >= self._min_leaf]

        # The larger children are numbered first, and then the smaller ones.
        first_larger = self._nodes
        first_smaller = first_larger + len(parents)
        self._nodes = first_smaller + len(parents)
        counts = np.bincount(branches, minlength=self._children.size).reshape(-1, 2)[parents]
        smaller_side = counts.argmin(axis=1)
        self._children[parents, smaller_side] = np.arange(first_smaller, self._nodes)
        self._children[parents, 1 - smaller_side] = np.arange(first_larger, first_smaller)
        self._node_of_row = self._children.take(branches)

        # Only the smaller children are summed. A larger one has the rest of its parent's sums.
        (rows,) = (self._node_of_row >= first_smaller).nonzero()
        cells = slots.cells.take(rows, axis=1)
        cells += (self._node_of_row[rows] - first_smaller) * self._left_sums[0].size
        sums = self._cumulative_histograms(cells, self._packed[rows], len(parents))
        self._left_sums[first_smaller : self._nodes] = sums
        np.subtract(self._left_sums[parents], sums, out=self._left_sums[first_larger:first_smaller])

    def shape(self) -> Shape:
        children = self._children.tolist()
        preorder = []
        pending = [0]
        while pending:
            node = pending.pop()
            preorder.append(node)
            left, right = children[node]
            if left != node:
                pending += [right, left]
        nodes = np.array(preorder)
        is_split = self._children[nodes, 0] != nodes
        nodes = nodes[is_split]
        columns, last_slots = np.divmod(self._best_cell[nodes], self._slots.width)
        # Each cut moves to the middle of its gap between rows, so that it marks neither of them.
        chosen_sums = self._left_sums[nodes, columns, last_slots]
        equal_cuts = (self._left_sums[nodes, columns] == chosen_sums[:, None]).sum(axis=1)
        codes, sets = self._slots.splits(columns, last_slots + (equal_cuts - 1) // 2)
        return Shape.build(is_split, codes, sets)

    def _cumulative_histograms(self, cells: Ints, packed: Ints, nodes: int) -> Array:
        """Adds each row to its cell in each column, and accumulates along each column's slots."""
        sums = np.zeros((nodes, *self._left_sums.shape[1:]), np.int64)
        np.add.at(sums.ravel(), cells.ravel(), packed[None].repeat(len(cells), axis=0).ravel())
        return sums.cumsum(axis=2)

    def _gains(self, left_sums: Array) -> Floats:
        """Returns how far each split would lower the loss; zero if it would leave too few rows.

        The gain is G²/(H + λ) on the left, plus that on the right, less that of the whole node,
        whose sums are in the last cell. The arithmetic is in place, for speed.
        """
        gradient = (left_sums >> (HESSIAN_BITS + COUNT_BITS)).astype(np.int32).astype(np.float32)
        lower_half = left_sums.astype(np.int32)
        hessian = lower_half.astype(np.float32) + self._ridge  # the count's bits hardly change it
        counts = lower_half & (2**COUNT_BITS - 1)

        gains = np.square(gradient[:, -1:] - gradient)
        gains /= hessian[:, -1:] + self._ridge - hessian
        left_terms = np.square(gradient, out=gradient)
        left_terms /= hessian
        gains += left_terms
        gains -= left_terms[:, -1:]
        allowed = (counts >= self._min_leaf) & (counts <= counts[:, -1:] - self._min_leaf)
        gains *= allowed  # a product with the mask takes no branch for each cell
        return np.asarray(gains)
