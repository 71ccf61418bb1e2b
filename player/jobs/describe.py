"""A description at a site: counts and sums over all rows, for each group.

`study.proto` gives the layout of each reply.
"""

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Floats, Ints, group_sums
from copac.common.data.blocks import ALL, Which
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.common.protocol.digits import FOR_ANY_UNITS
from copac.common.stats import radix
from copac.common.stats.suppression import hidden_parts, is_large, is_small
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.outcomes import counts
from copac.player.jobs.whole_table import cohort_of
from copac.player.privacy.releases import SiteFigure, Sum, exact_sum
from copac.player.tables.cohort import Cohort, encoder

WITHHELD = -1  # in place of a count


def grouped(cohort: Cohort, by: pb.Column) -> tuple[Ints, int]:
    """Returns each row's group, and how many groups there are."""
    categories = len(by.categories)
    require(categories <= limits.GROUPS, "too many groups")
    if not categories:
        return np.zeros(len(cohort), np.intp), 1
    return cohort.bins(by.name, by.categories).clip(max=categories), categories + 1


def binner(cohort: Cohort, column: pb.Column) -> tuple[Callable[[Which], Ints], int]:
    """Returns what gives rows' bins, and how many bins there are. The last is for empty cells."""
    if column.kind == pb.KIND_TEXT:
        size = len(column.categories) + 2
        bins = cohort.bins(column.name, column.categories)
        return lambda rows: bins[rows], size
    encode = encoder(cohort.cells(column), column)
    cuts = np.array(column.cuts, np.float32)

    def bins_of(rows: Which) -> Ints:
        values = encode(rows).astype(np.float32)
        return np.where(np.isnan(values), len(cuts) + 1, cuts.searchsorted(values))

    return bins_of, len(cuts) + 2


@handles(pb.CrossTab, on=Context)
def cross_tab(context: Context, post: pb.CrossTab) -> Sum:
    """Counts each group's rows, and those in each bin of each column."""
    cohort = cohort_of(context)
    groups, group_count = grouped(cohort, post.by)
    binners = [binner(cohort, column) for column in post.columns]
    # One group's part of the reply starts with its rows.
    *starts, width = accumulate((size for _, size in binners), initial=1)

    def of_block(which: Which, block: Rows) -> Sum:
        places = np.zeros((1 + len(binners), len(block)), np.intp)
        for line, start, (bins_of, _) in zip(places[1:], starts, binners, strict=True):
            line[:] = bins_of(which)
            line += start
        places += groups[which] * width
        return counts(block, places, group_count * width, post.count_subjects)

    return Sum.by_blocks(cohort.unlabelled_rows(), of_block)


@handles(pb.Moments, on=Context)
def moments(context: Context, post: pb.Moments) -> Sum:
    """Adds up each column's values and their squares, both scaled to lie between -1 and 1."""
    require(post.columns and all(c.scale > 0 for c in post.columns), "a column has no scale")
    cohort = cohort_of(context)
    groups, group_count = grouped(cohort, post.by)
    encoders = [encoder(cohort.cells(column), column) for column in post.columns]

    def of_block(which: Which, block: Rows) -> Sum:
        terms = np.empty((len(block), 2 * len(post.columns)), np.float32)
        for j, (column, encode) in enumerate(zip(post.columns, encoders, strict=True)):
            u = ((encode(which) - column.center) / column.scale).clip(-1, 1)
            terms[:, 2 * j], terms[:, 2 * j + 1] = u, 2 * u**2 - 1
        terms[np.isnan(terms)] = 0
        return Sum(block, terms, groups=groups[which], size=group_count)

    return Sum.by_blocks(cohort.unlabelled_rows(), of_block, is_grouped=True)


