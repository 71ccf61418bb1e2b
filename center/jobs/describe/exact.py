"""A description from exact sums: what the pooled rows would give, less what is of small groups."""

import numpy as np

from copac.center.jobs.describe.contents import (
    REST,
    Contents,
    bin_count,
    by_column,
    cross_tab_size,
    published_counts,
    with_total,
)
from copac.center.jobs.describe.exact_numbers import add_numbers
from copac.center.jobs.describe.survival import add_exact_curves
from copac.center.jobs.exact_sums import ExactCounts, exact_counts
from copac.center.jobs.outcomes import Outcomes
from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.errors import require
from copac.common.phrases import listed
from copac.common.protocol.plan import plan
from copac.common.stats.suppression import hidden_cells, hidden_parts

PLAN = plan(sums=(pb.CrossTab, pb.ExactMoments, pb.NextDigits), each=[pb.SiteBaseline])


class PooledColumn:
    """One column's counts in each group, and which of their totals are withheld."""

    def __init__(self, counts: ExactCounts, least: int, withheld: Mask | None) -> None:
        self.counts = counts  # of shape (groups, bins)
        self.subjects: Floats = counts.subjects.sum(axis=0)
        self.hidden = hidden_parts(self.subjects, least, withheld)
        self._least = least

    def hidden_in_parts(self, subjects: Floats, totals: Floats) -> Mask:
        """Returns which counts to withhold where the rows are parted into groups, or sites."""
        return hidden_cells(subjects, totals, self.subjects, self._least, self.hidden)


async def describe(contents: Contents, found: pb.Description) -> None:
    """Fills in the counts, the figures of numbers, the curves, and each site's own figures."""
    tables = contents.tables
    await tables.check_units(contents.numbers)
    if contents.time:
        query = pb.CountOutcomes(time=contents.time, event=contents.event)
        contents.take_outcomes(await Outcomes.exact(tables, query))

    columns = await add_counts(contents, found)
    if contents.numbers:
        values = count_values(contents, columns)
        last_time = await add_numbers(contents, [found.overall, *found.groups], values)
        if contents.time:
            await add_exact_curves(contents, found, last_time)
    if len(tables.included) > 1:
        await add_sites(contents, found, columns)


async def add_counts(contents: Contents, found: pb.Description) -> dict[str, PooledColumn]:
    """Adds the strata of all rows and of the groups, with their counts."""
    query = pb.CrossTab(columns=contents.columns, by=contents.by)
    shape = (len(contents.groups), cross_tab_size(contents.columns))
    counts = await exact_counts(contents.tables, query, *shape)
    least = contents.tables.min_group
    withheld = {}
    if contents.by:
        counts, withheld[contents.by.name] = merge_small_groups(contents, contents.by, counts)

    found.overall.CopyFrom(contents.stratum())
    found.groups.extend(contents.stratum(name) for name in contents.groups)
    strata = [found.overall, *found.groups]
    for stratum, rows in zip(strata, with_total(counts.rows[:, 0]), strict=True):
        stratum.rows.value = rows

    rows_by_column = by_column(counts.rows, contents.columns)
    subjects_by_column = by_column(counts.subjects, contents.columns)
    columns = {}
    for j, column in enumerate(contents.columns):
        own = ExactCounts(rows_by_column[j], subjects_by_column[j])
        pooled = columns[column.name] = PooledColumn(own, least, withheld.get(column.name))
        set_counts(found.overall.columns[j], own.rows.sum(axis=0), pooled.hidden)
        hidden = pooled.hidden_in_parts(own.subjects, counts.subjects[:, 0])
        for g, group in enumerate(found.groups):
            set_counts(group.columns[j], own.rows[g], hidden[g])
    return columns


