"""Fits single trees over the agreed grid: the minimum-error stump, and a pruned tree."""

import math
from collections.abc import Callable

import numpy as np

from copac.common import limits
from copac.common.arrays import Floats, Ints
from copac.common.data.rows import Rows
from copac.common.data.schema import MISSING
from copac.common.families.logistic import log_odds
from copac.common.models.model import Forest, Tree
from copac.common.models.shape import Shape, Split

DEPTH = 48
PRUNING_Z = 2.0  # standard errors that pruning adds to a leaf's error rate

Nodes = tuple[Split | None, ...]


def fit_stump(rows: Rows, weights: Floats) -> Forest:
    """Fits the stump of least weighted error over all splits on the grid (exact ERM)."""
    split = Search(rows, weights).best(np.arange(len(rows)), lambda mass: mass.max(axis=0))
    return fit_leaves(Shape.of((split, None, None) if split else (None,)), rows, weights)


def fit_tree(rows: Rows, weights: Floats, prune: bool) -> Forest:
    """Fits a tree by Gini impurity (Breiman et al., 1984), pruned as in C4.5 (Quinlan, 1993)."""
    search = Search(rows, weights)

    def errors(node: Ints) -> tuple[float, float]:
        """Returns a leaf's weighted training error and its pessimistic estimate."""
        mass = np.bincount(rows.y[node], weights[node])
        n, wrong, z = float(mass.sum()), float(mass.sum() - mass.max()), PRUNING_Z
        margin = z * math.sqrt(wrong * (1 - wrong / n) + z * z / 4)
        return wrong, n * (wrong + z * z / 2 + margin) / (n + z * z)  # Wilson's upper limit

    def grow(node: Ints, leaves: int, depth: int) -> tuple[Nodes, float]:
        wrong, estimate = errors(node)
        split = search.best(node, gini_purity) if wrong and leaves > 1 and depth < DEPTH else None
        if not split:
            return (None,), estimate
        goes_left = split.goes_left(rows.bins[split.column, node])
        left, right = node[goes_left], node[~goes_left]
        estimates = errors(left)[1], errors(right)[1]
        left_leaves = 1 + int((leaves - 2) * estimates[0] / sum(estimates))
        first, first_estimate = grow(left, left_leaves, depth + 1)
        second, second_estimate = grow(right, leaves - (len(first) + 1) // 2, depth + 1)
        if prune and estimate <= first_estimate + second_estimate:
            return (None,), estimate
        return (split, *first, *second), first_estimate + second_estimate

    nodes, _ = grow(np.arange(len(rows)), limits.TREE_LEAVES, 0)
    return fit_leaves(Shape.of(nodes), rows, weights)


def gini_purity(mass: Floats) -> Floats:
    return np.asarray(np.square(mass).sum(axis=0) / (mass.sum(axis=0) + 1e-12))


class Search:
    """Finds a node's best split from histograms of class weight by column and bin."""

    def __init__(self, rows: Rows, weights: Floats) -> None:
        self._schema = schema = rows.schema
        self._weights = weights
        slots = max(*schema.bin_counts, 1) + 1  # the last is for empty cells
        self._size = (len(schema.classes), len(schema.columns), slots)
        columns = rows.y[:, None] * len(schema.columns) + np.arange(len(schema.columns))
        self._cells = columns * slots + np.where(rows.bins == MISSING, slots - 1, rows.bins).T

    def best(self, node: Ints, purity: Callable[[Floats], Floats]) -> Split | None:
        """Returns the split with the largest gain in purity, or None if no split gains."""
        weights = self._weights[node].repeat(self._size[1])
        sums = np.bincount(self._cells[node].ravel(), weights, math.prod(self._size))
        hist = np.asarray(sums, float).reshape(self._size)
        mass, empty = hist[..., :-1], hist[..., -1:]
        orders = {int(j): order_bins(hist[:, j]) for j in np.flatnonzero(self._schema.text)}
        for j, order in orders.items():
            mass[:, j] = mass[:, j, order]
        below = mass.cumsum(axis=2)
        total = (below[..., -1:] + empty)[:, None]
        left = np.stack([below, below + empty], axis=1) if empty.any() else below[:, None]
        gains = purity(left) + purity(total - left) - purity(total)
        side, column, last = map(int, np.unravel_index(gains.argmax(), gains.shape))
        if gains[side, column, last] <= 1e-9 * total[:, 0, 0].sum():
            return None
        filled = mass[:, column].sum(axis=0) > 0
        heavier_left = bool(2 * below[:, column, last].sum() > total[:, 0, column].sum())
        missing_left = bool(side) if empty[:, column].any() else heavier_left
        if column in orders:  # a category that the node never met goes with the empty cells
            goes = np.where(filled, np.arange(len(filled)) <= last, missing_left)
            goes = goes[orders[column].argsort()][: self._schema.bin_counts[column]]
            members = np.packbits(goes, bitorder="little").tobytes()
            return Split(column, missing_left, members=members)
        # Every cut short of the next filled bin does as well, and the middle one is the safest.
        gap = int(filled[last + 1 :].argmax()) if filled[last + 1 :].any() else 0
        return Split(column, missing_left, cut=last + gap // 2)


def order_bins(mass: Floats) -> Ints:
    """Orders a text column's bins so that the minimum-error split is a cut in that order.

    Given each side's class, each category's side follows, so every pair of classes is tried.
    """
    correct = np.array([np.maximum(one, mass).sum(axis=1) for one in mass])
    np.fill_diagonal(correct, -1)
    one, other = mass[list(divmod(int(correct.argmax()), len(mass))), :-1]
    return np.argsort((one - other) / (one + other + 1e-12), kind="stable")


def fit_leaves(shape: Shape, rows: Rows, weights: Floats) -> Forest:
    """Builds a one-tree forest whose leaves hold the log-odds of their smoothed class shares."""
    classes = len(rows.schema.classes)
    cells = shape.leaves(rows.bins) * classes + rows.y
    values = log_odds(np.bincount(cells, weights, shape.size * classes).reshape(-1, classes) + 0.1)
    return Forest(np.zeros(rows.schema.outputs), [Tree(shape, values)])
