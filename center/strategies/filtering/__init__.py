"""Gradient filtering: what all-for-all and all-for-one share.

Each site has a linear model of its own, and descends along a weighted sum of its neighbours'
gradients. The two strategies differ only in their `StepRule`.
"""

from copac.center.job import Job
from copac.center.strategies.filtering.oracle import StepRule
from copac.center.strategies.filtering.streams import learn_from_streams
from copac.center.strategies.filtering.tables import learn_from_tables
from copac.common import pb
from copac.common.errors import InputError
from copac.common.protocol.plan import plan

PLAN = plan(each=(pb.Describe, pb.Gradient, pb.Metrics, pb.TrialMetrics))


async def filter_gradients(job: Job, sites: list[str], step_rule: StepRule) -> None:
    """Learns in one pass over simulated rows where it can, and otherwise on whole tables."""
    settings = job.settings
    if not all(job.members[site].can_draw for site in sites):
        if settings.sample:
            raise InputError(
                "--sample is for `copac simulate`: on files, a gradient covers every row"
            )
        if settings.similarity == "moments":
            raise InputError("--similarity moments is for `copac simulate`: on files, use fits")
    # Steps of 1/t need a known floor under the curvature, which the logistic loss lacks.
    if settings.sample and not job.schema.classes:
        await learn_from_streams(job, sites, step_rule)
    else:
        await learn_from_tables(job, sites, step_rule)
