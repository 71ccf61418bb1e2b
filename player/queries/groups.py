"""The site's half of grouping: a model's residuals, as sums over the leaves of some shapes."""

import numpy as np

from copac.common import pb
from copac.common.models.shape import router
from copac.player.jobs.handlers import handles
from copac.player.jobs.site import Site
from copac.player.privacy.releases import Sum
from copac.player.queries.trees import unpack_shapes


@handles(pb.FindResiduals, on=Site)
class Residuals:
    """A model's residuals on the training rows."""

    def __init__(self, site: Site, post: pb.FindResiduals) -> None:
        used = site.training.sample(site.training.used or None)
        self.site = site
        self.rows = site.described(used, pb.ResidualSums)
        self.values = site.family.residuals(self.rows.y, site.model(post.model).scores(self.rows))


@handles(pb.ResidualSums, on=Residuals)
def residual_sums(state: Residuals, post: pb.ResidualSums) -> Sum:
    rows = state.rows
    terms = np.column_stack([state.values, np.full(len(rows), post.count_scale)])
    shapes = unpack_shapes(post.shapes, state.site.schema)
    by_shape = [
        Sum(rows, terms, groups=leaves, size=shape.size, by_subject=True)
        for shape, leaves in zip(shapes, router(shapes).leaves(rows.bins), strict=True)
    ]
    return Sum.of(*by_shape)
