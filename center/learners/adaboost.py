"""Distributed boosting (Balcan, Blum, Fine and Mansour, 2012), on the sites' reservoirs.

With more than two classes, a weak model's weight in the vote is SAMME's (Zhu et al., 2009).
"""

import math
from dataclasses import dataclass

from copac.center.job import Goal, Job, Learned
from copac.center.learners.course import Course
from copac.center.learners.sizes import adaboost_sizes
from copac.center.registry import learner
from copac.center.sites import Sites
from copac.common import pb


@dataclass(frozen=True)
class AdaBoostParameters:
    patience: int = 20  # steps without a fall in the steering error
    least_error: float = 1e-6  # of a weak model, so that a perfect one has a finite weight


PARAMS = AdaBoostParameters()


@learner("adaboost", sends_rows=True, auto="tree", sizes=adaboost_sizes)
async def adaboost(job: Job, mixture: Sites, goal: Goal) -> Learned:
    course = Course(job, mixture, goal)
    if course.label_noise:
        job.note("adaboost's guarantee assumes labels without noise; pooled and relay allow it.")
    await course.open()
    for _ in course.steps(PARAMS.patience):
        drawn = await course.draw(pb.DrawWeighted, course.sizes.draws)
        weak_model = await course.fit(drawn)
        error = await course.weighted_error(weak_model)
        alpha = vote_weight(error, len(job.schema.classes))
        # The rows that it gets wrong are multiplied by e^α, and all are divided by their total Z.
        total = sum(course.reservoirs.weights.get(site, 0) for site in mixture) or 1.0
        log_z = math.log(total * (1 - error + error * math.exp(alpha)))
        await course.judge(pb.Boost(say=alpha, right=-log_z, wrong=alpha - log_z))
    return course.close()


def vote_weight(error: float, classes: int) -> float:
    """Returns α = ln((1 − error) / error) + ln(classes − 1).

    A model that is no better than chance gets next to no weight.
    """
    odds = (1 - error) / max(error, PARAMS.least_error) * (classes - 1)
    return math.log(max(odds, 1 + PARAMS.least_error))
