"""The site's half of agreeing on columns: its offer, and its rows' counts in the center's bins."""

from collections.abc import Iterable
from copy import deepcopy

import numpy as np

from copac.common import pb
from copac.common.data.blocks import Which
from copac.common.data.grid import magnitudes
from copac.common.data.rows import Rows
from copac.common.data.schema import MISSING, Schema
from copac.common.errors import require
from copac.common.protocol.subjects import STEPS, SUBJECT_ROWS
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.whole_table import cohort_of
from copac.player.privacy.releases import Names, Outline, Sum, exact_sum
from copac.player.tables.table_source import TableSource


@handles(pb.Summarize, on=Context)
def summarize(context: Context, post: pb.Summarize) -> Names:
    require(post.cuts < MISSING, "the job's terms are unknown")
    return Names(context.source.offer(context.settings, post.cuts))


@handles(pb.ReadOutline, on=Context)
def read_outline(context: Context, post: pb.ReadOutline) -> Outline:
    """Gives the site's settings, and the verdict on dependent rows."""
    options, source = context.options, context.source
    outcome = pb.Outcome(
        earlier_jobs=context.earlier_jobs,
        min_group=options.min_group,
        grouped=options.group is not None,
        independent_rows=options.independent_rows,
    )
    if not isinstance(source, TableSource):
        return Outline(outcome)
    dependence = source.dependence(context.settings, post.task)
    outcome.MergeFrom(pb.Outcome(reason=dependence.warning))
    for note in dependence.notes:
        outcome.repeated_rows = max(note.count, options.min_group)
    return Outline(outcome)


@handles(pb.Histogram, on=Context)
def histogram(context: Context, post: pb.Histogram) -> Sum:
    """Counts the rows in each bin of each column. A column's last count is of its empty cells."""
    require(0.25 <= post.shift <= 4, "a grid is shifted too far")
    wire = pb.Schema(columns=post.columns)
    for column in wire.columns:
        column.scale = 1
        if column.kind != pb.KIND_TEXT and not column.cuts:
            column.cuts.extend(magnitudes(post.shift).tolist())
    schema = Schema(with_left_empty(wire, post.left_empty, context.name))
    rows = context.source.rows_to_bin(context.settings, schema, post.label)
    sizes = np.array(schema.bin_counts, np.int32)[:, None] + 1
    starts = sizes.cumsum(dtype=np.int32)[:, None] - sizes

    def of_block(_: Which, block: Rows) -> Sum:
        places = starts + np.where(block.bins == MISSING, sizes - 1, block.bins)
        ones = np.ones((len(block), 1))
        return Sum(block, ones, groups=places, size=int(sizes.sum()), by_subject=True)

    return Sum.by_blocks(rows, of_block)


def with_left_empty(schema: pb.Schema, left_empty: Iterable[pb.LeftEmpty], site: str) -> pb.Schema:
    """Returns a schema in which the columns that this site must take as empty are marked."""
    names = {entry.column for entry in left_empty if entry.site == site}
    marked = deepcopy(schema)
    for column in marked.columns:
        column.left_empty = column.name in names
    return marked


@handles(pb.CountSides, on=Context)
def count_sides(context: Context, post: pb.CountSides) -> Sum:
    cohort = cohort_of(context)
    sizes = np.abs(cohort.values(post.column))
    counted = np.flatnonzero(sizes > 0)
    sides = (sizes[counted] > post.size).astype(np.intp)
    rows = cohort.unlabelled_rows(rows=counted)
    counts = Sum(rows, np.eye(2)[sides], by_subject=True)
    if context.settings.privacy != "exact":
        return counts
    # No mask hides these, so they are rounded until a few subjects do not show.
    step = 2 * context.options.min_group
    return exact_sum(rows, step * np.rint(counts.total() / step))


@handles(pb.CountRows, on=Context)
def count_rows(context: Context, post: pb.CountRows) -> Sum:
    rows = cohort_of(context).unlabelled_rows()
    return Sum(rows, np.ones((len(rows), 1)), by_subject=True)


@handles(pb.CountSubjects, on=Context)
def count_subjects(context: Context, post: pb.CountSubjects) -> Sum:
    def of_block(_: Which, block: Rows) -> Sum:
        sizes = 1 / block.subject_weights  # each row's subject has so many
        reached = (sizes[:, None] - (SUBJECT_ROWS - STEPS)) / STEPS
        return Sum(block, reached.clip(0, 1), by_subject=True)

    return Sum.by_blocks(cohort_of(context).unlabelled_rows(), of_block)
