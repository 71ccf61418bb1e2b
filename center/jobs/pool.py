"""The figures of several sites' held-out rows together, from masked sums."""

from collections.abc import Mapping, Sequence

import numpy as np
from google.protobuf.message import Message

from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import Schema
from copac.common.stats import measures, ranking
from copac.common.stats.measures import Totals

LARGEST, STEP = 2.0**36, 2.0**-24  # of a total that is no count
RANK_STEP = 2.0**-10  # more digits would only tell more of single rows
SHUFFLED_ROWS, SHUFFLED_CELLS = 60_000, 5e7  # predicted in all, for the columns' importance


class Pool:
    def __init__(
        self, sites: Sites, schema: Schema, has_event: bool, outcomes: Mapping[str, pb.Outcome]
    ) -> None:
        self._sites, self._count, self._schema = sites, len(outcomes), schema
        self._has_event = has_event
        self._rows = sum(outcome.held_out_rows for outcome in outcomes.values())
        self._least = max(2, *(outcome.min_group for outcome in outcomes.values()))
        unit = max(0.01 * schema.wire.label.scale, *(o.rmse for o in outcomes.values()))
        self._unit = 1 if schema.classes else float(np.float32(min(unit, 1e38)))
        rows = min(SHUFFLED_ROWS, SHUFFLED_CELLS / schema.features) / len(schema.columns)
        # The share of the rows that importance is measured on; none of a very wide table.
        self.shuffled = min(1, max(rows, 2 * self._count) / self._rows) if rows >= 20 else 0

    async def figures(self, subgroup: str | None = None) -> pb.Figures:
        schema, unit, least = self._schema, self._unit, self._least
        shuffled = self.shuffled if subgroup is None else 0
        query = pb.SumLosses(subgroup=subgroup, least=least, unit=unit, shuffled=shuffled)
        sizes, pooled = [len(Totals._fields), (1 + len(schema.columns)) * bool(shuffled), 0], None
        if self._has_event:
            coarse = await self._counts(pb.CountScores(subgroup=subgroup), len(ranking.COARSE) - 1)
            edges = ranking.refine(np.array(coarse, float))
            finer = pb.CountScores(subgroup=subgroup, coarse=coarse)
            query.fine.extend(await self._counts(finer, len(edges) - 1))
            pooled = ranking.Ranking(edges, np.array(query.fine), least)
            sizes[-1] = len(pooled.starts)
        sums, rises, events = np.split(await self._total(query, sum(sizes)), np.cumsum(sizes[:-1]))
        totals = Totals(*sums.tolist())
        if not -0.5 < totals.events < totals.rows + 0.5 < self._rows + 1:
            return pb.Figures(reason="the sites' masks did not cancel, so their total is noise")
        if not measures.describable(totals.rows, totals.events, least):
            return pb.Figures(reason=f"there are fewer than {least} rows, events or non-events")
        if schema.classes:
            figures = measures.class_figures(totals, len(schema.classes), self._count)
        else:
            figures = measures.quantity_figures(totals, unit, self._count)
        figures.MergeFrom(pb.Figures(gain=measures.paired_gain(totals, measures.RISK, unit**2)))
        figures.importance.extend(measures.importance(figures, rises, unit) if shuffled else ())
        if pooled:
            events = np.array(whole(events), float).clip(0, pooled.by_group(pooled.rows))
            figures.events = round(events.sum())
            figures.MergeFrom(pb.Figures(observed_expected=measures.observed_expected(totals)))
            figures.MergeFrom(pooled.tables(events))
            if 0 < events.sum() < pooled.rows.sum():
                ranks = await self._total(
                    pb.RankEvents(subgroup=subgroup, events=whole(events)), 3, RANK_STEP
                )
                figures.MergeFrom(ranked(pooled, events, *ranks))
        return figures

    async def subgroups(self, names: Sequence[str], overall: pb.Figures) -> list[pb.Figures]:
        """Asks for no subgroup that would single out a few rows, and shows none with few events."""
        sizes = [(rows, 0) for rows in await self._counts(pb.CountSubgroups(), len(names))]
        asked = measures.shown_parts((overall.rows, 0), sizes, self._least)
        pairs = zip(names, asked, strict=True)
        parts = [await self.figures(name) if ask else pb.Figures() for name, ask in pairs]
        sizes = [(part.rows, part.events) for part in parts]
        shown = measures.shown_parts((overall.rows, overall.events), sizes, self._least)
        return [part if show else pb.Figures() for part, show in zip(parts, shown, strict=True)]

    async def _counts(self, query: Message, size: int) -> list[int]:
        return whole(await self._total(query, size, step=1))

    async def _total(self, query: Message, size: int, step: float = STEP) -> Floats:
        if len(self._sites) < self._count:
            raise SiteLostError
        terms = (self._rows, 1, 1) if step == 1 else (LARGEST / self._count, self._count, step)
        return await self._sites.sum(query, (size,), *terms)


def whole(counts: Floats) -> list[int]:
    return [round(count) for count in counts.clip(0).tolist()]


def ranked(
    pooled: ranking.Ranking, events: Floats, midranks: float, precision: float, scores: float
) -> pb.Figures:
    rows, imputed = pooled.rows, pooled.imputed(events)
    auc, average = pooled.auc(events, midranks), precision / events.sum()
    return pb.Figures(
        auc=measures.auc(rows, imputed, min(max(auc, 0), 1)),
        average_precision=measures.average_precision(rows, imputed, average),
        calibration_slope=measures.calibration_slope(pooled.scores, rows, events.sum(), scores),
    )
