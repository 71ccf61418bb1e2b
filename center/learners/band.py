"""Margin-based active learning (Balcan and Long, 2013): `hard-rows` under label noise.

The rows of most loss are the flipped ones, so sites draw by no label: at random, from a band
around the model's boundary. The band narrows by a constant factor in each step of O(d) rows, so
it is as narrow as ε after O(d log(1/ε)) rows.
"""

from copac.center.learners.course import Course
from copac.common import pb

NARROWING = 0.72  # of the band's share of the reservoirs, in a step
LAST_BAND = 2  # times ε


async def narrow_the_band(course: Course) -> None:
    """Draws from the band and refits, until the band is as narrow as ε or as one draw."""
    draws, fixed = course.plan.draws, course.job.settings.steps
    last = max(LAST_BAND * (course.goal.epsilon or 0), draws / max(course.reservoirs.size, 1))
    for step in range(1, course.plan.steps + 1):
        course.job.sites.next_step()
        resumed = step == 1 and len(course.held)  # from the rows of an earlier learn
        exhausted = not resumed and not len(await course.draw(pb.DrawUnsent, draws))
        band = NARROWING ** (len(course.held) / draws)
        done = exhausted or (band <= last and not fixed)
        await course.fitter.update(anew=done)
        await course.judge(pb.Narrow(band=band))
        if done:
            return
