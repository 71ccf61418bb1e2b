"""Metrics with 95% intervals, from sums that add up over sites."""

import math
from typing import NamedTuple

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, logistic
from copac.common.stats.ranking import from_top

RISK, Z = 0.05, 1.959964
METRICS = (
    "auc",
    "average_precision",
    "log_loss",
    "brier",
    "observed_expected",
    "calibration_slope",
)
QUANTITY_METRICS = ("rmse", "mae")
GUESSING_ROWS = 20  # at the average site
FEWEST_COMPARED = 10  # rows; with fewer, or half as many events, a t interval misleads


class Totals(NamedTuple):
    """Sums over rows. A name that ends in 2 is the sum of the squares."""

    rows: float = 0
    loss: float = 0  # log loss; for a quantity, squared error
    loss2: float = 0
    miss: float = 0  # Brier score; for a quantity, absolute error
    miss2: float = 0
    events: float = 0
    expected: float = 0  # the predicted risk of the event
    wrong: float = 0
    guessed_wrong: float = 0  # by its site's commonest class; or squared error by its site's mean
    compared: float = 0  # rows that met a model of the site's own too
    gain: float = 0  # that model's loss less this one's
    gain2: float = 0
    gain_variance: float = 0  # if the labels followed this model's probabilities


def class_figures(totals: Totals, classes: int, sites: int = 1) -> pb.Figures:
    """The baseline lets each site guess its own commonest class, unless that is mostly luck."""
    rows, guessed_wrong = totals.rows, totals.guessed_wrong
    if classes == 2 and rows < GUESSING_ROWS * sites:
        guessed_wrong = min(totals.events, rows - totals.events)
    return pb.Figures(
        rows=round(rows),
        error=round(totals.wrong) / round(rows),
        baseline_error=round(guessed_wrong) / round(rows),
        log_loss=positive_mean(totals.loss, totals.loss2, rows),
        brier=positive_mean(totals.miss, totals.miss2, rows, most=1 if classes == 2 else 2),
    )


def quantity_figures(totals: Totals, unit: float, sites: int = 1) -> pb.Figures:
    rows = totals.rows
    low, high = rmse_interval(totals.loss, totals.loss2, rows, RISK)
    rmse = math.sqrt(totals.loss / rows)
    variance = totals.guessed_wrong / max(rows - sites + 1, 1)  # each further mean fits one row
    return pb.Figures(
        rows=round(rows),
        rmse=pb.Estimate(value=unit * rmse, low=unit * low, high=unit * high),
        mae=positive_mean(unit * totals.miss, unit**2 * totals.miss2, rows),
        baseline_error=unit * math.sqrt(max(variance, 0)),
    )


def positive_mean(total: float, squares: float, rows: float, most: float = 1e38) -> pb.Estimate:
    """A t interval on the log scale, which suits a skewed loss."""
    from scipy.special import stdtrit

    mean = max(total, 0) / rows
    if rows < 2 or not mean:
        return pb.Estimate(value=mean)
    error = math.sqrt(max(squares / rows - mean**2, 0) / (rows - 1))
    factor = math.exp(min(stdtrit(rows - 1, 1 - RISK / 2) * error / mean, 50))
    return pb.Estimate(value=mean, low=mean / factor, high=min(mean * factor, most))


def rmse_interval(total: float, squares: float, rows: float, risk: float) -> tuple[float, float]:
    """The chi-squared interval for normal errors, widened if the tails look heavier.

    No interval for an unbounded loss holds for every distribution, so this is no certificate.
    """
    from scipy.special import chdtri

    mean = total / rows
    excess = (squares / mean**2 - rows) / max(rows - 1, 1) / 2 if mean else 1.0
    freedom = rows / max(excess, 1.0)
    low, high = np.sqrt(mean * freedom / chdtri(freedom, [risk / 2, 1 - risk / 2]))
    return float(low), float(high)


def paired_gain(totals: Totals, risk: float, scale: float = 1) -> pb.Estimate | None:
    """The mean gain, with a t interval.

    A sample that happens to lack the few rows with a large gain also understates the variance, so
    that is no less than the model expects.
    """
    from scipy.special import stdtrit

    if (rows := round(totals.compared)) < FEWEST_COMPARED:
        return None
    mean = totals.gain / rows
    variance = max(totals.gain2 / rows - mean**2, totals.gain_variance / rows, 0)
    margin = stdtrit(rows - 1, 1 - risk / 2) * math.sqrt(variance / (rows - 1))
    low, value, high = np.clip(scale * (mean + margin * np.arange(-1, 2)), -1e38, 1e38)
    return pb.Estimate(value=value, low=low, high=high)


