"""Fits a regression's terms by Newton's method on exact masked sums."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from copac.center.jobs.exact_sums import exact_total
from copac.center.jobs.regression.far_values import check_far_values
from copac.center.jobs.regression.hazards import hazard_tests
from copac.center.jobs.regression.inference import Estimates
from copac.center.jobs.regression.specification import Specification
from copac.center.jobs.regression.terms import INTERCEPT, ModelTerm
from copac.center.jobs.whole_tables import WholeTables
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.errors import InputError
from copac.common.families import family_named
from copac.common.families.family import Family, Label
from copac.common.fitting.newton import Newton, Quadratic
from copac.common.fitting.solver import minimize
from copac.common.phrases import counted, listed
from copac.common.protocol.digits import FOR_ANY_UNITS, FOR_STANDARD_UNITS, from_digits
from copac.common.settings.regression import RegressionSettings


@dataclass(frozen=True)
class RegressionParams:
    # A fit is refused with fewer rows for each parameter, and gets a note with fewer events.
    rows_per_parameter: int = 10
    # With fewer subjects, standard errors that allow for their repeated rows get a note.
    few_subjects: int = 40
    # A variance under this share of the mean square has lost too many digits, and is asked again.
    imprecise_variance: float = 1e-8
    # A standard deviation under this share of the mean is only rounding.
    least_deviation: float = 1e-13
    # The columns restate the label if they leave under this share of its variance.
    least_residual_variance: float = 1e-10
    # Newton's method takes so many steps at most. A far outlier can need dozens.
    max_steps: int = 80


PARAMS = RegressionParams()


@dataclass(frozen=True)
class Sample:
    """The complete rows of all sites. The last mean and variance are the label's."""

    rows: int
    subjects: int
    sites: int
    total_exposure: float
    saturated: float  # the log-likelihood of a model that fits every row exactly
    label_total: float
    means: Floats
    variances: Floats

    @property
    def scales(self) -> Floats:
        """The standard deviations; 1 for what does not vary."""
        return np.where(self.variances > 0, np.sqrt(self.variances), 1)


def check_size(rows: int, parameters: int, remark: str = "") -> None:
    """Raises if so many rows are too few for so many parameters."""
    if rows < PARAMS.rows_per_parameter * max(parameters, 1):
        raise InputError(
            f"{counted(rows, 'complete row')} cannot carry {counted(parameters, 'parameter')}, "
            f"which need {PARAMS.rows_per_parameter} rows each: name fewer columns with "
            f"--columns{remark}"
        )


async def fit_terms(
    tables: WholeTables,
    settings: RegressionSettings,
    terms: list[ModelTerm],
    design: pb.SetTerms,
    model: Specification,
) -> tuple[pb.Regression, Estimates, Floats]:
    """Fits the terms that `design` has told the sites.

    The result has all but the coefficients. Last comes what takes each term out of standard units.
    """
    sites, label, positive = tables.sites, model.label, model.positive
    kind = family_named(settings.family)
    sample = await measure_sample(sites, len(terms))
    shared_intercept = kind.shares_intercept(settings.site_intercepts)
    own_intercepts = sample.sites if kind.has_intercept and not shared_intercept else 0
    if shared_intercept:
        terms = [INTERCEPT, *terms]
    check_size(sample.rows, len(terms) + own_intercepts)
    kind.check_moments(sample.means[-1], sample.variances[-1], label, positive)

    sites.next_round()
    family = kind(Label(sample.means[-1], sample.scales[-1]))
    start = np.zeros(len(terms))
    if shared_intercept:  # start from the model with no other term
        start[0] = family.score_of(sample.label_total / sample.total_exposure)
    fit = await maximize_likelihood(sites, terms, sample, start)
    if not fit.converged and shared_intercept:
        sample = centered_by_curvature(sample, fit.current.hessian)
        sites.tell(design)  # which puts the terms back in their own units
        fit = await maximize_likelihood(sites, terms, sample, start)
    await check_fit(tables, model, fit, terms, sample)

    parameters = len(terms) - len(fit.aliased)
    residual_freedom = sample.rows - parameters - own_intercepts
    dispersion = fit.current.pearson / residual_freedom / family.nominal_dispersion
    result = family.summary(sample.label_total, dispersion)
    result.MergeFrom(pb.Regression(label=label, positive=positive, rows_used=sample.rows))
    if sample.subjects < sample.rows:
        result.subjects = sample.subjects
    covariance, freedom = await covariance_of(sites, family, fit, sample, residual_freedom)
    log_likelihood = family.log_likelihood(fit.current.loss, sample.rows, sample.saturated)
    result.MergeFrom(pb.Regression(log_likelihood=log_likelihood))

    if settings.time and sample.subjects == sample.rows:
        result.proportional_hazards.extend(await hazard_tests(sites, terms, fit, result.events))

    matrix, shift = to_own_units(family, sample, shared_intercept)
    values = matrix @ fit.point + shift
    covariance = matrix @ covariance @ matrix.T
    estimates = Estimates(terms, values, covariance, freedom, fit.aliased)
    return result, estimates, family.unit / sample.scales[:-1]


