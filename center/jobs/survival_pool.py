"""The figures of a model of censored times over several sites, from masked sums."""

import math
from dataclasses import dataclass, replace

import numpy as np

from copac.center.jobs.pool import PARAMS as POOL
from copac.center.jobs.pool import RANK_STEP, Pool, PoolTerms, whole
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.data.schema import Schema
from copac.common.protocol.plan import plan
from copac.common.stats import measures
from copac.common.stats.hazard import BaselineHazard
from copac.common.stats.outcome_grid import OutcomeGrid, even_starts
from copac.common.stats.ranking import Ranking
from copac.common.stats.survival_figures import PARAMS as FIGURES
from copac.common.stats.survival_figures import (
    OutcomeTable,
    Risks,
    coarse_grid,
    exact_figures,
    with_horizons,
)
from copac.common.stats.survival_ranks import PooledOutcomes
from copac.common.stats.survival_scoring import LARGEST_OFFSET, OFFSET_SCALE, SurvivalScoring

NOISED_PLAN = plan(sums=[pb.CountScores, pb.CountByRisk])
EXACT_PLAN = plan(NOISED_PLAN, sums=[pb.CountTimes, pb.RankTimes])
TABLE_BOUND = math.hypot(1, OFFSET_SCALE * LARGEST_OFFSET)


@dataclass(frozen=True)
class NoisedTableParams:
    subjects_share: float = 0.1  # of the budget, to see how many rows a subject has
    # The noise in all cells together has at most this share of the variance of the rows.
    noise_share: float = 0.25
    fewest_parts: int = 4  # groups of like risk, or intervals
    most_parts: int = 32


PARAMS = NoisedTableParams()


def pool_for(sites: Sites, schema: Schema, terms: PoolTerms, rates: Floats | None = None) -> Pool:
    """Returns the pool that suits a schema. `rates` are those of the model's own baseline."""
    if schema.survival:
        return SurvivalPool(sites, schema, terms, rates)
    return Pool(sites, schema, terms)


