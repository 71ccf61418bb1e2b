"""Fits a classifier to rows that sites have sent. The same rows give the same model."""

import hashlib
from dataclasses import replace

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, random_source
from copac.common.data.rows import Rows
from copac.common.families import family_of
from copac.common.families.family import Family
from copac.common.fitting.booster import Booster
from copac.common.fitting.boosting import Boosting
from copac.common.fitting.linear import fit_linear
from copac.common.fitting.single_tree import fit_stump, fit_tree
from copac.common.models.model import Forest, Model
from copac.common.protocol.added_trees import add_trees, pack_trees

FOLDS = 6  # one row in so many is held out to choose the number of trees
CLOSE = Boosting(trees=50, blind_trees=50, min_leaf=1, every_column=True, learning_rate=0.2)
CLOSE_WEIGHT = 100  # of a row, against which the ridge is next to nothing
ADDED_TREES, ADDED_RATE = 5, 0.3  # when a forest is extended


def fit(
    kind: str, rows: Rows, weights: Floats | None = None, noise: float = 0.0, closely: bool = False
) -> Model:
    """Fits a kind of model to rows with positive weights, of which only the proportions matter.

    `noise` is the known rate of flipped labels. To fit `closely` is to take no care against
    overfitting, which suits rows that were picked for being hard. `auto` is `linear` or `trees`.
    """
    loss = family_of(rows.schema, noise)
    if not len(rows):
        return Forest(loss.constant)
    weights = np.ones(len(rows)) if weights is None else weights / weights.mean()
    rows = replace(rows, weights=weights)

    def boosted(on: Rows, held: Rows, params: Boosting, rival: Model | None = None) -> Model:
        return booster(on, held, loss, params, Forest(np.zeros(rows.schema.outputs))).fit(rival)

    if kind == "stump":
        return fit_stump(rows, weights)
    if kind == "tree":
        return fit_tree(rows, weights, prune=not closely)
    if kind == "linear":
        return fit_linear(rows, loss)
    if closely or len(rows) < FOLDS:
        if kind == "auto" and not (line := fit_linear(rows, loss)).wrong(rows).any():
            return line
        return boosted(replace(rows, weights=CLOSE_WEIGHT * weights), rows[:0], CLOSE)
    out = random_source(0, "folds").permutation(len(rows)) % FOLDS == 0
    params = ordinary(len(rows))
    kept = rows[~out]
    trial = boosted(kept, rows[out], params, fit_linear(kept, loss) if kind == "auto" else None)
    if not isinstance(trial, Forest):
        return fit_linear(rows, loss)
    return boosted(rows, rows[:0], replace(params, blind_trees=len(trial.trees)))


def extend(start: Forest, rows: Rows, noise: float = 0.0, closely: bool = False) -> Model:
    """Adds a few boosted trees to a forest, fitted to what it gets wrong of these rows."""
    params = CLOSE if closely else ordinary(len(rows))
    params = replace(params, blind_trees=ADDED_TREES, learning_rate=ADDED_RATE)
    if closely:
        rows = replace(rows, weights=np.full(len(rows), float(CLOSE_WEIGHT)))
    return booster(rows, rows[:0], family_of(rows.schema, noise), params, start).fit()


def ordinary(rows: int) -> Boosting:
    """Returns the parameters that guard against overfitting so many rows."""
    params = Boosting(learning_rate=0.2, min_leaf=min(20, max(2, rows // 50)), slack=0)
    return replace(params, trees=min(30 + rows // 10, params.trees))


def booster(rows: Rows, held: Rows, loss: Family, params: Boosting, start: Forest) -> Booster:
    return Booster(rows, held, loss, params, random_source(0, "trees", len(rows)), start)


def fit_request(request: pb.Fit, pool: Rows, start: Forest | None = None) -> Model:
    """Fits to the picked rows. The center and the players both do so, and reach the same model."""
    weights = np.array(request.weights) if request.weights else None
    rows = pool[np.array(request.picks, np.intp)]
    if start and len(rows):
        model = extend(start, rows, request.noise, request.closely)
    else:
        model = start or fit(request.kind, rows, weights, request.noise, request.closely)
    if request.packed and isinstance(model, Forest):
        start = start or Forest(model.base)
        added = pack_trees(model.trees[len(start.trees) :], rows.schema)
        return add_trees(start, added, rows.schema)
    return model


def digest(model: Model) -> bytes:
    return hashlib.sha256(model.to_wire().SerializeToString(deterministic=True)).digest()
