"""Distributed agnostic boosting (Chen, Balcan and Chau, 2016).

No row may weigh more than 1/(εn), so a few flipped labels cannot take the booster over.
`published_step` is theirs. `practical_step` takes its size from the weak model's measured edge,
as AdaBoost does, and needs far fewer steps.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from copac.center.job import Goal, Job, Learned
from copac.center.learners.adaboost import vote_weight
from copac.center.learners.course import Course
from copac.center.learners.reservoirs import MOST_WEIGHT
from copac.center.learners.sizes import SIZES, smoothboost_sizes
from copac.center.registry import learner
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Ints
from copac.common.errors import require


@dataclass(frozen=True)
class SmoothBoostParameters:
    patience: int = 12  # steps without a fall in the steering error
    published_patience: int = 30  # those steps take so long to shift a weight a hundredfold
    default_epsilon: float = 0.1  # the ε of the cap, in a job that has none
    most_epsilon: float = 0.5
    most_flipped_weight: float = 0.25  # ε is raised until flipped rows can gather no more
    most_probes: int = 40  # in the search for the projection's cut-off
    tolerance: float = 1e-6  # of that cut-off, relative to its size


PARAMS = SmoothBoostParameters()


@learner("smoothboost", sends_rows=True, auto="tree", sizes=smoothboost_sizes)
async def smoothboost(job: Job, mixture: Sites, goal: Goal) -> Learned:
    course = Course(job, mixture, goal)
    target = job.settings.epsilon
    if target and max(job.members[site].noise for site in mixture) > target:
        job.note("smoothboost's guarantee assumes η ≤ ε, and a site has more noise than that.")
    await course.open()
    reservoirs = course.reservoirs

    # Under the cap, flipped rows hold at most η/ε of the weight.
    noise = course.label_noise
    epsilon = max(goal.epsilon or PARAMS.default_epsilon, noise / PARAMS.most_flipped_weight)
    epsilon = min(epsilon, PARAMS.most_epsilon)
    flipped_share = max(noise, min(noise / epsilon, PARAMS.most_flipped_weight))
    row_weights = {
        site: weight / reservoirs.rows[site]
        for site, weight in reservoirs.weights.items()
        if weight
    }
    scaled_epsilon = epsilon * sum(reservoirs.weights.values())  # a site may have had no rows

    published = job.settings.constants == "paper"
    for _ in course.steps(PARAMS.published_patience if published else PARAMS.patience):
        drawn = await course.draw(pb.DrawWeighted, course.sizes.draws)
        if published:
            await published_step(course, drawn)
        else:
            await practical_step(course, drawn, flipped_share)
        if row_weights:
            total = sum(reservoirs.weights.values())
            reservoirs.weights = await project(mixture, row_weights, scaled_epsilon, total)
    return course.close()


async def published_step(course: Course, drawn: Ints) -> None:
    """Gives a fit to the draw one vote, and multiplies the rows that it gets right by 1 − γ."""
    await course.fit(drawn)
    await course.judge(pb.Boost(say=1, right=math.log(1 - SIZES.edge), wrong=0))


async def practical_step(course: Course, drawn: Ints, flipped_share: float) -> None:
    """Gives the better of two fits α votes, and multiplies the rows that it gets right by e^−α.

    One fit is to the draw. The other is to all rows so far, among which a model that can fit the
    target tells the flipped labels from the hard ones; in a single draw they look alike.
    """
    samples = [drawn]
    if len(course.received) > len(set(drawn)):
        samples.append(course.received)
    models = [await course.fit(places, noise=flipped_share) for places in samples]
    errors = {model: await course.weighted_error(model) for model in models}
    best, *others = sorted(models, key=lambda model: errors[model])
    for model in others:
        course.discard(model)
    alpha = vote_weight(errors[best], len(course.job.schema.classes))
    await course.judge(pb.Boost(say=alpha, right=-alpha, wrong=0), best)


async def project(
    sites: Sites, row_weights: Mapping[str, float], epsilon: float, total: float
) -> dict[str, float]:
    """Scales the weights to sum to 1 with none above its cap, and returns each site's total.

    `row_weights` are what each of a site's rows first weighed: 1/n, unless its table ran short. A
    row's cap is that over ε. The rows above a cut-off end at the cap, and the others share what
    is left, so

        cut-off = (weight of the rows below) / (ε − first weight of the rows above).

    Iterating that from above is Newton's method on a concave function that is linear between
    weights, so it ends in a few probes.
    """
    sites = sites.only(row_weights)
    cutoff = total / epsilon
    for _ in range(PARAMS.most_probes):
        pivot = cutoff
        replies = await sites.each(pb.Pivot(ratio=pivot), pb.PivotTotals, check_totals)
        above = {site: row_weights[site] * reply.rows_above for site, reply in replies.items()}
        below = sum(reply.weight_below for reply in replies.values())
        room = epsilon - sum(above.values())
        if below and room > 0:
            cutoff = below / room
        if cutoff >= pivot * (1 - PARAMS.tolerance):
            break
    capped = {site: reply.weight_below + above[site] * pivot for site, reply in replies.items()}
    scale = 1 / (sum(capped.values()) or 1)
    sites.tell(pb.CapWeights(cutoff=pivot, scale=scale))
    return {site: weight * scale for site, weight in capped.items()}


def check_totals(site: str, reply: pb.PivotTotals) -> None:
    require(0 <= reply.weight_below <= MOST_WEIGHT, "a weight is out of range")
