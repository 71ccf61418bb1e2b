"""The site's half of the relay's boosted trees: it grows shapes, and sums derivatives in them."""

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints, Random
from copac.common.errors import require
from copac.common.fitting.boosting import Boosting
from copac.common.protocol.packing import pack_shape, unpack_numbers, unpack_shape
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import SiteFigure, Sum
from copac.player.queries.relay import Batch

MOST_SHAPES = 32  # in one sum


@handles(pb.GrowTree, on=Batch)
def grow_tree(batch: Batch, post: pb.GrowTree) -> SiteFigure:
    """Grows a shape on the site's own gradients."""
    require(0 < post.leaves <= Boosting.leaves, "a tree is too large")
    rows = batch.training
    gradient, _ = batch.booster.derivatives
    if len(rows) and (rows.y == rows.y[0]).all():
        # One class shows no boundary. Random cuts through its rows may find one at other sites.
        gradient = gradient * random_sides(rows.bins, batch.site.random)[:, None]
    shape = batch.booster.grow(gradient, post.leaves)
    return SiteFigure(pb.TreeShape(shape=pack_shape(shape, rows.schema)), rows)


def random_sides(bins: Ints, random: Random) -> Floats:
    """Returns ±1 for each row: its side of a random plane through the rows' center."""
    centred = bins - bins.mean(axis=1, keepdims=True, dtype=np.float32)
    standardized = centred / (centred.std(axis=1, keepdims=True) + 1e-3)
    return np.asarray(np.sign(random.normal(size=len(bins)) @ standardized))


@handles(pb.LeafSums, on=Batch)
def leaf_sums(batch: Batch, post: pb.LeafSums) -> Sum:
    require(0 < len(post.shapes) <= MOST_SHAPES, "too many shapes")
    shapes = [unpack_shape(shape, batch.site.schema) for shape in post.shapes]
    batch.awaiting_values = shapes
    booster = batch.booster
    gradient, hessian = booster.derivatives
    terms = np.hstack([gradient, post.hessian_scale * hessian])
    if post.evened:
        weights = batch.site.family.equalizing_weights(booster.training_scores, post.hessian_scale)
        terms = terms * weights
    by_shape = [
        Sum(batch.training, terms, groups=leaves, size=shape.size)
        for shape, leaves in zip(shapes, booster.find_leaves(shapes), strict=True)
    ]
    return Sum.of(*by_shape)


@handles(pb.AddTree, on=Batch)
def add_tree(batch: Batch, post: pb.AddTree) -> None:
    require(post.skip < len(batch.awaiting_values), "leaf values came without a shape")
    shape = batch.awaiting_values[post.skip]
    batch.awaiting_values = batch.awaiting_values[post.skip + 1 :]
    batch.booster.add(shape, unpack_numbers(post.values, shape.size, batch.site.schema.outputs))
