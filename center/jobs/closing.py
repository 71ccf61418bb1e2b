"""The closing figures: masked sums over all sites, and where they are exact, each site's own."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from copac.center.job import BudgetSpentError
from copac.center.jobs.pool import Pool, PoolTerms
from copac.center.jobs.survival_pool import EXACT_PLAN, pool_for
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.data.schema import Schema
from copac.common.errors import require
from copac.common.families import family_of
from copac.common.phrases import joined
from copac.common.protocol.plan import plan
from copac.common.settings.survival import SURVIVAL
from copac.common.stats import measures
from copac.common.stats.conclusions import conclude, missing_reason

# A site's own figures take at most so many bytes.
FIGURES_BYTES = 250
CLASS_BYTES = 24  # more for each class, besides its name
HORIZON_BYTES = 130  # and for each horizon
# Its part of the sums takes about so many.
TOTALS_BYTES = 350
RANKING_BYTES = 3600  # more where there is an event
SURVIVAL_BYTES = 16_000  # or where there is a time
COLUMN_BYTES = 8  # more for each column
SUMS_SHARE = 0.15  # of --max-bytes, past which the sums are not worth their bytes
ALONE_BYTES = 1000  # the most for a subgroup's figures from a single site

NO_ROOM = "--max-bytes left no room for the sums"
COVERING = (
    "some of its metrics are withheld, as the total less them would show another site's few events"
)


def exact_closing_plan(task: str) -> pb.Plan:
    always = plan(sums=[pb.SumLosses], each=[pb.Appraise])
    if task == SURVIVAL:
        return plan(always, EXACT_PLAN)
    return plan(always, sums=[pb.CountScores, pb.CountEvents, pb.RankEvents])


class Closing:
    """Exact figures. It sets its bytes aside when made, and `run`s once there are outcomes."""

    def __init__(
        self, sites: Sites, schema: Schema, positive: int | None, overall: bool = True
    ) -> None:
        self._sites = sites
        self._schema = schema
        self._positive = positive
        self._check = partial(check_figures, schema)
        self._overall = overall  # whether figures over all sites are wanted
        self._budget = sites.budget
        class_bytes = sum(CLASS_BYTES + len(name.encode()) for name in schema.classes)
        horizon_bytes = HORIZON_BYTES * len(schema.wire.survival.horizons)
        self._budget.spend(len(sites) * (FIGURES_BYTES + class_bytes + horizon_bytes))
        site_bytes = TOTALS_BYTES + COLUMN_BYTES * len(schema.columns)
        if positive is not None:
            site_bytes += RANKING_BYTES
        if schema.survival:
            site_bytes += SURVIVAL_BYTES
        affordable = len(sites) * site_bytes <= SUMS_SHARE * self._budget.left
        self._sum_bytes = len(sites) * site_bytes if overall and affordable else 0
        self._budget.spend(self._sum_bytes)

    async def run(self, report: pb.Report, subgroups: Sequence[str] = ()) -> None:
        """Adds the figures to a report that has the sites' outcomes."""
        outcomes = {site.name: site.outcome for site in report.sites if site.name in self._sites}
        counted = {site: outcomes[site] for site in counted_sites(outcomes)}

        posts = {site: pb.Appraise() for site in outcomes}
        if self._overall:
            posts |= await self._add_overall(report, counted, subgroups)
        await self._add_own(report, posts, subgroups)

        for name, figures in zip(subgroups, report.subgroups, strict=False):
            figures.subgroup = name
            figures.reason = ""
        note_left_out(report, counted)
        conclude(report, self._schema, self._positive)

    async def _add_overall(
        self, report: pb.Report, counted: Mapping[str, pb.Outcome], subgroups: Sequence[str]
    ) -> dict[str, pb.Appraise]:
        """Adds the figures over all sites. Returns what that changes in some site's last post."""
        if not counted:
            report.overall.reason = "no site has held-out rows that may be described"
            return {}
        if not self._sum_bytes:
            report.overall.reason = NO_ROOM
            return {}
        self._budget.total += self._sum_bytes
        rows = sum(outcome.held_out_rows for outcome in counted.values())
        terms = PoolTerms(
            has_event=self._positive is not None,
            rows=rows,
            min_group=max(outcome.min_group for outcome in counted.values()),
            unit=family_of(self._schema).scoring.unit(counted.values()),
            shuffled=measures.shuffled_share(self._schema, rows, len(counted)),
        )
        if len(counted) == 1:  # no mask would cover a sum, so the site works out everything
            horizons = len(self._schema.wire.survival.horizons)
            self._budget.spend(len(subgroups) * ALONE_BYTES * (1 + horizons))
            return {site: pb.Appraise(alone=True, shuffled=terms.shuffled) for site in counted}
        await add_pooled(
            report, pool_for(self._sites.only(counted), self._schema, terms), subgroups
        )
        # The center has seen a total even where the report withholds it.
        cover = covering_site(counted)
        return {} if cover is None else {cover: pb.Appraise(cover=True)}

    async def _add_own(
        self, report: pb.Report, posts: Mapping[str, pb.Appraise], subgroups: Sequence[str]
    ) -> None:
        """Adds each site's own figures. Those of a site that counts alone are the overall ones."""
        self._sites.close()
        questions = [
            self._sites.each(
                {site: pb.Appraise(alone=True, subgroup=name)}, pb.Figures, self._check
            )
            for site, post in posts.items()
            if post.alone
            for name in subgroups
        ]
        own = await self._sites.each(posts, pb.Figures, self._check)
        for site in report.sites:
            if site.name not in own:
                continue
            post = posts[site.name]
            site.figures.CopyFrom(own[site.name])
            has_event = self._positive is not None or bool(self._schema.survival)
            site.figures.reason = COVERING if post.cover else missing_reason(site, has_event)
            if post.alone:
                report.overall.CopyFrom(site.figures)
                for question in questions:
                    report.subgroups.append((await question)[site.name])


