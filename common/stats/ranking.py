"""Rank statistics over all sites, from sums that give no row's label away.

A fine histogram of scores by label would give AUC and average precision, and also the label of
anyone whose score is known. So the fine histogram has no labels, events are counted only in a few
groups of its bins. Where sums are exact, three more over the events make up for the rest.
"""

import math
from bisect import bisect_left, insort
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from copac.common.arrays import Array, Floats, Ints, Mask, logistic
from copac.common.stats.measures import from_top

MAX_SCORE = 16.0  # in log-odds, either way
COARSE_WIDTH = 0.5  # of a coarse bin, in log-odds
TERMS_BOUND = math.hypot(1, 0.5)  # on the length of one of `Ranking.row_terms`
# The risks that the table of thresholds may show, the most wanted first.
THRESHOLDS = np.array([0.5, 0.1, 0.2, 0.05, 0.3, 0.02, 0.01, 0.7, 0.9, 0.4, 0.15, 0.005])


@dataclass(frozen=True)
class RankingParams:
    fine_bins: int = 800  # about so many, besides one for each coarse bin
    curve_points: int = 10  # the calibration curve has so many at most
    point_rows: int = 20  # and each has at least so many rows
    top_groups: int = 6  # so many groups at the highest scores, each twice the size of the last
    # Under noise, in standard deviations of it:
    fine_bin_rows: float = 8  # a fine bin has about so many rows
    clear_count: float = 3  # a run of coarse bins counts as empty unless it has more than this
    run_bins: int = 5  # the length of such a run


PARAMS = RankingParams()


def logit(risks: Floats) -> Floats:
    """Returns the scores of these risks: their log-odds, within the range of the bins."""
    with np.errstate(divide="ignore"):
        return np.asarray((np.log(risks) - np.log1p(-risks)).clip(-MAX_SCORE, MAX_SCORE))


# The edges of the coarse bins.
COARSE = np.union1d(np.arange(-MAX_SCORE, MAX_SCORE + 0.1, COARSE_WIDTH), logit(THRESHOLDS))


def histogram(scores: Floats, edges: Floats) -> Ints:
    """Counts the scores between each pair of edges."""
    return np.bincount(bins_of(scores, edges), minlength=len(edges) - 1)


def bins_of(scores: Floats, edges: Floats) -> Ints:
    """Returns each score's bin. The outer bins are open."""
    return np.asarray(edges[1:-1].searchsorted(scores, "right"))


def occupied(coarse: Floats, noise: float) -> Mask:
    """Returns which coarse bins lie in a run that has more rows than noise explains."""
    runs = np.convolve(coarse, np.ones(PARAMS.run_bins), "same")
    return np.asarray(runs > PARAMS.clear_count * noise * math.sqrt(PARAMS.run_bins))


def denoised(counts: Floats, noise: float, possible: Mask) -> list[int]:
    """Returns whole counts, with none where there is likely to be only noise."""
    return [round(count) for count in np.where(possible & (counts > noise), counts, 0).tolist()]


def fine_bins(rows: float, noise: float) -> int:
    """Returns about how many fine bins so many rows can fill, with this noise in each."""
    if not noise:
        return PARAMS.fine_bins
    return min(PARAMS.fine_bins, int(rows / (PARAMS.fine_bin_rows * noise)))


def refine(coarse: Array, bins: int = PARAMS.fine_bins) -> Floats:
    """Returns the edges of the fine bins, given the rows in each coarse one.

    A coarse bin is split by its share of the rows, and of the logarithm of their ranks.
    """
    rows = max(coarse.sum(), 1)
    above = from_top(coarse) - coarse
    shares = (coarse / rows + np.log1p(coarse / (above + 1)) / np.log1p(rows)) / 2
    pieces = 1 + np.floor(bins * shares + 1e-6).astype(int)
    parts = [
        np.linspace(low, high, count, endpoint=False)
        for (low, high), count in zip(pairwise(COARSE), pieces, strict=True)
    ]
    return np.concatenate([*parts, COARSE[-1:]])


