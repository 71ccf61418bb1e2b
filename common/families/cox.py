"""Cox's proportional hazards, for the time to an event. Each site is a stratum."""

from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from copac.common.arrays import Array, Floats, Ints, group_sums
from copac.common.data.blocks import spans
from copac.common.data.rows import Rows
from copac.common.errors import MalformedError
from copac.common.families.family import Family, LikelihoodPart, register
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

    def likelihood_parts(
        self, rows: Rows, coefficients: Floats, own_intercept: bool
    ) -> Iterator[LikelihoodPart]:
        """Evaluates the partial likelihood, in blocks of rows from the earliest to the latest.

        A block's risks are taken relative to the highest of those that are then at risk.
        """
        scores = rows.by_blocks(
            lambda block: self.with_offset(block, block.x @ coefficients[:, None])[:, 0]
        )
        if not np.isfinite(scores).all():  # they have overflowed
            nothing = np.zeros((rows.width, rows.width))
            yield LikelihoodPart(slice(0), np.inf, 0.0, nothing[:0], nothing, nothing[:0])
            return
        blocks, highest = in_time_order(rows, scores)
        # Each takes a sum from one block's units to the next one's, or back.
        factors = np.exp(np.diff(highest, append=highest[-1:]))

        later = np.zeros((len(blocks), 1 + rows.width))  # the moments of all later blocks' rows
        for i in reversed(range(1, len(blocks))):
            moments = risk_moments(rows[blocks[i]], scores[blocks[i]] - highest[i])
            later[i - 1] = factors[i - 1] * (later[i] + moments.sum(axis=0))
        earlier = np.zeros(1 + rows.width)
        for i, which in enumerate(blocks):
            part, hazard = efron(which, rows[which], scores[which] - highest[i], earlier, later[i])
            earlier = factors[i] * hazard
            yield part

    @classmethod
    def baseline_sentence(cls, site_intercepts: bool, time: str | None) -> str:
        return f"Each site has its own baseline hazard over {time}, and ties are by Efron's method."


def in_time_order(rows: Rows, scores: Floats) -> tuple[list[Ints], Floats]:
    """Cuts rows into blocks by their times. Returns those, and the highest score from each on.

    Tied events stay together, and come before the rows that are censored at their time. A block
    also ends once a far outlier has left, beside whose risk the others would be nothing.
    """
    if not len(rows):
        return [], np.zeros(0)
    time, is_event = rows.y[:, 0], rows.y[:, 1] > 0
    order = np.lexsort((~is_event, time)).astype(np.int32)
    may_start = np.r_[True, (np.diff(time[order]) > 0) | ~is_event[order[1:]]]
    ties = may_start.cumsum(dtype=np.int32)
    highest = np.maximum.accumulate(scores[order[::-1]])[::-1]
    levels = (highest[0] - highest[may_start]) // LARGEST_EXPONENT
    falls = ties.searchsorted(2 + np.flatnonzero(np.diff(levels)))
    starts = np.union1d([span.start for span in spans(len(rows), rows.width, ties)], falls)
    return np.split(order, starts[1:]), highest[starts]


def risk_moments(rows: Rows, scores: Floats) -> Floats:
    """Returns each row's risk, and then its terms times that."""
    risks = np.exp(scores) if rows.weights is None else rows.weights * np.exp(scores)
    return np.column_stack([risks, risks[:, None] * rows.x])


def efron(
    which: Ints, rows: Rows, scores: Floats, earlier: Floats, later: Floats
) -> tuple[LikelihoodPart, Floats]:
    """Evaluates one block's partial likelihood, with Efron's (1977) correction for ties.

    The l-th of d events at one time, from 0, has a risk set in which those d each count as 1 − l/d.
    It has their mean weight. `later` sums the `risk_moments` of later blocks. `earlier` sums the
    hazards of earlier ones, and is returned with this block's added.
    """
    x, time, is_event = rows.x, rows.y[:, 0], rows.y[:, 1] > 0
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights

    # Times are replaced by their ranks.
    distinct, row_times = np.unique(time, return_inverse=True)
    times = len(distinct)
    event_times = row_times[is_event]
    ties = np.bincount(event_times, minlength=times)
    place_in_tie = np.arange(len(event_times)) - event_times.searchsorted(event_times)
    removed = (place_in_tie / ties[event_times])[:, None]  # l/d
    tied_weights = np.bincount(event_times, weights[is_event], times)
    event_weights = (tied_weights[event_times] / ties[event_times])[:, None]

    # Each event's risk set has a total risk, and a mean row.
    moments = risk_moments(rows, scores)
    at_risk = later + group_sums(moments, row_times, times)[::-1].cumsum(axis=0)[::-1]
    tied = group_sums(moments[is_event], event_times, times)
    risk_sets = at_risk[event_times] - removed * tied[event_times]
    totals = risk_sets[:, :1]
    means = risk_sets[:, 1:] / totals

    # Each row has its expected events, and the same sum with each risk set's mean in it.
    hazards = event_weights * np.hstack([1 / totals, means / totals])
    by_time = earlier + group_sums(hazards, event_times, times).cumsum(axis=0)
    cumulative = by_time[row_times]
    cumulative[is_event] -= group_sums(removed * hazards, event_times, times)[event_times]
    expected = moments[:, :1] * cumulative[:, :1]
    expected_means = moments[:, :1] * cumulative[:, 1:]

    tied_means = group_sums(means, event_times, times)[event_times] / ties[event_times, None]
    residuals = np.zeros_like(x)
    residuals[is_event] = weights[is_event, None] * (x[is_event] - tied_means)
    gradients = expected * x - expected_means - residuals
    loss = (event_weights * np.log(totals)).sum() - weights[is_event] @ scores[is_event]
    hessian = x.T @ (expected * x) - means.T @ (event_weights * means)
    return LikelihoodPart(which, float(loss), 0.0, gradients, hessian, residuals), by_time[-1]
