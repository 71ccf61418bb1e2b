"""The closing figures: masked sums over all sites, and then each site's own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from google.protobuf.message import Message

from copac.center.job import BudgetSpentError
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import Schema, places_in
from copac.common.data.table import Texts
from copac.common.errors import InputError, require
from copac.common.phrases import joined, listed
from copac.common.protocol.plan import plan
from copac.common.settings import Settings
from copac.common.stats import bounds, measures, ranking
from copac.common.stats.measures import Totals

PLAN = plan(sums=(pb.CountScores, pb.SumLosses, pb.RankEvents), each=[pb.Appraise])

FIGURES_BYTES, CLASS_BYTES = 250, 24  # the most that a site's own figures take
TALLY_BYTES, RANKING_BYTES, COLUMN_BYTES = 350, 3600, 8  # about what its part of the sums takes
SUMS_SHARE = 0.15  # of --max-bytes, past which the sums are not worth their bytes
LARGEST, STEP = 2.0**36, 2.0**-24  # of a total that is no count
SHUFFLED_ROWS, SHUFFLED_CELLS = 60_000, 5e7  # predicted in all, for the columns' importance


def event_class(schema: Schema, settings: Settings, shares: Sequence[float]) -> int | None:
    """The place of `--positive`; by default the rarer of two classes, and none of more."""
    classes = schema.classes
    if settings.positive is not None:
        (place,) = places_in(classes, Texts(np.zeros(1, np.int32), (settings.positive,)))
        if place < 0:
            known = f"the classes are {listed(classes)}" if classes else "the label is a quantity"
            raise InputError(f"--positive {settings.positive!r} is no class: {known}")
        return int(place)
    return int(not shares or shares[1] <= shares[0]) if len(classes) == 2 else None


class Closing:
    """Sets its bytes aside when it is made, and `run`s once the sites have their outcomes."""

    def __init__(
        self, sites: Sites, schema: Schema, positive: int | None, overall: bool = True
    ) -> None:
        self._sites, self._schema, self.positive = sites, schema, positive
        self._budget = budget = sites.board.budget
        classes = sum(CLASS_BYTES + len(name.encode()) for name in schema.classes)
        budget.spend(len(sites) * (FIGURES_BYTES + classes))
        ranked = RANKING_BYTES * (positive is not None)
        size = len(sites) * (TALLY_BYTES + ranked + COLUMN_BYTES * len(schema.columns))
        self._overall, self._bytes = overall, size * (overall and size <= SUMS_SHARE * budget.left)
        budget.spend(self._bytes)

    async def run(self, report: pb.Report, subgroups: Sequence[str] = ()) -> None:
        """Adds the figures to a report that has the sites' outcomes."""
        sites, schema = self._sites, self._schema
        outcomes = {site.name: site.outcome for site in report.sites if site.name in sites}
        report.label = schema.wire.label.name
        if self.positive is not None:
            report.positive = schema.classes[self.positive]
        counting = counted_sites(outcomes)
        self._outcomes = [outcomes[site] for site in counting]
        self._rows = sum(outcome.held_out_rows for outcome in self._outcomes)
        posts = {site: pb.Appraise() for site in outcomes}
        if not self._overall:
            pass
        elif not self._bytes:
            report.overall.reason = "--max-bytes left no room for figures over all sites"
        elif not counting:
            report.overall.reason = "no site has held-out rows that may be described"
        elif len(counting) == 1:
            posts[counting[0]] = pb.Appraise(alone=True, shuffled=self._shuffled)
        else:
            if cover := cover_for({site: outcomes[site] for site in counting}):
                posts[cover].cover = True
            await self._pool_all(report, sites.only(counting), subgroups)
        sites.board.close()
        alone = [site for site in posts if posts[site].alone]
        parts = [
            sites.each({site: pb.Appraise(alone=True, subgroup=name)}, pb.Figures)
            for site in alone
            for name in subgroups
        ]
        own = await sites.each(posts, pb.Figures, self._check)
        for site in report.sites:
            if site.name in own:
                site.figures.CopyFrom(own[site.name])
                site.figures.reason = lack(site.outcome, site.figures, posts[site.name].cover)
                if site.name in alone:
                    report.overall.CopyFrom(site.figures)
                    report.subgroups.extend([(await part)[site.name] for part in parts])
        for name, figures in zip(subgroups, report.subgroups, strict=False):
            figures.subgroup = name
        if report.overall.rows and (others := sorted({s.name for s in report.sites} - {*counting})):
            report.notes.append(f"The figures over all sites leave out {joined(others)}.")
        report.skill = skill(report)

    async def _pool_all(self, report: pb.Report, sites: Sites, subgroups: Sequence[str]) -> None:
        self._budget.total += self._bytes
        report.overall.reason = "--max-bytes left no room for figures over all sites"
        with suppress(BudgetSpentError):
            try:
                report.overall.CopyFrom(await self._pool(sites, None))
                report.subgroups.extend([await self._pool(sites, name) for name in subgroups])
            except SiteLostError:  # a second total, without it, would give its part away
                if not report.overall.rows:
                    report.overall.reason = "a site was lost while the figures were added up"

    async def _pool(self, sites: Sites, subgroup: str | None) -> pb.Figures:
        """The figures of all these sites' held-out rows together, or of a subgroup of them."""
        count, columns = len(sites), len(self._schema.columns)

        async def total(query: Message, size: int, counts: bool = False) -> Floats:
            if len(sites) < count:
                raise SiteLostError
            bound, step = (self._rows, 1) if counts else (LARGEST / count, STEP)
            return await sites.sum(query, (size,), bound, 1 if counts else count, step)

        least = max(outcome.min_group for outcome in self._outcomes)
        unit = max([o.rmse for o in self._outcomes] + [1e-3 * self._schema.wire.label.scale])
        unit = 1 if self._schema.classes else float(np.float32(unit))
        shuffled = self._shuffled if subgroup is None else 0
        tally = pb.SumLosses(subgroup=subgroup, least=least, unit=unit, shuffled=shuffled)
        sizes, pooled = [len(Totals._fields), (1 + columns) * bool(shuffled), 0], None
        if self.positive is not None:
            query = pb.CountScores(subgroup=subgroup)
            query.coarse.extend(whole(await total(query, len(ranking.COARSE) - 1, True)))
            edges = ranking.refine(np.array(query.coarse, float))
            tally.fine.extend(whole(await total(query, len(edges) - 1, True)))
            pooled = ranking.Ranking(edges, np.array(tally.fine), least)
            sizes[-1] = len(pooled.starts)
        sums, rises, events = np.split(await total(tally, sum(sizes)), np.cumsum(sizes[:-1]))
        totals = Totals(*sums.clip(-LARGEST, LARGEST).tolist())
        if not measures.describable(totals.rows, totals.label * bool(pooled), max(least, 2)):
            return pb.Figures(reason=f"there are fewer than {least} rows, events or non-events")
        if self._schema.classes:
            figures = measures.class_figures(totals, len(self._schema.classes), count)
        else:
            figures = measures.quantity_figures(totals, unit)
        figures.MergeFrom(pb.Figures(gain=measures.paired_gain(totals, measures.RISK, unit**2)))
        figures.importance.extend(measures.importance(figures, rises, unit) if shuffled else ())
        if pooled:
            events = np.array(whole(events), float).clip(0, pooled.by_group(pooled.rows))
            figures.events = round(events.sum())
            figures.MergeFrom(pb.Figures(observed_expected=measures.observed_expected(totals)))
            figures.MergeFrom(pooled.tables(events))
            if 0 < events.sum() < pooled.rows.sum():
                ranks = await total(pb.RankEvents(subgroup=subgroup, events=whole(events)), 3)
                figures.MergeFrom(ranked(pooled, events, *ranks))
        return figures

    @property
    def _shuffled(self) -> float:
        """The share of the held-out rows that importance is measured on."""
        columns = len(self._schema.columns)
        rows = min(SHUFFLED_ROWS / columns, SHUFFLED_CELLS / columns / self._schema.features)
        return min(1, max(rows, 2 * len(self._outcomes)) / self._rows) if rows >= 20 else 0

    def _check(self, site: str, figures: pb.Figures) -> None:
        sizes = len(figures.importance) in (0, len(self._schema.columns))
        parts: list[pb.CalibrationPoint | pb.Flagged] = [*figures.calibration, *figures.thresholds]
        require(sizes and all(0 <= p.events <= p.rows > 0 for p in parts), "wrong figures")


