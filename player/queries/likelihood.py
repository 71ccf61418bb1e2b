"""A regression's fit at a site: sums over its complete rows, and their likelihood."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints, group_sums
from copac.common.data.rows import Rows
from copac.common.errors import MalformedError, require
from copac.common.families import family_named
from copac.common.families.family import Family, Label, LikelihoodPart
from copac.common.protocol.digits import FOR_ANY_UNITS, FOR_STANDARD_UNITS
from copac.common.settings.regression import RegressionSettings
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import Sum, exact_sum

MEDIAN_ROWS = 20_000  # at most, which are plenty to place the terms' origin


@dataclass
class Design:
    """A site's complete rows, with a column of `x` for each term of the regression."""

    settings: RegressionSettings
    site: str
    complete: Rows  # their subjects, if they have any, are numbered from 0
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
    require(len(post.centers) in (0, rows.width + 1), "wrong number of centers")
    centers = np.array(post.centers or [0.0])
    moments = np.zeros((2, rows.width + 1))
    for which, block in rows.blocks():
        values = np.column_stack([block.x, label[which]]) - centers
        moments += [values.sum(axis=0), np.einsum("ij,ij->j", values, values)]
    sites = 1 if len(rows) else 0
    saturated = family.saturated_log_likelihood(label)
    counts = [len(rows), rows.count, sites, design.total_exposure, saturated]
    return exact_sum(design.all_rows, np.concatenate([counts, *moments]), FOR_ANY_UNITS)


@handles(pb.Standardize, on=Design)
def standardize(design: Design, post: pb.Standardize) -> None:
    """Puts the terms in standard units, and gives the family the label's."""
    rows, settings = design.complete, design.settings
    # One subject could move the site's median, and with it every row.
    require(settings.privacy == "exact", "standard units were asked for under noise")
    centers, scales = np.array(post.centers), np.array(post.scales)
    require(design.family is None, "the terms are in standard units already")
    require(len(centers) == len(scales) == rows.width + 1, "wrong number of scales")
    require((scales > 0).all(), "a scale is not positive")
    design.family = family_named(settings.family)(Label(centers[-1], scales[-1]))
    intercepts = int(design.family.shares_intercept(settings.site_intercepts))
    origin = centers[:-1]
    if len(rows) and not intercepts:
        # The site's own intercept or baseline takes up any shift, and no far value drags a median.
        origin = np.median(rows[:: 1 + len(rows) // MEDIAN_ROWS].x, axis=0)

    def standardized(x: Floats) -> Floats:
        return np.column_stack([np.ones((len(x), intercepts)), (x - origin) / scales[:-1]])

    design.complete = rows.with_x(standardized)


def checked_point(design: Design, coefficients: Sequence[float]) -> tuple[Family, Floats]:
    """Returns the family and the coefficients of a query, once the terms are in standard units."""
    if design.family is None:
        raise MalformedError("the terms are not in standard units yet")
    require(len(coefficients) == design.complete.width, "wrong number of coefficients")
    return design.family, np.array(coefficients)


@handles(pb.Derivatives, on=Design)
def derivatives(design: Design, post: pb.Derivatives) -> Sum:
    """Sums the log-likelihood and its derivatives at some coefficients."""
    family, point = checked_point(design, post.coefficients)
    rows, own_intercept = design.complete, design.settings.site_intercepts
    with np.errstate(all="ignore"):  # a step that overshoots is told by its log-likelihood
        found = family.likelihood(rows, point, own_intercept)
        matrix = found.hessian
        if post.by_subject:
            matrix = gradient_squares(family.likelihood_parts(rows, point, own_intercept), rows)
    # The reply is of the log-likelihood, which is minus the loss.
    triangle = matrix[np.triu_indices(len(matrix))]
    sums = np.concatenate([[-found.loss, found.pearson], -found.gradient, triangle])
    return exact_sum(design.all_rows, sums, FOR_STANDARD_UNITS)


def gradient_squares(parts: Iterable[LikelihoodPart], rows: Rows) -> Floats:
    """Sums the outer product of each subject's gradient with itself."""
    subjects: Ints = np.arange(len(rows)) if rows.subjects is None else rows.subjects
    sizes = np.bincount(subjects)
    squares = np.zeros((rows.width, rows.width))
    scattered = np.zeros((0, rows.width))  # the gradients of the subjects in several parts
    for part in parts:
        here, places, counts = np.unique(
            subjects[part.which], return_inverse=True, return_counts=True
        )
        gradients = group_sums(part.row_gradients, places, len(here))
        is_whole = counts == sizes[here]
        squares += gradients[is_whole].T @ gradients[is_whole]
        if not is_whole.all():
            scattered = scattered if len(scattered) else np.zeros((len(sizes), rows.width))
            scattered[here[~is_whole]] += gradients[~is_whole]
    return squares + scattered.T @ scattered


@handles(pb.Schoenfeld, on=Design)
def schoenfeld(design: Design, post: pb.Schoenfeld) -> Sum:
    """Sums the events' residuals, each times its rank in time. Tied events share their ranks."""
    family, point = checked_point(design, post.coefficients)
    require("time" in family.options, "the regression has no events in time")
    rows = design.complete
    times, label = rows.y.T
    in_order = np.sort(times[label > 0])
    sums = np.zeros(1 + rows.width)
    with np.errstate(all="ignore"):
        for part in family.likelihood_parts(rows, point, design.settings.site_intercepts):
            assert part.event_residuals is not None
            is_event = label[part.which] > 0
            at = times[part.which][is_event]
            ranks = (in_order.searchsorted(at) + in_order.searchsorted(at, "right")) / 2
            centered = (ranks - len(in_order) / 2) / max(len(in_order), 1)
            sums += np.r_[centered @ centered, centered @ part.event_residuals[is_event]]
    return exact_sum(design.all_rows, sums, FOR_STANDARD_UNITS)