def merge_small_groups(
    contents: Contents, by: pb.Column, counts: ExactCounts
) -> tuple[ExactCounts, Mask]:
    """Moves into the last group those whose sizes would have to be withheld.

    The total less the other groups would give their sum in any case. Returns the new groups'
    counts, and which of the `--by` column's own counts to withhold, so that they tell no more.
    """
    least = contents.tables.min_group
    merged = hidden_parts(counts.subjects[:, 0], least)
    place = [column.name for column in contents.columns].index(by.name)
    own_subjects = by_column(counts.subjects, contents.columns)[place].sum(axis=0)
    in_last_group = np.append(merged[:-1], [True, True])  # its other words, and its empty cells
    withheld = np.zeros(len(own_subjects), bool)
    if merged.any() or hidden_parts(own_subjects, least).any():
        withheld = in_last_group
    if not merged[:-1].any():
        return counts, withheld

    names = np.array(by.categories, object)
    contents.by = pb.Column(name=by.name, kind=by.kind, categories=names[~merged[:-1]].tolist())
    contents.tables.notes.append(
        f"The group {REST!r} takes in {listed(names[merged[:-1]].tolist())}, so that no group has "
        f"fewer than {least} subjects (--min-group)."
    )
    merged[-1] = True

    def merge(by_group: Floats) -> Floats:
        return np.vstack([by_group[~merged], by_group[merged].sum(axis=0)])

    return ExactCounts(merge(counts.rows), merge(counts.subjects)), withheld


def set_counts(figures: pb.Description.Figures, rows: Floats, hidden: Mask) -> None:
    for place, statistic in published_counts(figures).items():
        if not hidden[place]:
            statistic.value = rows[place]


def count_values(contents: Contents, columns: dict[str, PooledColumn]) -> ExactCounts:
    """Returns how many values each group has in each column of numbers."""
    counts = [columns[column.name].counts for column in contents.numbers]
    return ExactCounts(
        rows=np.column_stack([own.rows[:, 0] for own in counts]),
        subjects=np.column_stack([own.subjects[:, 0] for own in counts]),
    )


async def add_sites(
    contents: Contents, found: pb.Description, columns: dict[str, PooledColumn]
) -> None:
    """Adds the sites' own figures, less those that would give a withheld one away."""
    tables = contents.tables
    sizes = [bin_count(column) for column in contents.columns]

    def check(site: str, reply: pb.BaselineCounts) -> None:
        require([len(line.counts) for line in reply.columns] in ([], sizes), "wrong counts")
        require(all(len(c.subjects) == len(c.counts) for c in reply.columns), "wrong counts")

    query = pb.SiteBaseline(columns=contents.columns)
    replies = await contents.sites.each(query, pb.BaselineCounts, check)
    found.sites.extend(contents.stratum(site) for site in tables.included)
    totals = np.array([tables.subjects(site) for site in tables.included], float)
    for j, column in enumerate(contents.columns):
        # A site that is too small, or was lost, has withheld everything.
        nothing = pb.BaselineCounts.Line(counts=[-1] * sizes[j], subjects=[-1] * sizes[j])
        lines = [
            replies[site].columns[j] if site in replies and replies[site].columns else nothing
            for site in tables.included
        ]
        subjects = np.array([line.subjects for line in lines], float)
        subjects[subjects < 0] = np.nan
        hidden = columns[column.name].hidden_in_parts(subjects, totals)
        without_mean = hidden_means(lines, subjects[:, 0], tables.min_group)
        for i, line in enumerate(lines):
            figures = found.sites[i].columns[j]
            set_counts(figures, np.array(line.counts, float), hidden[i])
            if not without_mean[i]:
                figures.mean.value = line.mean
                if line.HasField("sd"):
                    figures.sd.value = line.sd


def hidden_means(lines: list[pb.BaselineCounts.Line], values: Floats, least: int) -> Mask:
    """Returns which sites' means to withhold, given the subjects with a value (NaN if unknown).

    A mean that its site withheld may rest on one subject, and one that it gave rests on enough.
    """
    withheld = np.array([not line.HasField("mean") for line in lines])
    fewest_subjects = np.where(withheld, np.fmin(values, 1), np.fmax(values, least))
    return hidden_parts(fewest_subjects, least, withheld)