def whole(counts: Floats) -> list[int]:
    return [round(count) for count in counts.clip(0).tolist()]


def ranked(
    pooled: ranking.Ranking, events: Floats, midranks: float, precision: float, scores: float
) -> pb.Figures:
    rows, imputed = pooled.rows, pooled.imputed(events)
    auc, average = pooled.auc(events, midranks), pooled.average_precision(events, precision)
    return pb.Figures(
        auc=measures.auc(rows, imputed, min(max(auc, 0), 1)),
        average_precision=measures.average_precision(rows, imputed, average),
        calibration_slope=measures.calibration_slope(pooled.scores, rows, events.sum(), scores),
    )


def counted_sites(outcomes: Mapping[str, pb.Outcome]) -> list[str]:
    """The sites whose rows are added up: the tiny ones only if together they are no small group."""
    holding = {site: outcome for site, outcome in outcomes.items() if outcome.held_out_rows}
    tiny = {site: o for site, o in holding.items() if o.held_out_rows < o.min_group}
    rows = sum(outcome.held_out_rows for outcome in tiny.values())
    hidden = all(rows >= outcome.min_group for outcome in tiny.values())
    return [site for site in holding if hidden or site not in tiny]


def cover_for(outcomes: Mapping[str, pb.Outcome]) -> str | None:
    """Where just one site withholds its figures, the smallest other: complementary suppression."""
    silent = {s for s, o in outcomes.items() if o.few_events or o.held_out_rows < o.min_group}
    if len(silent) != 1:
        return None
    return min(outcomes.keys() - silent, key=lambda site: (outcomes[site].held_out_rows, site))


