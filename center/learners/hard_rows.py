"""The fewest rows: sites send only those that the model gets wrong, or nearly wrong.

The center keeps every row that it has received, and fits a strong model to them all.
"""

from copac.center.job import Goal, Job, Learned
from copac.center.learners.band import narrow_the_band
from copac.center.learners.course import Course
from copac.center.methods import learner
from copac.center.sites import Sites
from copac.common import pb
from copac.common.models.model import Linear

PATIENCE = 16
GROWTH = 0.1  # a handful, as a share of the rows already held
LINE_GROWTH = 0.03  # and while a line fits them all, when each new row moves it
FEWEST, LINE_FEWEST = 20, 4  # rows in a handful
FEW = 8  # nearly wrong rows that a handful has room for, however few are wrong
LAST_REFIT = 1.1  # the growth in rows after which a forest that meets the goal is fitted anew
NOISY = 0.25  # a share of hard rows at which a close fit is likely to be fitting noise


@learner("hard-rows", sends_rows=True)
async def hard_rows(job: Job, mixture: Sites, goal: Goal) -> Learned:
    course = Course(job, mixture, goal)
    await course.open()
    await (narrow_the_band if course.noise else draw_by_loss)(course)
    return course.close()


async def draw_by_loss(course: Course) -> None:
    """Draws the rows of most loss and fits them closely, until hardly any row is wrong."""
    job, fitter = course.job, course.fitter
    for step in course.steps(PATIENCE):
        if step > 1:
            if not len(await course.draw(pb.DrawUnsent, job.settings.sample or handful(course))):
                break
        elif not len(course.held):  # a later round starts from the rows of the earlier ones
            await course.draw(pb.DrawUnsent, course.plan.draws)
        await fitter.update()
        await course.judge(pb.Judge())
        # Added trees fit their rows, and little else.
        if fitter.growth > LAST_REFIT and course.arrived():
            await fitter.update(anew=True)
            await course.judge(pb.Judge())
    if len(course.held) > NOISY * course.reservoirs.size and not job.settings.steps:
        job.sites.next_step()
        await course.fit(course.held)
        await course.judge(pb.Judge())


def handful(course: Course) -> int:
    """Returns how many rows to draw next."""
    model, held = course.fitter.latest, course.job.received.pool[course.held]
    if isinstance(model, Linear) and not model.wrong(held).any():
        return int(max(LINE_FEWEST, LINE_GROWTH * len(held)))
    wrong = min(course.missed, 1) * course.reservoirs.size
    return int(min(max(FEWEST, GROWTH * len(held)), FEW + 2 * wrong))
