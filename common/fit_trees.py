"""Gradient-boosted trees on weighted rows that lie in one place."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from copac.common.arrays import Floats, random_source
from copac.common.boosting import LEAVES, MOST_TREES, RATE, Patience, leaf_sums, newton
from copac.common.grower import grow
from copac.common.loss import Loss
from copac.common.models import Forest, Tree
from copac.common.rows import Rows

CLOSE_TREES = 50
CLOSE_RIDGE = 0.01


def fit_trees(rows: Rows, weights: Floats, noise: float, count: int) -> Forest:
    trees = boost(rows, weights, noise, min(20, max(2, len(rows) // 50)))
    return Forest(np.zeros(rows.schema.outputs), list(islice(trees, count)))


def fit_trees_closely(rows: Rows, weights: Floats, noise: float) -> Forest:
    """Lets a single row have a leaf, and all but drops the ridge."""
    trees = boost(rows, weights / CLOSE_RIDGE, noise, 1)
    return Forest(np.zeros(rows.schema.outputs), list(islice(trees, CLOSE_TREES)))


def count_trees(rows: Rows, weights: Floats, noise: float, held: Rows) -> tuple[int, float]:
    """The number of trees at which the held-out loss is least, and that loss."""
    loss, scores = Loss(held, noise), np.zeros((len(held), rows.schema.outputs))
    patience = Patience(loss.mean(scores))
    trees = boost(rows, weights, noise, min(20, max(2, len(rows) // 50)))
    for count, tree in enumerate(islice(trees, MOST_TREES), 1):
        scores += tree.values[tree.shape.leaves(held.bins)]
        if patience.spent(count, loss.mean(scores)):
            break
    return patience.kept, patience.best


def boost(rows: Rows, weights: Floats, noise: float, least: int) -> Iterator[Tree]:
    """Tree after tree, each with at least `least` rows a leaf."""
    loss, random = Loss(rows, noise), random_source(0, "trees", len(rows))
    scores = np.zeros((len(rows), rows.schema.outputs), np.float32)
    scale = weights.astype(np.float32)[:, None]
    while True:
        gradient, curvature = (slope * scale for slope in loss.slopes(scores))
        shape = grow(rows, gradient, curvature, random, LEAVES, least)
        leaves = shape.leaves(rows.bins)
        gradient, curvature = leaf_sums(leaves, shape.size, gradient, curvature)
        tree = Tree(shape, newton(gradient, curvature, RATE))
        scores += tree.values[leaves]
        yield tree
