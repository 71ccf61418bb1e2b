"""The figures of several sites' held-out rows together, from masked sums."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import Message

from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import Schema
from copac.common.families import family_of
from copac.common.stats import measures, ranking
from copac.common.stats.measures import Totals

LARGEST_TOTAL = 2.0**36  # of a total that is no count
LOSS_STEP = 2.0**-24  # of the grid that losses travel on
RANK_STEP = 2.0**-10  # of that of ranks, where more digits would only tell more of single rows


@dataclass(frozen=True)
class ImportanceParams:
    """The work that all sites together spend on the columns' permutation importance."""

    max_rows: int = 60_000  # that are predicted
    max_cells: float = 5e7  # in their design matrices
    min_rows_per_column: int = 20  # with fewer, as in a very wide table, it is not measured


IMPORTANCE = ImportanceParams()


class Pool:
    def __init__(
        self, sites: Sites, schema: Schema, has_event: bool, outcomes: Mapping[str, pb.Outcome]
    ) -> None:
        self._sites = sites
        self._site_count = len(outcomes)
        self._columns = len(schema.columns)
        self._has_event = has_event
        self._rows = sum(outcome.held_out_rows for outcome in outcomes.values())
        self._least = max(2, *(outcome.min_group for outcome in outcomes.values()))
        self._scoring = family_of(schema).scoring
        self._unit = self._scoring.unit(outcomes.values())
        self.shuffled = self._shuffled_share(schema)

    def _shuffled_share(self, schema: Schema) -> float:
        """Returns the share of the rows that importance is measured on."""
        rows = min(IMPORTANCE.max_rows, IMPORTANCE.max_cells / schema.features) / self._columns
        if rows < IMPORTANCE.min_rows_per_column:
            return 0
        return min(1, max(rows, 2 * self._site_count) / self._rows)

    async def figures(self, subgroup: str | None = None) -> pb.Figures:
        """Returns the figures of all held-out rows, or of one subgroup's."""
        unit, least = self._unit, self._least
        shuffled = self.shuffled if subgroup is None else 0
        query = pb.SumLosses(subgroup=subgroup, least=least, unit=unit, shuffled=shuffled)
        # The reply has the totals, the rises in loss if asked for, and each group's events.
        totals_end = len(Totals._fields)
        rises_end = totals_end + 1 + self._columns if shuffled else totals_end
        size = rises_end
        pooled = None
        if self._has_event:
            pooled = await self._ranking(subgroup)
            query.fine.extend(whole(pooled.rows))
            size += len(pooled.starts)
        reply = await self._total(query, size, LOSS_STEP)
        sums, rises, events = np.split(reply, [totals_end, rises_end])

        totals = Totals._make(sums.tolist())
        if not -0.5 < totals.events < totals.rows + 0.5 < self._rows + 1:
            return pb.Figures(reason="the sites' masks did not cancel, so their total is noise")
        if not measures.describable(totals.rows, totals.events, least):
            return pb.Figures(reason=f"there are fewer than {least} rows, events or non-events")
        figures = self._scoring.figures(totals, unit, self._site_count)
        figures.MergeFrom(pb.Figures(gain=measures.paired_gain(totals, measures.RISK, unit**2)))
        if shuffled:
            figures.importance.extend(measures.importance(figures, rises, unit))
        if pooled:
            figures.MergeFrom(pb.Figures(observed_expected=measures.observed_expected(totals)))
            figures.MergeFrom(await self._event_figures(subgroup, pooled, events))
        return figures

    async def subgroups(self, names: Sequence[str], overall: pb.Figures) -> list[pb.Figures]:
        """Asks for no subgroup that would single out a few rows, and shows none with few events."""
        counts = await self._counts(pb.CountSubgroups(), len(names))
        asked = measures.shown_parts((overall.rows, 0), [(n, 0) for n in counts], self._least)
        parts = []
        for name, ask in zip(names, asked, strict=True):
            parts.append(await self.figures(name) if ask else pb.Figures())
        sizes = [(part.rows, part.events) for part in parts]
        shown = measures.shown_parts((overall.rows, overall.events), sizes, self._least)
        return [part if show else pb.Figures() for part, show in zip(parts, shown, strict=True)]

    async def _ranking(self, subgroup: str | None) -> ranking.Ranking:
        """Counts the scores in coarse bins, and then in fine ones that suit those counts."""
        coarse = await self._counts(pb.CountScores(subgroup=subgroup), len(ranking.COARSE) - 1)
        edges = ranking.refine(np.array(coarse, float))
        fine = await self._counts(pb.CountScores(subgroup=subgroup, coarse=coarse), len(edges) - 1)
        return ranking.Ranking(edges, np.array(fine), self._least)

    async def _event_figures(
        self, subgroup: str | None, pooled: ranking.Ranking, events: Floats
    ) -> pb.Figures:
        """Returns the tables and the rank statistics, given the events in each group of bins."""
        events = np.array(whole(events), float).clip(0, pooled.by_group(pooled.rows))
        count = events.sum()
        figures = pooled.tables(events)
        figures.events = round(count)
        if not 0 < count < pooled.rows.sum():
            return figures
        query = pb.RankEvents(subgroup=subgroup, events=whole(events))
        midranks, precisions, scores = await self._total(query, 3, RANK_STEP)
        auc = min(max(pooled.auc(events, midranks), 0), 1)
        imputed = pooled.imputed(events)
        ranked = pb.Figures(
            auc=measures.auc(pooled.rows, imputed, auc),
            average_precision=measures.average_precision(pooled.rows, imputed, precisions / count),
            calibration_slope=measures.calibration_slope(pooled.scores, pooled.rows, count, scores),
        )
        figures.MergeFrom(ranked)
        return figures

    async def _counts(self, query: Message, size: int) -> list[int]:
        self._require_all_sites()
        return whole(await self._sites.sum(query, (size,), self._rows, 1, 1))

    async def _total(self, query: Message, size: int, step: float) -> Floats:
        self._require_all_sites()
        bound = LARGEST_TOTAL / self._site_count
        return await self._sites.sum(query, (size,), bound, self._site_count, step)

    def _require_all_sites(self) -> None:
        if len(self._sites) < self._site_count:
            raise SiteLostError


def whole(counts: Floats) -> list[int]:
    return [round(count) for count in counts.clip(0).tolist()]
