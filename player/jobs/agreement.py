"""The site's half of agreeing on columns: its offer, and its rows' counts in the center's bins."""

import numpy as np

from copac.common import pb
from copac.common.data.grid import magnitudes
from copac.common.data.schema import MISSING, Schema
from copac.common.errors import require
from copac.common.protocol.subjects import STEPS, SUBJECT_ROWS
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.whole_table import cohort_of
from copac.player.privacy.releases import Names, Sum


@handles(pb.Summarize, on=Context)
def summarize(context: Context, post: pb.Summarize) -> Names:
    require(post.cuts < MISSING, "the job's terms are unknown")
    return Names(context.source.offer(context.settings, post.cuts))


@handles(pb.Histogram, on=Context)
def histogram(context: Context, post: pb.Histogram) -> Sum:
    """Counts the rows in each bin of each column. A column's last count is of its empty cells."""
    require(0.25 <= post.shift <= 4, "a grid is shifted too far")
    wire = pb.Schema(columns=post.columns)
    for column in wire.columns:
        column.scale = 1
        if column.kind != pb.KIND_TEXT and not column.cuts:
            column.cuts.extend(magnitudes(post.shift).tolist())
    schema = Schema(wire)
    rows = context.source.rows_to_bin(context.settings, schema, post.label)
    sizes = np.array(schema.bin_counts, np.int32)[:, None] + 1
    starts = sizes.cumsum(dtype=np.int32)[:, None] - sizes
    places = starts + np.where(rows.bins == MISSING, sizes - 1, rows.bins)
    return Sum(rows, np.ones((len(rows), 1)), groups=places, size=int(sizes.sum()), by_subject=True)


@handles(pb.CountRows, on=Context)
def count_rows(context: Context, post: pb.CountRows) -> Sum:
    rows = cohort_of(context).unlabelled_rows()
    return Sum(rows, np.ones((len(rows), 1)), by_subject=True)


@handles(pb.CountSubjects, on=Context)
def count_subjects(context: Context, post: pb.CountSubjects) -> Sum:
    rows = cohort_of(context).unlabelled_rows()
    sizes = 1 / rows.subject_weights  # each row's subject has so many
    reached = (sizes[:, None] - (SUBJECT_ROWS - STEPS)) / STEPS
    return Sum(rows, reached.clip(0, 1), by_subject=True)