class Ranking:
    """The rows in each fine bin, and groups of bins that each have `least` rows or more."""

    def __init__(self, edges: Floats, rows: Array, least: int) -> None:
        self.edges = edges
        self.rows = rows.astype(float)
        self.scores = (edges[1:] + edges[:-1]) / 2
        self.least = least
        self._below = np.r_[0, self.rows.cumsum()]  # the rows below each edge
        self._total = self._below[-1]
        self.points = int(np.clip(self._total // PARAMS.point_rows, 1, PARAMS.curve_points))

    @cached_property
    def starts(self) -> Ints:
        """Each group's first bin: at round thresholds, deciles, and ranks that double."""
        near_top = self._edges_at(self._total - self.least * 2.0 ** np.arange(PARAMS.top_groups))
        deciles = self._edges_at(self._total * np.arange(1, self.points) / self.points)
        wanted = np.concatenate([near_top[:1], self._thresholds, near_top[1:], deciles])
        kept = [0, len(self.rows)]
        for edge in wanted.clip(1).tolist():
            place = bisect_left(kept, edge)
            rows_either_side = np.diff(self._below[[kept[place - 1], edge, kept[place]]])
            if rows_either_side.min() >= self.least:
                insort(kept, edge)
        return np.array(kept[:-1])

    def _edges_at(self, ranks: Floats) -> Ints:
        """Returns the last edge with no more than so many rows below it."""
        return np.asarray(self._below.searchsorted(ranks, "right") - 1)

    @cached_property
    def _thresholds(self) -> Ints:
        return self.edges.searchsorted(logit(THRESHOLDS))

    @cached_property
    def risk_ranges(self) -> tuple[Floats, Floats]:
        """The middle and the width of each group's range of risks."""
        limits = np.r_[0, logistic(self.edges[self.starts[1:]]), 1]
        return (limits[1:] + limits[:-1]) / 2, np.diff(limits)

    def row_terms(self, risks: Floats, is_event: Mask) -> tuple[Ints, Floats]:
        """Returns each row's group, and the three numbers that it adds there.

        They are whether it has no event, whether it has one, and where its risk lies in the
        group's range, from −½ to ½.
        """
        groups = self.starts.searchsorted(bins_of(logit(risks), self.edges), "right") - 1
        middles, widths = self.risk_ranges
        positions = ((risks - middles[groups]) / widths[groups]).clip(-0.5, 0.5)
        return groups, np.column_stack([~is_event, is_event, positions])

    def threshold_groups(self, noised: bool) -> dict[float, int]:
        """Returns the first group at or above each round risk. None is within a group."""
        found = {}
        for threshold, edge in sorted(zip(THRESHOLDS, self._thresholds, strict=True)):
            if noised:  # a bin that seems empty may not be
                groups = np.flatnonzero(self.starts == edge)
            else:
                groups = np.flatnonzero(self._below[self.starts] == self._below[edge])
            if len(groups) and groups[0] > 0:
                found[float(threshold)] = int(groups[0])
        return found

    def by_group(self, values: Array) -> Floats:
        """Adds up the bins' values in each group."""
        return np.add.reduceat(values.astype(float), self.starts)

    def by_bin(self, values: Floats) -> Floats:
        """Gives each bin its group's value."""
        return np.repeat(values, np.diff(self.starts, append=len(self.rows)))

    def imputed(self, events: Floats) -> Floats:
        """Returns the events to expect in each bin, given those in each group."""
        return np.asarray(self.rows * self.by_bin(events / self.by_group(self.rows).clip(1)))

    def rank_sums(self, events: Floats, scores: Floats, is_event: Mask) -> Floats:
        """Returns a site's sums over its events of their midranks, precisions and scores."""
        own = histogram(scores, self.edges)
        neighbours = (own - 1).clip(0)  # that each of the site's rows has in its bin
        repeats = own - histogram(np.unique(scores), self.edges)
        # Whether a bin's rows are tied shows in the site's own; or else in those of its other bins.
        usually_tied = repeats.sum() / max(neighbours.sum(), 1)
        tied = np.where(neighbours, repeats / neighbours.clip(1), usually_tied)
        midranks = (self._below[:-1] + self.rows / 2) / max(self._total, 1)
        weights = np.array([midranks, self._precisions(events, tied), self.scores])
        return np.asarray(weights @ histogram(scores[is_event], self.edges))

    def _precisions(self, events: Floats, tied: Floats) -> Floats:
        """Returns the precision to credit an event in each bin with, given each group's events.

        Summed precision has a term 1 / rank for each event, and for each pair of them at the lower
        one's rank. Only pairs within a group are unknown. Each is replaced by its Hájek projection
        onto its two rows, which is unbiased, and exact if one row of the group is unlike the rest.
        """
        rows = self.rows
        neighbours = (rows - 1).clip(0)
        inverse_rank = 1 / (from_top(rows) - (1 - tied) * neighbours / 2).clip(1)
        group_rows = self.by_bin(self.by_group(rows))
        group_events = self.by_bin(events)
        # A row's pairs in its group count at its own rank, but for those with rows of lower bins.
        higher_rows = group_rows - self._lower_in_group(rows) - rows
        pairs = (higher_rows + (1 + tied) * neighbours) * inverse_rank
        pairs += self._lower_in_group(rows * inverse_rank)
        group_pairs = self.by_bin(self.by_group(rows * pairs))
        mean_pair = group_pairs / group_rows.clip(1) / (group_rows - 1).clip(1)
        excess = (pairs - (group_rows - 1) * mean_pair) / (group_rows - 2).clip(1)
        projection = mean_pair / 2 + excess
        events_above = self.by_bin(from_top(events)) - group_events
        return np.asarray((events_above + 1) * inverse_rank + (group_events - 1) * projection)

    def _lower_in_group(self, values: Floats) -> Floats:
        """Returns for each bin the total of the lower bins in its group."""
        lower = values.cumsum() - values
        return np.asarray(lower - self.by_bin(lower[self.starts]))

    def auc(self, events: Floats, midranks: float) -> float:
        """Returns Mann and Whitney's statistic, given the sum of the events' midranks."""
        count = events.sum()
        return float((midranks * self._total - count**2 / 2) / (count * (self._total - count)))
