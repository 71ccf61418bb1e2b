"""Draws m rows from the mixture, and fits one model to them.

This is the learning step of Algorithms 1 to 4 in Blum, Heinecke and Reyzin (2021).
"""

import numpy as np

from copac.center.job import Goal, Job, Learned
from copac.center.learners.course import Course
from copac.center.learners.sizes import pooled_sizes
from copac.center.registry import learner
from copac.center.sites import Sites
from copac.common import pb


@learner("pooled", sends_rows=True, sizes=pooled_sizes)
async def pooled(job: Job, mixture: Sites, goal: Goal) -> Learned:
    course = Course(job, mixture, goal)
    await course.open(reservoirs=False)
    job.sites.next_step()
    drawn = await course.reservoirs.draw_sample()
    # A site keeps its weight in the mixture, however few rows it could give.
    weights = [
        np.full(len(places), course.reservoirs.first_weights[site] / max(len(places), 1))
        for site, places in drawn.items()
    ]
    await course.fit(np.concatenate(list(drawn.values())), np.concatenate(weights))
    await course.judge(pb.Judge())
    return course.close()
