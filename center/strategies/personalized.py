"""Personalized Learning: Blum, Heinecke and Reyzin (2021), Algorithms 1 and 2.

A model with error ε/4 on the uniform mixture has error ε/2 at half of the sites or more.
Those pass the test and leave, so each round halves the sites that wait.
"""

from copac.center.job import Job
from copac.center.methods import learn
from copac.center.registry import strategy
from copac.center.sites import Sites
from copac.center.strategies.doubling import DOUBLING, SampleDoubling
from copac.center.strategies.group_split import SPLIT_PLAN
from copac.center.strategies.groups import learn_in_groups
from copac.center.strategies.site_tests import test
from copac.common import pb
from copac.common.protocol.plan import plan
from copac.common.stats.schedule import paper_schedule


@strategy("personalized", plan(each=[pb.Test]), SPLIT_PLAN, uses_learner=True)
async def personalized(job: Job, sites: Sites) -> None:
    if job.settings.epsilon is None:
        await learn_in_groups(job, sites)
    elif job.settings.constants == "paper":
        await with_paper_constants(job, sites)
    else:
        waiting = await with_practical_constants(job, sites)
        if len(waiting) > 1:  # ε is out of reach on their mixture: they may label differently
            await learn_in_groups(job, waiting)


async def with_paper_constants(job: Job, waiting: Sites) -> None:
    """Runs the algorithm as the paper states it, on samples of the paper's size."""
    schedule = paper_schedule(job.settings, len(job.members))
    sample = SampleDoubling(job, learn, schedule.learn_to, schedule.delta)
    for _ in range(schedule.rounds):
        job.sites.next_round()
        model = await sample.learn(waiting.uniform())
        waiting = await test(job, waiting, model)
        if not waiting:
            return


async def with_practical_constants(job: Job, waiting: Sites) -> Sites:
    """Doubles a small sample whenever fewer than half pass. Returns the sites that never did."""
    schedule = paper_schedule(job.settings, len(job.members))
    sample = SampleDoubling(job, learn, schedule.learn_to, job.settings.delta)
    for _ in range(2 * schedule.rounds + DOUBLING.most):
        job.sites.next_round()
        model = await sample.learn(waiting.uniform())
        tested = len(waiting)
        waiting = await test(job, waiting, model)
        if not waiting:
            break
        passed = tested - len(waiting)
        doubled = passed < tested / 2 and sample.double()
        if passed:
            sample.start_over()
        elif not doubled:
            break
    return waiting
