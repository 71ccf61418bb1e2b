"""Moves a model towards a site's own rows, only as far as their evidence supports.

The change has a normal prior, whose ridge is chosen by marginal likelihood under Laplace's
approximation (MacKay, 1992). That weighs the rows by their curvature: for a rare class, events.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from copac.common.arrays import Floats, Matrix, dense, random_source, row_squares
from copac.common.data.rows import Rows
from copac.common.families.family import Family
from copac.common.families.quantity import Quantity
from copac.common.fitting.linear import RIDGES, Problem, worth_a_linear_fit
from copac.common.fitting.metrics import SIGNIFICANT
from copac.common.models.model import Forest, Linear, Model, blend

MOST_ROWS = 200_000  # that a site goes on from the shared model with, which bounds its memory


@dataclass(frozen=True)
class TuningParams:
    prior_odds: float = 25.0  # against a site's differing from the shared model
    usual_change: float = 2.0  # the mean of an exponential prior on how far the scores move
    few_events: int = 8  # with fewer, chance alone may make a site's own trees look good


PARAMS = TuningParams()


@dataclass(frozen=True)
class Fitted:
    model: Model
    evidence: float  # the log-likelihood of a site's rows, less what fitting them flatters it by


def tune(
    model: Model, rows: Rows, family: Family, odds: float = PARAMS.prior_odds, slopes: bool = True
) -> Fitted:
    """Tunes the intercept, and then adds a linear correction.

    Each change has prior `odds` against it, and is weighed by its posterior probability.
    """
    rows = counted_rows(rows)
    if not len(rows):
        return Fitted(model, 0.0)
    scores = model.scores(rows)
    evidence = -float(family.negative_log_likelihood(family.value(rows, scores), rows.count))
    intercept = np.ones((len(rows), 1))
    (shift,), shift_gain = likely_change(Problem(rows, family, intercept, scores), odds)
    evidence += shift_gain

    if slopes and (isinstance(model, Linear) or worth_a_linear_fit(rows.schema, len(rows))):
        design, center, scale = in_local_units(rows)
        problem = Problem(rows, family, design, scores + shift)
        change, slope_gain = likely_change(problem, odds)
        if slope_gain:
            change /= scale[:, None]
            change[-1] -= center @ change
            return Fitted(blend([model, Linear(change)], [1, 1], shift), evidence + slope_gain)

    if not shift_gain:
        return Fitted(model, evidence)
    if isinstance(model, Forest):
        return Fitted(Forest(model.base + shift, model.trees), evidence)
    return Fitted(blend([model], [1], shift), evidence)


def is_clearly_better(other: Model, model: Model, rows: Rows, family: Family) -> bool:
    """Tells whether another model beats this one by more than chance, on rows new to both."""
    rows = counted_rows(rows)
    if not len(rows):
        return False
    staying, moving = (family.value(rows, each.scores(rows)) for each in (model, other))
    return is_evidence(staying, moving, rows.count, family)


def is_evidence(before: float, after: float, subjects: int, family: Family) -> bool:
    """Tells whether a total loss on new rows has fallen by more than chance."""
    staying, moving = family.negative_log_likelihood(np.array([before, after]), subjects)
    return bool(staying - moving > SIGNIFICANT)


def effective_events(rows: Rows, family: Family) -> float:
    """Returns the labels' sum of squares, which for a rare event is about the number of events.

    Of a quantity, every subject counts.
    """
    if isinstance(family, Quantity) or not len(rows):
        return rows.count
    residuals = family.residuals(rows.y, np.tile(family.constant, (len(rows), 1)))
    return float(rows.count * residuals.var(axis=0).sum())


def counted_rows(rows: Rows) -> Rows:
    """Returns the rows that have a loss, with weights that add up to the number of subjects.

    Of very many rows, it always returns the same sample.
    """
    if len(rows) > MOST_ROWS:
        drawn = random_source(0, "counted").choice(len(rows), MOST_ROWS, replace=False)
        rows = rows[np.sort(drawn)]
    withheld = rows.withheld
    if withheld.any():
        rows = rows[~withheld]
    if rows.subjects is None or not len(rows):
        return rows
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    return replace(rows, weights=weights * (rows.count / len(rows)))


def likely_change(problem: Problem, odds: float) -> tuple[Floats, float]:
    """Returns the expected change in weights, and its log Bayes factor against none.

    Both are zero if a change is too unlikely.
    """
    least_gain = SIGNIFICANT if odds else 0
    change: Floats = np.zeros((problem.design.shape[1], problem.rows.schema.outputs))
    unchanged = problem.family.negative_log_likelihood(problem.value(change), problem.rows.count)
    best_change = change
    best_gain = 0.0
    tried: list[int] = []  # the places among `RIDGES` of those that `change` has been fitted with
    row_square = float(row_squares(problem.design).mean())
    # A far label can make the Hessian singular in floating point. The best change so far stands.
    with suppress(np.linalg.LinAlgError, ArithmeticError):
        while True:
            gains = log_bayes_factors(problem, change, float(unchanged), row_square)
            # The approximation is good only at the ridge that `change` was fitted with.
            if tried and gains[tried[-1]] > max(best_gain, least_gain):
                best_change = change
                best_gain = float(gains[tried[-1]])
            if gains.max() <= least_gain / 2 or gains.argmax() in tried:
                break
            tried.append(int(gains.argmax()))
            change = problem.solve(RIDGES[tried[-1]], change)
    return best_change / (1 + odds * math.exp(-best_gain)), best_gain


def log_bayes_factors(
    problem: Problem, change: Floats, unchanged: float, row_square: float
) -> Floats:
    """Returns the evidence for a change under each of the `RIDGES`, from a quadratic model.

    The model is of the loss around `change`. `unchanged` is the negative log-likelihood of none,
    and `row_square` is the mean squared length of the design's rows.
    """
    gradient, hessian = problem.derivatives(change)
    curvatures = hessian
    weights = change
    if hessian.ndim == 2:  # in its eigenbasis it is diagonal too
        curvatures, axes = np.linalg.eigh(hessian)
        gradient = axes.T @ gradient
        weights = axes.T @ change
    curvatures = curvatures.clip(0)[:, None]
    loss = problem.value(change)
    loss_at_zero = loss + np.vdot(curvatures * weights / 2 - gradient, weights)
    squared_slopes = np.square(curvatures * weights - gradient).sum(axis=1, keepdims=True)
    falls = (squared_slopes / (curvatures + RIDGES)).sum(axis=0) / 2
    penalised_losses = (loss_at_zero - falls).clip(0)
    changed = problem.family.negative_log_likelihood(penalised_losses, problem.rows.count)
    occam_factors = change.shape[1] / 2 * np.log1p(curvatures / RIDGES).sum(axis=0)
    # A few events can be set apart by chance, and any size of change would then suit them.
    dispersion = problem.family.dispersion(loss / len(problem.rows))
    sizes = np.sqrt(row_square * dispersion / RIDGES)
    return np.asarray(unchanged - changed - occam_factors - sizes / PARAMS.usual_change)


def in_local_units(rows: Rows) -> tuple[Matrix, Floats, Floats]:
    """Returns the design in this site's units, as the agreed scale may dwarf them, and those."""
    design = replace(rows).design  # which no other rows keep, so it may change in place
    center = np.zeros(rows.schema.features)
    scale = np.ones(rows.schema.features)
    for span, text in zip(rows.schema.spans, rows.schema.text, strict=True):
        if text:
            continue
        values = dense(design[:, span.start : span.start + 1])
        if np.ptp(values):
            scale[span.start] = values.std()
    if not isinstance(design, np.ndarray):  # a sparse one must keep its zeros
        return (design * (1 / scale)).tocsr(), center, scale
    center[:-1] = design[:, :-1].mean(axis=0)
    design -= center
    design /= scale
    return design, center, scale
