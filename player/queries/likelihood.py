"""A regression's fit at a site: sums over its complete rows, and their likelihood."""

from dataclasses import dataclass

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints, group_sums
from copac.common.data.dictionary import advice
from copac.common.data.rows import Rows
from copac.common.errors import InputError, require
from copac.common.protocol.digits import FOR_ANY_UNITS, FOR_STANDARD_UNITS
from copac.common.settings.jobs import RegressionSettings
from copac.common.stats.likelihoods import FAMILIES, Cases, has_intercept
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import Sum, exact_sum


@dataclass
class Design:
    """A site's complete rows, with a column for each term of the regression."""

    settings: RegressionSettings
    cases: Cases
    subjects: Ints  # each case's, numbered from 0
    rows: Rows  # all rows of the site, which the gate counts subjects in
    standard: bool = False

    @staticmethod
    def of(
        settings: RegressionSettings,
        x: Floats,
        label: Floats,
        time: Floats | None,
        exposure: Floats | None,
        subjects: Ints,
        rows: Rows,
    ) -> "Design":
        require(settings.family in FAMILIES, "the family is unknown")
        if settings.family == "poisson" and (label < 0).any():
            raise InputError(
                "the label has a negative value; if it is a code for no value, "
                + advice(settings.label or "LABEL", "missing = [...]")
            )
        follow_up = next((t for t in (time, exposure) if t is not None), np.ones(len(label)))
        return Design(settings, Cases(x, label, follow_up), subjects, rows)


@handles(pb.TermMoments, on=Design)
def term_moments(design: Design, post: pb.TermMoments) -> Sum:
    cases, rows = design.cases, len(design.subjects)
    values = np.column_stack([cases.x, cases.y])
    counts = rows, design.subjects.max(initial=-1) + 1, rows > 0, cases.time.sum()
    sums = np.r_[counts, values.sum(axis=0), np.einsum("ij,ij->j", values, values)]
    return exact_sum(design.rows, sums, FOR_ANY_UNITS)


@handles(pb.Standardize, on=Design)
def standardize(design: Design, post: pb.Standardize) -> None:
    cases, centers, scales = design.cases, np.array(post.centers), np.array(post.scales)
    sizes = {len(centers), len(scales), cases.x.shape[1] + 1}
    require(len(sizes) == 1 and (scales > 0).all() and not design.standard, "wrong scales")
    x = (cases.x - centers[:-1]) / scales[:-1]
    if has_intercept(design.settings.family, design.settings.site_intercepts):
        x = np.column_stack([np.ones(len(x)), x])
    design.cases, design.standard = Cases(x, (cases.y - centers[-1]) / scales[-1], cases.time), True


@handles(pb.Derivatives, on=Design)
def derivatives(design: Design, post: pb.Derivatives) -> Sum:
    settings, size = design.settings, design.cases.x.shape[1]
    require(design.standard and len(post.coefficients) == size, "wrong number of coefficients")
    family = FAMILIES[settings.family or ""]
    with np.errstate(all="ignore"):  # a step that overshoots is told by its log-likelihood
        found = family(design.cases, np.array(post.coefficients), settings.site_intercepts)
    matrix = found.information
    if post.by_subject:
        gradients = group_sums(found.gradients, design.subjects, len(design.subjects))
        matrix = gradients.T @ gradients
    gradient, triangle = found.gradients.sum(axis=0), matrix[np.triu_indices(size)]
    sums = np.r_[found.log_likelihood, found.pearson, gradient, triangle]
    return exact_sum(design.rows, sums, FOR_STANDARD_UNITS)
