"""A description from noised sums, in which every figure has the margin of its noise."""

import math
from dataclasses import dataclass
from statistics import median

import numpy as np

from copac.center.jobs.describe import survival
from copac.center.jobs.describe.estimates import Caps, quantiles, set_moments, set_quartiles
from copac.center.jobs.describe.outline import (
    Outline,
    Z,
    counted_cells,
    lines,
    set_count,
    tally_size,
    with_total,
)
from copac.center.jobs.distribution import Distribution, snapped
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.phrases import listed
from copac.common.protocol import levels
from copac.common.protocol.plan import plan

PLAN = plan(sums=(pb.CrossTab, pb.Moments), each=(pb.CrossTab, pb.Moments))
# How the privacy budget is divided, once the columns' ranges are found.
WEIGHTS = 6, 3.5, 1.5  # pooled figures, each site's, and curves
MOST_CUTS = 100
ROWS_A_BIN = 4  # in standard deviations of noise


@dataclass(frozen=True)
class Terms:
    """How counts and moments were asked for, and the standard deviations of their noise."""

    columns: list[pb.Column]
    caps: dict[str, Caps]
    count_noise: float
    moment_noise: float

    @property
    def capped(self) -> list[pb.Column]:
        return [self.caps[c.name].around(c) for c in self.columns if c.name in self.caps]


class Survey:
    def __init__(self, outline: Outline, ranged: dict[str, Distribution]) -> None:
        self.outline, self.ranged = outline, ranged
        self.offers = {site: outline.tables.offers[site] for site in outline.sites}
        self.rows = sum(offer.training_rows for offer in self.offers.values())
        self.subjects = {
            site: round(offer.training_rows / (offer.rows_per_subject or 1))
            for site, offer in self.offers.items()
        }
        # The most that a subject adds to a CrossTab, and to Moments.
        self.bounds = math.sqrt(1 + len(outline.columns)), math.sqrt(2 * len(ranged))

    async def pooled(self, share: float) -> list[pb.Description.Stratum]:
        """Returns the figures of all rows, and then those of each group."""
        outline, sites, everyone = self.outline, self.outline.sites, sum(self.subjects.values())
        groups, by, share = len(outline.groups), outline.by, share / (1 + bool(self.ranged))
        noises = [sites.noise(bound, share) for bound in self.bounds]
        typical = everyone / max(groups - 1, 1)
        bins = int(np.clip(typical / (ROWS_A_BIN * noises[0]), 4, MOST_CUTS))
        columns = [with_cuts(c, self.ranged.get(c.name), bins) for c in outline.columns]
        terms = self._terms(columns, typical, *noises)
        query, shape = pb.CrossTab(columns=columns, by=by), (groups, tally_size(columns))
        counts = sites.sum(query, shape, self.bounds[0], self.rows, 1, share)
        moments: Floats = np.zeros((groups, len(self.ranged), 2))
        if self.ranged:
            asked = pb.Moments(columns=terms.capped, by=by)
            moments = await sites.sum(asked, moments.shape, self.bounds[1], self.rows, 1, share)
        overall, *answers = zip(with_total(await counts), with_total(moments), strict=True)
        return [
            self._stratum("", terms, *overall, everyone, math.sqrt(groups)),
            *(self._stratum(n, terms, *a) for n, a in zip(outline.groups, answers, strict=True)),
        ]

    async def by_site(self, sites: Sites, share: float) -> dict[str, pb.Description.Stratum]:
        columns, asked, share = self.outline.columns, len(sites), share / (1 + bool(self.ranged))
        noises = [levels.deviation(bound, share, sites.mu) for bound in self.bounds]
        terms = self._terms(columns, median(self.subjects[site] for site in sites), *noises)
        query, size = pb.CrossTab(columns=columns), tally_size(columns)
        counts = sites.numbers(query, size, bound=self.bounds[0], share=share)
        moments: dict[str, Floats] = {site: np.zeros((0, 2)) for site in sites}
        if self.ranged:
            capped, shape = pb.Moments(columns=terms.capped), (len(self.ranged), 2)
            moments = await sites.numbers(capped, *shape, bound=self.bounds[1], share=share)
        if len(found := await counts) < asked:
            raise SiteLostError
        return {s: self._stratum(s, terms, found[s], moments[s], self.subjects[s]) for s in found}

    def _terms(self, columns: list[pb.Column], rows: float, *noises: float) -> Terms:
        caps = {name: Caps.balancing(c, noises[1] / rows) for name, c in self.ranged.items()}
        return Terms(columns, caps, *noises)

    def _stratum(
        self,
        name: str,
        terms: Terms,
        counts: Floats,
        moments: Floats,
        known_rows: int | None = None,
        louder: float = 1,
    ) -> pb.Description.Stratum:
        """Takes a stratum's answers, whose noise may be so many times `louder` than one's."""
        stratum, noise, sums = self.outline.stratum(name), louder * terms.count_noise, iter(moments)
        rows, doubt = (counts[0], noise) if known_rows is None else (known_rows, 0)
        set_count(stratum.rows, rows, doubt)
        found = zip(stratum.columns, terms.columns, lines(counts, terms.columns), strict=True)
        for figures, column, line in found:
            for cell, count in zip(counted_cells(figures)[::-1], line[::-1], strict=False):
                set_count(cell, min(count, rows), noise)
            if column.name not in terms.caps:
                continue
            filled, unsure, totals = rows - line[-1], math.hypot(doubt, noise), next(sums)
            if filled >= max(2 * Z * unsure, self.outline.tables.min_group):
                noises = louder * terms.moment_noise / filled, unsure / filled
                set_moments(figures, terms.caps[column.name], totals / filled, *noises)
                whole = self.ranged[column.name].whole
                set_quartiles(figures, np.array(column.cuts), line[:-1], noise, whole)
        return stratum


