"""Rank statistics over all sites, from sums that give no row's label away.

A fine histogram of scores by label would give AUC and average precision, and also the label of
anyone whose score is known. So the fine histogram has no labels, events are counted only in a few
groups of its bins, and three more sums over the events make up for the rest.
"""

from bisect import bisect_left, insort
from functools import cached_property
from itertools import pairwise

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Ints, Mask, logistic

REACH = 16.0  # of a score, either way
THRESHOLDS = np.array([0.5, 0.1, 0.2, 0.05, 0.3, 0.02, 0.01, 0.7, 0.9, 0.4, 0.15, 0.005])
FINE_BINS = 800  # about, besides one for each coarse bin
CURVE_POINTS, POINT_ROWS = 10, 20  # at most and at least, on the calibration curve


def logit(risks: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray((np.log(risks) - np.log1p(-risks)).clip(-REACH, REACH))


COARSE = np.unique(np.r_[np.arange(-REACH, REACH + 0.1, 0.5), logit(THRESHOLDS)])


def bins(scores: Floats, edges: Floats) -> Ints:
    return edges[1:-1].searchsorted(scores, "right")


def histogram(scores: Floats, edges: Floats) -> Ints:
    return np.bincount(bins(scores, edges), minlength=len(edges) - 1)


def refine(coarse: Array) -> Floats:
    """Splits each coarse bin by its share of the rows, and of the logarithm of their ranks."""
    rows, above = max(coarse.sum(), 1), coarse[::-1].cumsum()[::-1] - coarse
    shares = (coarse / rows + np.log1p(coarse / (above + 1)) / np.log1p(rows)) / 2
    pieces = 1 + np.floor(FINE_BINS * shares + 1e-6).astype(int)
    parts = (np.linspace(*ends, n, False) for ends, n in zip(pairwise(COARSE), pieces, strict=True))
    return np.concatenate([*parts, COARSE[-1:]])


class Ranking:
    """The rows in each fine bin, and groups of bins that each have `least` rows or more."""

    def __init__(self, edges: Floats, rows: Array, least: int) -> None:
        self.edges, self.rows, self._least = edges, rows.astype(float), least
        self.scores = (edges[1:] + edges[:-1]) / 2
        self._below = np.r_[0, self.rows.cumsum()]  # each edge
        self._total = self._below[-1]
        self._points = int(np.clip(self._total // POINT_ROWS, 1, CURVE_POINTS))

    @cached_property
    def starts(self) -> Ints:
        """Each group's first bin: at round thresholds, deciles, and ranks that double."""
        top = self._total - self._least * 2.0 ** np.arange(6)
        quantiles = self._total * np.arange(1, self._points) / self._points
        near_top, even = (self._below.searchsorted(n, "right") - 1 for n in (top, quantiles))
        kept = [0, len(self.rows)]
        for edge in np.r_[near_top[:1], self._thresholds, near_top[1:], even].clip(1).tolist():
            at = bisect_left(kept, edge)
            if np.diff(self._below[[kept[at - 1], edge, kept[at]]]).min() >= self._least:
                insort(kept, edge)
        return np.array(kept[:-1])

    @cached_property
    def _thresholds(self) -> Ints:
        return self.edges.searchsorted(logit(THRESHOLDS))

    def by_group(self, values: Array) -> Floats:
        return np.add.reduceat(values.astype(float), self.starts)

    def spread(self, values: Floats) -> Floats:
        """Gives each bin its group's value."""
        return np.repeat(values, np.diff(self.starts, append=len(self.rows)))

    def imputed(self, events: Floats) -> Floats:
        """The events to expect in each bin, given those in each group."""
        return np.asarray(self.rows * self.spread(events / self.by_group(self.rows).clip(1)))

    def rank_sums(self, events: Floats, scores: Floats, is_event: Mask) -> Floats:
        """A site's sums over its events of their midranks, their precisions and their scores."""
        own, distinct = (histogram(s, self.edges) for s in (scores, np.unique(scores)))
        # Whether a bin's rows are tied shows in the site's own; or else in those of its other bins.
        mates, equal = (own - 1).clip(0), own - distinct
        tied = np.where(mates, equal / mates.clip(1), equal.sum() / max(mates.sum(), 1))
        midranks = (self._below[:-1] + self.rows / 2) / max(self._total, 1)
        weights = np.array([midranks, self._precisions(events, tied), self.scores])
        return np.asarray(weights @ histogram(scores[is_event], self.edges))

    def _precisions(self, events: Floats, tied: Floats) -> Floats:
        """The precision to credit an event in each bin with, given the events in each group.

        Summed precision has a term 1 / rank for each event, and for each pair of them at the lower
        one's rank. Only pairs within a group are unknown. Each is replaced by its Hájek projection
        onto its two rows, which is unbiased, and exact if one row of the group is unlike the rest.
        """
        rows, mates = self.rows, (self.rows - 1).clip(0)
        inverse = 1 / (from_top(rows) - (1 - tied) * mates / 2).clip(1)
        size, count = self.spread(self.by_group(rows)), self.spread(events)
        lower_rows, lower_terms = (
            v.cumsum() - v - self.spread((v.cumsum() - v)[self.starts])
            for v in (rows, rows * inverse)
        )
        pairs = (size - lower_rows - rows + (1 + tied) * mates) * inverse + lower_terms
        mean = self.spread(self.by_group(rows * pairs)) / size.clip(1) / (size - 1).clip(1)
        part = mean / 2 + (pairs - (size - 1) * mean) / (size - 2).clip(1)
        above = self.spread(from_top(events)) - count
        return np.asarray((above + 1) * inverse + (count - 1) * part)

    def auc(self, events: Floats, midranks: float) -> float:
        """Mann and Whitney's statistic."""
        count = events.sum()
        return float((midranks * self._total - count**2 / 2) / (count * (self._total - count)))

    def tables(self, events: Floats) -> pb.Figures:
        """The calibration curve and the table of thresholds."""
        figures, rows = pb.Figures(), self.by_group(self.rows)
        expected = self.by_group(self.rows * logistic(self.scores))
        points = ((rows.cumsum() - rows / 2) * self._points / self._total).astype(int)
        for point in np.unique(points):
            count, seen, risk = (v[points == point].sum() for v in (rows, events, expected))
            figures.calibration.add(rows=round(count), events=round(seen), predicted=risk / count)
        groups = {start: group for group, start in enumerate(self.starts.tolist())}
        for threshold, edge in sorted(zip(THRESHOLDS, self._thresholds, strict=True)):
            # A threshold within a group would need a count of fewer rows.
            alike = (g for s, g in groups.items() if self._below[s] == self._below[edge])
            if group := next(alike, None):
                flagged, found = round(rows[group:].sum()), round(events[group:].sum())
                figures.thresholds.add(threshold=threshold, rows=flagged, events=found)
        return figures


def from_top(values: Floats) -> Floats:
    """The total of each bin and all above it."""
    return values[::-1].cumsum()[::-1]