async def measure_sample(sites: Sites, terms: int) -> Sample:
    """Asks for the size of the sample, and for the moments of each term and of the label."""
    sample = await moments_about(sites, np.zeros(terms + 1))
    if (sample.variances < PARAMS.imprecise_variance * sample.means**2).any():
        again = await moments_about(sites, sample.means)
        sample = replace(sample, means=again.means, variances=again.variances)
    is_constant = sample.variances <= (PARAMS.least_deviation * sample.means) ** 2
    return replace(sample, variances=np.where(is_constant, 0, sample.variances))


async def moments_about(sites: Sites, centers: Floats) -> Sample:
    """Measures the sample. A variance is precise only if its center is near its mean."""
    columns = len(centers)
    query = pb.TermMoments(centers=centers.tolist() if centers.any() else ())
    sums = from_digits(await exact_total(sites, query, 5 + 2 * columns, FOR_ANY_UNITS))
    counts, totals, squares = np.split(sums, [5, 5 + columns])
    rows, subjects, contributing_sites, total_exposure, saturated = counts.tolist()
    shifts = totals / max(round(rows), 1)
    return Sample(
        rows=round(rows),
        subjects=round(subjects),
        sites=round(contributing_sites),
        total_exposure=total_exposure,
        saturated=saturated,
        label_total=totals[-1],
        means=centers + shifts,
        variances=squares / max(round(rows), 1) - shifts**2,
    )


async def derivatives_at(sites: Sites, points: Floats, by_subject: bool = False) -> list[Quadratic]:
    """Returns the loss and its derivatives at each row of coefficients, in one round trip."""
    sites.next_step()
    size = points.shape[1]
    upper = np.triu_indices(size)
    questions = []
    for point in points:
        query = pb.Derivatives(coefficients=point.tolist(), by_subject=by_subject)
        questions.append(exact_total(sites, query, 2 + size + len(upper[0]), FOR_STANDARD_UNITS))
    found = []
    for question in questions:
        sums = from_digits(await question)
        (log_likelihood, pearson), gradient, triangle = np.split(sums, [2, 2 + size])
        matrix = np.zeros((size, size))
        matrix[upper] = matrix.T[upper] = triangle
        found.append(Quadratic(-log_likelihood, -gradient, matrix, pearson))
    return found


async def maximize_likelihood(
    sites: Sites, terms: list[ModelTerm], sample: Sample, start: Floats
) -> Newton:
    """Runs Newton's method to its end, in the sample's standard units."""
    sites.tell(pb.Standardize(centers=sample.means.tolist(), scales=sample.scales.tolist()))
    fit = Newton(start, order=sorted(range(len(terms)), key=lambda j: terms[j].precedence))
    await minimize(partial(derivatives_at, sites), fit, PARAMS.max_steps)
    return fit