async def describe(outline: Outline) -> pb.Description:
    sites, survey = outline.sites, Survey(outline, await find_ranges(outline))
    subjects, offers = survey.subjects, survey.offers
    if sum(subjects.values()) < survey.rows:
        outline.tables.notes.append("Counts are of subjects: a subject's rows together count as 1.")
    large = sites.only(s for s in sites if len(sites) > 1 and subjects[s] >= offers[s].min_group)
    weights = np.array(WEIGHTS) * [True, bool(large), bool(outline.time)]
    pooled, by_site, curves = sites.privacy_left() * weights / weights.sum()

    overall, *groups = await survey.pooled(pooled)
    own = await survey.by_site(large, by_site) if large else {}
    if outline.time:
        horizon = last_followed(survey.ranged.get(outline.time.name))
        await survival.add_curves(outline, [overall, *groups], horizon, curves)
    # The last group is whatever has no named category, and often has no rows at all.
    rest = groups[-1].rows
    shown = groups[: None if rest.value > 1.5 * rest.margin else -1] if outline.by else []
    found = pb.Description(overall=overall, groups=shown)
    for site in offers:
        columns = (overall if len(offers) == 1 else own.get(site, outline.stratum())).columns
        stratum = found.sites.add(name=site, rows={"value": subjects[site]}, columns=columns)
        withhold(stratum, offers[site].min_group)
    return found


async def find_ranges(outline: Outline) -> dict[str, Distribution]:
    """Returns what noised histograms show of each column of numbers that has enough rows."""
    tables = outline.tables
    found = await tables.share_ranges(outline.numbers)
    if unplaced := [column.name for column in outline.numbers if column.name not in found]:
        tables.notes.append(
            f"Under the noise, {listed(unplaced)} had too few values for any figure of them. A "
            "range in --dictionary helps, and --privacy exact has no noise."
        )
    return found


def with_cuts(column: pb.Column, cells: Distribution | None, bins: int) -> pb.Column:
    """Gives a column of numbers about so many bins of equal size, within its range."""
    if cells is None:
        return column
    cuts = np.unique(snapped(quantiles(cells, *np.linspace(0, 1, bins + 1)), cells.whole))
    return pb.Column(name=column.name, kind=column.kind, cuts=cuts.tolist())


def last_followed(times: Distribution | None) -> float:
    """Returns a time that some rows are followed to. Often many end at once, at the last."""
    if times is None:
        return 0
    late = quantiles(times, 1 - survival.BEYOND)[0]
    start = float(times.edges[times.edges.searchsorted(late) - 1])
    return max(start + 0.5 * times.whole, 0.8 * late)


def withhold(stratum: pb.Description.Stratum, least: int) -> None:
    """Leaves only an upper limit of the counts that may be of fewer subjects than `least`."""
    for cell in (cell for figures in stratum.columns for cell in counted_cells(figures)):
        if cell.ByteSize() and cell.value - cell.margin < least:
            cell.CopyFrom(pb.Statistic(at_most=max(cell.at_most, cell.value + cell.margin, least)))
