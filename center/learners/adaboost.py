"""Distributed boosting (Balcan, Blum, Fine and Mansour, 2012), with BHR's reservoirs.

With more than two classes a weak model's weight in the vote is SAMME's (Zhu et al., 2009).
"""

import math

from copac.center.job import Goal, Job, Learned
from copac.center.learners.course import Course
from copac.center.learners.sizes import weak_samples
from copac.center.methods import learner
from copac.center.sites import Sites
from copac.common import pb

PATIENCE = 20
FLOOR = 1e-6  # on a weak model's error, so that a perfect one has a finite weight


@learner("adaboost", sends_rows=True, auto="tree", sizes=weak_samples)
async def adaboost(job: Job, mixture: Sites, goal: Goal) -> Learned:
    course = Course(job, mixture, goal)
    if course.noise:
        job.note("adaboost's guarantee assumes labels without noise; pooled and relay allow it.")
    await course.open()
    for _ in course.steps(PATIENCE):
        weak = await course.fit(await course.draw(pb.DrawWeighted, course.plan.draws))
        error = await course.weigh(weak)
        total = sum(course.reservoirs.weights.get(site, 0) for site in mixture) or 1.0
        alpha = vote_weight(error, len(job.schema.classes))
        shift = math.log(total * (1 - error + error * math.exp(alpha)))
        await course.judge(pb.Boost(say=alpha, right=-shift, wrong=alpha - shift))
    return course.close()


def vote_weight(error: float, classes: int) -> float:
    """Returns α for a weighted error. A model that is no better than chance gets next to none."""
    return math.log(max((1 - error) / max(error, FLOOR) * (classes - 1), 1 + FLOOR))
