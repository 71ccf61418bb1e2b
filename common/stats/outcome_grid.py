"""Counts of rows by score, time and event, and the statistics of censored times that they give.

Counts have the shape (scores, times, 2), with the censored rows first and the events second.
Further axes may lead, for many tables at once. `early` is the share of an interval's other rows
that leave before one of its events does: ½ if times are spread over it, and 0 if they are tied.
"""

import math
from dataclasses import dataclass

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Ints
from copac.common.errors import require

MOST_CUTS = 1000  # along either axis
LEAST_AT_RISK = 0.5  # rows; only noise gives fewer where there is an event


@dataclass(frozen=True, eq=False)
class OutcomeGrid:
    """Bins of scores and intervals of time. Each includes its upper cut, and the last has none."""

    score_cuts: Floats
    time_cuts: Floats  # among which are the horizons
    horizons: Floats

    @staticmethod
    def from_wire(wire: pb.OutcomeGrid, horizons: Floats) -> "OutcomeGrid":
        grid = OutcomeGrid(np.array(wire.score_cuts), np.array(wire.time_cuts), horizons)
        for cuts in (grid.score_cuts, grid.time_cuts):
            require(len(cuts) <= MOST_CUTS and (np.diff(cuts) > 0).all(), "cuts do not rise")
        require(np.isin(horizons, grid.time_cuts).all(), "a horizon is no cut")
        return grid

    def to_wire(self) -> pb.OutcomeGrid:
        return pb.OutcomeGrid(
            score_cuts=self.score_cuts.tolist(), time_cuts=self.time_cuts.tolist()
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.score_cuts) + 1, len(self.time_cuts) + 1, 2

    @property
    def horizon_ends(self) -> Ints:
        """How many intervals have ended by each horizon."""
        return self.time_cuts.searchsorted(self.horizons) + 1

    def intervals(self, y: Floats) -> Ints:
        """Returns each row's interval. A row that is censored at a horizon has outlived it."""
        time = y[:, 0]
        outlived = (y[:, 1] == 0) & np.isin(time, self.horizons)
        return np.asarray(self.time_cuts.searchsorted(time) + outlived)

    def places(self, scores: Floats, y: Floats) -> Ints:
        """Returns each row's place in the flattened counts."""
        cell = (self.score_cuts.searchsorted(scores), self.intervals(y), y[:, 1].astype(np.intp))
        return np.asarray(np.ravel_multi_index(cell, self.shape))

    def count(self, scores: Floats, y: Floats) -> Floats:
        counts = np.bincount(self.places(scores, y), minlength=math.prod(self.shape))
        return counts.reshape(self.shape).astype(float)

    def early(self, whole: bool) -> Floats:
        """Returns each interval's `early`, if times are spread evenly over those that it has."""
        if not whole:
            return np.full(len(self.time_cuts) + 1, 0.5)
        values = np.diff(np.floor(self.time_cuts), prepend=0, append=np.inf).clip(1)
        return np.asarray((1 - 1 / values) / 2)


def even_starts(sizes: Array, parts: int, least: float) -> Ints:
    """Returns the first bin of each of so many runs of about equal size, none under `least`."""
    below = np.concatenate([[0], sizes.cumsum()])
    total = below[-1]
    middles = (below[1:] + below[:-1]) / 2
    starts = [0]
    for edge in np.unique(middles.searchsorted(total * np.arange(1, parts) / parts)).tolist():
        if min(below[edge] - below[starts[-1]], total - below[edge]) >= least:
            starts.append(edge)
    return np.array(starts)


def at_risk(by_time: Floats) -> Floats:
    """Returns the rows that enter each interval, given counts whose last axis is the time."""
    return by_time[..., ::-1].cumsum(axis=-1)[..., ::-1]


def ranked_below(by_score: Floats, axis: int) -> Floats:
    """Returns the rows with a lower score than each bin's, and half of those with the same."""
    return np.asarray(by_score.cumsum(axis=axis) - by_score / 2)


def kaplan_meier(by_time: Floats, early: Floats | float) -> tuple[Floats, Floats]:
    """Returns the share with no event after each interval, and the share that one event takes.

    The second is an event's inverse probability of censoring weight, over the number of rows.
    """
    censored, events = by_time[..., 0], by_time[..., 1]
    exposed = (at_risk(censored + events) - early * censored).clip(LEAST_AT_RISK)
    after = (1 - (events / exposed).clip(-1, 1)).cumprod(axis=-1)
    before = np.concatenate([np.ones_like(after[..., :1]), after[..., :-1]], axis=-1)
    return after, before / exposed


def outliving(counts: Floats, early: Floats | float) -> Floats:
    """Returns how many rows are known to outlive an event in each interval."""
    censored, events = counts[..., 0], counts[..., 1]
    return np.asarray(at_risk(censored + events) - early * censored - (1 - early) * events)


def comparable_pairs(by_time: Floats, early: Floats | float) -> Floats:
    """Returns the pairs of an event and a row that outlives it: the denominator of Harrell's C."""
    return np.asarray((by_time[..., 1] * outliving(by_time, early)).sum(axis=-1))


def concordant_pairs(first: Floats, second: Floats, early: Floats | float) -> Floats:
    """Returns the comparable pairs in which the event, of the `first` rows, scores higher."""
    lower = ranked_below(outliving(second, early), axis=-2)
    return np.asarray((first[..., 1] * lower).sum(axis=(-2, -1)))


def ordered_within(counts: Floats, early: Floats) -> Floats:
    """Returns the concordant pairs that are gained, as higher risks fail earlier in an interval.

    `concordant_pairs` takes either order of two events in one interval for as likely. But where
    a score's hazard over the interval is λ, its events come λ/12 of it before the middle.
    """
    censored, events = counts[..., 0], counts[..., 1]
    exposed = at_risk(censored + events) - early * censored - events / 2
    hazards = (events / exposed.clip(LEAST_AT_RISK)).clip(0, 2)
    leads = 2 * early * hazards / 12
    lower = ranked_below(events, axis=-2)
    higher = events.sum(axis=-2, keepdims=True) - lower
    return np.asarray((events * leads * (lower - higher)).sum(axis=(-2, -1)))


def cases(counts: Floats, weights: Floats, end: int) -> Floats:
    """Returns for each score the weighted events in the first so many intervals."""
    return np.asarray((counts[..., :end, 1] * weights[..., None, :end]).sum(axis=-1))


def controls(counts: Floats, end: int) -> Floats:
    """Returns for each score the rows that outlive the first so many intervals."""
    return np.asarray(counts[..., end:, :].sum(axis=(-2, -1)))


def ordered_pairs(cases: Floats, controls: Floats) -> Floats:
    """Returns the pairs in which the case scores higher: the numerator of an AUC."""
    return np.asarray((cases * ranked_below(controls, axis=-1)).sum(axis=-1))
