"""A site's own fit of a regression, for `--by-site`."""

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.rows import Rows
from copac.common.errors import MalformedError, require
from copac.common.families.family import Family, Likelihood
from copac.common.fitting.newton import Newton, Quadratic
from copac.common.fitting.solver import minimize_locally
from copac.common.stats.suppression import is_small
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import SiteFigure
from copac.player.queries.likelihood import Design, gradient_squares

ROWS_PER_PARAMETER = 10  # that a site needs for a fit of its own
MOST_STEPS = 80


@handles(pb.FitAlone, on=Design)
def fit_alone(design: Design, post: pb.FitAlone) -> SiteFigure:
    """Fits the terms with the site's own intercept, and withholds what rests on a small group."""
    family, rows = design.family, design.complete
    if family is None:
        raise MalformedError("the terms are not in standard units yet")
    require(design.settings.by_site, "the job did not ask for each site's estimates")
    if family.shares_intercept(design.settings.site_intercepts):
        rows = rows.with_x(lambda x: x[:, 1:])
    size = rows.width
    reply = pb.OwnEstimates(terms=[pb.OwnEstimates.Line()] * size)

    has_event = family.label_of(rows.y) > 0
    sizes = [rows.count, *rows.counts(has_event.astype(np.intp), 2)]
    if is_small(np.array(sizes if family.link.gives_ratios else sizes[:1]), design.min_group).any():
        for line in reply.terms:
            line.is_small = True
        return SiteFigure(reply)
    if len(rows) < ROWS_PER_PARAMETER * (size + 1) or rows.count <= size + 2:
        return SiteFigure(reply)

    for j, (value, variance) in own_estimates(family, rows).items():
        reply.terms[j].value, reply.terms[j].variance = value, variance
    for cell in post.cells:
        require(all(j < size for j in cell.terms), "a cell names no term")
        subjects = design.subjects_with(cell.cell)
        if subjects < design.min_group:  # with none, its terms would compare other rows
            for j in cell.terms:
                is_small_group = reply.terms[j].is_small or subjects > 0
                reply.terms[j].CopyFrom(pb.OwnEstimates.Line(is_small=is_small_group))
    return SiteFigure(reply)


def own_estimates(family: Family, rows: Rows) -> dict[int, tuple[float, float]]:
    """Returns the estimate and the variance of each term that the rows determine, by its place."""

    def likelihood(point: Floats) -> Likelihood:
        with np.errstate(all="ignore"):  # a step that overshoots is told by its loss
            return family.likelihood(rows, point, own_intercept=True)

    def quadratics(points: Floats) -> list[Quadratic]:
        found = map(likelihood, points)
        return [Quadratic(f.loss, f.gradient, f.hessian, f.pearson) for f in found]

    size = rows.width
    fit = Newton(np.zeros(size), range(size))
    minimize_locally(quadratics, fit, MOST_STEPS)
    if not fit.converged:
        return {}
    freedom = len(rows) - (size - len(fit.aliased)) - family.has_intercept
    covariance = fit.inverse_hessian * family.nominal_dispersion
    if rows.subjects is not None and rows.count < len(rows):
        squares = gradient_squares(family.likelihood_parts(rows, fit.point, True), rows)
        correction = rows.count / (rows.count - 1) * (len(rows) - 1) / freedom
        covariance = fit.inverse_hessian @ squares @ fit.inverse_hessian * correction
    elif family.estimates_dispersion:
        covariance = fit.inverse_hessian * fit.current.pearson / freedom
    # A term that another follows from here would stand for both.
    confounded = {*fit.aliased, *(j for sources in fit.aliased.values() for j in sources)}
    shown = (j for j in range(size) if j not in confounded and covariance[j, j] > 0)
    return {j: (float(fit.point[j]), float(covariance[j, j])) for j in shown}
