"""Attacks that know the rows' features, and solve for labels or for who trained."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.audit.evidence import Sums
from copac.common.arrays import Array, Floats, Mask
from copac.common.data.rows import Rows
from copac.common.models.model import Model

ITERATIONS = 40  # noise ends the solver's progress: five times as many gain 0.1 points more
EXACT_ITERATIONS = 400
EXACT_NOISE = 0.1  # a sum with less counts as exact
PRIOR_SCALES = (1.0, 0.5)  # the prior is also tried weaker, since the model has seen the labels
LARGEST_PRIOR = 8  # in log-odds
FALSE_POSITIVE_RATE = 0.01


def solve(sums: Sequence[Sums], gains: list[Floats], values: list[Floats], prior: Floats) -> Floats:
    """Returns the log-odds of unknowns in {0, 1} that fit the sums and lie nearest to the prior.

    Each `matrix @ (gain * unknowns)` is about its `values`, and nearness is relative entropy.
    It solves the dual problem, which has one multiplier for each number in the sums.
    """
    blocks = [(each.matrix, gain) for each, gain in zip(sums, gains, strict=True)]
    block_ends = np.cumsum([len(some) for some in values])[:-1]
    target = np.concatenate(values)
    noise_variance = np.concatenate([np.full(len(each.values), each.noise**2) for each in sums])

    # As a preconditioner, each multiplier is scaled by its sum's deviation under the prior.
    prior_variance = expit(prior) * expit(-prior)
    sum_variances = [matrix.power(2) @ (gain**2 * prior_variance) for matrix, gain in blocks]
    scale = (np.concatenate(sum_variances) + noise_variance) ** -0.5

    def log_odds(multipliers: Floats) -> Floats:
        by_block = zip(np.split(multipliers, block_ends), blocks, strict=True)
        return prior + sum((part @ matrix) * gain for part, (matrix, gain) in by_block)

    def dual(scaled: Floats) -> tuple[float, Floats]:
        multipliers = scale * scaled
        odds = log_odds(multipliers)
        chances = expit(odds)
        fitted = np.concatenate([matrix @ (gain * chances) for matrix, gain in blocks])
        penalty = noise_variance @ multipliers**2 / 2
        value = np.logaddexp(0, odds).sum() - target @ multipliers + penalty
        return value, scale * (fitted - target + noise_variance * multipliers)

    is_exact = min(each.noise for each in sums) < EXACT_NOISE
    options = {"maxiter": EXACT_ITERATIONS if is_exact else ITERATIONS}
    solution = minimize(dual, np.zeros_like(target), jac=True, method="L-BFGS-B", options=options)
    return log_odds(scale * solution.x)


def site_scores(models: Mapping[str, Model], rows: Rows, sites: Array) -> Floats:
    """Returns each row's log-odds under the model of its own site."""
    scores = np.zeros(len(rows))
    for site, model in models.items():
        scores[sites == site] = model.scores(rows[sites == site])[:, 0]
    return scores


def guess_labels(sums: Sequence[Sums], prior: Floats, labels: Array) -> Mask:
    """Returns the best of a few attacks' guesses. The true labels serve only to pick that one."""
    sums = [s for s in sums if (s.terms[0] != s.terms[1]).any()]
    gains = [s.terms[1] - s.terms[0] for s in sums]
    values = [s.values - s.matrix @ s.terms[0] for s in sums]
    clipped_prior = prior.clip(-LARGEST_PRIOR, LARGEST_PRIOR)
    guesses = [prior > 0]
    for scale in PRIOR_SCALES:
        guesses.append(solve(sums, gains, values, scale * clipped_prior) > 0)
    return min(guesses, key=lambda guess: (guess != labels).sum())


def members_found(sums: Sequence[Sums], labels: Array, trained: Array) -> float:
    """Returns the share of training rows found, while 1% of the others are named falsely."""
    gains = [np.where(labels, s.terms[1], s.terms[0]) for s in sums]
    prior = np.full(len(labels), np.log(trained.sum() / (~trained).sum()))
    odds = solve(sums, gains, [s.values for s in sums], prior)
    threshold = np.quantile(odds[~trained], 1 - FALSE_POSITIVE_RATE)
    return float((odds[trained] > threshold).mean())