@handles(pb.ExactMoments, on=Context)
def exact_moments(context: Context, post: pb.ExactMoments) -> Sum:
    """Adds up each column's distances from a center, and their squares, in double precision."""
    cohort = cohort_of(context)
    groups, group_count = grouped(cohort, post.by)
    shape = (group_count, len(post.columns))
    require(len(post.centers) in (0, group_count * len(post.columns)), "wrong number of centers")
    centers = np.reshape(post.centers, shape) if post.centers else np.zeros(shape)
    sums = np.zeros((*shape, 2))
    for j, column in enumerate(post.columns):
        distances = np.nan_to_num(cohort.values(column) - centers[groups, j])
        sums[:, j] = group_sums(np.column_stack([distances, distances**2]), groups, group_count)
    return exact_sum(cohort.unlabelled_rows(), sums, FOR_ANY_UNITS)


@handles(pb.NextDigits, on=Context)
def next_digits(context: Context, post: pb.NextDigits) -> Sum:
    """Counts the values whose keys go on with each digit, for each prefix of each search."""
    require(post.known < radix.DIGITS, "a prefix is too long")
    cohort = cohort_of(context)
    groups, _ = grouped(cohort, post.by)
    found = []
    for search in post.searches:
        values = cohort.values(search.column)
        if search.HasField("group"):
            values = values[groups == search.group]
        keys = radix.to_keys(values[~np.isnan(values)])
        found += [radix.next_digits(keys, prefix, post.known) for prefix in search.prefixes]
    return exact_sum(cohort.unlabelled_rows(), np.array(found, float))


@handles(pb.FollowUp, on=Context)
def follow_up(context: Context, post: pb.FollowUp) -> Sum:
    """Counts each group's events and censored rows in each interval of time."""
    edges = np.array(post.edges, np.float32)
    require(len(edges) and edges[0] >= 0 and (np.diff(edges) > 0).all(), "edges do not rise")
    cohort = cohort_of(context)
    groups, group_count = grouped(cohort, post.by)
    time = cohort.values(post.time).astype(np.float32)
    event = cohort.events(post.event)
    intervals = edges.searchsorted(time)
    at_end = time == np.append(edges, np.inf)[intervals]
    ending = np.select([event == 1, ~at_end], [0, 1], default=2)
    width = 3 * (len(edges) + 1) + 1
    usable = (time >= 0) & ~np.isnan(event)
    places = groups * width + np.where(usable, 3 * intervals + ending, width - 1)
    return counts(cohort.unlabelled_rows(), places[None], group_count * width, post.count_subjects)


@handles(pb.SiteBaseline, on=Context)
def site_baseline(context: Context, post: pb.SiteBaseline) -> SiteFigure:
    """Gives the site's own counts, means and standard deviations, without its small groups."""
    cohort = cohort_of(context)
    rows = cohort.unlabelled_rows()
    least = context.options.min_group
    reply = pb.BaselineCounts()
    for column in post.columns:
        require(not column.cuts, "a site's own table has no ranges")
        bins_of, size = binner(cohort, column)
        bins = bins_of(ALL)
        subjects = np.bincount(bins, rows.subject_weights, minlength=size).astype(float)
        hidden = hidden_parts(subjects, least)
        line = reply.columns.add()
        line.counts.extend(np.where(hidden, WITHHELD, np.bincount(bins, minlength=size)).tolist())
        line.subjects.extend(np.where(hidden, WITHHELD, subjects).tolist())
        if column.kind == pb.KIND_TEXT:
            continue
        values = cohort.values(column)
        filled = ~np.isnan(values)
        if can_average(values[filled], rows.subject_weights[filled], least):
            line.mean = values[filled].mean()
            if filled.sum() > 1:
                line.sd = values[filled].std(ddof=1)
    return SiteFigure(reply, rows)


def can_average(values: Floats, weights: Floats, least: int) -> bool:
    """Returns whether enough subjects have a value, and a mean would not show those of a few.

    It would if most rows have one value, and only a small group has any other.
    """
    if not is_large(weights.sum(), least):
        return False
    distinct, rows = np.unique(values, return_counts=True)
    if 2 * rows.max() <= len(values):
        return True
    unusual = values != distinct[rows.argmax()]
    return not is_small(weights[unusual].sum(), least)
