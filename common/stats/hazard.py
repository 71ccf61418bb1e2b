"""A baseline hazard that is constant within each of a few intervals of time (Friedman, 1982).

A row's outcome has two columns: its time, and 1 for an event or 0 if it is censored. A row that
lacks either has a negative time, and adds nothing to any sum.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Mask

LEFT_OUT = (-1.0, 0.0)  # the outcome of a row that lacks its time or its event
LARGEST_SCORE = 30.0  # far beyond any fit
MOST_CUTS = 255  # of a baseline, or of a grid of times


@dataclass(frozen=True)
class HazardParams:
    # An event at time 0 has been at risk for this share of the first interval.
    least_exposure: float = 0.02
    # A refit trusts the old level as far as so many events.
    prior_events: float = 1.0
    # Events depart from a baseline if chi-squared is so many standard deviations above its mean.
    clear_departure: float = 2.5


PARAMS = HazardParams()


def has_outcome(y: Floats) -> Mask:
    """Returns which rows have both a time and an event or its absence."""
    return np.asarray(y[:, 0] >= 0)


def hazard_ratios(scores: Floats) -> Floats:
    return np.asarray(np.exp(scores.clip(-LARGEST_SCORE, LARGEST_SCORE), dtype=float))


@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """A row with the score s has the hazard exp(s) times the rate of the interval that it is in."""

    cuts: Floats  # where each interval but the last ends; an interval includes its end
    rates: Floats
    whole: bool  # times are whole numbers, so an event happened during the unit up to its time

    @staticmethod
    def of(wire: pb.Survival) -> "BaselineHazard":
        return BaselineHazard(np.array(wire.cuts), np.array(wire.rates), wire.whole)

    @cached_property
    def _starts(self) -> Floats:
        return np.concatenate([[0], self.cuts])

    @cached_property
    def _cumulative_at_starts(self) -> Floats:
        return np.concatenate([[0], (self.rates[:-1] * np.diff(self._starts)).cumsum()])

    def cumulative(self, times: Floats) -> Floats:
        """Returns the hazard up to each time. The last interval's rate goes on for ever."""
        within = np.interp(times, self._starts, self._cumulative_at_starts)
        return np.asarray(within + self.rates[-1] * (times - self._starts[-1]).clip(0))

    def time_at_risk(self, y: Floats) -> Floats:
        """Returns for how long each row was at risk."""
        time, event = y[:, 0], y[:, 1]
        if self.whole:
            time = time - event / 2
        first_interval = self.cuts[0] if len(self.cuts) else 1 / self.rates[0]
        return np.asarray(np.maximum(time, event * (PARAMS.least_exposure * first_interval)))

    def expected(self, y: Floats, scores: Floats) -> Floats:
        """Returns each row's expected events: its cumulative hazard for as long as it was seen."""
        return np.asarray(hazard_ratios(scores) * self.cumulative(self.time_at_risk(y)))

    def negative_log_likelihoods(self, y: Floats, scores: Floats) -> Floats:
        """Returns each row's, which can be compared between two baselines."""
        rates = self.rates[self.cuts.searchsorted(y[:, 0])]
        return np.asarray(self.expected(y, scores) - y[:, 1] * (scores + np.log(rates)))

    def risks(self, scores: Floats, horizons: Floats) -> Floats:
        """Returns the chance of an event by each horizon, in an array of shape (rows, horizons)."""
        return np.asarray(-np.expm1(-np.outer(hazard_ratios(scores), self.cumulative(horizons))))

    def by_interval(self, y: Floats, scores: Floats) -> Floats:
        """Returns each row's events in each interval, and after those its expected events."""
        is_in = self.cuts.searchsorted(y[:, :1]) == np.arange(len(self.rates))
        widths = np.diff(self._starts, append=np.inf)
        exposures = (self.time_at_risk(y)[:, None] - self._starts).clip(0, widths)
        return np.hstack(
            [is_in * y[:, 1:], hazard_ratios(scores)[:, None] * exposures * self.rates]
        )

    def refitted(self, totals: Floats, noise: float = 0) -> "BaselineHazard":
        """Returns the baseline that suits the totals of `by_interval`, with this noise in each.

        All rates move by the ratio of the events to the expected ones. Each then moves on towards
        its own ratio, as far as the ratios differ by more than chance (empirical Bayes).
        """
        events, expected = totals.reshape(2, -1)
        prior = PARAMS.prior_events + noise * math.sqrt(len(events))
        level = (max(events.sum(), 0) + prior) / (max(expected.sum(), 0) + prior)
        expected = (level * expected).clip(PARAMS.prior_events + noise)
        variances = (expected + 2 * noise**2) / expected**2  # of each ratio
        excesses = events / expected - 1
        spread = (
            max(((excesses**2 / variances).sum() - (len(events) - 1)), 0) / (1 / variances).sum()
        )
        ratios = 1 + excesses * spread / (spread + variances)
        least_ratios = variances / (1 + variances) / 2  # about half an event, so no rate is 0
        return replace(self, rates=self.rates * level * np.maximum(ratios, least_ratios))


def departs(totals: Floats) -> bool:
    """Tells whether the exact totals of `by_interval` show another baseline than theirs."""
    events, expected = totals.reshape(2, -1)
    chi_squared = (np.square(events - expected) / (expected + PARAMS.prior_events)).sum()
    return bool(chi_squared > len(events) + PARAMS.clear_departure * math.sqrt(2 * len(events)))
