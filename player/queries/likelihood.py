"""A regression's fit at a site: sums over its complete rows, and their likelihood."""

from dataclasses import dataclass, replace

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints, group_sums
from copac.common.data.rows import Rows
from copac.common.errors import MalformedError, require
from copac.common.families import family_named
from copac.common.families.family import Family, Label
from copac.common.protocol.digits import FOR_ANY_UNITS, FOR_STANDARD_UNITS
from copac.common.settings.regression import RegressionSettings
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import Sum, exact_sum


@dataclass
class Design:
    """A site's complete rows, with a column of `x` for each term of the regression."""

    settings: RegressionSettings
    site: str
    complete: Rows  # their subjects are numbered from 0
    total_exposure: float  # the number of rows, where there is no exposure
    all_rows: Rows  # of the site, which the gate counts subjects in
    family: Family | None = None  # once the center has given the label's mean and scale

    @staticmethod
    def of(
        settings: RegressionSettings,
        site: str,
        x: Floats,
        label: Floats,
        time: Floats | None,
        exposure: Floats | None,
        subjects: Ints,
        rows: Rows,
    ) -> "Design":
        family = family_named(settings.family)
        if settings.privacy == "exact":  # under noise, no refusal may depend on a row
            family.check_label(label, settings.label or "LABEL")
        complete = Rows(rows.schema, x, family.outcome(label, time), subjects)
        if exposure is None:
            return Design(settings, site, complete, len(complete), rows)
        complete = replace(complete, offset=np.log(exposure))
        return Design(settings, site, complete, exposure.sum(), rows)


@handles(pb.TermMoments, on=Design)
def term_moments(design: Design, post: pb.TermMoments) -> Sum:
    """Sums each term and the label, and their squares."""
    rows = design.complete
    family = family_named(design.settings.family)
    label = family.label_of(rows.y)
    values = np.column_stack([rows.x, label])
    if post.centers:
        require(len(post.centers) == values.shape[1], "wrong number of centers")
        values -= post.centers
    sites = 1 if len(rows) else 0
    saturated = family.saturated_log_likelihood(label)
    counts = [len(rows), rows.count, sites, design.total_exposure, saturated]
    squares = np.einsum("ij,ij->j", values, values)
    sums = np.concatenate([counts, values.sum(axis=0), squares])
    return exact_sum(design.all_rows, sums, FOR_ANY_UNITS)


@handles(pb.Standardize, on=Design)
def standardize(design: Design, post: pb.Standardize) -> None:
    """Puts the terms in standard units, and gives the family the label's."""
    rows, settings = design.complete, design.settings
    centers, scales = np.array(post.centers), np.array(post.scales)
    require(design.family is None, "the terms are in standard units already")
    require(len(centers) == len(scales) == rows.x.shape[1] + 1, "wrong number of scales")
    require((scales > 0).all(), "a scale is not positive")
    design.family = family_named(settings.family)(Label(centers[-1], scales[-1]))
    x = (rows.x - centers[:-1]) / scales[:-1]
    if design.family.shares_intercept(settings.site_intercepts):
        x = np.column_stack([np.ones(len(x)), x])
    design.complete = replace(rows, x=x)


@handles(pb.Derivatives, on=Design)
def derivatives(design: Design, post: pb.Derivatives) -> Sum:
    """Sums the log-likelihood and its derivatives at some coefficients."""
    rows, coefficients = design.complete, np.array(post.coefficients)
    if design.family is None:
        raise MalformedError("the terms are not in standard units yet")
    require(len(coefficients) == rows.x.shape[1], "wrong number of coefficients")
    with np.errstate(all="ignore"):  # a step that overshoots is told by its log-likelihood
        found = design.family.likelihood(rows, coefficients, design.settings.site_intercepts)
    matrix = found.hessian
    if post.by_subject:
        assert rows.subjects is not None
        gradients = group_sums(found.row_gradients, rows.subjects, len(rows))
        matrix = gradients.T @ gradients
    # The reply is of the log-likelihood, which is minus the loss.
    gradient = -found.row_gradients.sum(axis=0)
    triangle = matrix[np.triu_indices(len(coefficients))]
    sums = np.concatenate([[-found.loss, found.pearson], gradient, triangle])
    return exact_sum(design.all_rows, sums, FOR_STANDARD_UNITS)
