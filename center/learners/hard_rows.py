"""The fewest rows: sites send only those that the model gets wrong, or nearly wrong.

The center keeps every row that it has received, and refits a strong model to them all.
"""

from copac.center.job import Goal, Job, Learned, Mixture
from copac.center.learners import sizes
from copac.center.learners.course import Course
from copac.center.registry import learner
from copac.common import pb

PATIENCE = 8
GROWTH = 0.2  # a handful, as a share of the rows already held


@learner("hard-rows", sends_rows=True)
async def hard_rows(job: Job, mixture: Mixture, goal: Goal) -> Learned:
    course = Course(job, mixture, goal)
    await course.reserve(*course.apportion(sizes.most_rows(job.schema)))
    for step in course.steps(PATIENCE):
        held = len(course.held())
        if step > 1 or not held:  # a later round starts from the rows of the earlier ones
            handful = job.settings.sample or max(course.plan.draws, int(GROWTH * held))
            drawn = await course.draw(pb.DrawUnsent, handful)
            if step > 1 and not len(drawn):
                break
        await course.fit(course.held(), closely=not course.noise)
        await course.judge(pb.Judge())
    return course.close()
