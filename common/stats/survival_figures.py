"""The figures of a model of censored times, from a table of rows by risk, time and event.

The table may have noise. Intervals are by the delta method: the counts vary as Poisson's do, and
by their noise, and each figure's variance is that of its response to such changes.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints, Mask, random_source
from copac.common.stats import suppression
from copac.common.stats.measures import LARGEST_FLOAT, Z
from copac.common.stats.outcome_grid import (
    OutcomeGrid,
    at_risk,
    cases,
    comparable_pairs,
    concordant_pairs,
    controls,
    even_starts,
    kaplan_meier,
    ordered_pairs,
    ordered_within,
)
from copac.common.stats.survival_ranks import TINY, PooledOutcomes, SurvivalMetrics


@dataclass(frozen=True)
class SurvivalFigureParams:
    # With exact sums:
    fine_bins: int = 250  # of scores; and of times, where the rows lie in one place
    groups: int = 20  # of like risk, at most
    fewest_groups: int = 4
    intervals: int = 12  # besides those that the horizons cut
    # At every level:
    point_rows: int = 20  # in a point of a calibration curve, or a Kaplan-Meier curve, at least
    calibration_points: int = 10
    curves: int = 3
    clear_count: float = 2  # standard deviations of noise that a count must pass to be described
    most_c_error: float = 0.2  # under noise, C and AUC are not given beyond this standard error
    # Variances are found from so many random changes of the table, each this much of a typical one.
    changes: int = 200
    change_size: float = 1e-4


PARAMS = SurvivalFigureParams()
TOO_FEW_EVENTS = "there are too few events to rank the rows by"


class Risks(NamedTuple):
    """What is known of the predicted risks. The last axis is the horizon."""

    means: Floats  # in each group
    variance: Floats | float = 0.0  # within the groups
    relative_noise: float = 0.0  # in the mean over all rows


@dataclass(frozen=True, eq=False)
class OutcomeTable:
    """Noised counts are kept as they came, and so unbiased."""

    grid: OutcomeGrid
    counts: Floats
    risks: Risks
    by_score: Floats  # the rows in finer bins of scores, which show how many are truly tied
    whole: bool  # the times are whole numbers
    least: float  # rows that a figure may describe
    noise: float = 0  # the standard deviation in each count
    design_effect: float = 1

    @cached_property
    def _varied(self) -> Floats:
        """The table itself, and after it many that differ from it slightly."""
        deviations = np.sqrt(self.counts.clip(0) * self.design_effect + self.noise**2)
        draws = random_source(0, "survival").normal(size=(1 + PARAMS.changes, *self.counts.shape))
        draws[0] = 0
        return np.asarray(self.counts + PARAMS.change_size * deviations * draws)

    @cached_property
    def _early(self) -> Floats:
        return self.grid.early(self.whole)

    @cached_property
    def _group_rows(self) -> Floats:
        return np.asarray(self.counts.sum(axis=(1, 2)).clip(1))

    def _ungrouped(self, concordance: Floats) -> Floats:
        """Makes up for the pairs within a group, which the table takes for ties.

        Somers' D is about in proportion to the mean difference between two rows' scores. The
        scores are taken to be normal, and each group to have its mean.
        """

        def kept(rows: Floats) -> float:
            shares = rows[rows > 0] / rows[rows > 0].sum()
            normal = NormalDist()
            densities = [
                normal.pdf(normal.inv_cdf(below))
                for below in shares.cumsum()[:-1].clip(TINY, 1 - TINY)
            ]
            return max(float((shares[:-1] + shares[1:]) @ densities), TINY)

        if len(self._group_rows) == 1:
            return concordance
        return 0.5 + (concordance - 0.5) * max(kept(self.by_score) / kept(self._group_rows), 1)

    def _metrics(self) -> SurvivalMetrics:
        """Returns the metrics of each of the `_varied` tables."""
        counts, early = self._varied, self._early
        by_time, rows = counts.sum(axis=1), counts.sum(axis=(2, 3))
        survival, weights = kaplan_meier(by_time, early)
        ends = self.grid.horizon_ends
        aucs, briers = [], []
        for end, risks in zip(ends, self.risks.means.T, strict=True):
            events, others = cases(counts, weights, end), controls(counts, end)
            others = others / others.sum(axis=1, keepdims=True).clip(TINY)
            aucs.append(ordered_pairs(events, others) / events.sum(axis=1).clip(TINY))
            briers.append(events @ (1 - risks) ** 2 + survival[:, end - 1] * (others @ risks**2))
        pairs = comparable_pairs(by_time, early).clip(TINY)
        concordant = concordant_pairs(counts, counts, early) + ordered_within(counts, early)
        observed = 1 - survival[:, ends - 1]
        expected = rows @ self.risks.means / rows.sum(axis=1, keepdims=True)
        return SurvivalMetrics(
            c_index=self._ungrouped(concordant / pairs),
            auc=self._ungrouped(np.column_stack(aucs)),
            # Risks that are right within a group lower its score by their variance.
            brier=np.column_stack(briers) - self.risks.variance,
            observed=observed,
            observed_expected=observed / expected.clip(TINY),
        )

    def _is_clear(self, counts: Floats) -> bool:
        """Tells whether the rows of some cells are no small group, nor mere noise."""
        noise = self.noise * math.sqrt(counts.size)
        return bool(round(counts.sum()) >= max(self.least, PARAMS.clear_count * noise))

    def figures(self, exact: SurvivalMetrics | None = None, curves: bool = True) -> pb.Figures:
        """Returns the metrics, and if wanted the `curves`. Exact values replace the table's."""
        rows, events = self.counts.sum(), self.counts[..., 1].sum()
        figures = pb.Figures(rows=max(round(rows), 1))
        if not self._is_clear(self.counts[..., 1]):
            figures.reason = TOO_FEW_EVENTS
            return figures
        figures.events = min(round(events), figures.rows)
        varied = self._metrics()
        values = exact or SurvivalMetrics._make(each[0] for each in varied)
        errors = SurvivalMetrics._make(map(standard_error, varied))
        is_precise = len(self._group_rows) > 1 and errors.c_index < PARAMS.most_c_error
        ranks = exact is not None or is_precise
        if ranks:
            figures.c_index.CopyFrom(share(values.c_index.item(), errors.c_index.item(), events))
        for h, end in enumerate(self.grid.horizon_ends):
            horizon = figures.horizons.add(time=self.grid.horizons[h])
            if not self._is_clear(self.counts[:, :end, 1]):
                horizon.reason = "too few rows have had the event by then"
                continue
            if not self._is_clear(self.counts[:, end:]):
                horizon.reason = "too few rows were followed for so long"
                continue
            if ranks:
                horizon.auc.CopyFrom(share(values.auc[h], errors.auc[h], events))
            horizon.brier.CopyFrom(share(values.brier[h], errors.brier[h], rows))
            horizon.observed.CopyFrom(share(values.observed[h], errors.observed[h], rows))
            ratio = values.observed_expected[h]
            error = math.hypot(errors.observed_expected[h], ratio * self.risks.relative_noise)
            if 0 < ratio < 1 / math.sqrt(TINY):
                horizon.observed_expected.CopyFrom(on_log_scale(ratio, error))
            if curves:
                horizon.calibration.extend(self._calibration(h, end))
        if curves:
            figures.curves.extend(self._curves())
        return figures

    def _merged(self, parts: int) -> tuple[Ints, Floats, Floats]:
        """Joins the groups into parts. Returns their starts, counts and `_varied` curves."""
        starts = even_starts(self._group_rows, parts, max(PARAMS.point_rows, self.least))
        by_time = np.add.reduceat(self._varied, starts, axis=1)
        return starts, by_time[0], kaplan_meier(by_time, self._early)[0]

    @cached_property
    def _points(self) -> tuple[Ints, Floats, Floats]:
        return self._merged(PARAMS.calibration_points)

    def _calibration(self, horizon: int, end: int) -> list[pb.RiskPoint]:
        """Returns the predicted and the observed risk by a horizon, in groups of like risk."""
        starts, _, survival = self._points
        rows = np.add.reduceat(self._group_rows, starts)
        predicted = np.add.reduceat(self._group_rows * self.risks.means[:, horizon], starts) / rows
        observed = 1 - survival[..., end - 1]
        points = zip(rows, predicted, observed[0], standard_error(observed), strict=True)
        return [
            pb.RiskPoint(rows=round(count), predicted=risk, observed=share(value, error, count))
            for count, risk, value, error in points
        ]

    def _curves(self) -> list[pb.RiskCurve]:
        """Returns the Kaplan-Meier curves of the rows with low, middle and high risks."""
        starts, by_time, survival = self._merged(PARAMS.curves)
        errors = standard_error(survival)
        shown = self._shown_times(by_time)
        curves = []
        for part, rows in enumerate(np.add.reduceat(self._group_rows, starts)):
            curve = pb.RiskCurve(rows=round(rows))
            times = np.flatnonzero(shown[part])
            # Noise can make a curve rise. Its falling hulls, from above and below, are averaged.
            values = survival[0, part, times]
            from_above = np.maximum.accumulate(values[::-1])[::-1]
            values = (np.minimum.accumulate(values) + from_above) / 2
            curve.times.extend(self.grid.time_cuts[times].tolist())
            for value, error in zip(values, errors[part, times], strict=True):
                curve.survival.append(share(value, error, rows))
            curves.append(curve)
        return curves

    def _shown_times(self, by_time: Floats) -> Mask:
        """Returns where each curve has rows enough at risk, and no step of a few events."""
        left = at_risk(by_time.sum(axis=2))[:, 1:]
        cells = 2 * np.arange(left.shape[1], 0, -1) * len(self.counts) / len(by_time)
        fewest = np.maximum(self.least, PARAMS.clear_count * self.noise * np.sqrt(cells))
        wanted: Mask = np.logical_and.accumulate(left >= fewest, axis=1)
        if self.noise:
            return wanted
        with_whole = np.vstack([wanted.any(axis=0), wanted])
        return suppression.shown_times(by_time[..., 1], with_whole, math.ceil(self.least))[1:]


