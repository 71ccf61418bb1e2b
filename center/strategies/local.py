"""The baseline: each site learns from its own rows, and sends none."""

from copac.center.job import Goal, Job, Learned, Mixture, uniform
from copac.center.learners.sizes import sample_size
from copac.center.registry import strategy
from copac.center.strategies.doubling import SampleDoubling, test
from copac.common import pb
from copac.common.stats.schedule import paper_schedule


@strategy("local", uses_learner=False, sites_choose=True, regresses=True)
async def local(job: Job, waiting: list[str]) -> None:
    """A site with a table fits all of it as it finishes. Only endless rows need sizing."""
    waiting = [site for site in waiting if job.members[site].training_rows is None]
    if job.settings.epsilon is None or not waiting:
        return
    plan = paper_schedule(job.settings, len(job.members))
    effort = SampleDoubling(job, learn_alone, plan.learn_to, plan.delta)
    while True:
        job.board.next_round()
        await effort.learn(uniform(waiting))
        if not (waiting := await test(job, waiting)) or not effort.double():
            return


async def learn_alone(job: Job, sites: Mixture, goal: Goal) -> Learned:
    posts = {s: pb.LearnAlone(rows=sample_size(job, goal, job.members[s].noise)) for s in sites}
    replies = await job.board.ask_each(posts, pb.Appraisal)
    errors = [error for reply in replies.values() for error in reply.errors[:1]]
    return Learned(sum(errors) / len(errors) if errors else None, can_grow=True)
