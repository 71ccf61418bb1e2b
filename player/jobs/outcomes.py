"""Counts the rows that lack a time or a label, for curves and for Cox regression."""

import numpy as np

from copac.common import pb
from copac.common.arrays import Ints
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.whole_table import cohort_of
from copac.player.privacy.releases import Sum
from copac.player.tables.cohort import Cohort


def counts(cohort: Cohort, places: Ints, size: int, count_subjects: bool) -> Sum:
    """Returns `size` counts. Each line of `places` gives every row one count that it adds to."""
    rows = cohort.unlabelled_rows()
    weights = rows.subject_weights if count_subjects else np.ones(len(rows))
    return Sum(rows, weights[:, None], groups=places, size=size)


@handles(pb.CountOutcomes, on=Context)
def count_outcomes(context: Context, post: pb.CountOutcomes) -> Sum:
    """Counts the rows by whether they have a time, and by what their label tells."""
    cohort = cohort_of(context)
    time = cohort.values(post.time)
    kind_of_time = np.select([time >= 0, np.isnan(time)], [0, 1], default=2)
    outcome = np.nan_to_num(cohort.events(post.event), nan=2).astype(np.intp)
    places = 3 * kind_of_time + outcome
    return counts(cohort, places[None], 3 * 3, post.count_subjects)
