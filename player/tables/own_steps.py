"""The exact rows left after each step of a cohort, for the site's own report alone."""

import numpy as np

from copac.common import pb
from copac.common.protocol.cohort_steps import ALL_ROWS, LABELLED, filter_names
from copac.common.settings.base import JobSettings
from copac.player.tables.cohort import Cohort


def own_steps(cohort: Cohort, settings: JobSettings) -> list[pb.CohortStep]:
    steps = [pb.CohortStep(step=ALL_ROWS, rows=len(cohort.table))]
    if cohort.filters_passed is None:
        return steps
    for passed, name in enumerate(filter_names(settings), 1):
        rows = int(np.count_nonzero(cohort.filters_passed >= passed))
        steps.append(pb.CohortStep(step=name, rows=rows))
    if cohort.unlabelled:
        steps.append(pb.CohortStep(step=LABELLED, rows=len(cohort)))
    return steps
