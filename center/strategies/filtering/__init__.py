"""What all-for-all and all-for-one share: all but whose gradients go where."""

from copac.center.job import Job
from copac.center.strategies.filtering.oracle import Filter
from copac.center.strategies.filtering.streams import learn_from_streams
from copac.center.strategies.filtering.tables import learn_from_tables
from copac.common.errors import InputError


async def filter_gradients(job: Job, sites: list[str], step: Filter) -> None:
    settings = job.settings
    simulated = all(job.members[site].training_rows is None for site in sites)
    if not simulated and settings.sample:
        raise InputError("--sample is for `copac simulate`: on files, a gradient covers every row")
    if not simulated and settings.similarity == "moments":
        raise InputError("--similarity moments is for `copac simulate`: on files, use fits")
    # Steps of 1/t need a known floor under the curvature, which the logistic loss lacks.
    learn = learn_from_streams if simulated and settings.task == "regress" else learn_from_tables
    await learn(job, sites, step)
