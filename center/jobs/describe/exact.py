"""A description from exact sums: what the pooled rows would give."""

import math
from collections import defaultdict

import numpy as np

from copac.center.jobs.describe import survival
from copac.center.jobs.describe.outline import (
    QUARTILES,
    Outline,
    bins,
    counted_cells,
    lines,
    tally_size,
    with_total,
)
from copac.center.jobs.exact_sums import exact_total
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.errors import require
from copac.common.protocol.digits import FOR_ANY_UNITS, from_digits
from copac.common.protocol.plan import plan
from copac.common.stats import radix

PLAN = plan(sums=(pb.CrossTab, pb.ExactMoments, pb.NextDigits), each=[pb.SiteBaseline])
Rank = tuple[int, int, int]
"""A place among the columns of numbers, a stratum (0 is all rows), and a rank from 0."""


async def describe(outline: Outline) -> pb.Description:
    tables, columns, groups = outline.tables, outline.columns, len(outline.groups)
    await tables.check_units(outline.numbers)
    query = pb.CrossTab(columns=columns, by=outline.by)
    tally = with_total(await exact_total(outline.sites, query, groups, tally_size(columns)))
    strata = [outline.stratum(name) for name in ("", *outline.groups)]
    counts = lines(tally, columns)
    filled = [line[:, 0] for line, c in zip(counts, columns, strict=True) if c in outline.numbers]
    if filled:
        await add_numbers(outline, strata, np.column_stack(filled).astype(int))
    for j, line in enumerate(counts):
        if len(outline.sites) == 1:  # then these are one site's figures
            hide_small(line, tally[:, 0], tables.min_group)
        for stratum, rows, found in zip(strata, tally[:, 0], line, strict=True):
            stratum.rows.value = rows
            set_counts(stratum.columns[j], found)
    sites = await by_site(outline, [line[0] for line in counts])
    shown = [stratum for stratum in strata[1:] if outline.by and stratum.rows.value]
    return pb.Description(overall=strata[0], groups=shown, sites=sites)


def set_counts(figures: pb.Description.Figures, line: Floats) -> None:
    for cell, count in zip(counted_cells(figures)[::-1], line[::-1], strict=False):
        if not math.isnan(count):
            cell.value = count


async def add_numbers(outline: Outline, strata: list[pb.Description.Stratum], filled: Ints) -> None:
    """Adds means, deviations, quartiles and curves, given the values in each stratum and column."""
    tables, numbers = outline.tables, outline.numbers
    query = pb.ExactMoments(columns=numbers, by=outline.by)
    shape = len(outline.groups), len(numbers), 2
    sums = with_total(from_digits(await exact_total(outline.sites, query, *shape, FOR_ANY_UNITS)))
    # With no --by, the one group is all rows.
    described = np.argwhere(filled[: None if outline.by else 1] >= tables.min_group).tolist()
    places = {
        (j, g, q): q * int(filled[g, j] - 1) for g, j in described for q in QUARTILES.values()
    }
    ranks = {
        (j, g, near(at)) for (j, g, _), at in places.items() for near in (math.floor, math.ceil)
    }
    horizon = None
    if outline.time:
        j = numbers.index(outline.time)
        beyond = max(tables.min_group, math.ceil(survival.BEYOND * filled[0, j]))
        ranks.add(horizon := (j, 0, max(int(filled[0, j]) - beyond, 0)))
    values = await order_statistics(outline, sorted(ranks))
    for g, j in described:
        figures, (total, squares), n = outline.of_numbers(strata[g])[j], sums[g, j], filled[g, j]
        figures.mean.value, spread = total / n, squares - total**2 / n
        if n > 1:
            figures.sd.value = math.sqrt(spread / (n - 1)) if spread > 1e-14 * squares else 0
        for name, q in QUARTILES.items():
            at = places[j, g, q]
            low, high = values[j, g, math.floor(at)], values[j, g, math.ceil(at)]
            getattr(figures, name).value = low + (at % 1) * (high - low)
    if horizon:
        await survival.add_curves(outline, strata, values[horizon])


