"""Draw m rows from the mixture, and fit one model to them: BHR's Algorithms 1 to 4."""

import numpy as np

from copac.center.job import Goal, Job, Learned
from copac.center.learners.course import Course
from copac.center.learners.sizes import one_sample
from copac.center.methods import learner
from copac.center.sites import Sites
from copac.common import pb


@learner("pooled", sends_rows=True, sizes=one_sample)
async def pooled(job: Job, mixture: Sites, goal: Goal) -> Learned:
    course = Course(job, mixture, goal)
    await course.open(reservoirs=False)
    job.sites.next_step()
    drawn, shares = await course.reservoirs.draw_first(), course.reservoirs.shares
    weights = [np.full(len(at), shares[s] / max(len(at), 1)) for s, at in drawn.items()]
    await course.fit(np.concatenate(list(drawn.values())), np.concatenate(weights))
    await course.judge(pb.Judge())
    return course.close()
