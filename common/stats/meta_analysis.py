"""A random-effects summary of several sites' estimates of one thing."""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats


@dataclass(frozen=True)
class RandomEffects:
    """All intervals are for 95%."""

    value: float  # the mean of the sites' true values
    se: float
    low: float
    high: float
    prediction_low: float | None  # of a new site's true value; unset with under three sites
    prediction_high: float | None
    tau2: float  # the variance of the sites' true values
    i2: float  # the share of the estimates' spread that chance does not explain
    heterogeneity_p: float  # of Cochran's Q


def random_effects(estimates: Floats, variances: Floats) -> RandomEffects:
    """Summarises two or more estimates, each with its variance.

    τ² is Paule and Mandel's: the weights 1 / (variance + τ²) bring Q down to its k − 1 degrees of
    freedom. The range for a new site is the mean ± t(k − 2) √(τ² + se²), after Higgins, Thompson
    and Spiegelhalter. There τ² is at least the standard error that it would have if it were 0. A
    few sites often hide a smaller one, and the range would then miss up to one new site in six.
    """
    from scipy.optimize import brentq
    from scipy.special import chdtrc, ndtri, stdtrit

    def mean_at(tau2: float) -> float:
        return float(np.average(estimates, weights=1 / (variances + tau2)))

    def q_at(tau2: float) -> float:
        return float(((estimates - mean_at(tau2)) ** 2 / (variances + tau2)).sum())

    freedom, q = len(estimates) - 1, q_at(0)
    tau2 = 0.0
    if q > freedom:
        most = 2 * float(np.var(estimates, ddof=1))  # at which Q is under half its freedom
        tau2 = brentq(lambda tau2: q_at(tau2) - freedom, 0, most, xtol=1e-14 * most)
    value = mean_at(tau2)
    se = math.sqrt(1 / (1 / (variances + tau2)).sum())
    margin = float(ndtri(0.975)) * se
    prediction_low = prediction_high = None
    if freedom > 1:
        least_tau2 = math.sqrt(2 * len(estimates) / freedom / (variances**-2.0).sum())
        reach = float(stdtrit(freedom - 1, 0.975)) * math.sqrt(max(tau2, least_tau2) + se**2)
        prediction_low, prediction_high = value - reach, value + reach
    return RandomEffects(
        value=value,
        se=se,
        low=value - margin,
        high=value + margin,
        prediction_low=prediction_low,
        prediction_high=prediction_high,
        tau2=tau2,
        i2=1 - freedom / max(q, freedom),
        heterogeneity_p=float(chdtrc(freedom, q)),
    )
