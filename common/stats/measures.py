"""Metrics with 95% intervals, from sums that add up over sites.

An interval is first that of exact sums, on the effective number of rows, and is then `widened`
for whatever noise the sums have.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, logistic
from copac.common.data.schema import Schema
from copac.common.fitting.newton import Newton, NewtonParams, Quadratic
from copac.common.fitting.solver import minimize_locally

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


@dataclass(frozen=True)
class ImportanceParams:
    """The work that all sites together spend on the columns' permutation importance."""

    max_rows: int = 60_000  # that are predicted
    max_cells: float = 5e7  # in their design matrices
    min_rows_per_column: int = 20  # with fewer, as in a very wide table, it is not measured


PARAMS = MeasureParams()
IMPORTANCE = ImportanceParams()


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
    subject_rows: float = 0  # each row adds the number of rows that its subject has

    @property
    def design_effect(self) -> float:
        """Kish's factor on a mean's variance, at its worst: if a subject's rows were all alike."""
        return max(self.subject_rows / self.rows, 1)


EXACT = Totals()  # the noise of exact totals


def from_top(values: Floats) -> Floats:
    """Returns the total of each bin and all above it."""
    return values[::-1].cumsum()[::-1]


def widened(
    estimate: pb.Estimate, noise: float, lowest: float = 0, highest: float = LARGEST_FLOAT
) -> pb.Estimate:
    """Adds an independent error of this standard deviation to an interval, within limits.

    Each arm grows in quadrature, as in the MOVER method (Zou and Donner, 2008).
    """
    if not noise or not estimate.HasField("low"):
        return estimate
    value = estimate.value
    return pb.Estimate(
        value=value,
        low=max(value - math.hypot(value - estimate.low, Z * noise), lowest),
        high=min(value + math.hypot(estimate.high - value, Z * noise), highest),
    )


def mean_noise(total: float, total_noise: float, rows: float, rows_noise: float) -> float:
    """Returns the standard deviation that noise in a total and in its rows gives their ratio."""
    return math.hypot(total_noise, rows_noise * total / rows) / rows


def class_figures(
    totals: Totals, classes: int, sites: int = 1, noise: Totals = EXACT
) -> pb.Figures:
    """Returns the error, the log loss and the Brier score.

    An exact baseline lets each site guess its own commonest class, unless that is mostly luck.
    """
    rows = totals.rows
    largest_brier = 1 if classes == 2 else 2
    guessed_wrong = totals.guessed_wrong
    if classes == 2 and noise == EXACT and rows < PARAMS.guessing_rows * sites:
        guessed_wrong = min(totals.events, rows - totals.events)
    worst_guess = 1 - 1 / classes  # the error of guessing the commonest of equal classes
    baseline_error = round(guessed_wrong) / round(rows)
    figures = pb.Figures(
        rows=round(rows),
        error=round(totals.wrong) / round(rows),
        baseline_error=baseline_error if noise == EXACT else min(baseline_error, worst_guess),
        baseline_margin=Z * math.hypot(noise.wrong, noise.guessed_wrong) / rows,
    )
    # A loss is too noisy to give if its margin reaches from a perfect model's to a blind one's.
    if Z * noise.loss / rows <= math.log(classes):
        figures.log_loss.CopyFrom(mean_loss(totals, noise, "loss"))
    if Z * noise.second_loss / rows <= worst_guess * largest_brier / 2:
        figures.brier.CopyFrom(mean_loss(totals, noise, "second_loss", most=largest_brier))
    return figures


def quantity_figures(
    totals: Totals, unit: float, sites: int = 1, noise: Totals = EXACT
) -> pb.Figures:
    """Returns the RMSE and the MAE, given the totals of a label that was divided by `unit`."""
    rows = totals.rows
    mae = mean_loss(totals, noise, "second_loss")
    fitted_means = sites - 1 if noise == EXACT else 0  # each further mean fits one row
    variance = max(totals.guessed_wrong / max(rows - fitted_means, 1), 0)
    variance_noise = mean_noise(totals.guessed_wrong, noise.guessed_wrong, rows, noise.rows)
    lowest_variance = max(variance - Z * variance_noise, 0)
    return pb.Figures(
        rows=round(rows),
        rmse=rmse(totals, unit, RISK, noise),
        mae=pb.Estimate(**{field.name: unit * value for field, value in mae.ListFields()}),
        baseline_error=unit * math.sqrt(variance),
        baseline_margin=unit * (math.sqrt(variance) - math.sqrt(lowest_variance)),
    )


