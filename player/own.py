"""Models that a site fits by itself, and that stay there."""

import numpy as np

from copac.common.arrays import Floats, random_source
from copac.common.boosting import Booster, boost, trees_win, worth_a_linear_fit
from copac.common.descent import MOST_STEPS, Descent
from copac.common.loss import Loss
from copac.common.models import Forest, Linear, Model
from copac.common.rows import Rows
from copac.player.site import Site

OWN_RATE = 0.25
OWN_TREES = 200
TUNING_RATE = 0.1
TUNING_RIDGE = 50.0


def fit_own(site: Site, count: int | None = None) -> Model:
    """The site's best classifier on its own first `count` training rows."""
    kind, noise, schema = site.settings.model, site.options.noise, site.schema
    training = site.reservoir.training.take(count)
    if kind in ("stump", "tree"):
        from copac.common.fit import fit

        return fit(kind, training, noise=noise)
    if kind == "linear":
        return fit_linear(training, noise, np.zeros((schema.features, schema.outputs)))
    steering = site.reservoir.steering.take(None if count is None else max(50, count // 4))
    forest = add_trees(site, training, steering, Forest(np.zeros(schema.outputs), []), OWN_RATE)
    if kind == "trees" or not worth_a_linear_fit(schema, len(training)):
        return forest
    linear = fit_linear(training, noise, np.zeros((schema.features, schema.outputs)))
    losses = [Loss(steering, noise).mean(model.scores(steering)) for model in (forest, linear)]
    return forest if trees_win(losses[0], losses[1], len(steering)) else linear


def tune(site: Site, shared: Model) -> Model | None:
    """The shared model, trained further on the site's rows. A vote cannot be."""
    training, steering = site.reservoir.training.take(), site.reservoir.steering.take()
    if isinstance(shared, Linear):
        return fit_linear(training, site.options.noise, shared.weights, TUNING_RIDGE)
    if isinstance(shared, Forest):
        return add_trees(site, training, steering, shared, TUNING_RATE)
    return None


def fit_linear(rows: Rows, noise: float, start: Floats, ridge: float | None = None) -> Linear:
    loss, descent = Loss(rows, noise), Descent(start, len(rows), ridge)
    for _ in range(MOST_STEPS):
        if not descent.advance(rows.design.T @ loss.slopes(rows.design @ descent.trial)[0]):
            break
    return Linear(descent.point)


def add_trees(site: Site, training: Rows, steering: Rows, start: Forest, rate: float) -> Forest:
    """First shifts the scores to the site's own mix of classes."""
    noise, scores = site.options.noise, start.scores(training)
    loss, descent = Loss(training, noise), Descent(np.zeros((1, len(start.base))), len(training), 1)
    for _ in range(MOST_STEPS):
        if not descent.advance(loss.slopes(scores + descent.trial)[0].sum(axis=0, keepdims=True)):
            break
    booster = Booster(training, steering, Forest(start.base + descent.point[0], start.trees), noise)
    random = random_source(site.settings.seed, "own", site.name)
    return boost(booster, random, rate, site.settings.steps or OWN_TREES)
