"""What all-for-all and all-for-one need of a site besides gradients: how alike it is to others."""

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, dense
from copac.common.data.rows import Rows
from copac.common.fitting.linear import Problem
from copac.player.jobs.handlers import handles
from copac.player.jobs.site import OWN, Site
from copac.player.privacy.releases import SiteFigure
from copac.player.privacy.small_groups import enough
from copac.player.queries.relay import Batch

RIDGE = 0.1  # for each row, so that large and small sites of one kind have the same fit


@handles(pb.Describe, on=Batch)
def describe(batch: Batch, post: pb.Describe) -> SiteFigure:
    site, rows, loss = batch.site, batch.training, batch.site.family
    design = rows.design * site.schema.units(site.settings.scaling)
    steepest = np.linalg.eigvalsh(dense(design.T @ design))[-1]
    reply = pb.SiteSignature(smoothness=loss.max_hessian * steepest)
    own = site.models.get(OWN) if enough(rows, site.min_group) else None
    reply.dispersion = loss.dispersion(loss.value(rows, own.scores(rows)) / len(rows)) if own else 1
    if post.signature:
        reply.signature.extend(signature(site, rows).ravel().tolist())
    if post.variance and enough(rows[1::2], site.min_group):
        gap = signature(site, rows[::2]) - signature(site, rows[1::2])
        reply.variance = np.square(gap).sum() / 4
    return SiteFigure(reply)


def signature(site: Site, rows: Rows) -> Floats:
    """The slides' mean sufficient statistics, or a regularised fit."""
    problem = Problem(rows, site.family, rows.design * site.schema.units(site.settings.scaling))
    origin = np.zeros((site.schema.features, site.schema.outputs))
    if site.settings.similarity == "moments":
        return -problem.derivatives(origin)[0] / max(len(rows), 1)
    return problem.solve(site.family.max_hessian * max(RIDGE * len(rows), 1), origin)