class SurvivalPool(Pool):
    def __init__(
        self, sites: Sites, schema: Schema, terms: PoolTerms, rates: Floats | None
    ) -> None:
        super().__init__(sites, schema, terms)
        self._survival = schema.wire.survival
        self._horizons = np.array(self._survival.horizons)
        baseline = BaselineHazard.of(self._survival)
        self._baseline = baseline if rates is None else replace(baseline, rates=rates)

    async def figures(self, share: float, subgroup: str | None = None) -> pb.Figures:
        if not share:
            return await self._exact_figures(subgroup)
        figures = await self._noised_figures(share, subgroup)
        figures.noised = True
        return figures

    async def _exact_figures(self, subgroup: str | None) -> pb.Figures:
        time_cuts = SurvivalScoring(self._survival).fine_times
        times = self._sum(pb.CountTimes(subgroup=subgroup), (len(time_cuts) + 1, 2), 1, 0)
        ranked = await self._ranking(0, subgroup)
        totals, noise, rises = await self._losses(0, subgroup)
        if reason := self._reason_to_withhold(totals._replace(rows=ranked.rows.sum()), noise):
            return pb.Figures(reason=reason)

        # The fine grid keeps only the cuts that part some rows.
        starts = even_starts(ranked.rows, FIGURES.fine_bins, 1)
        by_score = np.add.reduceat(ranked.rows, starts)
        by_time = await times
        kept = with_horizons(time_cuts[by_time[:-1].any(axis=1)], self._horizons)
        by_time = np.add.reduceat(by_time, np.r_[0, time_cuts.searchsorted(kept) + 1])
        fine = OutcomeGrid(score_cuts(ranked, starts), kept, self._horizons)

        least = self._fewest_rows(0)
        coarse = coarse_grid(fine, by_score, by_time, least)
        count = pb.CountByRisk(subgroup=subgroup, grid=coarse.to_wire())
        table = await self._sum(count, coarse.shape, 1, 0)
        pooled = PooledOutcomes.spread(fine, by_score, by_time, coarse, table)
        query = pb.RankTimes(
            subgroup=subgroup,
            fine=fine.to_wire(),
            by_score=whole(by_score),
            by_time=whole(by_time.ravel()),
            coarse=coarse.to_wire(),
            table=whole(table.ravel()),
        )
        sums = await self._exact_total(query, pooled.size, RANK_STEP)
        effect = totals.design_effect
        figures = exact_figures(
            pooled, table, sums, whole=self._survival.whole, least=least, design_effect=effect
        )
        figures.MergeFrom(pb.Figures(gain=measures.paired_gain(totals, measures.RISK)))
        if len(rises):
            figures.importance.extend(measures.importance(figures, rises, 1))
        return figures

    async def _noised_figures(self, share: float, subgroup: str | None) -> pb.Figures:
        ranked = await self._ranking(share, subgroup)
        table_share = share * (1 - POOL.coarse_share - POOL.fine_share)
        effect = 1.0
        if self._terms.subject_rows > 1:
            totals, _, _ = await self._losses(share * PARAMS.subjects_share, subgroup)
            table_share -= share * PARAMS.subjects_share
            effect = totals.design_effect if totals.rows else effect
        noise, rows = self._noise(TABLE_BOUND, table_share), ranked.rows.sum()

        side = math.sqrt(PARAMS.noise_share * rows * effect / 2) / noise
        parts = int(np.clip(side, PARAMS.fewest_parts, PARAMS.most_parts))
        time_cuts = self._time_cuts(parts)
        least = self._fewest_rows(noise * math.sqrt(len(time_cuts) + 1))
        if rows < least:
            return pb.Figures(reason=f"under noise, figures need about {least:,} held-out rows")
        starts = even_starts(ranked.rows, min(parts, int(rows // least)), least / 2)
        grid = OutcomeGrid(score_cuts(ranked, starts), time_cuts, self._horizons)
        binned = np.add.reduceat(ranked.rows, starts)
        centers = np.add.reduceat(ranked.rows * ranked.scores, starts) / binned
        query = pb.CountByRisk(subgroup=subgroup, grid=grid.to_wire(), centers=centers.tolist())
        cells = math.prod(grid.shape)
        reply = await self._sum(query, (cells + len(starts),), TABLE_BOUND, table_share)
        counts, offsets = reply[:cells].reshape(grid.shape), reply[cells:] / OFFSET_SCALE
        if counts.sum() < least:
            return pb.Figures(reason=f"under noise, figures need about {least:,} held-out rows")

        # A group's bins give the spread of its scores, and its offsets put their mean right.
        sizes = np.diff(starts, append=len(ranked.rows))
        scores = ranked.scores + np.repeat(offsets / binned, sizes)
        bin_risks = self._baseline.risks(scores, self._horizons)
        means = np.add.reduceat(ranked.rows[:, None] * bin_risks, starts) / binned[:, None]
        variance = ranked.rows @ np.square(bin_risks - np.repeat(means, sizes, axis=0)) / rows
        risks = Risks(means, variance, noise / OFFSET_SCALE * math.sqrt(len(starts)) / rows)
        fewest = self._terms.min_group * self._terms.rows_per_subject
        whole_times = self._survival.whole
        return OutcomeTable(
            grid, counts, risks, ranked.rows, whole_times, fewest, noise, effect
        ).figures()

    def _time_cuts(self, parts: int) -> Floats:
        """Returns the horizons, and cuts among the training rows' events and among their times."""

        def thinned(cuts: Floats, wanted: int) -> Floats:
            places = (len(cuts) + 1) * np.arange(1, wanted + 1) // (wanted + 1) - 1
            return np.asarray(cuts[places[places >= 0]])

        of_events = thinned(self._baseline.cuts, parts // 2)
        of_times = thinned(np.array(self._survival.quantiles[:-1]), parts // 2)
        return np.unique(np.concatenate([of_events, of_times, self._horizons]))


def score_cuts(ranked: Ranking, starts: Ints) -> Floats:
    """Returns the cuts under some bins. A `Ranking`'s bin includes its lower edge."""
    return np.asarray(np.nextafter(ranked.edges[starts[1:]], -np.inf))
