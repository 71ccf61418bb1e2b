"""Distributed agnostic boosting (Chen, Balcan and Chau, 2016).

No row may weigh more than 1/(εn), so a few flipped labels cannot take the booster over.
`published_step` is theirs. `practical_step` takes its size from the weak model's measured edge,
as AdaBoost does, and needs far fewer steps.
"""

import math
from collections.abc import Mapping

from copac.center.job import Goal, Job, Learned
from copac.center.learners import sizes
from copac.center.learners.adaboost import vote_weight
from copac.center.learners.course import Course
from copac.center.methods import learner
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Ints
from copac.common.errors import require

PATIENCE = 12
PUBLISHED_PATIENCE = 30  # weights move slowly: it takes so many steps to shift them a hundredfold
FLIPPED = 0.25  # the most of the weight that the cap lets flipped rows gather
SMOOTHNESS = 0.1  # the projection's ε when the job has none
PROBES = 40
TOLERANCE = 1e-6


@learner("smoothboost", sends_rows=True, auto="tree", sizes=sizes.smooth_samples)
async def smoothboost(job: Job, mixture: Sites, goal: Goal) -> Learned:
    course, target = Course(job, mixture, goal), job.settings.epsilon
    if target and max(job.members[site].noise for site in mixture) > target:
        job.note("smoothboost's guarantee assumes η ≤ ε, and a site has more noise than that.")
    await course.open()
    reservoirs, published = course.reservoirs, job.settings.constants == "paper"
    epsilon = min(max(goal.epsilon or SMOOTHNESS, course.noise / FLIPPED), 0.5)
    flipped = max(course.noise, min(course.noise / epsilon, FLIPPED))
    units = {s: weight / reservoirs.rows[s] for s, weight in reservoirs.weights.items() if weight}
    room = epsilon * sum(reservoirs.weights.values())
    for _ in course.steps(PUBLISHED_PATIENCE if published else PATIENCE):
        drawn = await course.draw(pb.DrawWeighted, course.plan.draws)
        if published:
            await published_step(course, drawn)
        else:
            await practical_step(course, drawn, flipped)
        if units:
            total = sum(reservoirs.weights.values())
            reservoirs.weights = await project(mixture, units, room, total)
    return course.close()


async def published_step(course: Course, drawn: Ints) -> None:
    """Gives a fit to the draw one vote, and multiplies the rows that it gets right by 1 − γ."""
    await course.fit(drawn)
    await course.judge(pb.Boost(say=1, right=math.log(1 - sizes.GAMMA), wrong=0))


async def practical_step(course: Course, drawn: Ints, flipped: float) -> None:
    """Gives the better of two fits α votes, and multiplies the rows that it gets right by e^−α.

    One fit is to the draw. The other is to all rows so far, among which a model that can fit the
    target tells the flipped labels from the hard ones; in a single draw they look alike.
    """
    samples = [drawn, course.held] if len(course.held) > len(set(drawn)) else [drawn]
    fits = [await course.fit(picks, noise=flipped) for picks in samples]
    errors = {model: await course.weigh(model) for model in fits}
    weak, *others = sorted(fits, key=errors.__getitem__)
    for model in others:
        course.discard(model)
    alpha = vote_weight(errors[weak], len(course.job.schema.classes))
    await course.judge(pb.Boost(say=alpha, right=-alpha, wrong=0), weak)


async def project(
    sites: Sites, units: Mapping[str, float], epsilon: float, total: float
) -> dict[str, float]:
    """Normalises the weights so that none passes its unit/ε, and returns each site's total.

    A unit is the weight that a site's rows started with: 1/n, unless its table ran short.
    The rows above the cut-off end at the cap and the others share what is left, so
    cut-off = weight below / (ε − units above). Iterating that from above is Newton's method
    on a concave function that is linear between weights, so it ends in a few probes.
    """
    cutoff = total / epsilon
    for _ in range(PROBES):
        pivot = cutoff
        tallies = await sites.only(units).each(pb.Pivot(ratio=pivot), pb.Tally, check)
        above = {site: units[site] * tally.rows_above for site, tally in tallies.items()}
        below = sum(tally.weight_below for tally in tallies.values())
        room = epsilon - sum(above.values())
        cutoff = below / room if below and room > 0 else pivot
        if cutoff >= pivot * (1 - TOLERANCE):
            break
    capped = {site: tally.weight_below + above[site] * pivot for site, tally in tallies.items()}
    scale = 1 / (sum(capped.values()) or 1)
    sites.only(units).tell(pb.Cap(cutoff=pivot, scale=scale))
    return {site: weight * scale for site, weight in capped.items()}


def check(_: str, tally: pb.Tally) -> None:
    require(0 <= tally.weight_below <= 2, "a weight is out of range")
