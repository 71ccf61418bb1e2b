"""The closing figures under noise, which are about the models that the center sent."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from copac.center.job import BudgetSpentError
from copac.center.jobs.closing import NO_ROOM, SUMS_SHARE, add_pooled, note_left_out, reason_for
from copac.center.jobs.pool import PoolTerms
from copac.center.jobs.survival_pool import NOISED_PLAN, pool_for
from copac.center.noised_tests import too_few_rows
from copac.center.sites import SiteLostError, Sites
from copac.center.sizes import SubjectSizes
from copac.common import pb
from copac.common.data.schema import Schema
from copac.common.families import family_of, has_classes
from copac.common.models.model import Model
from copac.common.protocol.plan import plan
from copac.common.settings.survival import SURVIVAL
from copac.common.stats import measures
from copac.common.stats.measures import Totals
from copac.common.stats.scoring import RESIDUALS, QuantityScoring

SUM_BYTES = 1600  # about the most that the sums take for a site
SURVIVAL_BYTES = 3000  # more for the time to an event
SIMULATED_ROWS = 2**24
NO_ROWS = "no site has held-out rows on which a model from the center may be measured"


@dataclass(frozen=True)
class ClosingParams:
    """Each share is of what is left of the held-out rows' privacy budget at that point."""

    residuals_share: float = 0.1  # to find where a quantity's residuals are clipped
    site_error_share: float = 0.3
    subgroups_share: float = 0.6
    each_site_share: float = 0.35  # in an evaluation, for the summary across sites
    each_site_rows: int = 100  # a site with fewer is not asked for that, as noise would hide all
    most_rows_lost: float = 0.01  # the share of the rows that a cap on a subject's may leave out


PARAMS = ClosingParams()


def closing_plan(task: str) -> pb.Plan:
    always = plan(sums=[pb.SumLosses], each=[pb.ReadOutline])
    if task == SURVIVAL:
        return plan(always, NOISED_PLAN)
    if has_classes(task):
        return plan(always, sums=[pb.CountScores, pb.CountEvents])
    return plan(always, sums=[pb.CountResiduals], each=[pb.MeasureError])


def alone_plan(task: str) -> pb.Plan:
    """Returns the plan of `figures_alone`. A sum over one site is that site's own reply."""
    sums = closing_plan(task).sums
    return pb.Plan(sums=sums, each=sums)


