"""The site's half of grouping: where the shared model fails it, as sums over a shape's leaves."""

import numpy as np

from copac.common import pb
from copac.common.fitting.booster import leaf_sums
from copac.common.fitting.grower import grow
from copac.common.protocol.packing import pack_shape, unpack_shape
from copac.player.jobs.handlers import handles
from copac.player.jobs.site import Site
from copac.player.privacy.releases import SiteFigure, Sum
from copac.player.privacy.small_groups import suppress_rare_cells

ROWS = 4000  # plenty to show a difference that is worth a model of its own
LEAVES = 16


@handles(pb.FindResiduals, on=Site)
class Residuals:
    def __init__(self, site: Site, post: pb.FindResiduals) -> None:
        rows = site.training.take(min(ROWS, site.training.count(site.training.used)))
        self.site, self.rows = site, suppress_rare_cells(rows, site.min_group)
        self.values = site.loss.residuals(self.rows.y, site.model(post.model).scores(self.rows))
        if len(self.rows):  # a different mix of classes is for each site's tuning to mend
            self.values -= self.values.mean(axis=0)


@handles(pb.MeanSquaredResidual, on=Residuals)
def mean_squared_residual(state: Residuals, post: pb.MeanSquaredResidual) -> Sum:
    return Sum(np.array([np.square(state.values).sum() / max(len(state.rows), 1)]), state.rows)


@handles(pb.GrowResidualTree, on=Residuals)
def grow_residual_tree(state: Residuals, post: pb.GrowResidualTree) -> SiteFigure:
    """Grows on half of the rows and keeps the others, whose sums the shape cannot flatter."""
    site, rows, values = state.site, state.rows[::2], state.values[::2]
    state.rows, state.values = state.rows[1::2], state.values[1::2]
    min_leaf = max(site.min_group, len(rows) // (4 * LEAVES))
    shape = grow(rows, values, np.ones_like(values), site.random, LEAVES, min_leaf, True)
    return SiteFigure(pb.TreeShape(shape=pack_shape(shape, site.schema)), rows)


@handles(pb.ResidualSums, on=Residuals)
def residual_sums(state: Residuals, post: pb.ResidualSums) -> Sum:
    shape = unpack_shape(post.shape, state.site.schema)
    leaves = shape.leaves(state.rows.bins)
    sums = leaf_sums(leaves, shape.size, state.values, np.ones_like(state.values))
    return Sum(sums, state.rows, leaves)
