"""Personalized Learning: Blum, Heinecke and Reyzin, Algorithms 1 and 2.

A model with error ε/4 on the uniform mixture has error ε/2 at half of the sites or more.
Those pass the test and leave, so each round halves the sites that wait.
"""

from copac.center.job import Job
from copac.center.methods import learn, strategy
from copac.center.sites import Sites
from copac.center.strategies import groups
from copac.center.strategies.doubling import MOST_DOUBLINGS, SampleDoubling, test
from copac.common import pb
from copac.common.protocol.plan import plan
from copac.common.stats.schedule import paper_schedule


@strategy("personalized", groups.PLAN, plan(each=[pb.Test]), uses_learner=True)
async def personalized(job: Job, sites: Sites) -> None:
    if job.settings.epsilon is None:
        await groups.learn_in_groups(job, sites)
    elif job.settings.constants == "paper":
        await in_fixed_rounds(job, sites)
    elif len(waiting := await while_it_helps(job, sites)) > 1:
        # ε is out of reach on their mixture, perhaps because they label differently.
        await groups.learn_in_groups(job, waiting)


async def in_fixed_rounds(job: Job, waiting: Sites) -> None:
    schedule = paper_schedule(job.settings, len(job.members))
    doubling = SampleDoubling(job, learn, schedule.learn_to, schedule.delta)
    for _ in range(schedule.rounds):
        job.sites.next_round()
        if not (waiting := await test(job, waiting, await doubling.learn(waiting.uniform()))):
            return


async def while_it_helps(job: Job, waiting: Sites) -> Sites:
    """Doubles the sample whenever fewer than half pass. Returns the sites that never did."""
    schedule = paper_schedule(job.settings, len(job.members))
    doubling = SampleDoubling(job, learn, schedule.learn_to, job.settings.delta)
    for _ in range(2 * schedule.rounds + MOST_DOUBLINGS):
        job.sites.next_round()
        model = await doubling.learn(waiting.uniform())
        before, waiting = len(waiting), await test(job, waiting, model)
        doubled = 2 * len(waiting) > before and doubling.double()
        if not waiting or (len(waiting) == before and not doubled):
            break
        if len(waiting) < before:
            doubling.start_over()
    return waiting