class NoisedClosing:
    """Sets its bytes aside when it is made, and `run`s once the sites hold the model to measure."""

    def __init__(
        self, sites: Sites, schema: Schema, positive: int | None, sizes: SubjectSizes
    ) -> None:
        self._schema = schema
        self._positive = positive
        self._sizes = sizes
        self._subject_rows = sizes.cap(PARAMS.most_rows_lost)
        self._budget = sites.budget
        wanted = len(sites) * (SUM_BYTES + (SURVIVAL_BYTES if schema.survival else 0))
        self._sum_bytes = wanted if wanted <= SUMS_SHARE * self._budget.left else 0
        self._budget.spend(self._sum_bytes)

    async def run(
        self,
        report: pb.Report,
        sites: Sites,
        delta: float,
        subgroups: Sequence[str] = (),
        models: Sequence[Model] = (),
    ) -> None:
        """Adds the figures over these sites to a report; and for a quantity, each site's RMSE.

        The risks by a horizon follow from the baselines of the sites' `models`.
        """
        if not sites or not self._sum_bytes:
            report.overall.reason = NO_ROOM if sites else NO_ROWS
            return
        self._budget.total += self._sum_bytes
        outcomes = {site.name: site.outcome for site in report.sites if site.name in sites}
        scoring = family_of(self._schema).scoring
        try:
            unit = 1.0
            if isinstance(scoring, QuantityScoring):
                left = sites.privacy_left(pb.PART_HELD_OUT)
                unit = await self._clipping_unit(sites, scoring, left)
                share = PARAMS.site_error_share * sites.privacy_left(pb.PART_HELD_OUT)
                errors = await sites.numbers(pb.MeasureError(unit=unit), 2, bound=1, share=share)
        except (SiteLostError, BudgetSpentError) as error:
            report.overall.reason = reason_for(error)
            return
        if not sites:
            report.overall.reason = NO_ROWS
            return

        own_rates = [model.rates for model in models if model.rates is not None]
        rates = np.mean(own_rates, axis=0) if own_rates else None
        pool = pool_for(sites, self._schema, self._pool_terms(sites, outcomes, unit), rates)
        left = sites.privacy_left(pb.PART_HELD_OUT)
        subgroups_share = PARAMS.subgroups_share * left if subgroups else 0
        await add_pooled(report, pool, subgroups, left - subgroups_share, subgroups_share)
        for name, figures in zip(subgroups, report.subgroups, strict=False):
            figures.subgroup = name
        note_left_out(report, outcomes)
        if isinstance(scoring, QuantityScoring):
            for site, (loss, rest) in errors.items():
                noise = sites.own_noise(1, share)
                add_rmse(outcomes[site], Totals(loss + rest, loss), noise, pool.totals, unit, delta)

    async def add_each_site(self, report: pb.Report, sites: Sites, model: Model) -> None:
        """Adds each site's own figures, if two or more could stand in a summary across sites."""
        asked = [
            site
            for site in report.sites
            if site.name in sites
            and not site.outcome.in_doubt
            and sites.hellos[site.name].rows >= PARAMS.each_site_rows
        ]
        # These take about the bytes that were set aside for the figures over all sites.
        if len(asked) < 2 or not 0 < self._sum_bytes <= SUMS_SHARE * self._budget.left:
            return
        share = PARAMS.each_site_share * sites.privacy_left(pb.PART_HELD_OUT)

        async def add(site: pb.SiteReport) -> None:
            with suppress(SiteLostError):
                alone = sites.only([site.name])
                site.all_rows.CopyFrom(await self.figures_alone(alone, site.outcome, share, model))

        await sites.run_together({site.name: partial(add, site) for site in asked})

    async def figures_alone(
        self, site: Sites, outline: pb.Outcome, share: float, model: Model
    ) -> pb.Figures:
        """Returns one site's own figures, from noised sums that spend this share of its budget."""
        scoring = family_of(self._schema).scoring
        unit = 1.0
        if isinstance(scoring, QuantityScoring):
            unit = await self._clipping_unit(site, scoring, share)
            share *= 1 - PARAMS.residuals_share
        terms = self._pool_terms(site, dict.fromkeys(site, outline), unit)
        return await pool_for(site, self._schema, terms, model.rates).figures(share)

    async def _clipping_unit(self, sites: Sites, scoring: QuantityScoring, budget: float) -> float:
        share = PARAMS.residuals_share * budget
        cap = self._subject_rows
        query = pb.CountResiduals()
        counts = await sites.sum(query, RESIDUALS.shape, 1, most_rows(sites), 1, share, cap)
        return scoring.clipping_unit(counts, sites.noise(cap, share))

    def _pool_terms(
        self, sites: Sites, outcomes: Mapping[str, pb.Outcome], unit: float
    ) -> PoolTerms:
        return PoolTerms(
            has_event=self._positive is not None,
            rows=most_rows(sites),
            min_group=max(outcome.min_group for outcome in outcomes.values()),
            unit=unit,
            rows_per_subject=self._sizes.mean,
            subject_rows=self._subject_rows,
        )


def most_rows(sites: Sites) -> int:
    """Returns a limit on the rows of some sites. A simulated site does not say how many it has."""
    return sum(sites.hellos[site].rows or SIMULATED_ROWS for site in sites)


def add_rmse(
    outcome: pb.Outcome,
    totals: Totals,
    noise: float,
    pooled: Totals | None,
    unit: float,
    delta: float,
) -> None:
    """Adds a site's RMSE, from noised sums. Its tails are taken to be as heavy as all sites'."""
    least = max(outcome.min_group, 2)
    if totals.rows < least:
        outcome.reason = outcome.reason or too_few_rows(least)
        return
    loss = min(max(totals.loss, 0), totals.rows)
    squares = 0.0
    if pooled and pooled.loss:
        kurtosis = pooled.loss_squares * pooled.rows / pooled.loss**2
        squares = min(kurtosis * loss**2 / totals.rows, loss)
    possible = Totals(totals.rows, loss, squares)
    rmse = measures.rmse(possible, unit, delta, Totals(rows=noise, loss=noise))
    outcome.rmse = rmse.value
    outcome.held_out_rows = round(totals.rows)
    if not outcome.in_doubt:
        outcome.rmse_low, outcome.rmse_high = rmse.low, rmse.high
