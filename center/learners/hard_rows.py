"""The fewest rows: sites send only those that the model gets wrong, or nearly wrong.

The center keeps every row that it has received, and refits a strong model to them all.
"""

from copac.center.job import Goal, Job, Learned
from copac.center.learners.course import Course
from copac.center.registry import learner
from copac.center.sites import Sites
from copac.common import pb

PATIENCE = 8
GROWTH = 0.2  # a handful, as a share of the rows already held
FEW = 8  # nearly wrong rows that a handful has room for, however few are wrong
NOISY = 0.25  # a share of hard rows at which a close fit is likely to be fitting noise


@learner("hard-rows", sends_rows=True)
async def hard_rows(job: Job, mixture: Sites, goal: Goal) -> Learned:
    course = Course(job, mixture, goal)
    await course.open()
    for step in course.steps(PATIENCE):
        held = len(job.received.held(mixture))
        if step > 1 or not held:  # a later round starts from the rows of the earlier ones
            wrong = min(course.missed, 1) * sum(course.reservoirs.values())
            handful = min(max(course.plan.draws, GROWTH * held), FEW + 2 * wrong)
            drawn = await course.draw(pb.DrawUnsent, job.settings.sample or int(handful))
            if step > 1 and not len(drawn):
                break
        await course.fit(job.received.held(mixture), closely=not course.noise)
        await course.judge(pb.Judge())
    received = job.received.held(mixture)
    noisy = len(received) > NOISY * sum(course.reservoirs.values())
    if noisy and not course.noise and not job.settings.steps:
        job.board.next_step()
        await course.fit(received)
        await course.judge(pb.Judge())
    return course.close()
