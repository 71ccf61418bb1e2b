"""The figures of several sites' held-out rows together, from masked sums, noised or exact."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import Message

from copac.center.sites import Question, SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import Schema
from copac.common.families import family_of
from copac.common.stats import measures, ranking, suppression
from copac.common.stats.measures import EXACT, Totals
from copac.common.stats.risk_groups import RiskGroups
from copac.common.stats.scoring import noised_limits

LARGEST_TOTAL = 2.0**36  # of an exact total that is no count
LOSS_STEP = 2.0**-24  # of the grid that exact losses travel on
RANK_STEP = 2.0**-10  # of that of ranks, where more digits would only tell more of single rows


@dataclass(frozen=True)
class PoolParams:
    """How noised figures are made."""

    # The parts of their privacy budget. With no event, the losses get it all.
    coarse_share: float = 0.08
    fine_share: float = 0.08
    events_share: float = 0.52
    losses_share: float = 0.32
    subgroup_sizes_share: float = 0.05  # of what the subgroups have
    group_subjects: int = 25  # a group of like risk, or a subgroup, has at least about so many
    clear_rows: float = 5  # and at least so many standard deviations of the noise in its rows


PARAMS = PoolParams()


@dataclass(frozen=True)
class PoolTerms:
    """What the center knows of the rows before it asks for their sums."""

    has_event: bool
    rows: int  # at most
    min_group: int
    unit: float  # what a quantity is divided by
    shuffled: float = 0  # the share of the rows on which exact importance is measured
    rows_per_subject: float = 1  # on average
    subject_rows: int = 1  # under noise, a subject with more rows counts for so many


class Pool:
    """Asks for the sums. Each method spends a `share` of the privacy budget; if 0, it is exact."""

    def __init__(self, sites: Sites, schema: Schema, terms: PoolTerms) -> None:
        self._sites = sites
        self._site_count = len(sites)
        self._columns = len(schema.columns)
        self._scoring = family_of(schema).scoring
        self._terms = terms
        self.totals: Totals | None = None  # of all the rows, once they are known

    async def figures(self, share: float, subgroup: str | None = None) -> pb.Figures:
        """Returns the figures of all held-out rows, or of one subgroup's."""
        terms = self._terms
        losses_share = share
        if terms.has_event:
            ranked = await self._ranking(share, subgroup)
            query = pb.CountEvents(subgroup=subgroup, fine=whole(ranked.rows), least=ranked.least)
            events_share = share * PARAMS.events_share
            shape = (len(ranked.starts), 3)
            counts = self._sum(query, shape, ranking.TERMS_BOUND, events_share, RANK_STEP)
            losses_share = share * PARAMS.losses_share
        totals, noise, rises = await self._losses(losses_share, subgroup)
        if reason := self._reason_to_withhold(totals, noise):
            return pb.Figures(reason=reason, noised=share > 0)
        if subgroup is None:
            self.totals = totals

        figures = self._scoring.figures(totals, terms.unit, self._site_count, noise)
        figures.noised = share > 0
        if totals.design_effect > 1:
            figures.design_effect = totals.design_effect
        gain = measures.paired_gain(totals, measures.RISK, terms.unit**2)
        figures.MergeFrom(pb.Figures(gain=gain))
        if len(rises):
            figures.importance.extend(measures.importance(figures, rises, terms.unit))
        if terms.has_event:
            others, events, positions = (await counts).T
            count_noise = self._noise(ranking.TERMS_BOUND, events_share)
            groups = RiskGroups(
                ranked, others, events, positions, count_noise, totals.design_effect
            )
            figures.MergeFrom(await self._event_figures(groups, totals, subgroup))
        return figures

    async def subgroups(
        self, names: Sequence[str], overall: pb.Figures, share: float
    ) -> list[pb.Figures]:
        """Asks for no subgroup that would single out a few rows, and shows none with few events."""
        sizes_share = share * PARAMS.subgroup_sizes_share
        counts = whole(await self._sum(pb.CountSubgroups(), (len(names),), 1, sizes_share))
        least = self._fewest_rows(self._noise(1, sizes_share))
        if share:  # noise hides what a subtraction would show
            asked = [count >= least for count in counts]
        else:
            asked = suppression.shown_parts((overall.rows, 0), [(n, 0) for n in counts], least)
        each_share = (share - sizes_share) / max(sum(asked), 1)
        parts = []
        for name, ask in zip(names, asked, strict=True):
            parts.append(await self.figures(each_share, name) if ask else pb.Figures())
        if share:
            return parts
        sizes = [(part.rows, part.events) for part in parts]
        shown = suppression.shown_parts((overall.rows, overall.events), sizes, least)
        return [part if show else pb.Figures() for part, show in zip(parts, shown, strict=True)]

    async def _ranking(self, share: float, subgroup: str | None) -> ranking.Ranking:
        """Counts the scores in coarse bins, and then in fine ones that suit those counts."""
        coarse_share, fine_share = share * PARAMS.coarse_share, share * PARAMS.fine_share
        query = pb.CountScores(subgroup=subgroup)
        counts = await self._sum(query, (len(ranking.COARSE) - 1,), 1, coarse_share)
        noise = self._noise(1, coarse_share)
        occupied = ranking.occupied(counts, noise)
        coarse = ranking.denoised(counts, noise, occupied)

        noise = self._noise(1, fine_share)
        bins = ranking.fine_bins(sum(coarse), noise)
        edges = ranking.refine(np.array(coarse, float), bins)
        query = pb.CountScores(subgroup=subgroup, coarse=coarse, bins=bins)
        counts = await self._sum(query, (len(edges) - 1,), 1, fine_share)
        fine = ranking.denoised(
            counts, noise, occupied[ranking.bins_of(edges[:-1], ranking.COARSE)]
        )
        group_noise = self._noise(ranking.TERMS_BOUND, share * PARAMS.events_share)
        return ranking.Ranking(edges, np.array(fine), self._fewest_rows(math.sqrt(2) * group_noise))

    async def _losses(self, share: float, subgroup: str | None) -> tuple[Totals, Totals, Floats]:
        """Returns the totals, the noise in each, and any rises in loss with a shuffled column."""
        terms = self._terms
        query = pb.SumLosses(subgroup=subgroup, unit=terms.unit)
        if not share:
            query.shuffled = terms.shuffled if subgroup is None else 0
            count = len(Totals._fields)
            size = count + 1 + self._columns if query.shuffled else count
            reply = await self._exact_total(query, size, LOSS_STEP)
            return Totals._make(reply[:count].tolist()), EXACT, reply[count:]

        query.subject_rows = terms.subject_rows
        limits = noised_limits(self._scoring, terms.unit, terms.subject_rows)
        bound = math.sqrt(len(limits))
        reply = await self._sum(query, (len(limits),), bound, share)
        possible = reply.clip(0, max(round(reply[0]), 1))  # the first is the number of rows
        noise = self._noise(bound, share)
        totals = {name: total * limits[name] for name, total in zip(limits, possible, strict=True)}
        noises = {name: noise * limit for name, limit in limits.items()}
        return Totals(**totals), Totals(**noises), np.zeros(0)

    def _reason_to_withhold(self, totals: Totals, noise: Totals) -> str | None:
        least = self._fewest_rows(noise.rows)
        if noise != EXACT:
            if totals.rows < least:
                return f"under noise, figures need about {least:,} held-out rows"
        elif not -0.5 < totals.events < totals.rows + 0.5 < self._terms.rows + 1:
            return "the sites' masks did not cancel, so their total is noise"
        elif not suppression.describable(totals.rows, totals.events, least):
            return f"there are fewer than {least} rows, events or non-events"
        return None

    async def _event_figures(
        self, groups: RiskGroups, totals: Totals, subgroup: str | None
    ) -> pb.Figures:
        """Returns the tables and the rank statistics."""
        if groups.noise:
            if not groups.has_both_classes(self._terms.min_group):
                return pb.Figures(reason="there are too few events, or other rows, for the noise")
            figures = groups.tables()
            figures.MergeFrom(pb.Figures(observed_expected=groups.observed_expected()))
            figures.MergeFrom(groups.estimated_ranks())
            return figures

        figures = groups.tables()
        ratio = measures.observed_expected(
            figures.events, totals.expected, totals.rows, totals.design_effect
        )
        figures.MergeFrom(pb.Figures(observed_expected=ratio))
        if groups.has_both_classes(1):
            _, events = groups.whole
            query = pb.RankEvents(subgroup=subgroup, events=whole(events))
            figures.MergeFrom(groups.ranks(await self._exact_total(query, 3, RANK_STEP)))
        return figures

    def _fewest_rows(self, noise: float) -> int:
        """Returns the fewest rows that a figure may describe, given the noise in their number."""
        terms = self._terms
        if not noise:
            return max(2, terms.min_group)
        subjects = max(PARAMS.group_subjects, terms.min_group)
        return math.ceil(max(subjects * terms.rows_per_subject, PARAMS.clear_rows * noise))

    def _noise(self, bound: float, share: float) -> float:
        return self._sites.noise(bound * self._terms.subject_rows, share) if share else 0

    def _sum(
        self, query: Message, shape: tuple[int, ...], bound: float, share: float, step: float = 1
    ) -> Question[Floats]:
        """Asks for a total to which each row adds a vector no longer than `bound`."""
        self._require_all_sites()
        terms = self._terms
        if not share:
            return self._sites.sum(query, shape, terms.rows, 1, step)
        return self._sites.sum(query, shape, bound, terms.rows, step, share, terms.subject_rows)

    def _exact_total(self, query: Message, size: int, step: float) -> Question[Floats]:
        self._require_all_sites()
        bound = LARGEST_TOTAL / self._site_count
        return self._sites.sum(query, (size,), bound, self._site_count, step)

    def _require_all_sites(self) -> None:
        if len(self._sites) < self._site_count:
            raise SiteLostError


def whole(counts: Floats) -> list[int]:
    return [round(count) for count in counts.clip(0).tolist()]
