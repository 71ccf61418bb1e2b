"""Fits single trees over the agreed grid: the minimum-error stump, and a pruned tree."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from copac.common import limits
from copac.common.arrays import Floats, Ints
from copac.common.data.rows import Rows
from copac.common.data.schema import MISSING
from copac.common.families.logistic import log_odds
from copac.common.models.model import Forest, Tree
from copac.common.models.shape import Shape, Split


@dataclass(frozen=True)
class TreeParameters:
    most_depth: int = 48
    pruning_z: float = 2.0  # standard errors that pruning adds to a leaf's error rate
    smoothing: float = 0.1  # added to each class's weight in a leaf


PARAMS = TreeParameters()


class Subtree(NamedTuple):
    nodes: tuple[Split | None, ...]  # in preorder, with None for a leaf
    pessimistic_errors: float

    @property
    def leaves(self) -> int:
        return (len(self.nodes) + 1) // 2


def fit_stump(rows: Rows, weights: Floats) -> Forest:
    """Fits the stump of least weighted error over all splits on the grid (exact ERM)."""
    split = SplitSearch(rows, weights).best(np.arange(len(rows)), majority_weight)
    nodes = (split, None, None) if split else (None,)
    return fit_leaves(Shape.of(nodes), rows, weights)


def fit_tree(rows: Rows, weights: Floats, prune: bool) -> Forest:
    """Fits a tree by Gini impurity (Breiman et al., 1984), pruned as in C4.5 (Quinlan, 1993)."""
    search = SplitSearch(rows, weights)

    def errors(node: Ints) -> tuple[float, float]:
        """Returns a leaf's weighted training errors, and Wilson's upper limit on them."""
        by_class = np.bincount(rows.y[node], weights[node])
        n = float(by_class.sum())
        wrong = float(by_class.sum() - by_class.max())
        z = PARAMS.pruning_z
        margin = z * math.sqrt(wrong * (1 - wrong / n) + z * z / 4)
        return wrong, n * (wrong + z * z / 2 + margin) / (n + z * z)

    def grow(node: Ints, most_leaves: int, depth: int) -> Subtree:
        """Grows the subtree for the rows at these places."""
        wrong, pessimistic = errors(node)
        leaf = Subtree((None,), pessimistic)
        if not wrong or most_leaves <= 1 or depth >= PARAMS.most_depth:
            return leaf
        split = search.best(node, gini_purity)
        if split is None:
            return leaf
        goes_left = split.goes_left(rows.bins[split.column, node])
        # The leaves are shared out by the sides' errors, and the right gets what the left spares.
        _, left_errors = errors(node[goes_left])
        _, right_errors = errors(node[~goes_left])
        left_leaves = 1 + int((most_leaves - 2) * left_errors / (left_errors + right_errors))
        left = grow(node[goes_left], left_leaves, depth + 1)
        right = grow(node[~goes_left], most_leaves - left.leaves, depth + 1)
        split_errors = left.pessimistic_errors + right.pessimistic_errors
        if prune and pessimistic <= split_errors:
            return leaf
        return Subtree((split, *left.nodes, *right.nodes), split_errors)

    tree = grow(np.arange(len(rows)), limits.TREE_LEAVES, depth=0)
    return fit_leaves(Shape.of(tree.nodes), rows, weights)


def majority_weight(by_class: Floats) -> Floats:
    return np.asarray(by_class.max(axis=0))


def gini_purity(by_class: Floats) -> Floats:
    """Returns a node's weight times one minus its Gini impurity."""
    return np.asarray(np.square(by_class).sum(axis=0) / (by_class.sum(axis=0) + 1e-12))


class SplitSearch:
    """Finds a node's best split from histograms of weight, of shape (classes, columns, bins)."""

    def __init__(self, rows: Rows, weights: Floats) -> None:
        schema = rows.schema
        self._schema = schema
        self._weights = weights
        columns = len(schema.columns)
        bins = max(*schema.bin_counts, 1) + 1  # the last is for empty cells
        self._shape = (len(schema.classes), columns, bins)
        row_bins = np.where(rows.bins == MISSING, bins - 1, rows.bins).T
        # Each row's place in the flattened histogram, for each column.
        self._cells = (rows.y[:, None] * columns + np.arange(columns)) * bins + row_bins

    def best(self, node: Ints, purity: Callable[[Floats], Floats]) -> Split | None:
        """Returns the split with the largest gain in purity, or None if no split gains."""
        histogram = self._histogram(node)
        filled = histogram[..., :-1]
        empty = histogram[..., -1:]
        # Once a text column's categories are in order, it is cut like a column of numbers.
        text_columns = np.flatnonzero(self._schema.text).tolist()
        orders = {column: order_categories(histogram[:, column]) for column in text_columns}
        for column, order in orders.items():
            filled[:, column] = filled[:, column, order]

        # `left` and `total` have a second axis for the side of the empty cells: right, then left.
        below = filled.cumsum(axis=2)
        total = (below[..., -1:] + empty)[:, None]
        left = np.stack([below, below + empty], axis=1) if empty.any() else below[:, None]
        gains = purity(left) + purity(total - left) - purity(total)
        empty_side, column, last = map(int, np.unravel_index(gains.argmax(), gains.shape))
        if gains[empty_side, column, last] <= 1e-9 * total[:, 0, 0].sum():
            return None

        if empty[:, column].any():
            missing_left = bool(empty_side)
        else:  # the node met no empty cell, and they go with the heavier side
            missing_left = bool(2 * below[:, column, last].sum() > total[:, 0, column].sum())
        has_rows = filled[:, column].sum(axis=0) > 0
        if column in orders:  # a category that the node never met goes with the empty cells
            in_order = np.where(has_rows, np.arange(len(has_rows)) <= last, missing_left)
            goes_left = in_order[orders[column].argsort()][: self._schema.bin_counts[column]]
            members = np.packbits(goes_left, bitorder="little").tobytes()
            return Split(column, missing_left, members=members)
        # Every cut short of the next bin with rows does as well, and the middle one is the safest.
        later = has_rows[last + 1 :]
        gap = int(later.argmax()) if later.any() else 0
        return Split(column, missing_left, cut=last + gap // 2)

    def _histogram(self, node: Ints) -> Floats:
        weights = self._weights[node].repeat(len(self._schema.columns))
        sums = np.bincount(self._cells[node].ravel(), weights, math.prod(self._shape))
        return np.asarray(sums, float).reshape(self._shape)


def order_categories(by_class: Floats) -> Ints:
    """Orders a text column's bins so that the minimum-error split is a cut in that order.

    Given each side's class, each category's side follows, so every pair of classes is tried.
    """
    correct = np.array([np.maximum(weights, by_class).sum(axis=1) for weights in by_class])
    np.fill_diagonal(correct, -1)
    first_class, second_class = divmod(int(correct.argmax()), len(by_class))
    first = by_class[first_class, :-1]
    second = by_class[second_class, :-1]
    return np.argsort((first - second) / (first + second + 1e-12), kind="stable")


def fit_leaves(shape: Shape, rows: Rows, weights: Floats) -> Forest:
    """Builds a one-tree forest whose leaves hold the log-odds of their smoothed class shares."""
    classes = len(rows.schema.classes)
    cells = shape.leaves(rows.bins) * classes + rows.y
    by_class = np.bincount(cells, weights, shape.size * classes).reshape(-1, classes)
    values = log_odds(by_class + PARAMS.smoothing)
    return Forest(np.zeros(rows.schema.outputs), [Tree(shape, values)])
