"""Personalized Learning: Blum, Heinecke and Reyzin, Algorithms 1 and 2.

A model with error ε/4 on the uniform mixture has error ε/2 at half of the sites or more.
Those pass the test and leave, so each round halves the sites that wait.
"""

from copac.center.job import Job, uniform
from copac.center.registry import learn, strategy
from copac.center.strategies.doubling import MOST_DOUBLINGS, SampleDoubling, test
from copac.center.strategies.groups import learn_in_groups
from copac.common import pb
from copac.common.stats.schedule import paper_schedule


@strategy("personalized", uses_learner=True, sites_choose=True)
async def personalized(job: Job, sites: list[str]) -> None:
    if job.settings.epsilon is None:
        await learn_in_groups(job, sites)
    elif job.settings.constants == "paper":
        await in_fixed_rounds(job, sites)
    elif len(waiting := await while_it_helps(job, sites)) > 1:
        # ε is out of reach on their mixture, perhaps because they label differently.
        await learn_in_groups(job, waiting)
        job.board.tell(pb.Shelve(), waiting)


async def in_fixed_rounds(job: Job, waiting: list[str]) -> None:
    plan = paper_schedule(job.settings, len(job.members))
    effort = SampleDoubling(job, learn, plan.learn_to, plan.delta)
    for _ in range(plan.rounds):
        job.board.next_round()
        await effort.learn(uniform(waiting))
        if not (waiting := await test(job, waiting)):
            return


async def while_it_helps(job: Job, waiting: list[str]) -> list[str]:
    """Doubles the sample whenever fewer than half pass. Returns the sites that never did."""
    plan = paper_schedule(job.settings, len(job.members))
    effort = SampleDoubling(job, learn, plan.learn_to, job.settings.delta)
    for _ in range(2 * plan.rounds + MOST_DOUBLINGS):
        job.board.next_round()
        await effort.learn(uniform(waiting))
        before, waiting = len(waiting), await test(job, waiting)
        doubled = 2 * len(waiting) > before and effort.double()
        if not waiting or (len(waiting) == before and not doubled):
            break
        if len(waiting) < before:
            effort.start_over()
    return waiting
