"""Tests whether a Cox regression's hazard ratios change with time (Grambsch and Therneau, 1994).

Let u be the sum over all d events of Schoenfeld's residuals, each times its centred time g, and V
the coefficients' covariance. The test of all terms is d u'Vu / Σg², and that of one term is
d (Vu)ⱼ² / (Vⱼⱼ Σg²). An event's time is its rank among its own site's events, from 0 to 1.
"""

from collections.abc import Sequence

import numpy as np

from copac.center.jobs.exact_sums import exact_total
from copac.center.jobs.regression.terms import ModelTerm
from copac.center.sites import Sites
from copac.common import pb
from copac.common.fitting.newton import Newton
from copac.common.protocol.digits import FOR_STANDARD_UNITS, from_digits

ALL_TERMS = "(all terms)"


async def hazard_tests(
    sites: Sites, terms: Sequence[ModelTerm], fit: Newton, events: float
) -> list[pb.Regression.JointTest]:
    """Returns the test of each term, and then of all; none if no site's events differ in time."""
    from scipy.special import chdtrc

    query = pb.Schoenfeld(coefficients=fit.point.tolist())
    sums = from_digits(await exact_total(sites, query, 1 + len(terms), FOR_STANDARD_UNITS))
    squares, trend = sums[0], sums[1:]
    if squares <= 0:
        return []
    covariance = fit.inverse_hessian
    slopes = covariance @ trend
    fitted = np.flatnonzero(covariance.diagonal()).tolist()
    found = [(terms[j].name, slopes[j] ** 2 / covariance[j, j], 1) for j in fitted]
    found.append((ALL_TERMS, trend @ slopes, len(fitted)))
    scale = events / squares
    return [
        pb.Regression.JointTest(term=name, chi2=scale * chi2, df=df, p=chdtrc(df, scale * chi2))
        for name, chi2, df in found
    ]
