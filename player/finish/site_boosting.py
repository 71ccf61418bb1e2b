"""Goes on from a model by boosting on a site's own rows, as far as cross-validation warrants.

Each fold grows a forest on the rows of the other folds, and all add their trees in step. The
result is the mean of the forests, cut where the folds' losses together were lowest. It stays at
the site, and so no limit of privacy applies to it.
"""

from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats, Mask, Random, group_sums
from copac.common.data.rows import Rows
from copac.common.families.family import Family
from copac.common.fitting.grower import grow
from copac.common.fitting.leaf_values import newton_values
from copac.common.models.model import Forest, Model, Tree, blend


@dataclass(frozen=True)
class SiteBoostingParameters:
    folds: int = 3
    trees: int = 50  # in each fold, at most
    leaves: int = 32
    min_leaf: int = 5  # subjects
    # The rate rises by this with each tree, so a noisy table stops while it is low.
    rate_step: float = 0.05
    highest_rate: float = 0.4
    ridge_rows: float = 30  # each leaf's ridge is the Hessian of so many average rows
    patience: int = 3  # trees that do not lower the loss
    least_gain: float = 2.0  # in log-likelihood, for the trees to be kept at all


PARAMS = SiteBoostingParameters()


class Fold:
    """A forest that is grown on all rows but some, which it is measured on."""

    def __init__(self, rows: Rows, held_out: Mask, scores: Floats, family: Family) -> None:
        self._family = family
        self._bins = rows.bins
        self._held_out = held_out
        self._training = rows[~held_out]
        self._validation = rows[held_out]
        self._scores = scores.copy()
        self.trees: list[Tree] = []

    @property
    def loss(self) -> float:
        """The total over the rows that are held out."""
        return self._family.value(self._validation, self._scores[self._held_out])

    def add_tree(self, dispersion: float, random: Random) -> None:
        rows = self._training
        derivatives = self._family.derivatives(rows, self._scores[~self._held_out])
        gradient, hessian = derivatives
        shape = grow(rows, gradient, hessian, random, PARAMS.leaves, PARAMS.min_leaf)
        leaves = shape.leaves(self._bins)
        totals = [group_sums(terms, leaves[~self._held_out], shape.size) for terms in derivatives]
        values = newton_values(np.array(totals), len(rows), dispersion, PARAMS.ridge_rows)
        rate = min(PARAMS.rate_step * (len(self.trees) + 1), PARAMS.highest_rate)
        self.trees.append(Tree(shape, rate * values))
        self._scores += self.trees[-1].values[leaves]


def boost_on(model: Model, rows: Rows, family: Family, random: Random) -> Model:
    """Returns the model with trees added, or the model itself if they would not help."""
    if rows.count < PARAMS.folds * PARAMS.min_leaf:
        return model
    subjects = np.arange(len(rows)) if rows.subjects is None else rows.subjects
    _, subject_of_row = np.unique(subjects, return_inverse=True)
    fold_of_row = random.permutation(rows.count)[subject_of_row] % PARAMS.folds
    scores = model.scores(rows)
    folds = [Fold(rows, fold_of_row == i, scores, family) for i in range(PARAMS.folds)]

    losses = [sum(fold.loss for fold in folds)]
    best = 0  # the number of trees with the lowest loss
    while len(losses) <= min(PARAMS.trees, best + PARAMS.patience):
        dispersion = family.dispersion(losses[-1] / rows.count)
        for fold in folds:
            fold.add_tree(dispersion, random)
        losses.append(sum(fold.loss for fold in folds))
        best = int(np.argmin(losses))

    before, after = family.negative_log_likelihood(np.array([losses[0], losses[best]]), rows.count)
    if before - after < PARAMS.least_gain:
        return model
    no_bias = np.zeros_like(family.constant)
    added = Forest(no_bias, [tree for fold in folds for tree in fold.trees[:best]])
    return blend([model, added], [1, 1 / PARAMS.folds], no_bias)
