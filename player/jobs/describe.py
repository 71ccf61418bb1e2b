"""A description at a site: counts and sums over all rows, for each group."""

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Floats, Ints, group_sums
from copac.common.errors import require
from copac.common.protocol.digits import FOR_ANY_UNITS
from copac.common.stats import radix
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.whole_table import cohort_of
from copac.player.privacy.releases import SiteFigure, Sum, exact_sum
from copac.player.privacy.small_groups import enough, reportable
from copac.player.tables.cohort import Cohort


def grouped(cohort: Cohort, by: pb.Column) -> tuple[Ints, int]:
    """Returns each row's group, and how many groups there are."""
    size = len(by.categories)
    require(size <= limits.GROUPS, "too many groups")
    if not size:
        return np.zeros(len(cohort), np.intp), 1
    return cohort.bins(by.name, by.categories).clip(max=size), size + 1


def binned(cohort: Cohort, column: pb.Column) -> tuple[Ints, int]:
    """Returns each row's bin, and how many bins there are. The last is for empty cells."""
    if column.kind == pb.KIND_TEXT:
        return cohort.bins(column.name, column.categories), len(column.categories) + 2
    values, cuts = cohort.values(column).astype(np.float32), np.array(column.cuts, np.float32)
    return np.where(np.isnan(values), len(cuts) + 1, cuts.searchsorted(values)), len(cuts) + 2


@handles(pb.CrossTab, on=Context)
def cross_tab(context: Context, post: pb.CrossTab) -> Sum:
    cohort = cohort_of(context)
    groups, count = grouped(cohort, post.by)
    places, width = np.zeros((1 + len(post.columns), len(groups)), np.int32), 1
    for line, column in zip(places[1:], post.columns, strict=True):
        bins, size = binned(cohort, column)
        line[:], width = width + bins, width + size
    places += groups * width
    return Sum(
        cohort.unlabelled_rows(), np.ones((len(groups), 1)), groups=places, size=count * width
    )


@handles(pb.Moments, on=Context)
def moments(context: Context, post: pb.Moments) -> Sum:
    cohort = cohort_of(context)
    groups, count = grouped(cohort, post.by)
    require(post.columns and all(c.scale > 0 for c in post.columns), "a column has no scale")
    terms = np.empty((len(groups), len(post.columns), 2), np.float32)
    for j, column in enumerate(post.columns):
        u = ((cohort.values(column).astype(float) - column.center) / column.scale).clip(-1, 1)
        terms[:, j] = np.nan_to_num(np.column_stack([u, 2 * u**2 - 1]))
    return Sum(cohort.unlabelled_rows(), terms.reshape(len(groups), -1), groups=groups, size=count)


@handles(pb.ExactMoments, on=Context)
def exact_moments(context: Context, post: pb.ExactMoments) -> Sum:
    cohort = cohort_of(context)
    groups, count = grouped(cohort, post.by)
    sums = np.zeros((count, len(post.columns), 2))
    for j, column in enumerate(post.columns):
        values = np.nan_to_num(cohort.values(column)).astype(float)
        sums[:, j] = group_sums(np.column_stack([values, values**2]), groups, count)
    return exact_sum(cohort.unlabelled_rows(), sums, FOR_ANY_UNITS)


@handles(pb.NextDigits, on=Context)
def next_digits(context: Context, post: pb.NextDigits) -> Sum:
    require(post.known < radix.DIGITS, "a prefix is too long")
    cohort, counts = cohort_of(context), []
    groups, _ = grouped(cohort, post.by)
    for search in post.searches:
        values = cohort.values(search.column)
        values = values[groups == search.group] if search.HasField("group") else values
        keys = radix.to_keys(values[~np.isnan(values)])
        counts += [radix.next_digits(keys, prefix, post.known) for prefix in search.prefixes]
    return exact_sum(cohort.unlabelled_rows(), np.array(counts, float))


@handles(pb.FollowUp, on=Context)
def follow_up(context: Context, post: pb.FollowUp) -> Sum:
    cohort, edges = cohort_of(context), np.array(post.edges, np.float32)
    require(len(edges) and edges[0] >= 0 and (np.diff(edges) > 0).all(), "edges do not rise")
    groups, count = grouped(cohort, post.by)
    time, event = cohort.values(post.time).astype(np.float32), cohort.events(post.event)
    cells, starts = edges.searchsorted(time), np.r_[0, edges]
    widths = np.diff(starts, append=starts[-1])[cells]
    followed = np.divide(time - starts[cells], widths, out=np.ones(len(time)), where=widths > 0)
    died = (event == 1) & (cells < len(edges))
    terms = np.column_stack([died, ~died * followed, ~died * (1 - followed)])
    terms[~(time >= 0) | np.isnan(event)] = 0
    places = groups * len(starts) + cells
    return Sum(cohort.unlabelled_rows(), terms, groups=places[None], size=count * len(starts))


@handles(pb.SiteBaseline, on=Context)
def site_baseline(context: Context, post: pb.SiteBaseline) -> SiteFigure:
    cohort, least, reply = cohort_of(context), context.options.min_group, pb.BaselineCounts()
    for column in post.columns:
        require(not column.cuts, "a site's own table has no ranges")
        bins, size = binned(cohort, column)
        counts = np.bincount(bins, minlength=size)
        shown = reportable(cohort.unlabelled_rows(), bins, size, least) | (counts == 0)
        line = reply.columns.add(counts=np.where(shown, counts, -1).tolist())
        if column.kind != pb.KIND_TEXT and can_average(
            cohort, values := cohort.values(column), least
        ):
            filled = values[~np.isnan(values)].astype(float)
            line.mean = filled.mean()
            if len(filled) > 1:
                line.sd = filled.std(ddof=1)
    return SiteFigure(reply, cohort.unlabelled_rows())


def can_average(cohort: Cohort, values: Floats, min_group: int) -> bool:
    """Whether enough subjects have a value, and none or enough have other than the commonest."""
    if not enough(cohort.unlabelled_rows(), min_group, filled := ~np.isnan(values)):
        return False
    found, counts = np.unique(values[filled], return_counts=True)
    unusual = filled & (values != found[counts.argmax()])
    return (
        len(found) == 1
        or 2 * counts.max() <= counts.sum()
        or enough(cohort.unlabelled_rows(), min_group, unusual)
    )
