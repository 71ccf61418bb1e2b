"""Draw m rows from the mixture, and fit one model to them: BHR's Algorithms 1 to 4."""

import numpy as np

from copac.center.job import Goal, Job, Learned, Mixture
from copac.center.learners import sizes
from copac.center.learners.course import Course
from copac.center.registry import learner
from copac.common import pb


@learner("pooled", sends_rows=True)
async def pooled(job: Job, mixture: Mixture, goal: Goal) -> Learned:
    course = Course(job, mixture, goal)
    held = len(course.held())
    most = min(held + course.collection.affordable(len(mixture)), sizes.most_rows(job.schema))
    counts, weights = course.apportion(most)
    await course.reserve({}, {})
    job.board.next_step()
    drawn = await course.collection.gather({s: pb.DrawFirst(count=n) for s, n in counts.items()})
    each = [np.full(len(rows), weights[site] / max(len(rows), 1)) for site, rows in drawn.items()]
    await course.fit(np.concatenate(list(drawn.values())), np.concatenate(each))
    await course.judge(pb.Judge())
    return course.close()
