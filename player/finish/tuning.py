"""Moves a model towards a site's own rows, only as far as their evidence warrants.

The change has a normal prior, whose ridge is chosen by marginal likelihood under Laplace's
approximation (MacKay, 1992). That weighs the rows by their curvature: for a rare class, events.
"""

import math
from dataclasses import replace

import numpy as np

from copac.common.arrays import Floats, dense
from copac.common.data.rows import Rows
from copac.common.families.family import Family
from copac.common.fitting.linear import Problem, worth_a_linear_fit
from copac.common.models.model import Forest, Linear, Model, blend

RIDGES = 10 ** np.arange(5, -8.1, -0.25)
ROUNDS = 8  # of choosing the ridge and fitting again, at most
SHARES = np.linspace(0, 1, 11)
ODDS, LEAST_CHANCE = 25.0, 0.15  # against a site's differing, and the chance that is acted on
MIN_EVIDENCE = 1.0  # the log Bayes factor that a move to another model needs


def tune(
    model: Model, rows: Rows, loss: Family, odds: float = ODDS, slopes: bool = True
) -> tuple[Model, float]:
    """Tunes the intercept, then adds a linear correction; also returns the −log evidence.

    Each change has prior `odds` against it, and is weighed by its posterior probability.
    """
    if not len(rows := weighed(rows)):
        return model, 0.0
    scores = model.scores(rows)
    nats = float(loss.negative_log_likelihood(loss.value(rows, scores), rows.count))
    (shift,), gain = adjust(Problem(rows, loss, np.ones((len(rows), 1)), scores), odds)
    if slopes and (isinstance(model, Linear) or worth_a_linear_fit(rows.schema, len(rows))):
        center, scale = local_units(rows)
        design = (rows.design - center if center.any() else rows.design) * (1 / scale)
        change, more = adjust(Problem(rows, loss, design, scores + shift), odds)
        change /= scale[:, None]
        change[-1] -= center @ change
        if more:
            return blend([model, Linear(change)], [1, 1], shift), nats - gain - more
    if gain and isinstance(model, Forest):
        return Forest(model.base + shift, model.trees), nats - gain
    return blend([model], [1], shift) if gain else model, nats - gain


def mix(model: Model, other: Model, share: float, loss: Family) -> Model:
    """Moves a share of the way to another model."""
    if share in (0, 1):
        return other if share else model
    return blend([model, other], [1 - share, share], 0 * loss.constant)


def warranted(
    model: Model,
    other: Model,
    rows: Rows,
    loss: Family,
    least: float = MIN_EVIDENCE,
    whole: bool = False,
) -> float:
    """How far to move to another model, by rows that neither saw; if `whole`, 0 or 1.

    The share has an even prior, and is taken at its posterior mean.
    """
    if not len(rows := weighed(rows)):
        return 0
    here, there = model.scores(rows), other.scores(rows)
    shares = SHARES[[0, -1]] if whole else SHARES
    nats = loss.negative_log_likelihood(
        np.array([loss.value(rows, here + s * (there - here)) for s in shares]), rows.count
    )
    odds = np.exp(nats[1:].min() - nats[1:])
    if nats[0] - nats[1:].min() + np.log(odds.mean()) <= least:
        return 0
    share = float(np.average(shares[1:], weights=odds))
    return 1 if share > SHARES[-3] else share


def weighed(rows: Rows) -> Rows:
    """The rows of the agreed classes, where a subject's rows together count as one."""
    rows = rows[rows.y >= 0] if rows.schema.classes and (rows.y < 0).any() else rows
    if rows.subjects is None or not len(rows):
        return rows
    return replace(rows, weights=np.full(len(rows), rows.count / len(rows)))


def adjust(problem: Problem, odds: float) -> tuple[Floats, float]:
    """The likely change and its log Bayes factor against none; or zeros, if it is too unlikely."""
    least = math.log(max(odds * LEAST_CHANCE, 1))
    loss, count, outputs = problem.loss, problem.rows.count, problem.rows.schema.outputs
    change: Floats = np.zeros((problem.design.shape[1], outputs))
    before, ridge, best = (
        loss.negative_log_likelihood(problem.value(change), count),
        np.inf,
        (change, 0.0),
    )
    for _ in range(ROUNDS):
        gradient, hessian = problem.derivatives(change)
        curvatures, weights = hessian, change
        if hessian.ndim == 2:
            curvatures, axes = np.linalg.eigh(hessian)
            gradient, weights = axes.T @ gradient, axes.T @ change
        curvatures = curvatures.clip(0)[:, None]
        # The least penalised loss at each ridge, from the quadratic model around `change`.
        origin = problem.value(change) + np.vdot(curvatures * weights / 2 - gradient, weights)
        pulls = np.square(curvatures * weights - gradient).sum(axis=1, keepdims=True)
        totals = (origin - (pulls / (curvatures + RIDGES)).sum(axis=0) / 2).clip(0)
        occam = outputs / 2 * np.log1p(curvatures / RIDGES).sum(axis=0)
        gains = before - loss.negative_log_likelihood(totals, count) - occam
        # The model is exact only at the ridge that `change` was fitted with.
        if (gain := gains[ridge == RIDGES].sum()) > max(best[1], least):
            best = change, float(gain)
        if gains.max() <= least / 2 or RIDGES[gains.argmax()] == ridge:
            break
        change = problem.solve(ridge := RIDGES[gains.argmax()], change)
    return best[0] / (1 + odds * math.exp(-best[1])), best[1]


def local_units(rows: Rows) -> tuple[Floats, Floats]:
    """Each feature's center and scale at this site, where the agreed scale may dwarf its spread."""
    center, scale = np.zeros(rows.schema.features), np.ones(rows.schema.features)
    if isinstance(rows.design, np.ndarray):  # a sparse one must keep its zeros
        center[:-1] = rows.design[:, :-1].mean(axis=0)
    for span, text in zip(rows.schema.spans, rows.schema.text, strict=True):
        if not text and np.ptp(values := dense(rows.design[:, span.start : span.start + 1])):
            scale[span.start] = values.std()
    return center, scale
