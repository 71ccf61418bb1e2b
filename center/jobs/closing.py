"""The closing figures: masked sums over all sites, and then each site's own."""

from collections.abc import Mapping, Sequence

import numpy as np

from copac.center.job import BudgetSpentError
from copac.center.jobs.pool import Pool
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.data.schema import Schema, places_in
from copac.common.data.table import Texts
from copac.common.errors import InputError, require
from copac.common.phrases import joined, listed
from copac.common.protocol.plan import plan
from copac.common.stats import bounds, measures

PLAN = plan(sums=(pb.CountScores, pb.SumLosses, pb.RankEvents), each=[pb.Appraise])

FIGURES_BYTES, CLASS_BYTES = 250, 24  # the most that a site's own figures take
TALLY_BYTES, RANKING_BYTES, COLUMN_BYTES = 350, 3600, 8  # about what its part of the sums takes
SUMS_SHARE = 0.15  # of --max-bytes, past which the sums are not worth their bytes
ALONE_BYTES = 1000  # the most for a subgroup's figures from a single site

NO_ROOM = "--max-bytes left no room for the sums"
SMALL_SUBGROUP = "withheld, as it or the rest has too few rows or events (--min-group)"


def event_class(schema: Schema, positive: str | None, shares: Sequence[float]) -> int | None:
    """The place of `--positive`; by default the rarer of two classes, and none of more."""
    classes = schema.classes
    if positive is not None:
        (place,) = places_in(classes, Texts(np.zeros(1, np.int32), (positive,)))
        if place < 0:
            known = f"the classes are {listed(classes)}" if classes else "the label is a quantity"
            raise InputError(f"--positive {positive!r} is no class: {known}")
        return int(place)
    return int(not shares or shares[1] <= shares[0]) if len(classes) == 2 else None


class Closing:
    """Sets its bytes aside when it is made, and `run`s once the sites have their outcomes."""

    def __init__(
        self, sites: Sites, schema: Schema, positive: int | None, overall: bool = True
    ) -> None:
        self._sites, self._schema, self._positive = sites, schema, positive
        self._budget = budget = sites.budget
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
        counting = {site: outcomes[site] for site in counted_sites(outcomes)}
        report.label = schema.wire.label.name
        if self._positive is not None:
            report.positive = schema.classes[self._positive]
        posts, parts = {site: pb.Appraise() for site in outcomes}, []
        if self._overall and not counting:
            report.overall.reason = "no site has held-out rows that may be described"
        elif self._overall and not self._bytes:
            report.overall.reason = NO_ROOM
        elif self._overall:
            self._budget.total += self._bytes
            pool = Pool(sites.only(counting), schema, self._positive is not None, counting)
            if len(counting) == 1:
                self._budget.spend(len(subgroups) * ALONE_BYTES)
                posts[min(counting)] = pb.Appraise(alone=True, shuffled=pool.shuffled)
                parts = [{min(counting): pb.Appraise(alone=True, subgroup=s)} for s in subgroups]
            else:
                await add_pooled(report, pool, subgroups)
                # The center has seen a total even where the report withholds it.
                if cover := cover_for(counting):
                    posts[cover].cover = True
        sites.close()
        asked = [sites.each(post, pb.Figures, self._check) for post in parts]
        own = await sites.each(posts, pb.Figures, self._check)
        for site in (site for site in report.sites if site.name in own):
            site.figures.CopyFrom(own[site.name])
            terms = posts[site.name].cover, self._positive is not None
            site.figures.reason = lack(site.outcome, site.figures, *terms)
            if posts[site.name].alone:
                report.overall.CopyFrom(site.figures)
                report.subgroups.extend([(await part)[site.name] for part in asked])
        for name, figures in zip(subgroups, report.subgroups, strict=False):
            figures.subgroup, figures.reason = name, "" if figures.rows else SMALL_SUBGROUP
        if report.overall.rows and (others := sorted({s.name for s in report.sites} - {*counting})):
            report.notes.append(f"The figures over all sites leave out {joined(others)}.")
        if doubted := [site.figures for site in report.sites if site.outcome.in_doubt]:
            for figures in (*doubted, report.overall, *report.subgroups):
                measures.drop_intervals(figures)
        report.skill = pb.SKILL_IN_DOUBT if doubted else skill(report)

    def _check(self, site: str, figures: pb.Figures) -> None:
        sizes = len(figures.importance) in (0, len(self._schema.columns))
        parts: list[pb.CalibrationPoint | pb.Flagged] = [*figures.calibration, *figures.thresholds]
        require(sizes and all(0 <= p.events <= p.rows > 0 for p in parts), "wrong figures")


async def add_pooled(report: pb.Report, pool: Pool, subgroups: Sequence[str]) -> None:
    """If a site is lost, it gives up: a second total would show that site's part in the first."""
    try:
        report.overall.CopyFrom(await pool.figures())
        if subgroups:
            report.subgroups.extend(await pool.subgroups(subgroups, report.overall))
    except (SiteLostError, BudgetSpentError) as error:
        lost = isinstance(error, SiteLostError)
        reason = "a site was lost while the sums were taken" if lost else NO_ROOM
        if report.overall.rows:
            report.notes.append(f"There are no figures by subgroup: {reason}.")
        else:
            report.overall.reason = reason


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


def lack(outcome: pb.Outcome, figures: pb.Figures, cover: bool, ranked: bool) -> str:
    """Why a site has not all of its figures, unless its outcome says so."""
    if cover:
        return (
            "some of its metrics are withheld, as the total less them would show another site's "
            "few events"
        )
    if outcome.few_events:
        least, what = outcome.min_group, "the event" if ranked else "its commonest class"
        return f"its own metrics need {least} held-out rows with {what} and {least} without"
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