def centered_by_curvature(sample: Sample, hessian: Floats) -> Sample:
    """Moves each term's center to its mean among the rows that a fit has yet to predict exactly.

    A value such as 999999999 drags a term's mean so far from the other rows that, in double
    precision, they cannot be told from the intercept. That would pass for separation.
    """
    shifts = np.nan_to_num(hessian[0, 1:] / hessian[0, 0]) * sample.scales[:-1]
    return replace(sample, means=sample.means + np.r_[shifts, 0])


async def check_fit(
    tables: WholeTables, model: Specification, fit: Newton, terms: list[ModelTerm], sample: Sample
) -> None:
    """Raises if there is no finite estimate, or nothing to estimate."""
    slopes = [term for term in terms if term is not INTERCEPT]
    growing = [] if fit.converged else [terms[j] for j in fit.diverging() if terms[j] in slopes]
    aliased = [terms[j] for j in fit.aliased]
    deviations = zip(slopes, sample.scales[:-1].tolist(), strict=True)
    await check_far_values(tables, model, {t: d for t, d in deviations if t in growing + aliased})
    if not fit.converged:
        raise InputError(
            "there is no finite estimate, because of separation by "
            f"{listed([term.name for term in growing])}: some rows' outcome follows from it "
            "without exception, as in a category with no event. Leave the column out, or merge "
            "its categories with --merge-rare, --derive or --dictionary"
        )
    if all(term in aliased for term in slopes):
        raise InputError("no column varies among the complete rows that the fit compares")


async def covariance_of(
    sites: Sites, family: Family, fit: Newton, sample: Sample, residual_freedom: int
) -> tuple[Floats, float]:
    """Returns the coefficients' covariance, and the degrees of freedom for their intervals."""
    pearson = fit.current.pearson
    if family.estimates_dispersion and pearson < PARAMS.least_residual_variance * sample.rows:
        raise InputError("the columns give the label exactly: leave out those that restate it")
    if sample.subjects < sample.rows:
        correction = (sample.rows - 1) / residual_freedom
        return await sandwich(sites, fit, sample.subjects) * correction, sample.subjects - 1
    if family.estimates_dispersion:
        return fit.inverse_hessian * pearson / residual_freedom, residual_freedom
    return fit.inverse_hessian * family.nominal_dispersion, math.inf


async def sandwich(sites: Sites, fit: Newton, subjects: int) -> Floats:
    """Returns the cluster-robust covariance, which allows for a subject's several rows."""
    if subjects <= len(fit.point) + 1:
        raise InputError(
            f"the complete rows are of {counted(subjects, 'subject')}, too few for "
            f"{counted(len(fit.point), 'parameter')}: name fewer columns with --columns"
        )
    (by_subject,) = await derivatives_at(sites, fit.point[None], by_subject=True)
    bread, meat = fit.inverse_hessian, by_subject.hessian
    return bread @ meat @ bread * subjects / (subjects - 1)


def to_own_units(family: Family, sample: Sample, intercept: bool) -> tuple[Floats, Floats]:
    """Returns the matrix and the shift that take coefficients out of standard units."""
    slopes = family.unit / sample.scales[:-1]
    if not intercept:
        return np.diag(slopes), np.zeros(len(slopes))
    matrix = np.diag([family.unit, *slopes])
    matrix[0, 1:] = -sample.means[:-1] * slopes
    shift = np.zeros(len(matrix))
    shift[0] = family.origin
    return matrix, shift


def cautions(settings: RegressionSettings, result: pb.Regression, parameters: int) -> list[str]:
    """Returns notes on whatever makes the estimates or their intervals doubtful."""
    notes = []
    if result.HasField("events") and result.events < PARAMS.rows_per_parameter * parameters:
        notes.append(
            f"There are fewer than {PARAMS.rows_per_parameter} events for each of "
            f"{counted(parameters, 'parameter')}, so the ratios may be too far from 1."
        )
    if result.HasField("subjects"):
        subjects = counted(result.subjects, "subject")
        note = f"The rows are of {subjects}, and the standard errors allow for that."
        if result.subjects < PARAMS.few_subjects:
            note += f" With under {PARAMS.few_subjects} subjects they may be too small."
        notes.append(note)
    return notes + family_named(settings.family).cautions(result)
