"""The learner that needs the fewest rows: sites send those that the model gets wrong, or nearly.

The center keeps every row that it has received, and fits a strong model to them all.
"""

from dataclasses import dataclass

from copac.center.job import Goal, Job, Learned
from copac.center.learners.band import draw_from_band
from copac.center.learners.course import Course
from copac.center.registry import learner
from copac.center.sites import Sites
from copac.common import pb
from copac.common.models.model import Linear


@dataclass(frozen=True)
class HardRowsParameters:
    patience: int = 16  # steps without a fall in the steering error
    draw_share: float = 0.1  # a step draws this share of the rows already received,
    fewest_draws: int = 20  # and at least so many,
    draws_per_mistake: int = 2  # but no more than so many for each row that is still wrong,
    near_miss_draws: int = 8  # plus so many for those that are nearly wrong
    # While a linear model fits all rows received, each new one moves it, so the draws are smaller.
    linear_draw_share: float = 0.03
    linear_fewest_draws: int = 4
    # A forest that meets the goal is fitted anew if its rows have grown by more than this factor.
    last_refit_growth: float = 1.1
    noisy_share: float = 0.25  # if more of the rows prove hard, a close fit is likely to fit noise


PARAMS = HardRowsParameters()


@learner("hard-rows", sends_rows=True)
async def hard_rows(job: Job, mixture: Sites, goal: Goal) -> Learned:
    course = Course(job, mixture, goal)
    await course.open()
    if course.label_noise:
        await draw_from_band(course)
    else:
        await draw_by_loss(course)
    return course.close()


async def draw_by_loss(course: Course) -> None:
    """Draws the rows of most loss and fits them closely, until hardly any row is wrong."""
    job = course.job
    fitter = course.fitter
    for step in course.steps(PARAMS.patience):
        if step > 1:
            drawn = await course.draw(pb.DrawUnsent, job.settings.sample or next_draws(course))
            if not len(drawn):
                break
        elif not len(course.received):  # a later round starts from the rows of the earlier ones
            await course.draw(pb.DrawUnsent, course.sizes.draws)
        await fitter.fit_all()
        await course.judge(pb.Judge())
        # Added trees fit their own rows and little else, so the last forest is fitted whole.
        if fitter.growth_since_refit > PARAMS.last_refit_growth and course.goal_is_met():
            await fitter.fit_all(from_start=True)
            await course.judge(pb.Judge())

    many_were_hard = len(course.received) > PARAMS.noisy_share * course.reservoirs.size
    if many_were_hard and not job.settings.steps:  # an ordinary fit may do better
        job.sites.next_step()
        await course.fit(course.received)
        await course.judge(pb.Judge())


def next_draws(course: Course) -> int:
    """Returns how many rows to draw in the next step."""
    model = course.fitter.latest
    rows = course.job.received.pool[course.received]
    if isinstance(model, Linear) and not model.wrong(rows).any():
        return int(max(PARAMS.linear_fewest_draws, PARAMS.linear_draw_share * len(rows)))
    wanted = max(PARAMS.fewest_draws, PARAMS.draw_share * len(rows))
    mistakes = min(course.reservoir_error, 1) * course.reservoirs.size
    return int(min(wanted, PARAMS.near_miss_draws + PARAMS.draws_per_mistake * mistakes))
