"""Fits a classifier to rows that lie in one place. The same rows give the same model."""

import numpy as np

from copac.common.arrays import Floats, random_source
from copac.common.data.rows import Rows
from copac.common.fitting.boosting import trees_win
from copac.common.fitting.forest import count_trees, fit_trees
from copac.common.fitting.linear import fit_linear
from copac.common.fitting.single_tree import fit_stump, fit_tree
from copac.common.losses.loss import Loss
from copac.common.models.model import Forest, Model

FOLDS = 6  # one row in so many is held out to choose the number of trees


def fit(
    kind: str, rows: Rows, weights: Floats | None = None, noise: float = 0.0, closely: bool = False
) -> Model:
    """Only the proportions of the weights, which are positive, matter.

    `noise` is the known rate of flipped labels. To fit `closely` is to take no care against
    overfitting, which suits rows that were picked for being hard. `auto` is `linear` or `trees`.
    """
    if not len(rows):
        return Forest(np.zeros(rows.schema.outputs), [])
    weights = np.ones(len(rows)) if weights is None else weights / weights.mean()
    if kind == "stump":
        return fit_stump(rows, weights)
    if kind == "tree":
        return fit_tree(rows, weights, prune=not closely)
    if kind == "linear":
        return fit_linear(rows, weights, noise)
    if closely or len(rows) < FOLDS:
        if kind == "auto" and not (line := fit_linear(rows, weights, noise)).wrong(rows).any():
            return line
        return fit_trees(rows, weights, noise, closely=True)
    out = random_source(0, "folds").permutation(len(rows)) % FOLDS == 0
    kept, held = rows[~out], resample(rows[out], weights[out])
    count, loss = count_trees(kept, weights[~out], noise, held)
    if kind == "auto":
        line = fit_linear(kept, weights[~out], noise)
        if not trees_win(loss, Loss(held, noise).mean(line.scores(held)), len(held)):
            return fit_linear(rows, weights, noise)
    return fit_trees(rows, weights, noise, count)


def resample(rows: Rows, weights: Floats) -> Rows:
    """As many rows again, repeated in proportion to their weights."""
    marks = (np.arange(len(rows)) + 0.5) * weights.mean()
    return rows[weights.cumsum().searchsorted(marks)]
