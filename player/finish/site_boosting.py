"""Goes on from a model by boosting on a site's own rows, as far as cross-validation warrants.

Each fold grows trees on the rows of the other folds, and all add theirs in step. The folds' losses
together tell how many steps pay. The shapes of those steps then get their leaves' values from all
the rows. The result stays at the site, and so no limit of privacy applies to it.
"""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats, Ints, Mask, Random, group_sums
from copac.common.data.rows import Rows
from copac.common.families.family import Family
from copac.common.fitting.boosting import Boosting
from copac.common.fitting.early_stopping import PATIENCE
from copac.common.fitting.grower import grow
from copac.common.fitting.leaf_values import LEAF, newton_values
from copac.common.fitting.linear import Problem
from copac.common.models.model import Forest, Tree, blend
from copac.common.models.shape import Shape
from copac.player.finish import tuning
from copac.player.finish.tuning import Fitted, effective_events, is_evidence


@dataclass(frozen=True)
class SiteBoostingParameters:
    folds: int = 3
    trees: int = 100  # in each fold, at most
    leaves: int = 32
    min_leaf: int = 3  # subjects
    # The rate rises by this with each tree, so a noisy table stops while it is low.
    rate_step: float = 0.05


PARAMS = SiteBoostingParameters()


class Fold:
    """Trees that are grown on all rows but some, which they are measured on."""

    def __init__(self, rows: Rows, held_out: Mask, scores: Floats, family: Family) -> None:
        self._family = family
        self._bins = rows.bins
        self._held_out = held_out
        self._training = rows[~held_out]
        self._validation = rows[held_out]
        self._scores = scores.copy()
        self.trees: list[tuple[Shape, Ints]] = []  # each with the leaves of all the rows

    @property
    def loss(self) -> float:
        """The total over the rows that are held out."""
        return self._family.value(self._validation, self._scores[self._held_out])

    def add_tree(self, random: Random) -> None:
        rows = self._training
        gradient, hessian = self._family.derivatives(rows, self._scores[~self._held_out])
        shape = grow(rows, gradient, hessian, random, PARAMS.leaves, min_leaf(self._family))
        leaves = shape.leaves(self._bins)
        values = leaf_values(gradient, hessian, leaves[~self._held_out], shape.size)
        self._scores += rate(len(self.trees)) * values.take(leaves, axis=0)
        self.trees.append((shape, leaves.astype(np.uint8)))


def boost_on(
    start: Fitted,
    rows: Rows,
    family: Family,
    random: Random,
    most_trees: int | None = None,
    one_fold: bool = False,
) -> Fitted:
    """Returns the model with trees added, or as it is if they would not help.

    With `one_fold`, it is quicker and a little less accurate.
    """
    if effective_events(rows, family) < tuning.PARAMS.few_events:
        return start
    subjects = np.arange(len(rows)) if rows.subjects is None else rows.subjects
    _, subject_of_row = np.unique(subjects, return_inverse=True)
    fold_of_row = random.permutation(rows.count)[subject_of_row] % PARAMS.folds
    scores = start.model.scores(rows)
    numbers = range(1 if one_fold else PARAMS.folds)
    folds = [Fold(rows, fold_of_row == i, scores, family) for i in numbers]
    first_loss = sum(fold.loss for fold in folds)
    steps, loss = grow_folds(folds, random, most_trees or PARAMS.trees)
    # The level is for `tune` to move, under its prior. So the trees must gain more than it could.
    measured = fold_of_row < len(folds)
    validation = rows[measured]
    shifted = scores[measured] + best_shift(validation, scores[measured], family)
    if not is_evidence(family.value(validation, shifted), loss, validation.count, family):
        return start
    all_rows_losses = np.array([first_loss, loss]) / measured.mean()
    before, after = family.negative_log_likelihood(all_rows_losses, rows.count)

    trees = []
    for step in range(steps):
        for fold in folds:
            shape, leaves = fold.trees[step]
            values = leaf_values(*family.derivatives(rows, scores), leaves, shape.size)
            trees.append(Tree(shape, rate(step) / len(folds) * values))
            scores = scores + trees[-1].values.take(leaves, axis=0)
    # The ridge shrinks small leaves most, which would lower a skewed quantity's mean.
    drift = best_shift(rows, scores, family) - best_shift(rows, start.model.scores(rows), family)
    model = blend([start.model, Forest(drift, trees)], [1, 1], np.zeros_like(drift))
    return Fitted(model, start.evidence + before - after)


def grow_folds(folds: list[Fold], random: Random, most_trees: int) -> tuple[int, float]:
    """Adds trees to the folds while their loss falls. Returns the steps to keep, and that loss."""
    losses = [sum(fold.loss for fold in folds)]
    steps = 0
    while len(losses) <= min(most_trees, steps + PATIENCE):
        for fold in folds:
            fold.add_tree(random)
        losses.append(sum(fold.loss for fold in folds))
        # All the rows bear more trees than those of a fold do, in proportion to their number.
        steps = math.ceil(np.argmin(losses) * PARAMS.folds / (PARAMS.folds - 1))
    return min(steps, most_trees), min(losses)


def best_shift(rows: Rows, scores: Floats, family: Family) -> Floats:
    """Returns what to add to all scores alike, to suit these rows best."""
    problem = Problem(rows, family, np.ones((len(rows), 1)), scores)
    return np.asarray(problem.solve(LEAF.least_ridge, np.zeros((1, scores.shape[1])))[0])


def leaf_values(gradient: Floats, hessian: Floats, leaves: Ints, size: int) -> Floats:
    totals = np.array([group_sums(terms, leaves, size) for terms in (gradient, hessian)])
    return newton_values(totals, len(leaves), LEAF.ridge_rows)


def min_leaf(family: Family) -> int:
    """Returns the fewest subjects in a leaf, which are more where events are rare."""
    return round(PARAMS.min_leaf / family.information)


def rate(step: int) -> float:
    return min(PARAMS.rate_step * (step + 1), Boosting.last_rate)
