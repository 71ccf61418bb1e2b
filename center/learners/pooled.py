"""Draw m rows from the mixture, and fit one model to them: BHR's Algorithms 1 to 4."""

import numpy as np

from copac.center.job import Goal, Job, Learned, Mixture
from copac.center.learners.course import Course
from copac.center.registry import learner
from copac.common import pb


@learner("pooled", sends_rows=True)
async def pooled(job: Job, mixture: Mixture, goal: Goal) -> Learned:
    course = Course(job, mixture, goal)
    await course.open(reservoirs=False)
    job.board.next_step()
    drawn = await course.collection.top_up(course.counts, mixture)
    weights = [
        np.full(len(rows), course.shares[s] / max(len(rows), 1)) for s, rows in drawn.items()
    ]
    await course.fit(np.concatenate(list(drawn.values())), np.concatenate(weights))
    await course.judge(pb.Judge())
    return course.close()
