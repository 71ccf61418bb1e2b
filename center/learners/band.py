"""Margin-based active learning (Balcan and Long, 2013): `hard-rows` under label noise.

The rows of most loss are the flipped ones, so sites draw by no label: at random, from a band
around the model's boundary. The band narrows by a constant factor in each step of O(d) rows, so
it is as narrow as ε after O(d log(1/ε)) rows.
"""

from dataclasses import dataclass

from copac.center.learners.course import Course
from copac.common import pb


@dataclass(frozen=True)
class BandParameters:
    narrowing: float = 0.72  # the band's share of the reservoirs falls by this factor in a step
    last_band: float = 2  # until it is this many times ε


PARAMS = BandParameters()


async def draw_from_band(course: Course) -> None:
    """Draws from the band and refits, until the band is as narrow as ε or as one draw."""
    draws = course.sizes.draws
    one_draw = draws / max(course.reservoirs.size, 1)
    narrowest = max(PARAMS.last_band * (course.goal.epsilon or 0), one_draw)
    for step in range(1, course.sizes.steps + 1):
        course.job.sites.next_step()
        out_of_rows = False
        if step > 1 or not len(course.received):  # a later round starts from the earlier rows
            drawn = await course.draw(pb.DrawUnsent, draws)
            out_of_rows = not len(drawn)
        band = PARAMS.narrowing ** (len(course.received) / draws)
        done = out_of_rows or (band <= narrowest and not course.job.settings.steps)
        await course.fitter.fit_all(from_start=done)
        await course.judge(pb.Narrow(band=band))
        if done:
            return
