"""Metrics with 95% intervals, from sums that add up over sites."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, logistic
from copac.common.fitting.newton import Newton, NewtonParams, Quadratic
from copac.common.fitting.solver import minimize_locally
from copac.common.stats.ranking import from_top

RISK = 0.05  # that an interval misses
Z = 1.959964  # the normal quantile that leaves half of that above it
LARGEST_FLOAT = 1e38  # on the wire
METRICS = (
    "auc",
    "average_precision",
    "log_loss",
    "brier",
    "observed_expected",
    "calibration_slope",
)
QUANTITY_METRICS = ("rmse", "mae")


@dataclass(frozen=True)
class MeasureParams:
    # With fewer rows at the average site, which of two classes is its commoner is mostly luck.
    guessing_rows: int = 20
    # A gain needs so many rows, and half as many events. With fewer, a t interval misleads.
    fewest_compared: int = 10
    # With fewer expected events, their ratio to the observed ones is not given.
    least_expected: float = 1e-3


PARAMS = MeasureParams()


class Totals(NamedTuple):
    """Sums over rows."""

    rows: float = 0
    loss: float = 0  # log loss; for a quantity, squared error
    loss_squares: float = 0
    second_loss: float = 0  # Brier score; for a quantity, absolute error
    second_loss_squares: float = 0
    events: float = 0
    expected: float = 0  # the predicted risk of the event
    wrong: float = 0
    guessed_wrong: float = 0  # by its site's commonest class; or squared error by its site's mean
    compared: float = 0  # rows that met a model of the site's own too
    gain: float = 0  # that model's loss less this one's
    gain_squares: float = 0
    gain_variance: float = 0  # if the labels followed this model's probabilities


def class_figures(totals: Totals, classes: int, sites: int = 1) -> pb.Figures:
    """Returns the error, the log loss and the Brier score.

    The baseline lets each site guess its own commonest class, unless that is mostly luck.
    """
    rows = totals.rows
    largest_brier = 1 if classes == 2 else 2
    guessed_wrong = totals.guessed_wrong
    if classes == 2 and rows < PARAMS.guessing_rows * sites:
        guessed_wrong = min(totals.events, rows - totals.events)
    return pb.Figures(
        rows=round(rows),
        error=round(totals.wrong) / round(rows),
        baseline_error=round(guessed_wrong) / round(rows),
        log_loss=positive_mean(totals.loss, totals.loss_squares, rows),
        brier=positive_mean(totals.second_loss, totals.second_loss_squares, rows, largest_brier),
    )


def quantity_figures(totals: Totals, unit: float, sites: int = 1) -> pb.Figures:
    """Returns the RMSE and the MAE, given the totals of a label that was divided by `unit`."""
    rows = totals.rows
    low, high = rmse_interval(totals.loss, totals.loss_squares, rows, RISK)
    rmse = math.sqrt(totals.loss / rows)
    variance = totals.guessed_wrong / max(rows - sites + 1, 1)  # each further mean fits one row
    return pb.Figures(
        rows=round(rows),
        rmse=pb.Estimate(value=unit * rmse, low=unit * low, high=unit * high),
        mae=positive_mean(unit * totals.second_loss, unit**2 * totals.second_loss_squares, rows),
        baseline_error=unit * math.sqrt(max(variance, 0)),
    )


def positive_mean(
    total: float, squares: float, rows: float, most: float = LARGEST_FLOAT
) -> pb.Estimate:
    """Returns a mean with a t interval on the log scale, which suits a skewed loss."""
    from scipy.special import stdtrit

    mean = max(total, 0) / rows
    if rows < 2 or not mean:
        return pb.Estimate(value=mean)
    error = math.sqrt(max(squares / rows - mean**2, 0) / (rows - 1))
    factor = math.exp(min(stdtrit(rows - 1, 1 - RISK / 2) * error / mean, 50))
    return pb.Estimate(value=mean, low=mean / factor, high=min(mean * factor, most))


def rmse_interval(total: float, squares: float, rows: float, risk: float) -> tuple[float, float]:
    """Returns the chi-squared interval for normal errors, widened if the tails look heavier.

    No interval for an unbounded loss holds for every distribution, so this is no certificate.
    """
    from scipy.special import chdtri

    mean = total / rows
    excess = (squares / mean**2 - rows) / max(rows - 1, 1) / 2 if mean else 1.0
    freedom = rows / max(excess, 1.0)
    low, high = np.sqrt(mean * freedom / chdtri(freedom, [risk / 2, 1 - risk / 2]))
    return float(low), float(high)


def paired_gain(totals: Totals, risk: float, scale: float = 1) -> pb.Estimate | None:
    """Returns the mean gain, with a t interval.

    A sample that happens to lack the few rows with a large gain also understates the variance, so
    that is no less than the model expects.
    """
    from scipy.special import stdtrit

    rows = round(totals.compared)
    if rows < PARAMS.fewest_compared:
        return None
    mean = totals.gain / rows
    variance = max(totals.gain_squares / rows - mean**2, totals.gain_variance / rows, 0)
    margin = stdtrit(rows - 1, 1 - risk / 2) * math.sqrt(variance / (rows - 1))
    ends = scale * np.array([mean - margin, mean, mean + margin])
    low, value, high = ends.clip(-LARGEST_FLOAT, LARGEST_FLOAT)
    return pb.Estimate(value=value, low=low, high=high)


def observed_expected(totals: Totals) -> pb.Estimate | None:
    """Returns events over the sum of the risks, with the interval of Debray et al. (2017)."""
    events, expected = round(totals.events), totals.expected
    if expected < PARAMS.least_expected:
        return None
    if not events:
        return pb.Estimate(value=0, low=0, high=-math.log(RISK / 2) / expected)
    factor = math.exp(Z * math.sqrt(max(1 - events / totals.rows, 0) / events))
    ratio = events / expected
    return pb.Estimate(value=ratio, low=ratio / factor, high=ratio * factor)


def auc(rows: Floats, events: Floats, value: float | None = None) -> pb.Estimate:
    """Returns the AUC, given the rows and the events at each score, in rising order.

    The interval has DeLong's variance, on the logit scale. A known `value` replaces the estimate.
    """
    others = rows - events
    event_count = events.sum()
    other_count = others.sum()
    rarer_count = min(event_count, other_count)
    others_below = (others.cumsum() - others / 2) / other_count
    events_above = (from_top(events) - events / 2) / event_count
    mean = float(events @ others_below / event_count)
    if value is None:
        value = mean
    if not 1e-6 < value < 1 - 1e-6:  # as if each of the rarer class were a trial that never failed
        edge = (RISK / 2) ** (1 / rarer_count)
        if value > 0.5:
            return pb.Estimate(value=1, low=edge, high=1)
        return pb.Estimate(value=0, low=0, high=1 - edge)
    variance = events @ (others_below - mean) ** 2 / event_count / max(event_count - 1, 1)
    variance += others @ (events_above - mean) ** 2 / other_count / max(other_count - 1, 1)
    return logit_interval(value, math.sqrt(variance) / (value * (1 - value)), rarer_count)


def average_precision(rows: Floats, events: Floats, value: float | None = None) -> pb.Estimate:
    """Returns the average precision, with the logit interval of Boyd, Eng and Page (2013).

    The arguments are those of `auc`.
    """
    count = events.sum()
    if value is None:
        value = float(events @ (from_top(events) / from_top(rows)) / count)
    if value > 1 - 1e-6:
        return pb.Estimate(value=1, low=(RISK / 2) ** (1 / count), high=1)
    value = max(value, 1e-9)
    return logit_interval(value, 1 / math.sqrt(count * value * (1 - value)), count)


def logit_interval(value: float, error: float, count: float) -> pb.Estimate:
    """Returns a share with a t interval, given the standard error of its logit."""
    from scipy.special import stdtrit

    margin = stdtrit(max(count - 1, 1), 1 - RISK / 2) * error
    low, high = logistic(math.log(value / (1 - value)) + np.array([-margin, margin]))
    return pb.Estimate(value=value, low=low, high=high)


def calibration_slope(
    scores: Floats, rows: Floats, events: float, event_scores: float
) -> pb.Estimate | None:
    """Returns the slope of a logistic regression on the scores, with Wald's interval.

    Of the labels it needs only the number of events and the sum of their scores. There is none
    where the scores are constant, or separate the classes.
    """
    center = np.average(scores, weights=rows)
    scale = math.sqrt(np.average((scores - center) ** 2, weights=rows))
    if scale < 1e-6:
        return None
    design = np.array([np.ones_like(scores), (scores - center) / scale])
    observed = np.array([events, (event_scores - events * center) / scale])

    def log_loss(weights: Floats) -> Quadratic:
        log_odds = weights @ design
        risks = logistic(log_odds)
        return Quadratic(
            loss=float(rows @ np.logaddexp(0, log_odds) - observed @ weights),
            gradient=design @ (rows * risks) - observed,
            hessian=design * (rows * risks * (1 - risks)) @ design.T,
        )

    start = np.array([math.log(events / (rows.sum() - events)), 0])
    # With no round trip to save, one length of a step is tried at a time.
    fit = Newton(start, order=(0, 1), params=NewtonParams(lengths=(1.0,)))
    minimize_locally(lambda trials: [log_loss(weights) for weights in trials], fit)
    if not fit.converged or fit.aliased:
        return None
    slope = fit.point[1] / scale
    margin = Z * math.sqrt(fit.inverse_hessian[1, 1]) / scale
    return pb.Estimate(value=slope, low=slope - margin, high=slope + margin)


def importance(figures: pb.Figures, rises: Floats, unit: float) -> list[float]:
    """Returns by how much the log loss or the RMSE rises when each column is shuffled.

    `rises` has the number of rows that were shuffled, and then each column's total rise in loss.
    """
    shuffled_rows = rises[0]
    if shuffled_rows < 1:
        return []
    means = rises[1:] / shuffled_rows
    if figures.HasField("rmse"):
        means = np.sqrt((figures.rmse.value**2 + unit**2 * means).clip(0)) - figures.rmse.value
    return list(means)


def describable(rows: float, events: float, least: int) -> bool:
    """Returns whether the events, and the other rows, are each none or no small group."""
    return rows >= least and not any(0 < round(n) < least for n in (events, rows - events))


def shown_parts(whole: tuple[int, int], parts: list[tuple[int, int]], least: int) -> list[bool]:
    """Returns which parts of a whole may be described, each given as its rows and events.

    The whole less the parts shown gives away the rest, so the rest must be no small group either.
    """
    shown = [describable(*part, least) for part in parts]
    for _, place in sorted((part, i) for i, part in enumerate(parts) if shown[i]):
        rows, events = np.array(whole) - np.array(parts)[shown].sum(axis=0)
        if not rows or describable(rows, events, least):
            break
        shown[place] = False
    return shown


def drop_intervals(figures: pb.Figures) -> None:
    """Leaves each metric its value alone."""
    for _, value in figures.ListFields():
        if isinstance(value, pb.Estimate):
            value.ClearField("low")
            value.ClearField("high")
