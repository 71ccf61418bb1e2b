"""Moves a model towards a site's own rows, only as far as their evidence warrants.

The change has a normal prior, whose ridge is chosen by marginal likelihood under Laplace's
approximation (MacKay, 1992). That weighs the rows by their curvature: for a rare class, events.
"""

from dataclasses import replace

import numpy as np

from copac.common.arrays import Floats
from copac.common.data.rows import Rows
from copac.common.fitting.linear import Problem
from copac.common.losses.loss import Loss
from copac.common.models.model import Forest, Linear, Model

RIDGES = 10 ** np.arange(5, -8.1, -0.25)
ROUNDS = 8  # of choosing the ridge and fitting again, at most
MIN_EVIDENCE = 1.0  # the log Bayes factor that a shared model's change needs


def tune(model: Model, rows: Rows, loss: Loss, least: float = MIN_EVIDENCE) -> tuple[Model, float]:
    """Tunes the intercept, then a linear model's slopes; also returns the −log evidence."""
    rows = rows[rows.y >= 0] if rows.schema.classes else rows
    if not len(rows):
        return model, 0.0
    if rows.subjects is not None:  # a subject's rows together count as one
        rows = replace(rows, weights=np.full(len(rows), rows.count / len(rows)))
    scores = model.scores(rows)
    nats = float(loss.nats(loss.value(rows, scores), rows.count))
    shift, gain = adjust(Problem(rows, loss, np.ones((len(rows), 1)), scores), least)
    if isinstance(model, Forest):
        return Forest(model.base + shift[0], model.trees) if gain else model, nats - gain
    if not isinstance(model, Linear):
        return model, nats
    center, scale = local_units(rows)
    change, more = adjust(
        Problem(rows, loss, (rows.design - center) / scale, scores + shift), least
    )
    change /= scale[:, None]
    change[-1] += shift[0] - center @ change
    return Linear(model.weights + change) if gain + more else model, nats - gain - more


def adjust(problem: Problem, least: float) -> tuple[Floats, float]:
    """The posterior mode and its log Bayes factor against no change; or zeros, under `least`."""
    loss, count, outputs = problem.loss, problem.rows.count, problem.rows.schema.outputs
    change: Floats = np.zeros((problem.design.shape[1], outputs))
    before, ridge, best = loss.nats(problem.value(change), count), np.inf, (change, 0.0)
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
        gains = before - loss.nats(totals, count) - occam
        # The model is exact only at the ridge that `change` was fitted with.
        if (gain := gains[ridge == RIDGES].sum()) > max(best[1], least):
            best = change, float(gain)
        if gains.max() <= least / 2 or RIDGES[gains.argmax()] == ridge:
            break
        change = problem.solve(ridge := RIDGES[gains.argmax()], change)
    return best


def local_units(rows: Rows) -> tuple[Floats, Floats]:
    """Each feature's center and scale at this site, where the agreed scale may dwarf its spread."""
    center, scale = np.append(rows.design[:, :-1].mean(axis=0), 0), np.ones(rows.schema.features)
    for span, text in zip(rows.schema.spans, rows.schema.text, strict=True):
        if not text and np.ptp(values := rows.design[:, span.start]):
            scale[span.start] = values.std()
    return center, scale