async def order_statistics(outline: Outline, ranks: list[Rank]) -> dict[Rank, float]:
    """Finds the value of each rank by radix selection, all in the same few round trips."""
    prefixes, below = dict.fromkeys(ranks, 0), dict.fromkeys(ranks, 0)
    for known in range(radix.DIGITS if ranks else 0):
        asked = sorted({(j, g, prefix) for (j, g, _), prefix in prefixes.items()})
        searches = defaultdict(list)
        for j, g, prefix in asked:
            searches[j, g].append(prefix)
        query = pb.NextDigits(by=outline.by, known=known)
        for (j, g), some in searches.items():
            query.searches.add(column=outline.numbers[j], group=g - 1 if g else None, prefixes=some)
        outline.sites.next_step()
        counts = await exact_total(outline.sites, query, len(asked), radix.RADIX)
        counts_of = dict(zip(asked, counts.astype(int), strict=True))
        for rank in ranks:
            found = counts_of[*rank[:2], prefixes[rank]]
            digit = min(
                int(found.cumsum().searchsorted(rank[2] - below[rank], "right")), radix.RADIX - 1
            )
            below[rank] += int(found[:digit].sum())
            prefixes[rank] = prefixes[rank] * radix.RADIX + digit
    return {rank: radix.from_key(key) for rank, key in prefixes.items()}


async def by_site(outline: Outline, totals: list[Floats]) -> list[pb.Description.Stratum]:
    """Returns the sites' own figures, less those that would give a withheld one away."""
    tables, sizes = outline.tables, [*map(bins, outline.columns)]

    def check(site: str, reply: pb.BaselineCounts) -> None:
        require([len(line.counts) for line in reply.columns] in ([], sizes), "wrong counts")

    asked = len(outline.sites)
    query = pb.SiteBaseline(columns=outline.columns)
    replies = await outline.sites.each(query, pb.BaselineCounts, check)
    if len(replies) < asked:
        raise SiteLostError
    strata = [outline.stratum(site) for site in replies]
    rows = np.array([tables.offers[site].training_rows for site in replies], float)
    for j, size in enumerate(sizes):
        withheld = pb.BaselineCounts.Line(counts=[-1] * size)
        found = [reply.columns[j] if reply.columns else withheld for reply in replies.values()]
        table = np.array([line.counts for line in found], float)
        table[table < 0] = np.nan
        averaged = np.where([line.HasField("mean") for line in found], rows, np.nan)
        averaged[table[:, 0] == 0] = 0
        if asked > 1:
            protect(table, rows, totals[j], tables.min_group)
            hide_one_more(averaged, rows.sum(), tables.min_group)
        for i, (stratum, line) in enumerate(zip(strata, found, strict=True)):
            stratum.rows.value = rows[i]
            set_counts(figures := stratum.columns[j], table[i])
            for name in ("mean", "sd"):
                if line.HasField(name) and averaged[i] > 0:
                    getattr(figures, name).value = getattr(line, name)
    return strata


def hide_small(line: Floats, rows: Floats, least: int) -> None:
    """Withholds small counts, in a table of strata by bins whose first row is the total."""
    line[(line > 0) & (line < least)] = np.nan
    protect(line, rows, np.full(line.shape[1], np.nan), least)


def protect(table: Floats, row_totals: Floats, column_totals: Floats, least: int) -> None:
    """Withholds more counts, as NaN, until no total less the counts shown gives one away."""
    pairs = [*zip(table, row_totals, strict=True), *zip(table.T, column_totals, strict=True)]
    while sum(hide_one_more(line, total, least) for line, total in pairs):
        pass


def hide_one_more(line: Floats, total: float, least: int) -> bool:
    """Withholds the smallest count, if what is withheld so far is one count or a small sum."""
    rest, shown = total - np.nansum(line), np.flatnonzero(line > 0)
    exposed = rest > 0 and (rest < least or np.isnan(line).sum() == 1) and len(shown) > 0
    if exposed:
        line[shown[line[shown].argmin()]] = np.nan
    return bool(exposed)
