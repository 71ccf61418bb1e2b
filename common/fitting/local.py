"""Fits a classifier to rows that sites have sent. The same rows give the same model."""

import hashlib
import math
from dataclasses import dataclass, replace

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, random_source
from copac.common.data.rows import Rows
from copac.common.families import family_of
from copac.common.families.family import Family
from copac.common.fitting.booster import Booster
from copac.common.fitting.boosting import Boosting
from copac.common.fitting.linear import Problem
from copac.common.fitting.metrics import SIGNIFICANT, Metrics, measure
from copac.common.fitting.single_tree import fit_stump, fit_tree
from copac.common.models.model import Forest, Linear, Model
from copac.common.protocol.added_trees import add_trees, pack_trees


@dataclass(frozen=True)
class LocalFitParameters:
    learning_rate: float = 0.2
    # An ordinary fit guards against overfitting.
    folds: int = 6  # one row in so many is held out to choose the number of trees
    base_trees: int = 30  # it may have so many trees, and one more for every `rows_per_tree`
    rows_per_tree: int = 10
    rows_per_min_leaf: int = 50  # the least size of a leaf is the rows over this,
    smallest_min_leaf: int = 2  # but at least this
    largest_min_leaf: int = 20  # and at most this
    # A close fit does not.
    close_trees: int = 50
    close_row_weight: float = 100.0  # against which the ridge is next to nothing
    # A forest may be extended in place of being fitted anew.
    added_trees: int = 5
    added_learning_rate: float = 0.3
    # A linear model tries these ridges in turn. A weaker one must lower the total loss by so much.
    ridges: tuple[float, ...] = (1.0, 1e-2, 1e-4, 1e-6, 1e-8)
    significant_gain: float = 1.0


PARAMS = LocalFitParameters()
CLOSE_BOOSTING = Boosting(
    trees=PARAMS.close_trees,
    learning_rate=PARAMS.learning_rate,
    min_leaf=1,
    every_column=True,
)


def fit(
    kind: str, rows: Rows, weights: Floats | None = None, noise: float = 0.0, closely: bool = False
) -> Model:
    """Fits a kind of model to rows with positive weights, of which only the proportions matter.

    `noise` is the known rate of flipped labels. To fit `closely` is to take no care against
    overfitting, which suits rows that were picked for being hard. `auto` is `linear` or `trees`.
    """
    family = family_of(rows.schema, noise)
    if not len(rows):
        return Forest(family.constant)
    weights = np.ones(len(rows)) if weights is None else weights / weights.mean()
    rows = replace(rows, weights=weights)
    if kind == "stump":
        return fit_stump(rows, weights)
    if kind == "tree":
        return fit_tree(rows, weights, prune=not closely)
    if kind == "linear":
        return fit_linear(rows, family)
    if not closely and len(rows) >= PARAMS.folds:
        return fit_by_validation(rows, family, or_linear=kind == "auto")
    if kind == "auto":
        linear = fit_linear(rows, family)
        if not linear.wrong(rows).any():
            return linear
    heavy_rows = replace(rows, weights=PARAMS.close_row_weight * weights)
    return new_booster(heavy_rows, family, CLOSE_BOOSTING).fit()


def fit_linear(rows: Rows, family: Family) -> Linear:
    """Fits with a unit ridge, and relaxes it for as long as the rows call for a sharper rule.

    On separable rows that leads to the widest margin; on others the first fit stands.
    """
    problem = Problem(rows, family, rows.design)
    weights: Floats = np.zeros((rows.schema.features, rows.schema.outputs))
    best_weights = weights
    best_loss = np.inf
    for ridge in PARAMS.ridges:
        weights = problem.solve(ridge, weights)
        loss = problem.value(weights)
        if loss < best_loss - PARAMS.significant_gain:
            best_weights = weights
            best_loss = loss
        if best_loss < PARAMS.significant_gain:
            break
    return Linear(best_weights)


def fit_by_validation(rows: Rows, family: Family, or_linear: bool) -> Model:
    """Chooses the number of trees, or a linear model, on held-out rows; then fits all rows."""
    held_out = random_source(0, "folds").permutation(len(rows)) % PARAMS.folds == 0
    training = rows[~held_out]
    params = ordinary_boosting(len(rows))
    validation = rows[held_out]
    forest = new_booster(training, family, params, steering=validation).fit()
    if or_linear:
        of_forest, of_linear = (
            measure(validation, family, model.scores(validation))
            for model in (forest, fit_linear(training, family))
        )
        if not clearly_beats(of_forest, of_linear):
            return fit_linear(rows, family)
    return new_booster(rows, family, replace(params, trees=len(forest.trees))).fit()


def clearly_beats(forest: Metrics, rival: Metrics) -> bool:
    """Tells whether a forest's log loss is below a rival's by more than chance.

    The margin grows with the rows, because these very rows chose when the forest stopped.
    """
    lead = rival.rows * (rival.loss - forest.loss)
    return lead > SIGNIFICANT + math.sqrt(rival.rows * rival.loss) / 2


def extend(start: Forest, rows: Rows, noise: float = 0.0, closely: bool = False) -> Model:
    """Adds a few boosted trees to a forest, fitted to what it gets wrong of these rows."""
    params = replace(
        CLOSE_BOOSTING if closely else ordinary_boosting(len(rows)),
        trees=PARAMS.added_trees,
        learning_rate=PARAMS.added_learning_rate,
    )
    if closely:
        rows = replace(rows, weights=np.full(len(rows), PARAMS.close_row_weight))
    return new_booster(rows, family_of(rows.schema, noise), params, start=start).fit()


def ordinary_boosting(rows: int) -> Boosting:
    """Returns the parameters that guard against overfitting so many rows."""
    min_leaf = max(PARAMS.smallest_min_leaf, rows // PARAMS.rows_per_min_leaf)
    return Boosting(
        trees=min(PARAMS.base_trees + rows // PARAMS.rows_per_tree, Boosting.trees),
        learning_rate=PARAMS.learning_rate,
        min_leaf=min(PARAMS.largest_min_leaf, min_leaf),
        patience=PARAMS.base_trees,
    )


def new_booster(
    rows: Rows,
    family: Family,
    params: Boosting,
    steering: Rows | None = None,
    start: Forest | None = None,
) -> Booster:
    """Returns a booster whose random choices depend on nothing but the number of rows."""
    if steering is None:
        steering = rows[:0]
    if start is None:
        start = Forest(np.zeros(rows.schema.outputs))
    return Booster(rows, steering, family, params, random_source(0, "trees", len(rows)), start)


def fit_request(request: pb.Fit, pool: Rows, start: Forest | None = None) -> Model:
    """Fits to the picked rows. The center and the players both do so, and reach the same model."""
    rows = pool[np.array(request.picks, np.intp)]
    model: Model
    if start is None:
        weights = np.array(request.weights) if request.weights else None
        model = fit(request.kind, rows, weights, request.noise, request.closely)
    elif len(rows):
        model = extend(start, rows, request.noise, request.closely)
    else:
        model = start
    if request.packed and isinstance(model, Forest):  # round its new leaves as the wire would
        start = start or Forest(model.base)
        added = pack_trees(model.trees[len(start.trees) :], rows.schema)
        return add_trees(start, added, rows.schema)
    return model


def digest(model: Model) -> bytes:
    return hashlib.sha256(model.to_wire().SerializeToString(deterministic=True)).digest()
