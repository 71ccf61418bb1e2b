"""Fits a regression's terms by Newton's method on exact masked sums."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from copac.center.jobs.exact_sums import exact_total
from copac.center.jobs.newton import Fit, NoMaximumError, Point, maximize
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.errors import InputError
from copac.common.phrases import counted, listed
from copac.common.protocol.digits import FOR_ANY_UNITS, FOR_STANDARD_UNITS, from_digits
from copac.common.protocol.plan import plan
from copac.common.settings.jobs import RegressionSettings
from copac.common.settings.options import one_of
from copac.common.stats.likelihoods import BINARY, FAMILIES, has_intercept

ROWS_A_PARAMETER = 10
OVERDISPERSED = 1.5  # Pearson's statistic over its degrees of freedom
FEW_SUBJECTS = 40  # for standard errors that allow for their repeated rows
INTERCEPT = "(intercept)"


@dataclass(frozen=True)
class Term:
    name: str
    wire: pb.SetTerms.Term
    reference: str | None = None


@dataclass(frozen=True)
class Sample:
    """The complete rows of all sites. The last center and scale are the outcome's."""

    rows: int
    subjects: int
    sites: int
    exposure: float
    outcomes: float  # their sum
    centers: Floats
    scales: Floats  # zero for what does not vary


@dataclass(frozen=True)
class Fitting:
    sites: Sites
    settings: RegressionSettings
    notes: list[str]


def plan_fit(settings: RegressionSettings) -> pb.Plan:
    """Returns the queries of a fit. Raises if the options do not suit the family."""
    family = settings.family
    if family is None:
        raise InputError(f"a regression needs --family: {', '.join(FAMILIES)}")
    one_of("--family", family, tuple(FAMILIES))
    if (family == "cox") != bool(settings.time):
        raise InputError("--family cox needs --time, and no other family takes it")
    if settings.exposure and family != "poisson":
        raise InputError("--exposure needs --family poisson")
    if settings.positive is not None and family not in BINARY:
        raise InputError("--positive needs --family logistic or cox")
    return plan(sums=(pb.TermMoments, pb.Derivatives))


async def fit_terms(
    sites: Sites,
    settings: RegressionSettings,
    terms: list[Term],
    label: str,
    positive: str | None,
    notes: list[str],
) -> pb.Regression:
    """Fits the terms that the sites have been told, and adds any cautions to the notes."""
    fitting = Fitting(sites, settings, notes)
    sample = await measure(fitting, label, positive, terms)
    sites.next_round()
    result = await estimate(fitting, terms, sample)
    result.MergeFrom(pb.Regression(label=label, positive=positive, rows_used=sample.rows))
    return result


def check_size(rows: int, parameters: int, remark: str = "") -> None:
    if rows < ROWS_A_PARAMETER * max(parameters, 1):
        raise InputError(
            f"{counted(rows, 'complete row')} cannot carry {counted(parameters, 'parameter')}, "
            f"which need {ROWS_A_PARAMETER} rows each: name fewer columns with --columns{remark}"
        )


async def measure(fitting: Fitting, label: str, positive: str | None, terms: list[Term]) -> Sample:
    sums = from_digits(
        await exact_total(fitting.sites, pb.TermMoments(), 6 + 2 * len(terms), FOR_ANY_UNITS)
    )
    rows, subjects, sites = (round(count) for count in sums[:3])
    check_size(rows, len(terms) + intercepts(fitting.settings, sites))
    means, squares = sums[4:].reshape(2, -1) / rows
    variances = np.where(squares - means**2 > 1e-14 * squares, squares - means**2, 0)
    family = fitting.settings.family
    if family in BINARY and not means[-1]:
        raise InputError(f"no complete row has the event {positive!r} in {label!r}")
    if not variances[-1] and (family in ("linear", "logistic") or not means[-1]):
        raise InputError(f"the label {label!r} is the same in all complete rows")
    return Sample(rows, subjects, sites, sums[3], sums[4 + len(terms)], means, np.sqrt(variances))


def intercepts(settings: RegressionSettings, sites: int) -> int:
    return 0 if settings.family == "cox" else sites if settings.site_intercepts else 1


async def evaluate(
    fitting: Fitting, places: Sequence[Floats], by_subject: bool = False
) -> list[Point]:
    """Returns the log-likelihood's derivatives at some coefficients, in one round trip."""
    fitting.sites.next_step()
    size, upper, points = len(places[0]), np.triu_indices(len(places[0])), []
    queries = [pb.Derivatives(coefficients=at.tolist(), by_subject=by_subject) for at in places]
    shape = 2 + size + len(upper[0]), FOR_STANDARD_UNITS
    for question in [exact_total(fitting.sites, query, *shape) for query in queries]:
        sums, matrix = from_digits(await question), np.zeros((size, size))
        matrix[upper] = matrix.T[upper] = sums[2 + size :]
        points.append(Point(sums[0], sums[1], sums[2 : 2 + size], matrix))
    return points


