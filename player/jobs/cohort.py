"""The site's half of checking the options that choose a cohort, and of counting its rows."""

import numpy as np

from copac.common import pb
from copac.common.errors import require
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.whole_table import cohort_of, table_of
from copac.player.privacy.releases import Outline, Sum
from copac.player.tables.derived import KINDS


@handles(pb.CheckCohort, on=Context)
def check_cohort(context: Context, post: pb.CheckCohort) -> Outline:
    names = table_of(context).check_names(context.settings)
    cohort_of(context)  # so that whatever else would stop the job does so before any sum
    scope = names.scope
    read = {name for term in scope.definitions.values() for name in scope.sources(term)}
    sources = [pb.Column(name=name, kind=KINDS[scope.term(name).type]) for name in sorted(read)]
    unknown = [pb.Withheld(column=name, reason=why) for name, why in names.unknown_drops.items()]
    return Outline(pb.CohortOutline(sources=sources, unknown=unknown))


@handles(pb.CountCohort, on=Context)
def count_cohort(context: Context, post: pb.CountCohort) -> Sum:
    """Counts each row of the table once: at the step that left it out, or in the cohort."""
    cohort = cohort_of(context)
    require(cohort.filters_passed is not None, "a job with no filter has no steps to count")
    assert cohort.filters_passed is not None
    places = cohort.filters_passed.astype(np.intp)
    places[cohort.places] += 1
    rows = cohort.whole.unlabelled_rows()
    weights = rows.subject_weights if post.count_subjects else np.ones(len(rows))
    return Sum(rows, weights[:, None], groups=places[None], size=cohort.filters + 2)
