"""Counts rows by their time and their event, before a job on the time to an event begins."""

from copy import deepcopy

import numpy as np

from copac.common import pb
from copac.common.arrays import Ints
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.train import TrainSettings
from copac.common.stats.hazard import MOST_CUTS, has_outcome
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.whole_table import cohort_of, table_of
from copac.player.privacy.releases import Sum
from copac.player.tables.model_input import with_classes


def counts(rows: Rows, places: Ints, size: int, count_subjects: bool) -> Sum:
    """Returns `size` counts. Each line of `places` gives every row one count that it adds to."""
    weights = rows.subject_weights if count_subjects else np.ones(len(rows))
    return Sum(rows, weights[:, None], groups=places, size=size)


@handles(pb.CountOutcomes, on=Context)
def count_outcomes(context: Context, post: pb.CountOutcomes) -> Sum:
    """Counts the rows by whether they have a time, and by what their label tells."""
    cohort = cohort_of(context)
    time = cohort.values(post.time)
    kind_of_time = np.select([time >= 0, np.isnan(time)], [0, 1], default=2)
    event = post.event
    if isinstance(context.settings, TrainSettings | EvaluateSettings):
        # A model's label may have another name at each site, and be given by its codes.
        event = deepcopy(event)
        event.column = cohort.label_name or ""
        cohort, _ = with_classes(cohort, [event.positive, event.negative or event.positive])
    outcome = np.nan_to_num(cohort.events(event), nan=2).astype(np.intp)
    places = 3 * kind_of_time + outcome
    return counts(cohort.unlabelled_rows(), places[None], 3 * 3, post.count_subjects)


@handles(pb.CountFollowUp, on=Context)
def count_follow_up(context: Context, post: pb.CountFollowUp) -> Sum:
    """Counts the training subjects that are censored, and that have the event, in each interval."""
    settings = context.settings_as(TrainSettings)
    cuts = np.array(post.cuts)
    require(
        settings.time and len(cuts) <= MOST_CUTS and (np.diff(cuts) > 0).all(),
        "times are counted on wrong terms",
    )
    source = table_of(context)
    cohort, training = source.cohort(settings), source.training_places(settings)
    y = cohort.follow_up(post.survival)[training]
    places = 2 * cuts.searchsorted(y[:, 0]) + y[:, 1].astype(np.intp)
    rows, terms = cohort.unlabelled_rows(rows=training), has_outcome(y)[:, None].astype(float)
    return Sum(rows, terms, groups=places[None], size=2 * (len(cuts) + 1), by_subject=True)
