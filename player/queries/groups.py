"""The site's half of grouping: where the shared model fails it, as sums over a shape's leaves."""

from dataclasses import dataclass

import numpy as np

from copac.common import pb
from copac.common.errors import require
from copac.common.fitting.boosting import Boosting
from copac.common.fitting.grower import GROWER, grow
from copac.common.protocol.packing import pack_shape, unpack_shape
from copac.player.jobs.handlers import handles
from copac.player.jobs.site import Site
from copac.player.privacy.releases import SiteFigure, Sum


@dataclass(frozen=True)
class ResidualTreeParameters:
    average_over_least_leaf: int = 4  # no leaf is smaller than the average one by a larger factor


PARAMS = ResidualTreeParameters()


@handles(pb.FindResiduals, on=Site)
class Residuals:
    """A model's residuals on the training rows that the site has used so far."""

    def __init__(self, site: Site, post: pb.FindResiduals) -> None:
        used = site.training.take(site.training.count(site.training.used))
        self.site = site
        self.rows = site.described(used, pb.ResidualSums)
        self.values = site.family.residuals(self.rows.y, site.model(post.model).scores(self.rows))


@handles(pb.SquaredResiduals, on=Residuals)
def squared_residuals(state: Residuals, post: pb.SquaredResiduals) -> Sum:
    return Sum(state.rows, np.square(state.values).sum(axis=1, keepdims=True), by_subject=True)


@handles(pb.GrowResidualTree, on=Residuals)
def grow_residual_tree(state: Residuals, post: pb.GrowResidualTree) -> SiteFigure:
    """Grows on half of the rows and keeps the others, whose sums the shape cannot flatter."""
    require(0 < post.leaves <= Boosting.leaves, "a tree is too large")
    site = state.site
    half = np.arange(len(state.rows)) % 2 == 0
    rows = state.rows[half]
    values = state.values[half]
    state.rows = state.rows[~half]
    state.values = state.values[~half]

    centred = values - values.sum(axis=0) / max(len(rows), 1)  # a site's mix of classes is its own
    sampled = min(len(rows), GROWER.sample_rows)
    min_leaf = max(site.min_leaf, sampled // (PARAMS.average_over_least_leaf * post.leaves))
    hessian = np.ones_like(centred)
    shape = grow(rows, centred, hessian, site.random, post.leaves, min_leaf, every_column=True)
    return SiteFigure(pb.TreeShape(shape=pack_shape(shape, site.schema)), rows)


@handles(pb.ResidualSums, on=Residuals)
def residual_sums(state: Residuals, post: pb.ResidualSums) -> Sum:
    rows = state.rows
    shape = unpack_shape(post.shape, state.site.schema)
    terms = np.column_stack([state.values, np.full(len(rows), post.count_scale)])
    return Sum(rows, terms, groups=shape.leaves(rows.bins), size=shape.size, by_subject=True)
