"""Models that a site fits by itself, and that stay there."""

import numpy as np

from copac.common.arrays import Floats, random_source
from copac.common.data.rows import Rows
from copac.common.fitting.boosting import (
    Booster,
    Patience,
    newton,
    slack_for,
    trees_win,
    worth_a_linear_fit,
)
from copac.common.fitting.grower import grow
from copac.common.fitting.local import fit
from copac.common.fitting.solver import LBFGS, MOST_STEPS
from copac.common.losses.loss import Loss
from copac.common.models.model import Forest, Linear, Model, Tree
from copac.player.jobs.site import Site

# One site's trees gain no variety from other sites' rows, and do best with every column.
LEAVES, SMALLEST_LEAF, MOST_TREES = 40, 10, 100
RATE = 0.3


def fit_own(site: Site, count: int | None = None) -> Model:
    """The site's best classifier on its own first `count` training rows."""
    kind, noise, schema = site.settings.model, site.options.noise, site.schema
    training = site.reservoir.training.take(count)
    zero = np.zeros((schema.features, schema.outputs))
    if kind in ("stump", "tree"):
        return fit(kind, training, noise=noise)
    if kind == "linear":
        return fit_linear(training, noise, zero)
    steering = site.reservoir.steering.take(None if count is None else max(50, count // 4))
    if kind == "trees" or not worth_a_linear_fit(schema, len(training)):
        return fit_forest(site, training, steering)
    linear, loss = fit_linear(training, noise, zero), Loss(steering, noise)
    to_beat = loss.mean(linear.scores(steering)), len(steering)
    if not trees_win(0, *to_beat):  # not even faultless ones could
        return linear
    forest = fit_forest(site, training, steering)
    return forest if trees_win(loss.mean(forest.scores(steering)), *to_beat) else linear


def fit_forest(site: Site, training: Rows, steering: Rows) -> Forest:
    noise = site.options.noise
    booster = Booster(training, steering, Forest(np.zeros(site.schema.outputs), []), noise)
    booster.shift(best_shift(training, noise, booster.scores[: len(training)]))
    patience = Patience(booster.steering_loss(), slack_for(len(steering)), wait=20)
    return add_trees(site, booster, RATE, patience)


def fit_linear(rows: Rows, noise: float, start: Floats, ridge: float | None = None) -> Linear:
    """The ridge pulls towards `start`."""
    loss, descent = Loss(rows, noise), LBFGS(start, len(rows), ridge)
    for _ in range(MOST_STEPS):
        if not descent.advance(rows.design.T @ loss.slopes(rows.design @ descent.trial)[0]):
            break
    return Linear(descent.point)


def best_shift(rows: Rows, noise: float, scores: Floats) -> Floats:
    """What to add to every row's scores, to suit these rows' mix of classes."""
    loss, descent = Loss(rows, noise), LBFGS(np.zeros((1, scores.shape[1])), len(rows), 1)
    for _ in range(MOST_STEPS):
        if not descent.advance(loss.slopes(scores + descent.trial)[0].sum(axis=0, keepdims=True)):
            break
    return np.asarray(descent.point[0])


def add_trees(site: Site, booster: Booster, rate: float, patience: Patience) -> Forest:
    """Boosts on the site's rows for as long as the steering loss falls."""
    rows, random = booster.training, random_source(site.settings.seed, "own", site.name)
    least = min(SMALLEST_LEAF, max(2, len(rows) // 20))
    first = len(booster.trees)
    for trees in range(1, (site.settings.steps or MOST_TREES) + 1):
        shape = grow(rows, *booster.slopes, random, LEAVES, least, every_column=True)
        leaves = booster.leaves(shape)
        gradient, curvature = booster.sums(shape, leaves)
        booster.add(Tree(shape, newton(gradient, curvature, rate)), leaves)
        if patience.spent(trees, booster.steering_loss()):
            break
    return booster.forest(first + patience.kept)