def standard_error(varied: Floats) -> Floats:
    """Returns a figure's standard error, given its value in each of the varied tables."""
    return np.asarray(np.sqrt(np.square(varied[1:] - varied[0]).mean(axis=0)) / PARAMS.change_size)


def share(value: float, error: float, rows: float) -> pb.Estimate:
    """Returns a share with Wilson's interval, for as many trials as would give this error.

    Near 0 or 1 an error says little, so it is no less than that of one of these rows.
    """
    value = min(max(value, 0), 1)
    error = max(error, 1 / max(rows, 2))
    inner = min(max(value, min(error, 0.5)), max(1 - error, 0.5))
    pull = Z**2 * error**2 / (inner * (1 - inner))
    middle = (value + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
    return pb.Estimate(value=value, low=max(middle - margin, 0), high=min(middle + margin, 1))


def on_log_scale(value: float, error: float) -> pb.Estimate:
    factor = math.exp(min(Z * error / value, math.log(LARGEST_FLOAT) / 2))
    return pb.Estimate(value=value, low=value / factor, high=value * factor)


def coarse_grid(fine: OutcomeGrid, by_score: Floats, by_time: Floats, least: int) -> OutcomeGrid:
    """Returns the grid of an exact table: groups of like risk, and intervals of like weight."""
    groups = np.clip(by_score.sum() // PARAMS.point_rows, PARAMS.fewest_groups, PARAMS.groups)
    score_starts = even_starts(by_score, int(groups), least)
    rows, events = by_time.sum(axis=1), by_time[:, 1]
    weights = rows / rows.sum() + events / max(events.sum(), 1)
    time_starts = even_starts(weights, PARAMS.intervals, TINY)
    time_cuts = np.union1d(fine.time_cuts[time_starts[1:] - 1], fine.horizons)
    return OutcomeGrid(fine.score_cuts[score_starts[1:] - 1], time_cuts, fine.horizons)


def exact_figures(
    pooled: PooledOutcomes,
    table: Floats,
    sums: Floats,
    *,
    whole: bool,
    least: int,
    design_effect: float,
    curves: bool = True,
) -> pb.Figures:
    """Returns the figures of exact counts on the coarse grid, and of `PooledOutcomes.sums`."""
    metrics, total_risks = pooled.metrics(sums)
    risks = Risks(total_risks / table.sum(axis=(1, 2)).clip(1)[:, None])
    by_score = pooled.counts.sum(axis=(1, 2))
    fewest = least * design_effect  # rows, for so many subjects
    outcomes = OutcomeTable(pooled.coarse, table, risks, by_score, whole, fewest, 0, design_effect)
    return outcomes.figures(metrics, curves)


def local_outcomes(scores: Floats, y: Floats, horizons: Floats, least: int) -> PooledOutcomes:
    """Counts rows that lie in one place, and so need no stand-in."""

    def cuts(values: Floats) -> Floats:
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) <= PARAMS.fine_bins:
            return distinct
        return np.asarray(distinct[even_starts(counts, PARAMS.fine_bins, 1)[1:] - 1])

    fine = OutcomeGrid(cuts(scores), with_horizons(cuts(y[:, 0]), horizons), horizons)
    counts = fine.count(scores, y)
    coarse = coarse_grid(fine, counts.sum(axis=(1, 2)), counts.sum(axis=0), least)
    return PooledOutcomes(fine, counts, coarse)


def with_horizons(time_cuts: Floats, horizons: Floats) -> Floats:
    """Adds the horizons to fine cuts, and after each an interval for the rows censored at it."""
    return np.unique(np.concatenate([time_cuts, horizons, np.nextafter(horizons, np.inf)]))
