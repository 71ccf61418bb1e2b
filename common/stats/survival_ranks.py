"""Exact metrics of censored times over all sites, from sums that give no row's outcome away.

Harrell's C and the AUC count pairs of rows, most of which lie at two sites. A fine table of scores
by outcome would give them, and also the outcome of anyone whose score is known. So only a coarse
table is summed, and is spread over the fine margins. Each site then counts the pairs of its own
rows with that stand-in, R. For the true rows F, pairs(F, R) + pairs(R, F) − pairs(R, R) differs
from pairs(F, F) only by pairs(F − R, F − R), which is tiny. This is Hájek's projection.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from copac.common.arrays import Floats, Ints, group_sums
from copac.common.data.blocks import spans
from copac.common.stats.outcome_grid import (
    OutcomeGrid,
    cases,
    comparable_pairs,
    concordant_pairs,
    controls,
    kaplan_meier,
    ordered_pairs,
)

TIED = 0.0  # the `early` of a fine interval
TINY = 1e-12  # stands for an empty denominator, whose figure is never shown


class SurvivalMetrics(NamedTuple):
    """The last axis of each but the first is the horizon."""

    c_index: Floats
    auc: Floats  # cumulative and dynamic, weighted for censoring (Uno et al., 2007)
    brier: Floats  # weighted likewise (Graf et al., 1999)
    observed: Floats  # the risk by Kaplan and Meier's estimate
    observed_expected: Floats


@dataclass(frozen=True, eq=False)
class PooledOutcomes:
    """All sites' rows on a fine grid, or a stand-in with the same margins."""

    fine: OutcomeGrid
    counts: Floats
    coarse: OutcomeGrid  # whose cuts are among the fine ones

    @staticmethod
    def spread(
        fine: OutcomeGrid, by_score: Floats, by_time: Floats, coarse: OutcomeGrid, table: Floats
    ) -> "PooledOutcomes":
        """Spreads each count of a coarse table over its fine bins, as the margins are spread."""
        groups = holding(coarse.score_cuts, fine.score_cuts)
        intervals = holding(coarse.time_cuts, fine.time_cuts)
        score_shares = by_score / np.bincount(groups, by_score)[groups].clip(TINY)
        in_intervals = group_sums(by_time, intervals, coarse.shape[1])
        time_shares = by_time / in_intervals[intervals].clip(TINY)
        counts = (table[:, intervals] * time_shares)[groups] * score_shares[:, None, None]
        return PooledOutcomes(fine, counts, coarse)

    @cached_property
    def _by_time(self) -> Floats:
        return np.asarray(self.counts.sum(axis=0))

    @cached_property
    def _rows(self) -> float:
        return max(float(self._by_time.sum()), TINY)

    @cached_property
    def _curve(self) -> tuple[Floats, Floats]:
        return kaplan_meier(self._by_time, TIED)

    @cached_property
    def _outlived(self) -> Floats:
        """The rows that are known to outlive each horizon."""
        return np.array([self._by_time[end:].sum() for end in self.fine.horizon_ends]).clip(TINY)

    @property
    def size(self) -> int:
        """How many `sums` there are."""
        return 1 + (2 + self.coarse.shape[0]) * len(self.fine.horizons)

    def _pairs(self, first: Floats, second: Floats) -> Floats:
        """Returns the numerators of C and of each AUC, on the scale of a number of rows."""
        _, weights = self._curve
        ordered = [
            ordered_pairs(cases(first, weights, end), controls(second, end))
            for end in self.fine.horizon_ends
        ]
        return np.array([concordant_pairs(first, second, TIED) / self._rows, *ordered])

    def sums(self, scores: Floats, y: Floats, risks: Floats) -> Floats:
        """Returns a site's pairs, its Brier scores, and its risks in each group of scores."""
        own = self.fine.count(scores, y)
        pairs = self._pairs(own, self.counts) + self._pairs(self.counts, own)
        blocks = (self._risk_sums(scores[at], y[at], risks[at]) for at in spans(len(y)))
        return np.concatenate([pairs, np.asarray(sum(blocks))])

    def _risk_sums(self, scores: Floats, y: Floats, risks: Floats) -> Floats:
        survival, weights = self._curve
        ends, intervals = self.fine.horizon_ends, self.fine.intervals(y)
        as_case = (y[:, 1] * weights[intervals])[:, None] * (1 - risks) ** 2
        as_control = survival[ends - 1] / self._outlived * risks**2
        briers = self._rows * np.where(intervals[:, None] < ends, as_case, as_control).sum(axis=0)
        groups = self.coarse.score_cuts.searchsorted(scores)
        by_group = group_sums(risks, groups, self.coarse.shape[0])
        return np.concatenate([briers, by_group.ravel()])

    def metrics(self, sums: Floats) -> tuple[SurvivalMetrics, Floats]:
        """Returns the metrics and each group's total risks, given the total of all `sums`."""
        count = len(self.fine.horizons)
        pairs, briers, risks = np.split(sums, [1 + count, 1 + 2 * count])
        pairs = pairs - self._pairs(self.counts, self.counts)
        risks = risks.reshape(-1, count)
        survival, _ = self._curve
        observed = 1 - survival[self.fine.horizon_ends - 1]
        metrics = SurvivalMetrics(
            c_index=pairs[0] * self._rows / comparable_pairs(self._by_time, TIED).clip(TINY),
            auc=pairs[1:] / (observed * self._outlived).clip(TINY),
            brier=briers / self._rows,
            observed=observed,
            observed_expected=observed * self._rows / risks.sum(axis=0).clip(TINY),
        )
        return metrics, risks


def holding(coarse_cuts: Floats, fine_cuts: Floats) -> Ints:
    """Returns the coarse bin that holds each fine one."""
    return coarse_cuts.searchsorted(np.append(fine_cuts, np.inf))
