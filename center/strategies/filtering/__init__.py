"""What all-for-all and all-for-one share: all but whose gradients go where."""

from copac.center.job import Job
from copac.center.strategies.filtering.oracle import Filter
from copac.center.strategies.filtering.streams import learn_from_streams
from copac.center.strategies.filtering.tables import learn_from_tables
from copac.common import pb
from copac.common.errors import InputError
from copac.common.protocol.plan import plan

PLAN = plan(each=(pb.Describe, pb.Gradient, pb.Metrics, pb.TrialMetrics))


async def filter_gradients(job: Job, sites: list[str], step: Filter) -> None:
    settings = job.settings
    tables = not all(job.members[site].can_draw for site in sites)
    if tables and settings.sample:
        raise InputError("--sample is for `copac simulate`: on files, a gradient covers every row")
    if tables and settings.similarity == "moments":
        raise InputError("--similarity moments is for `copac simulate`: on files, use fits")
    # Steps of 1/t need a known floor under the curvature, which the logistic loss lacks.
    one_pass = settings.sample and not job.schema.classes
    await (learn_from_streams if one_pass else learn_from_tables)(job, sites, step)
