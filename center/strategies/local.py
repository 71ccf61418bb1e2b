"""The baseline: each site learns from its own rows, and sends none."""

from copac.center.job import Goal, Job, Learned
from copac.center.learners.sizes import sample_size
from copac.center.registry import strategy
from copac.center.sites import OWN, Sites
from copac.center.strategies.doubling import SampleDoubling
from copac.center.strategies.site_tests import test
from copac.common import pb
from copac.common.fitting.metrics import Metrics
from copac.common.protocol.plan import plan
from copac.common.stats.schedule import paper_schedule


@strategy("local", plan(each=[pb.Metrics, pb.Test]))
async def local(job: Job, sites: Sites) -> None:
    """Doubles each simulated site's sample until it passes.

    A site with a table has nothing to do here: it fits all of its rows as it finishes.
    """
    waiting = sites.only(site for site in sites if job.members[site].can_draw)
    if job.settings.epsilon is None or not waiting:
        return
    schedule = paper_schedule(job.settings, len(job.members))
    sample = SampleDoubling(job, learn_alone, schedule.learn_to, schedule.delta)
    while True:
        job.sites.next_round()
        await sample.learn(waiting.uniform())
        waiting = await test(job, waiting, OWN)
        if not waiting or not sample.double():
            return


async def learn_alone(job: Job, sites: Sites, goal: Goal) -> Learned:
    """Has each site fit a model to its own sample, and finds their error over all steering rows."""
    rows = {site: sample_size(job, goal, job.members[site].noise) for site in sites}
    sites.tell({site: pb.LearnAlone(rows=count) for site, count in rows.items()})
    totals = await sites.numbers(
        pb.Metrics(models=[sites.number(OWN)], max_loss=0),
        3,
        bound=2**0.5,  # a subject adds 1 to the count, and at most 1 to the errors
        share=sites.privacy_left(pb.PART_STEERING) / 2,
    )
    return Learned(OWN, Metrics.of(*totals.values()).error, can_grow=True)