def lack(outcome: pb.Outcome, figures: pb.Figures, cover: bool) -> str:
    """Why a site has not all of its figures, unless its outcome says so."""
    if cover:
        return (
            "some of its metrics are withheld, as the total less them would show another site's "
            "few events"
        )
    if outcome.few_events:
        return (
            f"its own metrics need {outcome.min_group} held-out rows with the event and "
            f"{outcome.min_group} without (--min-group)"
        )
    return (
        "AUC needs held-out rows with and without the event"
        if figures.rows and alike(figures)
        else ""
    )


def alike(figures: pb.Figures) -> bool:
    return figures.HasField("events") and figures.events in (0, figures.rows)


def skill(report: pb.Report) -> "pb.Skill.ValueType":
    """Whether the models are shown to beat guessing, by all sites' rows or else by some site's."""
    overall, risk = report.overall, measures.RISK
    figures = [overall] if overall.rows else [site.figures for site in report.sites]
    if overall.HasField("error") and overall.HasField("baseline_error"):
        wrong = min(round(overall.error * overall.rows), overall.rows)
        verdicts = [bounds.upper_bound(wrong, overall.rows, risk) < overall.baseline_error]
    elif report.classes:
        outcomes = (site.outcome for site in report.sites)
        verdicts = [o.beats_guessing for o in outcomes if o.HasField("beats_guessing")]
    else:
        verdicts = [f.rmse.high < f.baseline_error for f in figures if f.rmse.HasField("high")]
    if not verdicts:
        return pb.SKILL_UNSPECIFIED
    if any(verdicts):
        return pb.SKILL_BEATS_GUESSING
    return pb.SKILL_RANKS if any(f.auc.low > 0.5 for f in figures) else pb.SKILL_NONE