def rmse(totals: Totals, unit: float, risk: float, noise: Totals = EXACT) -> pb.Estimate:
    """Returns the root-mean-square error, with an interval that misses at this `risk`."""
    effect = totals.design_effect
    squares = totals.loss_squares
    low, high = rmse_interval(totals.loss / effect, squares / effect, totals.rows / effect, risk)
    mean = totals.loss / totals.rows
    deviation = mean_noise(totals.loss, noise.loss, totals.rows, noise.rows)
    margin = NormalDist().inv_cdf(1 - risk / 2) * deviation
    lowest = max(mean - math.hypot(mean - low**2, margin), 0)
    highest = mean + math.hypot(high**2 - mean, margin)
    value, low, high = (unit * np.sqrt([mean, lowest, highest])).clip(max=LARGEST_FLOAT)
    return pb.Estimate(value=value, low=low, high=high)


def mean_loss(totals: Totals, noise: Totals, name: str, most: float = LARGEST_FLOAT) -> pb.Estimate:
    """Returns the mean of one of the two losses, by its name in `Totals`."""
    total, effect = getattr(totals, name), totals.design_effect
    # Noise must not hide the spread, so the squares are taken on the high side.
    squares = getattr(totals, f"{name}_squares") + getattr(noise, f"{name}_squares")
    deviation = mean_noise(total, getattr(noise, name), totals.rows, noise.rows)
    if deviation and total < deviation * totals.rows:  # too near 0 for the log scale
        mean = total / totals.rows
        sampling = math.sqrt(squares * effect) / totals.rows
        point = pb.Estimate(value=mean, low=mean, high=mean)
        return widened(point, math.hypot(sampling, deviation), highest=most)
    estimate = positive_mean(total / effect, squares / effect, totals.rows / effect, most)
    return widened(estimate, deviation, highest=most)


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
    variance *= totals.design_effect
    margin = stdtrit(rows - 1, 1 - risk / 2) * math.sqrt(variance / (rows - 1))
    ends = scale * np.array([mean - margin, mean, mean + margin])
    low, value, high = ends.clip(-LARGEST_FLOAT, LARGEST_FLOAT)
    return pb.Estimate(value=value, low=low, high=high)


def observed_expected(
    events: float, expected: float, rows: float, design_effect: float = 1
) -> pb.Estimate | None:
    """Returns events over the sum of the risks, with the interval of Debray et al. (2017)."""
    if expected < PARAMS.least_expected:
        return None
    if events < 0.5:
        return pb.Estimate(value=0, low=0, high=-math.log(RISK / 2) * design_effect / expected)
    factor = math.exp(Z * math.sqrt(design_effect * max(1 - events / rows, 0) / events))
    ratio = events / expected
    return pb.Estimate(value=ratio, low=ratio / factor, high=ratio * factor)


def auc_value(rows: Floats, events: Floats) -> float:
    """Returns Mann and Whitney's statistic, given the rows and events at each rising score."""
    others = rows - events
    return float(events @ (others.cumsum() - others / 2) / (events.sum() * others.sum()))


def average_precision_value(rows: Floats, events: Floats) -> float:
    """Returns the mean, over the events, of the precision at their scores."""
    precisions = (from_top(events) / from_top(rows).clip(1e-9)).clip(0, 1)
    return float(events @ precisions / events.sum())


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
        value = average_precision_value(rows, events)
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
    scores: Floats, rows: Floats, events: float, event_scores: float, noise: float = 0
) -> pb.Estimate | None:
    """Returns the slope of a logistic regression on the scores, with Wald's interval.

    `noise` is that in the counts of events, and of other rows, at each score.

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
    risks = logistic(fit.point @ design)
    influences = fit.inverse_hessian[1] @ design  # of a residual at each score
    noise_variance = noise**2 * (influences**2 @ (risks**2 + (1 - risks) ** 2))
    margin = Z * math.sqrt(fit.inverse_hessian[1, 1] + noise_variance) / scale
    return pb.Estimate(value=slope, low=slope - margin, high=slope + margin)


def shuffled_share(schema: Schema, rows: int, sites: int) -> float:
    """Returns the share of so many rows, at so many sites, that importance is measured on."""
    most = min(IMPORTANCE.max_rows, IMPORTANCE.max_cells / schema.features) / len(schema.columns)
    if most < IMPORTANCE.min_rows_per_column:
        return 0
    return min(1, max(most, 2 * sites) / max(rows, 1))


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


def drop_intervals(figures: pb.Figures) -> None:
    """Leaves each metric its value alone."""
    parts: list[pb.Figures | pb.Horizon] = [figures, *figures.horizons]
    for _, value in (field for part in parts for field in part.ListFields()):
        if isinstance(value, pb.Estimate):
            value.ClearField("low")
            value.ClearField("high")
