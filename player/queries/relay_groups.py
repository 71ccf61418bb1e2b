"""The site's half of grouping: where the shared model fails it, as sums over a shape's leaves."""

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats
from copac.common.errors import MalformedError
from copac.common.fitting.boosting import leaf_sums
from copac.common.fitting.grower import grow
from copac.common.protocol.packing import pack_shape, unpack_shape
from copac.player.finish.choice import Earlier
from copac.player.jobs.site import Site, handles
from copac.player.privacy.cover import suppress_small_leaves
from copac.player.privacy.small_groups import blur

ROWS = 4000  # plenty to show a difference that is worth a model of its own
LEAVES = 16


class Residuals:
    def __init__(self, site: Site) -> None:
        model, pile = site.model, site.reservoir.training
        if model is None:
            raise MalformedError("there is no model to find fault with")
        site.state(Earlier).models.append(model)
        rows = pile.take(min(ROWS, pile.used) if pile.size is None else ROWS)
        self.rows = blur(rows, site.options.min_group)
        truth = self.rows.y[:, None] == np.arange(len(site.schema.classes))
        self.values: Floats = (model.proba(self.rows) - truth)[:, -site.schema.outputs :]
        if len(self.rows):  # a different mix of classes is for each site's tuning to mend
            self.values -= self.values.mean(axis=0)


@handles(pb.FindMisfit)
def find_misfit(site: Site, post: pb.FindMisfit) -> pb.Misfit:
    site.forget(Residuals)
    values = site.state(Residuals).values
    return pb.Misfit(mean_square=float((values**2).sum()) / max(len(values), 1))


@handles(pb.GrowDissent)
def grow_dissent(site: Site, post: pb.GrowDissent) -> pb.Sprout:
    """Grows on half of the rows and keeps the others, whose sums the shape cannot flatter."""
    state = site.state(Residuals)
    rows, values = state.rows[::2], state.values[::2]
    state.rows, state.values = state.rows[1::2], state.values[1::2]
    least = max(site.options.min_group, len(rows) // (4 * LEAVES))
    shape = grow(rows, values, np.ones_like(values), site.random, LEAVES, least, every_column=True)
    return pb.Sprout(shape=pack_shape(shape, site.schema))


@handles(pb.SumResiduals)
def sum_residuals(site: Site, post: pb.SumResiduals) -> pb.LeafSums:
    state, shape = site.state(Residuals), unpack_shape(post.shape, site.schema)
    leaves = shape.leaves(state.rows.bins)
    sums = leaf_sums(leaves, shape.size, state.values, np.ones_like(state.values))
    return suppress_small_leaves(state.rows, leaves, sums, site.options.min_group)
