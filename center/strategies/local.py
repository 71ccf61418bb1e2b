"""The baseline: each site learns from its own rows, and sends none."""

from copac.center.job import Goal, Job, Learned
from copac.center.learners.sizes import sample_size
from copac.center.methods import strategy
from copac.center.sites import OWN, Sites
from copac.center.strategies.doubling import SampleDoubling, test
from copac.common import pb
from copac.common.fitting.metrics import Metrics
from copac.common.protocol.plan import plan
from copac.common.stats.schedule import paper_schedule


@strategy("local", plan(each=(pb.Metrics, pb.Test)))
async def local(job: Job, sites: Sites) -> None:
    """Doubles each site's sample until it passes. A table is fitted whole as its site finishes."""
    waiting = sites.only(site for site in sites if job.members[site].can_draw)
    if job.settings.epsilon is None or not waiting:
        return
    schedule = paper_schedule(job.settings, len(job.members))
    doubling = SampleDoubling(job, learn_alone, schedule.learn_to, schedule.delta)
    while True:
        job.sites.next_round()
        await doubling.learn(waiting.uniform())
        if not (waiting := await test(job, waiting, OWN)) or not doubling.double():
            return


async def learn_alone(job: Job, sites: Sites, goal: Goal) -> Learned:
    sites.tell({s: pb.LearnAlone(rows=sample_size(job, goal, job.members[s].noise)) for s in sites})
    totals = await sites.numbers(
        pb.Metrics(models=[sites.number(OWN)], max_loss=0),
        3,
        bound=2**0.5,
        share=sites.privacy_left(steering=True) / 2,
    )
    return Learned(OWN, Metrics.of(*totals.values()).error, can_grow=True)