def observed_expected(totals: Totals) -> pb.Estimate | None:
    """Events over the sum of their predicted risks, with the interval of Debray et al. (2017)."""
    events, expected = round(totals.events), totals.expected
    if expected < 1e-3:
        return None
    if not events:
        return pb.Estimate(value=0, low=0, high=-math.log(RISK / 2) / expected)
    factor = math.exp(Z * math.sqrt(max(1 - events / totals.rows, 0) / events))
    ratio = events / expected
    return pb.Estimate(value=ratio, low=ratio / factor, high=ratio * factor)


def auc(rows: Floats, events: Floats, value: float | None = None) -> pb.Estimate:
    """From the rows and events at each score, rising. DeLong's variance, on the logit scale."""
    others = rows - events
    count, rest = events.sum(), others.sum()
    beaten, beating = (others.cumsum() - others / 2) / rest, (from_top(events) - events / 2) / count
    mean = float(events @ beaten / count)
    value = mean if value is None else value
    if not 1e-6 < value < 1 - 1e-6:  # as if each of the rarer class were a trial that never failed
        edge = (RISK / 2) ** (1 / min(count, rest))
        low, high = (edge, 1) if value > 0.5 else (0, 1 - edge)
        return pb.Estimate(value=round(value), low=low, high=high)
    variance = events @ (beaten - mean) ** 2 / count / max(count - 1, 1)
    variance += others @ (beating - mean) ** 2 / rest / max(rest - 1, 1)
    return logit_interval(value, math.sqrt(variance) / (value * (1 - value)), min(count, rest))


def average_precision(rows: Floats, events: Floats, value: float | None = None) -> pb.Estimate:
    """Likewise, with the logit interval of Boyd, Eng and Page (2013)."""
    count = events.sum()
    if value is None:
        value = float(events @ (from_top(events) / from_top(rows)) / count)
    if value > 1 - 1e-6:
        return pb.Estimate(value=1, low=(RISK / 2) ** (1 / count), high=1)
    value = max(value, 1e-9)
    return logit_interval(value, 1 / math.sqrt(count * value * (1 - value)), count)


def logit_interval(value: float, error: float, count: float) -> pb.Estimate:
    from scipy.special import stdtrit

    margin = stdtrit(max(count - 1, 1), 1 - RISK / 2) * error
    low, high = logistic(math.log(value / (1 - value)) + np.array([-margin, margin]))
    return pb.Estimate(value=value, low=low, high=high)


def calibration_slope(
    scores: Floats, rows: Floats, events: float, event_scores: float
) -> pb.Estimate | None:
    """The slope of a logistic regression on the scores, with Wald's interval.

    Of the labels it needs only the number of events and the sum of their scores. There is none
    where the scores are constant, or separate the classes.
    """
    center = np.average(scores, weights=rows)
    scale = math.sqrt(np.average((scores - center) ** 2, weights=rows))
    if scale < 1e-6:
        return None
    design = np.array([np.ones_like(scores), (scores - center) / scale])
    observed = np.array([events, (event_scores - events * center) / scale])
    weights = np.array([math.log(events / (rows.sum() - events)), 0])
    for _ in range(50):
        risks = logistic(weights @ design)
        hessian = design * rows * risks * (1 - risks) @ design.T
        if np.linalg.det(hessian) < 1e-6:
            break
        step = np.linalg.solve(hessian, observed - design @ (rows * risks))
        weights += step / max(1, np.abs(step).max() / 2)
        if np.abs(step).max() < 1e-8:
            slope, margin = weights[1], Z * math.sqrt(np.linalg.inv(hessian)[1, 1])
            low, value, high = (slope + margin * np.arange(-1, 2)) / scale
            return pb.Estimate(value=value, low=low, high=high)
    return None


def importance(figures: pb.Figures, rises: Floats, unit: float) -> list[float]:
    """From the rows shuffled and each column's total rise in loss, the rise in log loss or RMSE."""
    if rises[0] < 1:
        return []
    means = rises[1:] / rises[0]
    if figures.HasField("rmse"):
        means = np.sqrt((figures.rmse.value**2 + unit**2 * means).clip(0)) - figures.rmse.value
    return list(means)


def describable(rows: float, events: float, least: int) -> bool:
    """Whether the events, and the other rows, are each none or no small group."""
    return rows >= least and not any(0 < round(n) < least for n in (events, rows - events))


def shown_parts(whole: tuple[int, int], parts: list[tuple[int, int]], least: int) -> list[bool]:
    """Which parts of a whole may be described, each given as its rows and events.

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
    for _, value in figures.ListFields():
        if isinstance(value, pb.Estimate):
            value.ClearField("low")
            value.ClearField("high")
