"""What all-for-all and all-for-one need of a site besides gradients: how alike it is to others."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Matrix, dense
from copac.common.data.rows import Rows
from copac.common.fitting.lbfgs import LBFGS
from copac.common.fitting.linear import Problem, with_ridge
from copac.player.jobs.handlers import handles
from copac.player.jobs.site import OWN, Site
from copac.player.privacy.releases import SiteFigure
from copac.player.privacy.small_groups import enough
from copac.player.queries.relay import RelayFit


@dataclass(frozen=True)
class SignatureParameters:
    row_ridge: float = 0.1  # for each row, so that large and small sites of one kind fit alike


PARAMS = SignatureParameters()


@handles(pb.Describe, on=RelayFit)
def describe(fit: RelayFit, post: pb.Describe) -> SiteFigure:
    site = fit.site
    rows = fit.training
    family = site.family
    designs = (scaled_design(site, block) for _, block in rows.blocks())
    gram = np.asarray(sum(dense(design.T @ design) for design in designs))
    largest_eigenvalue = np.linalg.eigvalsh(gram)[-1]
    reply = pb.SiteSignature(smoothness=family.max_hessian * largest_eigenvalue, dispersion=1)
    own = site.models.get(OWN)
    if own and enough(rows, site.min_group):
        reply.dispersion = family.dispersion(family.value(rows, own.scores(rows)) / len(rows))
    if post.signature:
        reply.signature.extend(signature(site, rows).ravel().tolist())
    if post.variance and enough(rows[1::2], site.min_group):
        # Each half's signature has twice the whole's variance, and their difference four times.
        difference = signature(site, rows[::2]) - signature(site, rows[1::2])
        reply.variance = np.square(difference).sum() / 4
    return SiteFigure(reply)


def scaled_design(site: Site, rows: Rows) -> Matrix:
    """Returns the rows' features in the units of `--scaling`."""
    return rows.design * site.schema.units(site.settings.scaling)


def signature(site: Site, rows: Rows) -> Floats:
    """Returns a ridge regression on the rows; or their moments, the mean of label × features."""

    def derivatives(weights: Floats) -> tuple[Floats, Floats]:
        by_block = (
            Problem(block, site.family, scaled_design(site, block)).derivatives(weights)
            for _, block in rows.blocks()
        )
        return reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), by_block)

    origin = np.zeros((site.schema.features, site.schema.outputs))
    if site.settings.similarity == "moments":
        return -derivatives(origin)[0] / max(len(rows), 1)
    ridge = site.family.max_hessian * max(PARAMS.row_ridge * len(rows), 1)
    return with_ridge(derivatives, ridge, LBFGS(origin, site.family, len(rows)))
