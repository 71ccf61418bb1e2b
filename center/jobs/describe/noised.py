"""A description from noised sums, in which every figure has a margin.

The job finds each number's range (`binning.py`) and its tails (`tails.py`). It then asks for two
sums, pooled by group and again from each site: a `CrossTab`, which gives the counts and the
quartiles, and `Moments`, which give the means and standard deviations.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copac.center.jobs import outcomes
from copac.center.jobs.describe.contents import (
    QUARTILES,
    Contents,
    by_column,
    cross_tab_size,
)
from copac.center.jobs.describe.estimates import capped, set_moments, set_quartiles
from copac.center.jobs.describe.noised_counts import NoisedCounts, StratumCounts
from copac.center.jobs.describe.sums import NoisedSums, counts_bound, moments_bound
from copac.center.jobs.describe.survival import add_noised_curves
from copac.center.jobs.describe.tails import TailHistogram, ValueRange
from copac.center.jobs.distribution import Distribution, snapped
from copac.center.jobs.margins import Noise
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.phrases import listed
from copac.common.protocol.plan import plan

PLAN = plan(sums=(pb.CountSubjects, pb.CrossTab, pb.Moments), each=(pb.CrossTab, pb.Moments))
TOO_NOISY = "too noisy"
FEWEST_BINS = 12  # of a histogram for quartiles
MOST_BINS = 100


@dataclass(frozen=True)
class Weights:
    """How the budget that binning leaves is divided among the sums that a job needs."""

    outcomes: float = 0.5
    tails: float = 2
    pooled_counts: float = 2.5
    pooled_moments: float = 2.5
    curves: float = 1.5
    site_counts: float = 1.5
    site_moments: float = 1.5


WEIGHTS = Weights()


async def describe(contents: Contents, found: pb.Description) -> None:
    """Fills in the pooled figures, the curves, and each site's own figures."""
    distributions = await find_ranges(contents)
    sums = await NoisedSums.for_tables(contents.tables, len(contents.columns))
    await NoisedDescription(contents, distributions, sums).fill_in(found)


async def find_ranges(contents: Contents) -> dict[str, Distribution]:
    """Returns the distribution of each column of numbers that has enough rows to show one."""
    tables = contents.tables
    found = await tables.share_ranges(contents.numbers)
    without_range = [column.name for column in contents.numbers if column.name not in found]
    if without_range:
        tables.notes.append(
            f"Under the noise, {listed(without_range)} had too few values for any figure of them. "
            "A range in --dictionary helps, and --privacy exact has no noise."
        )
    return found


