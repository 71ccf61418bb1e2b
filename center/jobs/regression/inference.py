"""Wald's intervals and tests, from a regression's estimates and their covariance."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from copac.center.jobs.regression.terms import INTERCEPT, ModelTerm
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.phrases import listed


@dataclass(frozen=True)
class Estimates:
    """The coefficients in the columns' own units."""

    terms: Sequence[ModelTerm]
    values: Floats
    covariance: Floats
    freedom: float  # of the covariance; infinite if it counts as known
    aliased: Mapping[int, list[int]]  # each with the terms that it is a combination of


def add_estimates(result: pb.Regression, estimates: Estimates, notes: list[str]) -> None:
    """Adds to a result the coefficients, their covariance, and the joint test of each effect."""
    terms = estimates.terms
    shown = []
    by_effect = defaultdict(list)
    for j, term in enumerate(terms):
        line = result.coefficients.add(term=term.name, reference=term.reference)
        if j in estimates.aliased:
            sources = [terms[i] for i in sorted(estimates.aliased[j])]
            line.reason, note = explain_aliased(term, sources, INTERCEPT in terms)
            notes.append(note)
            continue
        by_effect[term.effect].append(j)
        error = math.sqrt(estimates.covariance[j, j])
        line.MergeFrom(wald(estimates.values[j], error, estimates.freedom))
        shown.append(j)
    result.covariance.extend(estimates.covariance[np.ix_(shown, shown)].ravel().tolist())
    for effect, places in by_effect.items():
        if effect:
            result.tests.append(joint_test(effect, estimates, places))


def wald(estimate: float, error: float, freedom: float) -> pb.Regression.Coefficient:
    """Returns a 95% interval and a two-sided p-value, from Student's t or its normal limit."""
    from scipy.special import stdtr, stdtrit

    margin = error * stdtrit(freedom, 0.975)
    return pb.Regression.Coefficient(
        estimate=estimate,
        se=error,
        low=estimate - margin,
        high=estimate + margin,
        p=2 * stdtr(freedom, -abs(estimate / error)),
    )


def joint_test(effect: str, estimates: Estimates, places: list[int]) -> pb.Regression.JointTest:
    """Tests that some coefficients are all zero, by b'V⁻¹b.

    Where the intervals use Student's t, the p-value is from F, so that the two agree.
    """
    from scipy.special import chdtrc, fdtrc

    covariance = estimates.covariance[np.ix_(places, places)]
    errors = np.sqrt(covariance.diagonal())
    scores = estimates.values[places] / errors
    correlation = covariance / np.outer(errors, errors)
    chi2 = float(scores @ np.linalg.pinv(correlation, hermitian=True) @ scores)
    df = len(places)
    is_known = math.isinf(estimates.freedom)
    p = chdtrc(df, chi2) if is_known else fdtrc(df, estimates.freedom, chi2 / df)
    return pb.Regression.JointTest(term=effect, chi2=chi2, df=df, p=p)


def explain_aliased(
    term: ModelTerm, sources: list[ModelTerm], shared_intercept: bool
) -> tuple[str, str]:
    """Returns why a term that is a combination of others has no estimate, and a note on that."""
    names = [source.name for source in sources if source is not INTERCEPT]
    if names:
        reason = f"it follows from {listed(names)}"
        return reason, f"{term.name!r} is collinear and has no estimate: {reason}."
    reason = "it does not vary" if shared_intercept else "it does not vary within a site"
    return reason, f"{term.name!r} has no estimate: {reason}."