def check_figures(schema: Schema, site: str, figures: pb.Figures) -> None:
    parts: list[pb.CalibrationPoint | pb.Flagged] = [*figures.calibration, *figures.thresholds]
    require(len(figures.importance) in (0, len(schema.columns)), "wrong figures")
    require(all(len(c.times) == len(c.survival) for c in figures.curves), "wrong figures")
    require(all(part.rows and part.events <= part.rows for part in parts), "wrong figures")


def note_left_out(report: pb.Report, counted: Collection[str]) -> None:
    left_out = sorted(site.name for site in report.sites if site.name not in counted)
    if report.overall.rows and left_out:
        report.notes.append(f"The figures over all sites leave out {joined(left_out)}.")


async def add_pooled(
    report: pb.Report,
    pool: Pool,
    subgroups: Sequence[str],
    share: float = 0,
    subgroups_share: float = 0,
) -> None:
    """Adds the figures from masked sums.

    If a site is lost, it gives up: a second total would show that site's part in the first.
    """
    try:
        report.overall.CopyFrom(await pool.figures(share))
        if subgroups and report.overall.rows:
            parts = await pool.subgroups(subgroups, report.overall, subgroups_share)
            report.subgroups.extend(parts)
    except (SiteLostError, BudgetSpentError) as error:
        reason = reason_for(error)
        if report.overall.rows:
            report.notes.append(f"There are no figures by subgroup: {reason}.")
        else:
            report.overall.reason = reason


def reason_for(error: SiteLostError | BudgetSpentError) -> str:
    """Says why the sums were not taken."""
    if isinstance(error, SiteLostError):
        return "a site was lost while the sums were taken"
    return NO_ROOM


def counted_sites(outcomes: Mapping[str, pb.Outcome]) -> list[str]:
    """Returns the sites whose rows are added up: tiny ones only if together they are enough."""
    holding = {site: outcome for site, outcome in outcomes.items() if outcome.held_out_rows}
    tiny = {site: o for site, o in holding.items() if o.held_out_rows < o.min_group}
    rows = sum(outcome.held_out_rows for outcome in tiny.values())
    hidden = all(rows >= outcome.min_group for outcome in tiny.values())
    return [site for site in holding if hidden or site not in tiny]


def covering_site(outcomes: Mapping[str, pb.Outcome]) -> str | None:
    """Returns the smallest other site, where just one withholds its figures.

    That site withholds some too, which is complementary suppression.
    """
    silent = {
        site
        for site, outcome in outcomes.items()
        if outcome.few_events or outcome.held_out_rows < outcome.min_group
    }
    if len(silent) != 1:
        return None
    return min(outcomes.keys() - silent, key=lambda site: (outcomes[site].held_out_rows, site))