class NoisedDescription:
    """Spends what is left of a job's budget on its sums."""

    def __init__(
        self, contents: Contents, distributions: dict[str, Distribution], sums: NoisedSums
    ) -> None:
        self._contents = contents
        self._tables = tables = contents.tables
        self._distributions = distributions
        self._sums = sums
        # These are set once the tails are found.
        self._histograms: dict[str, TailHistogram] = {}
        self._extents: dict[str, ValueRange] = {}
        self._capped: list[pb.Column] = []  # the columns that get a mean, as `Moments` takes them

        large = [s for s in tables.included if tables.subjects(s) >= tables.offers[s].min_group]
        self._described_sites = tables.sites.only(large if len(tables.included) > 1 else [])
        weights = WEIGHTS.pooled_counts
        if distributions:
            weights += WEIGHTS.tails + WEIGHTS.pooled_moments
        if contents.time:
            weights += WEIGHTS.outcomes + WEIGHTS.curves
        if self._described_sites:
            weights += WEIGHTS.site_counts
        if self._described_sites and distributions:
            weights += WEIGHTS.site_moments
        self._unit_share = tables.sites.privacy_left() / weights  # what a weight of 1 spends

    async def fill_in(self, found: pb.Description) -> None:
        contents = self._contents
        if contents.time:
            await self._count_outcomes()
        if self._distributions:
            await self._find_tails()
        counts = await self._add_pooled(found)
        if contents.time:
            times = self._distributions.get(contents.time.name)
            share = WEIGHTS.curves * self._unit_share
            await add_noised_curves(contents, found, times, self._sums, share)
        if self._described_sites:
            counts.set_sites(await self._add_sites(found))

    async def _count_outcomes(self) -> None:
        share = WEIGHTS.outcomes * self._unit_share
        query = pb.CountOutcomes(time=self._contents.time, event=self._contents.event)
        counts = await self._sums.pooled(query, outcomes.SHAPE, 1, share)
        noise = self._sums.pooled_noise(1, share)
        found = outcomes.Outcomes(query, counts, counts, noise, self._tables.min_group)
        self._contents.take_outcomes(found)

    async def _find_tails(self) -> None:
        share = WEIGHTS.tails * self._unit_share
        bound = counts_bound(len(self._distributions))
        deviation = self._sums.pooled_noise(bound, share).deviation
        columns = []
        for name, distribution in self._distributions.items():
            self._histograms[name] = TailHistogram(distribution, deviation)
            columns.append(self._with_cuts(name, self._histograms[name].cuts))
        query = pb.CrossTab(columns=columns)
        total = await self._sums.pooled(query, (cross_tab_size(columns),), bound, share)
        for column, counts in zip(columns, by_column(total, columns), strict=True):
            self._extents[column.name] = self._histograms[column.name].read(counts[:-1])

    def _choose_capped(self, columns: Sequence[pb.Column], overall: StratumCounts) -> None:
        """Chooses the columns that visibly vary, and whose caps hold as many rows as expected."""
        for column, counts in zip(columns, overall.counts, strict=True):
            extent = self._extents.get(column.name)
            if extent is None or extent.visible_width == 0:
                continue
            if not extent.is_refuted(np.array(column.cuts), counts[:-1], overall.noise):
                self._capped.append(capped(column, extent))

    def _with_cuts(self, name: str, cuts: Floats) -> pb.Column:
        return pb.Column(name=name, kind=self._tables.columns[name].column.kind, cuts=cuts.tolist())

    def _for_quartiles(self, column: pb.Column, deviation: float) -> pb.Column:
        """Gives a column of numbers bins with equal numbers of rows, and one for each far tail."""
        name = column.name
        distribution = self._distributions.get(name)
        if distribution is None:
            return column
        # A quartile's margin is about √bins deviations of noise and one bin. This makes it least.
        best = (2 * self._contents.rows_in_a_group / deviation) ** (2 / 3)
        bins = int(np.clip(best, FEWEST_BINS, MOST_BINS))
        quantiles = distribution.quantiles(np.linspace(0, 1, bins + 1))
        cuts = np.r_[
            quantiles, self._histograms[name].around_median, self._extents[name].cuts_at_caps()
        ]
        return self._with_cuts(name, np.unique(snapped(cuts, distribution.whole)))

    async def _add_pooled(self, found: pb.Description) -> NoisedCounts:
        """Adds the strata of all rows and of the groups, with their figures."""
        contents = self._contents
        groups = len(contents.groups)
        share = WEIGHTS.pooled_counts * self._unit_share
        bound = counts_bound(len(contents.columns))
        noise = self._sums.pooled_noise(bound, share)
        columns = [self._for_quartiles(column, noise.deviation) for column in contents.columns]
        query = pb.CrossTab(columns=columns, by=contents.by)
        counts = await self._sums.pooled(query, (groups, cross_tab_size(columns)), bound, share)

        found.overall.CopyFrom(contents.stratum())
        overall = StratumCounts(
            stratum=found.overall,
            rows=self._tables.total_rows,
            rows_noise=self._tables.rows_noise(self._tables.included),
            counts=by_column(counts.sum(axis=0), columns),
            noise=noise.of_total(groups),
        )
        of_groups = []
        for g, name in enumerate(contents.groups):
            found.groups.append(contents.stratum(name))
            own = by_column(counts[g], columns)
            of_groups.append(StratumCounts(found.groups[g], counts[g, 0], noise, own, noise))
        published = NoisedCounts(overall, self._tables.min_group)
        published.set_groups(of_groups)

        self._choose_capped(columns, overall)
        share = WEIGHTS.pooled_moments * self._unit_share
        bound = moments_bound(len(self._capped))
        noise = self._sums.pooled_noise(bound, share)
        moments: Floats = np.zeros((groups, len(self._capped), 2))
        if self._capped:
            asked = pb.Moments(columns=self._capped, by=contents.by)
            moments = await self._sums.pooled(asked, moments.shape, bound, share)
        self._set_numbers(overall, columns, moments.sum(axis=0), noise.of_total(groups))
        for group, sums in zip(of_groups, moments, strict=True):
            self._set_numbers(group, columns, sums, noise)
        return published

    async def _add_sites(self, found: pb.Description) -> list[StratumCounts]:
        """Adds the sites' strata, with their means and SDs. Returns their counts."""
        sites = self._described_sites
        sums = self._sums
        columns = self._contents.columns
        share = WEIGHTS.site_counts * self._unit_share
        bound = counts_bound(len(columns))
        noises = {site: sums.site_noise(site, bound, share) for site in sites}
        query = pb.CrossTab(columns=columns)
        asked_counts = sums.of_each(sites, query, (cross_tab_size(columns),), bound, share)

        share = WEIGHTS.site_moments * self._unit_share
        bound = moments_bound(len(self._capped))
        moments: dict[str, Floats] = dict.fromkeys(sites, np.zeros((0, 2)))
        if self._capped:
            asked = pb.Moments(columns=self._capped)
            moments = await sums.of_each(sites, asked, (len(self._capped), 2), bound, share)
        counts = await asked_counts

        of_sites = []
        for site in sorted(counts.keys() & moments.keys()):
            found.sites.append(self._contents.stratum(site))
            own = StratumCounts(
                stratum=found.sites[-1],
                rows=self._tables.rows(site),
                rows_noise=self._tables.rows_noise([site]),
                counts=by_column(counts[site], columns),
                noise=noises[site],
            )
            self._set_numbers(own, columns, moments[site], sums.site_noise(site, bound, share))
            of_sites.append(own)
        return of_sites

    def _set_numbers(
        self, own: StratumCounts, columns: Sequence[pb.Column], moments: Floats, noise: Noise
    ) -> None:
        """Sets the figures of each column of numbers, and says where any is too noisy to give."""
        sums = {column.name: moments[i] for i, column in enumerate(self._capped)}
        for j, column in enumerate(columns):
            if column.kind == pb.KIND_TEXT:
                continue
            name = column.name
            figures = own.stratum.columns[j]
            values, values_noise = own.values(j)
            has_enough = values >= self._tables.min_group
            if has_enough and name in sums:
                set_moments(figures, self._extents[name], sums[name], noise, values, values_noise)
            if has_enough and column.cuts:
                cuts = np.array(column.cuts)
                set_quartiles(figures, self._extents[name], cuts, own.counts[j][:-1], own.noise)
            wanted = ["mean", "sd", *QUARTILES] if column.cuts else ["mean", "sd"]
            if not all(getattr(figures, field).HasField("value") for field in wanted):
                figures.reason = TOO_NOISY
