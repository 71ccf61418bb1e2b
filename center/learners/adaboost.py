"""Distributed boosting (Balcan, Blum, Fine and Mansour, 2012), with BHR's reservoirs.

With more than two classes a weak model's weight in the vote is SAMME's (Zhu et al., 2009).
"""

import math

from copac.center.job import Goal, Job, Learned
from copac.center.learners.course import Course
from copac.center.learners.sizes import weak_samples
from copac.center.registry import learner
from copac.center.sites import Sites
from copac.common import pb
from copac.common.errors import require

PATIENCE = 20
FLOOR = 1e-6  # on a weak model's error, so that a perfect one has a finite weight


@learner("adaboost", sends_rows=True, auto="tree", sizes=weak_samples)
async def adaboost(job: Job, mixture: Sites, goal: Goal) -> Learned:
    course, classes = Course(job, mixture, goal), len(job.schema.classes)
    if course.noise:
        job.note("adaboost's guarantee assumes labels without noise; pooled and relay allow it.")
    await course.open()
    for _ in course.steps(PATIENCE):
        weak = await course.fit(await course.draw(pb.DrawWeighted, course.plan.draws))
        replies = await mixture.each(pb.Weigh(model=mixture.number(weak)), pb.Weighed, check)
        total = sum(course.weights[site] for site in replies) or 1.0
        error = sum(course.weights[site] * replies[site].error for site in replies) / total
        # A model that is no better than chance gets next to no weight.
        odds = max((1 - error) / max(error, FLOOR) * (classes - 1), 1 + FLOOR)
        alpha, shift = math.log(odds), math.log(total * (1 - error + error * odds))
        await course.judge(pb.Boost(say=alpha, right=-shift, wrong=alpha - shift))
    return course.close()


def check(_: str, reply: pb.Weighed) -> None:
    require(0 <= reply.error <= 1, "an error is not between 0 and 1")
