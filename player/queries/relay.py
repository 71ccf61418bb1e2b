"""The site's half of learning from sums: gradients and tree shapes leave, rows stay."""

from functools import cached_property

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Floats, Ints, Matrix, dense, row_squares
from copac.common.data.rows import Rows
from copac.common.errors import MalformedError, require
from copac.common.fitting.booster import Booster
from copac.common.fitting.boosting import Boosting
from copac.common.models.model import Forest, Linear, Network, checked
from copac.common.models.shape import Shape
from copac.common.protocol.packing import pack_shape, unpack_numbers, unpack_shape
from copac.player.jobs.handlers import handles
from copac.player.jobs.site import Site, given
from copac.player.privacy.releases import SiteFigure, Sum
from copac.player.queries.models import steering_sum

MOST_SHAPES = 32  # in one sum


@handles(pb.Begin, on=Site)
class Batch:
    """The rows of one fit, and the model being fitted to them."""

    def __init__(self, site: Site, post: pb.Begin) -> None:
        self.site, self._post, self._steering_rows = site, post, given(post, "steering_rows")
        self._start = Forest(site.family.constant + post.offset)
        self.weights: Floats = np.zeros((site.schema.features, site.schema.outputs))
        self.summed: list[Shape] = []  # the shapes that await their values
        self.network: Network | None = None
        self.joined = False

    @cached_property
    def training(self) -> Rows:
        rows = self.site.training.sample(given(self._post, "training_rows"), self._post.skip)
        return self.site.described(rows, pb.Gradient)

    @cached_property
    def steering(self) -> Rows:
        return self.site.steering.sample(self._steering_rows)

    @cached_property
    def booster(self) -> Booster:
        site, params = self.site, Boosting(min_leaf=self.site.min_leaf)
        return Booster(self.training, self.steering, site.family, params, site.random, self._start)

    @property
    def begun_network(self) -> Network:
        if self.network is None:
            raise MalformedError("no network was begun")
        return self.network

    def derivatives(self, post: pb.Gradient) -> tuple[Floats, Floats, Matrix]:
        """Each row's derivatives under a linear model, and the features that they go with."""
        loss, self.weights = self.site.family, checked(post.weights, *self.weights.shape)
        design = self.training.design
        gradient, hessian = loss.derivatives(self.training, scores := design @ self.weights)
        if post.center:
            require(isinstance(design, np.ndarray), "a sparse table has no center")
            design = design - checked(post.center, len(self.weights))
        if post.radius <= 0:
            return gradient, hessian, design
        lengths = np.sqrt(row_squares(design))[:, None]
        weights = loss.equalizing_weights(scores) * post.radius / np.maximum(lengths, post.radius)
        return gradient * weights, hessian * weights, design


@handles(pb.Gradient, on=Batch)
def gradient(batch: Batch, post: pb.Gradient) -> Sum:
    slopes, _, design = batch.derivatives(post)
    return Sum(batch.training, slopes, design)


@handles(pb.Hessian, on=Batch)
def hessian(batch: Batch, post: pb.Hessian) -> Sum:
    features = batch.site.schema.features
    require(post.diagonal or features <= limits.HESSIAN_FEATURES, "a Hessian is too large")
    _, curvatures, design = batch.derivatives(post.at)
    curvatures = curvatures.sum(axis=1, keepdims=True)
    if post.diagonal:
        return Sum(batch.training, curvatures, design * design)
    return Sum(batch.training, dense(design) * curvatures, design)


@handles(pb.GrowTree, on=Batch)
def grow_tree(batch: Batch, post: pb.GrowTree) -> SiteFigure:
    rows, gradient = batch.training, batch.booster.derivatives[0]
    if len(rows) and (rows.y == rows.y[0]).all():
        # One class shows no boundary. Random cuts through its rows may find one at other sites.
        side = batch.site.random.normal(size=len(rows.bins)) @ standardized(rows.bins)
        gradient = gradient * np.sign(side)[:, None]
    require(0 < post.leaves <= Boosting.leaves, "a tree is too large")
    chance = batch.site.context.chance()
    shape = batch.booster.grow(gradient, post.leaves, chance.half(len(rows)) if chance else None)
    return SiteFigure(pb.TreeShape(shape=pack_shape(shape, rows.schema)), rows)


def standardized(bins: Ints) -> Floats:
    centred = bins - bins.mean(axis=1, keepdims=True, dtype=np.float32)
    return np.asarray(centred / (centred.std(axis=1, keepdims=True) + 1e-3))


@handles(pb.LeafSums, on=Batch)
def leaf_sums(batch: Batch, post: pb.LeafSums) -> Sum:
    require(0 < len(post.shapes) <= MOST_SHAPES, "too many shapes")
    shapes = [unpack_shape(shape, batch.site.schema) for shape in post.shapes]
    batch.summed, (gradient, hessian) = shapes, batch.booster.derivatives
    terms = np.hstack([gradient, post.hessian_scale * hessian])
    if post.evened:
        terms = terms * batch.site.family.equalizing_weights(
            batch.booster.training_scores, post.hessian_scale
        )
    pairs = zip(shapes, batch.booster.leaves(shapes), strict=True)
    return Sum.of(
        *(Sum(batch.training, terms, None, leaves, shape.size) for shape, leaves in pairs)
    )


@handles(pb.AddTree, on=Batch)
def add_tree(batch: Batch, post: pb.AddTree) -> None:
    require(post.skip < len(batch.summed), "leaf values came without a shape")
    shape, *batch.summed = batch.summed[post.skip :]
    batch.booster.add(shape, unpack_numbers(post.values, shape.size, batch.site.schema.outputs))


@handles(pb.Keep, on=Batch)
def keep(batch: Batch, post: pb.Keep) -> None:
    if not post.HasField("trees"):
        batch.site.models[post.model] = batch.begun_network
        return
    booster = batch.booster
    require(post.trees <= len(booster.trees), "there are not so many trees")
    batch.site.models[post.model] = Forest(booster.start.base, booster.trees[: post.trees])


@handles(pb.Join, on=Batch)
def join(batch: Batch, post: pb.Join) -> None:
    """Under noise, a steering row would then spend two budgets."""
    require(batch.site.settings.privacy == "exact" and not batch.joined, "no rows may join")
    # The later half may be certificate rows at another site that holds them too: see `split`.
    spare = len(batch.steering) // (2 if batch.site.settings.holdout else 1)
    rows = Rows.concat([batch.training, batch.steering[:spare]])
    if "booster" in vars(batch):
        batch.booster.join(rows)
    batch.training, batch.steering, batch.joined = rows, batch.steering[spare:], True


@handles(pb.TrialMetrics, on=Batch)
def trial_metrics(batch: Batch, post: pb.TrialMetrics) -> Sum:
    site, rows = batch.site, batch.steering
    if post.trees:
        return steering_sum(site, rows, [batch.booster.steering_scores], post)
    model = site.model(post.model) if post.HasField("model") else Linear(batch.weights)
    model = batch.begun_network if post.network else model
    return steering_sum(site, rows, [model.scores(rows)], post)
