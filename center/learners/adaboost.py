"""Distributed boosting (Balcan, Blum, Fine and Mansour, 2012), with BHR's reservoirs.

With more than two classes a weak model's say is SAMME's (Zhu, Zou, Rosset and Hastie, 2009).
"""

import math

from copac.center.job import Goal, Job, Learned, Mixture
from copac.center.learners.course import Course
from copac.center.learners.received import note
from copac.center.registry import learner
from copac.common import pb
from copac.common.errors import require

PATIENCE = 20
FLOOR = 1e-6  # on a weak model's error, so that a perfect one has a finite say


@learner("adaboost", sends_rows=True)
async def adaboost(job: Job, mixture: Mixture, goal: Goal) -> Learned:
    course, classes = Course(job, mixture, goal), len(job.schema.classes)
    if course.noise:
        note(job, "adaboost's guarantee assumes labels without noise; pooled and relay allow it.")
    await course.open()
    for _ in course.steps(PATIENCE):
        await course.fit(await course.draw(pb.DrawWeighted, course.plan.draws))
        replies = await job.board.ask(pb.Weigh(), mixture, pb.Weighed, check)
        total = sum(course.weights.values()) or 1.0
        error = sum(course.weights[site] * replies[site].error for site in mixture) / total
        # A model that is no better than chance gets next to no say.
        odds = max((1 - error) / max(error, FLOOR) * (classes - 1), 1 + FLOOR)
        say, shift = math.log(odds), math.log(total * (1 - error + error * odds))
        await course.judge(pb.Boost(say=say, right=-shift, wrong=say - shift))
    return course.close()


def check(_: str, reply: pb.Weighed) -> None:
    require(0 <= reply.error <= 1, "an error is not between 0 and 1")
