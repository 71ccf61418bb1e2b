"""Gradient-boosted trees on weighted rows that lie in one place."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from copac.common.arrays import Floats, random_source
from copac.common.data.rows import Rows
from copac.common.fitting.boosting import LEAVES, MOST_TREES, RATE, Patience, leaf_sums, newton
from copac.common.fitting.grower import grow
from copac.common.losses.loss import Loss
from copac.common.models.model import Forest, Tree

CLOSE_TREES = 50
CLOSE_WEIGHT = 100  # of a row, against which the ridge is next to nothing


def fit_trees(
    rows: Rows, weights: Floats, noise: float, count: int = CLOSE_TREES, closely: bool = False
) -> Forest:
    trees = boost(rows, weights, noise, closely)
    return Forest(np.zeros(rows.schema.outputs), list(islice(trees, count)))


def count_trees(rows: Rows, weights: Floats, noise: float, held: Rows) -> tuple[int, float]:
    """The number of trees at which the held-out loss is least, and that loss."""
    loss, scores = Loss(held, noise), np.zeros((len(held), rows.schema.outputs))
    patience, most = Patience(loss.mean(scores)), min(30 + len(rows) // 10, MOST_TREES)
    for count, tree in enumerate(islice(boost(rows, weights, noise, False), most), 1):
        scores += tree.values[tree.shape.leaves(held.bins)]
        if patience.spent(count, loss.mean(scores)):
            break
    return patience.kept, patience.best


def boost(rows: Rows, weights: Floats, noise: float, closely: bool) -> Iterator[Tree]:
    """Tree after tree. In a close fit a single row may have a leaf."""
    loss, random = Loss(rows, noise), random_source(0, "trees", len(rows))
    scores = np.zeros((len(rows), rows.schema.outputs), np.float32)
    scale = (weights * (CLOSE_WEIGHT if closely else 1)).astype(np.float32)[:, None]
    least = 1 if closely else min(20, max(2, len(rows) // 50))
    while True:
        gradient, curvature = (slope * scale for slope in loss.slopes(scores))
        shape = grow(rows, gradient, curvature, random, LEAVES, least, every_column=closely)
        leaves = shape.leaves(rows.bins)
        gradient, curvature = leaf_sums(leaves, shape.size, gradient, curvature)
        tree = Tree(shape, newton(gradient, curvature, RATE))
        scores += tree.values[leaves]
        yield tree
