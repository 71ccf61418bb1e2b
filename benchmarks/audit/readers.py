"""Readers that know the training rows' features, and solve for labels or for who trained."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.audit.evidence import Outer, Sums
from copac.common.arrays import Array, Floats
from copac.common.data.rows import Rows
from copac.common.models.model import Model

ITERATIONS, NETWORK_ITERATIONS = 400, 40  # noise ends the solver's progress far sooner
TEMPERS = (1.0, 0.5)  # of the prior, since the model has seen the labels already


def solve(sums: Sequence[Sums], gains: list[Floats], values: list[Floats], prior: Floats) -> Floats:
    """Log-odds of unknowns in {0, 1}: the nearest to the prior, in entropy, that fit the sums.

    Each `matrix @ (gain * unknowns)` is about its `values`. It solves the dual problem.
    """
    blocks, doubt = (
        list(zip((s.matrix for s in sums), gains, strict=True)),
        expit(prior) * expit(-prior),
    )
    ends = np.cumsum([len(some) for some in values])[:-1]
    noise = np.concatenate([np.full(len(s.values), s.noise**2) for s in sums])
    scale = (np.concatenate([m.power(2) @ (g**2 * doubt) for m, g in blocks]) + noise) ** -0.5
    target = np.concatenate(values)

    def odds(weights: Floats) -> Floats:
        parts = zip(np.split(scale * weights, ends), blocks, strict=True)
        return prior + sum((part @ matrix) * gain for part, (matrix, gain) in parts)

    def dual(weights: Floats) -> tuple[float, Floats]:
        found, pulls = odds(weights), scale * weights
        chances = expit(found)
        fitted = np.concatenate([matrix @ (gain * chances) for matrix, gain in blocks])
        value = np.logaddexp(0, found).sum() - target @ pulls + noise @ pulls**2 / 2
        return value, scale * (fitted - target + noise * pulls)

    steps = NETWORK_ITERATIONS if any(isinstance(m, Outer) for m, _ in blocks) else ITERATIONS
    return odds(
        minimize(dual, 0 * target, jac=True, method="L-BFGS-B", options={"maxiter": steps}).x
    )


def site_scores(models: Mapping[str, Model], rows: Rows, sites: Array) -> Floats:
    scores = np.zeros(len(rows))
    for site, model in models.items():
        scores[sites == site] = model.scores(rows[sites == site])[:, 0]
    return scores


def read_labels(sums: Sequence[Sums], labels: Array, prior: Floats) -> float:
    """The share of the training rows' labels that the best of our readers gets wrong."""
    sums = [s for s in sums if (s.parts[0] != s.parts[1]).any()]
    gains = [s.parts[1] - s.parts[0] for s in sums]
    values = [s.values - s.matrix @ s.parts[0] for s in sums]
    guesses = [prior, *(solve(sums, gains, values, t * prior.clip(-8, 8)) for t in TEMPERS)]
    return min(float(((odds > 0) != labels).mean()) for odds in guesses)


def read_members(sums: Sequence[Sums], labels: Array, trained: Array) -> float:
    """Of the rows that trained, the share found while 1% of the others are named falsely."""
    gains = [np.where(labels, s.parts[1], s.parts[0]) for s in sums]
    even = np.full(len(labels), np.log(trained.sum() / (~trained).sum()))
    odds = solve(sums, gains, [s.values for s in sums], even)
    return float((odds[trained] > np.quantile(odds[~trained], 0.99)).mean())