async def estimate(fitting: Fitting, terms: list[Term], sample: Sample) -> pb.Regression:
    settings, family = fitting.settings, fitting.settings.family
    centers, scales = sample.centers.copy(), np.where(sample.scales > 0, sample.scales, 1)
    if family != "linear":
        centers[-1], scales[-1] = 0, 1
    fitting.sites.tell(pb.Standardize(centers=centers.tolist(), scales=scales.tolist()))

    # From standard units back to the columns' own.
    back, shift = np.diag(scales[-1] / scales[:-1]), np.zeros(len(terms))
    start = np.zeros(len(terms))
    if has_intercept(family, settings.site_intercepts):
        first = np.r_[scales[-1], -centers[:-1] @ back]
        back, shift = np.vstack([first, np.pad(back, [(0, 0), (1, 0)])]), np.r_[centers[-1], shift]
        terms, start = (
            [Term(INTERCEPT, pb.SetTerms.Term()), *terms],
            np.r_[null(family, sample), start],
        )
    fit = await fitted(fitting, terms, start)

    free = len(terms) - len(fit.aliased)
    spare = (
        sample.rows - free - (intercepts(settings, sample.sites) if settings.site_intercepts else 0)
    )
    result, covariance, freedom = pb.Regression(), fit.covariance, math.inf
    if family == "linear":
        if fit.point.pearson < 1e-10 * sample.rows:
            raise InputError("the columns give the label exactly: leave out those that restate it")
        covariance, freedom = covariance * fit.point.pearson / spare, spare
        result.dispersion = scales[-1] ** 2 * fit.point.pearson / spare
    else:
        result.events = sample.outcomes
    if family == "poisson":
        result.dispersion = fit.point.pearson / spare
    if sample.subjects < sample.rows:
        result.subjects, freedom = sample.subjects, sample.subjects - 1
        covariance = await clustered(fitting, fit, sample) * (sample.rows - 1) / spare
    fitting.notes.extend(cautions(family, result, free))
    errors = np.sqrt((back @ covariance @ back.T).diagonal())
    estimates = back @ fit.coefficients + shift
    for j, term in enumerate(terms):
        line = result.coefficients.add(term=term.name, reference=term.reference)
        if j not in fit.aliased:
            line.MergeFrom(wald(estimates[j], errors[j], freedom))
            continue
        others = [terms[i].name for i in sorted(fit.aliased[j]) if terms[i].name != INTERCEPT]
        within = " within a site" * (not has_intercept(family, settings.site_intercepts))
        line.reason = f"it follows from {listed(others)}" if others else f"it does not vary{within}"
        kind = "is collinear and " * bool(others)
        fitting.notes.append(f"{term.name!r} {kind}has no estimate: {line.reason}.")
    return result


def null(family: str | None, sample: Sample) -> float:
    """Returns the intercept of the model with no other term."""
    if family == "linear":
        return 0.0
    rest = sample.exposure if family == "poisson" else sample.rows - sample.outcomes
    return math.log(sample.outcomes / rest)


async def fitted(fitting: Fitting, terms: list[Term], start: Floats) -> Fit:
    # A number gives way to the categories that it follows from, which keep their meaning.
    order = sorted(
        range(len(terms)), key=lambda j: (terms[j].name != INTERCEPT, terms[j].reference is None)
    )
    try:
        fit = await maximize(partial(evaluate, fitting), start, order)
    except NoMaximumError as error:
        names = [terms[j].name for j in error.places if terms[j].name != INTERCEPT]
        raise InputError(
            f"there is no finite estimate, because of separation by {listed(names)}: some rows' "
            "outcome follows from it without exception, as in a category with no event. Leave the "
            "column out, or merge its categories with --dictionary"
        ) from None
    if all(j in fit.aliased or term.name == INTERCEPT for j, term in enumerate(terms)):
        raise InputError("no column varies among the complete rows that the fit compares")
    return fit


async def clustered(fitting: Fitting, fit: Fit, sample: Sample) -> Floats:
    """Returns the sandwich covariance, which allows for a subject's several rows."""
    if sample.subjects <= len(fit.coefficients) + 1:
        raise InputError(
            f"the complete rows are of {counted(sample.subjects, 'subject')}, too few for "
            f"{counted(len(fit.coefficients), 'parameter')}: name fewer columns with --columns"
        )
    meat = (await evaluate(fitting, [fit.coefficients], by_subject=True))[0].information
    return fit.covariance @ meat @ fit.covariance * sample.subjects / (sample.subjects - 1)


def wald(estimate: float, error: float, freedom: float) -> pb.Regression.Coefficient:
    """Returns a 95% interval and a two-sided p-value, from Student's t or its normal limit."""
    from scipy.special import stdtr, stdtrit

    reach, p = error * stdtrit(freedom, 0.975), 2 * stdtr(freedom, -abs(estimate / error))
    low, high = estimate - reach, estimate + reach
    return pb.Regression.Coefficient(estimate=estimate, se=error, low=low, high=high, p=p)


def cautions(family: str | None, result: pb.Regression, parameters: int) -> list[str]:
    notes = []
    if family != "linear" and result.events < ROWS_A_PARAMETER * parameters:
        notes.append(
            f"There are fewer than {ROWS_A_PARAMETER} events for each of "
            f"{counted(parameters, 'parameter')}, so the ratios may be too far from 1."
        )
    if result.HasField("subjects"):
        few = f" With under {FEW_SUBJECTS} subjects they may be too small."
        notes.append(
            f"The rows are of {counted(result.subjects, 'subject')}, and the standard errors allow "
            f"for that.{few * (result.subjects < FEW_SUBJECTS)}"
        )
    elif family == "poisson" and result.dispersion > OVERDISPERSED:
        notes.append(
            f"The counts vary {result.dispersion:.2g} times as much as Poisson's do, so the "
            f"intervals should be about {math.sqrt(result.dispersion):.2g} times as wide."
        )
    return notes
