"""The site's half of learning from sums: gradients and tree shapes leave, rows stay."""

from functools import cached_property

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.data.rows import Rows
from copac.common.errors import MalformedError, require
from copac.common.fitting.booster import Booster
from copac.common.fitting.boosting import Boosting
from copac.common.fitting.metrics import metric_totals
from copac.common.models.model import Forest, Linear, checked
from copac.common.models.shape import Shape
from copac.common.protocol.packing import pack_shape, unpack_numbers, unpack_shape
from copac.player.jobs.handlers import handles
from copac.player.jobs.site import Site, given
from copac.player.privacy.releases import SiteFigure, Sum
from copac.player.privacy.small_groups import suppress_rare_cells


@handles(pb.Begin, on=Site)
class Batch:
    """The rows of one fit, and the model being fitted to them."""

    def __init__(self, site: Site, post: pb.Begin) -> None:
        self.site, self._steering_rows = site, given(post, "steering_rows")
        rows = site.training.sample(given(post, "training_rows"), post.skip)
        self.training = suppress_rare_cells(rows, site.min_group)
        self.weights: Floats = np.zeros((site.schema.features, site.schema.outputs))
        self.summed: Shape | None = None  # a shape that awaits its values

    @cached_property
    def steering(self) -> Rows:
        return self.site.steering.sample(self._steering_rows)

    @cached_property
    def booster(self) -> Booster:
        site, params = self.site, Boosting(min_leaf=max(self.site.min_group, Boosting.min_leaf))
        start = Forest(site.loss.constant)
        return Booster(self.training, self.steering, site.loss, params, site.random, start)


@handles(pb.Gradient, on=Batch)
def gradient(batch: Batch, post: pb.Gradient) -> Sum:
    rows, batch.weights = batch.training, checked(post.weights, *batch.weights.shape)
    gradients = batch.site.loss.derivatives(rows, rows.design @ batch.weights)[0]
    return Sum(rows.design.T @ gradients, rows)


@handles(pb.GrowTree, on=Batch)
def grow_tree(batch: Batch, post: pb.GrowTree) -> SiteFigure:
    rows, gradient = batch.training, batch.booster.derivatives[0]
    if len(rows) and (rows.y == rows.y[0]).all():
        # One class shows no boundary. Random cuts through its rows may find one at other sites.
        side = batch.site.random.normal(size=len(rows.bins)) @ standardized(rows.bins)
        gradient = gradient * np.sign(side)[:, None]
    shape = pack_shape(batch.booster.grow(gradient), rows.schema)
    return SiteFigure(pb.TreeShape(shape=shape), rows)


def standardized(bins: Ints) -> Floats:
    centred = bins - bins.mean(axis=1, keepdims=True, dtype=np.float32)
    return np.asarray(centred / (centred.std(axis=1, keepdims=True) + 1e-3))


@handles(pb.LeafSums, on=Batch)
def leaf_sums(batch: Batch, post: pb.LeafSums) -> Sum:
    batch.summed = unpack_shape(post.shape, batch.site.schema)
    sums, leaves = batch.booster.leaf_sums(batch.summed)
    return Sum(sums, batch.training, leaves)


@handles(pb.AddTree, on=Batch)
def add_tree(batch: Batch, post: pb.AddTree) -> None:
    shape, batch.summed = batch.summed, None
    if shape is None:
        raise MalformedError("leaf values came without a shape")
    batch.booster.add(shape, unpack_numbers(post.values, shape.size, batch.site.schema.outputs))


@handles(pb.KeepTrees, on=Batch)
def keep_trees(batch: Batch, post: pb.KeepTrees) -> None:
    booster = batch.booster
    require(post.trees <= len(booster.trees), "there are not so many trees")
    batch.site.models[post.model] = Forest(booster.start.base, booster.trees[: post.trees])


@handles(pb.TrialMetrics, on=Batch)
def trial_metrics(batch: Batch, post: pb.TrialMetrics) -> Sum:
    site, rows = batch.site, batch.steering
    if post.trees:
        return Sum(batch.booster.metric_totals(), rows)
    model = site.model(post.model) if post.HasField("model") else Linear(batch.weights)
    return Sum(metric_totals(rows, site.loss, model.scores(rows)), rows)
