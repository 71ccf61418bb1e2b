"""Cox's proportional hazards, for the time to an event. Each site is a stratum."""

from typing import NoReturn

import numpy as np

from copac.common.arrays import Array, Floats, Mask, group_sums
from copac.common.data.rows import Rows
from copac.common.errors import MalformedError
from copac.common.families.family import Family, Likelihood, register
from copac.common.families.links import LARGEST_EXPONENT, LOG

NO_ROW_LOSS = "the partial likelihood ties each row to the others, so no row has a loss of its own"


@register
class Cox(Family):
    """Scores are logarithms of hazard ratios. The outcome's columns are the time and the event.

    It has no `task`, as training needs a loss that is a sum over rows.
    """

    name = "cox"
    link = LOG
    categorical = True
    measure = "hazard ratio"
    options = ("time", "horizon", "positive")
    required_options = ("time",)
    has_intercept = False

    @staticmethod
    def outcome(label: Floats, time: Floats | None) -> Floats:
        if time is None:
            raise MalformedError("a Cox regression has no time")
        return np.column_stack([time, label])

    @staticmethod
    def label_of(y: Floats) -> Floats:
        return y[:, 1]

    @classmethod
    def needs_variation(cls, value: float) -> bool:
        return False  # where every row has the event, their times still differ

    def row_losses(self, y: Array, scores: Floats) -> NoReturn:
        raise TypeError(NO_ROW_LOSS)

    def row_derivatives(self, y: Array, scores: Floats) -> NoReturn:
        raise TypeError(NO_ROW_LOSS)

    def likelihood(self, rows: Rows, coefficients: Floats, own_intercept: bool) -> Likelihood:
        """Evaluates the partial likelihood.

        Risks are taken relative to the highest, beside which a far outlier's would leave the others
        nothing. So they are scaled anew for the times after the last row with a high risk has left.
        """
        time = rows.y[:, 0]
        is_event = self.label_of(rows.y) > 0
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        scores = self.with_offset(rows, rows.x @ coefficients[:, None])[:, 0]
        loss = 0.0
        gradients = np.zeros_like(rows.x)
        residuals = np.zeros_like(rows.x)
        hessian = np.zeros((len(coefficients), len(coefficients)))
        left = np.arange(len(rows))  # the rows that are still at risk
        while is_event[left].any():
            relative = scores[left] - scores[left].max()
            end = time[left][relative > -LARGEST_EXPONENT].max(initial=-np.inf)
            if end == -np.inf:  # the scores have overflowed
                return Likelihood(np.inf, 0.0, gradients, hessian)
            events = is_event[left] & (time[left] <= end)
            if events.any():
                part = efron(rows.x[left], time[left], events, weights[left], relative)
                loss += part.loss
                gradients[left] += part.row_gradients
                assert part.event_residuals is not None
                residuals[left] += part.event_residuals
                hessian += part.hessian
            left = left[time[left] > end]
        return Likelihood(float(loss), 0.0, gradients, hessian, residuals)

    @classmethod
    def baseline_sentence(cls, site_intercepts: bool, time: str | None) -> str:
        return f"Each site has its own baseline hazard over {time}, and ties are by Efron's method."


def efron(x: Floats, time: Floats, is_event: Mask, weights: Floats, scores: Floats) -> Likelihood:
    """Evaluates the partial likelihood of some events, with Efron's (1977) correction for ties.

    The l-th of d events at one time, from 0, has a risk set in which those d each count as 1 − l/d.
    It has their mean weight.
    """
    risks = (weights * np.exp(scores))[:, None]

    # Times are replaced by their ranks, and the events are taken in the order of their times.
    distinct, row_times = np.unique(time, return_inverse=True)
    times = len(distinct)
    tied_times = row_times[is_event]
    event_times = np.sort(tied_times)
    ties = np.bincount(tied_times, minlength=times)
    place_in_tie = np.arange(len(event_times)) - event_times.searchsorted(event_times)
    removed = (place_in_tie / ties[event_times])[:, None]  # l/d
    tied_weights = np.bincount(tied_times, weights[is_event], times)
    event_weights = (tied_weights[event_times] / ties[event_times])[:, None]

    # Each event's risk set has a total risk, and a mean row.
    moments = np.hstack([risks, risks * x])
    at_risk = group_sums(moments, row_times, times)[::-1].cumsum(axis=0)[::-1]
    tied = group_sums(moments[is_event], tied_times, times)
    risk_sets = at_risk[event_times] - removed * tied[event_times]
    totals = risk_sets[:, :1]
    means = risk_sets[:, 1:] / totals

    # Each row has its expected events, and the same sum with each risk set's mean in it.
    hazards = event_weights * np.hstack([1 / totals, means / totals])
    cumulative = group_sums(hazards, event_times, times).cumsum(axis=0)[row_times]
    cumulative[is_event] -= group_sums(removed * hazards, event_times, times)[tied_times]
    expected = risks * cumulative[:, :1]
    expected_means = risks * cumulative[:, 1:]

    tied_means = group_sums(means, event_times, times)[tied_times] / ties[tied_times, None]
    residuals = np.zeros_like(x)
    residuals[is_event] = weights[is_event, None] * (x[is_event] - tied_means)
    gradients = expected * x - expected_means - residuals
    loss = (event_weights * np.log(totals)).sum() - weights[is_event] @ scores[is_event]
    hessian = x.T @ (expected * x) - means.T @ (event_weights * means)
    return Likelihood(float(loss), 0.0, gradients, hessian, residuals)
