"""The site's half of the relay's boosted trees: it grows shapes, and sums derivatives in them."""

from collections.abc import Sequence

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints, Random
from copac.common.data.schema import Schema
from copac.common.errors import require
from copac.common.fitting.boosting import Boosting
from copac.common.models.shape import Shape
from copac.common.protocol.packing import pack_shape, unpack_numbers, unpack_shape
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import SiteFigure, Sum
from copac.player.queries.relay import RelayFit

MOST_SHAPES = 32  # in one sum


@handles(pb.GrowTree, on=RelayFit)
def grow_tree(fit: RelayFit, post: pb.GrowTree) -> SiteFigure:
    """Grows a shape on the site's own gradients."""
    require(0 < post.leaves <= Boosting.leaves, "a tree is too large")
    rows = fit.training
    gradient, _ = fit.booster.derivatives
    if len(rows) and (rows.y == rows.y[0]).all():
        # One class shows no boundary. Random cuts through its rows may find one at other sites.
        gradient = gradient * random_sides(rows.bins, fit.site.random)[:, None]
    shape = fit.booster.grow(gradient, post.leaves)
    return SiteFigure(pb.TreeShape(shape=pack_shape(shape, rows.schema)), rows)


def random_sides(bins: Ints, random: Random) -> Floats:
    """Returns ±1 for each row: its side of a random plane through the rows' center."""
    distances = np.zeros(bins.shape[1])
    for column, direction in zip(bins, random.normal(size=len(bins)), strict=True):
        centred = column - column.mean()
        distances += direction / (centred.std() + 1e-3) * centred
    return np.asarray(np.sign(distances))


def unpack_shapes(packed: Sequence[bytes], schema: Schema) -> list[Shape]:
    require(0 < len(packed) <= MOST_SHAPES, "too many shapes")
    return [unpack_shape(shape, schema) for shape in packed]


@handles(pb.LeafSums, on=RelayFit)
def leaf_sums(fit: RelayFit, post: pb.LeafSums) -> Sum:
    shapes = unpack_shapes(post.shapes, fit.site.schema)
    fit.awaiting_values = shapes
    booster = fit.booster
    gradient, hessian = booster.derivatives
    terms = np.hstack([gradient, post.hessian_scale * hessian])
    if post.equalized:
        weights = fit.site.family.equalizing_weights(booster.training_scores, post.hessian_scale)
        terms = terms * weights
    by_shape = [
        Sum(fit.training, terms, groups=leaves, size=shape.size)
        for shape, leaves in zip(shapes, booster.find_leaves(shapes), strict=True)
    ]
    return Sum.of(*by_shape)


@handles(pb.AddTree, on=RelayFit)
def add_tree(fit: RelayFit, post: pb.AddTree) -> None:
    require(post.skip < len(fit.awaiting_values), "leaf values came without a shape")
    shape = fit.awaiting_values[post.skip]
    fit.awaiting_values = fit.awaiting_values[post.skip + 1 :]
    fit.booster.add(shape, unpack_numbers(post.values, shape.size, fit.site.schema.outputs))
