"""A regression's fit at a site: sums over its complete rows, and their likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from copac.common import pb
from copac.common.arrays import group_sums
from copac.common.data.rows import Rows
from copac.common.errors import MalformedError, require
from copac.common.families import family_named
from copac.common.families.family import Family, Label, Likelihood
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
    min_group: int
    subjects_with: Callable[[pb.Term], int]  # counts those with a complete row in a cell
    family: Family | None = None  # once the center has given the label's mean and scale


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
    if design.family.shares_intercept(settings.site_intercepts):
        x = np.column_stack([np.ones(len(rows)), (rows.x - centers[:-1]) / scales[:-1]])
    else:
        # The site's own intercept or baseline takes up any shift, and no far value drags a median.
        x = (rows.x - (np.median(rows.x, axis=0) if len(rows) else 0)) / scales[:-1]
    design.complete = replace(rows, x=x)


def likelihood_at(design: Design, coefficients: Sequence[float]) -> Likelihood:
    rows = design.complete
    if design.family is None:
        raise MalformedError("the terms are not in standard units yet")
    require(len(coefficients) == rows.x.shape[1], "wrong number of coefficients")
    with np.errstate(all="ignore"):  # a step that overshoots is told by its log-likelihood
        point = np.array(coefficients)
        return design.family.likelihood(rows, point, design.settings.site_intercepts)


@handles(pb.Derivatives, on=Design)
def derivatives(design: Design, post: pb.Derivatives) -> Sum:
    """Sums the log-likelihood and its derivatives at some coefficients."""
    rows, found = design.complete, likelihood_at(design, post.coefficients)
    matrix = found.hessian
    if post.by_subject:
        assert rows.subjects is not None
        gradients = group_sums(found.row_gradients, rows.subjects, len(rows))
        matrix = gradients.T @ gradients
    # The reply is of the log-likelihood, which is minus the loss.
    gradient = -found.row_gradients.sum(axis=0)
    triangle = matrix[np.triu_indices(len(matrix))]
    sums = np.concatenate([[-found.loss, found.pearson], gradient, triangle])
    return exact_sum(design.all_rows, sums, FOR_STANDARD_UNITS)


@handles(pb.Schoenfeld, on=Design)
def schoenfeld(design: Design, post: pb.Schoenfeld) -> Sum:
    """Sums the events' residuals, each times its rank in time. Tied events share their ranks."""
    residuals = likelihood_at(design, post.coefficients).event_residuals
    if residuals is None:
        raise MalformedError("the regression has no events in time")
    times, label = design.complete.y.T
    event_times = times[label > 0]
    in_order = np.sort(event_times)
    ranks = (in_order.searchsorted(event_times) + in_order.searchsorted(event_times, "right")) / 2
    centered = (ranks - len(in_order) / 2) / max(len(in_order), 1)
    sums = np.r_[centered @ centered, centered @ residuals[label > 0]]
    return exact_sum(design.all_rows, sums, FOR_STANDARD_UNITS)
