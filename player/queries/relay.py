"""The site's half of the relay: the rows of one fit, and the sums for a linear model.

Rows stay, and only sums leave; at `exact`, tree shapes too.
`trees.py` and `network.py` serve the other models.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Floats, Matrix, dense, row_squares
from copac.common.data.blocks import Which
from copac.common.data.rows import Rows
from copac.common.errors import MalformedError, require
from copac.common.fitting.booster import Booster
from copac.common.fitting.boosting import Boosting
from copac.common.fitting.metrics import metric_terms
from copac.common.models.model import Forest, Linear, Network, checked
from copac.common.models.shape import Shape
from copac.player.jobs.handlers import handles
from copac.player.jobs.site import Site, given
from copac.player.privacy.releases import Sum


@handles(pb.Begin, on=Site)
class RelayFit:
    """The rows of one fit, and the models that are being fitted to them."""

    def __init__(self, site: Site, post: pb.Begin) -> None:
        self.site = site
        self._begin = post
        self.joined = False  # whether steering rows, the validation rows, have joined the training
        # The linear model, at the weights of the last query.
        self.weights: Floats = np.zeros((site.schema.features, site.schema.outputs))
        # The forest.
        self._booster: Booster | None = None
        self.awaiting_values: list[Shape] = []  # the shapes of the last `LeafSums`
        # The network.
        self.network: Network | None = None

    @cached_property
    def training(self) -> Rows:
        rows = self.site.training.sample(given(self._begin, "training_rows"), self._begin.skip)
        return self.site.described(rows, pb.Gradient)

    @cached_property
    def steering(self) -> Rows:
        return self.site.steering.sample(given(self._begin, "steering_rows"))

    @property
    def booster(self) -> Booster:
        """The forest so far. It is set up at its first use, since many fits have none."""
        if self._booster is None:
            site = self.site
            params = Boosting(min_leaf=site.min_leaf)
            start = Forest(site.family.constant)
            self._booster = Booster(
                self.training, self.steering, site.family, params, site.random, start
            )
        return self._booster

    @property
    def begun_network(self) -> Network:
        if self.network is None:
            raise MalformedError("no network was begun")
        return self.network

    def join(self, count: int) -> None:
        """Moves the first so many steering rows to the training rows."""
        self.training = Rows.concat([self.training, self.steering[:count]])
        self.steering = self.steering[count:]
        self.joined = True
        if self._booster:
            self._booster.join(self.training)


class LinearTerms(NamedTuple):
    """Each row's derivatives in its scores, and the features that they are multiplied by."""

    gradient: Floats
    hessian: Floats
    design: Matrix


def linear_terms(fit: RelayFit, post: pb.Gradient, rows: Rows) -> LinearTerms:
    """Moves the linear model to the post's weights, and differentiates each row's loss there."""
    family = fit.site.family
    fit.weights = checked(post.weights, *fit.weights.shape)
    design = rows.design
    scores = design @ fit.weights
    gradient, hessian = family.derivatives(rows, scores)
    if post.center:
        require(isinstance(design, np.ndarray), "a sparse table has no center")
        design = design - checked(post.center, len(fit.weights))
    if post.radius <= 0:
        return LinearTerms(gradient, hessian, design)
    # These weights keep each row within the sum's bound. Unlike clipping, they ignore its label.
    lengths = np.sqrt(row_squares(design))[:, None]
    weights = family.equalizing_weights(scores) * post.radius / np.maximum(lengths, post.radius)
    return LinearTerms(gradient * weights, hessian * weights, design)


@handles(pb.Gradient, on=RelayFit)
def gradient(fit: RelayFit, post: pb.Gradient) -> Sum:
    def of_block(_: Which, rows: Rows) -> Sum:
        terms = linear_terms(fit, post, rows)
        return Sum(rows, terms.gradient, terms.design)

    return Sum.by_blocks(fit.training, of_block)


@handles(pb.Hessian, on=RelayFit)
def hessian(fit: RelayFit, post: pb.Hessian) -> Sum:
    features = fit.site.schema.features
    require(post.diagonal or features <= limits.HESSIAN_FEATURES, "a Hessian is too large")

    def of_block(_: Which, rows: Rows) -> Sum:
        terms = linear_terms(fit, post.at, rows)
        curvatures = terms.hessian.sum(axis=1, keepdims=True)
        if post.diagonal:
            return Sum(rows, curvatures, terms.design * terms.design)
        return Sum(rows, dense(terms.design) * curvatures, terms.design)

    return Sum.by_blocks(fit.training, of_block)


@handles(pb.TrialMetrics, on=RelayFit)
def trial_metrics(fit: RelayFit, post: pb.TrialMetrics) -> Sum:
    rows = fit.steering
    if post.trees:
        scores = fit.booster.steering_scores
    elif post.network:
        scores = fit.begun_network.scores(rows)
    elif post.HasField("model"):
        scores = fit.site.model(post.model).scores(rows)
    else:
        scores = Linear(fit.weights).scores(rows)
    max_loss = post.max_loss if post.HasField("max_loss") else np.inf
    return Sum(rows, metric_terms(rows, fit.site.family, scores, max_loss))


@handles(pb.KeepModel, on=RelayFit)
def keep_model(fit: RelayFit, post: pb.KeepModel) -> None:
    if post.HasField("trees"):
        booster = fit.booster
        require(post.trees <= len(booster.trees), "there are not so many trees")
        fit.site.models[post.model] = Forest(booster.start.base, booster.trees[: post.trees])
    else:
        fit.site.models[post.model] = fit.begun_network


@handles(pb.Join, on=RelayFit)
def join(fit: RelayFit, post: pb.Join) -> None:
    """Lets steering rows train. Under noise they may not, as each would spend two budgets."""
    settings = fit.site.settings
    require(settings.privacy == "exact" and not fit.joined, "no rows may join")
    count = len(fit.steering)
    if settings.holdout:
        # The later half may be certificate rows at another site that holds them too: see `split`.
        count //= 2
    fit.join(count)
