"""The site's half of the relay learner: shapes and sums leave, rows stay."""

from functools import cached_property

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints, Mask
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.common.fitting.boosting import LEAVES, Booster
from copac.common.fitting.grower import grow
from copac.common.losses.loss import Loss
from copac.common.models.model import Forest, Linear, Tree, checked
from copac.common.models.shape import Shape
from copac.common.protocol.packing import pack_shape, unpack_numbers, unpack_shape
from copac.player.jobs.site import Site, handles
from copac.player.privacy.cover import suppress_small_leaves
from copac.player.privacy.small_groups import blur, varying

SMALLEST_LEAF = 5


class Relay:
    """A site's part in one model."""

    def __init__(self, site: Site) -> None:
        self.least, self.noise = site.options.min_group, site.options.noise
        self.schema = site.schema
        self.training: Rows
        self.steering: Rows
        self.pending: tuple[Shape, Ints] | None = None  # a shape that awaits its values
        self.next_shape = b""

    @cached_property
    def booster(self) -> Booster:
        start = Forest(np.zeros(self.schema.outputs), [])
        return Booster(self.training, self.steering, start, self.noise)

    @cached_property
    def loss(self) -> Loss:
        return Loss(self.training, self.noise)

    @cached_property
    def shown(self) -> Mask:
        return varying(self.training)

    def standing(self, training_loss: float, steering_scores: Floats) -> pb.RelayStanding:
        standing = pb.RelayStanding(training_loss=training_loss)
        if self.steering.count() >= self.least:
            loss = Loss(self.steering, self.noise)
            standing.steering_rows = self.steering.count()
            standing.steering_loss = loss.mean(steering_scores)
            standing.steering_error = loss.error(steering_scores)
        return standing


@handles(pb.BeginRelay)
def begin(site: Site, post: pb.BeginRelay) -> None:
    site.forget(Relay)
    relay, piles = site.state(Relay), site.reservoir
    training = piles.training.take(post.training_rows or None)
    steering = piles.steering.take(post.steering_rows or None)
    relay.training, relay.steering = blur(training, relay.least), steering


@handles(pb.FindSlope)
def find_slope(site: Site, post: pb.FindSlope) -> pb.Slope:
    relay = site.state(Relay)
    design = relay.training.design
    scores = design @ checked(post.weights, site.schema.features, site.schema.outputs)
    gradient = design.T @ relay.loss.slopes(scores)[0]
    return pb.Slope(gradient=np.where(relay.shown[:, None], gradient, 0).ravel().tolist())


@handles(pb.HoldLinear)
def hold_linear(site: Site, post: pb.HoldLinear) -> pb.RelayStanding:
    relay = site.state(Relay)
    site.model = model = Linear(checked(post.weights, site.schema.features, site.schema.outputs))
    return relay.standing(0, model.scores(relay.steering))


@handles(pb.GrowShape)
def grow_shape(site: Site, post: pb.GrowShape) -> None:
    relay = site.state(Relay)
    rows, (gradient, curvature) = relay.training, relay.booster.slopes
    if len(rows) and (rows.y == rows.y[0]).all():
        # One class shows no boundary. Random cuts through its rows may find one at other sites.
        side = site.random.normal(size=len(rows.bins)) @ standardized(rows.bins)
        gradient = gradient * np.sign(side)[:, None]
    shape = grow(rows, gradient, curvature, site.random, LEAVES, max(relay.least, SMALLEST_LEAF))
    relay.next_shape = pack_shape(shape, site.schema)


def standardized(bins: Ints) -> Floats:
    centred = bins - bins.mean(axis=1, keepdims=True, dtype=np.float32)
    return np.asarray(centred / (centred.std(axis=1, keepdims=True) + 1e-3))


@handles(pb.SumLeaves)
def sum_leaves(site: Site, post: pb.SumLeaves) -> pb.LeafSums:
    relay, shape = site.state(Relay), unpack_shape(post.shape, site.schema)
    booster, rows = relay.booster, relay.training
    leaves = booster.leaves(shape)
    relay.pending = shape, leaves
    reply = suppress_small_leaves(
        rows, leaves[: len(rows)], booster.sums(shape, leaves), relay.least
    )
    reply.next_shape, relay.next_shape = relay.next_shape, b""
    if post.steer:
        reply.standing.CopyFrom(relay.standing(booster.training_loss(), booster.steering_scores))
    return reply


@handles(pb.SetLeaves)
def set_leaves(site: Site, post: pb.SetLeaves) -> None:
    relay = site.state(Relay)
    require(relay.pending, "leaf values came without a shape")
    assert relay.pending
    (shape, leaves), relay.pending = relay.pending, None
    values = unpack_numbers(post.values, shape.size, site.schema.outputs)
    relay.booster.add(Tree(shape, values), leaves)


@handles(pb.HoldTrees)
def hold_trees(site: Site, post: pb.HoldTrees) -> None:
    booster = site.state(Relay).booster
    require(post.trees <= len(booster.trees), "there are not so many trees")
    site.model = booster.forest(post.trees)
