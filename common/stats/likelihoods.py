"""The log-likelihood of one site's rows, with its derivatives, for each family of regression."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from copac.common.arrays import Floats, Ints

LARGEST_SCORE = 300.0  # far beyond any fit, and its exponential can still be added up


@dataclass(frozen=True)
class Cases:
    x: Floats  # of shape (rows, terms)
    y: Floats
    time: Floats  # for Poisson the exposure


class Evaluation(NamedTuple):
    log_likelihood: float  # but for a constant
    pearson: float
    gradients: Floats  # each row's
    information: Floats  # the negative Hessian


@dataclass(frozen=True)
class Glm:
    """A generalised linear model with its canonical link."""

    moments: Callable[[Floats], tuple[Floats, Floats]]  # the mean and the variance, given scores
    log_density: Callable[[Floats, Floats], Floats]  # of labels, given scores
    intercept: Callable[[Floats, Floats], float]  # the best one, given labels and scores

    def __call__(self, cases: Cases, coefficients: Floats, own_intercept: bool) -> Evaluation:
        """Evaluates the likelihood; with its `own_intercept`, the profile likelihood.

        Profiling gives the same estimates and errors as a term for each site, whose derivatives
        would be sums over that site alone.
        """
        x, y = cases.x, cases.y
        scores = x @ coefficients + np.log(cases.time)
        if own_intercept and len(y):
            scores = scores + self.intercept(y, scores)
        mean, variance = self.moments(scores)
        if own_intercept and variance.any():
            x = x - variance @ x / variance.sum()
        pearson = ((y - mean) ** 2 / variance.clip(1e-100)).sum()
        gradients, information = x * (y - mean)[:, None], x.T @ (x * variance[:, None])
        return Evaluation(self.log_density(y, scores).sum(), pearson, gradients, information)


def exp(scores: Floats) -> Floats:
    return np.asarray(np.exp(scores.clip(max=LARGEST_SCORE)))


def logistic_moments(scores: Floats) -> tuple[Floats, Floats]:
    mean = 1 / (1 + exp(-scores))
    return mean, mean / (1 + exp(scores))


def logistic_intercept(y: Floats, scores: Floats) -> float:
    from scipy.optimize import brentq

    if y.min() == y.max():  # the limit, in which the site's rows say nothing of the other terms
        return float((2 * y[0] - 1) * (LARGEST_SCORE + np.abs(scores).max()))
    odds = np.log(y.sum() / (len(y) - y.sum()))
    ends = odds - scores.max() - 1, odds - scores.min() + 1
    return float(brentq(lambda a: (logistic_moments(scores + a)[0] - y).sum(), *ends, xtol=1e-14))


def poisson_intercept(y: Floats, scores: Floats) -> float:
    total = np.log(y.sum()) if y.any() else -LARGEST_SCORE
    return float(total - np.logaddexp.reduce(scores))


def cox(cases: Cases, coefficients: Floats, own_intercept: bool) -> Evaluation:
    """Evaluates the partial likelihood of one stratum, with Efron's (1977) correction for ties.

    The l-th of d events at one time, from 0, has a risk set in which those d each weigh 1 − l/d.
    """
    x, died = cases.x, cases.y > 0
    if not died.any():
        return Evaluation(0.0, 0.0, 0 * x, np.zeros(2 * x.shape[1:]))
    scores = x @ coefficients
    scores = (scores - scores.max()).clip(-2 * LARGEST_SCORE)
    risks = np.exp(scores)
    times, at = np.unique(cases.time, return_inverse=True)

    def by_time(places: Ints, terms: Floats) -> Floats:
        return np.column_stack([np.bincount(places, part, len(times)) for part in terms.T])

    # Each event's risk set: its total risk, and its mean row.
    weighted = np.column_stack([risks, risks[:, None] * x])
    at_risk = by_time(at, weighted)[::-1].cumsum(axis=0)[::-1]
    when, ties = np.sort(at[died]), np.bincount(at[died], minlength=len(times))
    gone = ((np.arange(len(when)) - when.searchsorted(when)) / ties[when])[:, None]
    sets = at_risk[when] - gone * by_time(at[died], weighted[died])[when]
    totals, means = sets[:, :1], sets[:, 1:] / sets[:, :1]

    # Each row's expected events, and the same sum with each risk set's mean in it.
    hazards = np.column_stack([1 / totals, means / totals])
    faced = by_time(when, hazards).cumsum(axis=0)[at]
    faced[died] -= by_time(when, gone * hazards)[at[died]]
    faced *= risks[:, None]
    gradients = faced[:, 1:] - faced[:, :1] * x
    gradients[died] += x[died] - by_time(when, means)[at[died]] / ties[at[died], None]
    information = x.T @ (faced[:, :1] * x) - means.T @ means
    return Evaluation(scores[died].sum() - np.log(totals).sum(), 0.0, gradients, information)


FAMILIES: dict[str, Callable[[Cases, Floats, bool], Evaluation]] = {
    "logistic": Glm(
        logistic_moments,
        lambda y, scores: -np.logaddexp(0, (1 - 2 * y) * scores),
        logistic_intercept,
    ),
    "linear": Glm(
        lambda scores: (scores, np.ones_like(scores)),
        lambda y, scores: -((y - scores) ** 2) / 2,
        lambda y, scores: float(np.mean(y - scores)),
    ),
    "poisson": Glm(
        lambda scores: (exp(scores), exp(scores)),
        lambda y, scores: y * scores - exp(scores),
        poisson_intercept,
    ),
    "cox": cox,
}
BINARY = ("logistic", "cox")  # the families whose label is an event


def has_intercept(family: str | None, site_intercepts: bool) -> bool:
    """Whether the first coefficient is an intercept that all sites share."""
    return family != "cox" and not site_intercepts
